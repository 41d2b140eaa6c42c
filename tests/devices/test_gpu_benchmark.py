"""`python -m benchmarks.gpu`, at a small size on the CPU."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def run_benchmark(monkeypatch, arguments):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.setattr(sys, "argv", ["gpu", "--data=photos", "--device=cpu", *arguments.split()])
    runpy.run_module("benchmarks.gpu", run_name="__main__")


def test_the_table_has_step_times_and_distances_for_both_models(monkeypatch, capsys, rng):
    Path("photos/train/class").mkdir(parents=True)
    for i, pixels in enumerate(rng.integers(0, 256, (64, 32, 32, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/train/class/{i}.png")
    run_benchmark(monkeypatch, "--skip-checks --width=2 --samples=3 --max-steps=2 --modes")
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[3:]]
    assert [row[0].split()[:2] for row in rows] == [
        [model, measure] for measure in ("step,", "FID") for model in ("dcgan", "sngan")
    ]
    for _, ct, gan, ratio in rows:
        assert float(ratio) == pytest.approx(float(ct) / float(gan), abs=0.03)


def test_a_cuda_graph_on_the_cpu_is_rejected(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_benchmark(monkeypatch, "")
    assert "needs --device cuda" in capsys.readouterr().err
