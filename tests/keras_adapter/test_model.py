"""`CTModel`: its modes, and the networks and data that it takes."""

import keras
import numpy as np
import pytest
import torch
from keras import layers, ops
from numpy.testing import assert_allclose

from ct_plugins import GameSpec, NumpyCT
from keras_ct import CosineCritic, CTLoss, CTModel, PairNavigator

from .. import oracle
from ..sgd_reference import (
    IMAGE,
    NOISE,
    REAL_BATCH,
    START,
    VECTOR,
    train_with_plain_loop,
    train_with_torchgan,
)
from . import nets
from .nets import IMAGES, REAL, find_changed, fit, take_snapshot

ALL_PLAYERS = {"generator", "critic"}


@pytest.mark.parametrize(
    ("settings", "extra"),
    [
        ({"rho": 0.3, "game": GameSpec(transport=2.0, noise=0)}, {"shape": IMAGE, "weight": 0.5}),
        ({"navigator": "metric", "game": GameSpec(transport=1.0)}, {"ncritic": 2}),
        ({"rho": 1.0, "game": GameSpec(adversarial=True)}, {"ncritic": -2}),
        ({"paper": True}, {"ncritic": -2}),
    ],
)
def test_sgd_steps_equal_those_of_torchgan_and_of_a_plain_loop(settings, extra):
    expected, spec, navigator = train_with_torchgan(settings, **extra)
    plain, shape = train_with_plain_loop(spec, navigator, **extra), extra.get("shape", VECTOR)
    shape = (*shape[1:], shape[0])  # channels last
    generator = keras.Sequential(
        [keras.Input((3,)), layers.Dense(6, use_bias=False), layers.Reshape(shape)]
    )
    hidden = [layers.Flatten(), layers.Dense(5, "tanh", use_bias=False)]
    critic = keras.Sequential([keras.Input(shape), *hidden, layers.Dense(1, use_bias=False)])
    generator.set_weights([START["generator"]])
    critic.set_weights([START["critic"], START["head"]])
    gan, config = CTModel(generator, critic), {k: v for k, v in extra.items() if k != "shape"}
    gan.compile(keras.optimizers.SGD(0.1), CTLoss.from_spec(spec, navigator), **config)
    fit(gan, NOISE, REAL_BATCH, epochs=4)
    actual = dict(zip(START, generator.get_weights() + critic.get_weights(), strict=True))
    actual |= gan.loss.navigator_weights()
    assert actual.keys() == expected.keys()
    for name, start in (START | navigator).items():
        for other in (expected, plain):
            assert_allclose(actual[name] - start, other[name] - start, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"critic_loss": "bce"},
        {"critic_loss": "hinge", "generator_loss": "hinge", "weight": 0.5},
        {"critic_loss": "wasserstein", "ncritic": 2},
        {"critic_loss": "mmd"},
        {"critic_loss": lambda real, fake: ops.mean((real - 1) ** 2 + fake**2)},
        {"loss": "paper"},
    ],
)
def test_modes_train_every_player(settings):
    loss = CTLoss.paper() if settings.get("loss") else None
    gan = nets.create_model(nets.create_stateful_networks, **settings | {"loss": loss})
    before, head = take_snapshot(gan), gan.critic.layers[-1].get_weights()[0]
    history = fit(gan, validation_data=(REAL,))
    assert find_changed(gan, before) == ALL_PLAYERS | ({"navigator"} if loss else set())
    reads_score = settings.get("critic_loss") != "mmd" and "loss" not in settings
    assert np.array_equal(head, gan.critic.layers[-1].get_weights()[0]) != reads_score
    assert ("gap" in history) == (not settings)
    for name in ("loss", "critic_loss", "ct", "forward_cost", "backward_cost"):
        assert history[name][0] != 0 and history[f"val_{name}"][0] != 0


@pytest.mark.seeded
def test_no_critic_learns_the_distribution(seed):
    gan = nets.create_model(
        lambda: (nets.create_generator(),), keras.optimizers.Adam(0.03), seed=seed
    )
    before = take_snapshot(gan)
    fit(gan, np.tile(REAL, (60, 1)), batch_size=32)
    assert find_changed(gan, before) == {"generator"}
    assert_allclose(gan.generate(1000).mean(0), REAL.mean(0), atol=0.25)


