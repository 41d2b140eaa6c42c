"""The loss terms that `resolution.py` can select. An encoder's are in `encoder_terms.py`."""

from collections.abc import Callable

from ..backends.ops import Array
from ..critic.output import compute_unit_features
from ..geometry.scales import Scaling
from ..geometry.weights import normalize_weights
from ..objective import feature_sets
from ..objective.batch import Batch
from ..objective.metadata import SampleMetadata
from ..objective.shapes import flatten_samples, is_vector
from . import encoder_terms, score_losses
from .resolution import Term
from .score_losses import average_terms
from .term_inputs import TermInputs, TermOutput, wrap_ct


def compute_samples(inputs: TermInputs, term: Term) -> TermOutput:
    """CT on the samples, with the user's cost and navigator."""
    is_table = is_vector(tuple(inputs.fake.shape[1:]))
    scaling = Scaling.PER_COLUMN if is_table else Scaling.PER_PROBLEM
    return wrap_ct(
        inputs.game.loss.compute_batch_loss(inputs.create_batch(inputs.real, inputs.fake, scaling))
    )


def compute_draws(inputs: TermInputs, term: Term) -> TermOutput:
    """CT between each real sample and its own fakes, with the user's cost and navigator."""
    ops, fake = inputs.ops, inputs.fake
    draws = ops.reshape(fake, (-1, inputs.game.draw_count, *ops.shape(fake)[1:]))
    metadata = SampleMetadata(inputs.metadata.real_weights)
    return wrap_ct(inputs.game.loss.compute_draw_loss(inputs.real, draws, metadata))


def _create_unit_feature_batch(inputs: TermInputs) -> Batch:
    outputs = inputs.real_output, inputs.fake_output
    real, fake = (compute_unit_features(inputs.ops, output) for output in outputs)
    return inputs.create_batch(real, fake, None)


def compute_unit_feature_ct(inputs: TermInputs, term: Term) -> TermOutput:
    """CT on the critic's unit features, with the user's cost and navigator."""
    return wrap_ct(inputs.game.loss.compute_batch_loss(_create_unit_feature_batch(inputs)))


def compute_negative_ct(inputs: TermInputs, term: Term) -> TermOutput:
    """Minus CT on the critic's unit features, with a constant navigator."""
    batch = _create_unit_feature_batch(inputs)
    objective = inputs.game.loss.create_objective(batch).detach_navigator()
    return TermOutput(-objective.compute_loss(batch).value, {})


def compute_filtered_samples(inputs: TermInputs, term: Term) -> TermOutput:
    """Default CT on the samples, after pre-emphasis if they are images or signals."""
    real, fake, axis = inputs.real, inputs.fake, inputs.game.channel_axis
    if inputs.has_positions:
        real, fake = (feature_sets.apply_pre_emphasis(inputs.ops, x, axis) for x in (real, fake))
    batch = inputs.create_sample_batch(real, fake)
    return wrap_ct(inputs.compute_default_ct(batch, term, tuple(fake.shape[1:])))


def compute_feature_maps(inputs: TermInputs, term: Term) -> TermOutput:
    """Default CT on each of the critic's features, averaged."""
    values = []
    for real, fake in zip(inputs.real_output.features, inputs.fake_output.features, strict=True):
        batch = inputs.create_batch(real, fake, Scaling.PER_PROBLEM)
        values.append(inputs.compute_default_ct(batch, term, tuple(fake.shape[1:])).value)
    return TermOutput(average_terms(values), {})


def _gather_scores(inputs: TermInputs) -> list[list[Array]]:
    outputs = inputs.real_output, inputs.fake_output
    return [[inputs.all_gather(inputs.ops.to_float(x)) for x in side.scores] for side in outputs]


