"""A VQGAN-style autoencoder on CIFAR-10: L1, hinge loss, adaptive weight, batch size 12."""

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss, relu

from .project import (
    GameFactory,
    Project,
    Residual,
    apply_gradient_step,
    create_adam,
    create_patch_discriminator,
)

WARMUP_STEP_COUNT = 300  # steps before the discriminator starts


def create_block(width: int) -> nn.Module:
    return Residual(nn.GroupNorm(4, width), nn.SiLU(), nn.Conv2d(width, width, 3, 1, 1))


class Autoencoder(nn.Module):
    """Encodes an image as 8 x 8 entries of a codebook of 256 unit vectors."""

    def __init__(self) -> None:
        super().__init__()
        down = [nn.Conv2d(3, 16, 4, 2, 1), create_block(16), nn.Conv2d(16, 32, 4, 2, 1)]
        self.encoder = nn.Sequential(*down, create_block(32), nn.Conv2d(32, 4, 1))
        self.codebook = nn.Parameter(torch.randn(256, 4))
        up = [nn.Conv2d(4, 32, 3, 1, 1), create_block(32), nn.Upsample(scale_factor=2)]
        up += [nn.Conv2d(32, 16, 3, 1, 1), create_block(16), nn.Upsample(scale_factor=2)]
        up += [nn.Conv2d(16, 8, 3, 1, 1), nn.SiLU(), nn.Conv2d(8, 3, 3, 1, 1)]
        self.decoder = nn.Sequential(*up)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reconstruction and the codebook loss."""
        latent, codebook = (
            nn.functional.normalize(x, dim=-1)
            for x in (self.encoder(images).movedim(1, -1), self.codebook)
        )
        codes = codebook[(latent @ codebook.T).argmax(-1)]
        loss = mse_loss(codes, latent.detach()) + 0.25 * mse_loss(latent, codes.detach())
        return self.decoder((latent + (codes - latent).detach()).movedim(-1, 1)), loss


class VQGAN(Project):
    def __init__(self, data: str, create_game: GameFactory) -> None:
        self.data, self.autoencoder = data, Autoencoder()
        self.critic = create_patch_discriminator(3, nn.BatchNorm2d)
        self.optimizers = [
            create_adam(net, betas=(0.5, 0.9)) for net in (self.critic, self.autoencoder)
        ]
        self.game = create_game and create_game(self.critic)

    def warm_up(self) -> None:
        for _ in range(WARMUP_STEP_COUNT):
            fake, codebook_loss = self.autoencoder(real := self.sample_batch(12)[0])
            apply_gradient_step(self.optimizers[1], l1_loss(fake, real) + codebook_loss)

    def train_step(self) -> None:
        fake, codebook_loss = self.autoencoder(real := self.sample_batch(12)[0])
        error = l1_loss(fake, real)
        loss = self.game.generator_loss(real, fake) if self.game else -self.critic(fake).mean()
        error_norm, adversarial_norm = (
            torch.autograd.grad(x, self.autoencoder.decoder[-1].weight, retain_graph=True)[0].norm()
            for x in (error, loss)
        )
        weight = 0.8 * (error_norm / (adversarial_norm + 1e-4)).clamp(max=1e4)
        apply_gradient_step(self.optimizers[1], error + codebook_loss + weight * loss)

        if self.game:
            loss = self.game.critic_loss(real, fake)
        else:
            loss = (relu(1 - self.critic(real)) + relu(1 + self.critic(fake.detach()))).mean()
        apply_gradient_step(self.optimizers[0], 0.5 * loss)

    def generate(self) -> tuple[Tensor, Tensor]:
        real = self.get_evaluation_inputs()
        fake = torch.cat([self.autoencoder(batch)[0] for batch in real.split(250)])
        return fake.clamp(-1, 1), l1_loss(fake, real)
