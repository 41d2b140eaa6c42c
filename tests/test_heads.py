"""The heads that a game trains on a frozen encoder's maps."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

from ct_plugins import GameSpec
from ct_plugins.backends.numpy import NUMPY
from ct_plugins.backends.torch import TORCH
from ct_plugins.critic.heads import HeadSpec, create_state
from torchgan_ct import CriticOutput, CTGame, CTGeneratorLoss, resume

from .torch_adapter import nets
from .torch_adapter.test_checkpoints import assert_identical

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


def create_encoder(rank=2, channel_count=2):
    return CONVOLUTIONS[rank](channel_count, 3, 1).requires_grad_(False)


def create_reference_head(rank):
    """Return torch's layers with a head's initial parameters."""
    spec = HeadSpec("critic", 0, rank, 3)
    first, last = CONVOLUTIONS[rank](3, 32, 3, padding=1), CONVOLUTIONS[rank](32, 1, 1)
    parameters = torch.from_numpy(create_state(spec).parameters)
    kernel, *others = parameters.split([first.weight.numel(), 32, 32, 1])
    first.weight.data = kernel.reshape(spec.kernel_shape).movedim((-1, -2), (0, 1)).clone()
    for parameter, value in zip([first.bias, last.weight, last.bias], others, strict=True):
        parameter.data = value.reshape(parameter.shape).clone()
    return nn.Sequential(first, nn.LeakyReLU(0.2), last).double()


@pytest.mark.parametrize("rank", CONVOLUTIONS)
def test_a_head_is_a_least_squares_discriminator_under_adam(rank):
    encoder, head = create_encoder(rank).double(), create_reference_head(rank)
    games = [CTGame(encoder, game=GameSpec(score=score)) for score in (2, 0)]
    optimizer = torch.optim.Adam(head.parameters(), 2e-3, (0.5, 0.999))
    for real, fake in torch.randn(3, 2, 6, 2, *[4] * rank, dtype=torch.float64):
        fake = (fake + 1).requires_grad_()
        maps = torch.stack([encoder(real), encoder(fake)])
        maps = maps - maps.detach().mean([0, 1, *range(-rank, 0)], keepdim=True)
        real_maps, fake_maps = 2 * maps / maps.detach().square().mean().sqrt()
        optimizer.zero_grad()
        errors = (head(real_maps.detach()) - 1).square() + head(fake_maps.detach()).square()
        errors.mean().backward()
        optimizer.step()
        expected = 0.35 * 2 * (head(fake_maps) - 1).square().mean()
        actual = games[0](real, fake) - games[1](real, fake)
        results = [(x, *torch.autograd.grad(x, fake)) for x in (actual, expected)]
        assert_close(*results, rtol=1e-4, atol=1e-6)  # the stored state is float32


@pytest.mark.parametrize("shape", [(5,), (4, 6), (3, 4, 2)])
def test_numpy_convolves_as_torch_does(rng, shape):
    x, kernel = rng.normal(size=(2, *shape, 3)), rng.normal(size=(*[3] * len(shape), 3, 5))
    expected = TORCH.convolve(torch.from_numpy(x), torch.from_numpy(kernel))
    assert_allclose(NUMPY.convolve(x, kernel), expected, atol=1e-12)


def test_an_offset_of_the_encoders_channels_does_not_change_the_loss():
    encoder, (real, fake) = create_encoder().double(), torch.randn(2, 6, 2, 4, 4).double()
    shifted = copy.deepcopy(encoder)
    shifted.bias += torch.tensor([100, -30, 0])
    assert_close(CTGame(shifted)(real, fake), CTGame(encoder)(real, fake))


def test_validation_and_nan_leave_the_heads_unchanged():
    game, (real, fake) = CTGame(create_encoder()), torch.randn(2, 6, 2, 4, 4)
    with torch.inference_mode():  # creates the state
        game(real, fake)
    initial = nets.copy_state(game)
    game(real, fake)
    trained = nets.copy_state(game)
    assert nets.find_changed(game, initial) == set(trained) and len(trained) == 4
    with torch.no_grad():
        game(real, fake)
    game(real, fake * torch.nan)
    game.eval()(real, fake)
    assert not nets.find_changed(game, trained)


def test_autocast_does_not_change_the_heads_update():
    class Identity(nn.Module):
        def forward(self, x):
            return CriticOutput(features=[x])

    games, (real, fake) = [CTGame(Identity()) for _ in range(2)], torch.randn(2, 6, 2, 4, 4)
    for game, enabled in zip(games, (True, False), strict=True):
        with torch.autocast("cpu", torch.float16, enabled=enabled):
            game(real, fake)
    assert len(games[0].state_dict()) == 4
    assert_close(*(game.state_dict() for game in games))


def test_rows_of_weight_zero_do_not_train_the_heads():
    encoder, (real, fake) = create_encoder().double(), torch.randn(2, 8, 2, 4, 4).double()
    real[6:] *= 100
    masked, sliced, weights = CTGame(encoder), CTGame(encoder), (torch.arange(8) < 6).double()
    for _ in range(2):
        assert_close(masked(real, fake, weights, weights), sliced(real[:6], fake[:6]))


def test_a_state_dict_restores_the_heads_or_resets_them():
    encoder, (real, fake) = create_encoder(), torch.randn(2, 6, 2, 4, 4)
    game, restored = CTGame(encoder), CTGame(encoder)
    first = game(real, fake)
    restored.load_state_dict(game.state_dict())
    assert restored(real, fake) == game(real, fake) != first
    restored.load_state_dict({})
    assert restored(real, fake) == first


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_game_trains_its_heads(backend):
    torch.compiler.reset()
    game, (real, fake) = CTGame(create_encoder(1)), torch.randn(2, 6, 2, 8)
    both = game, torch.compile(copy.deepcopy(game), fullgraph=True, backend=backend)
    fake.requires_grad_()
    for _ in range(3):
        assert_close(*(torch.autograd.grad(f(real, fake), fake) for f in both))


def test_a_resumed_trainer_equals_an_uninterrupted_one():
    encoder = create_encoder(channel_count=1)

    def create_trainer(**settings):
        models = {"generator": nets.create_stock_models()["generator"]}
        return nets.create_trainer(models, [CTGeneratorLoss(critic=encoder)], **settings)

    uninterrupted = create_trainer(epochs=2, checkpoints="other/gan")
    uninterrupted(nets.create_loader())
    create_trainer(epochs=1)(nets.create_loader())
    resume(resumed := create_trainer(epochs=2, seed=1))
    resumed(nets.create_loader())
    assert_identical(resumed, uninterrupted)
    heads = resumed.losses["CTGeneratorLoss"].get_training_state()["heads"]
    assert heads["critic_0_2d_3_step_count"] == 6


@pytest.mark.keras
def test_keras_trains_and_stores_the_same_heads(rng):
    import keras

    from keras_ct import CTModel

    from .keras_adapter.nets import fit, to_numpy

    shape = (4, 4, 2)
    networks = [keras.Sequential([keras.Input(shape), keras.layers.Conv2D(n, 1)]) for n in (2, 3)]
    networks[1].trainable = False
    generator, encoder = nn.Conv2d(2, 2, 1), create_encoder()
    for module, network in zip((generator, encoder), networks, strict=True):
        kernel, bias = network.get_weights()
        module.weight.data = torch.tensor(kernel.transpose(3, 2, 0, 1))
        module.bias.data = torch.tensor(bias)
    source, real = rng.normal(size=(2, 32, *shape)).astype(np.float32)

    gan = CTModel(*networks)
    gan.compile(keras.optimizers.SGD(0.1))
    fit(gan, source, real)
    game, optimizer = CTGame(encoder), torch.optim.SGD(generator.parameters(), 0.1)
    for x, y in zip(
        *(torch.tensor(x).movedim(-1, 1).split(16) for x in (source, real)), strict=True
    ):
        optimizer.zero_grad()
        game(y, generator(x)).backward()
        optimizer.step()
    assert_allclose(networks[0].get_weights()[1], generator.bias.detach(), atol=1e-4)
    trained = to_numpy(gan.heads.weights)
    for actual, expected in zip(trained, game.heads.state_dict().values(), strict=True):
        assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)

    gan.evaluate(source, real, verbose=0)
    gan.save("gan.keras")
    loaded = keras.saving.load_model("gan.keras")
    loaded.compile("sgd")
    np.testing.assert_equal(to_numpy(loaded.heads.weights), trained)
