"""The softmax that turns logits into a plan, and the prior that enters those logits."""

import operator
from functools import reduce
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.distances import expand_squared_distances, transpose
from ..geometry.weights import replace_zeros
from .records import PointSet

# Subtracted from the logit of an excluded pair. It is finite, so an unmatched point gives no NaN.
MASK_PENALTY = 1e30
FORWARD_AXIS, BACKWARD_AXIS = -1, -2  # the axis of an (N, M) matrix that each plan normalises
AXES = (FORWARD_AXIS, BACKWARD_AXIS)


class Softmax(NamedTuple):
    """A plan in the form exp(logits - max_logit) / normalizer, so that tiles can be merged."""

    numerator: Array
    max_logit: Array
    normalizer: Array


def compute_softmax(ops: Ops, logits: Array, axis: int, is_shifted: bool = False) -> Softmax:
    """Apply Bayes' rule along `axis`. May overwrite `logits`.

    `is_shifted` states that the maximum along `axis` is already 0.
    """
    max_logit: Array = 0.0
    if not is_shifted:
        max_logit = ops.max(ops.stop_gradient(logits), axis, keepdims=True)
        logits -= max_logit
    numerator = ops.exp_clamped(logits)
    return Softmax(numerator, max_logit, ops.sum(numerator, axis, keepdims=True))


def compute_plan(
    ops: Ops,
    navigator: Array,
    sharpness: float,
    log_prior: Array | None,
    axis: int,
    is_shifted: bool = False,
) -> Array:
    """Return softmax(log_prior - sharpness * navigator) along `axis`.

    `is_shifted` states that the minimum of `navigator` along `axis` is 0.
    """
    logits = navigator * -sharpness
    if log_prior is not None:
        logits, is_shifted = logits + log_prior, False
    softmax = compute_softmax(ops, logits, axis, is_shifted)
    return softmax.numerator / softmax.normalizer


def zero_excluded_pairs(ops: Ops, plan: Array, log_prior: Array | None) -> Array:
    """Make excluded pairs exactly 0, also in the row of an unmatched point."""
    return plan if log_prior is None else plan * ops.to_float(log_prior > -MASK_PENALTY / 2, plan)


def compute_log_priors(
    ops: Ops, real: PointSet, fake: PointSet, like: Array, excluded_mask: Array | None = None
) -> tuple[Array | None, Array | None]:
    """Return the forward and the backward plan's log-prior, each shaped `like`, or None."""
    fake = PointSet(*[None if x is None else transpose(ops, x) for x in fake])
    masks = [side.weights <= 0 for side in (real, fake) if side.weights is not None]
    if excluded_mask is not None:
        masks.append(excluded_mask)
    if real.index is not None:
        masks.append(ops.equal(real.index, fake.index))
    if real.labels is not None:
        masks.append(~ops.equal(real.labels, fake.labels))
    terms = [-MASK_PENALTY * ops.to_float(reduce(operator.or_, masks), like)] if masks else []
    if real.condition is not None:
        a, b = real.condition, transpose(ops, fake.condition)
        terms.append(-expand_squared_distances(ops, ops.stop_gradient(a), ops.stop_gradient(b)))
    if not terms:
        return None, None
    forward = backward = sum(terms, ops.zeros_like(ops.stop_gradient(like)))
    if fake.weights is not None:
        forward = forward + ops.log(replace_zeros(ops, fake.weights))
    if real.weights is not None:
        backward = backward + ops.log(replace_zeros(ops, real.weights))
    if real.stride is not None:
        offset = (real.rank - fake.rank) % real.stride
        backward = backward - MASK_PENALTY * ops.to_float(offset > 0, like)
    return forward, backward
