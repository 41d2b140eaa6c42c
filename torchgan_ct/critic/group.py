"""The critics of a game."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ct_plugins.backends.torch import TORCH
from ct_plugins.critic.conditions import ConditionMode
from ct_plugins.critic.inference import Layers, check_layers_argument
from ct_plugins.critic.output import CriticOutput, CriticRequest, concatenate_outputs
from ct_plugins.critic.pretrained import UNTRAINED_ENCODER, is_untrained

from .cosine import CosineCritic, wrap_critic
from .inputs import InputAdapter


def _has_trainable_parameters(critic: nn.Module) -> bool:
    return any(p.requires_grad for p in critic.parameters())


class CriticGroup:
    """Runs one or more critics on a batch, and concatenates their outputs.

    Whether they are trained is decided at construction, because loops toggle `requires_grad`.
    """

    def __init__(self, critics: list[CosineCritic], condition: ConditionMode | None) -> None:
        self.critics = critics
        self.module = critics[0] if len(critics) == 1 else nn.ModuleList(critics)
        self._adapters = [
            InputAdapter(x.net, condition or ("never" if x.preprocessing else None))
            for x in critics
        ]
        flags = [_has_trainable_parameters(critic) for critic in critics]
        if len(set(flags)) > 1:
            raise ValueError(
                f"The critics must be all trainable or all frozen. Received: trainable={flags}. "
                "Pass a frozen network as encoder=."
            )
        self._was_trainable = flags[0]
        for critic in critics:
            if critic.is_frozen_by_default and is_untrained(TORCH, list(critic.parameters())):
                critic.net.train().requires_grad_(True)
                raise ValueError(UNTRAINED_ENCODER)

    @classmethod
    def create(
        cls,
        nets: nn.Module | Sequence[nn.Module] | None,
        layers: Layers,
        resolved_layers: Layers,
        condition: ConditionMode | None,
    ) -> "CriticGroup | None":
        if nets is None:
            check_layers_argument(layers, has_critic=False, is_wrapped=False)
            return None
        # A subclass of ModuleList that defines forward is a single critic.
        is_container = isinstance(nets, nn.ModuleList) and type(nets).forward is nn.Module.forward
        members: list[Any] = (
            list(cast(Any, nets)) if is_container or isinstance(nets, Sequence) else [nets]
        )
        if not members:
            raise ValueError("The list of critics is empty. Pass critic=None for raw samples.")
        return cls([wrap_critic(net, layers, resolved_layers) for net in members], condition)  # type: ignore[misc]

    @property
    def is_trainable(self) -> bool:
        return self._was_trainable and not any(critic.frozen for critic in self.critics)

    def check_still_frozen(self) -> None:
        if not self._was_trainable and _has_trainable_parameters(self.module):
            raise ValueError(
                "The critic had requires_grad=False when the game was created, so it counts as a "
                "frozen encoder. Create the game before disabling its gradients."
            )

    def run(
        self,
        samples: Tensor,
        labels: Tensor | None,
        condition: Tensor | None,
        request: CriticRequest,
    ) -> CriticOutput:
        outputs = []
        for critic, adapter in zip(self.critics, self._adapters, strict=True):
            output = critic.read(*adapter(samples, labels, condition), request=request)
            has_gradient = any(x.requires_grad for x in (*output.scores, *output.features))
            if samples.requires_grad and torch.is_grad_enabled() and not has_gradient:
                raise ValueError(
                    "The critic gives the generator no gradient: it detaches its input. Remove "
                    "that detach() or no_grad(), or name other layers=."
                )
            outputs.append(output)
        return concatenate_outputs(outputs)
