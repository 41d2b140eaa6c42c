"""Validation and scaling of labels and conditions."""

from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.scales import PooledStatistics
from ..geometry.weights import check_per_point, replace_zeros
from .shapes import are_compatible, flatten_samples, is_vector

# The mean squared distance between scaled conditions is this multiple of the number of points.
CONDITION_SHARPNESS = 2.0


class SampleMetadata(NamedTuple):
    """The optional per-sample arguments of a loss, as the user passed them; see `Interface`."""

    real_weights: Array = None
    fake_weights: Array = None
    real_labels: Array = None
    fake_labels: Array = None
    real_condition: Array = None
    fake_condition: Array = None

    def check_both_sides(self) -> None:
        for name, real, fake in (("labels", *self[2:4]), ("condition", *self[4:])):
            if (real is None) != (fake is None):
                raise ValueError(
                    f"Pass both real_{name} and fake_{name}, or neither. Received: only "
                    f"{'fake' if real is None else 'real'}_{name}."
                )


def prepare_labels(ops: Ops, labels: Array, points: Array, name: str) -> Array:
    """Return (..., N) integer class indices for (..., N, D) points, also from one-hot rows."""
    rank, values = len(points.shape) - 1, ops.to_float(labels, points)
    if len(values.shape) == rank + 1 and values.shape[-1] > 1:
        is_fractional, sums = (values > 0) & (values < 1), ops.sum(values, -1)
        if ops.any_if_readable(is_fractional) or ops.any_if_readable(~ops.equal(sums, 1.0)):
            raise ValueError(f"{name} has rows that are not one-hot. Pass one class per point.")
        classes = ops.to_float(ops.arange(values.shape[-1], points), points)
        labels = values = ops.sum(values * classes, -1)
    indices = ops.to_int(labels, points)
    if ops.any_if_readable(~ops.equal(ops.to_float(indices, points), values)):
        raise ValueError(f"{name} must be integers, one class per point.")
    return check_per_point(indices, points.shape[-2], rank, name)


def prepare_condition(ops: Ops, condition: Array, points: Array, name: str) -> Array:
    """Return a float array with one row for each point, without gradients."""
    condition = ops.stop_gradient(ops.to_float(condition, points))
    expected, actual = tuple(points.shape[:-1]), tuple(condition.shape)
    if len(actual) < len(expected) or any(
        None not in (a, b) and a != b for a, b in zip(expected, actual, strict=False)
    ):
        raise ValueError(
            f"{name} must have one row for each of the {expected[-1]} samples. Received: shape "
            f"{actual}. Repeat a row for each sample that has that condition."
        )
    return condition


def scale_conditions(
    ops: Ops, real: Array, fake: Array, p: Array | None, q: Array | None, batch_dims: int
) -> tuple[Array, Array]:
    """Flatten and standardise conditions, so that a plan covers a few nearest neighbours."""
    real_shape, fake_shape = (tuple(x.shape[batch_dims + 1 :]) for x in (real, fake))
    if not are_compatible(real_shape, fake_shape):
        raise ValueError(
            "real_condition and fake_condition must have the same columns. Received: row shapes "
            f"{real_shape} and {fake_shape}."
        )
    real, fake = (flatten_samples(ops, x, batch_dims) for x in (real, fake))
    pooled = PooledStatistics(ops, real, fake, p, q)
    if is_vector(real_shape):
        offset, variance = pooled.measure_columns()
        weights = replace_zeros(ops, variance) ** -0.5
        mean_square = 2 * ops.sum(ops.to_float(variance > 0, real), -1, keepdims=True)
    else:
        offset, weights = 0.0, 1.0
        mean_square = 2 * ops.sum(pooled.compute_variance(), -1, keepdims=True)
    scale = weights * ops.sqrt(CONDITION_SHARPNESS * pooled.count / replace_zeros(ops, mean_square))
    center = pooled.find_central_value(offset)
    return (real - center) * scale, (fake - center) * scale
