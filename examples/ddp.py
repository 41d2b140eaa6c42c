"""CT on the global batch of several processes:  torchrun --nproc-per-node 2 examples/ddp.py"""

import argparse
import gc

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ct_plugins.datasets import ring
from torchgan_ct import CTLoss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=3000)
steps = parser.parse_args().steps

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())  # each process needs its own noise and data
rng, mixture = np.random.default_rng(dist.get_rank()), ring()

hidden = [part for inputs in (2, 128, 128) for part in (nn.Linear(inputs, 128), nn.ReLU())]
generator = DistributedDataParallel(nn.Sequential(*hidden, nn.Linear(128, 2)))
ct = CTLoss()  # no wrapper: every process computes the same gradient for the navigator
optimizer = torch.optim.Adam([*generator.parameters(), *ct.parameters()], 2e-3, (0.5, 0.999))
decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

for _ in range(steps):
    optimizer.zero_grad()
    ct(torch.tensor(mixture.sample(64, rng)), generator(torch.randn(64, 2))).backward()
    optimizer.step()
    decay.step()

if dist.get_rank() == 0:
    print(mixture.score(generator.module(torch.randn(5000, 2)).detach()))
dist.barrier()
del generator  # it holds the process group, whose threads must end before Python does
gc.collect()
dist.destroy_process_group()
