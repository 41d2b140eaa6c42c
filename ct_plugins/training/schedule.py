"""Which player is updated on which batch, and on how many fakes."""

import math
from typing import NamedTuple

from ..backends.ops import Array, Ops, Shape
from ..config.training import CRITIC, GENERATOR
from ..objective.metadata import SampleMetadata

MAX_CLASS_COUNT_FOR_ONE_FAKE = 16
DRAW_COUNT, MAX_SAMPLE_SIZE_FOR_DRAWS = 8, 256


class Schedule(NamedTuple):
    """The updates, in order, on every `period`-th batch and on the other batches.

    Attributes:
        shares_fakes: Whether the updates on one batch use the same fakes.
    """

    period: int
    updates: tuple[str, ...]
    other_updates: tuple[str, ...]
    shares_fakes: bool

    def get_updates(self, batch_index: int) -> tuple[str, ...]:
        return self.updates if batch_index % self.period == 0 else self.other_updates


def create_schedule(paper: bool, ncritic: int, trains_critic: bool = True) -> Schedule:
    """The critic is updated first, so that both players can use one fake batch.

    In the published method the generator is first, and takes all of its steps on one real batch.
    """
    if not trains_critic:
        return Schedule(1, (GENERATOR,), (), False)
    if paper and ncritic < 0:
        return Schedule(1, (GENERATOR,) * -ncritic + (CRITIC,), (), False)
    updates = (GENERATOR, CRITIC) if paper else (CRITIC, GENERATOR)
    return Schedule(abs(ncritic), updates, (CRITIC if ncritic > 0 else GENERATOR,), not paper)


def count_fakes_per_sample(
    debias: bool,
    is_conditional: bool,
    class_count: int | None,
    trains_critic: bool,
    batch_size: int | None,
) -> int:
    """Return how many fakes a trainer generates for each real sample.

    The spread of a conditional distribution shows only between two fakes of one condition. With
    few classes a batch contains such pairs anyway, and a trained critic covers the rest.
    """
    has_few_classes = class_count is not None and class_count <= MAX_CLASS_COUNT_FOR_ONE_FAKE
    needs_pairs = is_conditional and not (trains_critic and has_few_classes)
    return 2 if debias and (needs_pairs or batch_size == 1) else 1


def count_draws(sample_shape: Shape) -> int:
    """Return how many draws a paired generator makes for each row, where CT reads raw samples.

    Eight draws cannot resolve the modes of a large sample, so two give its spread at less cost.
    """
    size = math.prod(n or math.inf for n in sample_shape)
    return DRAW_COUNT if size <= MAX_SAMPLE_SIZE_FOR_DRAWS else 2


def repeat_rows(ops: Ops, x: Array | None, count: int) -> Array | None:
    return x if x is None or count == 1 else ops.repeat(x, count)


def create_metadata(
    ops: Ops, fake_count: int, weights: Array = None, labels: Array = None, condition: Array = None
) -> SampleMetadata:
    """Return the metadata for `fake_count` consecutive fakes for each real sample.

    A real weight of 0 also removes the fakes of that sample.
    """
    mask = None if weights is None else ops.to_float(weights > 0)
    fake = [repeat_rows(ops, x, fake_count) for x in (mask, labels, condition)]
    return SampleMetadata(weights, fake[0], labels, fake[1], condition, fake[2])
