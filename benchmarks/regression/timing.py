"""The time of Keras's `fit`, compilation included, under CT and under the energy score.

KERAS_BACKEND=jax python -m benchmarks.regression.timing
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_ct import CTLoss, CTModel, NoiseInjection

from ..common import print_table, time_interleaved

CASES = ((1, 64, 64), (12, 128, 256))  # the target's width, the hidden width and the batch size
STEP_COUNT, INPUT_WIDTH = 1000, 8


def compute_norms(x: Any) -> Any:
    return ops.sqrt(ops.sum(x * x, -1) + 1e-12)


class EnergyScore(keras.Loss):
    def call(self, y: Any, draws: Any) -> Any:
        count = draws.shape[1]
        spread = ops.sum(compute_norms(draws[:, None] - draws[:, :, None]), (1, 2))
        return ops.mean(compute_norms(draws - y[:, None]), 1) - spread / (2 * count * (count - 1))


def create_layers(width: int, hidden: int) -> list[keras.Layer]:
    return [*(layers.Dense(hidden, "relu") for _ in range(3)), layers.Dense(width)]


def create_stock_model(loss: Any, width: int, hidden: int) -> keras.Model:
    stack = [keras.Input((INPUT_WIDTH,)), NoiseInjection(), *create_layers(width, hidden)]
    model = keras.Sequential(stack)
    model.compile("adam", loss)
    return model


def create_paired_model(width: int, hidden: int) -> keras.Model:
    generator = keras.Sequential([keras.Input((INPUT_WIDTH + 4,)), *create_layers(width, hidden)])
    model = CTModel(generator, latent_size=4, paired=True)
    model.compile("adam")
    return model


def fit_model(create: Callable[..., keras.Model], width: int, hidden: int, batch_size: int) -> None:
    x, y = (np.random.randn(STEP_COUNT * batch_size, n) for n in (INPUT_WIDTH, width))
    create(width, hidden).fit(x, y, batch_size=batch_size, verbose=0)


if __name__ == "__main__":
    models = {
        "energy score": partial(create_stock_model, EnergyScore()),
        "CTLoss": partial(create_stock_model, CTLoss()),
        "CTModel": create_paired_model,
    }
    rows = []
    for case in CASES:
        times = time_interleaved({k: partial(fit_model, f, *case) for k, f in models.items()}, 0)
        baseline = times.pop("energy score")
        rows.append([*case, f"{baseline:.1f}", *(f"{t / baseline:.2f}" for t in times.values())])
    print_table(["target", "hidden", "batch", "energy score, s", *list(models)[1:]], rows)
