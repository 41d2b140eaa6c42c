"""DCGAN on CIFAR-10: cross-entropy behind a sigmoid, batch size 128, Adam(2e-4)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy

from .project import (
    SAMPLE_COUNT,
    GameFactory,
    Project,
    apply_gradient_step,
    create_adam,
    initialize_weights,
)


class DCGAN(Project):
    def __init__(self, data: str, create_game: GameFactory, width: int = 16) -> None:
        up = [nn.ConvTranspose2d(100, 4 * width, 4, bias=False)]
        for inputs, outputs in pairwise((4 * width, 2 * width, width, 3)):
            up += [nn.BatchNorm2d(inputs), nn.ReLU(True)]
            up.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))
        down = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True)]
        for inputs in (width, 2 * width):
            down += [nn.Conv2d(inputs, 2 * inputs, 4, 2, 1, bias=False)]
            down += [nn.BatchNorm2d(2 * inputs), nn.LeakyReLU(0.2, True)]
        down += [nn.Conv2d(4 * width, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten(0)]
        self.data = data
        self.generator = initialize_weights(nn.Sequential(*up, nn.Tanh()))
        self.critic = initialize_weights(nn.Sequential(*down))
        self.optimizers = create_adam(self.critic), create_adam(self.generator)
        self.game = create_game and create_game(self.critic)

    def train_step(self) -> None:
        real, ones = self.sample_batch(128)[0], torch.ones(128)
        fake = self.generator(torch.randn(128, 100, 1, 1))
        if self.game:
            loss = self.game.critic_loss(real, fake)
        else:
            loss = binary_cross_entropy(self.critic(real), ones)
            loss = loss + binary_cross_entropy(self.critic(fake.detach()), 1 - ones)
        apply_gradient_step(self.optimizers[0], loss)

        if self.game:
            loss = self.game.generator_loss(real, fake)
        else:
            loss = binary_cross_entropy(self.critic(fake), ones)
        apply_gradient_step(self.optimizers[1], loss)

    def generate(self) -> tuple[Tensor, None]:
        return self.generator.eval()(torch.randn(SAMPLE_COUNT, 100, 1, 1)), None
