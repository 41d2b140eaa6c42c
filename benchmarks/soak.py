"""Train 20,000 adversarial steps on the ring, watching the loss and the memory. Linux only.

Add --keras to go through Keras, on the backend that KERAS_BACKEND names.
"""

import argparse
import contextlib
import io
import os
from collections.abc import Iterator

os.environ["TENSORBOARD_LOGGING"] = "0"

import numpy as np
import torch
from torchgan.models import Generator
from torchgan.trainer import Trainer

from ct_plugins.datasets import ring
from examples.paper.toy import create_mlp
from torchgan_ct import CTDiscriminatorLoss, CTGeneratorLoss

from .common import OUTPUT_DIRECTORY, print_table
from .memory import read_megabytes

ROUNDS, STEPS, BATCH = 5, 4000, 32
DATA = ring().sample(STEPS * BATCH, 0)


class Vectors(Generator):
    def __init__(self) -> None:
        super().__init__(2)
        self.net = create_mlp(2, 64, 64, 2)

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        return self.net(z)


def train_torchgan() -> Iterator[list[np.ndarray]]:
    adam = {"name": torch.optim.Adam, "args": {"lr": 1e-3}}
    models = {"generator": Vectors, "discriminator": lambda: create_mlp(2, 64, 32, 1)}
    models = {name: {"name": make, "optimizer": adam} for name, make in models.items()}
    paths = {"checkpoints": f"{OUTPUT_DIRECTORY}/soak/gan", "recon": f"{OUTPUT_DIRECTORY}/soak"}
    losses = [CTGeneratorLoss(), CTDiscriminatorLoss()]
    trainer = Trainer(models, losses, device="cpu", epochs=1, **paths)
    while True:
        with contextlib.redirect_stdout(io.StringIO()):
            trainer.train(torch.tensor(DATA).split(BATCH))
        parts = (trainer.generator, trainer.discriminator, losses[0])
        yield [p.detach().numpy() for part in parts for p in part.parameters()]


def train_keras() -> Iterator[list[np.ndarray]]:
    import keras

    from keras_ct import CTModel

    def create_network(*widths: int) -> keras.Model:
        hidden = [keras.layers.Dense(width, "relu") for width in widths[:-1]]
        return keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(widths[-1])])

    gan = CTModel(create_network(64, 64, 2), create_network(64, 32, 1))
    gan.compile("adam")
    while True:
        gan.fit(DATA, batch_size=BATCH, verbose=0)
        yield gan.get_weights()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keras", action="store_true")
    rounds = zip(
        range(1, ROUNDS + 1),
        (train_keras if parser.parse_args().keras else train_torchgan)(),
        strict=False,
    )
    rows = (
        [i * STEPS, all(np.isfinite(w).all() for w in weights), round(read_megabytes("VmRSS"))]
        for i, weights in rounds
    )
    print_table(["steps", "all weights finite", "resident MB"], rows)
