"""Imbalanced rings, a grid, a swiss roll and half moons, under CT and four other losses."""

import argparse

import numpy as np
from sklearn.datasets import make_moons, make_swiss_roll
from toy import LOSSES, train

from ct_plugins.datasets import grid, ring
from ct_plugins.plots import save_samples

DATA = {
    "ring-0.05": ring(0.05).sample,
    "ring-0.5": ring(0.5).sample,
    "grid": grid().sample,
    "roll": lambda n, rng: (
        make_swiss_roll(n, noise=0.25, random_state=rng.integers(2**31))[0][:, ::2] / 5
    ),
    "moons": lambda n, rng: 2 * make_moons(n, noise=0.05, random_state=rng.integers(2**31))[0],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
options = parser.parse_args()

reals, fakes = {}, {}
for name in options.data:
    for loss in LOSSES:
        reals[f"{name}: {loss}"] = DATA[name](5000, np.random.default_rng(0))
        fakes[f"{name}: {loss}"] = train(loss, DATA[name], options.steps)
save_samples(reals, fakes, "out/shapes_2d.png", columns=len(LOSSES))
