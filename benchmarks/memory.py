"""Extra peak memory of one forward and backward pass, each in a fresh process. Linux only.

Add --keras to go through Keras, on the backend that KERAS_BACKEND names.
"""

import argparse
import multiprocessing
import re
from pathlib import Path

import torch

from torchgan_ct import CTGame

from . import interfaces
from .common import print_table

CASES = [(loss, 15_000) for loss in ("default", "with conditions", "feature sets")]
CASES += [("published", 1024)]


def read_megabytes(name: str) -> float:
    """Read VmRSS, the resident memory, or VmHWM, its peak."""
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def create_feature_set_pass(n: int) -> interfaces.Pass:
    """The game on signals of 4 x 64 numbers, with a frozen convolution for an encoder."""
    game = CTGame(torch.nn.Conv1d(4, 8, 2, 2).requires_grad_(False))
    real, fake = interfaces.sample_sets(n, 256)
    return lambda: game(real.view(n, 4, 64), fake.view(n, 4, 64)).backward()


def measure_memory(loss: str, n: int, keras: bool) -> int:
    create_pass = interfaces.create_keras_pass if keras else interfaces.create_torch_pass
    create_pass(8, 256, loss == "published")()  # load the libraries first
    condition = torch.randn(n, 3)
    metadata = (
        {"real_condition": condition, "fake_condition": condition} if "conditions" in loss else {}
    )
    run = (
        create_feature_set_pass(n)
        if "sets" in loss
        else create_pass(n, 256, loss == "published", **metadata)
    )
    Path("/proc/self/clear_refs").write_text("5")  # reset the peak
    before = read_megabytes("VmRSS")
    run()
    return round(read_megabytes("VmHWM") - before)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keras", action="store_true")
    keras = parser.parse_args().keras
    cases = CASES[::3] if keras else CASES
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print_table(
            ["loss", "N = M", "MB"], ([*c, pool.apply(measure_memory, (*c, keras))] for c in cases)
        )
