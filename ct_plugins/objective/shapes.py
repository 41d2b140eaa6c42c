"""Comparing and converting the shapes of samples."""

import math

import numpy as np

from ..backends.ops import Array, Ops, Shape


def is_vector(sample_shape: Shape) -> bool:
    return sum(size != 1 for size in sample_shape) <= 1


def has_positions(sample_shape: Shape, channel_axis: int) -> bool:
    """Return whether a sample is an image or a signal: it has a spatial axis longer than 1."""
    spatial = sample_shape[1:] if channel_axis == 1 else sample_shape[:-1]
    return any(size != 1 for size in spatial)


def are_compatible(first: Shape, second: Shape) -> bool:
    """Return whether two sample shapes hold the same numbers in the same order."""
    if None in first or None in second:
        return len(first) == len(second)
    a, b = (tuple(size for size in shape if size != 1) for shape in (first, second))
    return a == b or (1 in (len(a), len(b)) and math.prod(a) == math.prod(b))


def has_draw_axis(real: Array, fake: Array, batch_dims: int = 0) -> bool:
    """Return whether `fake` is (N, K, *sample) with K > 1, for `real` of shape (N, *sample)."""
    a, b = (
        tuple(x.shape if hasattr(x, "shape") else np.shape(x))[batch_dims:] for x in (real, fake)
    )
    if not 0 < len(a) < len(b) or b[1] in (None, 1) or (None not in (a[0], b[0]) and a[0] != b[0]):
        return False
    sample_shapes = [tuple(size for size in shape if size != 1) for shape in (a[1:], b[2:])]
    return are_compatible(*sample_shapes)


def get_sample_size(x: Array) -> int:
    """Return the number of values in one row of `x`. A dynamic axis counts as 1."""
    return math.prod([size or 1 for size in x.shape[1:]])


def reshape_samples(ops: Ops, x: Array, sample_shape: Shape, batch_dims: int = 0) -> Array:
    if tuple(x.shape[batch_dims + 1 :]) == sample_shape:
        return x
    return ops.reshape(x, (*ops.shape(x)[: batch_dims + 1], *sample_shape))


def flatten_samples(ops: Ops, x: Array, batch_dims: int = 0) -> Array:
    return reshape_samples(ops, x, (math.prod(ops.shape(x)[batch_dims + 1 :]),), batch_dims)


def convert_samples(ops: Ops, real: Array, fake: Array, batch_dims: int = 0) -> tuple[Array, Array]:
    """Convert both batches to floats, and give `real` the sample shape of `fake`."""
    fake = ops.to_float(fake)
    real = ops.to_float(real, fake)
    a = tuple(real.shape)
    b = tuple(fake.shape)
    axes = batch_dims + 1
    if min(len(a), len(b)) < axes:
        raise ValueError(
            f"real and fake must have an axis of points after batch_dims={batch_dims} leading "
            f"axes. Received: real.shape={a}, fake.shape={b}."
        )
    if a[:batch_dims] != b[:batch_dims] or not are_compatible(a[axes:], b[axes:]):
        raise ValueError(
            f"real has shape {a} and fake has shape {b}. They may differ in the number of points "
            "only: check the generator's output size and the order of the channels. A loss also "
            "takes K draws for each row, as (N, K, *sample) for real (N, *sample)."
        )
    return real if None in b[axes:] else reshape_samples(ops, real, b[axes:], batch_dims), fake
