import torch
from accelerate import Accelerator
from torch.nn.functional import softplus

from tests.projects.torch_common import create_adam, create_discriminator, create_generator, loader

accelerator = Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
netG, netD = create_generator(), create_discriminator()
netG, netD, optimizerG, optimizerD, loader = accelerator.prepare(
    netG, netD, create_adam(netG), create_adam(netD), loader
)

for real in [*loader, *loader]:
    fake = netG(torch.randn(len(real), 6, 1, 1))
    optimizerD.zero_grad()
    of_real, of_fake = netD(torch.cat([real, fake.detach()])).chunk(2)
    errD = (softplus(-of_real) + softplus(of_fake)).mean()
    accelerator.backward(errD)
    optimizerD.step()

    optimizerG.zero_grad()
    errG = softplus(-netD(fake)).mean()
    accelerator.backward(errG)
    optimizerG.step()
