"""The game and a GAN at twelve untuned settings, at equal time.

    python -m benchmarks.robustness --data cifar10

The settings are 2 architectures, 3 learning rates and 2 batch sizes.
"""

from itertools import product

from . import evaluation, images
from .common import create_parser, print_table, run_all

LOSSES = ["CT game", "least squares"]
MODELS, BATCH_SIZES, RATES = ("dcgan", "sngan"), (16, 64), (2e-4, 2e-3, 2e-2)
SCORES = {"classifier frechet": 0, "DINOv2 frechet": 0, "classifier recall": 2}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--data", default="fashion")
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--samples", type=int, default=1000)
    options = parser.parse_args()

    channels = evaluation.load_classifier(options.data)[0].in_channels
    shared = {"width": 16, "device": options.device, "size": 32}
    networks = [shared | {"model": m, "batch": b} for m, b in product(MODELS, BATCH_SIZES)]
    timed = [network | {"losses": LOSSES, "channels": channels} for network in networks]
    all_times = run_all("step_times", images.measure_step_times, timed, 1)
    data = {"data": options.data, "images": None, "seed": 0, "sample_count": options.samples}
    cases = [
        data | network | {"lr": lr, "loss": loss, "steps": round(options.seconds / times[loss])}
        for (network, times), lr, loss in product(
            zip(networks, all_times, strict=True), RATES, LOSSES
        )
    ]
    results = run_all("images", images.train, cases, options.jobs)

    def format_scores(scores: dict[str, float]) -> str:
        return " / ".join(f"{scores[name]:.{digits}f}" for name, digits in SCORES.items())

    rows = [
        [
            *(cases[i][key] for key in ("model", "batch", "lr")),
            f"{cases[i]['steps']} / {cases[i + 1]['steps']}",
            *map(format_scores, results[i : i + 2]),
        ]
        for i in range(0, len(cases), 2)
    ]
    worst = [
        {
            name: (min if "recall" in name else max)(r[name] for r in results[i::2])
            for name in SCORES
        }
        for i in range(2)
    ]
    rows.append(["worst", "", "", "", *map(format_scores, worst)])
    print_table(["model", "batch size", "rate", "steps", *LOSSES], rows)
