"""`CriticOutput`, lists of critics, precomputed outputs, and `describe()`."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ct_plugins import GameSpec
from ct_plugins.training.loss_terms import TERMS
from torchgan_ct import CriticOutput, CTGame

from .frameworks import ROOT

NO_NOISE = GameSpec(noise=0)


def create_critic(output_count=1):
    return nn.Sequential(nn.Conv1d(2, 3, 3), nn.Tanh(), nn.Conv1d(3, output_count, 3))


class Explicit(nn.Module):
    def __init__(self, *nets):
        super().__init__()
        self.nets = nn.ModuleList(nets)

    def forward(self, x):
        features = [net[:-1](x) for net in self.nets]
        return CriticOutput(
            [net[-1](h) for net, h in zip(self.nets, features, strict=True)], features
        )


def compute_results(compute_losses, nets):
    """Return both losses, the generator's gradient and the critics'."""
    real, fake = torch.randn(2, 8, 2, 12, generator=torch.Generator().manual_seed(0))
    generator_loss, critic_loss = compute_losses(real, fake.requires_grad_())
    parameters = [p for net in nets for p in net.parameters()]
    gradients = (
        torch.autograd.grad(generator_loss, fake),
        torch.autograd.grad(critic_loss, parameters),
    )
    return generator_loss, critic_loss, gradients


def run_game(critic, nets):
    game = CTGame(critic, game=NO_NOISE)
    return compute_results(lambda *x: (game.generator_loss(*x), game.critic_loss(*x)), nets)


@pytest.mark.parametrize("count", [1, 2])
def test_every_way_to_pass_critics_gives_the_same_losses(count):
    nets = [create_critic() for _ in range(count)]
    expected = run_game(explicit := Explicit(*nets), nets)
    assert all(g.any() for g in expected[2][1])
    for critic in (nets, tuple(nets), nn.ModuleList(nets), [Explicit(net) for net in nets]):
        assert_close(run_game(critic, nets), expected)

    for game in (CTGame(), CTGame(nets)):

        def compute_losses(real, fake, game=game):
            outputs = [
                {"real_output": explicit(real), "fake_output": explicit(x)}
                for x in (fake, fake.detach())
            ]
            return game.generator_loss(real, fake, **outputs[0]), game.critic_loss(
                real, fake, **outputs[1]
            )

        assert_close(compute_results(compute_losses, nets), expected)
        assert "instance noise" not in game.describe()


def test_explicit_outputs_are_not_reinterpreted():
    net, (real, fake) = create_critic(5), torch.randn(2, 8, 2, 12)  # five scores at each position
    games = CTGame(net), CTGame(Explicit(net))
    for game in games:
        game(real, fake)
    assert [game.describe().splitlines()[0] for game in games] == [
        "mode: adversarial",
        "mode: cooperative",
    ]


X = torch.zeros(8, 2, 12)
OUTPUT = CriticOutput([X[:, 0]], [X])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: CTGame([]), "empty"),
        (lambda: CTGame([create_critic(), create_critic().requires_grad_(False)]), "all trainable"),
        (
            lambda: CTGame([create_critic(), create_critic(4)])(X, X),
            r"indices \[1\] return no score",
        ),
        (lambda: CTGame(Explicit(create_critic()), layers="nets.0.0")(X, X), "Omit layers"),
        (
            lambda: CTGame().generator_loss(X, X, real_output=OUTPUT),
            "fake_output must be a CriticOutput",
        ),
        (lambda: CTGame().critic_loss(X, X[:4], real_output=OUTPUT, fake_output=OUTPUT), "4 rows"),
        (
            lambda: CTGame().critic_loss(X, X, real_output=OUTPUT, fake_output=CriticOutput(X)),
            "equally many",
        ),
        (
            lambda: CTGame(augment=abs).generator_loss(
                X, X, real_output=OUTPUT, fake_output=OUTPUT
            ),
            "augment=",
        ),
    ],
)
def test_invalid_outputs_raise(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def list_terms(description):
    return re.findall(r"^  (\S+ x \w+):", description, re.MULTILINE)


@pytest.mark.parametrize(
    ("create_game", "mode", "terms"),
    [
        (CTGame, "raw", ["1 x samples"]),
        (
            lambda: CTGame(create_critic(), game=GameSpec(2, 3), encoder=create_critic(4)),
            "cooperative",
            [
                "1.2 x filtered_samples",
                "0.8 x score_gap",
                "1.2 x feature_maps",
                "0.36 x encoder_sets",
                "0.252 x encoder_heads",
                "1 x score_margin",
            ],
        ),
        (
            lambda: CTGame.paper(create_critic()),
            "adversarial",
            ["1 x unit_features", "1 x negative_ct"],
        ),
        (
            lambda: CTGame(create_critic(4).requires_grad_(False)),
            "encoder",
            ["2 x sample_sets", "1 x feature_sets", "0.35 x feature_heads"],
        ),
    ],
)
def test_describe_lists_the_terms(create_game, mode, terms):
    game = create_game()
    before = game.describe()
    game(*torch.randn(2, 64, 2, 12))
    assert "No batch" in before and f"mode: {mode}" in game.describe()
    assert list_terms(game.describe()) == list_terms(before) == terms
    assert mode != "cooperative" or "scores: (1, 8)\nfeatures: (3, 10)" in game.describe()


def test_the_method_page_lists_every_term():
    assert set(TERMS) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/method.md").read_text()))


@pytest.mark.keras
@pytest.mark.parametrize("is_functional", [False, True])
def test_a_keras_critic_may_return_critic_output(rng, is_functional):
    import keras

    from keras_ct import CriticOutput, CTModel

    @keras.saving.register_keras_serializable("tests")
    class Critic(keras.Model):
        def build(self, shape):
            self.body, self.head = keras.layers.Dense(5, "tanh"), keras.layers.Dense(3)
            self.body.build(shape), self.head.build((None, 5))

        def call(self, x):
            return CriticOutput([self.head(hidden := self.body(x))], [hidden])

    critic = Critic()
    if is_functional:
        hidden = keras.layers.Dense(5, "tanh")(x := keras.Input((2,)))
        critic = keras.Model(x, CriticOutput([keras.layers.Dense(3)(hidden)], [hidden]))
    gan = CTModel(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), critic)
    gan.compile(reconstruction_loss="mae", reconstruction_weight=7)
    assert "scores: (3,)\nfeatures: (5,)" in gan.describe()
    assert "7 x reconstruction" in list_terms(gan.describe())
    gan.save("gan.keras")
    loaded = keras.saving.load_model("gan.keras")
    assert loaded.describe() == gan.describe()
    before = loaded.critic.get_weights()
    loaded.fit(*rng.normal(size=(2, 8, 2)), verbose=0)
    assert not any(map(np.array_equal, before, loaded.critic.get_weights()))


@pytest.mark.keras
def test_recording_restores_each_layers_call():
    import keras

    from keras_ct import CosineCritic

    net = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(4), keras.layers.Dense(1, "sigmoid")]
    )
    assert CosineCritic(net)(keras.ops.ones((3, 2))).shape == (3, 4)
    assert not any("call" in vars(layer) for layer in net.layers)
