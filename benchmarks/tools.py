"""Time the loss's forms, forward and backward, and the tools, on a small and a large input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ct_plugins import NumpyCT, datasets, metrics, plots
from torchgan_ct import CTLoss, transport

from .common import OUTPUT_DIRECTORY, print_table, time_interleaved


def create_cases(n: int, d: int) -> dict[str, Callable[[], Any]]:
    a, b = np.random.default_rng(0).normal(size=(2, n, d)).astype("float32")
    x = torch.tensor(a)
    y = torch.tensor(b)
    ct = CTLoss()
    cost = torch.cdist(x, y)
    plans = ct.plans(x, y)
    labels = torch.arange(n) % 10
    images = np.resize(a, (100, 32, 32, 3))
    ring = datasets.ring()
    path = OUTPUT_DIRECTORY / "scratch.png"
    free = y.clone().requires_grad_()
    weights = torch.rand(n)
    condition = x[:, :3]
    sets = CTLoss(batch_dims=1)
    passes = {
        "the loss": lambda: ct(x, free),
        "with labels": lambda: ct(x, free, None, None, labels, labels),
        "with conditions": lambda: ct(x, free, real_condition=condition, fake_condition=condition),
        "with two fakes for each": lambda: ct(
            x[::2], free, real_condition=condition[::2], fake_condition=condition[::2].repeat(2, 1)
        ),
        "with weights": lambda: ct(x, free, weights),
        "as ten sets": lambda: sets(x.view(10, -1, d), free.view(10, -1, d)),
        "with a learned navigator": partial(CTLoss(navigator="metric"), x, free),
    }
    trained = {name: lambda f=f: torch.autograd.grad(f(), free) for name, f in passes.items()}
    return trained | {
        "save_spec": lambda: ct.save_spec(OUTPUT_DIRECTORY / "scratch.npz"),
        "estimate": lambda: ct.estimate(x, y),
        "estimate, with labels": lambda: ct.estimate(x, y, None, None, labels, labels),
        "estimate, NumPy": lambda: NumpyCT().estimate(a, b),
        "plans": lambda: ct.plans(x, y),
        "transport": lambda: transport(cost, cost),
        "frechet_distance": lambda: metrics.frechet_distance(a, b),
        "precision_recall": lambda: metrics.precision_recall(a, b),
        "inception_score": lambda: metrics.inception_score(a),
        "Mixture.score": lambda: ring.score(a[:, :2]),
        "save_samples": lambda: plots.save_samples(a, {"fake": b}, path),
        "save_plans": lambda: plots.save_plans(plans, path),
        "save_costs": lambda: plots.save_costs(a[:, 0], b[:, 0], path),
        "save_grid": lambda: plots.save_grid(images, path),
    }


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    small, large = (time_interleaved(create_cases(*size), 0) for size in ((150, 24), (3000, 768)))
    rows = ([name, f"{small[name] * 1e3:.1f}", f"{large[name] * 1e3:.0f}"] for name in small)
    print_table(["feature", "150 x 24, ms", "3,000 x 768, ms"], rows)
