"""Class-conditional SNGAN on Fashion-MNIST: hinge loss, projection, batch size 64, Adam(2e-4)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, relu
from torch.nn.utils import spectral_norm

from .project import SAMPLE_COUNT, GameFactory, Project, apply_gradient_step, create_adam

CRITIC_STEP_COUNT = 2


class ConditionalBatchNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.affine = nn.BatchNorm2d(width, affine=False), nn.Embedding(10, 2 * width)
        nn.init.zeros_(self.affine.weight)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        gain, bias = self.affine(labels)[..., None, None].chunk(2, 1)
        return torch.addcmul(bias, self.norm(x), 1 + gain)


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(map(ConditionalBatchNorm, (inputs, outputs)))
        self.first, self.second = (nn.Conv2d(n, outputs, 3, 1, 1) for n in (inputs, outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        hidden = self.first(interpolate(relu(self.norms[0](x, labels)), scale_factor=2))
        hidden = self.second(relu(self.norms[1](hidden, labels)))
        return hidden + interpolate(self.shortcut(x), scale_factor=2)


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(128, 32 * 16)
        self.blocks = nn.ModuleList([UpBlock(32, 32), UpBlock(32, 16), UpBlock(16, 8)])
        self.head = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 3, 1, 1), nn.Tanh())

    def forward(self, labels: Tensor) -> Tensor:
        x = self.stem(torch.randn(len(labels), 128)).view(-1, 32, 4, 4)
        for block in self.blocks:
            x = block(x, labels)
        return self.head(x)


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second, self.shortcut = (
            spectral_norm(nn.Conv2d(n, outputs, size, 1, size // 2))
            for n, size in ((inputs, 3), (outputs, 3), (inputs, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        hidden = avg_pool2d(self.second(relu(self.first(x))), 2)
        return relu(hidden + self.shortcut(avg_pool2d(x, 2)))


class ProjectionDiscriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(DownBlock(1, 8), DownBlock(8, 16), DownBlock(16, 32))
        self.head = spectral_norm(nn.Linear(32, 1))
        self.embedding = spectral_norm(nn.Embedding(10, 32))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        features = self.body(x).sum((2, 3))
        return self.head(features) + (self.embedding(labels) * features).sum(1, keepdim=True)


class SNGAN(Project):
    def __init__(self, data: str, create_game: GameFactory) -> None:
        self.data = "fashion"
        self.generator = Generator()
        self.critic = ProjectionDiscriminator()
        self.optimizers = [create_adam(n, betas=(0.0, 0.9)) for n in (self.critic, self.generator)]
        self.game = create_game and create_game(self.critic)

    def train_step(self) -> None:
        for _ in range(CRITIC_STEP_COUNT):
            real, labels = self.sample_batch(64)
            with torch.no_grad():
                fake = self.generator(labels)
            if self.game:
                loss = self.game.critic_loss(real, fake, real_labels=labels, fake_labels=labels)
            else:
                loss = relu(1 - self.critic(real, labels)) + relu(1 + self.critic(fake, labels))
            apply_gradient_step(self.optimizers[0], loss.mean())

        fake = self.generator(labels)
        if self.game:
            loss = self.game.generator_loss(real, fake, real_labels=labels, fake_labels=labels)
        else:
            loss = -self.critic(fake, labels).mean()
        apply_gradient_step(self.optimizers[1], loss)

    def generate(self) -> tuple[Tensor, None]:
        return self.generator.eval()(torch.arange(SAMPLE_COUNT) % 10), None
