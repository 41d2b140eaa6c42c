"""CycleGAN between edge maps and photos of CIFAR-10: batch size 1, least squares, image pool."""

import random

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from .project import (
    GameFactory,
    Project,
    Residual,
    apply_gradient_step,
    create_adam,
    create_patch_discriminator,
    initialize_weights,
)


def detect_edges(images: Tensor) -> Tensor:
    vertical, horizontal = torch.gradient(images.mean(1, keepdim=True), dim=(2, 3))
    return (4 * torch.hypot(vertical, horizontal) - 1).clamp(max=1)


def create_translator(inputs: int, outputs: int) -> nn.Module:
    def create_block(layer: nn.Module) -> list[nn.Module]:
        return [layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU(True)]

    layers = create_block(nn.Conv2d(inputs, 8, 5, 1, 2, padding_mode="reflect"))
    layers += create_block(nn.Conv2d(8, 16, 3, 2, 1)) + create_block(nn.Conv2d(16, 32, 3, 2, 1))
    for _ in range(2):
        first, second = (create_block(nn.Conv2d(32, 32, 3, 1, 1)) for _ in range(2))
        layers.append(Residual(*first, *second[:2]))
    for width in (32, 16):
        layers += create_block(nn.ConvTranspose2d(width, width // 2, 3, 2, 1, 1))
    layers += [nn.Conv2d(8, outputs, 5, 1, 2, padding_mode="reflect"), nn.Tanh()]
    return initialize_weights(nn.Sequential(*layers))


class ImagePool:
    """Returns the new image or, with probability 0.5, one of 50 earlier images."""

    def __init__(self) -> None:
        self.images: list[Tensor] = []

    def query(self, image: Tensor) -> Tensor:
        if len(self.images) < 50:
            self.images.append(image)
        elif random.random() < 0.5:
            index = random.randrange(50)
            self.images[index], image = image, self.images[index]
        return image


class CycleGAN(Project):
    def __init__(self, data: str, create_game: GameFactory) -> None:
        self.data, self.pools = data, (ImagePool(), ImagePool())
        self.to_photo, self.to_edges = create_translator(1, 3), create_translator(3, 1)
        self.critics = [create_patch_discriminator(n, nn.InstanceNorm2d) for n in (3, 1)]
        self.optimizers = create_adam(*self.critics), create_adam(self.to_photo, self.to_edges)
        self.game = create_game and [create_game(critic) for critic in self.critics]

    def train_step(self) -> None:
        photo, edges = self.sample_batch(1)[0], detect_edges(self.sample_batch(1)[0])
        reals, fakes = (photo, edges), (self.to_photo(edges), self.to_edges(photo))
        loss = 10 * l1_loss(self.to_edges(fakes[0]), edges)
        loss = loss + 10 * l1_loss(self.to_photo(fakes[1]), photo)
        for i, critic in enumerate(self.critics):
            if self.game:
                loss = loss + self.game[i].generator_loss(reals[i], fakes[i])
            else:
                loss = loss + (critic(fakes[i]) - 1).square().mean()
        apply_gradient_step(self.optimizers[1], loss)

        loss = 0
        for i, critic in enumerate(self.critics):
            fake = self.pools[i].query(fakes[i].detach())
            if self.game:
                loss = loss + self.game[i].critic_loss(reals[i], fake)
            else:
                loss = loss + ((critic(reals[i]) - 1).square() + critic(fake).square()).mean()
        apply_gradient_step(self.optimizers[0], 0.5 * loss)

    def generate(self) -> tuple[Tensor, Tensor]:
        """The reconstruction error is that of the cycle from edges to edges."""
        edges = detect_edges(self.get_evaluation_inputs())
        fake = self.to_photo(edges)
        return fake, l1_loss(self.to_edges(fake), edges)
