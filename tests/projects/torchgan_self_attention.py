from torch import nn
from torchgan.layers import SelfAttention2d, SpectralNorm2d
from torchgan.losses import WassersteinDiscriminatorLoss, WassersteinGeneratorLoss
from torchgan.models import Discriminator, Generator
from torchgan.trainer import Trainer

from tests.torch_adapter.nets import CPU, create_entry, create_loader


class AttentiveGenerator(Generator):
    def __init__(self):
        super().__init__(6)
        self.net = nn.Sequential(
            SpectralNorm2d(nn.ConvTranspose2d(6, 8, 8)),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            SelfAttention2d(8),
            SpectralNorm2d(nn.ConvTranspose2d(8, 1, 4, 2, 1)),
            nn.Tanh(),
        )

    def forward(self, z):
        return self.net(z[..., None, None])


class AttentiveDiscriminator(Discriminator):
    def __init__(self):
        super().__init__(1)
        layers = []
        for inputs, outputs in ((1, 8), (8, 16)):
            convolution = SpectralNorm2d(nn.Conv2d(inputs, outputs, 4, 2, 1))
            layers += [convolution, nn.LeakyReLU(0.2), SelfAttention2d(outputs)]
        self.net = nn.Sequential(*layers, SpectralNorm2d(nn.Conv2d(16, 1, 4)))

    def forward(self, x):
        return self.net(x).flatten()


models = {
    "generator": create_entry(AttentiveGenerator),
    "discriminator": create_entry(AttentiveDiscriminator),
}
losses = [WassersteinGeneratorLoss(), WassersteinDiscriminatorLoss()]
trainer = Trainer(models, losses, device=CPU, epochs=2)
trainer(create_loader())
