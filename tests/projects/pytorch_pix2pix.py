import torch
from torch import nn
from torch.nn.functional import l1_loss

from tests.projects.torch_common import create_adam, create_translator, loader


class PatchGAN(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(2, 8, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 3))

    def forward(self, source, target):
        return self.net(torch.cat([source, target], 1))


netG, netD = create_translator(), PatchGAN()
optimizerG, optimizerD = create_adam(netG), create_adam(netD)

for target in loader:
    source = 1 - target
    fake = netG(source)
    optimizerD.zero_grad()
    errD = ((netD(source, target) - 1) ** 2 + netD(source, fake.detach()) ** 2).mean()
    errD.backward()
    optimizerD.step()

    optimizerG.zero_grad()
    errG = ((netD(source, fake) - 1) ** 2).mean()
    (errG + 100 * l1_loss(fake, target)).backward()
    optimizerG.step()
