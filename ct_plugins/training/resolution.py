"""The loss terms of each mode. `loss_terms.py` computes them, and `describe()` lists them."""

from enum import Enum
from typing import NamedTuple

from ..config.spec import CTSpec, GameSpec
from ..config.training import TrainingConfig
from ..critic.output import FeatureSelection, ScoreFormat
from ..geometry.navigators import SCALED

FEATURE_SET_SHARPNESS_FACTOR = 4  # without a score term, sharper plans must resolve the details
REFERENCE_BATCH_SIZE = 64  # from which CT has its full weight beside a score
# Beside a project's reconstruction loss, a weight of 1 raises the error above that under its GAN
# loss. Adam is invariant to the weight where the game is the whole loss.
COOPERATIVE_WEIGHT = 0.4
# The gradients of an encoder's terms are about 15 times those of the other CT terms. At equal
# weights they would dominate the discriminator's.
ENCODER_WEIGHT = 0.3
HEAD_WEIGHT = 0.35  # at 1, the heads' gradient is twice the feature sets', and recall falls
DEFAULT_GAME = GameSpec()


class Mode(Enum):
    RAW = "raw"  # no critic
    COOPERATIVE = "cooperative"  # the critic learns a score, and CT reads its features
    ADVERSARIAL = "adversarial"  # the critic maximises CT
    ENCODER = "encoder"  # CT reads the feature sets of a frozen network
    FEATURES = "features"  # CT reads the unit features of a critic that it does not train


class CriticRole(NamedTuple):
    """What is known of the critic.

    Attributes:
        is_trainable: Whether it is being trained.
        is_external: Whether a loss outside this package trains it.
        has_scores, has_features: Whether its `CriticOutput` has them.
        is_precomputed: Whether the user's loop runs it.
    """

    is_trainable: bool
    is_external: bool = False
    has_scores: bool = True
    has_features: bool = True
    is_precomputed: bool = False


class Term(NamedTuple):
    """A weighted loss term.

    Attributes:
        name: A key of `loss_terms.TERMS`.
        sharpness: That of a default CT term.
        scales_with_batch: Whether the weight is multiplied by sqrt(min(1, N / 64)) for N real
            samples. The gradient noise of CT grows as 1 / sqrt(N), and a score's does not.
    """

    name: str
    weight: float = 1.0
    sharpness: tuple[float, ...] = ()
    scales_with_batch: bool = False


class Resolution(NamedTuple):
    """Each player's loss terms, and how to run the critic for them.

    Attributes:
        generator: The first term provides the statistics "ct", "forward_cost" and "backward_cost".
        noise: The relative standard deviation of the instance noise in the critic's step.
        hides_labels: Whether the critic sees class 0 for every sample. A critic that maximises CT
            or MMD could otherwise separate the batches without looking at the samples.
    """

    mode: Mode
    generator: tuple[Term, ...]
    critic: tuple[Term, ...]
    features: FeatureSelection
    noise: float
    hides_labels: bool


def resolve_terms(
    spec: CTSpec,
    config: TrainingConfig,
    role: CriticRole | None,
    is_vector: bool,
    has_encoder: bool,
    has_draws: bool,
    has_heads: bool,
) -> Resolution:
    """Map the settings, the critic's role and the data's layout to each player's loss terms."""
    game, mode = spec.game, _select_mode(spec, config, role)
    vector_k, array_k, set_k = _select_sharpness(spec)
    head_weight = HEAD_WEIGHT * game.score if has_heads else 0.0

    generator, critic, features = [Term("unit_features")], [], FeatureSelection.STAGES
    if mode is Mode.RAW:
        generator = [Term("draws" if has_draws else "samples")]
    elif mode is Mode.ADVERSARIAL:
        critic = [Term("negative_ct")]
    elif mode is Mode.ENCODER:
        generator = [Term("sample_sets", game.pixels, vector_k if is_vector else set_k)]
        generator.append(Term("feature_sets", 1.0, set_k))
        generator += [Term("feature_heads", head_weight)] * bool(head_weight)
        features = FeatureSelection.ENCODER_MAPS
    elif mode is Mode.COOPERATIVE and role is not None:
        critic = [Term("score_margin")]
        generator = [Term("filtered_samples", game.transport, vector_k if is_vector else array_k)]
        generator += [Term("score_gap", game.score)] if game.score else []
        if not (game.features and game.transport):
            features = FeatureSelection.NONE
        elif _has_default_geometry(spec):  # on vectors, inferred features only add noise
            features = FeatureSelection.NONE if is_vector else FeatureSelection.SCORE_INPUTS
            generator += [Term("feature_maps", game.transport, array_k)] * role.has_features
        else:
            generator.append(Term("unit_features", game.transport))
    if has_encoder:
        encoder_weight = ENCODER_WEIGHT * game.transport
        generator.append(Term("encoder_sets", encoder_weight, set_k))
        generator += [Term("encoder_heads", encoder_weight * head_weight)] * bool(head_weight)

    factor = config.weight * (COOPERATIVE_WEIGHT if mode is Mode.COOPERATIVE else 1.0)
    generator = [
        Term(name, weight * factor, k, mode is Mode.COOPERATIVE and name != "score_gap")
        for name, weight, k, _ in generator
    ]
    if config.generator_loss is not None:
        generator.append(Term("gan_generator"))
    if config.reconstruction_weight:
        generator.append(Term("reconstruction", config.reconstruction_weight))
    if config.critic_loss is not None and role is not None and role.is_trainable:
        critic = [Term("negative_mmd" if config.critic_loss == "mmd" else "gan_critic")]
        critic += [Term("gradient_penalty", config.gradient_penalty)] * bool(
            config.gradient_penalty
        )

    adds_noise = _is_trained_by_game(config, role) and not (_is_adversarial(spec) or is_vector)
    noise = game.noise if adds_noise and role is not None and not role.is_precomputed else 0.0
    hides_labels = mode is Mode.ADVERSARIAL or config.critic_loss == "mmd"
    return Resolution(mode, tuple(generator), tuple(critic), features, noise, hides_labels)


