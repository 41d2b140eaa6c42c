"""`CTLoss` and `CTLayer` on stock Keras models."""

from functools import partial

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, NumpyCT
from ct_plugins.datasets import ring
from keras_ct import CosineCritic, CTLayer, CTLoss, MetricNavigator, PairNavigator
from keras_ct.backend import ENGINE

from .. import oracle
from ..frameworks import KerasFramework
from . import nets
from .nets import REAL

FAKE = np.random.default_rng(1).normal(size=(32, 2)).astype(np.float32)


def create_identity_model(shape=(2,), loss=None, *middle, **settings):
    model = keras.Sequential([keras.Input(shape), *(middle or [layers.Identity()])])
    model.compile(loss=loss or CTLoss(), **settings)
    return model


def evaluate(model, *data, **settings):
    return model.evaluate(*data, **{"batch_size": 32, "verbose": 0} | settings)


@pytest.mark.seeded
def test_defaults_recover_every_mode_of_an_imbalanced_ring(rng):
    mixture, size = ring(0.05), 128 * 3000
    hidden = [layers.Dense(128, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((2,)), *hidden, layers.Dense(2)])
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, 3000)), CTLoss()
    )
    noise = rng.normal(size=(size, 2)).astype("float32")
    model.fit(noise, mixture.sample(size, rng), batch_size=128, verbose=0)
    scores = mixture.score(model.predict_on_batch(noise[:5000]))
    assert scores.modes == 8
    assert scores.weight_error < 0.15


@pytest.mark.parametrize(
    "loss", [CTLoss.paper, lambda: CTLoss(navigator=PairNavigator(layers.Dense(1)))]
)
def test_a_navigator_that_needs_training_names_ctmodel(loss):
    model = nets.create_generator()
    model.compile("adam", loss())
    with pytest.raises(ValueError, match="CTModel"):
        model.fit(np.zeros((32, 3), "float32"), REAL, verbose=0)


def test_sample_weight_acts_inside_the_plans(rng):
    weights = rng.random(32).astype("float32") * (np.arange(32) < 16)
    expected = NumpyCT()(REAL[:16], FAKE[:16], weights[:16])
    assert_allclose(
        evaluate(create_identity_model(), FAKE, REAL, sample_weight=weights), expected, 1e-4
    )
    assert_allclose(
        evaluate(create_identity_model(), FAKE, REAL, sample_weight=5 * weights[:, None]),
        expected,
        1e-4,
    )


def test_a_batch_of_zero_weights_leaves_the_model_finite():
    model = nets.create_generator()
    model.compile("adam", CTLoss())
    weights = (np.arange(32) < 16).astype("float32")
    data = (np.ones((32, 3), "float32"), REAL)
    if keras.backend.backend() == "torch":  # runs eagerly, so it can look at the weights
        with pytest.raises(ValueError, match="all zero"):
            nets.fit(model, *data, sample_weight=weights)
    else:
        nets.fit(model, *data, sample_weight=weights)
    assert all(np.isfinite(w).all() for w in model.get_weights())


def test_class_weight_reweighs_and_does_not_rescale():
    real, fake = np.arange(32.0, dtype="float32")[:, None] % 2, FAKE[:, :1]
    model = create_identity_model(
        (1,), None, layers.Dense(1, kernel_initializer="ones"), optimizer=keras.optimizers.SGD(0.0)
    )
    loss = nets.fit(model, fake, real, batch_size=32, class_weight={0: 10.0, 1: 30.0})["loss"]
    assert_allclose(loss, NumpyCT()(real, fake, 1 + 2 * real), 1e-4)


def test_masks_remove_rows_and_blank_steps(rng):
    fake, real = rng.normal(size=(2, 32, 4, 2)).astype("float32")
    fake[16:], fake[:4, 2:] = 0, 0
    blanked = real[:16] * (fake[:16] != 0)
    model = create_identity_model((4, 2), None, layers.Masking())
    assert_allclose(evaluate(model, fake, real), NumpyCT()(blanked, fake[:16]), 1e-4)


@pytest.mark.parametrize("shape", [(), (1,), (3, 2), (4, 4, 2), (2, 2, 2, 2)])
def test_any_rank(shape, rng):
    fake, real = rng.normal(size=(2, 32, *shape)).astype("float32")
    targets = real[:, 0] if shape == (1,) else real
    actual = evaluate(create_identity_model(shape), fake, targets)
    assert_allclose(actual, NumpyCT()(real, fake), atol=1e-5)  # a difference of terms near 1


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("size", [21, 17])
def test_partial_last_batches(size, jit):
    jit = jit and keras.backend.backend() != "torch"
    dense = layers.Dense(2, kernel_initializer="identity")
    model = create_identity_model(
        (2,), None, dense, optimizer=keras.optimizers.SGD(0.0), jit_compile=jit
    )
    parts = [NumpyCT()(REAL[rows], FAKE[rows]) for rows in (slice(16), slice(16, size))]
    loss = nets.fit(model, FAKE[:size], REAL[:size])["loss"]
    assert_allclose(loss, np.average(parts, weights=[16, size - 16]), 1e-4)
    assert np.isfinite(dense.get_weights()[0]).all()


def test_several_outputs_and_the_registered_name():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, {"wide": layers.Identity()(inputs), "narrow": inputs[:, :1]})
    model.compile(loss={"wide": CTLoss(), "narrow": "keras_ct>CTLoss"})
    total = evaluate(model, FAKE, {"wide": REAL, "narrow": REAL[:, :1]}, return_dict=True)["loss"]
    assert_allclose(total, NumpyCT()(REAL, FAKE) + NumpyCT()(REAL[:, :1], FAKE[:, :1]), 1e-4)


