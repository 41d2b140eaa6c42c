import os
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

os.environ.setdefault("TENSORBOARD_LOGGING", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The Hugging Face client raises OverflowError for a connection timeout above 2**31 milliseconds.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.getenv("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))

import ct_plugins
from ct_plugins.kernels import chunking

from .frameworks import ROOT, KerasFramework, TorchFramework


def compute_differences(real, fake):
    return real[..., :, None, :] - fake[..., None, :, :]


ct_plugins.register_cost("manhattan", lambda ops, a, b: ops.sum(abs(compute_differences(a, b)), -1))
ct_plugins.register_navigator(
    "lopsided",
    lambda ops, a, b, w: ops.sum(ops.exp(w["gain"]) * compute_differences(a, 0.5 * b) ** 2, -1),
    lambda features, rng: {"gain": np.zeros(features, np.float32)},
)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="for tests/devices/test_accelerator.py")
    parser.addoption("--seed", type=int, default=0, help="for the tests marked `seeded`")


def pytest_collection_modifyitems(items):
    for item in items:
        if "keras_adapter" in item.path.parts:
            item.add_marker(pytest.mark.keras)


@pytest.fixture(params=["torch", pytest.param("keras", marks=pytest.mark.keras)])
def framework(request):
    return TorchFramework() if request.param == "torch" else KerasFramework()


@pytest.fixture(autouse=True)
def seed(request):
    """Seed every global generator, so that no result depends on the order of the tests."""
    value = request.config.getoption("seed")
    random.seed(value)
    np.random.seed(value)
    torch.manual_seed(value)
    if request.node.get_closest_marker("keras"):
        import keras

        keras.utils.set_random_seed(value)
    return value


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def small_tiles(monkeypatch):
    """Split every problem of more than 16 x 16 points into tiles."""
    monkeypatch.setattr(chunking, "TILE_PAIR_COUNT", 1)


@pytest.fixture
def figures(monkeypatch):
    """Map the path of each Matplotlib figure that a test saves to that figure."""
    from matplotlib.figure import Figure

    saved, save = {}, Figure.savefig

    def record_and_save(figure, path):
        saved[Path(path).resolve()] = figure
        save(figure, path)

    monkeypatch.setattr(Figure, "savefig", record_and_save)
    return saved


@pytest.fixture
def run(monkeypatch):
    """Return a function that runs a script in examples/, and returns its global variables."""

    def run_example(script, *arguments):
        path = ROOT / "examples" / script
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        return runpy.run_path(str(path), run_name="__main__")

    return run_example


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