@pytest.mark.parametrize("variant", ["not trainable", "frozen", "in the loss"])
def test_a_frozen_critic_is_unchanged(variant):
    generator, critic = nets.create_stateful_networks()
    critic.trainable = variant != "not trainable"
    argument = {"frozen": CosineCritic(critic, frozen=True), "in the loss": None}.get(
        variant, critic
    )
    gan = nets.create_model(
        lambda: (generator, argument), loss=CTLoss(critic=None if argument else critic)
    )
    before, weights = take_snapshot(gan), critic.get_weights()
    fit(gan)
    assert find_changed(gan, before) == {"generator"}
    assert all(map(np.array_equal, weights, critic.get_weights()))


def test_freezing_from_a_callback():
    gan, seen = nets.create_model(nets.create_stateful_networks), []

    class Freeze(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.freeze_critic()
            seen.append(take_snapshot(self.model))

    fit(gan, epochs=2, callbacks=[Freeze()])
    assert find_changed(gan, seen[0]) == {"generator"}


@pytest.mark.parametrize(("ncritic", "steps"), [(3, (2, 4, 2)), (-3, (4, 2, 4))])
def test_update_ratios_and_own_optimizers(ncritic, steps):
    gan = nets.create_model(
        loss=CTLoss(navigator="metric"),
        ncritic=ncritic,
        critic_optimizer=keras.optimizers.SGD(0.1),
        navigator_optimizer="rmsprop",
    )
    fit(gan, batch_size=8)
    players = gan.optimizer.by_player.values()
    assert tuple(int(optimizer.iterations.numpy()) for optimizer in players) == steps
    assert [type(optimizer).__name__ for optimizer in players] == ["Adam", "SGD", "RMSprop"]


def test_the_gradient_penalty_has_a_gradient():
    def train_one_step(penalty):
        linear = keras.Sequential([keras.Input((2,)), layers.Dense(4), layers.Dense(1)])
        linear.set_weights([np.ones((2, 4)), np.zeros(4), np.ones((4, 1)), np.zeros(1)])
        gan = nets.create_model(
            lambda: (nets.create_generator(), linear),
            keras.optimizers.SGD(0.001),
            critic_loss=lambda real, fake: 0 * ops.mean(real),
            gradient_penalty=penalty,
        )
        logs = gan.train_on_batch(REAL, return_dict=True)
        first, _, second, _ = linear.get_weights()
        return logs["critic_loss"], np.linalg.norm(first @ second)

    assert_allclose(train_one_step(0.0), (0, 32**0.5), 1e-5)
    value, gradient = train_one_step(2.0)
    assert_allclose(value, 2 * (32**0.5 - 1) ** 2, 1e-5)
    assert gradient < 32**0.5 - 0.1


@pytest.mark.parametrize("ending", ["activation", "layer", "operation"])
def test_a_saturated_sigmoid_head_is_read_as_logits(ending):
    def train_model(ending):
        def create_networks():
            x, bias = keras.Input((2,)), keras.initializers.Constant(40)
            head = layers.Dense(
                1, "sigmoid" if ending == "activation" else None, bias_initializer=bias
            )
            y = head(layers.Dense(6, "tanh")(x))
            end = {"layer": layers.Activation("sigmoid"), "operation": ops.sigmoid}.get(ending)
            return nets.create_generator(), keras.Model(x, end(y) if end else y)

        gan = nets.create_model(create_networks, keras.optimizers.SGD(0.1))
        fit(gan, np.resize(REAL[::-1], (32, 3)), REAL)
        return np.concatenate([w.ravel() for w in gan.get_weights()])

    assert_allclose(train_model(ending), train_model(None), atol=1e-5)


def test_regularisers_count():
    def create_networks():
        return nets.create_generator(
            layers.Dense(4, kernel_regularizer=keras.regularizers.L2(500.0))
        ), nets.create_discriminator(
            layers.Dense(4, kernel_regularizer=keras.regularizers.L2(500.0))
        )

    gan = nets.create_model(create_networks, keras.optimizers.SGD(5e-4))
    regularised = [net.layers[1] for net in (gan.generator, gan.critic)]
    before = [layer.get_weights()[0] for layer in regularised]
    fit(gan, batch_size=32)
    for layer, kernel in zip(regularised, before, strict=True):
        assert_allclose(layer.get_weights()[0], kernel / 2, atol=0.02)


class Subclassed(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.body = keras.Sequential(
            [layers.Dense(6, "tanh", name="early"), layers.Dense(4, "tanh")]
        )
        self.head = layers.Dense(outputs)

    def call(self, x):
        return self.head(self.body(x))


def test_features_of_a_nested_subclassed_discriminator():
    net = Subclassed(1)
    actual = {k: ops.convert_to_numpy(CosineCritic(net, k)(REAL)) for k in (None, 1, "early")}
    early, late = (
        oracle.normalize_rows(ops.convert_to_numpy(x))
        for x in (net.body.layers[0](REAL), net.body(REAL))
    )
    assert_allclose(actual[None], np.hstack([early, late]) / 2**0.5, atol=1e-5)
    assert_allclose(actual[1], late, atol=1e-5)
    assert_allclose(actual["early"], early, atol=1e-5)
    gan = CTModel(Subclassed(2), net, latent_size=3)
    gan.compile()
    before = take_snapshot(gan)
    fit(gan)
    assert find_changed(gan, before) == ALL_PLAYERS


@pytest.mark.parametrize("style", ["integer input", "one-hot input", "appended"])
@pytest.mark.seeded
def test_conditional_generators_sample_the_requested_class(style, rng):
    if style == "appended":
        gan = CTModel(keras.Sequential([keras.Input((5,)), layers.Dense(2)]), num_classes=3)
    else:
        noise = keras.Input((2,))
        label = keras.Input((3,)) if style == "one-hot input" else keras.Input((1,), dtype="int32")
        code = (
            label if style == "one-hot input" else layers.Flatten()(layers.Embedding(3, 3)(label))
        )
        gan = CTModel(
            keras.Model([noise, label], layers.Dense(2)(layers.concatenate([noise, code])))
        )
    gan.compile(keras.optimizers.Adam(0.05))
    labels = rng.integers(0, 3, 32 * 100)
    real = rng.normal(labels[:, None] - 1.0, 0.1, (len(labels), 2))
    fit(gan, real, np.eye(3)[labels] if style == "appended" else labels, batch_size=32)
    for label in range(3):
        assert_allclose(gan.generate(200, label).mean(0), label - 1.0, atol=0.25)


@pytest.mark.parametrize(
    ("critic_loss", "rows"), [("mmd", [True, False, False]), (None, [True] * 3)]
)
def test_only_a_critic_that_learns_from_its_score_sees_the_labels(critic_loss, rows):
    sample, label, table = keras.Input((2,)), keras.Input((), dtype="int32"), layers.Embedding(3, 2)
    hidden = layers.Dense(4, "tanh")(layers.concatenate([sample, table(label)]))
    critic = keras.Model([sample, label], layers.Dense(1)(hidden))
    gan = CTModel(keras.Sequential([keras.Input((5,)), layers.Dense(2)]), critic, num_classes=3)
    gan.compile(critic_loss=critic_loss)
    before = table.get_weights()[0].copy()
    fit(gan, REAL, np.arange(32) % 3)
    assert (table.get_weights()[0] != before).any(1).tolist() == rows


class PyData(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, i):
        return (REAL[16 * i : 16 * i + 16],)


@pytest.mark.seeded
def test_singleton_classes_keep_their_variance(rng):
    noise, label = keras.Input((8,)), keras.Input((), dtype="int32")
    spread, means = layers.Dense(8, use_bias=False), layers.Embedding(60, 8)
    gan = CTModel(keras.Model([noise, label], spread(noise) + means(label)))
    gan.compile(keras.optimizers.Adam(0.01))
    expected, labels = rng.normal(size=(60, 8)), np.arange(6000) % 60
    means.set_weights([expected])
    spread.set_weights([0.2 * np.eye(8)])
    fit(gan, rng.normal(expected[labels], 0.5), labels, batch_size=20)
    assert 0.45 < np.linalg.norm(spread.get_weights()[0]) / 8**0.5 < 0.55
    assert np.abs(means.get_weights()[0] - expected).mean() < 0.15


def test_every_kind_of_input_trains_alike():
    import tensorflow as tf

    labelled = torch.utils.data.TensorDataset(torch.tensor(REAL), torch.arange(32))
    sources = [
        REAL.astype("float64"),
        tf.data.Dataset.from_tensor_slices(REAL).batch(16),
        PyData(),
        torch.utils.data.DataLoader(labelled, 16),
    ]
    expected = fit(nets.create_model())["loss"]
    for data in sources:
        assert_allclose(
            fit(nets.create_model(), data, batch_size=16 if data is sources[0] else None)["loss"],
            expected,
            1e-5,
        )


def test_evaluate_equals_the_core_with_weights_and_a_partial_batch(rng):
    gan = nets.create_model(lambda: (nets.create_generator(),))
    weights = rng.random(21).astype("float32")
    source = rng.normal(size=(21, 3)).astype("float32")
    fake = gan.predict(source, verbose=0)
    parts = [NumpyCT()(REAL[:21][s], fake[s], weights[s]) for s in (slice(16), slice(16, 21))]
    logs = gan.evaluate(source, REAL[:21], 16, 0, weights, return_dict=True)
    assert_allclose(logs["loss"], np.average(parts, weights=[16, 5]), 1e-4)


def test_images_without_a_channel_axis_and_a_last_batch_of_one():
    generator = keras.Sequential([keras.Input((1, 1, 4)), layers.Conv2DTranspose(1, 8)])
    critic = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(3, 3), layers.Conv2D(1, 3)])
    gan = nets.create_model(lambda: (generator, critic))
    before = take_snapshot(gan)
    fit(gan, IMAGES[..., 0], batch_size=15)
    assert find_changed(gan, before) == ALL_PLAYERS
    assert gan.generate(3).shape == (3, 8, 8, 1)


