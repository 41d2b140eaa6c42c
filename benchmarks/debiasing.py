"""The default loss where a biased one goes wrong: tiny batches, flags, raw tables, many classes."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

os.environ["TENSORBOARD_LOGGING"] = os.environ["CONSOLE_LOGGING"] = "0"
os.environ.setdefault("KERAS_BACKEND", "jax")

import numpy as np
import torch
from scipy.stats import ks_2samp
from sklearn import datasets
from torch import Tensor, nn
from torchgan.models import Generator
from torchgan.trainer import Trainer

from examples.paper.toy import create_mlp
from torchgan_ct import CTGeneratorLoss, CTLoss

from .common import Settings, create_parser, format_range, print_table, run_seeds

STEPS, SAMPLES = 5000, 100_000
OUTPUT_ACTIVATIONS = {"linear": nn.Identity(), "sigmoid": nn.Sigmoid(), "softmax": nn.Softmax(1)}


def minimize_loss(
    parameters: Any, loss: Callable[[], Tensor], lr: float = 2e-3, steps: int = STEPS
) -> None:
    optimizer = torch.optim.Adam(parameters, lr, (0.5, 0.999), fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        decay.step()


def fit(
    real: Callable[[int], Tensor],
    activation: Any,
    batch: int = 128,
    navigator: Any = None,
    **extra: Any,
) -> np.ndarray:
    """Train an MLP with this `activation`, and return its samples."""
    width, ct = real(1).shape[1], CTLoss(navigator=navigator)
    net, noise = create_mlp(max(width, 16), 128, 128, 128, width), max(width, 16)
    parameters = [*net.parameters(), *ct.parameters()]
    minimize_loss(
        parameters, lambda: ct(real(batch), activation(net(torch.randn(batch, noise)))), **extra
    )
    return activation(net(torch.randn(SAMPLES, noise))).detach().numpy()


def fit_gaussian(batch: int) -> Settings:
    fake = fit(lambda n: torch.randn(n, 2), nn.Identity(), batch, lr=5e-4, steps=4 * STEPS)
    return {"sd / true": float(fake.std(0).mean())}


def fit_one_hot(activation: str) -> Settings:
    probabilities = torch.tensor([0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.02])
    fake = fit(
        lambda n: torch.eye(7)[torch.multinomial(probabilities, n, True)],
        OUTPUT_ACTIVATIONS[activation],
    )
    fractions = np.bincount(fake.argmax(1), minlength=7) / len(fake)
    return {"total variation": float(np.abs(fractions - probabilities.numpy()).sum() / 2)}


def fit_flags(activation: str) -> Settings:
    probabilities = torch.tensor([0.05, 0.1, 0.2, 0.5, 0.8])
    fake = fit(lambda n: (torch.rand(n, 5) < probabilities).float(), OUTPUT_ACTIVATIONS[activation])
    return {
        "worst column's error": float(np.abs((fake > 0.5).mean(0) - probabilities.numpy()).max())
    }


def fit_raw_table(name: str, navigator: str | None = None) -> Settings:
    """The loss sees the raw columns. The generator's last step puts its output in their range."""
    real = torch.tensor(getattr(datasets, f"load_{name}")().data).float()
    mean, sd = real.mean(0), real.std(0)
    fake = fit(
        lambda n: real[torch.randint(len(real), (n,))], lambda x: mean + sd * x, 128, navigator
    )
    errors = np.abs(np.corrcoef(real.T) - np.corrcoef(fake.T))[np.triu_indices(len(mean), 1)]
    median = float(np.median(ks_2samp(real, fake[:20_000]).statistic))
    return {"median KS": median, "correlation error": float(errors.mean())}


