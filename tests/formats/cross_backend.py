"""Resume every other backend's file in this directory, then save this backend's."""

from pathlib import Path

import keras
import numpy as np

from tests.keras_adapter import nets

SOURCE = np.resize(nets.REAL[::-1], (32, 3))  # each backend turns a seed into different noise


def continue_training(gan):
    nets.fit(gan, SOURCE, nets.REAL)
    return np.concatenate(
        [x.ravel() for x in nets.to_numpy([*gan.weights, *gan.optimizer.variables])]
    )


def create_networks():
    normalised = keras.layers.SpectralNormalization(keras.layers.Dense(4, "tanh"))
    return nets.create_generator(keras.layers.BatchNormalization()), nets.create_discriminator(
        normalised
    )


own = Path(f"{keras.backend.backend()}.keras")
for path in sorted(set(Path().glob("*.keras")) - {own}):
    actual = continue_training(keras.saving.load_model(path))
    np.testing.assert_allclose(actual, np.load(path.with_suffix(".npy")), atol=1e-4)
    print(f"resumed {path.stem}")
if not own.exists():
    gan = nets.create_model(create_networks, keras.optimizers.Adam(0.01, epsilon=1e-3))
    continue_training(gan)
    gan.save(own)
    np.save(own.with_suffix(".npy"), continue_training(gan))
