"""Selecting a surrogate for each real point: a fake point of the same class and condition.

The objective compares the fakes with the real points, and then with the surrogates in the same
rows. For any sizes, weights and classes, both comparisons give a point equally many partners.
"""

import math
import operator
from functools import reduce
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.distances import expand_squared_distances
from ..geometry.weights import compute_mean, normalize_weights
from ..kernels.records import PointSet
from .batch import Batch

CONDITION_RESOLUTION = 256.0  # scaled conditions that agree to 1 / 256 are one group
# The squared distance to the nearest condition, over the mean one, is about the fraction of the
# dependence on the condition that one fake for each row fails to learn.
MAX_NEIGHBOR_DISTANCE = 0.25
PROBE_COUNT = 8  # the fakes whose nearest conditions are measured
KEY_STRIDE = 4  # group keys are multiples of this; the remainder marks points of weight 0


class Surrogates(NamedTuple):
    """One assignment of surrogates.

    Attributes:
        rows: For each real point, a row of the fake set, counted over all leading axes of the
            metadata. None assigns fake point i to real point i.
        real, fake: The metadata of both comparisons.
    """

    rows: Array | None
    real: PointSet
    fake: PointSet

    def select(self, ops: Ops, x: Array, shares_metadata: bool) -> Array:
        """Map (..., M, D) fake points to the (..., N, D) surrogates, without gradients."""
        x = ops.stop_gradient(x)
        if self.rows is None:
            return x
        rows = ops.reshape(self.rows, (-1,))
        if shares_metadata:
            return ops.moveaxis(ops.take(ops.moveaxis(x, 1, 0), rows), 0, 1)
        selected = ops.take(ops.reshape(x, (-1, x.shape[-1])), rows)
        return ops.reshape(selected, (*ops.shape(self.rows), x.shape[-1]))


def add_row_index(ops: Ops, side: PointSet) -> PointSet:
    points = side.centered if side.points is None else side.points
    return side._replace(index=ops.arange(ops.shape(points)[-2], points)[:, None])