def fit_sine(units: float, copies: int) -> Settings:
    """y = sin x, plus 2 with chance 0.3, plus noise of 0.1. The loss sees x in these `units`."""
    net, ct = create_mlp(5, 128, 128, 128, 1), CTLoss()

    def generate(x: Tensor) -> Tensor:
        return net(torch.cat([x, torch.randn(len(x), 4)], 1))

    def compute_loss() -> Tensor:
        x = torch.rand(64, 1) * 6 - 3
        y = x.sin() + 2 * (torch.rand(64, 1) < 0.3) + 0.1 * torch.randn(64, 1)
        again = x.repeat(copies, 1)
        return ct(y, generate(again), real_condition=units * x, fake_condition=units * again)

    minimize_loss(net.parameters(), compute_loss, 4e-3, 3000)
    x = torch.rand(SAMPLES, 1) * 6 - 3
    above = (generate(x) - x.sin()).detach().numpy()
    on_branch = np.abs(above - 2 * (above > 1)) < 0.3
    return {"upper fraction": float(np.mean(above > 1)), "on a branch": float(on_branch.mean())}


class PerClass(Generator):
    def __init__(self) -> None:
        super().__init__(2, "required")
        self.num_classes = 1000
        self.means = nn.Embedding(1000, 2)
        self.spread = nn.Linear(2, 2, False)

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.spread(z) + (0 if labels is None else self.means(labels))


def fit_classes(framework: str) -> Settings:
    """1,000 classes of deviation 0.3, in batches of 64."""
    means, labels = np.random.randn(1000, 2), np.random.randint(1000, size=64 * 4000)
    real = np.random.normal(means[labels], 0.3).astype("float32")
    if framework == "TorchGAN":
        decay = {"name": torch.optim.lr_scheduler.CosineAnnealingLR, "args": {"T_max": 10}}
        adam = {"name": torch.optim.Adam, "args": {"lr": 0.05}, "scheduler": decay}
        with tempfile.TemporaryDirectory() as directory:
            paths = {"checkpoints": f"{directory}/gan", "recon": directory}
            models = {"generator": {"name": PerClass, "optimizer": adam}}
            trainer = Trainer(models, [CTGeneratorLoss()], device="cpu", epochs=10, **paths)
            rows = torch.utils.data.TensorDataset(torch.tensor(real), torch.tensor(labels))
            sampler = torch.utils.data.RandomSampler(rows, num_samples=64 * 400)
            trainer(torch.utils.data.DataLoader(rows, 64, sampler=sampler))
        learned_means, mixing = (p.detach().numpy() for p in trainer.generator.parameters())
    else:
        import keras

        import keras_ct

        noise, label = keras.Input((2,)), keras.Input((), dtype="int32")
        table, dense = keras.layers.Embedding(1000, 2), keras.layers.Dense(2, use_bias=False)
        gan = keras_ct.CTModel(keras.Model([noise, label], table(label) + dense(noise)))
        gan.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, 4000)))
        gan.fit(real, labels, batch_size=64, verbose=0)
        learned_means, mixing = table.get_weights()[0], dense.get_weights()[0]
    error = float(np.linalg.norm(learned_means - means, axis=1).mean())
    return {"error of means": error, "sd / true": float(np.linalg.norm(mixing) / 2**0.5 / 0.3)}


CASES: list[Settings] = [
    *({"case": "classes", "framework": framework} for framework in ("TorchGAN", "Keras")),
    *({"case": "gaussian", "batch": batch} for batch in (2, 4, 8)),
    *({"case": "one_hot", "activation": activation} for activation in ("linear", "softmax")),
    *({"case": "flags", "activation": activation} for activation in ("linear", "sigmoid")),
    *({"case": "raw_table", "name": name} for name in ("wine", "breast_cancer")),
    {"case": "raw_table", "name": "breast_cancer", "navigator": "metric"},
    *({"case": "sine", "units": u, "copies": n} for u, n in ((1, 2), (1e4, 2), (1, 1))),
]


def run(case: str, seed: int, **settings: Any) -> Settings:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    return globals()[f"fit_{case}"](**settings)


if __name__ == "__main__":
    results = run_seeds("debiasing", run, CASES, create_parser(__doc__).parse_args().jobs)
    rows = (
        [", ".join(map(str, case.values())), name, format_range(runs, name, 3)]
        for case, runs in zip(CASES, results, strict=True)
        for name in runs[0]
    )
    print_table(["case", "score", "median (range)"], rows)
