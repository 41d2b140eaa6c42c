"""In every mode and framework, a short seeded run brings the samples closer to the data."""

import numpy as np
import pytest
import torch
from scipy.stats import energy_distance
from torch import nn
from torchgan import losses

from ct_plugins import GameSpec
from torchgan_ct import CTGame, CTGeneratorLoss, MMDDiscriminatorLoss, PairNavigator

from .torch_adapter import nets

pytestmark = pytest.mark.seeded

STEPS, SIZE = 200, 32
_rng = np.random.default_rng(0)
LABELS = _rng.integers(0, 3, STEPS * SIZE)
NOISE = _rng.normal(size=(STEPS * SIZE, 2)).astype("float32")
REAL = (NOISE * [0.6, 0.2] + [1.5, -1]).astype("float32")
BY_CLASS = (NOISE * 0.4 + LABELS[:, None] - 1).astype("float32")
SOURCE = (1000.0 * LABELS[:, None] + _rng.random((len(LABELS), 1))).astype("float32")


def compute_distance(fake, real=REAL):
    return np.mean([energy_distance(a, b) for a, b in zip(np.asarray(fake).T, real.T, strict=True)])


def compute_class_distance(generate):
    return max(compute_distance(generate(label), BY_CLASS[label == LABELS]) for label in range(3))


def create_mlp(*widths):
    return nn.Sequential(nn.Linear(*widths[:2]), nn.Tanh(), nn.Linear(*widths[1:]))


GAMES = {
    "raw": lambda: CTGame(),
    "cooperative": lambda: CTGame(create_mlp(2, 16, 1)),
    "score alone": lambda: CTGame(create_mlp(2, 16, 1), game=GameSpec(transport=0)),
    "CT alone": lambda: CTGame(create_mlp(2, 16, 1), game=GameSpec(score=0)),
    "adversarial": lambda: CTGame(create_mlp(2, 16, 8)),
    "published": lambda: CTGame.paper(create_mlp(2, 16, 8), navigator=PairNavigator(hidden=(8,))),
    "frozen": lambda: CTGame(create_mlp(2, 16, 8).requires_grad_(False)),
}


@pytest.mark.parametrize("mode", GAMES)
def test_a_plain_loop(mode):
    generator, game = create_mlp(2, 16, 2), GAMES[mode]()
    before = compute_distance(generator(torch.randn(999, 2)).detach())
    players = [generator, game] + ([game.critic] if game.learns else [])
    optimizer = torch.optim.Adam(
        [p for part in players for p in part.parameters()], 0.01, (0.5, 0.99)
    )
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for real in torch.tensor(REAL).split(SIZE):
        optimizer.zero_grad()
        game(real, generator(torch.randn(SIZE, 2))).backward()
        optimizer.step()
        decay.step()
    gain = 2 if mode == "score alone" else 3  # a GAN loss alone fits the mean, and not the variance
    assert compute_distance(generator(torch.randn(999, 2)).detach()) < before / gain


@pytest.mark.parametrize("mode", ["cooperative", "adversarial", "published"])
def test_the_critic_learns_to_separate_the_sets(mode):
    game, real = GAMES[mode](), torch.tensor(REAL[:64])
    fake = real.flip(0) + 0.5
    optimizer = torch.optim.Adam(game.critic.parameters(), 0.02)
    values = []
    for _ in range(60):
        optimizer.zero_grad()
        game.critic_loss(real, fake).backward()
        optimizer.step()
        values.append(game.statistics.get("gap", -game.statistics["critic_loss"]).item())
    assert values[-1] > 3 * abs(values[0])


class Critic(nets.models.Discriminator):
    def __init__(self, outputs=1):
        super().__init__(2)
        self.net = create_mlp(2, 16, outputs)

    def forward(self, x):
        return self.net(x)


def train_in_torchgan(batches, loss_list, critic=None, generator=nets.Shaped, **extra):
    decay = {"name": torch.optim.lr_scheduler.StepLR, "args": {"step_size": 1}}
    adam = {
        "name": torch.optim.Adam,
        "args": {"lr": 0.02, "betas": (0.5, 0.99)},
        "scheduler": decay,
    }
    models = {"generator": nets.create_entry(generator, adam, **extra)}
    models |= {"discriminator": nets.create_entry(Critic, adam, outputs=critic)} if critic else {}
    trainer = nets.create_trainer(models, loss_list, seed=torch.initial_seed())
    trainer.train(list(batches))
    return trainer.generator.requires_grad_(False)


