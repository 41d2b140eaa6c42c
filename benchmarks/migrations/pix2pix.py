"""pix2pix from blurred grey CIFAR-10 to colour: U-Net, cross-entropy, L1 weight 100, Adam(2e-4)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, l1_loss, softplus

from .project import (
    GameFactory,
    Project,
    apply_gradient_step,
    create_adam,
    create_patch_discriminator,
    initialize_weights,
)


def degrade_images(images: Tensor) -> Tensor:
    return interpolate(avg_pool2d(images.mean(1, keepdim=True), 2), scale_factor=2, mode="bilinear")


class UNetLevel(nn.Module):
    """Halves the resolution, runs the inner levels, doubles it, and appends its input."""

    def __init__(self, outer_width: int, width: int, *inner_widths: int) -> None:
        super().__init__()
        down = [nn.LeakyReLU(0.2), nn.Conv2d(outer_width, width, 4, 2, 1)]
        inner = [nn.InstanceNorm2d(width), UNetLevel(width, *inner_widths)] if inner_widths else []
        up = nn.ConvTranspose2d(width * (2 if inner_widths else 1), outer_width, 4, 2, 1)
        self.net = nn.Sequential(*down, *inner, nn.ReLU(), up, nn.InstanceNorm2d(outer_width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.net(x)], 1)


class ConditionalPatchGAN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = create_patch_discriminator(4, nn.InstanceNorm2d)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.net(torch.cat([source, target], 1))


class Pix2Pix(Project):
    def __init__(self, data: str, create_game: GameFactory, batch_size: int) -> None:
        layers = [nn.Conv2d(1, 16, 4, 2, 1), UNetLevel(16, 32, 64, 64), nn.ReLU()]
        layers += [nn.ConvTranspose2d(32, 3, 4, 2, 1), nn.Tanh()]
        self.data, self.batch_size = data, batch_size
        self.generator = initialize_weights(nn.Sequential(*layers))
        self.critic = ConditionalPatchGAN()
        self.optimizers = create_adam(self.critic), create_adam(self.generator)
        self.game = create_game and create_game(self.critic)

    def train_step(self) -> None:
        target = self.sample_batch(self.batch_size)[0]
        fake = self.generator(source := degrade_images(target))
        if self.game:
            loss = self.game.critic_loss(target, fake, real_condition=source, fake_condition=source)
        else:
            real_logits, fake_logits = (self.critic(source, x) for x in (target, fake.detach()))
            loss = (softplus(-real_logits) + softplus(fake_logits)).mean()
        apply_gradient_step(self.optimizers[0], 0.5 * loss)

        if self.game:
            loss = self.game.generator_loss(
                target, fake, real_condition=source, fake_condition=source
            )
        else:
            loss = softplus(-self.critic(source, fake)).mean()
        apply_gradient_step(self.optimizers[1], loss + 100 * l1_loss(fake, target))

    def generate(self) -> tuple[Tensor, Tensor]:
        target = self.get_evaluation_inputs()
        fake = self.generator(degrade_images(target))
        return fake, l1_loss(fake, target)
