"""Small networks and data for the plain PyTorch projects."""

import torch
from torch import nn
from torch.utils.data import DataLoader

# The images are bright, where an untrained generator's are grey.
images = 0.6 + 0.2 * torch.rand(320, 1, 8, 8, generator=torch.Generator().manual_seed(0))
loader = DataLoader(images, 16)


def create_generator():
    first = [nn.ConvTranspose2d(6, 8, 4), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*first, nn.ConvTranspose2d(8, 1, 4, 2, 1), nn.Tanh())


def create_discriminator(*ending):
    body = [nn.Conv2d(1, 4, 4, 2, 1), nn.LeakyReLU(0.2, True), nn.Conv2d(4, 8, 3, 1, 1)]
    body += [nn.BatchNorm2d(8), nn.LeakyReLU(0.2, True)]
    return nn.Sequential(*body, nn.Conv2d(8, 1, 4), *ending, nn.Flatten(0))


def create_translator():
    return nn.Sequential(nn.Conv2d(1, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, 1, 3, 1, 1), nn.Tanh())


def create_adam(network):
    return torch.optim.Adam(network.parameters(), 1e-2, (0.5, 0.999))
