"""Vary rho from mode seeking (0) to mode covering (1), with and without an adversarial critic."""

import argparse
from itertools import product

from toy import ASYMMETRIC_MIXTURE, train

from ct_plugins.datasets import ring
from ct_plugins.plots import save_samples

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
steps = parser.parse_args().steps

for name, mixture in (("1d", ASYMMETRIC_MIXTURE), ("ring", ring())):
    results = {}
    for loss, adversarial, rho in product(
        ("published CT", "CT"), (False, True), (0, 0.25, 0.5, 0.75, 1)
    ):
        title = f"{loss}{', critic' * adversarial}, rho {rho}"
        results[title] = train(
            loss, mixture.sample, steps, batch=64, rho=rho, adversarial=adversarial
        )
        print(name, title, mixture.score(results[title]), flush=True)
    save_samples(mixture.sample(5000, 0), results, f"out/rho_{name}.png", columns=5)