def test_a_frozen_critic_trains_the_model_and_survives_saving():
    encoder = keras.Sequential([keras.Input((2,)), layers.Dense(5), layers.BatchNormalization()])
    before, model = encoder.get_weights(), nets.create_generator()
    model.compile(
        keras.optimizers.Adam(0.03), CTLoss(0.4, critic=encoder, navigator=MetricNavigator((1, 4)))
    )
    noise = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
    losses = nets.fit(model, noise, REAL, epochs=8)["loss"]
    assert losses[-1] < 0.5 * losses[0]
    assert all(map(np.array_equal, before, encoder.get_weights()))
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    features = NumpyCT(
        CTSpec(0.4, navigator="metric", sharpness=(1, 4)),
        critic=lambda x: oracle.normalize_rows(encoder.predict_on_batch(x)),
    )
    assert_allclose(
        evaluate(loaded, noise, REAL), features(REAL, model.predict_on_batch(noise)), atol=1e-5
    )


def test_a_wrapped_encoder_is_frozen_too():
    encoder = keras.Sequential([keras.Input((2,)), layers.Dense(5), layers.BatchNormalization()])
    bare, wrapped = (
        CTLayer(critic=c)(REAL, FAKE, training=True) for c in (encoder, CosineCritic(encoder))
    )
    assert float(bare) == float(wrapped) and not encoder.get_weights()[-2].any()


def test_conditions_by_keyword_and_a_batch_size_of_one():
    metadata = {"real_condition": FAKE[:16], "fake_condition": FAKE[:16].repeat(2, 0)}
    for loss in (CTLoss(), CTLayer()):
        assert_allclose(
            float(loss(REAL[:16], FAKE, **metadata)), NumpyCT()(REAL[:16], FAKE, **metadata), 1e-4
        )
    with pytest.raises(ValueError, match="batch size of 2"):
        CTLoss()(REAL[:1], FAKE[:1])


def test_loaded_navigator_weights_stay_with_a_stock_model():
    weights = {"log_w": np.array([1, -1], "float32")}
    create_identity_model(loss=CTLoss.from_spec(spec := CTSpec(navigator="metric"), weights)).save(
        "model.keras"
    )
    loss = evaluate(keras.saving.load_model("model.keras"), FAKE, REAL)
    assert_allclose(loss, NumpyCT(spec, weights)(REAL, FAKE), 1e-4)


@pytest.mark.parametrize("make", [partial(CTLayer, navigator="metric"), CTLayer.paper])
def test_the_layer_trains_and_saves_its_navigator(make):
    keras.utils.set_random_seed(0)
    noise, real = keras.Input((3,)), keras.Input((2,))
    layer, generator = make(rho=0.4), nets.create_generator()
    model = keras.Model([noise, real], layer(real, generator(noise)))
    model.compile("adam", loss=lambda _, value: value)
    before, data = nets.to_numpy(layer.trainable_weights), [np.resize(FAKE, (32, 3)), REAL]
    nets.fit(model, data, REAL[:, 0])
    assert not np.array_equal(before[0], nets.to_numpy(layer.trainable_weights)[0])
    copy = keras.Model(model.inputs, model.outputs[0])
    copy.save("layer.keras")
    expected = NumpyCT(layer.ct.spec, layer.ct.navigator_weights())(
        REAL, generator.predict_on_batch(data[0])
    )
    assert_allclose(
        keras.ops.convert_to_numpy(keras.saving.load_model("layer.keras")(data)), expected, 1e-4
    )


def test_second_derivatives_are_right_or_rejected(rng):
    framework = KerasFramework()
    ct = CTLoss(navigator="fixed", debias=False)
    direction = rng.normal(size=(6, 2)).astype("float32")
    real = framework.to_tensor(REAL[:6])

    def compute_directional_derivative(fake):
        return keras.ops.sum(
            ENGINE.compute_input_gradient(
                lambda x: ct(real, fake + x), framework.to_tensor(0 * direction)
            )
            * framework.to_tensor(direction)
        )

    if keras.backend.backend() == "tensorflow":
        with pytest.raises(NotImplementedError, match="second derivative"):
            framework.differentiate(compute_directional_derivative, framework.to_tensor(FAKE[:6]))
        return
    curvature = (
        framework.differentiate(compute_directional_derivative, framework.to_tensor(FAKE[:6]))[1][0]
        * direction
    ).sum()
    up, here, down = (
        NumpyCT(ct.spec)(REAL[:6], FAKE[:6].astype(float) + e * direction.astype(float))
        for e in (1e-4, 0, -1e-4)
    )
    assert_allclose(curvature, (up - 2 * here + down) / 1e-8, atol=1e-4)


def test_uint8_pixels_are_rejected_behind_a_tanh_and_a_uint8_mask_is_not():
    model = keras.Sequential([keras.Input((2, 3)), keras.layers.Dense(3, "tanh")])
    model.compile("sgd", CTLoss())
    noise, mask = np.random.randn(4, 2, 3), np.eye(4, 6, dtype=np.uint8).reshape(4, 2, 3)
    assert np.isfinite(model.fit(noise, mask, verbose=0).history["loss"][0])
    with pytest.raises(Exception, match=r"x / 127\.5 - 1"):  # each backend wraps it in its own type
        model.fit(noise, 255 * mask, verbose=0)
    model.compile("sgd", CTLoss(), jit_compile=keras.backend.backend() == "tensorflow")
    if model.jit_compile:  # it can raise nothing, so the loss says it
        assert np.isnan(model.fit(noise, 255 * mask, verbose=0).history["loss"][0])
        assert np.isfinite(model.get_weights()[0]).all()
