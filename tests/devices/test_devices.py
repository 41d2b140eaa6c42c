"""Losses and updated weights on two devices equal those on one."""

from pathlib import Path

import pytest

from ..frameworks import ROOT, TORCHRUN, run_python

HERE = Path(__file__).parent


def test_torch_torchgan_and_keras_under_torchrun():
    assert (
        run_python(*TORCHRUN, HERE / "torch_processes.py").stdout.count("equal to one process") == 2
    )
    assert sorted(path.name for path in Path("distributed").iterdir()) == [
        "gan0.model",
        "gan1.model",
    ]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_keras_on_two_logical_devices(backend):
    assert (
        "equal to one device" in run_python(HERE / "keras_devices.py", KERAS_BACKEND=backend).stdout
    )


def test_the_torchrun_example():
    assert (
        run_python(*TORCHRUN, ROOT / "examples/ddp.py", "--steps=5").stdout.count("ModeScores") == 1
    )


def test_wrapped_critics_under_torchrun():
    output = run_python(*TORCHRUN, HERE / "critic_wrappers.py").stdout
    assert output.count("equal to one process") == 2
