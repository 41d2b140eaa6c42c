"""Each project under its own GAN loss, and with only the documented diff, at equal time.

    python -m benchmarks.migrations --data cifar10      cifar10/{train,test}/<class>/

The GAN takes the steps listed in PROJECTS, times --scale. CT takes the steps that fit in the same
time, as measured side by side on one CPU thread. --device is for the evaluation only.
"""

import statistics
from collections.abc import Iterator

from ..common import (
    create_parser,
    format_range,
    print_table,
    run_all,
    run_seeds,
)
from .training import DISTANCES, PROJECTS, measure_step_times, train_project


def compare_losses(
    name: str, data: str, scale: float, device: str, jobs: int
) -> Iterator[list[str]]:
    (times,) = run_all(
        "migration_step_times", measure_step_times, [{"name": name, "data": data}], 1
    )
    time_ratio, gan_steps = times["CT"] / times["GAN"], round(scale * PROJECTS[name][1])
    cases = [
        {"name": name, "data": data, "loss": loss, "steps": steps, "device": device}
        for loss, steps in (("GAN", gan_steps), ("CT", round(gan_steps / time_ratio)))
    ]
    results = run_seeds("migrations", train_project, cases, jobs)
    metrics = [metric for metric in (*DISTANCES, "reconstruction error") if metric in results[0][0]]
    for metric in metrics:
        gan, ct = (statistics.median(run[metric] for run in runs) for runs in results)
        ranges = (format_range(runs, metric, 3 if gan < 10 else 1) for runs in results)
        steps = f"{cases[0]['steps']} / {cases[1]['steps']}"
        yield [name, f"{time_ratio:.2f}", steps, metric, *ranges, f"{ct / gan:.2f}"]


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--projects", nargs="+", choices=PROJECTS, default=list(PROJECTS))
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    settings = options.data, options.scale, options.device, options.jobs
    rows = (row for name in options.projects for row in compare_losses(name, *settings))
    print_table(["project", "step time", "steps", "metric", "GAN", "CT", "CT / GAN"], rows)
