"""The interface between a patched trainer and the losses of this package."""

from typing import Any

from torch import nn
from torchgan.trainer import BaseTrainer

from ct_plugins.training.statistics import StatisticsLog


class TrainerLoss:
    """A loss that a patched trainer binds, orders, logs and checkpoints."""

    def bind(self, trainer: BaseTrainer) -> None:
        """Find this loss's networks and optimizers, and validate the list of losses."""

    def get_order(self, updates: tuple[str, ...]) -> int:
        """Return -1 to run before the other losses, 1 to run after them, or 0."""
        return 0

    def get_frozen_network(self) -> nn.Module | None:
        """Return the discriminator whose losses must be skipped, if any."""
        return None

    def get_statistics(self) -> StatisticsLog | None:
        return None

    def get_average(self, generator: nn.Module) -> nn.Module | None:
        """Return the moving average of `generator`, if this loss keeps one."""
        return None

    def get_training_state(self) -> dict[str, Any] | None:
        """Return the state that `state_dict` lacks, as tensors and built-in values."""
        return None

    def set_training_state(self, state: dict[str, Any]) -> None: ...
