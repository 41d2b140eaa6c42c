"""What an adapter passes to `compute_loss`."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..backends.ops import Array, Ops
from ..config.spec import CTSpec
from ..config.training import DEFAULT_TRAINING_CONFIG, TrainingConfig
from ..critic.heads import HeadStore
from ..critic.output import CriticOutput, CriticRequest
from ..kernels.records import Loss
from ..objective.batch import Batch
from ..objective.metadata import SampleMetadata
from ..objective.objective import Objective
from .resolution import CriticRole

# run_critic(samples, labels, condition, request)
CriticRunner = Callable[[Array, Array, Array, CriticRequest], CriticOutput]


class TransportLoss(Protocol):
    """The part of `ct_plugins.Interface` that the loss terms use."""

    ops: Ops
    spec: CTSpec
    global_batch: bool

    def create_objective(self, batch: Batch, is_collective: bool = True) -> Objective: ...
    def check_pairs(self, batch: Batch) -> None: ...
    def compute_batch_loss(self, batch: Batch) -> Loss: ...
    def compute_draw_loss(self, real: Array, fake: Array, metadata: SampleMetadata) -> Loss: ...


class Game(NamedTuple):
    """The networks and settings of one training setup.

    Attributes:
        loss: The user's CT loss, with its spec and navigator.
        channel_axis: The axis of a sample's channels: 1 or -1.
        role: The critic's role, or None without a critic. Its outputs set `has_scores` and
            `has_features`.
        run_critic, run_encoder: Run the critic, and a frozen encoder beside it.
        heads: The state of the heads on a frozen encoder's maps. None omits their terms.
        augment: A random, differentiable transformation of the networks' input, or of the
            samples if there is no network.
        sample_noise: Draws standard normal noise shaped like its argument.
        is_training: False disables the instance noise and all updates of the critic's state.
        trains_heads: Whether the generator's loss updates the heads, if `is_training`.
        same_size: Whether there is one fake for each real sample, for dynamic batch sizes.
        draw_count: If not 0, each real sample is compared with so many consecutive fakes only.
        compute_reconstruction, compute_gradient_penalty: The terms that need the framework.
    """

    loss: TransportLoss
    channel_axis: int
    config: TrainingConfig = DEFAULT_TRAINING_CONFIG
    role: CriticRole | None = None
    run_critic: CriticRunner | None = None
    run_encoder: CriticRunner | None = None
    heads: HeadStore | None = None
    augment: Callable[[Array], Array] | None = None
    sample_noise: Callable[[Array], Array] | None = None
    is_training: bool = True
    trains_heads: bool = True
    same_size: bool = False
    draw_count: int = 0
    compute_reconstruction: Callable[[], Array] | None = None
    compute_gradient_penalty: Callable[[], Array] | None = None
