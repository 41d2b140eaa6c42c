import torch
from torch import nn

from tests.projects.torch_common import create_adam, create_discriminator, create_generator, loader

netG, netD = create_generator(), create_discriminator(nn.Sigmoid())
optimizerG, optimizerD = create_adam(netG), create_adam(netD)
criterion = nn.BCELoss()

for real in loader:
    ones = torch.ones(len(real))
    fake = netG(torch.randn(len(real), 6, 1, 1))
    netD.zero_grad()
    errD = criterion(netD(real), ones) + criterion(netD(fake.detach()), 1 - ones)
    errD.backward()
    optimizerD.step()

    netG.zero_grad()
    errG = criterion(netD(fake), ones)
    errG.backward()
    optimizerG.step()
