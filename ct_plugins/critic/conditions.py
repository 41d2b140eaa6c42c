"""Passing labels and conditions to a critic."""

from typing import Literal, get_args

from ..backends.ops import Array, Ops

ConditionMode = Literal["first", "second", "channels", "never"]
CONDITION_MODES = get_args(ConditionMode)


def encode_one_hot(ops: Ops, labels: Array, class_count: int, like: Array) -> Array:
    """Map N labels to (N, class_count) floats."""
    column = ops.reshape(ops.to_int(labels, like), (-1, 1))
    return ops.to_float(ops.equal(column, ops.arange(class_count, like)), like)


def create_critic_inputs(
    ops: Ops,
    mode: ConditionMode,
    samples: Array,
    labels: Array | None,
    condition: Array | None,
    channel_axis: int,
    extra_channel_count: int,
) -> list[Array]:
    """Return the critic's positional arguments.

    Args:
        mode: "first" and "second" pass the labels or the condition as that argument. "channels"
            concatenates the condition before the samples, or one-hot labels after them.
        extra_channel_count: The number of input channels of the critic beyond the samples' own.
    """
    context = [x for x in (labels, condition) if x is not None]
    if not context or mode == "never":
        return [samples]
    if mode != "channels":
        return [*context, samples] if mode == "first" else [samples, *context]
    axis = channel_axis if len(samples.shape) > 2 else -1
    if condition is not None:
        return [ops.concat([_broadcast_planes(ops, condition, samples, axis), samples], axis)]
    if labels is not None and ops.any_if_readable(labels >= extra_channel_count):
        raise ValueError(
            f"The critic has {extra_channel_count} channels for one-hot labels, but a label is "
            f"{extra_channel_count} or more. Pass condition='never' if it takes no labels."
        )
    one_hot = encode_one_hot(ops, labels, extra_channel_count, samples)
    return [ops.concat([samples, _broadcast_planes(ops, one_hot, samples, axis)], axis)]


def _broadcast_planes(ops: Ops, x: Array, samples: Array, axis: int) -> Array:
    """Broadcast (N,) or (N, C) values over the positions of `samples`. A map is kept as it is."""
    x = ops.to_float(x[:, None] if len(x.shape) == 1 else x, samples)
    new_axes = [None] * (len(samples.shape) - len(x.shape))
    x = x[(..., *new_axes) if axis == 1 else (slice(None), *new_axes)]
    return x + ops.zeros_like(samples[:, :1] if axis == 1 else samples[..., :1])
