"""The NumPy implementation of `Ops`, and the operations that other frameworks share with it."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .ops import EXPONENT_FLOOR, VJP, Array, Backward, Forward, ScanStep, Size, T, ValueAndGradients
from .tree import Tree, flatten, map_leaves

TF32_MASK = -(2**13)  # the bits of a float32 that TF32 keeps


class NumpyLikeOps:
    """The operations that have the same signature in NumPy, torch and `keras.ops`."""

    xp: Any
    to_float: Callable[..., Array]
    any_if_readable: Callable[..., bool]
    custom_gradient: Callable[..., Tree]

    def constant(self, values: tuple[float, ...], like: Array) -> Array:
        return self.to_float(values, like)

    def shape(self, x: Array) -> tuple[Size, ...]:
        return tuple(x.shape)

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        return self.xp.reshape(x, tuple(shape))

    def moveaxis(self, x: Array, source: int, destination: int) -> Array:
        return self.xp.moveaxis(x, source, destination)

    def concat(self, xs: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(list(xs), axis)

    def stack(self, xs: Sequence[Array], axis: int) -> Array:
        return self.xp.stack(list(xs), axis)

    def zeros_like(self, x: Array) -> Array:
        return self.xp.zeros_like(x)

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.xp.sum(x, axis, keepdims=keepdims)

    def mean(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.xp.mean(x, axis, keepdims=keepdims)

    def min(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.xp.amin(x, axis, keepdims=keepdims)

    def max(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.xp.amax(x, axis, keepdims=keepdims)

    def where(self, condition: Array, x: Array | float, y: Array | float) -> Array:
        return self.xp.where(condition, x, y)

    def equal(self, x: Array, y: Array | float) -> Array:
        return self.xp.equal(x, y)

    def exp(self, x: Array) -> Array:
        return self.xp.exp(x)

    def log(self, x: Array) -> Array:
        return self.xp.log(x)

    def sqrt(self, x: Array) -> Array:
        return self.xp.sqrt(x)

    def clamp_min(self, x: Array, minimum: float) -> Array:
        return self.xp.maximum(x, minimum)

    def exp_clamped(self, x: Array) -> Array:
        return self.exp(self.clamp_min(x, EXPONENT_FLOOR))

    def rsqrt_above(self, x: Array, threshold: float) -> Array:
        return self.where(x > threshold, 1 / self.sqrt(self.clamp_min(x, threshold)), 0.0)

    def take(self, x: Array, indices: Array) -> Array:
        return self.xp.take(x, indices, axis=0)

    def repeat(self, x: Array, count: int) -> Array:
        return self.reshape(self.stack([x] * count, 1), (-1, *x.shape[1:]))

    def searchsorted(self, sorted_values: Array, x: Array, side: str) -> Array:
        return self.xp.searchsorted(sorted_values, x, side=side)

    def sort_rows(self, x: Array) -> Array:
        return self.xp.sort(x, axis=-2)

    def take_rows(self, x: Array, indices: Array) -> Array:
        return self.xp.take_along_axis(x, indices, axis=-2)

    def squared_norms(self, x: Array) -> Array:
        return self.sum(x * x, -1, keepdims=True)

    def add_product(self, total: Array, x: Array, y: Array) -> Array:
        return total + x * y

    def inner(self, x: Array, y: Array) -> Array:
        return x @ self.xp.swapaxes(y, -1, -2)

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        return self.inner(x, weight) + bias

    def cond(
        self, predicate: Array, fast_branch: Callable[[], T], general_branch: Callable[[], T]
    ) -> T:
        return fast_branch() if self.any_if_readable(predicate) else general_branch()

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def with_gradients(self, function: ValueAndGradients, inputs: Tree) -> Tree:
        def backward(_: Tree, gradients: Tree, cotangents: Tree, requires_grad: Tree) -> Tree:
            return map_leaves(lambda gradient: gradient * cotangents[0], gradients)

        requires_grad = map_leaves(lambda _: True, inputs)
        return self.custom_gradient(lambda x: function(x, requires_grad), backward, inputs)

    def scan(self, step: ScanStep, carry: Tree, xs: Tree, ys: Tree) -> tuple[Tree, Tree]:
        results = []
        for i in range(len(flatten(xs)[0])):
            carry, y = step(carry, *map_leaves(lambda x, i=i: x[i], (xs, ys)))
            results.append(y)
        return carry, map_leaves(lambda *leaves: self.xp.stack(list(leaves)), *results)

    def get_tile_scale(self, like: Array) -> int:
        return 1

    def all_gather(self, x: Array) -> Array:
        return x


def compute_exact_product(
    product: Callable[[Array, Array], Array], x: Array, y: Array, truncate: Callable[[Array], Array]
) -> Array:
    """Multiply in float32 with a `product` that keeps only TF32's 10 bits of each factor.

    `truncate` returns those bits, without a gradient.
    """
    high_x, high_y = truncate(x), truncate(y)
    return product(high_x, high_y) + (product(x - high_x, y) + product(high_x, y - high_y))


class NumpyOps(NumpyLikeOps):
    """Values only: NumPy has no gradients."""

    xp = np

    def to_float(self, x: Array, like: Array = None) -> Array:
        x = np.asarray(x)
        dtype = np.float64 if x.dtype == np.float64 else np.float32
        return x.astype(dtype if like is None else like.dtype, copy=False)

    def to_int(self, x: Array, like: Array) -> Array:
        return np.asarray(x).astype(np.int64)

    def arange(self, size: Size, like: Array) -> Array:
        return np.arange(size)

    def argsort(self, x: Array) -> Array:
        return np.argsort(x, kind="stable")

    def leaky_relu(self, x: Array, slope: float) -> Array:
        return np.maximum(x, slope * x)

    def convolve(self, x: Array, kernel: Array) -> Array:
        sizes, rank = kernel.shape[:-2], kernel.ndim - 2
        padded = np.pad(x, [(n // 2, n // 2) for n in (0, *sizes, 0)])
        windows = sliding_window_view(padded, sizes, tuple(range(1, rank + 1)))
        return np.tensordot(windows, np.moveaxis(kernel, -2, 0), rank + 1)

    def stop_gradient(self, x: Array) -> Array:
        return x

    def any_if_readable(self, condition: Array) -> bool:
        return bool(np.any(condition))

    def custom_gradient(self, forward: Forward, backward: Backward, inputs: Tree) -> Tree:
        return forward(inputs)[0]

    def with_gradients(self, function: ValueAndGradients, inputs: Tree) -> Tree:
        return function(inputs, map_leaves(lambda _: False, inputs))[0]

    def captures_parameters(self, function: Callable[[Array, Array], Array], x: Array) -> bool:
        return False

    def vjp(self, function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
        raise TypeError("NumPy has no gradients. Use torchgan_ct or keras_ct to train.")


NUMPY = NumpyOps()
