"""Functions of pairs of points, in a form that can be evaluated tile by tile."""

from collections.abc import Callable
from typing import NamedTuple

from ..backends.ops import Array, Arrays, Ops
from .distances import compute_squared_distances
from .weights import replace_zeros

# The navigator's scale v is at least this fraction of the fake points' mean squared distance from
# the real mean, so that it is positive for a constant real batch.
MIN_SCALE_FRACTION = 1e-3
MAX_INLIER_VALUE = 4.0  # for points whose mean squared distance is 1


class PairFunction(NamedTuple):
    """A cost or a navigator.

    Attributes:
        compute: Maps (..., N, D) real points, (..., M, D) fake points and `parameters` to
            (..., N, M).
        parameters: Every other array that a gradient may reach, such as a network's weights.
        centered: Whether `compute` takes the centred points.
        floats_per_pair: The approximate size of its intermediate results for one pair.
        tileable: Whether evaluating a subset of the pairs gives the same entries and gradients.
    """

    compute: Callable[[Array, Array, Arrays], Array]
    parameters: Arrays
    centered: bool = False
    floats_per_pair: int = 1
    tileable: bool = True


class PointClouds:
    """(..., N, D) real and (..., M, D) fake points, with the statistics that navigators use.

    |a|^2 + |b|^2 - 2ab loses precision far from the origin, so the built-in distances take
    `centered`: both sets minus the real mean, with points of zero weight moved to the origin.

    Args:
        p, q: Normalised real and fake weights. None is uniform.
        variance: Each feature's (..., 1, D) variance. None is that of the real points.
        is_standardized: Whether values beyond `MAX_INLIER_VALUE` are outliers, which would move
            the mean away from all other points.
    """

    def __init__(
        self,
        ops: Ops,
        real: Array,
        fake: Array,
        p: Array | None = None,
        q: Array | None = None,
        variance: Array | None = None,
        is_standardized: bool = False,
    ) -> None:
        self.ops, self.real, self.fake = ops, real, fake
        self.weights, self.variance = (p, q), variance
        inliers = ops.stop_gradient(real)
        if is_standardized:
            inliers = ops.where(abs(inliers) > MAX_INLIER_VALUE, 0.0, inliers)
        center = self._compute_mean(inliers, p)
        self.centered = [
            x - center if w is None else (x - center) * ops.to_float(w[..., None] > 0, x)
            for x, w in ((real, p), (fake, q))
        ]

    def normalize_metric(self, w: Array) -> Array:
        """Return w / sqrt(v), where v is the mean of |w * (a - b)|^2 over pairs of points."""
        ops, (a, b), (p, q) = self.ops, self.centered, self.weights
        variance = self._compute_mean(a**2, p) if self.variance is None else self.variance
        v = 2 * ops.sum(w * w * variance, -1, keepdims=True)
        if self.variance is None:
            squared_offset = self._compute_mean(ops.squared_norms(ops.stop_gradient(b)), q)
            minimum = MIN_SCALE_FRACTION * ops.mean(w * w, -1, keepdims=True) * squared_offset
            v = ops.where(v < minimum, minimum, v)
        return w / ops.sqrt(replace_zeros(ops, v))

    def _compute_mean(self, x: Array, weights: Array | None) -> Array:
        if weights is None:
            return self.ops.mean(x, -2, keepdims=True)
        return self.ops.sum(x * weights[..., None], -2, keepdims=True)


def create_distance_function(
    ops: Ops, transform: Callable[[Array], Array] | None = None, scale: Array | None = None
) -> PairFunction:
    """Return the function transform(|scale * (a - b)|^2)."""

    def compute(real: Array, fake: Array, parameters: Arrays) -> Array:
        squared = compute_squared_distances(ops, real, fake, parameters.get("scale"))
        return squared if transform is None else transform(squared)

    return PairFunction(compute, {} if scale is None else {"scale": scale}, centered=True)


def wrap_user_function(
    points: PointClouds,
    function: Callable[[Array, Array, Arrays], Array],
    parameters: Arrays,
    hidden_width: int = 0,
    tileable: bool = True,
) -> PairFunction:
    """Add dtype conversion and a shape check to `function(real, fake, parameters)`."""

    def compute(real: Array, fake: Array, parameters: Arrays) -> Array:
        result = points.ops.to_float(function(real, fake, parameters), real)
        expected, actual = (*real.shape[:-1], fake.shape[-2]), tuple(result.shape)
        if len(actual) != len(expected) or any(
            None not in (x, y) and x != y for x, y in zip(actual, expected, strict=False)
        ):
            raise ValueError(
                "A cost or navigator must return one value for each pair. Expected: shape "
                f"{expected}. Received: shape {actual}."
            )
        return result

    return PairFunction(compute, parameters, False, points.real.shape[-1] + hidden_width, tileable)


def wrap_closure(points: PointClouds, function: Callable[[Array, Array], Array]) -> PairFunction:
    """Wrap `function(real, fake)`. One that captures trainable tensors is not tiled."""
    tileable = not points.ops.captures_parameters(function, points.real)
    return wrap_user_function(points, lambda a, b, _: function(a, b), {}, tileable=tileable)


def normalize_rows(ops: Ops, x: Array, length: float = 1.0) -> Array:
    """Scale the last axis to `length`. A zero vector stays zero."""
    if x.shape[-1] == 1:
        raise ValueError(
            "The cosine cost needs features wider than one: the cosine of scalars has no "
            "gradient. Use a hidden layer's features, or cost='euclidean'."
        )
    return x * (length / ops.sqrt(replace_zeros(ops, ops.sum(x**2, -1, keepdims=True))))
