"""Visualisers that replace TorchGAN's of the same names."""

import torch
from torch import nn
from torchgan import logging
from torchgan.models import Generator, InfoGANGenerator
from torchgan.trainer import BaseTrainer
from torchvision.utils import make_grid

from ct_plugins.backends import torch_distributed as distributed

from ..networks import sample_generator_inputs
from .protocol import TrainerLoss


def select_generator(losses: dict[str, nn.Module], generator: nn.Module) -> nn.Module:
    """Return the moving average of `generator` if a loss keeps one, and else `generator`."""
    averages = (x.get_average(generator) for x in losses.values() if isinstance(x, TrainerLoss))
    return next((average for average in averages if average is not None), generator)


class LossVisualize(logging.LossVisualize):
    """Adds the game's statistics, and allows for losses that have not run."""

    def __init__(self, stock: logging.Visualize, losses: dict[str, nn.Module]) -> None:
        self.__dict__.update(vars(stock))
        self.logs: dict[str, list[float]] = {name: stock.logs.get(name, []) for name in losses}

    def __call__(self, trainer: BaseTrainer, **locks: bool) -> None:
        counts = trainer.loss_information
        running = {
            f"Running {role.title()} Loss": counts[f"{role}_losses"]
            / max(counts[f"{role}_iters"], 1)
            for role in ("discriminator", "generator")
        }
        self.statistics = trainer.get_statistics()
        logs, self.logs = self.logs, {name: log for name, log in self.logs.items() if log}
        try:
            logging.Visualize.__call__(self, running, **locks)
        finally:
            self.logs = logs

    def log_console(self, running_losses: dict[str, float]) -> None:
        super().log_console(running_losses)
        for name, log in self.statistics.items():
            for statistic, means in log.compute_means().items():
                print(f"{name} {statistic.replace('_', ' ')} : {means[-1]}")

    def log_tensorboard(self, running_losses: dict[str, float]) -> None:
        super().log_tensorboard(running_losses)
        for name, log in self.statistics.items():
            for statistic, value in log.latest.items():
                self.writer.add_scalar(f"{name}/{statistic}", value, self.step)


class ImageVisualize(logging.ImageVisualize):
    """Draws a grid for each generator of grey or colour images, and skips the others."""

    def __init__(self, stock: logging.Visualize, trainer: BaseTrainer) -> None:
        self.__dict__.update(vars(stock))
        models = {name: getattr(trainer, name) for name in trainer.model_names}
        self.generators = {k: v for k, v in models.items() if isinstance(v, Generator)}
        for i, generator in enumerate(self.generators.values()):
            noise = self.test_noise[i]
            if isinstance(noise, torch.Tensor):
                self.test_noise[i] = [noise]
            elif isinstance(generator, InfoGANGenerator) and noise[1].shape[1] != generator.dim_dis:
                # The stock sampler sizes the discrete code by the continuous one.
                self.test_noise[i] = sample_generator_inputs(
                    generator, len(noise[0]), noise[0].device, None
                )

    @torch.no_grad()
    def __call__(self, trainer: BaseTrainer, **locks: bool) -> None:
        for (name, generator), noise in zip(self.generators.items(), self.test_noise, strict=True):
            samples = select_generator(trainer.losses, generator)(*noise)
            is_image = isinstance(samples, torch.Tensor) and samples.ndim == 4
            if is_image and samples.shape[1] in (1, 3) and distributed.get_rank() == 0:
                self.step = trainer.completed_epoch_count + 1
                grid = make_grid(samples, self.nrow, normalize=True, value_range=(-1, 1))
                logging.Visualize.__call__(self, trainer, grid, name, **locks)
