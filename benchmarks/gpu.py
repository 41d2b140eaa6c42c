"""Check, time and train on a GPU within a time limit, and print one table.

    python -m benchmarks.gpu --data cifar10 --minutes 30      cifar10/{train,test}/<class>/

It runs the accelerator tests, and times eager, compiled and CUDA-graph steps against a GAN's. The
remaining time is shared equally among a DCGAN and an SNGAN under both losses. The FID uses the
weights timm/inception_v3.tv_in1k, so it is close to the standard one but not equal to it.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timm
import torch
from torch import Tensor

from ct_plugins.metrics import frechet_distance
from torchgan_ct.critic.pretrained import Preprocessing

from .common import print_table, time_interleaved
from .evaluation import load_images
from .recipes import Run

MODELS = {"dcgan": (64, "non-saturating"), "sngan": (128, "hinge")}  # the width and the GAN loss
BATCH_SIZE, LEARNING_RATE, EVALUATION_BATCH_SIZE = 64, 2e-4, 100
STEP_MODES = ("eager", "compiled", "CUDA graph")
TEST_FILE = Path(__file__).parents[1] / "tests/devices/test_accelerator.py"
Step = Callable[[], None]


def run_checks(device: str) -> str:
    command = [sys.executable, "-m", "pytest", str(TEST_FILE), "--device", device]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return result.stdout.splitlines()[-1]


def capture_graph(run: Run, step: Step) -> Step:
    for optimizer in run.optimizers:
        optimizer.param_groups[0]["capturable"] = True
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):  # capture needs the optimizers' state and the libraries' workspaces
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        step()
    return graph.replay


def create_step(run: Run, real: Tensor, mode: str) -> Step:
    step = partial(run.step, real)
    if mode == "compiled":
        run.generator.compile()
        run.losses = [torch.compile(loss) for loss in run.losses]
    return capture_graph(run, step) if mode == "CUDA graph" else step


def create_inception(device: str) -> Callable[[Tensor], Tensor]:
    net = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0)
    net, preprocess = net.to(device).eval(), Preprocessing.from_model(net)

    @torch.no_grad()
    def compute_features(images: Tensor) -> Tensor:
        batches = images.split(EVALUATION_BATCH_SIZE)
        return torch.cat([net(preprocess(x, (-1, 1))) for x in batches]).cpu()

    return compute_features


def measure_all(options: argparse.Namespace) -> Iterator[list[str]]:
    deadline, device = time.monotonic() + 60 * options.minutes, options.device
    if not options.skip_checks:
        yield ["values, precisions and resuming", run_checks(device), "", ""]
    real = load_images(options.data, "train")[0].to(device)

    def create_run(model: str, loss: str) -> Run:
        torch.manual_seed(0)
        return Run(
            loss, real.shape[1], LEARNING_RATE, options.width or MODELS[model][0], device, model
        )

    def time_steps(model: str, mode: str) -> dict[str, float]:
        runs = {loss: create_run(model, loss) for loss in ("CT game", MODELS[model][1])}
        steps = {loss: create_step(run, real[:BATCH_SIZE], mode) for loss, run in runs.items()}
        return time_interleaved(steps, 2, device)

    def format_row(name: str, values: list[float]) -> list[str]:
        return [name, *(f"{x:.1f}" for x in values), f"{values[0] / values[1]:.2f}"]

    step_times = {model: time_steps(model, "eager") for model in MODELS}
    for model, times in step_times.items():
        yield format_row(f"{model} step, eager, ms", [1e3 * x for x in times.values()])
    for mode in options.modes:
        times = time_steps("dcgan", mode)
        yield format_row(f"dcgan step, {mode}, ms", [1e3 * x for x in times.values()])

    compute_features, start = create_inception(device), time.monotonic()
    real_features = compute_features(real[: options.samples])
    frechet_distance(real_features, real_features)
    evaluation_seconds, remaining_count = time.monotonic() - start, 2 * len(MODELS)
    for model, times in step_times.items():
        seconds = (deadline - time.monotonic()) / remaining_count - evaluation_seconds
        if seconds < max(times.values()):
            sys.exit("No time is left for training. Raise --minutes, or lower --samples.")
        seconds = min(seconds, options.max_steps * max(times.values()))
        distances, remaining_count = [], remaining_count - 2
        for loss, step_time in times.items():
            generator = create_run(model, loss).train(real, round(seconds / step_time), BATCH_SIZE)
            with torch.no_grad():
                (noise,) = generator.sampler(options.samples, device)
                fake = torch.cat([generator(x) for x in noise.split(EVALUATION_BATCH_SIZE)])
            distances.append(frechet_distance(real_features, compute_features(fake)))
        yield format_row(f"{model} FID of {options.samples} samples, {seconds:.0f} s", distances)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", required=True, help="fashion, or CIFAR-10's directory")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--modes", nargs="*", choices=STEP_MODES[1:], default=STEP_MODES[1:])
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--max-steps", type=int, default=100_000, help="for the slower loss")
    parser.add_argument("--width", type=int, help="replaces the standard widths")
    parser.add_argument("--skip-checks", action="store_true")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. For a trial, pass --device cpu --modes compiled.")
    if options.device != "cuda" and "CUDA graph" in options.modes:
        parser.error("A CUDA graph needs --device cuda. Pass --modes compiled.")
    name = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print_table(
        [f"{name}, torch {torch.__version__}", "CT", "GAN", "CT / GAN"], measure_all(options)
    )
