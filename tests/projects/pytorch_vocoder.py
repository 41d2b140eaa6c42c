import torch
from torch import nn
from torch.nn.functional import avg_pool1d, l1_loss

from tests.projects.torch_common import create_adam


class Discriminator(nn.Module):
    def __init__(self, period):
        super().__init__()
        self.period, self.head = period, nn.Conv2d(4, 1, (3, 1))
        self.body = nn.Sequential(nn.Conv2d(1, 4, (5, 1), (3, 1)), nn.LeakyReLU(0.1))

    def forward(self, audio):
        hidden = self.body(audio.view(len(audio), 1, -1, self.period))
        return self.head(hidden).flatten(1), hidden


def run_critics(audio):
    return map(list, zip(*(critic(audio) for critic in critics), strict=True))


netG = nn.Sequential(nn.ConvTranspose1d(1, 8, 4, 4), nn.ReLU(), nn.Conv1d(8, 1, 3, 1, 1), nn.Tanh())
critics = nn.ModuleList(map(Discriminator, (1, 2, 3)))
optimizerG, optimizerD = create_adam(netG), create_adam(critics)

for real in 0.7 + 0.1 * torch.sin(torch.arange(96) / 4 + 7 * torch.rand(20, 4, 1, 1)):
    fake = netG(source := avg_pool1d(real, 4))
    optimizerD.zero_grad()
    (real_scores, _), (fake_scores, _) = run_critics(real), run_critics(fake.detach())
    pairs = zip(real_scores, fake_scores, strict=True)
    errD = sum(((a - 1) ** 2).mean() + (b**2).mean() for a, b in pairs)
    errD.backward()
    optimizerD.step()

    optimizerG.zero_grad()
    (real_scores, real_maps), (fake_scores, fake_maps) = run_critics(real), run_critics(fake)
    errG = sum(((b - 1) ** 2).mean() for b in fake_scores)
    matching = sum(l1_loss(b, a.detach()) for a, b in zip(real_maps, fake_maps, strict=True))
    (errG + 2 * matching + 45 * l1_loss(avg_pool1d(fake, 4), source)).backward()
    optimizerG.step()
