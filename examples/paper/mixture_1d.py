"""Fit 0.25 N(-5, 1) + 0.75 N(2, 1): over training, and then at three batch sizes."""

import argparse

from scipy.stats import wasserstein_distance
from toy import ASYMMETRIC_MIXTURE, iterate_training, train

from ct_plugins.plots import save_samples

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--batches", type=int, nargs="+", default=[20, 200, 5000])
parser.add_argument("--large-steps", type=int, default=100, help="for batches above 1,000")
options = parser.parse_args()
real = ASYMMETRIC_MIXTURE.sample(5000, 0)

stages = {}
for loss in ("published CT", "CT"):
    for step, generate in enumerate(
        iterate_training(loss, ASYMMETRIC_MIXTURE.sample, options.steps), 1
    ):
        if step in (options.steps // 100, options.steps // 10, options.steps):
            stages[f"{loss}, step {step}"] = generate(5000)
save_samples(real, stages, "out/mixture_1d_training.png", columns=3)

results = {}
for loss in ("published CT", "CT", "mini-batch Wasserstein"):
    for batch in options.batches:
        # The authors' navigator takes 10 s a step on 5,000 x 5,000 pairs, so go short and small.
        steps = options.large_steps if batch > 1000 else options.steps
        overrides = {"lr": 1e-2, "hidden": (16, 8)} if batch > 1000 else {}
        fake = train(loss, ASYMMETRIC_MIXTURE.sample, steps, batch=batch, **overrides)
        distance = wasserstein_distance(real[:, 0], fake[:, 0])
        results[f"{loss}\nbatch {batch}, {steps} steps: W1 {distance:.2f}"] = fake
        print(
            f"{loss}, batch {batch}, {steps} steps: Wasserstein-1 distance {distance:.2f}",
            flush=True,
        )
save_samples(real, results, "out/mixture_1d_batches.png", columns=len(options.batches))
