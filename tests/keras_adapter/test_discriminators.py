"""Discriminators of many shapes, through `CTModel`."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_ct import CTLoss, CTModel

from .nets import fit, to_numpy


def apply_patch_critic(x, kind=layers.Conv2D):
    return kind(1, 2)(kind(3, 2, activation="tanh")(x))


class Equalised(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, shape):
        self.w = self.add_weight((shape[-1], self.units), "random_normal")

    def call(self, x):
        return ops.matmul(x, self.w)


NETS = {
    "two scales": (
        (8, 8, 1),
        lambda x: [apply_patch_critic(x), apply_patch_critic(layers.AveragePooling2D(2)(x))],
        2,
    ),
    "ending in Flatten": ((8, 8, 1), lambda x: layers.Flatten()(apply_patch_critic(x)), 1),
    "a layer of its own": ((4,), lambda x: Equalised(1)(ops.tanh(Equalised(5)(x))), 1),
    "1-D": ((11, 2), lambda x: apply_patch_critic(x, layers.Conv1D), 1),
    "3-D": ((3, 4, 5, 1), lambda x: apply_patch_critic(x, layers.Conv3D), 1),
}


def create_generator(shape, inputs=3):
    return keras.Sequential(
        [keras.Input((inputs,)), layers.Dense(int(np.prod(shape))), layers.Reshape(shape)]
    )


def trains_every_kernel(gan, *data):
    kernels = [w for w in gan.trainable_weights if w.ndim > 1]
    before = to_numpy(kernels)
    fit(gan, *data)
    return all(
        np.isfinite(b).all() and (a != b).any()
        for a, b in zip(before, to_numpy(kernels), strict=True)
    )


@pytest.mark.parametrize("name", NETS)
def test_every_kernel_is_trained(name, rng):
    shape, body, scores = NETS[name]
    gan = CTModel(create_generator(shape), keras.Model(x := keras.Input(shape), body(x)))
    real = rng.normal(size=(6, *shape))
    gan.compile("sgd")
    assert len(gan.features.read(ops.ones((2, *shape))).scores) == scores
    assert trains_every_kernel(gan, real)


def test_channels_first_with_label_planes(rng, request):
    keras.config.set_image_data_format("channels_first")
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    critic = keras.Sequential(
        [keras.Input((3, 4, 5)), layers.Flatten(), layers.Dense(4, "tanh"), layers.Dense(1)]
    )
    gan = CTModel(create_generator((1, 4, 5), 5), critic, num_classes=2)
    gan.compile("sgd")
    assert trains_every_kernel(gan, rng.normal(size=(6, 1, 4, 5)), np.arange(6) % 2)


@pytest.mark.parametrize("inputs", [1, 2])
def test_pix2pix(inputs, rng):
    source, target, both = keras.Input((8, 8, 3)), keras.Input((8, 8, 1)), keras.Input((8, 8, 4))
    critic = keras.Model(both, apply_patch_critic(both))
    if inputs == 2:
        critic = keras.Model([source, target], critic(layers.concatenate([source, target])))
    gan = CTModel(keras.Model(source, layers.Conv2D(1, 1)(source)), critic, paired=True)
    gan.compile(keras.optimizers.Adam(0.03), reconstruction_loss="mae", reconstruction_weight=100)
    # A weight may start 2.2 from its goal, and Adam moves it 0.03 a step at most.
    x = rng.normal(size=(16 * 130, 8, 8, 3)).astype("float32")
    assert trains_every_kernel(gan, x, x[..., :1] - x[..., 2:])
    assert np.abs(gan.generate(4, source=x[:4]) - (x[:4, ..., :1] - x[:4, ..., 2:])).mean() < 0.1


def test_the_discriminator_sees_noise_in_training_only(rng):
    def create_model():
        keras.utils.set_random_seed(0)
        generator = keras.Sequential([keras.Input((6, 1)), layers.Dense(2)])
        x = keras.Input((6, 2))
        return CTModel(generator, keras.Model(x, apply_patch_critic(x, layers.Conv1D)))

    source, real, actual = rng.normal(size=(16, 6, 1)), rng.normal(size=(16, 6, 2)), []
    for noise in (0, 0.2):
        (gan := create_model()).compile("sgd", CTLoss(game={"noise": noise}))
        tested = gan.evaluate(source, real, verbose=0, return_dict=True)["critic_loss"]
        actual.append((tested, gan.fit(source, real, verbose=0).history["critic_loss"][0]))
    (clean, quiet), (also_clean, noisy) = actual
    assert clean == also_clean == pytest.approx(quiet, 1e-4) and abs(noisy - quiet) > 1e-3
