"""SNGAN's residual networks, and a critic with a head of any width."""

import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm
from torchgan.models import DCGANDiscriminator, Discriminator, Generator


class Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class ResidualGenerator(Generator):
    def __init__(self, size, width, channels=3):
        super().__init__(128)
        layers = [nn.Linear(128, width * 16), nn.Unflatten(1, (width, 4, 4))]
        for _ in range(size.bit_length() - 3):
            up = nn.Upsample(scale_factor=2)
            body = [nn.BatchNorm2d(width), nn.ReLU(), up, nn.Conv2d(width, width, 3, 1, 1)]
            body += [nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1)]
            layers.append(Residual(body, [up]))
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, channels, 3, 1, 1), nn.Tanh()]
        self.net = nn.Sequential(*layers)

    def forward(self, z):
        return self.net(z)


class Critic(Discriminator):
    """A DCGAN or spectrally normalised residual body, and a head of `outputs` numbers."""

    def __init__(self, model, size, width, outputs, channels=3):
        super().__init__(channels)
        if model == "dcgan":
            self.body = DCGANDiscriminator(size, channels, width).model
        else:
            self.body = nn.Sequential()
            for inputs in [channels] + [width] * (size.bit_length() - 4):
                first, second, skip = (
                    spectral_norm(nn.Conv2d(c, width, side, 1, side // 2))
                    for c, side in ((inputs, 3), (width, 3), (inputs, 1))
                )
                pool = nn.AvgPool2d(2)
                self.body.extend(
                    [Residual([first, nn.ReLU(), second, pool], [pool, skip]), nn.ReLU()]
                )
        features = self.body(torch.zeros(2, channels, size, size))[0].numel()
        self.head = spectral_norm(nn.Linear(features, outputs))

    def forward(self, x):
        return self.head(self.body(x).flatten(1))
