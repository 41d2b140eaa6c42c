"""The private torch APIs that the core uses: transform detection and oneDNN's matrix product.

torch sends float32 products to MKL, which on AMD CPUs with AVX-512 has half of oneDNN's speed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

USE_ONEDNN = torch.backends.mkldnn.is_available() and (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
)
MIN_MULTIPLICATION_COUNT = 1_500_000  # below this the call's overhead dominates
MIN_DIMENSION = 2


def is_transforming() -> bool:
    """Return whether a `torch.func` transform or forward-mode autodiff is active."""
    return not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    )


def is_tracing() -> bool:
    """Return whether values cannot be read, and `autograd.Function` must be avoided."""
    return torch.compiler.is_compiling() or is_transforming()


def _should_use_onednn(x: Tensor, y: Tensor) -> bool:
    return (
        USE_ONEDNN
        and not is_tracing()
        and y.ndim == 2
        and min(y.shape) >= MIN_DIMENSION
        and x.numel() * len(y) >= MIN_MULTIPLICATION_COUNT
        and x.is_cpu
        and x.dtype == y.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply(x, weight, bias).detach()  # not a view, so in-place ops work

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x_gradient = linear(gradient, weight.T) if ctx.needs_input_grad[0] else None
        rows, flat = x.flatten(0, -2), gradient.flatten(0, -2)
        weight_gradient = None
        if ctx.needs_input_grad[1]:
            # The first operand is copied into row order, so it should be the smaller one.
            is_narrower = flat.shape[1] <= rows.shape[1]
            weight_gradient = linear(flat.T, rows.T) if is_narrower else linear(rows.T, flat.T).T
        return x_gradient, weight_gradient, flat.sum(0) if ctx.needs_input_grad[2] else None


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on oneDNN where that is faster."""
    if _should_use_onednn(input, weight):
        return (_Linear.apply if torch.is_grad_enabled() else _multiply)(input, weight, bias)
    return functional.linear(input, weight, bias)


class FastLinearLayers(TorchFunctionMode):
    """A context in which `nn.Linear` layers use `linear`."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return (linear if func is functional.linear else func)(*args, **(kwargs or {}))
