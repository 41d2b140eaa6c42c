"""CT on a batch: the published estimate, its plans, and the debiased training objective."""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

from dataclasses import dataclass, replace

from ..backends.ops import Array, Ops
from ..backends.tree import map_leaves
from ..geometry.costs import EUCLIDEAN, Cost
from ..geometry.distances import transpose
from ..geometry.pairwise import PointClouds, normalize_rows
from ..geometry.scales import PooledStatistics, Scaling
from ..geometry.weights import compute_mean, compute_weighted_mean, normalize_weights
from ..kernels.closed_form import compute_closed_form
from ..kernels.dense_plans import compute_dense_plans
from ..kernels.records import Loss, Plans, PointSet, Problem, compute_plan_weights
from ..kernels.tiling import compute_expected_costs
from .batch import Batch, get_weights
from .estimator import Estimate
from .navigators import DEFAULT_NAVIGATOR, BoundNavigator
from .surrogates import add_row_index, select_surrogates

NO_COMMON_CLASS = (
    "real_labels and fake_labels have no class in common, so no mass can move. Generate the fake "
    "batch for the real batch's labels."
)
UNKNOWN_CONDITION = (
    "fake_condition has a row that is not in real_condition. Generate one or two fakes for each of "
    "the real batch's conditions."
)


