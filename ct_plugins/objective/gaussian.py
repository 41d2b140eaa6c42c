"""CT in closed form between x ~ N(0, 1) and y ~ N(0, e^theta).

The cost is (x - y)^2 and the navigator (x - y)^2 / (2 e^phi). Pass an adapter's `ops` to
differentiate.
"""

from typing import NamedTuple

from ..backends.numpy import NUMPY
from ..backends.ops import Array, Ops
from ..validation import check_rho
from .estimator import Estimate


class Conditional(NamedTuple):
    """The normal distribution N(slope * conditioning point, variance)."""

    slope: Array
    variance: Array


def _sigmoid(ops: Ops, x: Array) -> Array:
    return 1 / (1 + ops.exp(-x))


def gaussian_plans(
    theta: Array, phi: Array, *, ops: Ops = NUMPY
) -> tuple[Conditional, Conditional]:
    """Return pi(y|x) and pi(x|y)."""
    theta, phi = ops.to_float(theta), ops.to_float(phi)
    slope = _sigmoid(ops, theta - phi)
    return (
        Conditional(slope, slope * ops.exp(phi)),
        Conditional(_sigmoid(ops, -phi), _sigmoid(ops, phi)),
    )


def gaussian_ct(theta: Array, phi: Array, rho: float = 0.5, *, ops: Ops = NUMPY) -> Estimate:
    """Return the total, forward and backward cost.

    >>> float(gaussian_ct(0.0, 0.0).total)
    0.75
    """
    theta, phi = ops.to_float(theta), ops.to_float(phi)
    s, t = _sigmoid(ops, phi - theta), _sigmoid(ops, phi)
    return Estimate.from_directions(
        check_rho(rho), s * (ops.exp(theta) + s), t * (1 + t * ops.exp(theta))
    )


def kl_difference(theta: Array, *, ops: Ops = NUMPY) -> Array:
    """Return KL(x||y) - KL(y||x) = theta - sinh(theta): negative covers, positive seeks."""
    theta = ops.to_float(theta)
    return theta - (ops.exp(theta) - ops.exp(-theta)) / 2
