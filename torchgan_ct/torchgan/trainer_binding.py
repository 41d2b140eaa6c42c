"""Finding a loss's networks in a trainer, and rejecting loss lists that would train nothing."""

import inspect
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torchgan import losses

from ..internals import find_constructing_trainer
from .patches.trainer import PatchedTrainer, TrainerLoss, patch_trainer

OptimizerConfig = dict[str, Any]  # an entry as in the models dict

# Generator losses that read the discriminator's score, and so need their own partner.
SCORE_READERS = (
    losses.MinimaxGeneratorLoss,
    losses.LeastSquaresGeneratorLoss,
    losses.WassersteinGeneratorLoss,
    losses.EnergyBasedGeneratorLoss,
    losses.BoundaryEquilibriumGeneratorLoss,
)
# Discriminator losses that do not train it to separate real from fake samples.
REGULARISERS = (
    losses.WassersteinGradientPenalty,
    losses.DraganGradientPenalty,
    losses.HistoricalAverageDiscriminatorLoss,
    losses.MutualInformationPenalty,
)


class TrainerBoundLoss(TrainerLoss):
    """A loss that patches its trainer during the trainer's construction.

    TorchGAN never passes the trainer to a loss, and a checkpoint may be loaded before the first
    `train_ops`. The only earlier hook is the constructor's read of `arg_map`.
    """

    _arg_map: dict[str, str]

    @property
    def arg_map(self) -> dict[str, str]:
        if (caller := find_constructing_trainer()) is not None:
            patch_trainer(*caller)
        return self._arg_map

    @arg_map.setter
    def arg_map(self, value: dict[str, str]) -> None:
        self._arg_map = value


def get_model(trainer: PatchedTrainer, loss: TrainerBoundLoss, role: str) -> Any:
    """Return the model that has `role` for `loss`, or None if the trainer has none."""
    name = loss.arg_map.get(role, role)
    if not hasattr(trainer, name) and (role in loss.arg_map or role == "generator"):
        raise ValueError(
            f"{type(loss).__name__} needs a {role} named {name!r}, but the models are "
            f"{trainer.model_names}. Point to it with loss.set_arg_map({{{role!r}: name}})."
        )
    return getattr(trainer, name, None)


def get_optimizer(
    trainer: PatchedTrainer, loss: TrainerBoundLoss, role: str, model: nn.Module
) -> Optimizer:
    """Return the optimizer that `loss` names for `role`, or else the one that holds `model`."""
    if name := loss.arg_map.get(f"optimizer_{role}"):
        return getattr(trainer, name)
    parameter_ids = {id(p) for p in model.parameters()}
    for name in trainer.optimizer_names:
        candidate = getattr(trainer, name)
        if any(id(p) in parameter_ids for group in candidate.param_groups for p in group["params"]):
            return candidate
    raise ValueError(f"No optimizer of the trainer holds the {role}. Put it in the models dict.")


def clone_optimizer(
    template: Optimizer, parameters: list[Tensor], config: OptimizerConfig | None
) -> Optimizer:
    """Build `config`, or else an optimizer with the class and settings of `template`."""
    if config is not None:
        return config["name"](parameters, **config.get("args", {}))
    accepted = inspect.signature(type(template)).parameters
    return type(template)(
        parameters, **{k: v for k, v in template.defaults.items() if k in accepted}
    )


def find_losses(trainer: PatchedTrainer, discriminator: nn.Module, classes: Any) -> list[nn.Module]:
    """List the trainer's losses of these classes that use `discriminator`."""
    return [
        loss
        for loss in trainer.losses.values()
        if isinstance(loss, classes)
        and getattr(trainer, loss.arg_map.get("discriminator", "discriminator"), None)
        is discriminator
    ]


def check_critic_is_trained(trainer: PatchedTrainer, discriminator: nn.Module) -> None:
    """Reject a discriminator, or a score that a loss reads, that no loss would train."""
    critic_losses = find_losses(trainer, discriminator, losses.DiscriminatorLoss)
    critic_losses = [loss for loss in critic_losses if not isinstance(loss, REGULARISERS)]
    if not critic_losses:
        raise ValueError(
            "No loss trains the discriminator, so CT would compare random features. Add "
            "CTDiscriminatorLoss() or a GAN discriminator loss to the list. For a fixed encoder "
            "use CTGeneratorLoss(critic=encoder); for raw data, CTGeneratorLoss(critic=False)."
        )
    readers = find_losses(trainer, discriminator, SCORE_READERS)
    if readers and all(isinstance(loss, TrainerLoss) for loss in critic_losses):
        name = type(readers[0]).__name__
        raise ValueError(
            f"{name} reads the discriminator's score, which no GAN loss trains. Add "
            f"{name.replace('Generator', 'Discriminator')}() to the list, or remove {name}."
        )