@dataclass(frozen=True)
class Objective:
    """A fully resolved CT loss. The defaults are those of the default objective.

    Attributes:
        standardize: Whether the objective scales the points to a mean squared distance of 1.
    """

    ops: Ops
    rho: float
    sharpness: tuple[float, ...]
    debias: bool = True
    cost: Cost = EUCLIDEAN
    navigator: BoundNavigator = DEFAULT_NAVIGATOR
    standardize: bool = True

    def compute_loss(self, batch: Batch) -> Loss:
        """Return the training objective, averaged over leading axes."""

        def compute_general() -> Loss:
            parts = self._compute_debiased(batch) if self.debias else self.compute_estimate(batch)
            return Loss(*[compute_mean(self.ops, x) for x in parts])

        if batch.is_aligned is False or not (self.debias and self.detaches_plans):
            return compute_general()
        if batch.is_aligned is True:
            return self._compute_closed_form(batch)
        return self.ops.cond(
            batch.is_aligned, lambda: self._compute_closed_form(batch), compute_general
        )

    def compute_estimate(self, batch: Batch) -> Estimate:
        """Return the published estimator, for each leading index."""
        ops, problem = self.ops, self._create_problem(batch, self._create_points(batch))
        forward, backward, real_weights = self._compute_mean_costs(problem)
        if batch.real.labels is not None and ops.any_if_readable(ops.sum(real_weights, -1) <= 0):
            raise ValueError(NO_COMMON_CLASS)
        return Estimate.from_directions(self.rho, ops.mean(forward, -1), ops.mean(backward, -1))

    def compute_plans(self, batch: Batch) -> Plans:
        """Return both plans, averaged over the sharpnesses."""
        return compute_dense_plans(
            self.ops, self._create_problem(batch, self._create_points(batch))
        )

    def detach_navigator(self) -> Objective:
        """Return this objective with the navigator's parameters as constants."""
        parameters = map_leaves(self.ops.stop_gradient, self.navigator.parameters)
        return replace(self, navigator=self.navigator._replace(parameters=parameters))

    @property
    def detaches_plans(self) -> bool:
        """Whether the debiased objective treats its plans as constants."""
        return self.navigator.is_default and self.cost.is_euclidean

    def _compute_closed_form(self, batch: Batch) -> Loss:
        scaling = batch.scaling if self.standardize and batch.scaling else Scaling.PER_PROBLEM
        problem = Problem(
            batch.real,
            batch.fake,
            self.sharpness,
            rho=self.rho,
            scaling=scaling,
            keep_units=not self.standardize,
        )
        return compute_closed_form(self.ops, problem)

    def _compute_debiased(self, batch: Batch) -> Estimate:
        """Return a value with the gradient of CT'(real, fake) - CT'(surrogates, fake).

        CT'(real, detached real) is subtracted too, for real points that have a gradient. The value
        counts both subtracted terms half, so it is 0 in expectation for equal distributions. A
        learned navigator is trained by the first term only.
        """
        ops, points = self.ops, self._create_pooled_points(batch)
        problem = self._create_problem(batch, points)._replace(detach_plans=self.detaches_plans)
        correction = problem
        if self.navigator.parameters:
            navigator = self.detach_navigator().navigator
            correction = problem._replace(navigator=navigator.bind(points, navigator.parameters))

        assignments, unknown_condition_mask = select_surrogates(ops, batch)
        cross_terms, surrogate_terms = [], []
        for assignment in assignments:
            real = PointSet(*problem.real[:2], *assignment.real[2:])
            fake = PointSet(*problem.fake[:2], *assignment.fake[2:])
            selected = [
                None if x is None else assignment.select(ops, x, batch.shares_metadata)
                for x in fake[:2]
            ]
            surrogates = real._replace(points=selected[0], centered=selected[1])
            cross_terms.append(self._mix_plans(problem._replace(real=real, fake=fake)))
            surrogate_terms.append(self._mix_plans(correction._replace(real=surrogates, fake=fake)))
        has_labels = batch.real.labels is not None and real.weights is not None
        if has_labels and ops.any_if_readable(ops.sum(real.weights, -2) <= 0):
            raise ValueError(NO_COMMON_CLASS)
        total, forward, backward = (
            sum(x) / len(assignments) for x in zip(*cross_terms, strict=True)
        )

        real = add_row_index(ops, problem.real)
        detached = map_leaves(ops.stop_gradient, real)
        within = self._mix_plans(correction._replace(real=real, fake=detached)).total
        within = within + sum(term.total for term in surrogate_terms) / len(assignments)
        value = total - within + ops.stop_gradient(within) / 2
        return Estimate(self._check_conditions(value, unknown_condition_mask), forward, backward)

    def _check_conditions(self, value: Array, unknown_condition_mask: Array | None) -> Array:
        """Raise on fakes with an unknown condition. If values cannot be read, return NaN."""
        if unknown_condition_mask is None:
            return value
        if self.ops.any_if_readable(unknown_condition_mask):
            raise ValueError(UNKNOWN_CONDITION)
        has_unknown = self.ops.max(self.ops.to_float(unknown_condition_mask, value), 0)
        return value * self.ops.where(has_unknown > 0, float("nan"), has_unknown + 1)

    def _mix_plans(self, problem: Problem) -> Estimate:
        """Return CT', the weighted sum over the sharp plans and the uniform plan."""
        weights = compute_plan_weights(self.rho, len(self.sharpness))
        costs = self._compute_mean_costs(problem._replace(sharpness=(0.0, *self.sharpness)))
        forward, backward = (self.ops.mean(x[..., 1:], -1) for x in costs[:2])
        total = weights.forward * forward + weights.backward * backward
        return Estimate(total + weights.uniform * costs[0][..., 0], forward, backward)

    def _compute_mean_costs(self, problem: Problem) -> tuple[Array, Array, Array]:
        """Return both directions' (..., K) mean costs, and the matched real points' weights."""
        ops, sides, means, all_weights = self.ops, (problem.real, problem.fake), [], []
        has_metadata = any(x is not None for side in sides for x in side[2:])
        for side, costs in zip(sides, compute_expected_costs(ops, problem), strict=True):
            weights = None
            if has_metadata:
                weights = 1 - ops.stop_gradient(costs.unmatched_mask)
                if side.weights is not None:
                    weights = weights * transpose(ops, side.weights)
                weights = normalize_weights(ops, weights)
            means.append(compute_weighted_mean(ops, costs.cost, weights))
            all_weights.append(weights)
        return means[0], means[1], all_weights[0]

    def get_inputs(self, batch: Batch) -> tuple[Array, Array, Array | None, Array | None]:
        """Return both sets' points, normalised if the cost requires it, and their weights."""
        real, fake = batch.real.points, batch.fake.points
        if self.cost.normalizes_points and batch.scaling is not None:
            real, fake = normalize_rows(self.ops, real), normalize_rows(self.ops, fake)
        return real, fake, get_weights(batch.real), get_weights(batch.fake)

    def _create_points(self, batch: Batch) -> PointClouds:
        return PointClouds(self.ops, *self.get_inputs(batch))

    def _create_pooled_points(self, batch: Batch) -> PointClouds:
        """Take all statistics from both sets together, as debiasing requires."""
        real, fake, p, q = self.get_inputs(batch)
        pooled = PooledStatistics(self.ops, real, fake, p, q)
        if not self.standardize or batch.scaling is None:
            return PointClouds(self.ops, real, fake, p, q, pooled.compute_variance())
        offset, scale = pooled.compute_units(batch.scaling)
        center = pooled.mean if offset is None else pooled.mean + offset
        variance = self.ops.zeros_like(pooled.mean) + 0.5 / real.shape[-1]
        real, fake = ((x - center) * scale for x in (real, fake))
        return PointClouds(self.ops, real, fake, p, q, variance, is_standardized=True)

    def _create_problem(self, batch: Batch, points: PointClouds) -> Problem:
        cost = self.cost.bind(points)
        navigator = self.navigator.bind(points, self.navigator.parameters)
        real, fake = (
            side._replace(
                points=None if cost.centered and navigator.centered else x,
                centered=centered if cost.centered or navigator.centered else None,
            )
            for side, x, centered in (
                (batch.real, points.real, points.centered[0]),
                (batch.fake, points.fake, points.centered[1]),
            )
        )
        return Problem(real, fake, self.sharpness, cost, navigator)
