"""Storage for the heads on a frozen encoder's maps."""

import torch
from torch import Tensor

from ct_plugins.critic.heads import HeadSpec, HeadState, create_state

from ..internals import LossModule, get_buffer_table


class Heads(LossModule):
    """Holds each head's state as buffers, which the first batch or a state dict creates."""

    def get_state(self, spec: HeadSpec, like: Tensor) -> HeadState:
        _create_buffers(self, *spec, like.device)
        buffers = (getattr(self, f"{spec.name}_{field}") for field in HeadState._fields)
        return HeadState(*[x.to(like) for x in buffers])

    def set_state(self, spec: HeadSpec, state: HeadState) -> None:
        for field, value in zip(HeadState._fields, state, strict=True):
            getattr(self, f"{spec.name}_{field}").copy_(value)

    def prepare_state_dict(self, state: dict[str, Tensor], prefix: str) -> None:
        """Replace the live heads by the stored ones. Formats 1 to 4 have none."""
        buffers = get_buffer_table(self)
        stored = {k.removeprefix(prefix): x for k, x in state.items() if k.startswith(prefix)}
        kept = {name: buffers.get(name, x.clone()) for name, x in stored.items()}
        buffers.clear()
        buffers.update(kept)


@torch.compiler.assume_constant_result
def _create_buffers(
    heads: Heads, source: str, index: int, rank: int, channel_count: int, device: torch.device
) -> None:
    """Run once while torch.compile traces, so that the graph finds the buffers."""
    spec, buffers = HeadSpec(source, index, rank, channel_count), get_buffer_table(heads)
    names = [f"{spec.name}_{field}" for field in HeadState._fields]
    if names[0] not in buffers or buffers[names[0]].device != device:
        with torch.inference_mode(False):
            for name, value in zip(names, create_state(spec), strict=True):
                buffers[name] = buffers.get(name, torch.from_numpy(value)).to(device)