def _select_mode(spec: CTSpec, config: TrainingConfig, role: CriticRole | None) -> Mode:
    if role is None:
        return Mode.RAW
    if _is_trained_by_game(config, role):
        return (
            Mode.COOPERATIVE if role.has_scores and not _is_adversarial(spec) else Mode.ADVERSARIAL
        )
    is_encoder = _has_default_geometry(spec) and not (role.has_scores or role.is_trainable)
    return Mode.ENCODER if is_encoder else Mode.FEATURES


def _is_trained_by_game(config: TrainingConfig, role: CriticRole | None) -> bool:
    is_trainable = role is not None and role.is_trainable and not role.is_external
    return is_trainable and config.critic_loss is None


def _is_adversarial(spec: CTSpec) -> bool:
    return spec.game.adversarial or spec.paper or not spec.debias


def _has_default_geometry(spec: CTSpec) -> bool:
    return spec.debias and spec.cost is None and spec.navigator == "scaled"


def _select_sharpness(spec: CTSpec) -> tuple[tuple[float, ...], ...]:
    """Return the sharpness of default CT terms on vectors, on arrays and on feature sets."""
    if spec.navigator == "scaled" and spec.sharpness is not None:
        return (spec.sharpness,) * 3
    on_sets = tuple(FEATURE_SET_SHARPNESS_FACTOR * k for k in spec.game.sharpness)
    return SCALED.sharpness, spec.game.sharpness, on_sets


def select_score_format(config: TrainingConfig, terms: tuple[Term, ...]) -> ScoreFormat:
    """A user's loss function gets the critic's output unchanged. All other terms get logits."""
    losses = {"gan_generator": config.generator_loss, "gan_critic": config.critic_loss}
    for term in terms:
        if term.name in losses:
            is_function = callable(losses[term.name])
            return ScoreFormat.OUTPUT if is_function else ScoreFormat.LOGITS_OR_OUTPUT
    return ScoreFormat.LOGITS


def list_unused_settings(spec: CTSpec, resolution: Resolution) -> list[str]:
    """List the settings that have a non-default, non-zero value which no term reads."""
    game, terms = spec.game, resolution.generator
    names, is_cooperative = [term.name for term in terms], resolution.mode is Mode.COOPERATIVE
    vector_k = _select_sharpness(spec)[0]
    is_used = {
        "score": is_cooperative or "feature_heads" in names or "encoder_heads" in names,
        "margin": is_cooperative,
        "transport": is_cooperative or "encoder_sets" in names,
        "sharpness": any(term.sharpness not in ((), vector_k) for term in terms),
        "pixels": "sample_sets" in names,
        "adversarial": resolution.mode is Mode.ADVERSARIAL,
        "noise": resolution.noise > 0,
    }
    unused = [
        f"GameSpec.{name}"
        for name, flag in is_used.items()
        if not flag and getattr(game, name) and getattr(game, name) != getattr(DEFAULT_GAME, name)
    ]
    if is_cooperative and "unit_features" not in names:
        unused += ["cost"] * (spec.cost is not None) + ["navigator"] * (spec.navigator != "scaled")
    return unused


def list_statistics(resolution: Resolution) -> list[str]:
    """List the names of the statistics that `compute_loss` returns for both players."""
    names = [term.name for term in (*resolution.generator, *resolution.critic)]
    optional = {
        "critic_loss": bool(resolution.critic),
        "gap": "score_margin" in names,
        "reconstruction_loss": "reconstruction" in names,
    }
    return ["ct", "forward_cost", "backward_cost", *(name for name in optional if optional[name])]