@pytest.mark.parametrize(
    ("loss_list", "critic"),
    [
        (nets.create_ct_losses, 1),
        (nets.create_ct_losses, 8),
        (lambda: nets.create_ct_losses(paper=True, navigator=PairNavigator(hidden=(8,))), 8),
        (lambda: [CTGeneratorLoss(), MMDDiscriminatorLoss()], 8),
        (lambda: [CTGeneratorLoss(), losses.LeastSquaresDiscriminatorLoss()], 1),
        (lambda: [CTGeneratorLoss(critic=nn.Linear(2, 8))], None),
    ],
    ids=["cooperative", "adversarial", "published", "mmd", "own loss", "frozen"],
)
def test_torchgan(loss_list, critic):
    generator = train_in_torchgan(torch.tensor(REAL).split(SIZE)[: STEPS // 2], loss_list(), critic)
    assert compute_distance(generator(torch.randn(999, 4))) < compute_distance(0.3 * NOISE) / 3


@pytest.mark.parametrize("label_type", ["required", "generated"])
def test_torchgan_with_classes(label_type):
    batches = zip(*(torch.tensor(x).split(SIZE) for x in (BY_CLASS, LABELS)), strict=True)
    generator = train_in_torchgan(batches, [CTGeneratorLoss()], label_type=label_type)
    assert (
        compute_class_distance(lambda y: generator(torch.randn(999, 4), torch.full((999,), y)))
        < 0.15
    )


class Regression(nets.models.Generator):
    def __init__(self):
        super().__init__(2, "required")
        self.net = nn.Linear(3, 2)

    def forward(self, z, x=None):
        return self.net(torch.cat([z, z[:, :1] if x is None else x / 1000 - 1], 1))


def test_torchgan_with_float_labels_as_conditions():
    batches = zip(*(torch.tensor(x).split(SIZE) for x in (BY_CLASS, SOURCE)), strict=True)
    generator = train_in_torchgan(batches, [CTGeneratorLoss()], generator=Regression)
    assert (
        compute_class_distance(
            lambda y: generator(torch.randn(999, 2), torch.full((999, 1), 1e3 * y))
        )
        < 0.15
    )


def create_keras_mlp(inputs, outputs, trainable=True):
    from keras import Input, Sequential, layers

    net = Sequential([Input((inputs,)), layers.Dense(16, "tanh"), layers.Dense(outputs)])
    net.trainable = trainable
    return net


def train_in_keras(gan, *data, lr=0.02, **settings):
    import keras

    rate = keras.optimizers.schedules.CosineDecay(lr, STEPS)
    gan.compile(keras.optimizers.Adam(rate, 0.5, 0.99), **settings)
    gan.fit(*data, batch_size=SIZE, verbose=0)


@pytest.mark.keras
@pytest.mark.parametrize("mode", ["cooperative", "adversarial", "published", "own loss", "frozen"])
def test_keras(mode):

    import keras_ct

    critic = create_keras_mlp(2, 1 if mode in ("cooperative", "own loss") else 8, mode != "frozen")
    gan = keras_ct.CTModel(create_keras_mlp(2, 2), critic)
    paper = keras_ct.CTLoss.paper(navigator=keras_ct.PairNavigator(hidden=(8,)))
    before = compute_distance(gan.generate(999, seed=0))
    train_in_keras(
        gan,
        REAL,
        **{"published": {"loss": paper}, "own loss": {"critic_loss": "bce"}}.get(mode, {}),
    )
    assert compute_distance(gan.generate(999, seed=0)) < before / 3


@pytest.mark.keras
@pytest.mark.parametrize("form", ["noise first", "source first, with a critic", "one input"])
def test_keras_paired(form):
    import keras
    from keras import layers

    from keras_ct import CTModel

    noise, source, sample = keras.Input((2,), name="noise"), keras.Input((1,)), keras.Input((2,))
    fake = layers.Dense(2)(layers.concatenate([noise, source / 1000 - 1]))
    if form == "one input":
        both = keras.Input((3,))
        generator = keras.Model(
            both, keras.Model([noise, source], fake)([both[:, :2], both[:, 2:]])
        )
        gan = CTModel(generator, latent_size=2, paired=True)
    elif form == "noise first":
        gan = CTModel(keras.Model([noise, source], fake), paired=True)
    else:
        score = create_keras_mlp(3, 1)(layers.concatenate([source / 1000 - 1, sample]))
        gan = CTModel(
            keras.Model([source, noise], fake), keras.Model([source, sample], score), paired=True
        )
    train_in_keras(gan, SOURCE, BY_CLASS, lr=0.05)
    assert compute_class_distance(lambda y: gan.generate(999, seed=0, source=[1000.0 * y])) < 0.15
