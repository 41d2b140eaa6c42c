"""Modes found, mode-weight error and precision on mixtures, after 5,000 steps.

python -m benchmarks.mixtures losses      CT against the other losses
python -m benchmarks.mixtures alone       CT with a wider search, also rescaled and in 32 dimensions
python -m benchmarks.mixtures game        CT with a discriminator, against least squares
python -m benchmarks.mixtures rho         what rho does to a short run
python -m benchmarks.mixtures weights     why the published method misses mode weights
"""

from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import torch

from ct_plugins.datasets import grid, ring
from ct_plugins.metrics import Mixture
from ct_plugins.plots import save_samples
from examples.paper import toy

from .common import (
    OUTPUT_DIRECTORY,
    Settings,
    create_parser,
    format_range,
    print_table,
    run_all,
    run_seeds,
)

CENTRES = np.random.default_rng(0).normal(0, 0.5, (8, 32))
PLANE = {"ring, one mode at 0.05": ring(0.05), "ring, one mode at 0.5": ring(0.5), "grid": grid()}
WIDE = {f"32-D, one mode at {w}": Mixture(CENTRES, 0.05, ring(w).weights) for w in (0.05, 0.5)}
RATES = [{"lr": lr} for lr in (5e-4, 2e-3, 8e-3)]
WIDER = [
    {"lr": lr, "betas": betas}
    for lr, betas in product((4e-3, 8e-3, 1.6e-2), ([0.5, 0.999], [0.9, 0.99]))
]
SCORES = (("modes", 0), ("weight_error", 3), ("on_mode", 3), ("width", 2))
HEADER = ["modes", "weight error", "within 3 sd", "mode sd / true"]


def train(
    data: str,
    loss: str,
    seed: int,
    scale: float = 1,
    steps: int = 5000,
    samples: int = 20_000,
    **settings: Any,
) -> Settings:
    torch.set_num_threads(1)
    mixture = (PLANE | WIDE)[data]
    fake = (
        toy.train(loss, mixture.sample, steps, samples, seed=seed, scale=scale, **settings) / scale
    )
    fake = np.nan_to_num(fake, nan=1e6, posinf=1e6, neginf=-1e6)
    if (steps, samples) == (5000, 20_000):
        np.save(OUTPUT_DIRECTORY / f"{data} {loss} {seed} {scale}.npy", fake[:3000])
    return mixture.score(fake)._asdict() | {"width": mixture.width(fake)}


def tune_settings(
    losses: list[str], data: str, choices: list[Settings], jobs: int
) -> dict[str, Settings]:
    """Pick, on a separate seed, the most modes and then the least total error."""
    shared = {"data": data, "seed": 100, "steps": 2500}
    runs = [shared | {"loss": loss} | o for loss, o in product(losses, choices)]
    results, best = iter(run_all("mixtures", train, runs, jobs)), {}
    for loss in losses:
        scores = [
            (r["modes"], r["on_mode"] - r["weight_error"]) for r in islice(results, len(choices))
        ]
        best[loss] = choices[scores.index(max(scores))]
    return best


def print_scores(columns: list[str], cases: list[Settings], jobs: int) -> None:
    results = run_seeds("mixtures", train, cases, jobs)
    rows = (
        [
            *(case.get(name, 1) for name in columns),
            *(format_range(runs, *score) for score in SCORES),
        ]
        for case, runs in zip(cases, results, strict=True)
    )
    print_table([*columns, *HEADER], rows)


def compare(losses: list[str], jobs: int) -> None:
    best = tune_settings(losses, "grid", RATES, jobs)
    cases = [{"data": data, "loss": loss} | best[loss] for data, loss in product(PLANE, losses)]
    print_scores(["data", "loss", "lr"], cases, jobs)
    fakes = {loss: np.load(OUTPUT_DIRECTORY / f"grid {loss} 0 1.npy") for loss in losses}
    save_samples(
        PLANE["grid"].sample(3000, 0), fakes, OUTPUT_DIRECTORY / "grid.png", min(len(losses), 3)
    )


def run_wide_search(jobs: int) -> None:
    shared = {"loss": "CT", "samples": 100_000}
    plane, wide = (
        shared | tune_settings(["CT"], data, WIDER, jobs)["CT"]
        for data in ("grid", next(iter(WIDE)))
    )
    cases = [plane | {"data": data} for data in PLANE]
    cases += [plane | {"data": "grid", "scale": scale} for scale in (1e-3, 1e3)]
    print_scores(
        ["data", "scale", "lr", "betas"], cases + [wide | {"data": data} for data in WIDE], jobs
    )


def sweep_rho(jobs: int) -> None:
    """1,000 steps are too few to fit the data, so the generator has to choose."""
    cases = [
        {"data": data, "loss": "CT", "rho": rho, "steps": 1000, "lr": 8e-3}
        for data, rho in product(("ring, one mode at 0.05", "grid"), (0, 0.05, 0.25, 0.5, 1))
    ]
    print_scores(["data", "rho"], cases, jobs)


def compare_mode_weights(jobs: int) -> None:
    """The published loss, without and with a term that reaches from one mode to another."""
    shared = {"data": "ring, one mode at 0.05", "steps": 2500, "lr": 8e-3}
    losses = ("published CT", "published CT and the energy distance")
    print_scores(["loss"], [shared | {"loss": loss} for loss in losses], jobs)


if __name__ == "__main__":
    tables = {
        "losses": partial(compare, list(toy.LOSSES)),
        "game": partial(compare, list(toy.WITH_DISCRIMINATOR)),
        "alone": run_wide_search,
        "rho": sweep_rho,
        "weights": compare_mode_weights,
    }
    options = create_parser(__doc__, tables).parse_args()
    tables[options.table](options.jobs)
