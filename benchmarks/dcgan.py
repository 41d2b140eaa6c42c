"""TorchGAN's stock DCGAN in its own trainer, for the speed table."""

import os
import tempfile

import torch
from torch import Tensor

os.environ["TENSORBOARD_LOGGING"] = os.environ["CONSOLE_LOGGING"] = "0"

from torchgan import losses
from torchgan.models import DCGANDiscriminator, DCGANGenerator
from torchgan.trainer import Trainer

from torchgan_ct import CTDiscriminatorLoss, CTGeneratorLoss

LOSSES = {
    "CT game": lambda: [CTGeneratorLoss(), CTDiscriminatorLoss()],
    "non-saturating": lambda: [losses.MinimaxGeneratorLoss(), losses.MinimaxDiscriminatorLoss()],
}


def create_trainer(loss: str, width: int, device: str) -> Trainer:
    adam = {"name": torch.optim.Adam, "args": {"lr": 1e-4, "betas": (0.5, 0.999)}}
    shared = {"args": {"step_channels": width}, "optimizer": adam}
    models = {
        "generator": {"name": DCGANGenerator} | shared,
        "discriminator": {"name": DCGANDiscriminator} | shared,
    }
    unused = tempfile.gettempdir()  # nothing is saved
    paths = {"checkpoints": f"{unused}/gan", "recon": unused}
    return Trainer(models, LOSSES[loss](), device=torch.device(device), **paths)


def run_iteration(trainer: Trainer, batch: Tensor) -> None:
    """Run the body of `Trainer.train` once."""
    trainer.real_inputs, trainer.batch_size = batch, len(batch)
    for name, amount in zip(trainer.loss_information, trainer.train_iter(), strict=True):
        trainer.loss_information[name] += amount
    trainer.logger.run_mid_epoch(trainer)
