"""The CT loss as a torch module."""

import torch
from torch import Tensor, nn

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.backends.ops import Arrays, Ops
from ct_plugins.backends.torch import TORCH
from ct_plugins.backends.torch_internals import is_transforming
from ct_plugins.config.spec import CTSpec, GameSpec
from ct_plugins.critic.inference import Layers
from ct_plugins.loss import MAX_SINGLETON_BATCH_COUNT, SINGLETON_ERROR, CostLike, Interface
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.objective.navigators import (
    BoundNavigator,
    NavigatorLike,
    create_holder,
    resolve_navigator,
)
from ct_plugins.training import range_checks

from .critic import CosineCritic, wrap_critic
from .internals import LossModule, assert_on_device
from .navigators import NAVIGATOR_CLASSES, Navigator


class CTLoss(Interface, LossModule):
    """The conditional transport loss between (N, ...) real and (M, ...) generated samples.

    CT = rho * forward cost + (1 - rho) * backward cost, debiased by default. `parameters()` are
    the navigator's: minimise the loss over them and the generator's. The critic follows `.to()`,
    but is not among `parameters()`, because it must never minimise the loss.

    Args:
        rho: From 0, which seeks modes, to 1, which covers them.
        cost: "cosine", "euclidean", "sqeuclidean", a registered name, or a function from (N, D)
            and (M, D) points to (N, M). None is cosine on a critic's unit features, and otherwise
            Euclidean on standardised points.
        navigator: A navigator, a registered name, or a module or function shaped like a cost.
            None is `ScaledNavigator()`.
        debias: Whether to train on the debiased objective instead of the published estimator.
            None is `not paper`.
        critic: A network or a `CosineCritic`. A call compares an encoder's feature sets; `terms`,
            `estimate` and `plans` compare unit features.
        layers: The `CosineCritic` argument, for a bare network.
        batch_dims: The number of leading axes that index separate problems.
        global_batch: Whether, under `torch.distributed`, to compare the batches of all processes
            together. Every process must then make the call.
        paper: Whether to use the published method; see `CTLoss.paper`.
        game: The weights and options of the terms that a critic brings.

    >>> import torch
    >>> fake = torch.zeros(8, 2, requires_grad=True)
    >>> CTLoss(rho=0.5)(torch.randn(16, 2), fake).backward()
    >>> fake.grad.shape
    torch.Size([8, 2])
    """

    ops: Ops = TORCH
    critic: CosineCritic | None
    navigator: Navigator

    def __init__(
        self,
        rho: float = 0.5,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: nn.Module | None = None,
        *,
        layers: Layers = None,
        batch_dims: int = 0,
        global_batch: bool = True,
        paper: bool = False,
        game: GameSpec | None = None,
    ) -> None:
        super().__init__()
        holder = resolve_navigator(NAVIGATOR_CLASSES, navigator, paper)
        self.configure(rho, cost, holder, debias, paper, game)
        self.batch_dims, self.global_batch = batch_dims, global_batch
        self.attach("critic", wrap_critic(critic, layers, self.get_layers(layers)))
        self._is_first_call = True
        self._is_synchronized, self._singleton_count = False, torch.zeros((), dtype=torch.int64)

    @classmethod
    def paper(
        cls,
        rho: float = 0.5,
        *,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: nn.Module | None = None,
        layers: Layers = None,
        batch_dims: int = 0,
        global_batch: bool = True,
        game: GameSpec | None = None,
    ) -> "CTLoss":
        """The published method: `PairNavigator`, its cost, and no debiasing."""
        return cls(
            rho,
            cost,
            navigator,
            debias,
            critic,
            layers=layers,
            batch_dims=batch_dims,
            global_batch=global_batch,
            paper=True,
            game=game,
        )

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
        """Return the training objective, a scalar. See `ct_plugins.Interface` for the arguments."""
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        critic = self.critic
        run_critic = None if critic is None else critic.run
        if not torch.compiler.is_compiling() and self._is_first_call:
            self._is_first_call = False  # later calls do not synchronise with the device
            if range_checks.is_uint8_image(real, self.batch_dims):
                range_checks.check_pixel_range(self.ops, real, fake)
        return self.compute_value(real, fake, metadata, run_critic, channel_axis=1)

    @classmethod
    def create_navigator(cls, spec: CTSpec, weights: Arrays) -> Navigator:
        navigator = create_holder(NAVIGATOR_CLASSES, spec.navigator_options)
        if weights:
            navigator.assign(weights)
        return navigator

    def bind_navigator(self, points: Tensor, is_collective: bool) -> BoundNavigator:
        navigator = self.navigator.bind(points)
        is_distributed = is_collective and self.global_batch and distributed.get_world_size() > 1
        if is_distributed and not self._is_synchronized:
            distributed.broadcast(navigator.parameters.values())
            self._is_synchronized = True
        return navigator

    def count_singleton_batch(self, is_singleton: Tensor | bool) -> None:
        """Under torch.compile or on an accelerator, count on the device and assert there."""
        is_readable = not torch.compiler.is_compiling() and getattr(is_singleton, "is_cpu", True)
        if is_readable or is_singleton is False or is_transforming():
            super().count_singleton_batch(is_singleton)
            return
        count = self._singleton_count
        count = (count.to(is_singleton.device) if isinstance(is_singleton, Tensor) else count) + 1
        self._singleton_count = count * is_singleton
        assert_on_device(self._singleton_count < MAX_SINGLETON_BATCH_COUNT, SINGLETON_ERROR)

    def get_attached_modules(self) -> list[object]:
        return [self.critic, self.cost]

    def extra_repr(self) -> str:
        return str(self.spec)
