"""Each point's expected cost under its plan, on one block of pairs, with a closed-form gradient.

All K sharpnesses are handled at once. Partial sums of different blocks can be merged, so the same
code serves a dense matrix and a grid of tiles.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.distances import transpose
from .softmax import AXES, FORWARD_AXIS, MASK_PENALTY, compute_softmax


class Block(NamedTuple):
    """(..., N, M) matrices. A log-prior may be None."""

    cost: Array
    navigator: Array
    forward_log_prior: Array
    backward_log_prior: Array

    def get_log_prior(self, axis: int) -> Array:
        return self.forward_log_prior if axis == FORWARD_AXIS else self.backward_log_prior


class PartialSums(NamedTuple):
    """Sums over one direction's partners: (..., K, N, 1) forward, (..., K, 1, M) backward."""

    max_logit: Array
    normalizer: Array
    weighted_cost_sum: Array


class ExpectedCosts(NamedTuple):
    """Each point's (..., K, N) expected cost, and a (..., 1, N) float mask of unmatched points."""

    cost: Array
    unmatched_mask: Array


class Residuals(NamedTuple):
    """What the backward pass needs of one direction. Tiles recompute the `numerator`."""

    sums: PartialSums
    numerator: Array = None


@dataclass(frozen=True)
class Expectation:
    """The arithmetic on one block. `axis` is `FORWARD_AXIS` or `BACKWARD_AXIS` throughout."""

    ops: Ops
    sharpness: tuple[float, ...]

    def _get_negative_sharpness(self, like: Array) -> Array:
        """Return -k as (K, 1, 1). It is not stored: a JAX backward pass must capture no tracer."""
        return self.ops.constant(tuple(-k for k in self.sharpness), like)[:, None, None]

    def _compute_logits(self, block: Block, axis: int) -> Array:
        logits = block.navigator[..., None, :, :] * self._get_negative_sharpness(block.navigator)
        log_prior = block.get_log_prior(axis)
        return logits if log_prior is None else logits + log_prior[..., None, :, :]

    def compute_sums(self, block: Block, axis: int) -> Residuals:
        softmax = compute_softmax(self.ops, self._compute_logits(block, axis), axis)
        total = self.ops.sum(softmax.numerator * block.cost[..., None, :, :], axis, keepdims=True)
        sums = PartialSums(softmax.max_logit, softmax.normalizer, total)
        return Residuals(sums, softmax.numerator)

    def create_empty_sums(self, points: Array, axis: int) -> PartialSums:
        """Return the sums over no partners, for (..., N, D) points."""
        column = points[..., :1] if axis == FORWARD_AXIS else transpose(self.ops, points[..., :1])
        zeros = self.ops.zeros_like(column)[..., None, :, :] * self._get_negative_sharpness(points)
        return PartialSums(zeros - MASK_PENALTY, zeros, zeros)

    def merge_sums(self, a: PartialSums, b: PartialSums) -> PartialSums:
        """Combine the sums over two disjoint groups of partners."""
        max_logit = self.ops.where(a.max_logit > b.max_logit, a.max_logit, b.max_logit)
        a_scale, b_scale = (self.ops.exp_clamped(x.max_logit - max_logit) for x in (a, b))
        return PartialSums(
            max_logit,
            a.normalizer * a_scale + b.normalizer * b_scale,
            a.weighted_cost_sum * a_scale + b.weighted_cost_sum * b_scale,
        )

    def compute_costs(self, sums: PartialSums, axis: int) -> ExpectedCosts:
        squeeze = (..., 0) if axis == FORWARD_AXIS else (..., 0, slice(None))
        cost = (sums.weighted_cost_sum / sums.normalizer)[squeeze]
        is_unmatched = sums.max_logit[squeeze][..., :1, :] < -MASK_PENALTY / 2
        return ExpectedCosts(cost, self.ops.to_float(is_unmatched, cost))

    def compute_vjp(
        self,
        block: Block,
        residuals: tuple[Residuals, ...],
        cotangents: tuple[ExpectedCosts, ...],
        requires_grad: Block,
    ) -> Block:
        """Map the cotangents of both directions' expected costs to the block's gradients.

        With e = sum_j pi_j c_j:   de/dc_j = pi_j,   de/dlogit_j = pi_j (c_j - e).
        """
        ops, cost_gradients, navigator_gradients = self.ops, [], []
        prior_gradients: list[Array] = []
        for axis, (sums, numerator), (cotangent, _) in zip(
            AXES, residuals, cotangents, strict=True
        ):
            if numerator is None:
                numerator = ops.exp_clamped(self._compute_logits(block, axis) - sums.max_logit)
            cotangent = cotangent[..., None] if axis == FORWARD_AXIS else cotangent[..., None, :]
            weighted_plan = numerator * (cotangent / sums.normalizer)
            cost_gradients.append(ops.sum(weighted_plan, -3))
            prior_gradients.append(None)
            if requires_grad.navigator or requires_grad.get_log_prior(axis):
                logit_gradient = (
                    block.cost[..., None, :, :] - sums.weighted_cost_sum / sums.normalizer
                )
                logit_gradient *= weighted_plan
                if requires_grad.get_log_prior(axis):
                    prior_gradients[-1] = ops.sum(logit_gradient, -3)
                logit_gradient *= self._get_negative_sharpness(block.navigator)
                navigator_gradients.append(ops.sum(logit_gradient, -3))
        navigator_gradient = (
            navigator_gradients[0] + navigator_gradients[1] if requires_grad.navigator else None
        )
        return Block(cost_gradients[0] + cost_gradients[1], navigator_gradient, *prior_gradients)

    def compute_dense(self, block: Block) -> tuple[ExpectedCosts, ...]:
        """Return both directions' expected costs, for a block that holds every pair."""

        def forward(block: Block) -> tuple[tuple[ExpectedCosts, ...], tuple[Residuals, ...]]:
            residuals = tuple(self.compute_sums(block, axis) for axis in AXES)
            pairs = zip(residuals, AXES, strict=True)
            return tuple(self.compute_costs(x.sums, axis) for x, axis in pairs), residuals

        return self.ops.custom_gradient(forward, self.compute_vjp, block)
