"""Feature sets: one CT problem for each location of an image, a signal or a feature map.

As one vector, a sample is a single point, and a batch has too few points to represent texture.
`channel_axis` is 1 or -1 throughout.
"""

import math

from ..backends.ops import Array, Ops
from ..geometry.scales import PooledStatistics
from ..geometry.weights import count_elements, replace_zeros
from .batch import Batch, get_weights

BLOCK_SIZE = 8
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 4, 16  # along each spatial axis
PATCH_COUNT = 64  # the points that represent a batch of one sample
PRE_EMPHASIS = 0.8  # below 1, so that the filter is invertible
VARIANCE_FLOOR = 0.01  # times the channels' mean variance, so that a dead channel is not amplified


def apply_pre_emphasis(ops: Ops, x: Array, channel_axis: int) -> Array:
    """Subtract `PRE_EMPHASIS` times the mean of each value's predecessors along the spatial axes.

    Distances between raw images are dominated by low frequencies. This high-pass filter increases
    the weight of edges.
    """
    axes = range(2, len(x.shape)) if channel_axis == 1 else range(1, len(x.shape) - 1)
    shifted = []
    for axis in (axis for axis in axes if x.shape[axis] != 1):
        first, rest = ((slice(None),) * axis + (slice(end),) for end in (1, -1))
        shifted.append(ops.concat([x[first], x[rest]], axis))
    total, *others = shifted
    for other in others:
        total += other  # in place where possible: an allocation costs more than the sum
    total *= -PRE_EMPHASIS / len(shifted)
    total += x
    return total


def standardize_channels(
    ops: Ops, batch: Batch, sample_shape: tuple[int, ...], channel_axis: int
) -> list[Array]:
    """Unflatten both sets' maps, and divide each channel by its pooled standard deviation."""
    real, fake, is_first = batch.real, batch.fake, channel_axis == 1
    channel_count = sample_shape[0 if is_first else -1]
    pooled = PooledStatistics(ops, real.points, fake.points, get_weights(real), get_weights(fake))
    variance = pooled.compute_variance()
    variance = ops.reshape(variance, (channel_count, -1) if is_first else (-1, channel_count))
    variance = ops.mean(variance, -1 if is_first else 0)
    scale = replace_zeros(ops, variance + VARIANCE_FLOOR * ops.mean(variance, 0)) ** -0.5
    if is_first:
        scale = ops.reshape(scale, (channel_count, *[1] * (len(sample_shape) - 1)))
    return [ops.reshape(side.points, (-1, *sample_shape)) * scale for side in (real, fake)]


def estimate_variance(ops: Ops, x: Array, weights: Array | None, channel_axis: int) -> Array:
    """Return each value's variance over the rows of (N, ...) that have a positive weight.

    The mean takes one degree of freedom. It is replaced by the channel's variance over the
    positions, so that the result is positive for N = 1.
    """
    count, mask = count_elements(ops, x[(slice(None), *[0] * (len(x.shape) - 1))]), None
    if weights is not None:
        mask = ops.to_float(ops.to_float(weights, x) > 0, x)
        mask = ops.reshape(mask, (-1, *[1] * (len(x.shape) - 1)))
        count = replace_zeros(ops, ops.sum(mask, 0))

    def average_rows(values: Array) -> Array:
        return ops.sum(values if mask is None else values * mask, 0) / count

    def average_positions(values: Array) -> Array:
        for axis in (
            range(1, len(values.shape)) if channel_axis == 1 else range(len(values.shape) - 1)
        ):
            values = ops.mean(values, axis, keepdims=True)
        return values

    mean = average_rows(x)
    variance = average_rows((x - mean) ** 2)
    return variance + average_positions(variance + (mean - average_positions(mean)) ** 2) / count


def split_patches(ops: Ops, x: Array, channel_axis: int) -> Array:
    """Split each of (N, ...) samples into about `PATCH_COUNT` patches, as (patches, values)."""
    spatial = x.shape[2:] if channel_axis == 1 else x.shape[1:-1]
    count = round(PATCH_COUNT ** (1 / max(1, sum(size > 1 for size in spatial))))
    blocks = split_blocks(ops, x, channel_axis, count)
    return ops.reshape(blocks, (-1, blocks.shape[-1]))


def split_blocks(ops: Ops, x: Array, channel_axis: int, block_count: int | None = None) -> Array:
    """Split (N, ...) samples into a grid of blocks, as (locations, N, values).

    `block_count` is the number along each axis. None aims for blocks of `BLOCK_SIZE`.
    """
    size, shape = ops.shape(x)[0], list(x.shape[1:])
    max_count = MAX_BLOCK_COUNT if len(shape) < 4 else MIN_BLOCK_COUNT
    x = x[None]
    for axis in range(1, len(shape)) if channel_axis == 1 else range(len(shape) - 1):
        length, location_count = shape[axis], x.shape[0]
        target = block_count or min(max(length // BLOCK_SIZE, MIN_BLOCK_COUNT), max_count)
        step = -(-length // min(target, length))
        count, trailing = -(-length // step), math.prod(shape[axis + 1 :])
        x = ops.reshape(x, (location_count, size, math.prod(shape[:axis]), length, trailing))
        if padding := count * step - length:  # zeros in both sets change no distance
            x = ops.concat([x, ops.zeros_like(x[..., :padding, :])], 3)
        x = ops.reshape(x, (location_count, size, x.shape[2], count, step * trailing))
        shape[axis] = step
        x = ops.reshape(ops.moveaxis(x, 3, 1), (location_count * count, size, math.prod(shape)))
    return x


def compute_channel_moments(ops: Ops, x: Array, channel_axis: int) -> Array:
    """Return each channel's mean and standard deviation over the positions, as (2, N, C)."""
    size, channel_count = ops.shape(x)[0], x.shape[channel_axis]
    shape = (size, channel_count, -1) if channel_axis == 1 else (size, -1, channel_count)
    x, axis = ops.reshape(x, shape), -channel_axis
    mean = ops.mean(x, axis, keepdims=True)
    deviation = ops.sqrt(ops.mean((x - mean) ** 2, axis) + 1e-6)
    return ops.stack([ops.reshape(mean, (size, channel_count)), deviation], 0)
