"""Recording a network's layer calls without modifying it.

Dense and convolutional layers are intercepted at their functions, so custom layers are seen too.
Recordings are thread-local.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ct_plugins.critic.inference import LayerCall

from ..internals import use_forward_hooks

CHANNEL_AXES: dict[object, int] = {
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), 1),
    **dict.fromkeys((torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d), 1),
    **dict.fromkeys((functional.linear, torch.addmm), -1),
}
MATRIX_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)
SIGMOIDS = (torch.sigmoid, Tensor.sigmoid, functional.sigmoid, torch.special.expit)


class StopForward(Exception):
    """Ends a forward pass after the last layer that is needed."""


class Recorder(TorchFunctionMode):
    """Collects the layer `calls` on the samples.

    Args:
        row_count: The number of samples.
        max_call_count: The number of calls after which to raise `StopForward`.
        constants: Tensors that are independent of the samples, besides parameters. If given, calls
            on anything computed from those alone are ignored, such as a power iteration's.
    """

    def __init__(
        self,
        row_count: int,
        max_call_count: int | None = None,
        constants: list[Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.row_count, self.max_call_count = row_count, max_call_count
        self.calls: list[LayerCall] = []
        self.no_grad_indices: list[int] = []
        self.ignored_count = 0
        self._constants = None if constants is None else {id(x): x for x in constants}

    def add_constants(self, tensors: Iterable[Tensor]) -> None:
        if self._constants is not None:
            self._constants.update((id(x), x) for x in tensors)

    def is_constant(self, x: Tensor) -> bool:
        return self._constants is not None and (
            id(x) in self._constants or isinstance(x, nn.Parameter)
        )

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if self._constants is not None:
            written = list_tensors(args[0] if func is Tensor.__setitem__ else result)
            if all(map(self.is_constant, list_tensors((args, kwargs)))):
                self.add_constants(written)
            else:
                for x in written:
                    self._constants.pop(id(x), None)
        if func in CHANNEL_AXES or (func in MATRIX_PRODUCTS and args[-1].ndim == 2):
            x = args[func is torch.addmm] if args else (kwargs or {})["input"]
            if x.ndim > 1 and x.shape[0] == self.row_count and result.ndim > 1:
                self._record(LayerCall(x, result, CHANNEL_AXES.get(func, -1)))
        elif func in SIGMOIDS and args and self.calls:
            last = self.calls[-1]
            if result.numel() == last.output.numel():
                last.logits = args[0]
        return result

    def _record(self, call: LayerCall) -> None:
        if self.is_constant(call.output):
            self.ignored_count += 1
            return
        if not torch.is_grad_enabled():
            self.no_grad_indices.append(len(self.calls))
        self.calls.append(call)
        if len(self.calls) == self.max_call_count:
            raise StopForward

    def has_untracked_layers(self) -> bool:
        """Return whether a layer ran outside autograd, as in a reentrant checkpoint.

        A layer inside an `autograd.Function` of its own is tracked: its output, or else the next
        layer's input, has a gradient function.
        """
        successors = [call.input for call in self.calls[1:]]
        return any(
            not any(x.requires_grad for x in (self.calls[i].output, *successors[i : i + 1]))
            for i in self.no_grad_indices
            if i < len(successors)
        )

    def find_call(self, x: Tensor) -> int:
        """Return the index of the first call whose input was `x`, or -1."""
        return next((i for i, call in enumerate(self.calls) if call.input is x), -1)


def list_tensors(output: object) -> list[Tensor]:
    """List the distinct tensors in nested lists, tuples and dicts."""
    if isinstance(output, Tensor):
        return [output]
    children = list(output.values()) if isinstance(output, Mapping) else output
    tensors: list[Tensor] = []
    for child in children if isinstance(children, list | tuple) else ():
        tensors += [x for x in list_tensors(child) if not any(x is other for other in tensors)]
    return tensors


_state = threading.local()


def _record_output(module: nn.Module, inputs: object, output: object) -> None:
    if (records := getattr(_state, "records", None)) is not None:
        records.append((module, list_tensors(output)[0].clone()))  # later layers may be in-place


@contextmanager
def record_outputs(modules: tuple[nn.Module, ...]) -> Iterator[list[tuple[nn.Module, Tensor]]]:
    """Collect the outputs of these modules inside the context."""
    records: list[tuple[nn.Module, Tensor]] = []
    if not modules:
        yield records
        return
    outer, _state.records = getattr(_state, "records", None), records
    try:
        with use_forward_hooks(modules, _record_output):
            yield records
    finally:
        _state.records = outer
