"""Callbacks that evaluate a `CTModel`'s samples after each epoch."""

import os
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from ct_plugins.backends.ops import Array

Network = Callable[[Array], Array] | None


class SampleGrid(keras.callbacks.Callback):
    """Saves a grid of images, from the same noise each epoch, as `folder/epoch<n>.png`.

    Args:
        folder: The output directory.
        samples: The number of images.
        columns: The number of images in a row.
        value_range: The range of the pixel values.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        samples: int = 100,
        columns: int = 10,
        value_range: tuple[float, float] = (-1.0, 1.0),
    ) -> None:
        from ct_plugins.plots import image_grid, save_grid

        super().__init__()
        self.folder, self.samples = Path(folder), samples
        self._tile, self._save = image_grid, save_grid
        self.layout = {"columns": columns, "value_range": value_range}

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self._tile(self.model.generate(1))  # reject non-image samples before training

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        images = self.model.generate(self.samples, seed=0)
        self._save(images, self.folder / f"epoch{epoch + 1}.png", **self.layout)  # type: ignore[arg-type]


class SampleQuality(keras.callbacks.Callback):
    """Adds quality scores to each epoch's logs; list it before callbacks that monitor them.

    Args:
        real, features, classifier: As in `ct_plugins.metrics.QualityMeter`. The two networks may
            be Keras models.
        samples: How many samples to generate, from the same noise each epoch.
    """

    def __init__(
        self, real: Array, features: Network = None, classifier: Network = None, samples: int = 5000
    ) -> None:
        from ct_plugins.metrics import QualityMeter

        super().__init__()
        features, classifier = (
            getattr(net, "predict_on_batch", net) for net in (features, classifier)
        )
        self.meter, self.samples = QualityMeter(real, features, classifier), samples

    def _generate(self) -> np.ndarray:
        if hasattr(self.model, "generate"):
            return np.asarray(self.model.generate(self.samples, seed=0))
        shape = (self.samples, *self.model.inputs[0].shape[1:])  # a stock model fed by noise
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        return keras.ops.convert_to_numpy(self.model(noise))

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if logs is not None:
            logs.update(self.meter(self._generate()))
