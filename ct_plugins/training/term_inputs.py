"""What every loss term reads, and what it returns."""

import math
from typing import NamedTuple

from ..backends.ops import Array, Arrays, Shape
from ..critic.output import CriticOutput
from ..geometry.scales import Scaling
from ..kernels.records import Loss, PointSet
from ..objective import feature_sets
from ..objective.batch import Batch, create_batch
from ..objective.metadata import SampleMetadata
from ..objective.objective import Objective
from ..objective.shapes import convert_samples, flatten_samples, has_positions
from .game import Game
from .resolution import REFERENCE_BATCH_SIZE, Term


class FeatureMap(NamedTuple):
    """An encoder's feature for both sets, and the shape of one sample's."""

    batch: Batch
    sample_shape: Shape


class TermInputs:
    """The (real, fake) samples, their augmented form for the networks, and the critic's outputs."""

    def __init__(
        self,
        game: Game,
        samples: tuple[Array, Array],
        augmented: tuple[Array, Array],
        metadata: SampleMetadata,
        outputs: tuple[CriticOutput, CriticOutput],
    ) -> None:
        self.game = game
        self.ops = game.loss.ops
        self.real, self.fake = samples
        self.augmented = augmented
        self.metadata = metadata
        self.real_output, self.fake_output = outputs
        self.has_positions = has_positions(tuple(self.fake.shape[1:]), game.channel_axis)
        self.feature_maps: dict[str, list[FeatureMap]] = {}  # an encoder's, shared by its terms
        self._first_batch: Batch | None = None

    def all_gather(self, x: Array) -> Array:
        return self.ops.all_gather(x) if self.game.loss.global_batch else x

    def create_batch(self, real: Array, fake: Array, scaling: Scaling | None) -> Batch:
        """Return a batch of these arrays. Only the first call validates and scales the metadata."""
        if self._first_batch is None:
            gather, same_size = self.game.loss.global_batch, self.game.same_size
            self._first_batch = create_batch(
                self.ops, real, fake, self.metadata, gather=gather, same_size=same_size
            )
            return self._first_batch._replace(scaling=scaling)
        real, fake = (
            self.all_gather(flatten_samples(self.ops, x))
            for x in convert_samples(self.ops, real, fake)
        )
        return self._first_batch.replace_points(real, fake, scaling)

    def create_sample_batch(self, real: Array, fake: Array) -> Batch:
        scaling = Scaling.PER_PROBLEM if self.has_positions else Scaling.PER_COLUMN
        return self.create_batch(real, fake, scaling)

    def compute_batch_factor(self) -> Array:
        """Return sqrt(min(1, N / REFERENCE_BATCH_SIZE)) for the N real samples of all replicas."""
        assert self._first_batch is not None
        ops, real = self.ops, self._first_batch.real
        if real.weights is None and real.points.shape[0] is not None:
            return math.sqrt(min(1.0, real.points.shape[0] / REFERENCE_BATCH_SIZE))
        mask = ops.zeros_like(real.points[:, :1]) + 1 if real.weights is None else real.weights > 0
        fraction = ops.sum(ops.to_float(mask, real.points)[:, 0], 0) / REFERENCE_BATCH_SIZE
        return ops.stop_gradient(ops.sqrt(ops.where(fraction < 1, fraction, 1.0)))

    def compute_default_ct(
        self, batch: Batch, term: Term, sample_shape: Shape = (), checks_pairs: bool = False
    ) -> Loss:
        """A single fake has no partner. If it has positions, its patches are the points."""
        ops, axis = self.ops, self.game.channel_axis
        if (
            batch.fake.points.shape[-2] == 1
            and has_positions(sample_shape, axis)
            and None not in sample_shape
        ):
            samples = (
                ops.reshape(side.points, (-1, *sample_shape)) for side in (batch.real, batch.fake)
            )
            real, fake = (PointSet(feature_sets.split_patches(ops, x, axis)) for x in samples)
            same_size = batch.real.points.shape[-2] == 1
            batch = Batch(real, fake, Scaling.PER_PROBLEM, same_size, same_size)
        if checks_pairs:  # image conditions are never near, and other losses enforce them
            self.game.loss.check_pairs(batch._replace(fake=batch.fake._replace(condition=None)))
        return Objective(ops, self.game.loss.spec.rho, term.sharpness).compute_loss(batch)


class TermOutput(NamedTuple):
    value: Array
    statistics: Arrays


def wrap_ct(loss: Loss) -> TermOutput:
    statistics = {"ct": loss.value, "forward_cost": loss.forward, "backward_cost": loss.backward}
    return TermOutput(loss.value, statistics)
