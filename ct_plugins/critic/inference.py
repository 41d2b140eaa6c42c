"""Building a `CriticOutput` from the recorded layer calls of an unmodified network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..backends.ops import Array, Ops
from ..objective.shapes import get_sample_size
from .output import CriticOutput, CriticRequest, FeatureSelection, ScoreFormat, check_output

Layers = int | str | Sequence[str] | None

STAGE_COUNT = 2
ENCODER_MAP_COUNT = 3
MIN_POSITION_COUNT = 16  # an encoder's third map is not worth its cost with fewer positions


class Activation(NamedTuple):
    values: Array
    channel_axis: int

    @property
    def size(self) -> int:
        return get_sample_size(self.values)

    @property
    def position_count(self) -> int:
        return self.size // self.values.shape[self.channel_axis]


@dataclass
class LayerCall:
    """One call of a dense or convolutional layer. `logits` is the input of a sigmoid after it."""

    input: Array
    output: Array
    channel_axis: int
    logits: Array | None = None

    @property
    def is_head(self) -> bool:
        return bool(self.output.shape[self.channel_axis] == 1)


class Trace(NamedTuple):
    """One forward pass of a critic.

    Attributes:
        outputs: The distinct arrays that it returned, each with one row for each sample.
        calls: Its layer calls on the whole batch, in order.
        channel_axis: The framework's convention: 1 or -1.
        layers: None, a number of stages, or the outputs of the layers that the user named.
        is_pretrained: Whether it is a library's encoder, whose class logits are ignored.
        returns_hidden: Whether a wide output is a hidden map, as with `feature_matching`.
    """

    outputs: list[Array]
    calls: list[LayerCall]
    channel_axis: int
    layers: int | list[Array] | None = None
    is_pretrained: bool = False
    returns_hidden: bool = False


class _Score(NamedTuple):
    output: Array
    call_index: int  # -1 if no layer call was recorded


def check_layers(layers: Layers) -> int | tuple[str, ...] | None:
    """Return `layers` as None, a count, or a tuple of names."""
    if layers is None or (isinstance(layers, int) and layers > 0):
        return layers
    names = (layers,) if isinstance(layers, str) else layers
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise ValueError(
            f"layers must be a positive integer, a name or a list of names. Received: {layers!r}."
        )
    return tuple(names)


def check_layers_argument(layers: Layers, has_critic: bool, is_wrapped: bool) -> None:
    """Reject a `layers=` argument that would have no effect."""
    if layers is not None and not has_critic:
        raise ValueError(f"layers={layers!r} selects parts of a critic, but there is no critic.")
    if layers is not None and is_wrapped:
        raise ValueError("Pass layers= once: to the CosineCritic, or beside a bare network.")


def check_returned_output(output: CriticOutput, row_count: int, layers: Layers) -> CriticOutput:
    """Validate a `CriticOutput` that a critic returned. A count of `layers` selects the last."""
    output = check_output(output, row_count, "the critic's CriticOutput")
    if isinstance(layers, int):
        return CriticOutput(output.scores, output.features[-layers:])
    if layers is not None:
        raise ValueError(f"The critic returns a CriticOutput. Omit layers={layers!r}.")
    return output


def infer_output(ops: Ops, trace: Trace, request: CriticRequest) -> CriticOutput:
    """Find the scores and the requested features of a trace."""
    scores = [] if trace.is_pretrained else _find_scores(trace)
    logits = _get_logits(trace, scores)
    if request.scores is ScoreFormat.OUTPUT or (
        request.scores is ScoreFormat.LOGITS_OR_OUTPUT and not logits
    ):
        logits = trace.outputs[:1]
    if isinstance(trace.layers, list):
        return CriticOutput(logits, trace.layers)

    selection, depth = request.features, trace.layers
    if scores and selection is FeatureSelection.NONE and depth is None:
        return CriticOutput(logits, [])
    if not scores and selection is FeatureSelection.ENCODER_MAPS:
        maps = select_encoder_maps(trace)
        return CriticOutput(logits, [to_layout(ops, x, trace.channel_axis) for x in maps])
    features = []
    for hidden in _list_branches(trace, scores):
        if scores and selection in (FeatureSelection.SCORE_INPUTS, FeatureSelection.NONE):
            features += [x.values for x in _deduplicate(hidden, lambda x: x.size)[-(depth or 1) :]]
        else:
            is_embedding = not (scores or trace.is_pretrained or trace.returns_hidden)
            features += _select_stages(ops, hidden, depth or (1 if is_embedding else None))
    return CriticOutput(logits, features)


def select_encoder_maps(trace: Trace) -> list[Activation]:
    """Select the last map of each resolution. A single resolution, as in a ViT, gives three."""
    (hidden,), depth = _list_branches(trace, []), trace.layers
    spatial = [x for x in hidden if x.position_count > 1]
    maps = _deduplicate(spatial, lambda x: x.position_count)
    if len(maps) == 1:
        smallest = [x for x in spatial if x.size == min(y.size for y in spatial)]
        maps = smallest[:: -max(1, len(smallest) // ENCODER_MAP_COUNT)][:ENCODER_MAP_COUNT][::-1]
    if isinstance(depth, int):
        return maps[-depth:] or hidden[-1:]
    later = [x for x in maps[2:ENCODER_MAP_COUNT] if x.position_count >= MIN_POSITION_COUNT]
    return maps[:2] + later or hidden[-1:]


def to_layout(ops: Ops, x: Activation, channel_axis: int) -> Array:
    """Move the channels to the framework's axis."""
    if x.channel_axis == channel_axis or len(x.values.shape) < 3:
        return x.values
    return ops.moveaxis(x.values, x.channel_axis, channel_axis)


