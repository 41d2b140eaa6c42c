"""Timing side by side, running many trainings, and printing tables."""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

OUTPUT_DIRECTORY = Path("out/benchmarks")
SEEDS = (0, 1, 2)
Settings = dict[str, Any]


def create_parser(description: str | None, tables: Iterable[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    if choices := list(tables):
        parser.add_argument("table", choices=choices)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="for the image and speed tables")
    return parser


def time_interleaved(
    functions: Mapping[str, Callable[[], Any]], seconds: float = 2.0, device: str = "cpu"
) -> dict[str, float]:
    """Return each function's median time. They alternate, so machine noise affects all."""
    wait = torch.get_device_module(device).synchronize
    for function in functions.values():
        function()
    wait()
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(3):
        for name, function in functions.items():
            end = time.perf_counter() + seconds / 3 / len(functions)
            while True:
                start = time.perf_counter()
                function()
                wait()
                times[name].append(time.perf_counter() - start)
                if time.perf_counter() > end:
                    break
    return {name: statistics.median(values) for name, values in times.items()}


def _to_key(settings: Settings) -> str:
    return json.dumps(settings, sort_keys=True)


def _run(function: Callable[..., Settings], settings: Settings) -> tuple[Settings, Settings]:
    return settings, function(**settings)


def run_all(
    name: str, function: Callable[..., Settings], runs: Sequence[Settings], jobs: int
) -> list[Settings]:
    """Return `function(**settings)` for each run.

    Results are kept in out/benchmarks/<name>.jsonl, so an interrupted table resumes.
    Delete that file to measure again.
    """
    path = OUTPUT_DIRECTORY / f"{name}.jsonl"
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = {_to_key(k): v for k, v in map(json.loads, path.read_text().splitlines())}
    if missing := [settings for settings in runs if _to_key(settings) not in done]:
        with multiprocessing.get_context("spawn").Pool(jobs) as pool:
            for settings, result in pool.imap_unordered(partial(_run, function), missing):
                done[_to_key(settings)] = result
                with path.open("a") as file:
                    print(json.dumps([settings, result]), file=file)
    return [done[_to_key(settings)] for settings in runs]


def run_seeds(
    name: str, function: Callable[..., Settings], cases: Sequence[Settings], jobs: int
) -> list[list[Settings]]:
    """Return each case's results on every seed."""
    results = run_all(name, function, [c | {"seed": seed} for c in cases for seed in SEEDS], jobs)
    return [results[i : i + len(SEEDS)] for i in range(0, len(results), len(SEEDS))]


def format_range(results: Sequence[Settings], name: str, digits: int) -> str:
    """Format the median and the range."""
    values = [result[name] for result in results]
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, a row at a time."""
    print("\n| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
