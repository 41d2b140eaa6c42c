"""The records that the kernels take and return."""

from typing import NamedTuple

from ..backends.ops import Array
from ..geometry.pairwise import PairFunction
from ..geometry.scales import Scaling


class PointSet(NamedTuple):
    """One side of a problem. Each field is a (..., N, width) array or None.

    Attributes:
        points, centered: The points, as the cost and the navigator take them.
        weights: The plans' prior. A point of weight 0 exchanges no mass.
        labels: Points with different labels exchange no mass.
        condition: The squared distance between conditions is added to the navigator.
        index: Points with the same index exchange no mass.
        rank, stride: In the backward plan, a fake point takes mass only from real points whose
            rank equals its own modulo their stride.
    """

    points: Array = None
    centered: Array = None
    weights: Array = None
    labels: Array = None
    condition: Array = None
    index: Array = None
    rank: Array = None
    stride: Array = None

    def get_points(self, function: PairFunction) -> Array:
        return self.centered if function.centered else self.points


class Problem(NamedTuple):
    """A comparison of two sets.

    Attributes:
        sharpness: The K multiples of the navigator.
        cost, navigator: The pair functions. The closed form has its own, and takes None.
        detach_plans: Whether the navigator's output is treated as a constant.
        rho, scaling, keep_units: For the closed form, which mixes the directions and scales the
            points itself. With `keep_units` its costs are in the units of the data.
    """

    real: PointSet
    fake: PointSet
    sharpness: tuple[float, ...]
    cost: PairFunction = None  # type: ignore[assignment]
    navigator: PairFunction = None  # type: ignore[assignment]
    detach_plans: bool = False
    rho: float = 0.5
    scaling: Scaling = Scaling.PER_PROBLEM
    keep_units: bool = False


class Plans(NamedTuple):
    """Two (..., N, M) plans. The rows of `forward` and the columns of `backward` sum to 1."""

    forward: Array
    backward: Array


class Loss(NamedTuple):
    """The scalar objective to minimise, and the scalar costs of both directions for logging."""

    value: Array
    forward: Array
    backward: Array


class PlanWeights(NamedTuple):
    """The weights of the forward, backward and uniform plans in the debiased objective."""

    forward: float
    backward: float
    uniform: float


def compute_plan_weights(rho: float, sharpness_count: int) -> PlanWeights:
    """The backward weight falls as (1 - rho)^2. A linear one underweights rare categories."""
    backward, total = (1 - rho) ** 2, sharpness_count + rho
    sharp = sharpness_count / total
    return PlanWeights(sharp * (1 - backward), sharp * backward, rho / total)
