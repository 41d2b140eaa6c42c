"""Computing a `CTGame`'s gradients on a trainer's networks."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchgan.models import Generator

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.backends.torch import TORCH
from ct_plugins.config.training import CRITIC, GENERATOR
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.training import range_checks
from ct_plugins.training.schedule import count_fakes_per_sample, create_metadata
from ct_plugins.training.statistics import StatisticsLog

from ..critic.state import discard_updates
from ..game import CTGame
from .networks import (
    Gradients,
    get_trainable_parameters,
    sample_generator_inputs,
    takes_labels,
)
from .patches.trainer import PatchedTrainer


class _FakeBatch(NamedTuple):
    real: Tensor
    fake: Tensor
    metadata: SampleMetadata


@dataclass
class TrainStep:
    """The state that a generator's loss shares with its critic's loss."""

    game: CTGame
    generator: Generator = None
    discriminator: nn.Module | None = None  # the critic's network, if it is the trainer's
    trainer: PatchedTrainer | None = None
    log: StatisticsLog = field(default_factory=StatisticsLog)
    _shared_batch: _FakeBatch | None = None  # from the critic's update, for the generator's
    _is_range_checked: bool = False

    def __getstate__(self) -> dict[str, object]:
        """A copy belongs to no trainer until one is built with it."""
        return vars(self) | {"trainer": None, "_shared_batch": None}

    def compute_gradients(
        self, player: str, real: Tensor, labels: Tensor | None
    ) -> tuple[float, Gradients]:
        """Return a player's loss on this batch, and its gradients."""
        assert self.trainer is not None
        game, batch, self._shared_batch = self.game, self._shared_batch, None
        if player == GENERATOR:
            if batch is None or batch.real is not real:
                batch = self._generate(real, labels)
            parameters = get_trainable_parameters(self.generator) + get_trainable_parameters(game)
            loss = game.generator_loss(real, batch.fake, *batch.metadata)
            gradients = _differentiate(loss, parameters)
            if all(gradient is None for gradient in gradients):
                raise ValueError(
                    "CT gives the generator no gradient: it is frozen, or the critic detaches its "
                    "input. Name hidden layers that depend on the samples with layers=[...]."
                )
        else:
            if self.trainer.schedule.shares_fakes and GENERATOR in self.trainer.get_due_players():
                batch = self._shared_batch = self._generate(real, labels)
            else:
                with torch.no_grad(), discard_updates(list(self.generator.modules())):
                    batch = self._generate(real, labels)
            parameters = get_trainable_parameters(self.discriminator)
            loss = game.critic_loss(real, batch.fake, *batch.metadata)
            gradients = _differentiate(loss, parameters)

        statistics = game.critic_statistics if player == CRITIC else game.generator_statistics
        value, *values = torch.stack([loss.detach(), *statistics.values()]).tolist()
        if not math.isfinite(value):
            raise FloatingPointError(
                f"The {player}'s loss is {value}, so no step was taken. Check the data and the "
                "networks' outputs for NaN or infinity, and lower the learning rate."
            )
        self.log.record(dict(zip(statistics, values, strict=True)))
        return value, list(zip(parameters, gradients, strict=True))

    def _generate(self, real: Tensor, labels: Tensor | None) -> _FakeBatch:
        generator, critic_takes_labels = self.generator, takes_labels(self.discriminator)
        if not isinstance(real, Tensor):
            raise TypeError(
                f"Expected a tensor or (tensor, labels) batch. Received: {type(real).__name__}."
            )
        if labels is None and (
            getattr(generator, "label_type", None) == "required" or critic_takes_labels
        ):
            raise ValueError("These models need labels. The loader must yield (data, labels).")
        if not (takes_labels(generator) or critic_takes_labels):
            labels = None
        class_count = getattr(generator, "num_classes", None)
        batch_size = len(real) if distributed.get_world_size() == 1 else None
        count = count_fakes_per_sample(
            self.game.ct.spec.debias, labels is not None, class_count, self.game.learns, batch_size
        )
        if (
            labels is None
            or class_count is not None
            or (not labels.is_floating_point() and labels[0].numel() == 1)
        ):
            metadata = create_metadata(TORCH, count, labels=labels)
            fake_labels = metadata.fake_labels
        else:
            metadata = create_metadata(TORCH, count, condition=labels)
            fake_labels = metadata.fake_condition
        inputs = sample_generator_inputs(
            generator, count * len(real), real.device, fake_labels, is_sharded=True
        )
        if not self._is_range_checked:
            self._check_range(real, inputs)
        return _FakeBatch(real, generator(*inputs), metadata)

    def _check_range(self, real: Tensor, inputs: list[Tensor]) -> None:
        if range_checks.exceeds_range(TORCH, real.abs()):
            modes = [(module, module.training) for module in self.generator.modules()]
            with torch.no_grad(), discard_updates(list(self.generator.modules())):
                output = self.generator.eval()(range_checks.PROBE_SCALE * inputs[0], *inputs[1:])
            for module, training in modes:
                module.training = training
            if range_checks.is_bounded(TORCH, output):
                raise ValueError(range_checks.RANGE_ERROR)
        self._is_range_checked = True


def _differentiate(loss: Tensor, parameters: list[Tensor]) -> list[Tensor | None]:
    if not (loss.requires_grad and parameters):
        return [None] * len(parameters)
    with torch.autocast(loss.device.type, enabled=False):  # CT's backward pass needs float32
        return list(torch.autograd.grad(loss, parameters, allow_unused=True))