def _compute_gap(inputs: TermInputs, margin: float | None) -> tuple[Array, tuple[Array, ...]]:
    ops = inputs.ops
    real, fake = (
        [ops.moveaxis(flatten_samples(ops, x), 0, 1) for x in side]
        for side in _gather_scores(inputs)
    )
    p, q = (
        None
        if w is None
        else normalize_weights(ops, ops.reshape(inputs.all_gather(ops.to_float(w, real[0])), (-1,)))
        for w in inputs.metadata[:2]
    )
    pairs = zip(real, fake, strict=True)
    results = [score_losses.compute_squared_gap(ops, a, b, p, q, margin) for a, b in pairs]
    losses, gaps = zip(*results, strict=True)
    return average_terms(losses), gaps


def compute_score_gap(inputs: TermInputs, term: Term) -> TermOutput:
    """The mean of (D(real) - D(fake))^2 over all pairs."""
    return TermOutput(_compute_gap(inputs, None)[0], {})


def compute_score_margin(inputs: TermInputs, term: Term) -> TermOutput:
    """The mean of (D(real) - D(fake) - margin)^2 over all pairs, plus the anchor."""
    loss, gaps = _compute_gap(inputs, inputs.game.loss.spec.game.margin)
    return TermOutput(loss, {"gap": average_terms([inputs.ops.mean(gap, 0) for gap in gaps])})


def compute_gan_critic(inputs: TermInputs, term: Term) -> TermOutput:
    """The GAN loss passed as critic_loss=."""
    loss, (real, fake) = inputs.game.config.critic_loss, _gather_scores(inputs)
    if callable(loss):
        return TermOutput(loss(real[0], fake[0]), {})
    return TermOutput(score_losses.compute_gan_critic_loss(inputs.ops, str(loss), real, fake), {})


def compute_gan_generator(inputs: TermInputs, term: Term) -> TermOutput:
    """The GAN loss passed as generator_loss=."""
    loss, fake = inputs.game.config.generator_loss, _gather_scores(inputs)[1]
    if callable(loss):
        return TermOutput(loss(fake[0]), {})
    return TermOutput(score_losses.compute_gan_generator_loss(inputs.ops, str(loss), fake), {})


def compute_negative_mmd(inputs: TermInputs, term: Term) -> TermOutput:
    """Minus the squared MMD between the critic's unit features."""
    outputs = inputs.real_output, inputs.fake_output
    real, fake = (inputs.all_gather(compute_unit_features(inputs.ops, x)) for x in outputs)
    return TermOutput(-score_losses.compute_mmd(inputs.ops, real, fake), {})


def compute_gradient_penalty(inputs: TermInputs, term: Term) -> TermOutput:
    """The mean of (|grad D| - 1)^2 between real and fake samples."""
    assert inputs.game.compute_gradient_penalty is not None
    return TermOutput(inputs.game.compute_gradient_penalty(), {})


def compute_reconstruction(inputs: TermInputs, term: Term) -> TermOutput:
    """The loss passed as reconstruction_loss=, between each output and its target."""
    assert inputs.game.compute_reconstruction is not None
    error = inputs.game.compute_reconstruction()
    return TermOutput(error, {"reconstruction_loss": error})


TERMS: dict[str, Callable[[TermInputs, Term], TermOutput]] = {
    "samples": compute_samples,
    "draws": compute_draws,
    "filtered_samples": compute_filtered_samples,
    "sample_sets": encoder_terms.compute_sample_sets,
    "unit_features": compute_unit_feature_ct,
    "feature_maps": compute_feature_maps,
    "feature_sets": encoder_terms.compute_feature_sets,
    "feature_heads": encoder_terms.compute_feature_heads,
    "encoder_sets": encoder_terms.compute_encoder_sets,
    "encoder_heads": encoder_terms.compute_encoder_heads,
    "score_gap": compute_score_gap,
    "gan_generator": compute_gan_generator,
    "reconstruction": compute_reconstruction,
    "score_margin": compute_score_margin,
    "negative_ct": compute_negative_ct,
    "negative_mmd": compute_negative_mmd,
    "gan_critic": compute_gan_critic,
    "gradient_penalty": compute_gradient_penalty,
}
