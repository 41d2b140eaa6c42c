"""Train one generator on the digits under each kind of critic."""

import argparse
import os
from pathlib import Path

os.environ["TENSORBOARD_LOGGING"] = os.environ["CONSOLE_LOGGING"] = "0"

import timm
import torch
from matplotlib.figure import Figure
from torchgan import losses
from torchgan.models import DCGANDiscriminator, DCGANGenerator
from torchgan.trainer import Trainer

from ct_plugins.datasets import digits
from ct_plugins.metrics import QualityMeter
from ct_plugins.plots import image_grid
from torchgan_ct import (
    CosineCritic,
    CTDiscriminatorLoss,
    CTGeneratorLoss,
    MMDDiscriminatorLoss,
    PairNavigator,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
steps = parser.parse_args().steps

CRITICS = {
    "adversarial": lambda: [CTDiscriminatorLoss()],
    "frozen halfway": lambda: [CTDiscriminatorLoss()],
    "GAN": lambda: [losses.MinimaxDiscriminatorLoss()],
    "WGAN-GP": lambda: [losses.WassersteinDiscriminatorLoss(), losses.WassersteinGradientPenalty()],
    "MMD": lambda: [MMDDiscriminatorLoss()],
    "pretrained": list,
}
real = torch.tensor(digits()[0]).movedim(-1, 1)
meter = QualityMeter(real)  # in pixels
adam = {"name": torch.optim.Adam, "args": {"lr": 2e-3, "betas": (0.5, 0.999)}}
G = {"name": DCGANGenerator, "args": {"out_size": 16, "out_channels": 1, "step_channels": 16}}
D = {"name": DCGANDiscriminator, "args": {"in_size": 16, "in_channels": 1, "step_channels": 16}}

figure = Figure((13, 5), layout="constrained")
for method, axes in zip(("published", "default"), figure.subplots(2, len(CRITICS)), strict=True):
    for (kind, critic_losses), ax in zip(CRITICS.items(), axes, strict=True):
        torch.manual_seed(0)
        models, critic = {"generator": G | {"optimizer": adam}}, None
        if kind == "pretrained":
            encoder = timm.create_model("resnet18.a1_in1k", pretrained=True)
            critic = CosineCritic(encoder, "layer2", size=16)
        else:
            models["discriminator"] = D | {"optimizer": adam}
        if method == "published":
            loss = CTGeneratorLoss.paper(critic=critic, navigator=PairNavigator(hidden=(128, 64)))
        else:
            loss = CTGeneratorLoss(critic=critic)
        paths = {"checkpoints": "out/critics/gan", "recon": "out/critics"}
        trainer = Trainer(models, [loss, *critic_losses()], device="cpu", epochs=1, **paths)
        for _ in range(2):
            trainer.train(real[rows] for rows in torch.randint(len(real), (steps // 2, 32)))
            loss.freeze_critic(kind == "frozen halfway")

        fake = trainer.generator(torch.randn(1800, 100)).detach()
        ax.imshow(image_grid(fake[:25], 5))
        ax.set(
            title=f"{method}: {kind}\nFrechet {meter(fake)['frechet']:.1f}", xticks=[], yticks=[]
        )
        ax.title.set_fontsize(10)
figure.savefig(Path("out/critics.png"))
