"""Every use of a private torch or TorchGAN API by this package."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

M = TypeVar("M", bound="LossModule")
Hook = Callable[[nn.Module, Any, Any], None]


class LossModule(nn.Module):
    """A module whose attached networks follow `.to()`, but are not among its parameters."""

    def attach(self, name: str, value: object) -> None:
        """Set an attribute without registering it as a submodule."""
        vars(self)[name] = value

    def get_attached_modules(self) -> list[object]:
        return []

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Yield the parameters, or one tensor of size 0: optimizers reject an empty list."""
        if parameters := list(super().parameters(recurse)):
            return iter(parameters)
        return iter([vars(self).setdefault("_empty_parameter", nn.Parameter(torch.empty(0)))])

    def prepare_state_dict(self, state: dict[str, Tensor], prefix: str) -> None:
        """Inspect or edit a state dict before this module loads it."""

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.prepare_state_dict(state, prefix)
        super()._load_from_state_dict(state, prefix, *args)

    def _apply(self: M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> M:
        for module in self.get_attached_modules() if recurse else ():
            if isinstance(module, nn.Module):
                module._apply(fn)
        return super()._apply(fn, recurse)


def get_children(module: nn.Module) -> dict[str, nn.Module]:
    """Return the children by name. Unlike `named_children`, this keeps repeated modules."""
    return {name: child for name, child in module._modules.items() if child is not None}


def is_dropout(module: nn.Module) -> bool:
    return isinstance(module, _DropoutNd)


def get_wrapped_module(module: nn.Module) -> nn.Module | None:
    """Return the module inside a wrapper of torch.compile or of Fabric, or None."""
    children = get_children(module)
    return children.get("_orig_mod", children.get("_forward_module"))


def get_parameter_table(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def get_buffer_table(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail if the scalar `condition` is false, without a synchronisation or a graph break."""
    torch._assert_async(condition, message)


@torch.compiler.assume_constant_result
def _add_forward_hooks(modules: tuple[nn.Module, ...], hook: Hook) -> int:
    key = -threading.get_ident()  # torch numbers its own hooks from 0
    for module in modules:
        module._forward_hooks[key] = hook
    return key


@contextmanager
def use_forward_hooks(modules: tuple[nn.Module, ...], hook: Hook) -> Iterator[None]:
    """Add a forward hook for the context. torch.compile cannot trace `register_forward_hook`."""
    key = _add_forward_hooks(modules, hook)
    try:
        yield
    finally:
        if not torch.compiler.is_compiling():  # a compiled graph guards on the hooks
            for module in modules:
                module._forward_hooks.pop(key, None)


def find_constructing_trainer() -> tuple[Any, list[Any] | None] | None:
    """Return the trainer and its list of losses, if its constructor is reading `loss.arg_map`."""
    frame = sys._getframe(2)
    is_torchgan = frame.f_globals["__name__"] == "torchgan.trainer.base_trainer"
    if not (is_torchgan and frame.f_code.co_name == "_store_loss_maps" and frame.f_back):
        return None
    return frame.f_locals["self"], frame.f_back.f_locals.get("losses_list")


class TrainerHooks:
    """Public names for the private methods of TorchGAN's `BaseTrainer`."""

    loss_arg_maps: Mapping[str, Mapping[str, str]]

    def on_constructed(self) -> None: ...

    def _store_metric_maps(self) -> None:  # the last call of a stock constructor
        super()._store_metric_maps()  # type: ignore[misc]
        self.on_constructed()

    def bind_loss_arguments(self) -> None:
        self._store_loss_maps()  # type: ignore[attr-defined]

    def get_loss_arguments(self, loss_name: str) -> dict[str, Any]:
        return self._get_arguments(self.loss_arg_maps[loss_name])  # type: ignore[attr-defined]