def test_a_users_pair_network_trains_in_tiles(small_tiles):
    def train_model():
        keras.utils.set_random_seed(0)
        net = keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(1, use_bias=False)])
        gan = nets.create_model(
            optimizer=keras.optimizers.SGD(1.0), loss=CTLoss.paper(navigator=PairNavigator(net))
        )
        before = net.get_weights()[0]
        fit(gan, batch_size=32)
        return net.get_weights()[0] - before

    tiled = train_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ct_plugins.kernels.chunking.TILE_PAIR_COUNT", 2**18)
        assert_allclose(tiled, train_model(), rtol=1e-3, atol=1e-6)
    assert np.abs(tiled).max() > 1e-4


def create_paired_model():
    gan = CTModel(nets.create_generator(), latent_size=2, paired=True)
    gan.compile()
    return gan


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: CTModel(Subclassed(2)), "latent_size"),
        (lambda: nets.create_model(loss="mse"), "needs loss=CTLoss"),
        (lambda: nets.create_model(critic_loss="BCE"), "Unknown critic_loss"),
        (lambda: nets.create_model(critic_loss=keras.losses.Hinge()), "function of the scores"),
        (lambda: nets.create_model(generator_loss="bce"), "Add critic_loss"),
        (lambda: nets.create_model(ncritic=0), "ncritic"),
        (
            lambda: nets.create_model(lambda: (nets.create_generator(),), critic_loss="bce"),
            "trainable critic",
        ),
        (
            lambda: nets.create_model(
                lambda: (nets.create_generator(), layers.Dense(1)), loss=CTLoss.paper()
            ),
            "no hidden features",
        ),
        (lambda: nets.create_model(loss=CTLoss(layers="nope")), "no layers"),
        (lambda: fit(nets.create_model(), IMAGES), "generator's output size"),
        (lambda: nets.create_model().generate(2, labels=1), "not conditional"),
        (lambda: fit(nets.create_model(), REAL, REAL), r"source has rows of shape \(2,\)"),
        (lambda: fit(nets.create_model(), np.zeros((31, 3)), REAL), "equal lengths"),
        (lambda: fit(nets.create_model(reconstruction_loss="mae")), r"needs fit\(source, real\)"),
        (lambda: CTModel(nets.create_generator(), paired=True).compile(), "no noise"),
        (lambda: fit(create_paired_model()), r"Call fit\(source, real\)"),
        (lambda: create_paired_model().generate(2), "needs source="),
        (lambda: create_paired_model().generate(2, source=np.zeros((3, 1))), "equal lengths"),
        (lambda: CTModel(nets.create_generator(), num_classes=2).generate(2, 99), "0 to 1"),
        (
            lambda: CTModel(nets.create_generator(), num_classes=2).fit(
                REAL, np.arange(32) % 2 + 1
            ),
            "subtract 1",
        ),
        (
            lambda: nets.create_model(
                lambda: (nets.create_generator(), CosineCritic(nets.create_discriminator())),
                loss=CTLoss(layers="nope"),
            ),
            "layers= once",
        ),
    ],
)
def test_invalid_arguments_raise(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
