"""The torch implementation of `Ops`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from . import torch_autograd as autograd
from . import torch_distributed as distributed
from .numpy import TF32_MASK, NumpyLikeOps, compute_exact_product
from .ops import (
    EXPONENT_FLOOR,
    LARGE_TILE_SCALE,
    VJP,
    Array,
    Backward,
    Forward,
    ScanStep,
    ValueAndGradients,
)
from .torch_internals import is_tracing, linear
from .tree import Tree, flatten, map_leaves


def _to_tensor(x: Array, dtype: torch.dtype | None = None) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return torch.tensor(np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x, dtype=dtype)


@lru_cache(256)
def _get_constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the CPU and `device` inside the context, and restore their generators afterwards."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if not on_cpu:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@torch.compiler.assume_constant_result
def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul  # torch 2.9 renamed the setting
    return (
        matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    )


def truncate_to_tf32(x: Tensor) -> Tensor:
    return (x.detach().view(torch.int32) & TF32_MASK).view(torch.float32)


def _disable_autocast(x: Tensor) -> AbstractContextManager[object]:
    is_enabled = autograd.is_autocast_enabled(x)
    return torch.autocast(x.device.type, enabled=False) if is_enabled else nullcontext()


def _inner(x: Tensor, y: Tensor) -> Tensor:
    return linear(x, y) if y.ndim == 2 else x @ y.mT


@torch.compiler.assume_constant_result
def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class TorchOps(NumpyLikeOps):
    """See `ct_plugins.Ops`."""

    xp = torch

    def to_float(self, x: Array, like: Tensor | None = None) -> Tensor:
        x = _to_tensor(x, None if like is None else like.dtype)
        if like is not None and x.dtype == like.dtype and x.device == like.device:
            return x
        if like is None:
            return x if x.dtype == torch.float64 else x.float()
        return x.to(like.device, like.dtype)

    def constant(self, values: tuple[float, ...], like: Tensor) -> Tensor:
        if is_tracing():
            return torch.tensor(values, dtype=like.dtype, device=like.device)
        return _get_constant(values, like.dtype, like.device)

    def to_int(self, x: Array, like: Tensor) -> Tensor:
        return _to_tensor(x).to(like.device, torch.int64)

    def arange(self, size: int, like: Tensor) -> Tensor:
        return torch.arange(size, device=like.device)

    def equal(self, x: Tensor, y: Tensor | float) -> Tensor:
        return x == y

    def leaky_relu(self, x: Tensor, slope: float) -> Tensor:
        return functional.leaky_relu_(x, slope)

    def clamp_min(self, x: Tensor, minimum: float) -> Tensor:
        return torch.threshold(x, minimum, minimum)

    def exp_clamped(self, x: Tensor) -> Tensor:
        if is_tracing():  # vmap has no batching rule for clamp_min_
            return x.clamp_min(EXPONENT_FLOOR).exp()
        return x.clamp_min_(EXPONENT_FLOOR).exp_()

    def rsqrt_above(self, x: Tensor, threshold: float) -> Tensor:
        return torch.threshold(x, threshold, torch.inf).rsqrt_()

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices)

    def argsort(self, x: Tensor) -> Tensor:
        return x.argsort(stable=True)

    def sort_rows(self, x: Tensor) -> Tensor:
        if x.is_cpu and not is_tracing():  # NumPy sorts with SIMD, about ten times as fast
            return torch.from_numpy(np.sort(x.numpy(), axis=-2))
        return x.sort(dim=-2).values

    def take_rows(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.gather(-2, indices.expand(*indices.shape[:-1], x.shape[-1]))

    def squared_norms(self, x: Tensor) -> Tensor:
        # A norm has no second derivative at 0.
        if is_tracing() or (torch.is_grad_enabled() and x.requires_grad):
            return super().squared_norms(x)
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()

    def add_product(self, total: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return total + x * y if is_tracing() else total.addcmul_(x, y)

    def inner(self, x: Tensor, y: Tensor) -> Tensor:
        with _disable_autocast(x):
            if x.is_cuda and x.dtype == torch.float32 and _uses_tf32():
                return compute_exact_product(_inner, x, y, truncate_to_tf32)
            return _inner(x, y)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return linear(x, weight, bias)

    def convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        function = (functional.conv1d, functional.conv2d, functional.conv3d)[x.ndim - 3]
        weight = kernel.movedim((-1, -2), (0, 1))
        with _disable_autocast(x):  # a head's gradient has no loss scale, and underflows in float16
            return function(x.movedim(-1, 1), weight, padding="same").movedim(1, -1)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach() if isinstance(x, Tensor) else x

    def any_if_readable(self, condition: Tensor) -> bool:
        return not is_tracing() and condition.is_cpu and bool(condition.any())

    def warn(self, message: str) -> None:
        _warn(message)

    def custom_gradient(self, forward: Forward, backward: Backward, inputs: Tree) -> Tree:
        return autograd.apply_custom_gradient(forward, backward, inputs)

    def with_gradients(self, function: ValueAndGradients, inputs: Tree) -> Tree:
        return autograd.attach_gradients(function, inputs)

    def captures_parameters(self, function: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> bool:
        example = x[..., :2, :].detach()
        return bool(getattr(function(example, example), "requires_grad", False))

    def vjp(self, function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
        return autograd.vjp(function, inputs)

    def scan(self, step: ScanStep, carry: Tree, xs: Tree, ys: Tree) -> tuple[Tree, Tree]:
        if torch.compiler.is_compiling():  # autograd would otherwise store every tile
            return super().scan(partial(checkpoint, step, use_reentrant=False), carry, xs, ys)
        # Each result is copied into one buffer. Small tensors that outlive the tiles' matrices
        # would fragment glibc's heap.
        step_count, stacked = len(flatten(xs)[0]), None
        for i in range(step_count):
            carry, y = step(carry, *map_leaves(lambda x, i=i: x[i], (xs, ys)))
            if i == 0:
                stacked = map_leaves(lambda x: x.new_empty((step_count, *x.shape)), y)
            for buffer, x in zip(flatten(stacked), flatten(y), strict=True):
                buffer[i] = x
        return carry, stacked

    def get_tile_scale(self, like: Tensor) -> int:
        return 1 if like.is_cpu and not torch.compiler.is_compiling() else LARGE_TILE_SCALE

    def all_gather(self, x: Tensor) -> Tensor:
        return distributed.all_gather(x)


TORCH = TorchOps()
