"""The default objective on two aligned sets, with its gradient in closed form.

Sets are aligned if they have equal sizes, no weights, and the same label and condition in each
row. Fake point i is then the surrogate of real point i. Each of the 2N points has one plan over the
real set and one over the fake set, both without its own row index. These four blocks contain all
terms of the objective. A plan depends on one row only, so large batches are summed over row chunks.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..backends.ops import Array, Ops, Size
from ..backends.tree import map_leaves
from ..geometry.distances import expand_squared_distances, sum_displacements, transpose
from ..geometry.scales import PooledStatistics
from ..geometry.weights import count_elements
from . import chunking
from .records import Loss, PlanWeights, Problem, compute_plan_weights
from .softmax import MASK_PENALTY, compute_plan

MIN_SQUARED_DISTANCE = 1e-12  # closer points have no gradient with respect to each other
MIN_SHARPNESS = 1e-20  # replaces 0, so that MASK_PENALTY still excludes a pair


class _Inputs(NamedTuple):
    real: Array
    fake: Array
    labels: Array = None
    condition: Array = None


class _Rows(NamedTuple):
    """R rows of both sets: (..., 2, R, D) points, and (R, 1) indices that are -1 for padding."""

    points: Array
    index: Array
    labels: Array
    condition: Array


class _Sums(NamedTuple):
    """Sums over rows.

    Attributes:
        sharp, uniform: The (..., 2, 2) cost from each set to each, under the sharp plans and under
            the uniform plan.
        gradients: The real and the fake set's (..., N, D) gradient, or None.
        valid_count: With labels, the number of rows that have a partner.
    """

    sharp: Array
    uniform: Array
    gradients: tuple[Array, ...]
    valid_count: Array = None


def compute_closed_form(ops: Ops, problem: Problem) -> Loss:
    """Return the debiased objective for the Euclidean cost and the scaled navigator."""
    sharpness_count = len(problem.sharpness)
    weights = compute_plan_weights(problem.rho, sharpness_count)
    within = -(weights.forward + weights.backward) / 2
    # The blocks in order: real to real, real to fake, fake to real, fake to fake.
    sharp = [w / sharpness_count for w in (within, weights.forward, weights.backward, within)]
    coefficients = (*sharp, -weights.uniform / 2, weights.uniform, 0.0, -weights.uniform / 2)

    def evaluate(inputs: _Inputs, requires_grad: _Inputs) -> tuple[Loss, _Inputs]:
        pooled = PooledStatistics(ops, inputs.real, inputs.fake)
        (offset, scale), points = pooled.compute_units(problem.scaling), pooled.points
        if offset is not None:
            points -= offset
        points *= scale
        sums = _Kernel(
            ops, points, inputs.labels, inputs.condition, problem.sharpness, weights, requires_grad
        ).compute_sums()
        if problem.keep_units:
            sums = map_leaves(lambda x: x / scale, sums)
        row_weight = 2 / (pooled.count * count_elements(ops, pooled.mean[..., 0]))
        costs = ops.concat([sums.sharp, sums.uniform], -2)
        costs = ops.sum(ops.reshape(costs, (-1, 8)), 0) * row_weight
        value = ops.sum(costs * ops.constant(coefficients, costs), 0)
        mean_costs, scale, gradients = costs / sharpness_count, scale * row_weight, []
        for gradient in sums.gradients:
            if gradient is not None:
                gradient *= scale
            gradients.append(gradient)
        return Loss(value, mean_costs[1], mean_costs[2]), _Inputs(*gradients)

    real = problem.real
    return ops.with_gradients(
        evaluate, _Inputs(real.points, problem.fake.points, real.labels, real.condition)
    )


@dataclass(frozen=True)
class _Kernel:
    """The sums for (..., 2N, D) centred, scaled points. The first N are the real ones."""

    ops: Ops
    points: Array
    labels: Array  # (..., N, 1) or None
    condition: Array  # (..., N, C) or None
    sharpness: tuple[float, ...]
    weights: PlanWeights
    requires_grad: _Inputs

    def compute_sums(self) -> _Sums:
        ops, (*leading, point_count, width) = self.ops, self.ops.shape(self.points)
        size, problem_count = point_count // 2, math.prod([n or 1 for n in self.points.shape[:-2]])
        sets = ops.reshape(self.points, (*leading, 2, size, width))
        rows = _Rows(sets, ops.arange(size, sets)[:, None], self.labels, self.condition)
        pair_count = ops.get_tile_scale(sets) * max(chunking.TILE_PAIR_COUNT, width**2)
        is_static = self.points.shape[-2] is not None
        if is_static and problem_count * size * size <= pair_count:
            sums = self._sum_rows(rows, is_dense=True)[0]
        elif is_static and problem_count > 1 and size * size > pair_count:
            return self._scan_problems(sets)
        else:
            # Each chunk reads and writes all points, so wide points get a minimum chunk length.
            length = pair_count // (2 * problem_count * size) + min(width, 128) // 2 + 1
            sums = self._scan_row_chunks(rows, length)
        if sums.valid_count is None:
            return sums
        factor = self._get_size() / ops.clamp_min(sums.valid_count, 1.0)
        return map_leaves(lambda x: x * factor, _Sums(sums.sharp, sums.uniform, sums.gradients))

    def _get_size(self) -> Array:
        """Return N: an int, or a float array if the shape is dynamic."""
        size = self.ops.shape(self.points)[-2] // 2
        return self.ops.to_float(size, self.points) if self.points.shape[-2] is None else size

    def _get_signs(self, weight: float) -> Array:
        return self.ops.constant((weight, -weight), self.points)

    def _create_zero_sums(self, sets: Array) -> _Sums:
        costs = self.ops.zeros_like(sets[..., 0, :1] + self._get_signs(1))
        gradients = [
            self.ops.zeros_like(sets[..., 0, :, :]) if flag else None
            for flag in self.requires_grad[:2]
        ]
        return _Sums(costs, costs, tuple(gradients))

    def _scan_problems(self, sets: Array) -> _Sums:
        """Loop over the first axis, because a row chunk across many large problems is too large."""
        metadata = self.labels, self.condition

        def step(carry: None, problem: tuple[Array, Array], _: _Sums) -> tuple[None, _Sums]:
            labels, condition = map_leaves(
                lambda x, row: x[0] if row is None else row, metadata, problem[1]
            )
            kernel = replace(self, points=problem[0], labels=labels, condition=condition)
            return carry, kernel.compute_sums()

        per_problem = map_leaves(lambda x: None if x.shape[0] == 1 else x, metadata)
        return self.ops.scan(step, None, (self.points, per_problem), self._create_zero_sums(sets))[
            1
        ]

    def _scan_row_chunks(self, rows: _Rows, length: Size) -> _Sums:
        ops, size = self.ops, self.ops.shape(rows.points)[-2]
        chunks = _Rows(
            *[
                None if x is None else chunking.split_rows(ops, x, size, length, fill_value)
                for x, fill_value in zip(rows, (None, -1, None, None), strict=True)
            ]
        )
        initial = self._create_zero_sums(rows.points)
        if self.labels is not None:
            initial = initial._replace(valid_count=ops.zeros_like(rows.points[..., 0, :1, :1]))

        def step(totals: _Sums, chunk: _Rows, _: object) -> tuple[_Sums, tuple[Array, ...]]:
            sums, row_gradients = self._sum_rows(chunk, is_dense=False)
            return map_leaves(lambda total, x: total + x, totals, sums), row_gradients

        template = map_leaves(lambda _: chunks.points[..., 0, :, :], initial.gradients)
        totals, row_gradients = ops.scan(step, initial, chunks, template)
        gradients = map_leaves(
            lambda total, x: total + chunking.join_rows(ops, x, size, axis=-2),
            totals.gradients,
            row_gradients,
        )
        return totals._replace(gradients=gradients)

    def _compute_plans(self, rows: _Rows, navigator: Array) -> tuple[Array, Array]:
        """Return the sum of the sharp plans, and the uniform plan that all four blocks share."""
        ops, log_prior = self.ops, None
        navigator = ops.stop_gradient(navigator)
        navigator = navigator - ops.min(navigator, -1, keepdims=True)
        if rows.condition is not None:
            distances = expand_squared_distances(ops, rows.condition, self.condition)
            log_prior = -distances[..., None, :, None, :]
        sharp, *others = (
            compute_plan(ops, navigator, max(k, MIN_SHARPNESS), log_prior, -1, is_shifted=True)
            for k in self.sharpness
        )
        for plan in others:
            sharp += plan
        if rows.labels is not None or rows.condition is not None:
            block = navigator[..., :1, :, :1, :]
            return sharp, compute_plan(ops, block, MIN_SHARPNESS, log_prior, -1, is_shifted=True)
        size = self._get_size()
        partner_count = max(size - 1, 1) if isinstance(size, int) else ops.clamp_min(size - 1, 1.0)
        return sharp, ops.zeros_like(navigator[..., :1, :1, :1, :1]) + 1 / partner_count

    def _sum_rows(self, rows: _Rows, is_dense: bool) -> tuple[_Sums, tuple[Array, ...]]:
        """Return the sums over `rows` and, for a chunk, the gradients of the rows' own points."""
        ops, (*leading, point_count, width) = self.ops, self.ops.shape(self.points)
        size, length, index = point_count // 2, ops.shape(rows.points)[-2], rows.index[:, None]
        queries = self.points
        if not is_dense:
            queries = ops.reshape(rows.points, (*leading, 2 * length, width))
        squared = expand_squared_distances(ops, queries, self.points)
        squared = ops.reshape(squared, (*leading, 2, length, 2, size))

        if is_dense:
            excluded_mask = ops.equal(index, index[:, 0, 0])
        else:
            excluded_mask = ops.equal(index, ops.arange(size, squared)) | (index < 0)
        valid_count = None
        if rows.labels is not None:
            differs = ~ops.equal(rows.labels, transpose(ops, self.labels))
            excluded_mask = excluded_mask | differs[..., None, :, None, :]
            allowed = ops.to_float(~excluded_mask[..., 0, :, 0, :], squared)
            valid_count = ops.sum(ops.max(allowed, -1, keepdims=True), -2, keepdims=True)
        navigator = ops.where(excluded_mask, MASK_PENALTY, squared)
        inverse_distance = ops.rsqrt_above(navigator, MIN_SQUARED_DISTANCE)
        sharp, uniform = self._compute_plans(rows, navigator)

        cost = squared * inverse_distance
        sharp_sum = ops.sum(ops.sum(sharp * cost, -1), -2)
        if rows.labels is None and rows.condition is None:  # the uniform plan is one number
            cost = ops.sum(cost, -1, keepdims=True)
        uniform_sum = ops.sum(ops.sum(uniform * cost, -1), -2)

        gradients: list[Array] = [None, None]
        row_gradients: list[Array] = [None, None]
        for side in (0, 1):
            if not self.requires_grad[side]:
                continue
            as_source, as_target = self._weigh_pairs(side, sharp, uniform, inverse_distance)
            as_source = ops.reshape(as_source, (*leading, length, point_count))
            as_target = transpose(ops, ops.reshape(as_target, (*leading, 2 * length, size)))
            points = self.points[..., side * size : (side + 1) * size, :]
            if is_dense:
                gradients[side] = sum_displacements(ops, as_source + as_target, points, queries)
            else:
                gradients[side] = sum_displacements(ops, as_target, points, queries)
                row_points = rows.points[..., side, :, :]
                row_gradients[side] = sum_displacements(ops, as_source, row_points, self.points)
        return _Sums(sharp_sum, uniform_sum, tuple(gradients), valid_count), tuple(row_gradients)

    def _weigh_pairs(
        self, side: int, sharp: Array, uniform: Array, inverse_distance: Array
    ) -> tuple[Array, Array]:
        """Return each pair's coefficient in the gradient of the real (0) or the fake (1) set.

        A set enters as the source of its own plans and as the target of all plans. Pairs with the
        other set attract, and pairs within the set repel. The uniform plan's source is real.
        """
        source_weight, target_weight = (
            self.weights[i] / len(self.sharpness) for i in (side, 1 - side)
        )
        as_source, as_target = sharp[..., side, :, :, :], sharp[..., side, :]
        uniform, sign = self.weights.uniform * uniform, 1 - 2 * side
        if side:
            as_target, target_weight = as_target * target_weight + uniform[..., 0, :], 1
        else:
            as_source, source_weight = as_source * source_weight + uniform[..., 0, :, :, :], 1
        source_signs = self._get_signs(sign * source_weight)[:, None]
        target_signs = self._get_signs(sign * target_weight)[:, None, None]
        return (
            as_source * inverse_distance[..., side, :, :, :] * source_signs,
            as_target * inverse_distance[..., side, :] * target_signs,
        )