def _compute_group_keys(ops: Ops, side: PointSet, zero_weight_marker: int) -> Array:
    """Return one integer for each point, equal where problem, class and condition are equal."""
    points, size = side.points, ops.shape(side.points)[-2]
    problem_count = ops.shape(ops.reshape(points[..., 0, 0], (-1,)))[0]
    key = 0 if side.labels is None else ops.reshape(side.labels, (-1,))
    if side.condition is not None:
        factors = ops.arange(side.condition.shape[-1], points) * 40_503 + 1_299_709
        factors = factors * factors % 1_000_003 * 2_039 + 1  # equal rows overflow equally
        quantized = ops.to_int(side.condition * CONDITION_RESOLUTION, points)
        key = key + 7_919 * ops.reshape(ops.sum(quantized * factors, -1), (-1,))
    key = KEY_STRIDE * (key * problem_count + ops.arange(problem_count * size, points) // size)
    if side.weights is None:
        return key
    return key + zero_weight_marker * ops.to_int(ops.reshape(side.weights, (-1,)) <= 0, points)


class _GroupIndex:
    """A set's points sorted by group, with each point's group `size` and `rank` in its group."""

    def __init__(self, ops: Ops, keys: Array) -> None:
        self.ops, self.order = ops, ops.argsort(keys)
        self._sorted_keys = ops.take(keys, self.order)
        start, self.size = self.find_groups(keys)
        self.rank = ops.argsort(self.order) - start

    def find_groups(self, keys: Array) -> tuple[Array, Array]:
        """Return the start in `order` and the size of each of these groups."""
        start, end = (self.ops.searchsorted(self._sorted_keys, keys, s) for s in ("left", "right"))
        return start, end - start


def select_surrogates(ops: Ops, batch: Batch) -> tuple[list[Surrogates], Array | None]:
    """Return the assignments to average over, and a mask of fakes with an unknown condition.

    Within a group, the k-th fake is the surrogate of the k-th real point. If there are more real
    points, each fake serves `stride` consecutive ones. If there are at least twice as many fakes,
    a second assignment uses the next ones.
    """
    real, fake = batch.real, batch.fake
    if batch.is_aligned is True:
        return [Surrogates(None, add_row_index(ops, real), add_row_index(ops, fake))], None
    if batch.shares_metadata:
        real, fake = (side._replace(points=side.points[:1]) for side in (real, fake))
    n, m = (ops.shape(side.points)[-2] for side in (real, fake))
    real_keys, fake_keys = _compute_group_keys(ops, real, 1), _compute_group_keys(ops, fake, 2)
    real_groups, fake_groups = _GroupIndex(ops, real_keys), _GroupIndex(ops, fake_keys)
    start, fake_count = fake_groups.find_groups(real_keys)
    is_matched = fake_count > 0
    fake_count = ops.where(is_matched, fake_count, 1)
    stride = (real_groups.size + fake_count - 1) // fake_count
    rank = real_groups.rank // stride
    if fake.weights is not None:
        # A surrogate's weight multiplies that of its real point. Non-uniform fake weights may be
        # copies of the real ones, which would then count twice, so the assignment is shifted by 1.
        q = ops.stop_gradient(fake.weights)
        is_nonuniform = (q > 0) & (q < ops.max(q, -2, keepdims=True))
        rank = rank + ops.max(ops.to_int(ops.reshape(is_nonuniform, (-1,)), q), 0)

    def to_column(x: Array, side: PointSet = real) -> Array:
        return ops.reshape(x, (*ops.shape(side.points)[:-1], 1))

    def assign(rank: Array) -> Surrogates:
        rows = ops.take(fake_groups.order, ops.where(is_matched, start + rank % fake_count, 0))
        weights = ops.to_float(is_matched, real.points)
        if fake.weights is not None:
            weights = weights * ops.take(ops.reshape(q, (-1,)), rows)
        weights = to_column(weights) if real.weights is None else to_column(weights) * real.weights
        return Surrogates(
            to_column(rows)[..., 0],
            real._replace(
                weights=normalize_weights(ops, weights[..., 0])[..., None],
                index=to_column(rows % m),
                rank=to_column(real_groups.rank),
                stride=to_column(stride),
            ),
            add_row_index(ops, fake)._replace(rank=to_column(fake_groups.rank, fake)),
        )

    assignments = [assign(rank)]
    if None in (real.points.shape[-2], fake.points.shape[-2]):
        if not batch.same_size:
            offset = real_groups.size * ops.to_int(m >= 2 * n, real.points)
            assignments.append(assign(rank + offset))
    elif m >= 2 * n:
        assignments.append(assign(rank + real_groups.size))
    if fake.condition is None:
        return assignments, None
    known = real_groups
    if real.weights is not None:
        known = _GroupIndex(ops, real_keys - real_keys % KEY_STRIDE)
    return assignments, (known.find_groups(fake_keys)[1] < 1) & (fake_keys % KEY_STRIDE < 1)


def lacks_pairs(ops: Ops, batch: Batch) -> Array:
    """Return whether the fakes have no partners: a bool, or a boolean scalar array.

    That is so if no two share a class, or if their nearest conditions are about as far as any. The
    plans then ignore the conditions, which only a critic's features can make up for.
    """
    fake, size = batch.fake, batch.fake.points.shape[-2]
    if size in (1, None):
        return bool(size == 1)
    flags = []
    if fake.labels is not None:
        labels = ops.reshape(fake.labels, (-1,))
        labels = ops.take(labels, ops.argsort(labels))
        flags.append(ops.min(labels[1:] - labels[:-1], 0) > 0)
    if fake.condition is not None and batch.scaling is not None and size >= PROBE_COUNT:
        probes = fake.condition[..., :PROBE_COUNT, :]
        squared = expand_squared_distances(ops, probes, fake.condition)
        index = ops.arange(size, squared)
        is_self = ops.equal(index[:PROBE_COUNT, None], index)
        nearest = ops.min(ops.where(is_self, math.inf, squared), -1)
        is_far = nearest > MAX_NEIGHBOR_DISTANCE * ops.mean(squared, -1)
        flags.append(compute_mean(ops, ops.to_float(is_far, squared)) > 0.5)
    return reduce(operator.or_, flags) if flags else False
