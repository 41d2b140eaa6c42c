"""The published estimator, on a cost matrix and a navigator matrix."""

from typing import NamedTuple

from ..backends.numpy import NUMPY
from ..backends.ops import Array, Ops
from ..geometry.weights import compute_weighted_mean, normalize_weights, prepare_weights
from ..kernels.records import Plans, PointSet
from ..kernels.softmax import AXES, compute_log_priors, compute_plan, zero_excluded_pairs
from ..validation import check_rho


class Estimate(NamedTuple):
    """The CT cost `rho * forward + (1 - rho) * backward`, and its two directions."""

    total: Array
    forward: Array
    backward: Array

    @classmethod
    def from_directions(cls, rho: float, forward: Array, backward: Array) -> "Estimate":
        return cls(rho * forward + (1 - rho) * backward, forward, backward)


class Transport(NamedTuple):
    """The fields of an `Estimate`, and its `Plans`."""

    total: Array
    forward: Array
    backward: Array
    plans: Plans


def transport(
    cost: Array,
    navigator: Array,
    real_weights: Array | None = None,
    fake_weights: Array | None = None,
    *,
    rho: float = 0.5,
    mask: Array | None = None,
    ops: Ops = NUMPY,
) -> Transport:
    """Compute CT from two (..., N, M) matrices, whose rows are real points and columns fake ones.

        forward  = sum_i p_i sum_j cost_ij pi(j|i),   pi(j|i) ~ q_j exp(-navigator_ij)
        backward = sum_j q_j sum_i cost_ij pi(i|j),   pi(i|j) ~ p_i exp(-navigator_ij)
        total    = rho * forward + (1 - rho) * backward

    Args:
        cost: The cost of moving mass between each pair.
        navigator: A distance for each pair. A larger one means less mass.
        real_weights: The (..., N) masses p, or a boolean mask. None is uniform.
        fake_weights: The (..., M) masses q, likewise.
        rho: The weight of the forward direction.
        mask: (..., N, M) booleans, False where a pair exchanges no mass. A point without any
            partner is left out of its mean.
        ops: The framework's operations. Each adapter's `transport` sets it.

    Returns:
        The three costs, each of shape (...), and both plans.

    >>> float(transport([[0.0, 4.0]], [[0.0, 0.0]], fake_weights=[3, 1]).forward)
    1.0
    """
    rho, cost = check_rho(rho), ops.to_float(cost)
    navigator, shape = ops.to_float(navigator, cost), tuple(cost.shape)
    if len(shape) < 2 or shape != tuple(navigator.shape) or 0 in shape:
        raise ValueError(
            "cost and navigator must be non-empty (..., N, M) matrices of one shape. Received: "
            f"cost.shape={shape}, navigator.shape={tuple(navigator.shape)}."
        )
    p = prepare_weights(ops, real_weights, cost, shape[-2], len(shape) - 1, "real_weights")
    q = prepare_weights(ops, fake_weights, cost, shape[-1], len(shape) - 1, "fake_weights")
    real, fake = (PointSet(weights=None if w is None else w[..., None]) for w in (p, q))
    excluded_mask = None if mask is None else ops.to_float(mask, cost) <= 0
    log_priors = compute_log_priors(ops, real, fake, cost, excluded_mask)

    plans, costs = [], []
    for axis, log_prior, weights in zip(AXES, log_priors, (p, q), strict=True):
        plan = zero_excluded_pairs(ops, compute_plan(ops, navigator, 1, log_prior, axis), log_prior)
        if mask is not None:
            is_matched = ops.to_float(ops.sum(plan, axis) > 0.5, cost)
            weights = normalize_weights(
                ops, is_matched if weights is None else is_matched * weights
            )
        plans.append(plan)
        costs.append(compute_weighted_mean(ops, ops.sum(cost * plan, axis), weights))
    return Transport(*Estimate.from_directions(rho, *costs), Plans(*plans))
