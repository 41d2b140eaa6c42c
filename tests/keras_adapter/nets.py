"""Small networks and data for the Keras tests."""

import keras
import numpy as np
from keras import layers

from keras_ct import CTLoss, CTModel

REAL = np.random.default_rng(0).normal(1, 0.5, (32, 2)).astype(np.float32)
IMAGES = np.random.default_rng(0).uniform(-1, 1, (16, 8, 8, 1)).astype(np.float32)


def create_generator(*middle):
    return keras.Sequential([keras.Input((3,)), layers.Dense(8, "tanh"), *middle, layers.Dense(2)])


def create_discriminator(*middle, head=None):
    return keras.Sequential(
        [keras.Input((2,)), layers.Dense(6, "tanh"), *middle, layers.Dense(1, head)]
    )


def create_stateful_networks():
    """A generator and a critic with every kind of layer state."""
    middle = layers.SpectralNormalization(layers.Dense(5, "tanh"))
    return create_generator(layers.BatchNormalization(), layers.Dropout(0.2)), create_discriminator(
        middle, layers.BatchNormalization(), layers.Dropout(0.2, seed=1)
    )


def create_model(networks=None, optimizer=None, loss=None, seed=0, **settings):
    keras.utils.set_random_seed(seed)
    gan = CTModel(*(networks or (lambda: (create_generator(), create_discriminator())))())
    gan.compile(optimizer or keras.optimizers.Adam(0.01), loss or CTLoss(), **settings)
    return gan


def fit(gan, data=REAL, *extra, **settings):
    return gan.fit(
        data, *extra, **{"batch_size": 16, "verbose": 0, "shuffle": False} | settings
    ).history


def to_numpy(variables):
    return [keras.ops.convert_to_numpy(v).copy() for v in variables]


def take_snapshot(gan):
    parts = {"generator": gan.generator, "navigator": gan.navigator, "critic": gan.critic}
    return {
        k: to_numpy(part.weights) for k, part in parts.items() if part is not None and part.weights
    }


def find_changed(gan, before):
    """Name the parts that have changed, all of which must be finite."""
    after = take_snapshot(gan)
    assert all(np.isfinite(w).all() for part in after.values() for w in part)
    return {name for name in after if not all(map(np.array_equal, after[name], before[name]))}
