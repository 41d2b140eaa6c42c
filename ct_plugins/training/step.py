"""One player's loss, as a pure function. An adapter holds the parameters and updates them."""

from typing import NamedTuple

from ..backends.ops import Array, Arrays, Shape
from ..backends.tree import map_leaves
from ..config.training import CRITIC, GENERATOR
from ..critic.output import CriticOutput, CriticRequest, check_output
from ..objective.feature_sets import estimate_variance
from ..objective.metadata import SampleMetadata
from ..objective.shapes import convert_samples, has_positions
from .game import Game
from .loss_terms import TERMS, TermInputs
from .resolution import Resolution, list_unused_settings, resolve_terms, select_score_format

CriticOutputs = tuple[CriticOutput, CriticOutput]  # for the real and the fake batch


class Setup(NamedTuple):
    """What a step resolved and saw, for `describe()`. The shapes are those of one sample."""

    resolution: Resolution
    sample_shape: Shape
    score_shapes: list[Shape]
    feature_shapes: list[Shape]


class LossOutput(NamedTuple):
    """The scalar for a player to minimise, and named scalars for logging."""

    loss: Array
    statistics: Arrays
    setup: Setup


def compute_loss(
    game: Game,
    player: str,
    real: Array,
    fake: Array,
    metadata: SampleMetadata,
    outputs: CriticOutputs | None = None,
) -> LossOutput:
    """Return the weighted sum of the terms of `GENERATOR` or `CRITIC`.

    `outputs` are the critic's precomputed outputs. None runs the critic.
    """
    ops = game.loss.ops
    samples = convert_samples(ops, real, fake)
    if player == CRITIC:
        samples = map_leaves(ops.stop_gradient, samples)
    augmented = _augment_samples(game, *samples)
    setup, outputs = resolve_setup(game, player, *augmented, metadata, outputs)
    # CT on the samples has no parameters that could overfit, so augmentation only adds variance.
    has_network = game.run_critic is not None or game.run_encoder is not None
    inputs = TermInputs(game, samples if has_network else augmented, augmented, metadata, outputs)
    values: list[Array] = []
    statistics: Arrays = {}
    for term in setup.resolution.generator if player == GENERATOR else setup.resolution.critic:
        value, term_statistics = TERMS[term.name](inputs, term)
        weight = (
            term.weight * inputs.compute_batch_factor() if term.scales_with_batch else term.weight
        )
        values.append(value if isinstance(weight, float) and weight == 1 else weight * value)
        statistics = term_statistics | statistics
    loss = sum(values[1:], values[0])
    return LossOutput(loss, statistics | ({"critic_loss": loss} if player == CRITIC else {}), setup)


def resolve_setup(
    game: Game,
    player: str,
    real: Array,
    fake: Array,
    metadata: SampleMetadata,
    outputs: CriticOutputs | None = None,
) -> tuple[Setup, CriticOutputs]:
    """Run the critic if there is one, and resolve the terms for what it returns."""
    ops, spec, sample_shape = game.loss.ops, game.loss.spec, tuple(fake.shape[1:])
    if outputs is not None:
        outputs = _check_precomputed(game, player, real, fake, outputs)
    elif game.run_critic is not None:
        outputs = _run_critic(game, player, real, fake, metadata)
    resolution = resolve_game(game, sample_shape, outputs and outputs[1])
    if unused := list_unused_settings(spec, resolution):
        ops.warn(
            f"{', '.join(unused)}: no term of the {resolution.mode.value} mode reads this setting "
            "for this data. describe() lists the terms."
        )
    outputs = outputs or (CriticOutput(), CriticOutput())
    scores, features = ([tuple(x.shape[1:]) for x in arrays] for arrays in outputs[1])
    return Setup(resolution, sample_shape, scores, features), outputs


