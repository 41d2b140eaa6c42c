import random

import torch
from torch import nn
from torch.nn.functional import l1_loss

from tests.projects.torch_common import create_adam, create_translator, images


def create_critic():
    return nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 3))


def query_pool(pool, image):
    pool.append(image.detach())
    return random.choice(pool[-5:])


netG, netF = create_translator(), create_translator()
netDA, netDB = create_critic(), create_critic()
optimizerG = create_adam(nn.ModuleList([netG, netF]))
optimizerD = create_adam(nn.ModuleList([netDA, netDB]))
pool_a, pool_b = [], []

for a, b in torch.stack([-images[:40], images[40:80]], 1)[:, :, None]:
    source, fake_b, fake_a = a, netG(a), netF(b)
    optimizerG.zero_grad()
    errG = ((netDA(fake_a) - 1) ** 2 + (netDB(fake_b) - 1) ** 2).mean()
    (errG + 10 * (l1_loss(netF(fake_b), a) + l1_loss(netG(fake_a), b))).backward()
    optimizerG.step()

    optimizerD.zero_grad()
    old_a, old_b = query_pool(pool_a, fake_a), query_pool(pool_b, fake_b)
    errA = ((netDA(a) - 1) ** 2 + netDA(old_a) ** 2).mean()
    errB = ((netDB(b) - 1) ** 2 + netDB(old_b) ** 2).mean()
    (0.5 * (errA + errB)).backward()
    optimizerD.step()
