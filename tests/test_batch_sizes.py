"""One default for every batch size: CT trains, or an error names the cause."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ct_plugins import CTSpec, GameSpec
from ct_plugins.objective import surrogates
from torchgan_ct import CTGame, CTLoss


def create_critic(shape, output_count=1):
    kind = (nn.Conv1d, nn.Conv2d)[len(shape) - 2]
    return nn.Sequential(kind(shape[0], 3, 3), nn.Tanh(), kind(3, output_count, 3))


@pytest.mark.parametrize("size", [2, 16, 64, 100])
def test_the_weight_of_ct_follows_the_batch_size(size):
    critic, (real, fake) = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1)), torch.randn(2, size, 2)
    actual = CTGame(critic, game=GameSpec(score=0)).generator_loss(real, fake)
    assert_close(actual, 0.4 * 20 * min(1, size / 64) ** 0.5 * CTLoss()(real, fake))


def test_a_single_image_is_compared_by_its_patches():
    real, fake = torch.randn(2, 1, 3, 16, 16)
    game = CTGame(create_critic((3, 16, 16)), game=GameSpec(score=0, features=False))
    padded = (nn.functional.pad(x, (1, 0, 1, 0), "replicate") for x in (real, fake))
    filtered = (x[..., 1:, 1:] - 0.4 * (x[..., :-1, 1:] + x[..., 1:, :-1]) for x in padded)
    patches = (nn.functional.unfold(x, 2, stride=2)[0].T.view(64, 3, 4) for x in filtered)
    assert_close(
        game.generator_loss(real, fake),
        0.4 * 20 / 8 * CTLoss.from_spec(CTSpec(sharpness=(4, 16)))(*patches),
    )


@pytest.mark.parametrize("is_encoder", [False, True])
@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 256)])
@pytest.mark.seeded
def test_ct_alone_trains_at_batch_size_one(shape, is_encoder):
    critic = create_critic(shape, 4).requires_grad_(False) if is_encoder else create_critic(shape)
    game = CTGame(critic, game=None if is_encoder else GameSpec(score=0))
    mean, log_std = torch.zeros(()), torch.zeros(())
    optimizer = torch.optim.Adam([mean.requires_grad_(), log_std.requires_grad_()], 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        real, noise = torch.randn(2, 1, *shape)
        game.generator_loss(0.7 + 0.4 * real, mean + log_std.exp() * noise).backward()
        optimizer.step()
    assert abs(mean - 0.7) < 0.15 and abs(log_std.exp() - 0.4) < 0.15


def test_mono_audio_is_a_signal_with_instance_noise_at_batch_size_one():
    critic, seen, real = create_critic((1, 500)), [], 3 * torch.randn(1, 1, 500)
    critic.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    (game := CTGame(critic)).critic_loss(real, torch.zeros_like(real))
    assert "feature_maps" in game.describe() and 0.5 < seen[1].std() < 0.7


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_encoder_with_one_fake_for_each_label_raises(is_compiled):
    game, labels = CTGame(nn.Linear(2, 3).requires_grad_(False)), torch.arange(4)
    torch.compiler.reset()
    game = torch.compile(game, fullgraph=True, backend="eager") if is_compiled else game
    with pytest.raises((ValueError, RuntimeError), match="No class has two fake samples"):
        for _ in range(10):
            game(*torch.randn(2, 4, 2), None, None, labels, labels)


def test_the_locations_of_a_feature_set_share_one_assignment(monkeypatch):
    sizes, index = [], surrogates._GroupIndex
    monkeypatch.setattr(
        surrogates, "_GroupIndex", lambda ops, keys: sizes.append(len(keys)) or index(ops, keys)
    )
    game = CTGame(create_critic((2, 32), 4).requires_grad_(False)).eval()  # constant heads
    real, fake, source = torch.randn(3, 6, 2, 32)
    order = torch.randperm(6)
    shuffled = game(real, fake[order], real_condition=source, fake_condition=source[order])
    assert_close(shuffled, game(real, fake, real_condition=source, fake_condition=source))
    assert set(sizes) == {6}


@pytest.mark.parametrize("create_loss", [CTLoss, lambda: CTGame(create_critic((1, 8, 8)))])
def test_unscaled_pixels_raise(create_loss):
    loss, pixels = create_loss(), torch.randint(256, (4, 1, 8, 8), dtype=torch.uint8)
    with pytest.raises(ValueError, match=r"x / 127\.5 - 1"):
        loss(pixels.float() if isinstance(loss, CTGame) else pixels, torch.randn(4, 1, 8, 8).tanh())


@pytest.mark.keras
def test_keras_raises_on_single_vectors_and_trains_on_single_signals(rng):
    import keras

    import keras_ct
    from keras_ct import CTModel

    gan = CTModel(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]))
    gan.compile("sgd")
    with pytest.raises(Exception, match="batch size of 2"):  # each backend has its own type
        gan.fit(*rng.normal(size=(2, 4, 2)), batch_size=1, verbose=0)

    critic = keras.Sequential([keras.Input((64, 1)), keras.layers.GRU(3), keras.layers.Dense(1)])
    gan = CTModel(keras.Sequential([keras.Input((64, 1)), keras.layers.Dense(1)]), critic)
    gan.compile("sgd", keras_ct.CTLoss(game=GameSpec(score=0)))
    before = gan.generator.get_weights()
    gan.fit(*rng.normal(size=(2, 2, 64, 1)), batch_size=1, verbose=0)
    assert not np.array_equal(before[0], gan.generator.get_weights()[0])
    assert "features: (3,)" in gan.describe()
