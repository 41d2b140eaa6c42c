"""Sample quality of one generator under each loss, at equal training time.

    python -m benchmarks.images --data fashion
    python -m benchmarks.images --data cifar10 --seconds 300     cifar10/{train,test}/<class>/

Time is turned into steps by timing the losses side by side, on one CPU thread or on --device.
"""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from ct_plugins.plots import save_grid

from . import evaluation
from .common import (
    OUTPUT_DIRECTORY,
    Settings,
    create_parser,
    format_range,
    print_table,
    run_all,
    run_seeds,
    time_interleaved,
)
from .recipes import RECIPES, Run

SCORES = {"classifier frechet": 1, "DINOv2 frechet": 0, "classifier precision": 2}
SCORES |= {"classifier recall": 2, "distance ratio": 2}


def measure_step_times(
    losses: list[str], channels: int, width: int, model: str, batch: int, device: str, size: int
) -> Settings:
    torch.set_num_threads(1)
    real = torch.rand(batch, channels, size, size, device=device)
    runs = {loss: Run(loss, channels, 1e-4, width, device, model, size) for loss in losses}
    steps = {loss: partial(run.step, real) for loss, run in runs.items()}
    return time_interleaved(steps, 3 * len(steps), device)


@torch.no_grad()
def evaluate_samples(fake: torch.Tensor, real: torch.Tensor, data: str, name: str) -> Settings:
    """Score samples, and keep a picture of some."""
    fake, device = fake.nan_to_num(), real.device
    scores = {"distance ratio": evaluation.compute_distance_ratio(fake, real, data)}
    save_grid(fake[:60].cpu(), OUTPUT_DIRECTORY / f"{name}.png")
    return scores | evaluation.score_images(fake, data, device.type)


def train(
    data: str,
    images: int | None,
    steps: int,
    seed: int,
    batch: int,
    sample_count: int = evaluation.SAMPLE_COUNT,
    **run: Any,
) -> Settings:
    torch.set_num_threads(1)
    real = evaluation.load_images(data, "train", run["size"])[0][:images].to(run["device"])
    torch.manual_seed(seed)
    generator = Run(channels=real.shape[1], **run).train(real, steps, batch)
    name = " ".join(map(str, (Path(data).name, len(real), steps, batch, *run.values(), seed)))
    with torch.no_grad():
        return evaluate_samples(
            generator(*generator.sampler(sample_count, real.device)), real, data, name
        )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--data", default="fashion")
    parser.add_argument("--images", type=int, help="train on so many of them")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--model", choices=["dcgan", "sngan"], default="dcgan")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--losses", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--rates", nargs="+", type=float, default=[2e-3, 4e-3, 8e-3, 1.6e-2])
    options = parser.parse_args()

    def select_options(*names: str) -> Settings:
        return {name: getattr(options, name) for name in names}

    channels = {"channels": evaluation.load_classifier(options.data)[0].in_channels}
    timed = channels | select_options("losses", "width", "model", "batch", "device", "size")
    (times,) = run_all("step_times", measure_step_times, [timed], 1)

    def create_case(loss: str, lr: float) -> Settings:
        overrides = {"loss": loss, "lr": lr, "steps": round(options.seconds / times[loss])}
        return overrides | select_options(
            "data", "images", "model", "width", "batch", "device", "size"
        )

    # Each loss gets the rate with the least product of both distances, on the first seed.
    candidates = list(product(options.losses, options.rates))
    results = run_all(
        "images", train, [create_case(*pair) | {"seed": 0} for pair in candidates], options.jobs
    )
    scores = {
        k: r["classifier frechet"] * r["DINOv2 frechet"]
        for k, r in zip(candidates, results, strict=True)
    }
    cases = [
        create_case(*min((k for k in candidates if k[0] == loss), key=scores.get))
        for loss in options.losses
    ]
    rows = (
        [*list(settings.values())[:3], *(format_range(results, *score) for score in SCORES.items())]
        for settings, results in zip(
            cases, run_seeds("images", train, cases, options.jobs), strict=True
        )
    )
    print_table(["loss", "rate", "steps", *SCORES], rows)
    real = evaluation.load_images(options.data, "train", options.size)[0][: options.images]
    scores = evaluation.score_images(real[: evaluation.SAMPLE_COUNT], options.data, options.device)
    print_table(["the training images", "score"], ([k, f"{v:.2f}"] for k, v in scores.items()))
