"""The published method on the ring with one mode at 5%, with the authors' settings and steps."""

import argparse

import torch
from torch import nn
from toy import apply_gradient_step, create_mlp

from ct_plugins.datasets import ring
from ct_plugins.plots import save_samples
from torchgan_ct import CTLoss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000)
steps = parser.parse_args().steps

torch.manual_seed(0)
mixture = ring(0.05)
data = torch.tensor(mixture.sample(2000, 0))
generator = create_mlp(50, 100, 50, 2, activation=nn.LeakyReLU)
generator.insert(3, nn.BatchNorm1d(50)).insert(1, nn.BatchNorm1d(100))
ct = CTLoss.paper()
groups = [{"params": generator.parameters()}, {"params": ct.parameters(), "lr": 2e-4 / 5}]
optimizer = torch.optim.Adam(groups, 2e-4)

stages = {}
for step in range(1, steps + 1):
    apply_gradient_step(
        optimizer, ct(data[torch.randint(2000, (100,))], generator(torch.randn(100, 50)))
    )
    if step in (steps // 40, steps // 4, steps // 2, steps):
        stages[f"step {step}"] = fake = generator(torch.randn(5000, 50)).detach().numpy()
        print(step, mixture.score(fake), flush=True)
        save_samples(data, stages, "out/authors_ring.png")
