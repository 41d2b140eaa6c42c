"""Learning p(y | x): `NoiseInjection` on stock models, and paired generators."""

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal

from ct_plugins import NumpyCT
from keras_ct import CTLoss, CTModel, NoiseInjection

from ..frameworks import ROOT
from . import nets


@pytest.mark.seeded
def test_a_stock_model_learns_the_mean_and_the_spread(rng):
    x = rng.uniform(0, 1, (64 * 800 + 1, 1))
    y = 3 * x[:, 0] + (0.1 + x[:, 0]) * rng.normal(size=len(x))
    hidden = [layers.Dense(32, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), NoiseInjection(), *hidden, layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(1e-2, 800)
    model.compile(
        keras.optimizers.Adam(rate), CTLoss(), jit_compile=keras.backend.backend() != "torch"
    )
    model.fit(x, y, batch_size=64, verbose=0)  # the last batch has one row

    draws = model.predict(np.repeat([[0.2], [0.8]], 512, 0), 64, verbose=0).reshape(2, -1)
    assert len(np.unique(draws)) > 0.9 * draws.size
    assert_allclose(draws.mean(1), [0.6, 2.4], atol=0.1)
    assert_allclose(draws.std(1), [0.3, 0.9], rtol=0.15)


def test_dict_inputs_with_an_image_train_save_and_resume(rng):
    inputs = {"image": keras.Input((4, 4, 1), name="image"), "row": keras.Input((2,), name="row")}
    features = layers.concatenate([layers.Flatten()(inputs["image"]), inputs["row"]])
    model = keras.Model(inputs, layers.Dense(3)(NoiseInjection(4, 2)(features)))
    model.compile("sgd", CTLoss())
    x = {"image": rng.normal(size=(8, 4, 4, 1)), "row": rng.normal(size=(8, 2))}
    y, weights = rng.normal(size=(8, 3)), rng.random(8)
    nets.fit(model, x, y, sample_weight=weights)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")

    expected, actual = (nets.fit(m, x, y, sample_weight=weights) for m in (model, loaded))
    assert_allclose(actual["loss"], expected["loss"], 1e-5)
    assert_allclose(loaded.get_weights()[0], model.get_weights()[0], atol=1e-6)


def test_a_stored_model_opens_and_trains_on():
    model = keras.saving.load_model(ROOT / "tests/formats/v4/draws.keras")
    assert int(model.optimizer.iterations) == 2 and model.loss.spec.rho == 0.25
    assert nets.to_numpy(model.layers[0].variables)[0].tolist()[0] == 7
    assert 0 < nets.fit(model, nets.REAL, nets.REAL[:, 0])["loss"][0] < 2


def test_masked_steps_and_zero_weights_have_no_influence(rng):
    stack = [layers.Masking(), NoiseInjection(4), layers.Dense(1)]
    model = keras.Sequential([keras.Input((None, 2)), *stack])
    model.compile(loss=CTLoss())
    x, y, weights = rng.normal(size=(6, 3, 2)), rng.normal(size=(6, 3)), np.arange(6.0)
    x[:3, 2], x[5] = 0, 0
    is_kept = x.any(-1)
    model.set_weights([np.eye(6, 1), np.ones(1)])  # the output ignores the noise
    draws = np.repeat(((x[..., 0] + 1) * is_kept)[:, None], 4, 1)

    expected = NumpyCT()(y * is_kept, draws, weights * is_kept.any(1))
    y[~is_kept], y[0] = 1000, -1000
    assert_allclose(model.evaluate(x, y, sample_weight=weights, verbose=0), expected, 1e-4)


def test_positions_share_half_of_the_noise():
    noise = keras.ops.convert_to_numpy(NoiseInjection(3, 4)(np.ones((2, 5, 1), "float32")))
    assert noise.shape == (2, 3, 5, 5)
    assert_array_equal(np.ptp(noise, 2).min((0, 1)) > 0, [False, False, False, True, True])
    assert_array_equal(np.ptp(noise, 1).min((0, 1)) > 0, [False, True, True, True, True])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: NoiseInjection(draw_count=1), "draw_count must be an integer of at least 2"),
        (lambda: NoiseInjection(noise_size=0.5), "noise_size must be an integer"),
        (lambda: NoiseInjection()(np.ones(3)), r"reshape \(N,\)"),
        (lambda: NoiseInjection()([np.ones((3, 1))] * 2), "Concatenate"),
    ],
)
def test_invalid_arguments_raise(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_generate_has_the_spread_of_random_layers_and_changes_no_state():
    stack = [layers.GaussianNoise(0.5), layers.BatchNormalization(), layers.Dropout(0.01)]
    gan = CTModel(keras.Sequential([keras.Input((1,)), *stack]), paired=True)
    gan.compile()
    before = nets.to_numpy(gan.variables)
    first, repeated, other = (gan.generate(512, source=3.0, seed=seed) for seed in (0, 0, 1))

    assert_allclose(np.percentile(first, [16, 50, 84]), [2.5, 3, 3.5], atol=0.15)
    assert_array_equal(first, repeated)
    assert not np.allclose(first, other) and not np.allclose(first[:256], first[256:])
    assert all(map(np.array_equal, before, nets.to_numpy(gan.variables)))
    assert gan.generator.layers[1].trainable


def test_validation_samples_random_layers_and_can_stop_training(rng):
    stack = [layers.GaussianNoise(1.0), layers.Dense(1, kernel_initializer="ones")]
    gan = CTModel(keras.Sequential([keras.Input((1,)), *stack]), paired=True)
    gan.compile(keras.optimizers.SGD(0.0))
    data = np.zeros((512, 1)), rng.normal(size=(512, 1))
    callbacks = [keras.callbacks.EarlyStopping(monitor="val_ct")]
    history = nets.fit(
        gan, *data, batch_size=512, epochs=4, validation_data=data, callbacks=callbacks
    )
    assert len(history["val_ct"]) == 2
    assert_allclose(history["val_ct"], np.pi**-0.5, atol=0.06)  # the CRPS of N(0, 1)


@pytest.mark.parametrize("has_critic", [False, True])
def test_a_paired_generator_takes_several_sources(rng, has_critic):
    def create_network(**shapes):
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        rows = layers.concatenate([layers.Flatten()(x) for x in inputs.values()])
        return keras.Model(inputs, layers.Dense(1)(layers.Dense(4, "tanh")(rows)))

    generator = create_network(history=(3, 2), noise=(2,), row=(4,))
    critic = create_network(history=(3, 2), row=(4,), target=(1,)) if has_critic else None
    gan = CTModel(generator, critic, paired=True)
    gan.compile()
    x = {"row": rng.normal(size=(16, 4)), "history": rng.normal(size=(16, 3, 2))}
    before = nets.take_snapshot(gan)
    nets.fit(gan, x, rng.normal(size=16))
    assert nets.find_changed(gan, before) == before.keys()

    noise = np.random.default_rng(0).standard_normal((16, 2), np.float32)
    expected = generator.predict_on_batch(x | {"noise": noise})
    for source in (x, [x["history"], x["row"]]):
        assert_allclose(gan.generate(16, source=source, seed=0), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"sources \['history', 'row'\]"):
        gan.generate(16, source=x["row"])