def _find_scores(trace: Trace) -> list[_Score]:
    """Find the outputs with one value for each sample or patch, and the calls that made them.

    Of two heads on one activation, such as InfoGAN's score and code, the first is the score.
    """
    calls = trace.calls
    heads = [i for i, call in enumerate(calls) if call.is_head]
    total_size = sum(get_sample_size(calls[i].output) for i in heads)
    ends_in_head = bool(heads) and heads[-1] == len(calls) - 1
    scores: list[_Score] = []
    for x in trace.outputs[::-1]:
        size = get_sample_size(x)
        matching = [i for i in heads if get_sample_size(calls[i].output) == size]
        has_one_channel = size == 1 or (len(x.shape) > 2 and x.shape[trace.channel_axis] == 1)
        is_flattened = len(x.shape) < 4 and (matching or (ends_in_head and size == total_size))
        if has_one_channel or is_flattened:
            index = (matching or heads or [len(calls) - 1])[-1]
            heads = [i for i in heads if i != index]
            scores.insert(0, _Score(x, index))
    return [
        _Score(x, i)
        for n, (x, i) in enumerate(scores)
        if i < 0 or not any(calls[j].input is calls[i].input for _, j in scores[:n])
    ]


def _get_logits(trace: Trace, scores: list[_Score]) -> list[Array]:
    """Replace each score that is a sigmoid by its input. A sum of sigmoids has no logits."""
    calls = trace.calls
    sizes = {get_sample_size(calls[i].output) for _, i in scores if i >= 0}
    sigmoid_count = sum(
        call.is_head and call.logits is not None and get_sample_size(call.output) in sizes
        for call in calls
    )
    return [
        calls[i].logits
        if i >= 0 and calls[i].logits is not None and sigmoid_count <= len(scores)
        else x
        for x, i in scores
    ]


def _list_branches(trace: Trace, scores: list[_Score]) -> list[list[Activation]]:
    """List the hidden activations that lead to each score, or to the output of an encoder."""
    calls, branches = trace.calls, []
    ends = sorted({index + 1 for _, index in scores}) or [len(calls)]
    for start, end in zip([0, *ends], ends, strict=False):
        first = min(start + 1, max(end - 1, 1))  # a branch's first layer reads the samples
        hidden = [Activation(call.input, call.channel_axis) for call in calls[first:end]]
        if not scores:
            output, ends_in_dense = trace.outputs[0], bool(calls) and calls[-1].channel_axis == -1
            if not (trace.is_pretrained and ends_in_dense and calls[-1].output is output):
                has_tokens = ends_in_dense and len(output.shape) == len(calls[-1].output.shape)
                hidden.append(Activation(output, -1 if has_tokens else trace.channel_axis))
        if hidden := [x for x in hidden if x.size > 1]:
            branches.append(hidden)
    if not branches:
        raise ValueError(
            "The critic has no hidden features that can be inferred: no dense or convolutional "
            "layer reads a hidden activation wider than 1. Name a layer with layers=, or return "
            "CriticOutput(scores=[...], features=[...])."
        )
    return branches


def _deduplicate(
    hidden: Sequence[Activation], key: Callable[[Activation], int]
) -> list[Activation]:
    """Keep the last activation for each value of `key`, in order."""
    last: dict[int, Activation] = {}
    for x in hidden[::-1]:
        last.setdefault(key(x), x)
    return list(last.values())[::-1]


def _select_stages(ops: Ops, hidden: Sequence[Activation], depth: int | None) -> list[Array]:
    """Select the last activation of each of the last `depth` sizes.

    The default adds the first activation, pooled over its positions. It precedes BatchNorm, which
    hides errors of brightness and contrast from later layers.
    """
    stages = [x.values for x in _deduplicate(hidden, lambda x: x.size)[-(depth or STAGE_COUNT) :]]
    first, channel_axis = hidden[0]
    if depth or first.shape[channel_axis] == 1 or any(x is first for x in stages):
        return stages
    pool = ops.sum  # its gradient is cheaper than a mean's, and one axis does not overflow
    while len(first.shape) > 2:
        first, pool = pool(first, -channel_axis), ops.mean
    return [first, *stages]
