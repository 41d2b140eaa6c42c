import torch
from torch import nn

from tests.projects.torch_common import create_adam, create_discriminator, create_generator, loader

netG, netD = create_generator(), create_discriminator()
optimizerG, optimizerD = create_adam(netG), create_adam(netD)
criterion = nn.BCEWithLogitsLoss()
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**12)

for real in loader:
    ones = torch.ones(len(real))
    netD.zero_grad()
    with torch.autocast("cpu", torch.float16):
        fake = netG(torch.randn(len(real), 6, 1, 1))
        errD = criterion(netD(real), ones) + criterion(netD(fake.detach()), 1 - ones)
    scaler.scale(errD).backward()
    scaler.step(optimizerD)

    netG.zero_grad()
    with torch.autocast("cpu", torch.float16):
        errG = criterion(netD(fake), ones)
    scaler.scale(errG).backward()
    scaler.step(optimizerG)
    scaler.update()
