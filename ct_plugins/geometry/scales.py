"""The units in which points are compared.

They are statistics of both sets together, without gradients. Exchanging a real point with a fake
one therefore changes no unit, and the objective stays debiased without running state.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

import math
from enum import Enum
from typing import NamedTuple

from ..backends.ops import Array, Ops
from .weights import replace_zeros

# A column is heavy-tailed if its mean absolute deviation is below this multiple of its standard
# deviation. That is the ratio if the values beyond `TAIL_FRACTION` are far from all others.
MIN_DEVIATION_RATIO, TAIL_FRACTION = 0.6, 0.1
TIE_FRACTION = 0.75  # of the number of real points


class Scaling(Enum):
    """How points are scaled to a mean squared distance of 1."""

    PER_COLUMN = "one factor for each column"  # table rows
    PER_PROBLEM = "one factor for each problem"  # flattened images and feature maps
    SHARED = "one factor for all problems"  # the locations of a feature set


class Units(NamedTuple):
    """Standardises centred points as (points - offset) * scale. The offset may be None."""

    offset: Array
    scale: Array


class PooledStatistics:
    """Statistics of the union of (..., N, D) and (..., M, D) points, without those of weight 0.

    Attributes:
        points: The (..., N + M, D) centred points. Those of weight 0 are at the origin.
        mean: Their (..., 1, D) mean before centring.
        count: The number of points.
    """

    def __init__(
        self, ops: Ops, real: Array, fake: Array, p: Array | None = None, q: Array | None = None
    ) -> None:
        self.ops, self.real, self.fake, self._mask = ops, real, fake, None
        points = ops.concat([real, fake], -2)
        self.count, self._real_count = ops.shape(points)[-2], ops.shape(real)[-2]
        if p is not None or q is not None:
            masks = [
                ops.zeros_like(x[..., :1]) + (1 if w is None else ops.to_float(w[..., None] > 0, x))
                for x, w in ((real, p), (fake, q))
            ]
            self._mask = ops.concat(masks, -2)
            self.count = replace_zeros(ops, ops.sum(self._mask, -2, keepdims=True))
            self._real_count = ops.sum(masks[0], -2, keepdims=True)
        elif points.shape[-2] is None:
            self.count = ops.to_float(self.count, points)
            self._real_count = ops.to_float(self._real_count, points)
        self.mean = self._compute_mean(ops.stop_gradient(points))
        points -= self.mean  # in place: for wide points an allocation costs more than the sums
        self.points = points if self._mask is None else points * self._mask

    def _compute_mean(self, x: Array) -> Array:
        if self._mask is None:
            return self.ops.mean(x, -2, keepdims=True)
        return self._compute_sum(x) / self.count

    def _compute_sum(self, x: Array) -> Array:
        return self.ops.sum(x if self._mask is None else x * self._mask, -2, keepdims=True)

    def _concat(self) -> Array:
        """Return the union before centring."""
        return self.ops.stop_gradient(self.ops.concat([self.real, self.fake], -2))

    def _fill_removed(self, x: Array, value: float) -> Array:
        """Replace the points of weight 0 in `x`, the first rows of the union."""
        if self._mask is None:
            return x
        return self.ops.where(self._mask[..., : self.ops.shape(x)[-2], :] > 0, x, value)

    def _compute_range(self, x: Array) -> tuple[Array, Array]:
        low, high = (self._fill_removed(x, value) for value in (math.inf, -math.inf))
        return self.ops.min(low, -2, keepdims=True), self.ops.max(high, -2, keepdims=True)

    def compute_variance(self) -> Array:
        """Return each column's variance, as (..., 1, D)."""
        points = self.ops.stop_gradient(self.points)
        return self._compute_mean(points * points)

    def find_central_value(self, offset: Array) -> Array:
        """Return each column's greatest value that does not exceed its mean plus `offset`.

        Subtracting it keeps equal rows equal. Subtracting the mean may not: a compiler can fuse
        the mean's division into the subtraction for one set and not for the other.
        """
        ops, points = self.ops, self._concat()
        candidates = ops.where(points <= self.mean + offset, points, self._compute_range(points)[0])
        return self._compute_range(candidates)[1]

    def compute_units(self, scaling: Scaling) -> Units:
        """Return the units that give the points, outliers aside, a mean squared distance of 1."""
        ops = self.ops
        if scaling is Scaling.PER_COLUMN:
            offset, variance = self.measure_columns()
            variance = replace_zeros(ops, variance)
            return Units(offset, (variance * (2 * self.points.shape[-1])) ** -0.5)
        total_variance = self._compute_mean(ops.squared_norms(ops.stop_gradient(self.points)))
        if scaling is Scaling.SHARED:
            total_variance = ops.mean(ops.reshape(total_variance, (-1,)), 0)
        return Units(None, replace_zeros(ops, 2 * total_variance) ** -0.5)

    def measure_columns(self) -> tuple[Array, Array]:
        """Return each column's centre, relative to its mean, and squared spread, as (..., 1, D).

        The spread is the standard deviation, and 0 for a constant. In a heavy-tailed column a few
        values determine that deviation, so order statistics replace it.

        If the real values are all equal and no fake equals them, the batch shows no unit, only the
        generator's error. The column may be a rare 0/1 flag, so its spread is at least that of a
        flag that one point has.
        """
        ops, points = self.ops, self.ops.stop_gradient(self.points)
        variance = self.compute_variance()
        is_heavy = self._compute_mean(abs(points)) < MIN_DEVIATION_RATIO * ops.sqrt(variance)
        real_low, real_high = self._compute_range(ops.stop_gradient(self.real))
        is_constant = ops.equal(real_low, real_high) & (0 * self.mean + self._real_count > 1)

        def measure_irregular() -> tuple[Array, Array]:
            median, spread = self._compute_order_statistics(points)
            squared = ops.where(is_heavy & (spread > 0), spread * spread, variance)
            tie_count = self._compute_sum(ops.to_float(ops.equal(self._concat(), real_low), points))
            has_no_unit = is_constant & (tie_count <= self._real_count)
            minimum = 1 / self.count
            squared = ops.where(has_no_unit & (squared < minimum), minimum, squared)
            squared = ops.where(tie_count < self.count, squared, 0.0)  # not a rounding error
            return ops.where(is_heavy, median, 0.0), squared

        is_irregular = ops.reshape(ops.to_float(is_heavy | is_constant, points), (-1,))
        return ops.cond(
            ops.max(is_irregular, 0) < 1, lambda: (0 * variance, variance), measure_irregular
        )

    def _compute_order_statistics(self, points: Array) -> tuple[Array, Array]:
        """Return each column's median, and half the distance between its outer deciles.

        That distance is 0 for a tied column, such as a rare flag: one value occurs as often as
        `TIE_FRACTION` of the real points, and the deciles would measure the generator's error.
        """
        ops, zero = self.ops, self.ops.zeros_like(points[..., :1, :1])
        values = ops.sort_rows(self._fill_removed(points, math.inf))
        last, tail, tie_offset = (
            ops.to_int(zero + x, points)
            for x in (self.count - 1, TAIL_FRACTION * self.count, TIE_FRACTION * self._real_count)
        )
        indices = ops.concat([tail, last // 2, last - tail], -2)
        selected = ops.take_rows(values, indices)
        low, median, high = (selected[..., i : i + 1, :] for i in range(3))

        run_ends = ops.arange(ops.shape(values)[-2], values)[:, None] + tie_offset
        is_run = ops.equal(
            values, ops.take_rows(values, ops.where(run_ends > last, last, run_ends))
        )
        has_run = ops.max(ops.to_float(is_run & (run_ends <= last), points), -2, keepdims=True) > 0
        return median, ops.where(has_run, 0.0, (high - low) / 2)
