"""Speed against the baselines, side by side. Run it on an idle machine.

    python -m benchmarks.speed geomloss   the default against GeomLoss's Sinkhorn
    python -m benchmarks.speed steps      a whole training step against a GAN's
    python -m benchmarks.speed direct     the published navigator against the broadcast formula

Add --keras to go through Keras, on the backend that KERAS_BACKEND names.
"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import dcgan, interfaces
from .common import create_parser, print_table, time_interleaved
from .recipes import Run

SIZES, WIDTHS = (32, 200, 900, 4096), (2, 70, 500, 2048)
STEPS = ((16, 64), (16, 256), (64, 64))  # step_channels and batch


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (func.is_view or "view" in func.__name__)
        return func(*args, **(kwargs or {}))


def count_operations(function: Callable[[], Any]) -> int:
    """Count torch's operations in one call, excluding views."""
    with Counter() as counter:
        function()
    return counter.count


def compare_with_direct(keras: bool) -> Iterator[list[str]]:
    create_pass = interfaces.create_keras_pass if keras else interfaces.create_torch_pass
    for n in (256, 64):
        passes = {
            "direct": interfaces.create_direct_pass(n, 256),
            "published": create_pass(n, 256, True),
        }
        times = time_interleaved(passes, 3 if n > 64 else 1, interfaces.device)
        yield [
            str(n),
            f"{times['published'] * 1e3:.0f}",
            f"{times['direct'] / times['published']:.1f}x",
        ]


def compare_with_geomloss(keras: bool, sizes: list[int]) -> Iterator[list[str]]:
    create_pass = interfaces.create_keras_pass if keras else interfaces.create_torch_pass
    ratios = []
    for n in sizes:
        row = [str(n)]
        for d in WIDTHS:
            times = time_interleaved(
                {"CT": create_pass(n, d), "Sinkhorn": interfaces.create_sinkhorn_pass(n, d)},
                0.4,
                interfaces.device,
            )
            ratios.append(times["Sinkhorn"] / times["CT"])
            row.append(f"{ratios[-1]:.1f}x ({times['CT'] * 1e3:.1f} ms)")
        yield row
    summary = f"median {statistics.median(ratios):.1f}x, minimum {min(ratios):.1f}x"
    count = "" if keras else f", {count_operations(create_pass(64, 48))} operations"
    yield [summary + count] + [""] * len(WIDTHS)


def time_torch_steps(width: int, batch: int) -> Iterator[list[Any]]:
    device, pair = interfaces.device, ("CT game", "non-saturating")
    real = torch.rand(batch, 3, 32, 32, device=device)
    frameworks = {
        "TorchGAN": [
            partial(dcgan.run_iteration, dcgan.create_trainer(k, width, device), real) for k in pair
        ],
        "CTGame": [partial(Run(k, 3, 1e-4, width, device).step, real) for k in pair],
    }
    for framework, (ct, gan) in frameworks.items():
        times = time_interleaved({"CT": ct, "GAN": gan}, 2.5, interfaces.device)
        yield [
            framework,
            times["CT"],
            times["GAN"],
            f"{count_operations(ct) / count_operations(gan):.2f}",
        ]


def time_keras_steps(width: int, batch: int, count: int = 8) -> Iterator[list[Any]]:
    """CT is timed over an epoch of `fit`, with its data handling; the GAN is a bare loop."""
    import keras

    from . import keras_dcgan

    real = np.random.rand(batch, 32, 32, 1).astype("float32")
    gan, step = keras_dcgan.create_ct_model(width), keras_dcgan.create_gan_step(width)
    data, tensor = np.tile(real, (count, 1, 1, 1)), keras.ops.convert_to_tensor(real)
    marks: list[float] = []

    def record_time(*_: object) -> None:
        marks.append(perf_counter())

    timer = keras.callbacks.LambdaCallback(on_epoch_begin=record_time, on_epoch_end=record_time)
    bare = []
    for _ in range(4):  # the first round compiles
        gan.fit(data, batch_size=batch, verbose=0, callbacks=[timer])
        start = perf_counter()
        for _ in range(count):
            step(tensor)
        torch.get_device_module(interfaces.device).synchronize()
        bare.append(perf_counter() - start)
    times = (statistics.median(rounds[1:]) / count for rounds in (np.diff(marks)[::2], bare))
    yield [f"Keras on {keras.backend.backend()}", *times, ""]


def time_steps(keras: bool) -> Iterator[list[Any]]:
    for width, batch in STEPS[: 1 if keras else None]:
        for framework, ct, gan, count in (time_keras_steps if keras else time_torch_steps)(
            width, batch
        ):
            yield [framework, width, batch, f"{ct * 1e3:.1f}", f"{ct / gan:.2f}", count]


if __name__ == "__main__":
    parser = create_parser(__doc__, ["geomloss", "steps", "direct"])
    parser.add_argument("--keras", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    options = parser.parse_args()
    interfaces.device = options.device
    if options.table == "direct":
        print_table(["N", "ms", "faster than direct"], compare_with_direct(options.keras))
    elif options.table == "geomloss":
        print_table(
            ["N", *(f"D = {d}" for d in WIDTHS)],
            compare_with_geomloss(options.keras, options.sizes),
        )
    else:
        header = ["interface", "step_channels", "batch", "ms", "time / GAN's", "operations / GAN's"]
        print_table(header, time_steps(options.keras))
