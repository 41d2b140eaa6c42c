"""CT outside GANs: adapt a classifier to shifted, unlabelled data whose class priors are known.

The classifier's weight vectors are class prototypes. CT moves the target features towards them,
and the priors keep each class from taking more, or less, than its prior mass.
"""

import argparse

import numpy as np
import torch
from scipy.ndimage import rotate
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from ct_plugins.datasets import digits
from torchgan_ct import transport

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
torch.manual_seed(parser.parse_args().seed)
images, labels = digits()
source, source_labels = torch.tensor(images[::2]), torch.tensor(labels[::2])
keep = (labels[1::2] < 5) | (np.arange(len(labels) // 2) % 3 == 0)  # 5 to 9 become rare
target = torch.tensor(rotate(images[1::2][keep], 20, (1, 2), reshape=False, cval=-1))
target_labels = torch.tensor(labels[1::2][keep])  # for scoring only
priors = torch.tensor([3.0] * 5 + [1.0] * 5)

encoder = nn.Sequential(nn.Flatten(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 32))
prototypes = nn.Parameter(torch.randn(10, 32))
optimizer = torch.optim.Adam([*encoder.parameters(), prototypes], 1e-3)


def compute_cosines(x, centres):
    return normalize(encoder(x)) @ normalize(centres).T


for adapt in (False, True):
    for _ in range(300):
        loss = cross_entropy(10 * compute_cosines(source, prototypes), source_labels)
        if adapt:
            cost = 1 - compute_cosines(target, prototypes.detach())
            loss = loss + transport(cost, 10 * cost, fake_weights=priors).total
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    accuracy = (compute_cosines(target, prototypes).argmax(1) == target_labels).float().mean()
    print(f"{'with CT' if adapt else 'source only'}: target accuracy {accuracy:.3f}")