def resolve_game(game: Game, sample_shape: Shape | None, output: CriticOutput | None) -> Resolution:
    """Without an `output`, assume that a trainable critic has scores and a frozen one has none."""
    role = game.role
    if role is not None and output is not None:
        role = role._replace(has_scores=bool(output.scores), has_features=bool(output.features))
    elif role is not None:
        role = role._replace(has_scores=role.is_trainable)
    has_encoder = game.run_encoder is not None
    is_vector = sample_shape is not None and not has_positions(sample_shape, game.channel_axis)
    has_draws, has_heads = game.draw_count > 0, game.heads is not None and not is_vector
    spec, config = game.loss.spec, game.config
    return resolve_terms(spec, config, role, is_vector, has_encoder, has_draws, has_heads)


def _augment_samples(game: Game, real: Array, fake: Array) -> tuple[Array, Array]:
    """Augment both batches in a single call."""
    if game.augment is None:
        return real, fake
    ops = game.loss.ops
    size, both = ops.shape(real)[0], ops.to_float(game.augment(ops.concat([real, fake], 0)))
    return ops.stop_gradient(both[:size]), both[size:]


def _add_instance_noise(
    game: Game, real: Array, fake: Array, weights: Array | None, level: float
) -> tuple[Array, Array]:
    """Add Gaussian instance noise with standard deviation `level * std(real)`."""
    if game.sample_noise is None or not (level and game.is_training):
        return real, fake
    ops = game.loss.ops
    deviation = level * ops.sqrt(estimate_variance(ops, real, weights, game.channel_axis))
    noise = deviation * game.sample_noise(fake)
    is_dynamic = None in (real.shape[0], fake.shape[0])
    same_size = game.same_size if is_dynamic else real.shape == fake.shape
    return real + (noise if same_size else deviation * game.sample_noise(real)), fake + noise


def _run_critic(
    game: Game, player: str, real: Array, fake: Array, metadata: SampleMetadata
) -> CriticOutputs:
    sample_shape, run_critic = tuple(fake.shape[1:]), game.run_critic
    assumed = resolve_game(game, sample_shape, None)
    terms = assumed.generator if player == GENERATOR else assumed.critic
    score_format = select_score_format(game.config, terms)
    if trains := player == CRITIC:
        real, fake = _add_instance_noise(game, real, fake, metadata.real_weights, assumed.noise)

    def run(samples: Array, side: int, hides_labels: bool) -> CriticOutput:
        assert run_critic is not None
        labels, condition = metadata[2 + side], metadata[4 + side]
        if hides_labels and labels is not None:
            labels = labels * 0
        request = CriticRequest(
            assumed.features,
            score_format,
            trains,
            trains and game.is_training,
            trains and side == 0,
        )
        return run_critic(samples, labels, condition, request)

    real_output, hides_labels = run(real, 0, assumed.hides_labels), assumed.hides_labels
    has_labels = metadata.real_labels is not None
    if has_labels and resolve_game(game, sample_shape, real_output).hides_labels != hides_labels:
        real_output, hides_labels = run(real, 0, True), True  # the critic has no scores
    return real_output, run(fake, 1, hides_labels)


def _check_precomputed(
    game: Game, player: str, real: Array, fake: Array, outputs: CriticOutputs
) -> CriticOutputs:
    if game.augment is not None:
        raise ValueError(
            "augment= cannot be applied to precomputed outputs. Augment both batches in the loop, "
            "before it runs the critic."
        )
    real_output = check_output(outputs[0], real.shape[0], "real_output")
    fake_output = check_output(outputs[1], fake.shape[0], "fake_output")
    counts = [[len(arrays) for arrays in output] for output in (real_output, fake_output)]
    if counts[0] != counts[1]:
        raise ValueError(
            "real_output and fake_output must have equally many scores and features. Received: "
            f"{counts[0]} and {counts[1]}."
        )
    if player == GENERATOR:
        real_output = map_leaves(game.loss.ops.stop_gradient, real_output)
    return real_output, fake_output
