"""The interface of a project, and the parts that several projects use."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ..evaluation import load_images, score_images

SAMPLE_COUNT = 1000
GameFactory = Callable[..., Any] | None  # `CTGame`, or None for the project's own GAN loss


class Project:
    """A GAN project with its data, networks and optimizers.

    Attributes:
        data: "fashion", or the directory of CIFAR-10.
        preview: Samples from the last `evaluate`, to be saved as an image grid.
    """

    data: str
    preview: Tensor

    def warm_up(self) -> None:
        """Take the steps before the discriminator starts, which are the same for both losses."""

    def train_step(self) -> None:
        """Update the generator once, and the discriminator as often as the project does."""
        raise NotImplementedError

    def generate(self) -> tuple[Tensor, Tensor | None]:
        """Return `SAMPLE_COUNT` images, and their reconstruction error if the project has one."""
        raise NotImplementedError

    @torch.no_grad()
    def evaluate(self, device: str) -> dict[str, float]:
        fake, error = self.generate()
        self.preview = fake[:60]
        scores = score_images(fake, self.data, device)
        return scores if error is None else scores | {"reconstruction error": float(error)}

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        images, labels = load_images(self.data, "train")
        rows = torch.randint(len(images), (batch_size,))
        return images[rows], labels[rows]

    def get_evaluation_inputs(self) -> Tensor:
        """Return test images other than the reference set of the Frechet distance."""
        return load_images(self.data, "test")[0][-SAMPLE_COUNT:]


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """Differentiate `loss` for this optimizer's parameters only, and update them."""
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


def create_adam(*networks: nn.Module, betas: tuple[float, float] = (0.5, 0.999)) -> Any:
    return torch.optim.Adam([p for net in networks for p in net.parameters()], 2e-4, betas)


def initialize_weights(net: nn.Module) -> nn.Module:
    """Draw convolution weights from N(0, 0.02), as DCGAN and its descendants do."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, 0, 0.02)
    return net


def create_patch_discriminator(channel_count: int, normalization: Any) -> nn.Module:
    """A PatchGAN with 6 x 6 scores for a 32 x 32 image."""
    layers = [nn.Conv2d(channel_count, 16, 4, 2, 1), nn.LeakyReLU(0.2, True)]
    for (inputs, outputs), stride in zip(pairwise((16, 32, 64)), (2, 1), strict=True):
        layers += [nn.Conv2d(inputs, outputs, 4, stride, 1), normalization(outputs)]
        layers.append(nn.LeakyReLU(0.2, True))
    return initialize_weights(nn.Sequential(*layers, nn.Conv2d(64, 1, 4, 1, 1)))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
