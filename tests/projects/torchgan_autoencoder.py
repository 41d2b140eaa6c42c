import torch
from torch import nn
from torch.nn.functional import mse_loss, softplus
from torchgan.losses import DiscriminatorLoss, GeneratorLoss
from torchgan.models import Generator
from torchgan.trainer import Trainer

from tests.torch_adapter.nets import ADAM, CPU, IMAGES, create_loader


class Autoencoder(Generator):
    def __init__(self):
        super().__init__(4)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(256, 4))
        self.decoder = nn.Sequential(nn.Linear(4, 256), nn.Unflatten(1, (1, 16, 16)))

    def forward(self, images):
        return self.decoder(self.encoder(images))

    def sampler(self, sample_size, device):
        return [IMAGES[:sample_size]]


def create_code_discriminator():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))


class AutoencoderLoss(GeneratorLoss):
    def train_ops(self, generator, discriminator, optimizer_generator, real_inputs):
        codes = generator.encoder(real_inputs)
        loss = mse_loss(generator.decoder(codes), real_inputs)
        loss = loss + softplus(-discriminator(codes)).mean()
        optimizer_generator.zero_grad()
        loss.backward()
        optimizer_generator.step()
        return loss.item()


class CodeLoss(DiscriminatorLoss):
    def train_ops(self, generator, discriminator, optimizer_discriminator, real_inputs):
        codes = generator.encoder(real_inputs).detach()
        prior = torch.randn_like(codes)
        loss = (softplus(-discriminator(prior)) + softplus(discriminator(codes))).mean()
        optimizer_discriminator.zero_grad()
        loss.backward()
        optimizer_discriminator.step()
        return loss.item()


models = {
    "generator": {"name": Autoencoder, "optimizer": ADAM},
    "discriminator": {"name": create_code_discriminator, "optimizer": ADAM},
}
trainer = Trainer(models, [AutoencoderLoss(), CodeLoss()], device=CPU, epochs=2)
trainer(create_loader())
