"""`CTModel` behaves like any Keras model."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import callbacks, layers
from numpy.testing import assert_allclose

from ct_plugins import GameSpec
from ct_plugins.datasets import ring
from keras_ct import CTLoss, CTModel, PairNavigator, SampleGrid, SampleQuality

from . import nets
from .nets import IMAGES, REAL, find_changed, fit, take_snapshot, to_numpy


def get_state(gan):
    return to_numpy([*gan.variables, *gan.optimizer.variables])


def assert_same(first, second, tolerance=0):
    for a, b in zip(first, second, strict=True):
        assert_allclose(a, b, rtol=0, atol=tolerance)


def test_compilation_changes_nothing():
    def train_model(**settings):
        gan = nets.create_model(
            optimizer=keras.optimizers.SGD(0.005), **settings
        )  # CT has a weight of 20
        fit(gan, np.resize(REAL[::-1], (32, 3)), REAL, batch_size=8)
        return gan.get_weights()

    expected = train_model(run_eagerly=True)
    assert_same(train_model(steps_per_execution=3), expected, 1e-5)
    assert_same(train_model(jit_compile=True), expected, 1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("loss", [lambda: CTLoss(navigator="metric"), CTLoss.paper])
def test_mixed_precision(policy, loss):
    def measure_mean_step():
        """The mean step, at a rate so low that sharp plans do not amplify rounding."""
        gan = nets.create_model(optimizer=keras.optimizers.SGD(1e-4), loss=loss())
        before = take_snapshot(gan)
        fit(gan, np.resize(REAL[::-1], (32, 3)), REAL, batch_size=32, epochs=12)
        assert find_changed(gan, before) == {"generator", "navigator", "critic"}
        steps = int(gan.optimizer.by_player["generator"].iterations)  # an overflow skips one
        return gan, (take_snapshot(gan)["generator"][-1] - before["generator"][-1]) / steps

    expected = measure_mean_step()[1]
    keras.mixed_precision.set_global_policy(policy)
    try:
        gan, actual = measure_mean_step()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert gan.navigator.weights[0].dtype == "float32"
    assert gan.scales_loss == (policy == "mixed_float16")
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_ema_and_accumulation():
    gan = nets.create_model(
        optimizer=keras.optimizers.SGD(0.1, use_ema=True, gradient_accumulation_steps=2)
    )
    before, seen = take_snapshot(gan), []

    class Watch(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(take_snapshot(self.model))

    fit(gan, batch_size=8, callbacks=[Watch()])
    assert_same(seen[0]["generator"], before["generator"])
    assert not np.array_equal(seen[1]["generator"][0], before["generator"][0])
    optimizer = gan.optimizer.by_player["generator"]
    assert_same(gan.generator.get_weights(), to_numpy(optimizer._model_variables_moving_average))
    assert "generator" in find_changed(gan, seen[-1])


def test_swapping_in_the_averaged_weights():
    gan = nets.create_model(optimizer=keras.optimizers.SGD(0.1, use_ema=True))
    losses = [
        fit(model, validation_data=(REAL,), callbacks=loss_list)["val_loss"]
        for model, loss_list in (
            (gan, [callbacks.SwapEMAWeights()]),
            (nets.create_model(optimizer=keras.optimizers.SGD(0.1, use_ema=True)), []),
        )
    ]
    assert losses[0] != losses[1]
    assert_allclose(
        losses[0], gan.evaluate(REAL, batch_size=16, verbose=0, return_dict=True)["loss"], 1e-4
    )


def test_layer_state_advances():
    gan = nets.create_model(nets.create_stateful_networks, keras.optimizers.SGD(0.0))
    spectral = gan.critic.layers[1]
    spectral.kernel.assign(3 * spectral.kernel.numpy())
    moving = [*gan.non_trainable_weights, gan.noise.state, *gan.critic.layers[3].variables]
    before = to_numpy(moving)
    fit(gan, epochs=5)
    assert not any(map(np.array_equal, before, to_numpy(moving)))
    assert_allclose(np.linalg.norm(spectral.kernel.numpy(), 2), 1, atol=0.02)
    before = to_numpy(gan.variables)
    gan.evaluate(REAL, verbose=0), gan.generate(4)
    assert_same(to_numpy(gan.variables), before)


def test_stock_callbacks():
    gan = nets.create_model(critic_optimizer=keras.optimizers.Adam(0.03))
    loss_list = [
        SampleQuality(ring(), samples=50),
        callbacks.LearningRateScheduler(lambda epoch: 0.1 ** (epoch + 1)),
        callbacks.ModelCheckpoint("best.keras", "forward_cost", save_best_only=True, mode="min"),
        callbacks.EarlyStopping(
            "weight_error", min_delta=10, mode="min", restore_best_weights=True
        ),
        callbacks.TensorBoard("logs"),
    ]
    history = fit(gan, epochs=9, callbacks=loss_list, validation_split=0.5)
    assert len(history["loss"]) == 2 and "modes" in history
    rates = [optimizer.learning_rate.numpy() for optimizer in gan.optimizer.by_player.values()]
    assert_allclose(rates, [0.01, 0.03], 1e-5)
    assert keras.saving.load_model("best.keras").generate(2).shape == (2, 2)
    assert b"epoch_forward_cost" in next(Path("logs/train").glob("events*")).read_bytes()


def test_image_callbacks():
    generator = keras.Sequential([keras.Input((4,)), layers.Dense(64), layers.Reshape((8, 8, 1))])
    classifier = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])
    loss_list = [
        SampleGrid("grids", 6, 3),
        SampleQuality(IMAGES, classifier, classifier, samples=20),
    ]
    history = fit(nets.create_model(lambda: (generator,)), IMAGES, epochs=2, callbacks=loss_list)
    assert sorted(path.name for path in Path("grids").iterdir()) == ["epoch1.png", "epoch2.png"]
    assert all(len(history[name]) == 2 for name in ("frechet", "recall", "inception_score"))


def test_the_navigators_loss_scale_does_not_overflow(request):
    def create_scaled_optimizer():
        return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**15, 1)

    keras.mixed_precision.set_global_policy("mixed_float16")
    request.addfinalizer(lambda: keras.mixed_precision.set_global_policy("float32"))
    gan = nets.create_model(
        lambda: (nets.create_generator(),), create_scaled_optimizer(), CTLoss(navigator="metric")
    )
    fit(gan, np.tile(REAL, (80, 1)))
    before = take_snapshot(gan)
    fit(gan, np.tile(REAL, (4, 1)))
    assert "navigator" in find_changed(gan, before)


def test_a_batch_with_nan_is_skipped_and_ends_the_run():
    gan, data = nets.create_model(nets.create_stateful_networks), REAL.copy()
    data[3, 0] = np.nan
    before = take_snapshot(gan)
    with pytest.raises(FloatingPointError, match="no step was taken"):
        fit(gan, data)
    assert find_changed(gan, before) == {
        "generator",
        "critic",
    }  # by the other batch, and all finite


def test_metrics_a_reconstruction_term_and_augmentation_survive_saving():
    source = np.resize(REAL[::-1], (32, 3))
    gan = CTModel(
        nets.create_generator(), nets.create_discriminator(), augment=layers.GaussianNoise(0.1)
    )
    gan.compile(
        loss=CTLoss(game=GameSpec(transport=0)),
        metrics=["mae"],
        reconstruction_loss="mae",
        reconstruction_weight=3.0,
    )
    logs = gan.evaluate(source, REAL, verbose=0, return_dict=True)
    error = np.abs(gan.predict(source, verbose=0) - REAL).mean()
    of_real, of_fake = (
        gan.critic.predict(x, verbose=0) for x in (REAL, gan.predict(source, verbose=0))
    )
    assert_allclose([logs["mae"], logs["reconstruction_loss"]], error, 1e-5)
    assert_allclose(logs["loss"], 3 * error + 0.4 * ((of_real - of_fake.T) ** 2).mean(), 1e-4)
    fit(gan, source, REAL)
    gan.save("gan.keras")
    assert fit(keras.saving.load_model("gan.keras"), source, REAL) == fit(gan, source, REAL)


def test_augment_reaches_both_batches_in_training_only():
    def collect_logs(augment):
        keras.utils.set_random_seed(0)
        gan = CTModel(nets.create_generator(), augment=augment)
        gan.compile(keras.optimizers.SGD(0.0), CTLoss(cost="euclidean"))
        history = fit(gan, validation_data=(REAL,))
        return history["ct"] + history["val_ct"]

    assert_allclose(
        collect_logs(lambda x: 3 * x + 7), np.multiply(collect_logs(None), [3, 1]), 1e-3
    )


def test_geometric_augmentation_keeps_the_step_compiled_on_jax():
    augment = keras.Sequential(
        [
            layers.RandomPerspective(scale=0.1),
            layers.RandomRotation(0.05),
            layers.RandomShear(0.1, 0.1),
            layers.RandomTranslation(0.1, 0.1),
            layers.RandomZoom(0.1),
        ]
    )
    generator = keras.Sequential([keras.Input((3,)), layers.Dense(64), layers.Reshape((8, 8, 1))])
    gan = CTModel(generator, augment=augment)
    gan.compile()
    before = take_snapshot(gan)
    fit(gan, IMAGES)
    assert find_changed(gan, before) == {"generator"}
    assert gan.jit_compile == (keras.backend.backend() == "jax")


def test_export_writes_the_generator():
    import tensorflow as tf
    import torch

    gan, noise = nets.create_model(), np.ones((2, 3), "float32")
    if keras.backend.backend() == "torch":
        gan.export("generator.pt2", "torch", input_signature=[keras.InputSpec("float32", (2, 3))])
        actual = torch.export.load("generator.pt2").module()(torch.tensor(noise)).detach()
    else:
        gan.export("generator")
        loaded = tf.saved_model.load("generator")
        actual = loaded.serve(noise)
    assert_allclose(actual, gan.predict(noise, verbose=0), atol=1e-5)


def create_custom_settings():
    net = keras.Sequential([layers.Dense(3), layers.Dense(1)])
    keras.utils.set_random_seed(0)
    return {
        "loss": CTLoss(0.4, navigator=PairNavigator(net)),
        "critic_loss": "hinge",
        "ncritic": -3,
    }


@pytest.mark.parametrize("settings", [dict, create_custom_settings])
@pytest.mark.parametrize("file", ["gan.keras", "gan.weights.h5"])
def test_a_resumed_run_equals_an_uninterrupted_one(file, settings):
    gan = nets.create_model(nets.create_stateful_networks, **settings())
    fit(gan)
    if file.endswith(".keras"):
        gan.save(file)
        resumed = keras.saving.load_model(file, safe_mode=True)
    else:
        gan.save_weights(file)
        resumed = nets.create_model(nets.create_stateful_networks, **settings())
        resumed.load_weights(file)
    assert fit(gan) == fit(resumed)
    assert_same(get_state(resumed), get_state(gan))


def test_a_critic_in_the_loss_is_saved_with_the_model():
    gan = nets.create_model(
        lambda: (nets.create_generator(),), loss=CTLoss(critic=nets.create_discriminator())
    )
    gan.save("gan.keras")
    assert fit(keras.saving.load_model("gan.keras")) == fit(gan)


def test_a_frozen_critic_stays_frozen_after_loading():
    gan = nets.create_model()
    gan.freeze_critic()
    gan.save("gan.keras")
    loaded = keras.saving.load_model("gan.keras")
    before = take_snapshot(loaded)
    fit(loaded)
    assert find_changed(loaded, before) == {"generator"}


def test_compiling_again_takes_the_new_navigator():
    gan = nets.create_model(loss=CTLoss(navigator="metric"))
    fit(gan)
    gan.compile("adam", CTLoss.paper())
    before = take_snapshot(gan)
    fit(gan)
    assert "navigator" in find_changed(gan, before)
    assert "log_w" not in [w.name for w in gan.weights]


def test_the_config_has_a_version_and_names_no_backend():
    nets.create_model().save("gan.keras")
    with zipfile.ZipFile("gan.keras") as archive:
        text = archive.read("config.json").decode()
    assert "keras.src.backend" not in text
    with pytest.raises(ValueError, match=r"format version 6.*upgrade"):
        CTModel.from_config(json.loads(text)["config"] | {"version": 6})


def test_a_critic_on_a_schedule_keeps_it_under_a_scheduler_callback():
    own = keras.optimizers.SGD(keras.optimizers.schedules.PolynomialDecay(0.3, 1, 0.2))
    gan = nets.create_model(critic_optimizer=own)
    fit(gan, callbacks=[callbacks.LearningRateScheduler(lambda _: 0.05)])
    assert_allclose(
        [float(o.learning_rate) for o in gan.optimizer.by_player.values()], [0.05, 0.2], 1e-5
    )


def test_data_beyond_a_tanh_or_beyond_the_classes_is_rejected_in_any_container():
    tanh = keras.Sequential([keras.Input((3,)), layers.Dense(2, "tanh")])
    gan, pixels = CTModel(tanh), np.full((4, 2), 200, np.uint8)
    gan.compile()
    with pytest.raises(ValueError, match=r"x / 127\.5 - 1"):
        fit(gan, pixels)
    with pytest.raises(FloatingPointError, match="pixels of 0 to 255"):
        fit(gan, (x for x in [(pixels,)]), batch_size=None, steps_per_epoch=1)
    gan = CTModel(tanh, num_classes=2)
    gan.compile()
    with pytest.raises(FloatingPointError, match="labels outside"):
        fit(
            gan,
            (x for x in [(REAL[:4], np.array([1, 2, 1, 2]))]),
            batch_size=None,
            steps_per_epoch=1,
        )
