"""The generator's and the critic's loss for any PyTorch loop."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ct_plugins.backends.torch_internals import is_transforming
from ct_plugins.config.spec import GameSpec
from ct_plugins.config.training import CRITIC, DEFAULT_TRAINING_CONFIG, GENERATOR
from ct_plugins.critic.conditions import ConditionMode
from ct_plugins.critic.inference import Layers
from ct_plugins.critic.output import CriticOutput
from ct_plugins.loss import CostLike, check_no_loss_settings
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.objective.navigators import NavigatorLike
from ct_plugins.training import range_checks
from ct_plugins.training.description import format_setup
from ct_plugins.training.game import Game
from ct_plugins.training.resolution import CriticRole
from ct_plugins.training.step import Setup, compute_loss

from .critic import CosineCritic, CriticGroup, wrap_critic
from .critic.heads import Heads
from .internals import LossModule
from .loss import CTLoss

Critics = nn.Module | Sequence[nn.Module] | None


class CTGame(LossModule):
    """The generator's and the critic's loss, in place of a GAN's. `describe()` lists the terms.

    `parameters()` are the navigator's, for the generator's optimizer. The critic follows `.to()`,
    but is not among `parameters()` or in `state_dict()`. With a frozen encoder, `generator_loss`
    also trains small heads on its maps, whose state is in `state_dict()`.

    Args:
        critic: A discriminator, a frozen encoder, a `CosineCritic`, a list of those, or None for
            raw samples. It may return a `CriticOutput`.
        rho: From 0, which seeks modes, to 1, which covers them; or a `CTLoss` with all settings.
        layers: Which of the critic's features to read; see `CosineCritic`.
        encoder: A frozen encoder whose feature sets are compared too.
        augment: A random, differentiable transformation of a batch. It gets the real and the fake
            samples in one call, for the critic and the encoder. With neither, CT compares them.
        condition: How the critic takes labels or a condition: as its "first" or "second" argument,
            as extra "channels", or "never". None infers that from its signature.
        cost, navigator, debias, global_batch, paper, game: As in `CTLoss`.

    >>> critic = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
    >>> game, fake = CTGame(critic), torch.randn(16, 2, requires_grad=True)
    >>> game(torch.randn(16, 2), fake).backward()
    >>> fake.grad.shape, critic[0].weight.grad.shape
    (torch.Size([16, 2]), torch.Size([8, 2]))
    """

    critics: CriticGroup | None
    encoder: CosineCritic | None

    def __init__(
        self,
        critic: Critics = None,
        rho: float | CTLoss = 0.5,
        *,
        layers: Layers = None,
        encoder: nn.Module | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        condition: ConditionMode | None = None,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        global_batch: bool = True,
        paper: bool = False,
        game: GameSpec | None = None,
    ) -> None:
        super().__init__()
        if isinstance(rho, CTLoss):
            check_no_loss_settings(
                cost=cost,
                navigator=navigator,
                debias=debias,
                global_batch=global_batch,
                paper=paper,
                game=game,
            )
            if rho.batch_dims or rho.critic is not None:
                raise ValueError("A game's CTLoss takes no batch_dims= or critic=. Omit them.")
            self.ct = rho
        else:
            self.ct = CTLoss(
                rho, cost, navigator, debias, global_batch=global_batch, paper=paper, game=game
            )
        self.attach(
            "critics", CriticGroup.create(critic, layers, self.ct.get_layers(layers), condition)
        )
        self.attach("encoder", wrap_critic(encoder, None, None, frozen=True))
        self.heads = Heads()
        self.augment, self.config = augment, DEFAULT_TRAINING_CONFIG
        self.trains_critic, self.is_critic_external = True, False
        self.generator_statistics: dict[str, Tensor] = {}
        self.critic_statistics: dict[str, Tensor] = {}
        self._setup: Setup | None = None

    @classmethod
    def paper(
        cls,
        critic: Critics = None,
        rho: float = 0.5,
        *,
        layers: Layers = None,
        encoder: nn.Module | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        condition: ConditionMode | None = None,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        global_batch: bool = True,
        game: GameSpec | None = None,
    ) -> "CTGame":
        """The published method: the critic maximises the published estimator."""
        return cls(
            critic,
            rho,
            layers=layers,
            encoder=encoder,
            augment=augment,
            condition=condition,
            cost=cost,
            navigator=navigator,
            debias=debias,
            global_batch=global_batch,
            paper=True,
            game=game,
        )

    @property
    def critic(self) -> nn.Module | None:
        """The `CosineCritic`, or a `ModuleList` of them for several critics."""
        return None if self.critics is None else self.critics.module

    @property
    def statistics(self) -> dict[str, Tensor]:
        """Both players' latest named scalars, as tensors without gradients."""
        return self.generator_statistics | self.critic_statistics

    @property
    def learns(self) -> bool:
        """Whether `critic_loss` trains the critic."""
        return self.critics is not None and self.critics.is_trainable and self.trains_critic

    def critic_loss(
        self,
        real: Tensor,
        fake: Tensor,
        real_weights: Tensor | None = None,
        fake_weights: Tensor | None = None,
        real_labels: Tensor | None = None,
        fake_labels: Tensor | None = None,
        real_condition: Tensor | None = None,
        fake_condition: Tensor | None = None,
        *,
        real_output: CriticOutput | None = None,
        fake_output: CriticOutput | None = None,
    ) -> Tensor:
        """Return the scalar that the critic minimises; 0 if there is no critic to train.

        The arguments are those of `generator_loss`. `fake` is detached. A precomputed
        `fake_output` must come from a detached batch.
        """
        if not (self._has_critic_step() or (self.critics is None and (real_output or fake_output))):
            return torch.zeros((), device=fake.device, requires_grad=True)
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        return self._compute_loss(CRITIC, real, fake, metadata, real_output, fake_output)

    def generator_loss(
        self,
        real: Tensor,
        fake: Tensor,
        real_weights: Tensor | None = None,
        fake_weights: Tensor | None = None,
        real_labels: Tensor | None = None,
        fake_labels: Tensor | None = None,
        real_condition: Tensor | None = None,
        fake_condition: Tensor | None = None,
        *,
        real_output: CriticOutput | None = None,
        fake_output: CriticOutput | None = None,
    ) -> Tensor:
        """Return the scalar that the generator and `parameters()` minimise.

        Args:
            real, fake: (N, ...) and (M, ...) samples.
            real_weights, ..., fake_condition: See `ct_plugins.Interface`.
            real_output, fake_output: The critic's outputs, if the loop has computed them. The game
                then does not run the critic. Otherwise no gradient reaches the critic.
        """
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        return self._compute_loss(GENERATOR, real, fake, metadata, real_output, fake_output)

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
        """Return the sum of both losses. `backward` gives each player the gradient of its own."""
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        loss = self.generator_loss(real, fake, *metadata)
        return loss + self.critic_loss(real, fake, *metadata) if self._has_critic_step() else loss

    def describe(self) -> str:
        """Return the mode, the critic's scores and features, and each player's weighted terms.

        They depend on the data and on the critic's outputs, so they are those of the latest call.
        """
        return format_setup(self._create_game(is_precomputed=False), self._setup)

    def get_attached_modules(self) -> list[object]:
        return [self.critic, self.encoder]

    def _has_critic_step(self) -> bool:
        if self.critics is not None:
            self.critics.check_still_frozen()
        return self.learns

    def _create_game(self, is_precomputed: bool) -> Game:
        critics, encoder, role = self.critics, self.encoder, None
        if critics is not None or is_precomputed:
            is_trainable = self.learns or critics is None
            role = CriticRole(is_trainable, self.is_critic_external, is_precomputed=is_precomputed)
        has_encoder = encoder is not None or (critics is not None and not critics.is_trainable)
        return Game(
            self.ct,
            channel_axis=1,
            config=self.config,
            role=role,
            run_critic=None if critics is None else critics.run,
            run_encoder=None if encoder is None else encoder.run,
            heads=self.heads if has_encoder else None,
            augment=self.augment,
            sample_noise=_sample_noise,
            is_training=self.training,
            trains_heads=torch.is_grad_enabled() and not is_transforming(),
        )

    def _compute_loss(
        self,
        player: str,
        real: Tensor,
        fake: Tensor,
        metadata: SampleMetadata,
        real_output: CriticOutput | None,
        fake_output: CriticOutput | None,
    ) -> Tensor:
        # Only the first call reads values, so later steps do not synchronise with the device.
        is_first_call = not torch.compiler.is_compiling() and self._setup is None
        if is_first_call and real.ndim > 2 and not fake.is_meta:
            range_checks.check_pixel_range(self.ct.ops, real, fake)
        is_precomputed = real_output is not None or fake_output is not None
        outputs = (real_output, fake_output) if is_precomputed else None
        game = self._create_game(is_precomputed)
        loss, statistics, self._setup = compute_loss(game, player, real, fake, metadata, outputs)  # type: ignore[arg-type]
        setattr(self, f"{player}_statistics", {name: x.detach() for name, x in statistics.items()})
        return loss


def _sample_noise(like: Tensor) -> Tensor:
    """`randn_like` is several times slower in the channels-last memory format."""
    return torch.randn(like.shape, dtype=like.dtype, device=like.device)
