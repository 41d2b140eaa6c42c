"""Losses that train the features which a `CTGeneratorLoss` reads."""

from dataclasses import replace

from torch import Tensor
from torchgan.losses import DiscriminatorLoss

from ct_plugins.config.training import CRITIC

from . import trainer_binding as binding
from .generator_loss import CTGeneratorLoss
from .networks import apply_gradient_step, get_trainable_parameters
from .patches.trainer import PatchedTrainer
from .train_step import TrainStep


class _CriticLoss(binding.TrainerBoundLoss, DiscriminatorLoss):
    """Takes its settings from each `CTGeneratorLoss` that uses the same discriminator."""

    critic_loss: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self.train_steps: list[TrainStep] = []

    def bind(self, trainer: PatchedTrainer) -> None:
        discriminator = binding.get_model(trainer, self, "discriminator")
        steps = [x.train_step for x in trainer.losses.values() if isinstance(x, CTGeneratorLoss)]
        steps = [step for step in steps if step.discriminator is discriminator]
        if "generator" in self.arg_map:
            generator = binding.get_model(trainer, self, "generator")
            steps = [step for step in steps if step.generator is generator]
        if not (steps and get_trainable_parameters(discriminator)):
            raise ValueError(
                f"{type(self).__name__} trains the critic of a CTGeneratorLoss, but none in the "
                "list reads this trainable discriminator. Add CTGeneratorLoss(), without critic= "
                f"and with the same set_arg_map, or remove {type(self).__name__}."
            )
        self.train_steps = steps
        for step in steps:
            step.game.config = replace(step.game.config, critic_loss=self.critic_loss)
            step.game.is_critic_external = False
        self._optimizer = binding.get_optimizer(trainer, self, "discriminator", discriminator)

    def get_order(self, updates: tuple[str, ...]) -> int:
        return -1 if updates[0] == CRITIC else 1

    def train_ops(self, real_inputs: Tensor, labels: Tensor | None = None) -> float:
        """Update the discriminator."""
        results = [step.compute_gradients(CRITIC, real_inputs, labels) for step in self.train_steps]
        apply_gradient_step(self._optimizer, [pair for _, pairs in results for pair in pairs])
        return sum(value for value, _ in results)


class CTDiscriminatorLoss(_CriticLoss):
    """The critic's loss of `CTGame`. All settings come from the `CTGeneratorLoss`."""

    @classmethod
    def paper(cls) -> "CTDiscriminatorLoss":
        """The same loss: every setting comes from `CTGeneratorLoss.paper()`."""
        return cls()


class MMDDiscriminatorLoss(_CriticLoss):
    """A critic that maximises the squared MMD between its unit features."""

    critic_loss = "mmd"
