"""A validated pair of point sets."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.scales import Scaling
from ..geometry.weights import prepare_weights
from ..kernels.records import PointSet
from .metadata import SampleMetadata, prepare_condition, prepare_labels, scale_conditions
from .shapes import convert_samples, flatten_samples, is_vector


class Batch(NamedTuple):
    """The real and the fake set, with normalised weights and scaled conditions.

    Attributes:
        scaling: How to standardise the points. None for a critic's unit features.
        same_size: Whether the sets are known to have equally many points.
        is_aligned: Whether they also have no weights, and equal labels and conditions in each row.
            A boolean array if that depends on values.
        shares_metadata: Whether the metadata's first axis has size 1 and applies to all problems.
    """

    real: PointSet
    fake: PointSet
    scaling: Scaling | None
    same_size: bool
    is_aligned: Array
    shares_metadata: bool = False

    def replace_points(self, real: Array, fake: Array, scaling: Scaling | None) -> "Batch":
        """Return the batch with other (N, D) points for the same samples."""
        real, fake = self.real._replace(points=real), self.fake._replace(points=fake)
        return self._replace(real=real, fake=fake, scaling=scaling)

    def expand_problems(self, real: Array, fake: Array, scaling: Scaling) -> "Batch":
        """Return one problem for each of L (L, N, D) point sets, all with this metadata."""
        real_set, fake_set = (
            PointSet(points, *[None if x is None else x[None] for x in side[1:]])
            for points, side in ((real, self.real), (fake, self.fake))
        )
        return self._replace(real=real_set, fake=fake_set, scaling=scaling, shares_metadata=True)


def get_weights(side: PointSet) -> Array | None:
    """Return a set's weights as (..., N)."""
    return None if side.weights is None else side.weights[..., 0]


def create_batch(
    ops: Ops,
    real: Array,
    fake: Array,
    metadata: SampleMetadata,
    *,
    batch_dims: int = 0,
    critic: Callable[[Array], Array] | None = None,
    gather: bool = False,
    same_size: bool = False,
) -> Batch:
    """Validate the inputs, and compute the points: `critic`'s features, or flattened samples.

    Args:
        gather: Whether to concatenate the batches of all replicas.
        same_size: Whether the sizes are equal, for use where they are dynamic.
    """
    metadata.check_both_sides()
    real, fake = convert_samples(ops, real, fake, batch_dims)

    def compute_points(x: Array) -> Array:
        if critic is None:
            return flatten_samples(ops, x, batch_dims)
        if not batch_dims:
            return critic(x)
        leading, sample_shape = ops.shape(x)[: batch_dims + 1], ops.shape(x)[batch_dims + 1 :]
        features = critic(ops.reshape(x, (math.prod(leading), *sample_shape)))
        return ops.reshape(features, (*leading, features.shape[-1]))

    def all_gather(x: Array) -> Array:
        return ops.all_gather(x) if gather else x

    def create_set(
        name: str, x: Array, weights: Array, labels: Array, condition: Array
    ) -> PointSet:
        local = compute_points(x)
        x = all_gather(local)
        if 0 in tuple(x.shape):
            raise ValueError(f"The {name} batch is empty. Received: shape {tuple(x.shape)}.")
        if weights is not None:
            weights = all_gather(ops.to_float(weights, x))
            weights = prepare_weights(
                ops, weights, x, x.shape[-2], batch_dims + 1, f"{name}_weights"
            )
            weights = (weights + ops.zeros_like(x[..., 0]) if batch_dims else weights)[..., None]
        if labels is not None:
            labels = all_gather(prepare_labels(ops, labels, local, f"{name}_labels"))[..., None]
            labels = labels + ops.to_int(ops.zeros_like(x[..., :1]), x) if batch_dims else labels
        if condition is not None:
            condition = all_gather(prepare_condition(ops, condition, local, f"{name}_condition"))
        return PointSet(x, None, weights, labels, condition)

    a, b = create_set("real", real, *metadata[::2]), create_set("fake", fake, *metadata[1::2])
    if a.condition is not None:
        p, q = get_weights(a), get_weights(b)
        conditions = scale_conditions(ops, a.condition, b.condition, p, q, batch_dims)
        a, b = a._replace(condition=conditions[0]), b._replace(condition=conditions[1])
    n, m = a.points.shape[-2], b.points.shape[-2]
    same_size = same_size if None in (n, m) else n == m
    is_aligned = same_size and _compare_metadata(ops, a, b, metadata)
    is_table = is_vector(tuple(fake.shape[batch_dims + 1 :]))
    scaling = Scaling.PER_COLUMN if is_table else Scaling.PER_PROBLEM
    return Batch(a, b, scaling if critic is None else None, same_size, is_aligned)


def _compare_metadata(ops: Ops, real: PointSet, fake: PointSet, metadata: SampleMetadata) -> Array:
    """Return `Batch.is_aligned` for sets of equal size."""
    if real.weights is not None or fake.weights is not None:
        return False
    pairs = [
        (real.labels, fake.labels, metadata.real_labels is metadata.fake_labels),
        (real.condition, fake.condition, metadata.real_condition is metadata.fake_condition),
    ]
    # One array equals itself, so it needs no comparison on the device.
    differences = [ops.reshape(~ops.equal(a, b), (-1,)) for a, b, same in pairs if not same]
    if not differences:
        return True
    return ops.max(ops.to_float(ops.concat(differences, 0), real.points), 0) < 1
