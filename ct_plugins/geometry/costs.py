"""The built-in costs."""

from collections.abc import Callable
from typing import NamedTuple

from ..backends.ops import Array, Arrays
from .distances import compute_squared_distances
from .pairwise import PairFunction, PointClouds, create_distance_function


class Cost(NamedTuple):
    """The cost of moving mass between two points.

    Attributes:
        bind: Creates the pair function for two point clouds.
        normalizes_points: Whether the points are scaled to unit length, for the navigator too.
        is_euclidean: Whether the cost is |a - b|. Its gradient has constant length, so it trains
            well with detached plans.
    """

    bind: Callable[[PointClouds], PairFunction]
    normalizes_points: bool = False
    is_euclidean: bool = False


def _bind_sqeuclidean(points: PointClouds) -> PairFunction:
    """|a - b|^2."""
    return create_distance_function(points.ops, lambda x: points.ops.clamp_min(x, 0.0))


def _bind_euclidean(points: PointClouds) -> PairFunction:
    """|a - b|. It is 0, without a gradient, if it is below the rounding error."""
    ops = points.ops

    def compute(real: Array, fake: Array, parameters: Arrays) -> Array:
        # The expanded square has an error of about epsilon * |a|^2, and XLA may round it
        # differently at each use. The derivative of a root of that error is unbounded.
        squared = compute_squared_distances(ops, real, fake)
        epsilon = 2.0**-52 if "float64" in str(real.dtype) else 2.0**-23
        is_zero = squared <= 2 * epsilon * ops.squared_norms(ops.stop_gradient(real)) + 1e-24
        return ops.where(is_zero, 0.0, squared / ops.sqrt(ops.where(is_zero, 1.0, squared)))

    return PairFunction(compute, {}, centered=True)


def _bind_cosine(points: PointClouds) -> PairFunction:
    """1 - cos(a, b), which is |a - b|^2 / 2 for unit vectors."""
    return create_distance_function(points.ops, lambda x: 0.5 * points.ops.clamp_min(x, 0.0))


SQEUCLIDEAN = Cost(_bind_sqeuclidean)
EUCLIDEAN = Cost(_bind_euclidean, is_euclidean=True)
COSINE = Cost(_bind_cosine, normalizes_points=True)
