"""The options that a trainer adds to a spec."""

from collections.abc import Callable
from dataclasses import dataclass

from ..backends.ops import Array
from ..validation import check_non_negative, check_positive

GENERATOR, CRITIC = "generator", "critic"
GAN_LOSSES = ("bce", "hinge", "wasserstein")
ScoreLoss = str | Callable[..., Array] | None


@dataclass(frozen=True)
class TrainingConfig:
    """The terms that a user adds to CT, and the ratio of updates.

    Attributes:
        critic_loss: None is the default of the mode. Otherwise "mmd", one of `GAN_LOSSES`, or a
            function of the critic's outputs for the real and the fake batch.
        generator_loss: A GAN term to add: one of `GAN_LOSSES`, or a function of the fake output.
        weight: Multiplies the generator's terms, except `generator_loss` and the reconstruction.
        gradient_penalty: The weight of the gradient penalty in the critic's loss.
        ncritic: Critic steps for each generator step; if negative, the reverse.
        reconstruction_weight: The weight of the reconstruction term. 0 if there is none.
    """

    critic_loss: ScoreLoss = None
    generator_loss: ScoreLoss = None
    weight: float = 1.0
    gradient_penalty: float = 0.0
    ncritic: int = 1
    reconstruction_weight: float = 0.0

    def __post_init__(self) -> None:
        _check_score_loss("critic_loss", self.critic_loss, (*GAN_LOSSES, "mmd"))
        _check_score_loss("generator_loss", self.generator_loss, GAN_LOSSES)
        check_positive("weight", self.weight)
        check_non_negative("gradient_penalty", self.gradient_penalty)
        if not isinstance(self.ncritic, int) or not self.ncritic:
            raise ValueError(f"ncritic must be a non-zero integer. Received: {self.ncritic!r}.")
        if (self.generator_loss or self.gradient_penalty) and self.critic_loss in (None, "mmd"):
            raise ValueError(
                "generator_loss and gradient_penalty require a GAN loss for the critic. Add "
                "critic_loss='bce', 'hinge' or 'wasserstein'."
            )


def _check_score_loss(name: str, value: ScoreLoss, choices: tuple[str, ...]) -> None:
    # A Keras loss object is callable too, but would treat the real scores as targets.
    is_function = callable(value) and not hasattr(value, "reduction")
    if not (value is None or value in choices or is_function):
        raise ValueError(
            f"Unknown {name} {value!r}. Choose from {list(choices)}, or pass a function of the "
            "scores."
        )


DEFAULT_TRAINING_CONFIG = TrainingConfig()
