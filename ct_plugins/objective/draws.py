"""CT for predictions with a draw axis: each row is a problem with one real point and K fakes.

Each draw in turn is the surrogate of the row's target, and both choose among the other K - 1. The
objective is therefore debiased for the row's conditional distribution, without seeing the row's
inputs. Under the uniform plan it is the energy score.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

from collections.abc import Callable
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.distances import transpose
from ..geometry.pairwise import PairFunction, PointClouds
from ..geometry.scales import PooledStatistics
from ..geometry.weights import (
    compute_mean,
    compute_weighted_mean,
    prepare_weights,
    replace_zeros,
)
from ..kernels.records import Loss, compute_plan_weights
from ..kernels.softmax import FORWARD_AXIS, MASK_PENALTY, compute_plan
from .batch import Batch, create_batch
from .metadata import SampleMetadata
from .objective import Objective


class DrawBatch(NamedTuple):
    """(..., N, 1, D) targets and (..., N, K, D) draws, with normalised (..., N) row weights."""

    rows: Batch
    weights: Array | None


def create_draw_batch(
    ops: Ops,
    real: Array,
    fake: Array,
    metadata: SampleMetadata,
    *,
    batch_dims: int,
    critic: Callable[[Array], Array] | None,
    gather: bool,
) -> DrawBatch:
    """Validate (N, ...) targets and (N, K, ...) draws. See `create_batch` for the arguments."""
    unused = metadata._replace(real_weights=None)._asdict()
    if names := [name for name, x in unused.items() if x is not None]:
        raise ValueError(
            f"fake has a draw axis, so each row is compared with its own target only, and {names} "
            "would have no effect. Omit them; real_weights weighs the rows."
        )
    real = ops.to_float(real, ops.to_float(fake))[(*[slice(None)] * (batch_dims + 1), None)]
    rows = create_batch(
        ops, real, fake, SampleMetadata(), batch_dims=batch_dims + 1, critic=critic, gather=gather
    )
    weights, targets = metadata.real_weights, rows.real.points
    if weights is not None:
        weights = ops.to_float(weights, targets)
        weights = ops.all_gather(weights) if gather else weights
        weights = prepare_weights(
            ops, weights, targets, targets.shape[-3], batch_dims + 1, "real_weights"
        )
        weights = weights + ops.zeros_like(targets[..., 0, 0])
    return DrawBatch(rows, weights)


def compute_draw_loss(objective: Objective, batch: DrawBatch) -> Loss:
    """Return the mean over the rows. The value is the kernel score of the objective's cost."""
    ops, rows = objective.ops, batch.rows
    parts: tuple[Array, ...]
    if not objective.debias:
        parts = objective.compute_estimate(rows)
    else:
        real, fake, _, _ = objective.get_inputs(rows)
        if objective.standardize and real.shape[-1] != 1:
            factors = _compute_column_factors(ops, real, fake, batch.weights)
            real, fake = real * factors, fake * factors
        parts = _compute_rows(objective, real, fake)
    return Loss(*[compute_mean(ops, compute_weighted_mean(ops, x, batch.weights)) for x in parts])


def _compute_column_factors(ops: Ops, real: Array, fake: Array, weights: Array | None) -> Array:
    """Give all columns one spread, the geometric mean of theirs.

    A spread of 1 would reward wide draws: they increase the spread that divides the score.
    """
    *leading, _, _, width = ops.shape(fake)
    fake_weights = None
    if weights is not None:
        fake_weights = weights[..., None] + ops.zeros_like(fake[..., 0])
        fake_weights = ops.reshape(fake_weights, (*leading, -1))
    real, fake = (ops.reshape(x, (*leading, -1, width)) for x in (real, fake))
    pooled = PooledStatistics(ops, real, fake, weights, fake_weights)
    spread = ops.sqrt(pooled.measure_columns()[1])
    varying_count = ops.sum(ops.to_float(spread > 0, spread), -1, keepdims=True)
    log_spread = ops.log(replace_zeros(ops, spread))
    log_unit = ops.sum(log_spread, -1, keepdims=True) / replace_zeros(ops, varying_count)
    return ops.where(spread > 0, ops.exp(log_unit - log_spread), 1.0)[..., None, :, :]


def _compute_pairs(objective: Objective, real: Array, fake: Array) -> tuple[Array, Array]:
    """Return the cost and the navigator from the target, then each surrogate, to each draw.

    Both are (..., K + 1, K). The navigator's scale is the mean squared distance within the row.
    """
    ops = objective.ops
    sources = ops.concat([real, ops.stop_gradient(fake)], -2)

    def compute_matrix(function: PairFunction) -> Array:
        a, b = points.centered if function.centered else (sources, fake)
        return function.compute(a, b, function.parameters)

    if objective.detaches_plans:  # the navigator is the squared cost
        if fake.shape[-1] == 1:
            differences = sources - transpose(ops, fake)
            cost = ops.where(ops.equal(differences, 0.0), 0.0, abs(differences))  # JAX: abs'(0) = 1
        else:
            points = PointClouds(ops, sources, fake)
            cost = compute_matrix(objective.cost.bind(points))
        squared = ops.stop_gradient(cost) ** 2
        row_sums = ops.sum(squared, -1, keepdims=True)
        total = ops.sum(row_sums, -2, keepdims=True) + row_sums[..., :1, :]
        return cost, squared * ((fake.shape[-2] + 1) ** 2 / replace_zeros(ops, total))

    variance = PooledStatistics(ops, real, fake).compute_variance()
    points = PointClouds(ops, sources, fake, variance=variance)
    trained, detached = (
        compute_matrix(x.navigator.bind(points, x.navigator.parameters))
        for x in (objective, objective.detach_navigator())
    )
    navigator = ops.concat([trained[..., :1, :], detached[..., 1:, :]], -2)
    return compute_matrix(objective.cost.bind(points)), navigator


def _compute_rows(objective: Objective, real: Array, fake: Array) -> Loss:
    """Return each row's value and costs, as (..., N)."""
    ops, draw_count = objective.ops, fake.shape[-2]
    cost, navigator = _compute_pairs(objective, real, fake)
    index = ops.arange(draw_count, fake)
    is_other = ops.to_float(~ops.equal(index[:, None], index), fake)
    log_prior = MASK_PENALTY * (is_other - 1)

    # Entry (0, s, j) is the target's plan without draw s, and (1, s, j) that of surrogate s.
    costs, navigators = (
        ops.stack([x[..., :1, :] + 0 * is_other, x[..., 1:, :]], -3) for x in (cost, navigator)
    )
    first, *others = (
        compute_plan(ops, navigators, k, log_prior, FORWARD_AXIS) for k in objective.sharpness
    )
    sharp = sum(others, first) / (draw_count * len(objective.sharpness))
    uniform = is_other / (draw_count * (draw_count - 1))  # also the backward plan of one real point

    def sum_costs(plan: Array, costs: Array) -> tuple[Array, Array]:
        sums = ops.sum(ops.sum(plan * costs, -1), -1)
        return sums[..., 0], sums[..., 1]

    weight = compute_plan_weights(objective.rho, len(objective.sharpness)).forward
    across, within = sum_costs(weight * sharp + (1 - weight) * uniform, costs)
    loss, costs = across - within, ops.stop_gradient(costs)
    (forward, _), (backward, spread) = (sum_costs(plan, costs) for plan in (sharp, uniform))
    return Loss(backward - spread / 2 + (loss - ops.stop_gradient(loss)), forward, backward)
