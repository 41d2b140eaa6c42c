"""`CriticOutput`, the one record through which a loss reads a critic."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..geometry.pairwise import normalize_rows
from ..objective.shapes import flatten_samples


class CriticOutput(NamedTuple):
    """A critic's results for a batch of N samples. If a critic returns one, nothing is inferred.

    Attributes:
        scores: Logits, each of shape (N, ...), with one value for each sample or patch. An encoder
            has none.
        features: The activations that CT compares, each of shape (N, ...). Maps have their channels
            on the same axis as the samples.
    """

    scores: Sequence[Array] = ()
    features: Sequence[Array] = ()


class FeatureSelection(Enum):
    """Which activations to infer as features, unless the user names layers or returns features.

    A critic that the selection does not apply to gives its `STAGES`.
    """

    STAGES = "the last stages, and the first one averaged over its positions"
    SCORE_INPUTS = "the activation that each score is computed from"
    NONE = "no features, for a critic with scores"
    ENCODER_MAPS = "the last map of each resolution, for a critic without scores"


class ScoreFormat(Enum):
    LOGITS = "logits"
    LOGITS_OR_OUTPUT = "logits, or the first output of a critic without scores"
    OUTPUT = "the first output, unchanged"


class CriticRequest(NamedTuple):
    """What a loss needs of one forward pass of a critic.

    Attributes:
        trains_critic: Whether the critic's parameters get gradients.
        updates_state: Whether the pass updates running statistics and spectral vectors.
        synchronizes: Whether this is the one pass of the step that prepares the synchronisation of
            the critic's gradients across processes.
    """

    features: FeatureSelection = FeatureSelection.STAGES
    scores: ScoreFormat = ScoreFormat.LOGITS
    trains_critic: bool = True
    updates_state: bool = True
    synchronizes: bool = True


DEFAULT_REQUEST = CriticRequest()


def check_output(output: CriticOutput, row_count: int | None, name: str) -> CriticOutput:
    """Validate a user's `CriticOutput`. A single array is accepted in place of a list."""
    if not isinstance(output, CriticOutput):
        raise TypeError(f"{name} must be a CriticOutput. Received: {type(output).__name__}.")
    output = CriticOutput(*[[x] if hasattr(x, "shape") else list(x) for x in output])
    if not (len(output.scores) or len(output.features)):
        raise ValueError(f"{name} has neither scores nor features.")
    for x in (*output.scores, *output.features):
        shape = tuple(x.shape) if hasattr(x, "shape") else ()
        if not shape or (None not in (shape[0], row_count) and shape[0] != row_count):
            raise ValueError(
                f"The scores and features of {name} must be flat lists of arrays with {row_count} "
                f"rows. Received: a {type(x).__name__} of shape {shape}."
            )
    return output


def concatenate_outputs(outputs: Sequence[CriticOutput]) -> CriticOutput:
    """Combine the outputs of several critics."""
    if len({bool(output.scores) for output in outputs}) > 1:
        indices = [i for i, output in enumerate(outputs) if not output.scores]
        raise ValueError(
            f"The critics at indices {indices} return no score, while the others do. Give each a "
            "score, or pass a frozen network as encoder=."
        )
    scores = [x for output in outputs for x in output.scores]
    return CriticOutput(scores, [x for output in outputs for x in output.features])


def compute_unit_features(ops: Ops, output: CriticOutput) -> Array:
    """Concatenate the features to (N, D) unit vectors, whose cosine is the mean of theirs."""
    if not output.features:
        raise ValueError("This loss compares the critic's features, but CriticOutput has none.")
    length = len(output.features) ** -0.5
    parts = [
        normalize_rows(ops, flatten_samples(ops, ops.to_float(x)), length) for x in output.features
    ]
    return parts[0] if len(parts) == 1 else ops.concat(parts, -1)
