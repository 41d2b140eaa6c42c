"""The operations that the core requires of a framework.

The core uses arrays through operators, indexing, `.shape` and this protocol only, because
TensorFlow's tensors have no `.T`, `.sum` or `.astype`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .tree import Tree

Array = Any  # an array of any framework
Arrays = dict[str, Array]
Size = Any  # an int, or a scalar tensor where TensorFlow traces an unknown batch size
Shape = tuple[Size, ...]
T = TypeVar("T")

# forward(inputs) -> (outputs, residuals)
Forward = Callable[[Tree], tuple[Tree, Tree]]
# backward(inputs, residuals, cotangents, requires_grad) -> gradients
Backward = Callable[[Tree, Tree, Tree, Tree], Tree]
# function(inputs, requires_grad) -> (scalars, gradients of the first scalar)
ValueAndGradients = Callable[[Tree, Tree], tuple[Tree, Tree]]
# compute_vjp(cotangents) -> gradients
VJP = Callable[[Tree], Tree]
# step(carry, x, y) -> (carry, y)
ScanStep = Callable[[Tree, Tree, Tree], tuple[Tree, Tree]]

EXPONENT_FLOOR = -40.0  # smaller exponents lead to subnormal products, which are slow
LARGE_TILE_SCALE = 16  # for accelerators, and for compilers that unroll the loop over tiles


class Ops(Protocol):
    """Array operations, and hooks into a framework's autodiff, control flow and devices.

    The hooks exchange records (see `tree`). `requires_grad` and `gradients` have the structure of
    `inputs`, with a boolean and with an array or None for each leaf.
    """

    def to_float(self, x: Array, like: Array = None) -> Array:
        """Convert to the dtype and device of `like`, or else to float32 or wider."""

    def to_int(self, x: Array, like: Array) -> Array:
        """Convert to integers on the device of `like`."""

    def constant(self, values: tuple[float, ...], like: Array) -> Array:
        """Return a read-only vector with the dtype and device of `like`. It may be cached."""

    def arange(self, size: Size, like: Array) -> Array:
        """Return the integers below `size`, on the device of `like`."""

    def shape(self, x: Array) -> Shape: ...
    def reshape(self, x: Array, shape: Sequence[Size]) -> Array: ...
    def moveaxis(self, x: Array, source: int, destination: int) -> Array: ...
    def concat(self, xs: Sequence[Array], axis: int) -> Array: ...
    def stack(self, xs: Sequence[Array], axis: int) -> Array: ...
    def zeros_like(self, x: Array) -> Array: ...
    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array: ...
    def mean(self, x: Array, axis: int, keepdims: bool = False) -> Array: ...
    def min(self, x: Array, axis: int, keepdims: bool = False) -> Array: ...
    def max(self, x: Array, axis: int, keepdims: bool = False) -> Array: ...
    def where(self, condition: Array, x: Array | float, y: Array | float) -> Array: ...
    def equal(self, x: Array, y: Array | float) -> Array: ...
    def exp(self, x: Array) -> Array: ...
    def log(self, x: Array) -> Array: ...
    def sqrt(self, x: Array) -> Array: ...
    def searchsorted(self, sorted_values: Array, x: Array, side: str) -> Array: ...
    def stop_gradient(self, x: Array) -> Array: ...

    def leaky_relu(self, x: Array, slope: float) -> Array:
        """Multiply the negative entries by `slope`. May overwrite `x`."""

    def clamp_min(self, x: Array, minimum: float) -> Array:
        """Return max(x, minimum), propagating NaN."""

    def exp_clamped(self, x: Array) -> Array:
        """Return exp(max(x, EXPONENT_FLOOR)). May overwrite `x`."""

    def rsqrt_above(self, x: Array, threshold: float) -> Array:
        """Return 1 / sqrt(x) where x > threshold, and 0 elsewhere."""

    def take(self, x: Array, indices: Array) -> Array:
        """Select rows along the first axis."""

    def repeat(self, x: Array, count: int) -> Array:
        """Repeat each row `count` times along the first axis."""

    def argsort(self, x: Array) -> Array:
        """Return the indices of a stable sort of a vector."""

    def sort_rows(self, x: Array) -> Array:
        """Sort each column of (..., N, D) in ascending order. `x` has no gradient."""

    def take_rows(self, x: Array, indices: Array) -> Array:
        """Select from (..., N, D) the (..., M, 1) row indices, as (..., M, D)."""

    def squared_norms(self, x: Array) -> Array:
        """Map (..., D) to the (..., 1) sums of squares."""

    def add_product(self, total: Array, x: Array, y: Array) -> Array:
        """Return total + x * y. May overwrite `total`."""

    def inner(self, x: Array, y: Array) -> Array:
        """Multiply (..., N, D) by (..., M, D) into (..., N, M), never in reduced precision."""

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        """Apply a dense layer with an (out, in) weight. May follow the framework's autocast."""

    def convolve(self, x: Array, kernel: Array) -> Array:
        """Correlate (N, ..., C) with a (..., C, D) kernel, zero-padded to keep the size."""

    def any_if_readable(self, condition: Array) -> bool:
        """Return whether any entry is true; False in a trace or on an accelerator."""

    def cond(
        self, predicate: Array, fast_branch: Callable[[], T], general_branch: Callable[[], T]
    ) -> T:
        """Run `fast_branch` if the scalar `predicate` holds, and else `general_branch`.

        Where branching would synchronise with a device, `general_branch` always runs.
        """

    def warn(self, message: str) -> None:
        """Issue a UserWarning without breaking a trace."""

    def custom_gradient(self, forward: Forward, backward: Backward, inputs: Tree) -> Tree:
        """Return the outputs of `forward`, differentiated by `backward`."""

    def with_gradients(self, function: ValueAndGradients, inputs: Tree) -> Tree:
        """Return the scalars of `function`. The first has the gradients that it returns."""

    def captures_parameters(self, function: Callable[[Array, Array], Array], x: Array) -> bool:
        """Return whether `function(x, x)` may pass a gradient to anything but its arguments."""

    def vjp(self, function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
        """Return the outputs, and the map from their cotangents to the inputs' gradients."""

    def scan(self, step: ScanStep, carry: Tree, xs: Tree, ys: Tree) -> tuple[Tree, Tree]:
        """Run `carry, ys[i] = step(carry, xs[i], ys[i])` along the first axis, and return both."""

    def get_tile_scale(self, like: Array) -> int:
        """Return the area of a tile, as a multiple of one that fits a CPU cache."""

    def all_gather(self, x: Array) -> Array:
        """Concatenate the rows of all replicas.

        Gradients flow to this replica's rows, scaled so that their mean over the replicas is the
        gradient of the global batch.
        """
