"""Point weights: validation, normalisation and weighted means."""

import math

from ..backends.ops import Array, Ops

MIN_WEIGHT = 1e-17  # a smaller normalised weight counts as 0: the gradient of its log overflows


def replace_zeros(ops: Ops, x: Array) -> Array:
    """Replace 0 by 1, so that a division and its gradient are finite. NaN is kept."""
    return ops.where(ops.equal(x, 0.0), 1.0, x)


def count_elements(ops: Ops, x: Array) -> Array:
    """Return the size of `x`: an int, or a float array if the shape is dynamic."""
    count = math.prod(ops.shape(x))
    return ops.to_float(count, x) if None in tuple(x.shape) else count


def normalize_weights(ops: Ops, weights: Array) -> Array:
    """Scale (..., N) weights to sum to 1. All-zero weights stay zero."""
    return weights / replace_zeros(ops, ops.sum(weights, -1, keepdims=True))


def compute_weighted_mean(ops: Ops, values: Array, weights: Array | None) -> Array:
    """Average (..., N) values under normalised weights. None is uniform."""
    return ops.mean(values, -1) if weights is None else ops.sum(values * weights, -1)


def compute_mean(ops: Ops, x: Array) -> Array:
    """Average all entries of `x`."""
    return ops.mean(ops.reshape(x, (-1,)), 0) if len(x.shape) else x


def check_per_point(values: Array, point_count: int | None, rank: int, name: str) -> Array:
    """Return one value for each point as (..., N), also from a (..., N, 1) column."""
    original_shape = tuple(values.shape)
    if len(original_shape) == rank + 1 and original_shape[-1] == 1:
        values = values[..., 0]
    shape = tuple(values.shape)
    if not 1 <= len(shape) <= rank or (
        None not in (point_count, shape[-1]) and shape[-1] != point_count
    ):
        raise ValueError(
            f"{name} must have one value for each of the {point_count} points. Received: shape "
            f"{original_shape}."
        )
    return values


def prepare_weights(
    ops: Ops, weights: Array | None, like: Array, point_count: int | None, rank: int, name: str
) -> Array | None:
    """Validate and normalise a user's weights or boolean mask.

    In a trace or on an accelerator the values cannot be read. A negative weight then gives NaN,
    and all-zero weights give a loss of 0.
    """
    if weights is None:
        return None
    weights = check_per_point(ops.to_float(weights, like), point_count, rank, name)
    if ops.any_if_readable(weights < 0):
        raise ValueError(f"{name} has a negative entry. Weights must be 0 or greater.")
    if ops.any_if_readable(ops.sum(weights, -1) <= 0):
        raise ValueError(f"{name} is all zero. At least one weight must be positive.")
    weights = normalize_weights(ops, ops.where(weights < 0, float("nan"), weights))
    return ops.where(weights < MIN_WEIGHT, 0.0, weights)
