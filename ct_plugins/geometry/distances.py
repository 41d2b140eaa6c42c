"""Squared distances as matrix products, with the gradient in closed form."""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

from typing import NamedTuple

from ..backends.ops import Array, Ops


class _Inputs(NamedTuple):
    x: Array
    y: Array
    scale: Array | None


def transpose(ops: Ops, x: Array) -> Array:
    return ops.moveaxis(x, -1, -2)


def expand_squared_distances(ops: Ops, x: Array, y: Array) -> Array:
    """Return |x_i|^2 + |y_j|^2 - 2 x_i y_j, for callers that need no gradient."""
    squared = ops.inner(x, y)
    squared *= -2
    norms = ops.squared_norms(x)
    squared += norms
    squared += transpose(ops, norms if y is x else ops.squared_norms(y))
    return squared


def sum_displacements(ops: Ops, weights: Array, x: Array, y: Array) -> Array:
    """Return sum_j weights_ij (y_j - x_i), shaped like `x`."""
    weighted_sum = ops.inner(weights, transpose(ops, y))
    return ops.add_product(weighted_sum, x, -ops.sum(weights, -1, keepdims=True))


def compute_squared_distances(ops: Ops, x: Array, y: Array, scale: Array | None = None) -> Array:
    """Return |scale * (x_i - y_j)|^2 for (..., N, D) and (..., M, D) points near the origin.

    `scale` is (..., 1, D). Rounding can leave an entry slightly below 0. For a cotangent G, the
    gradient of y_j is 2 scale^2 sum_i G_ij (y_j - x_i), and that of x_i is symmetric to it.
    """

    def forward(inputs: _Inputs) -> tuple[Array, None]:
        x, y, scale = inputs
        x, y = (x, y) if scale is None else (x * scale, y * scale)
        return expand_squared_distances(ops, x, y), None

    def sum_products(a: Array, b: Array) -> Array:
        return ops.sum(a * b, -2, keepdims=True)

    def backward(inputs: _Inputs, _: None, cotangent: Array, requires_grad: _Inputs) -> _Inputs:
        x, y, scale = inputs
        dx: Array = None
        dy: Array = None
        scale_gradient = None
        if requires_grad.y or requires_grad.scale:
            dy = sum_displacements(ops, transpose(ops, cotangent), y, x)
        if requires_grad.x:
            dx = sum_displacements(ops, cotangent, x, y)
        if scale is not None and requires_grad.scale:
            # moment = sum_ij G_ij (x_i - y_j)^2 for each feature
            if dx is not None:
                moment = -sum_products(x, dx) - sum_products(y, dy)
            else:  # the same sum, without the matrix product for dx
                row_sums = ops.sum(cotangent, -1, keepdims=True)
                column_sums = transpose(ops, ops.sum(cotangent, -2, keepdims=True))
                moment = sum_products(row_sums * x, x) - sum_products(column_sums * y + 2 * dy, y)
            scale_gradient = 2 * scale * moment
        factor = -2 if scale is None else -2 * scale * scale
        if dx is not None:
            dx *= factor
        if dy is not None:
            dy *= factor
        return _Inputs(dx, dy, scale_gradient)

    return ops.custom_gradient(forward, backward, _Inputs(x, y, scale))
