"""The navigators as torch modules. `ct_plugins.objective.navigators` defines them."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter, is_lazy

from ct_plugins.backends.ops import Arrays
from ct_plugins.backends.torch import TORCH
from ct_plugins.backends.torch_internals import FastLinearLayers, is_tracing
from ct_plugins.geometry.navigators import NavigatorOptions
from ct_plugins.geometry.registry import CUSTOM
from ct_plugins.objective import navigators as definitions
from ct_plugins.objective.navigators import Network, check_parameters, initialize_parameters

from .internals import LossModule, is_dropout


class Navigator(LazyModuleMixin, LossModule, definitions.NavigatorHolder):
    """Holds a navigator's parameters.

    They exist from the start, so an optimizer can take them, and get their shapes from the first
    batch or from `build`.
    """

    net_key = "net"  # the user's network in the state dict

    def __init__(self, options: NavigatorOptions, net: Callable[..., Tensor] | None = None) -> None:
        super().__init__()
        if isinstance(net, nn.Module):
            self.add_module(self.net_key, net)
        self.attach("net", net)
        self.options, self._names = options, tuple(initialize_parameters(options, 1))
        self._feature_count: int | None = None
        for name in self._names:
            setattr(self, name, UninitializedParameter())

    @torch.compiler.assume_constant_result
    def build(self, feature_count: int) -> None:
        """Create the parameters for points of this width."""
        if self._feature_count == feature_count or not self._names:
            return
        if self.has_uninitialized_params():
            seed = int(torch.randint(2**62, ()))
            self.assign(initialize_parameters(self.options, feature_count, seed))
        check_parameters(self.options, dict(self.named_parameters()), feature_count)
        self._feature_count = feature_count

    def assign(self, parameters: Arrays) -> None:
        with torch.inference_mode(False):
            self.load_state_dict({name: torch.tensor(w) for name, w in parameters.items()})

    def get_numpy_parameters(self) -> Arrays:
        built = ((name, w) for name, w in self.named_parameters() if not is_lazy(w))
        return {name: w.detach().float().cpu().numpy().copy() for name, w in built}

    def get_parameters(self, points: Tensor) -> Arrays:
        if not self._names:
            return {}
        is_first_call = not torch.compiler.is_compiling() and self.has_uninitialized_params()
        self.build(int(points.shape[-1]))
        if is_first_call:
            self.to(points.device)
        return dict(self.named_parameters())

    def wrap_network(self, points: Tensor) -> Network | None:
        if not isinstance(net := self.net, nn.Module):
            return None
        if not torch.compiler.is_compiling() and any(map(is_lazy, net.parameters())):
            with torch.no_grad():
                net(*self.get_example_inputs(TORCH, points))

        def call(parameters: Arrays, *inputs: Tensor) -> Tensor:
            with nullcontext() if is_tracing() else FastLinearLayers():
                return functional_call(net, parameters, inputs)

        is_stateful = bool(list(net.buffers())) or any(is_dropout(m) for m in net.modules())
        return Network(call, dict(net.named_parameters()), not (is_stateful and net.training))


class ScaledNavigator(definitions.ScaledNavigator, Navigator):
    def prepare_state_dict(self, state: dict[str, Tensor], prefix: str) -> None:
        """Keep a stored `log_w`, the default navigator's in formats 1 and 2, as a buffer."""
        if (log_w := state.get(f"{prefix}log_w")) is not None:
            self.register_buffer("log_w", log_w.clone())
        elif hasattr(self, "log_w"):
            del self.log_w


class MetricNavigator(definitions.MetricNavigator, Navigator): ...


class FixedNavigator(definitions.FixedNavigator, Navigator): ...


class PairNavigator(definitions.PairNavigator, Navigator): ...


class UserNavigator(definitions.UserNavigator, Navigator):
    net_key = "function"


NAVIGATOR_CLASSES: dict[str, type[Navigator]] = {
    "": Navigator,
    "scaled": ScaledNavigator,
    "metric": MetricNavigator,
    "fixed": FixedNavigator,
    "pair": PairNavigator,
    CUSTOM: UserNavigator,
}
