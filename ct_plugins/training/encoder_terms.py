"""The loss terms that a frozen encoder brings."""

from ..backends.ops import Array
from ..critic import heads
from ..critic.output import CriticRequest, FeatureSelection
from ..geometry.scales import Scaling
from ..objective import feature_sets
from ..objective.batch import Batch, get_weights
from ..objective.shapes import flatten_samples, has_positions
from .resolution import Term
from .score_losses import average_terms
from .term_inputs import FeatureMap, TermInputs, TermOutput, wrap_ct

MOMENT_WEIGHT = 2  # the moments are two problems, the mean and the deviation, and each counts once


def _compute_block_ct(inputs: TermInputs, term: Term, batch: Batch, maps: list[Array]) -> Array:
    ops, axis = inputs.ops, inputs.game.channel_axis
    if batch.fake.points.shape[-2] == 1:
        real, fake = (flatten_samples(ops, x) for x in maps)
        batch = batch.replace_points(real, fake, Scaling.PER_PROBLEM)
        return inputs.compute_default_ct(batch, term, tuple(maps[1].shape[1:])).value
    real, fake = (feature_sets.split_blocks(ops, x, axis) for x in maps)
    return inputs.compute_default_ct(batch.expand_problems(real, fake, Scaling.SHARED), term).value


def compute_sample_sets(inputs: TermInputs, term: Term) -> TermOutput:
    """Default CT on whole samples, plus that on pre-emphasised blocks of images and signals."""
    ops, sample_shape = inputs.ops, tuple(inputs.fake.shape[1:])
    batch = inputs.create_sample_batch(inputs.real, inputs.fake)
    loss = inputs.compute_default_ct(batch, term, sample_shape, checks_pairs=True)
    if not inputs.has_positions or None in sample_shape:
        return wrap_ct(loss)
    samples = (ops.reshape(side.points, (-1, *sample_shape)) for side in (batch.real, batch.fake))
    maps = [feature_sets.apply_pre_emphasis(ops, x, inputs.game.channel_axis) for x in samples]
    return wrap_ct(loss._replace(value=loss.value + _compute_block_ct(inputs, term, batch, maps)))


def _read_maps(inputs: TermInputs, source: str) -> list[FeatureMap]:
    """Return the features of the "critic" or the "encoder". Only the first call computes them."""
    if source in inputs.feature_maps:
        return inputs.feature_maps[source]
    run_encoder, outputs = inputs.game.run_encoder, [inputs.real_output, inputs.fake_output]
    if source == "encoder":
        assert run_encoder is not None
        request = CriticRequest(FeatureSelection.ENCODER_MAPS, trains_critic=False)
        outputs = [run_encoder(x, None, None, request) for x in inputs.augmented]
    features = inputs.feature_maps[source] = []
    for real, fake in zip(outputs[0].features, outputs[1].features, strict=True):
        batch = inputs.create_batch(real, fake, Scaling.PER_PROBLEM)
        features.append(FeatureMap(batch, tuple(fake.shape[1:])))
    return features


def _compute_set_ct(inputs: TermInputs, term: Term, source: str) -> TermOutput:
    ops, axis, values = inputs.ops, inputs.game.channel_axis, []
    for batch, sample_shape in _read_maps(inputs, source):
        if not has_positions(sample_shape, axis):
            values.append(inputs.compute_default_ct(batch, term).value)
            continue
        maps = feature_sets.standardize_channels(ops, batch, sample_shape, axis)
        real, fake = (feature_sets.compute_channel_moments(ops, x, axis) for x in maps)
        moments = batch.expand_problems(real, fake, Scaling.PER_PROBLEM)
        moment_ct = inputs.compute_default_ct(moments, term).value
        values.append(_compute_block_ct(inputs, term, batch, maps) + MOMENT_WEIGHT * moment_ct)
    return TermOutput(average_terms(values), {})


def _compute_head_error(inputs: TermInputs, source: str) -> TermOutput:
    """Update each head on this batch, and then evaluate it on the fake maps."""
    ops, game, features, errors = inputs.ops, inputs.game, _read_maps(inputs, source), []
    assert game.heads is not None
    for spec in heads.list_heads(source, [x.sample_shape for x in features], game.channel_axis):
        batch, sample_shape = features[spec.map_index]
        maps = heads.normalize_maps(ops, batch, sample_shape, game.channel_axis)
        weights = [get_weights(batch.real), get_weights(batch.fake)]
        if (state := game.heads.get_state(spec, maps[1])) is None:
            continue
        if game.is_training and game.trains_heads:
            state = heads.update_state(ops, spec, state, maps, weights)
            game.heads.set_state(spec, state)
        errors.append(heads.compute_error(ops, spec, state.parameters, maps[1], weights[1], 1.0))
    return TermOutput(average_terms(errors or [0.0]), {})


def compute_feature_sets(inputs: TermInputs, term: Term) -> TermOutput:
    """Default CT on the blocks and the channel moments of each of the critic's maps, averaged."""
    return _compute_set_ct(inputs, term, "critic")


def compute_feature_heads(inputs: TermInputs, term: Term) -> TermOutput:
    """The mean of (1 - score)^2 under a learned head on each of the critic's maps, averaged."""
    return _compute_head_error(inputs, "critic")


def compute_encoder_sets(inputs: TermInputs, term: Term) -> TermOutput:
    """Default CT on the feature sets of the frozen network passed as encoder=."""
    return _compute_set_ct(inputs, term, "encoder")


def compute_encoder_heads(inputs: TermInputs, term: Term) -> TermOutput:
    """The mean of (1 - score)^2 under a learned head on each map of encoder=, averaged."""
    return _compute_head_error(inputs, "encoder")
