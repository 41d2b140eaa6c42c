"""The generator's CT loss for a TorchGAN trainer."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torchgan.losses import DiscriminatorLoss, GeneratorLoss
from torchgan.models import Discriminator

from ct_plugins.config.spec import GameSpec
from ct_plugins.config.training import GENERATOR, TrainingConfig
from ct_plugins.critic.inference import Layers, check_layers, check_layers_argument
from ct_plugins.loss import CostLike
from ct_plugins.objective.navigators import NavigatorLike
from ct_plugins.training.statistics import StatisticsLog

from ..critic import CosineCritic, wrap_critic
from ..game import CTGame
from ..loss import CTLoss
from . import trainer_binding as binding
from .networks import apply_gradient_step, get_trainable_parameters, takes_labels
from .patches.trainer import PatchedTrainer
from .train_step import TrainStep


class CTGeneratorLoss(binding.TrainerBoundLoss, GeneratorLoss):
    """Trains a TorchGAN generator, and a navigator, by conditional transport.

    The critic is the trainer's discriminator. With `CTDiscriminatorLoss`, the two losses are those
    of `CTGame`. With another discriminator loss, CT reads the discriminator's unit features.
    Without a discriminator, CT reads the samples. `set_arg_map` can rename "generator",
    "discriminator", "navigator" and their "optimizer_...".

    Args:
        rho, cost, navigator, debias, paper, game: As in `CTLoss`. If `navigator` is None, a model
            named "navigator" in the models dict is used, with its optimizer and scheduler.
        critic: A frozen encoder to use in place of the discriminator, or False for raw samples.
        layers: Which of the critic's features to read; see `CosineCritic`.
        weight: Multiplies the generator's loss, for use beside a GAN loss.
        navigator_optimizer: `{"name": class, "args": {...}}`. None copies the generator's.
        encoder, augment: As in `CTGame`.
        average: The decay, such as 0.999, of a moving average of the generator's weights. That is
            `averaged_generator`, which generates the grids and the samples of `SampleQuality`.
    """

    def __init__(
        self,
        rho: float = 0.5,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: nn.Module | bool | None = None,
        *,
        layers: Layers = None,
        weight: float = 1.0,
        navigator_optimizer: binding.OptimizerConfig | None = None,
        encoder: nn.Module | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        average: float | None = None,
        paper: bool = False,
        game: GameSpec | None = None,
    ) -> None:
        super().__init__()
        if average is not None and not 0 < average < 1:
            raise ValueError(
                f"average must be a decay in (0, 1), such as 0.999. Received: {average!r}."
            )
        self.ct = CTLoss(rho, cost, navigator, debias, paper=paper, game=game)
        self.layers, self._config = check_layers(layers), TrainingConfig(weight=weight)
        self._decay, self._optimizer_config = average, navigator_optimizer
        self._uses_discriminator = critic is None
        self._has_navigator_argument = navigator is not None
        self._owns_navigator = True
        self.optimizer_navigator: Optimizer | None = None
        self._averages: list[AveragedModel] = []  # a list keeps the network out of state_dict()
        self.train_step = TrainStep(CTGame(None, self.ct, encoder=encoder, augment=augment))
        self._set_critic(
            None if critic is None or critic is False else self._wrap_critic(critic, True)
        )

    @classmethod
    def paper(
        cls,
        rho: float = 0.5,
        *,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: nn.Module | bool | None = None,
        layers: Layers = None,
        weight: float = 1.0,
        navigator_optimizer: binding.OptimizerConfig | None = None,
        encoder: nn.Module | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        average: float | None = None,
        game: GameSpec | None = None,
    ) -> "CTGeneratorLoss":
        """The published method: `PairNavigator`, no debiasing, and an adversarial critic."""
        return cls(
            rho,
            cost,
            navigator,
            debias,
            critic,
            layers=layers,
            weight=weight,
            navigator_optimizer=navigator_optimizer,
            encoder=encoder,
            augment=augment,
            average=average,
            paper=True,
            game=game,
        )

    @property
    def history(self) -> dict[str, list[float]]:
        """Each statistic's mean for each epoch. The costs are named "forward" and "backward"."""
        means = self.train_step.log.compute_means()
        return {name.removesuffix("_cost"): values for name, values in means.items()}

    @property
    def averaged_generator(self) -> nn.Module | None:
        return self._averages[0].module if self._averages else None

    def freeze_critic(self, frozen: bool = True) -> None:
        """Stop or resume all training of the discriminator, at any time."""
        self.train_step.game.trains_critic = not frozen

    def describe(self) -> str:
        """Return the mode and each player's weighted terms; see `CTGame.describe`."""
        return self.train_step.game.describe()

    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        real_weights: Tensor | None = None,
        fake_weights: Tensor | None = None,
        real_labels: Tensor | None = None,
        fake_labels: Tensor | None = None,
        real_condition: Tensor | None = None,
        fake_condition: Tensor | None = None,
    ) -> Tensor:
        """Return the generator's loss for two batches; see `CTGame.generator_loss`."""
        return self.train_step.game.generator_loss(
            real,
            fake,
            real_weights,
            fake_weights,
            real_labels,
            fake_labels,
            real_condition,
            fake_condition,
        )

    def train_ops(self, real_inputs: Tensor, labels: Tensor | None = None) -> float:
        """Update the generator and the navigator."""
        step, navigator = self.train_step, set(self.ct.parameters())
        assert step.trainer is not None
        for _ in range(step.trainer.schedule.updates.count(GENERATOR) if self.ct.spec.paper else 1):
            value, gradients = step.compute_gradients(GENERATOR, real_inputs, labels)
            apply_gradient_step(
                self._optimizer, [(p, g) for p, g in gradients if p not in navigator]
            )
            navigator_gradients = [(p, g) for p, g in gradients if p in navigator and g is not None]
            if navigator_gradients and self.optimizer_navigator:
                apply_gradient_step(self.optimizer_navigator, navigator_gradients)
            for average in self._averages:
                average.update_parameters(step.generator)
        return value

    def _wrap_critic(self, net: Any, frozen: bool) -> CosineCritic | None:
        return wrap_critic(net, self.layers, self.ct.get_layers(self.layers), frozen)

    def _set_critic(self, critic: CosineCritic | None) -> None:
        previous = self.train_step.game
        game = CTGame(
            critic,
            self.ct,
            encoder=previous.encoder,
            augment=previous.augment,
            condition="second" if critic is not None and takes_labels(critic.net) else "never",
        )
        game.config, game.trains_critic = self._config, previous.trains_critic
        game.heads = previous.heads
        game.is_critic_external = True  # until a critic loss of this package binds to the game
        self.train_step.game = game

    def bind(self, trainer: PatchedTrainer) -> None:
        step, generator = self.train_step, binding.get_model(trainer, self, "generator")
        if self._decay and generator is not step.generator:
            update = _WarmupAverage(self._decay)
            self._averages = [AveragedModel(generator, None, None, update, True).eval()]
        step.generator, step.trainer = generator, trainer
        self._optimizer = binding.get_optimizer(trainer, self, "generator", generator)
        self._bind_navigator(trainer)
        if self._uses_discriminator:
            self._bind_discriminator(trainer)
        step.game.ct = self.ct
        step.game.to(trainer.device)
        check_layers_argument(self.layers, step.game.critic is not None, is_wrapped=False)
        trainer.uses_paper_schedule |= self.ct.spec.paper and step.game.learns

    def _bind_discriminator(self, trainer: PatchedTrainer) -> None:
        discriminator = binding.get_model(trainer, self, "discriminator")
        if discriminator is None:
            parts = [*trainer.losses.values(), *(getattr(trainer, n) for n in trainer.model_names)]
            if any(isinstance(part, DiscriminatorLoss | Discriminator) for part in parts):
                raise ValueError(
                    f"None of the models {trainer.model_names} is named 'discriminator'. Name the "
                    "critic with set_arg_map({'discriminator': name}), or pass critic=False."
                )
        elif discriminator is not self.train_step.discriminator:
            is_frozen = not get_trainable_parameters(discriminator)
            if not is_frozen:
                binding.check_critic_is_trained(trainer, discriminator)
            self._set_critic(self._wrap_critic(discriminator, is_frozen))
            self.train_step.discriminator = discriminator

    def _bind_navigator(self, trainer: PatchedTrainer) -> None:
        if (navigator := binding.get_model(trainer, self, "navigator")) is not None:
            if self._has_navigator_argument:
                raise ValueError("Pass the navigator once: in the models dict, or to the loss.")
            spec = self.ct.spec
            self.ct = CTLoss(
                spec.rho, self.ct.cost, navigator, spec.debias, paper=spec.paper, game=spec.game
            )
            self.optimizer_navigator = binding.get_optimizer(trainer, self, "navigator", navigator)
            self._owns_navigator = False
        self.ct.to(trainer.device)
        if self.optimizer_navigator is None and (parameters := get_trainable_parameters(self.ct)):
            self.optimizer_navigator = binding.clone_optimizer(
                self._optimizer, parameters, self._optimizer_config
            )

    def get_frozen_network(self) -> nn.Module | None:
        return None if self.train_step.game.trains_critic else self.train_step.discriminator

    def get_statistics(self) -> StatisticsLog:
        return self.train_step.log

    def get_average(self, generator: nn.Module) -> nn.Module | None:
        return self.averaged_generator if generator is self.train_step.generator else None

    def get_training_state(self) -> dict[str, Any]:
        """The spec is stored as a record only, and is not restored."""
        optimizer = self.optimizer_navigator if self._owns_navigator else None
        return {
            "spec": self.ct.spec.to_dict(),
            "optimizer": optimizer and optimizer.state_dict(),
            "statistics": self.train_step.log.sums,
            "critic_frozen": not self.train_step.game.trains_critic,
            "heads": dict(self.train_step.game.heads.state_dict()),
            "average": self._averages[0].state_dict() if self._averages else None,
        }

    def set_training_state(self, state: dict[str, Any]) -> None:
        if self._owns_navigator and self.optimizer_navigator and state["optimizer"]:
            self.optimizer_navigator.load_state_dict(state["optimizer"])
        self.train_step.log = StatisticsLog(state["statistics"])
        self.freeze_critic(state["critic_frozen"])
        self.train_step.game.heads.load_state_dict(state["heads"])
        for average in self._averages:  # without a stored average, it restarts
            restarted = average.state_dict() | {"n_averaged": average.n_averaged * 0}
            average.load_state_dict(state["average"] or restarted)


class _WarmupAverage:
    """An exponential moving average with a lower decay at first, to forget the initialisation."""

    def __init__(self, decay: float) -> None:
        self.decay = decay

    def __call__(self, averaged: Any, current: Any, count: Any) -> None:
        decay = min(self.decay, (1 + int(count)) / (10 + int(count)))
        get_ema_multi_avg_fn(decay)(averaged, current, count)
