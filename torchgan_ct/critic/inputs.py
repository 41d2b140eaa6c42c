"""Inferring how a critic takes labels and conditions."""

import inspect
import re

import torch
from torch import Tensor, nn

from ct_plugins.backends.torch import TORCH
from ct_plugins.critic.conditions import CONDITION_MODES, ConditionMode, create_critic_inputs

from .wrappers import unwrap_module

CONDITION_NAMES = re.compile(r"source|src|cond|label|class|context|^[cy]$")
SAMPLE_NAMES = re.compile(r"target|sample")
FAKE_NAMES = re.compile(r"hat$|fake|^gen|pred|recon")


def _list_positional_parameters(net: nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(net.forward).parameters.values()
    return [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def takes_real_and_fake(net: nn.Module) -> bool:
    """Recognise `forward(y, y_hat)`, as in a vocoder's discriminator."""
    required = [p.name.lower() for p in _list_positional_parameters(net) if p.default is p.empty]
    is_pair = len(required) == 2 and FAKE_NAMES.search(required[1])
    return bool(is_pair and not CONDITION_NAMES.search(required[0].removeprefix("y")))


def _list_input_widths(net: nn.Module, rank: int) -> list[int]:
    """List the number of input channels of each layer that takes tensors of this rank."""
    return [
        p.shape[1]
        for name, p in net.named_parameters()
        if p.ndim == rank and not name.endswith(("weight_g", "original0"))  # weight_norm's gain
    ]


class InputAdapter:
    """Creates the arguments of `net`. With `mode=None`, its signature and weights decide."""

    def __init__(self, net: nn.Module, mode: ConditionMode | None) -> None:
        if mode not in (None, *CONDITION_MODES):
            raise ValueError(
                f"condition must be None or one of {CONDITION_MODES}. Received: {mode!r}."
            )
        self.net = unwrap_module(net)
        positional = _list_positional_parameters(self.net)
        if mode in (None, "never") and takes_real_and_fake(self.net):
            positional, mode = positional[:1], "never"
        names = [p.name.lower() for p in positional]
        self.requires_condition = sum(p.default is p.empty for p in positional) > 1
        is_named = [bool(CONDITION_NAMES.search(name)) for name in names]
        if mode is None and len(names) > 1 and (self.requires_condition or is_named[1]):
            is_first = (is_named[0] and not is_named[1]) or SAMPLE_NAMES.search(names[1])
            mode = "first" if is_first else "second"
        self.mode = mode

    def __call__(
        self, samples: Tensor, labels: Tensor | None, condition: Tensor | None
    ) -> list[Tensor]:
        kernel = next((p for p in self.net.parameters() if p.ndim > 1), None)
        samples = samples if kernel is None else samples.to(kernel.dtype)
        if labels is None and condition is None:
            if self.requires_condition:
                raise ValueError(
                    "The critic takes a second argument. Pass real_labels and fake_labels, or "
                    "real_condition and fake_condition. In TorchGAN the loader must yield labels."
                )
            return [samples]
        labels = None if labels is None else torch.as_tensor(labels, device=samples.device)
        condition = None if condition is None else torch.as_tensor(condition).to(samples)
        extra_count = self._count_extra_channels(samples) if self.mode in (None, "channels") else 0
        mode = self.mode or ("channels" if extra_count else "never")
        if (
            mode == "channels"
            and condition is None
            and labels is not None
            and labels.is_floating_point()
        ):
            labels, condition = None, labels
        return create_critic_inputs(TORCH, mode, samples, labels, condition, 1, extra_count)

    def _count_extra_channels(self, samples: Tensor) -> int:
        """A network without a layer for the samples' channel count expects more channels."""
        count = samples.shape[1]
        widths = _list_input_widths(self.net, samples.ndim)
        if count in widths and self.mode is None:
            return 0
        return next((width - count for width in widths if width > count), 0)
