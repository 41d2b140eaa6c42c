"""`CTGame` in a plain loop."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

from ct_plugins import CTSpec, GameSpec
from ct_plugins.backends.torch import TORCH
from ct_plugins.objective.feature_sets import apply_pre_emphasis
from torchgan_ct import CTGame, CTLoss

from .. import oracle
from ..sgd_reference import IMAGE, NOISE, REAL_BATCH, SIGNAL, START, VECTOR, train_with_plain_loop


def create_critic():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))


def compute_gap(point, fake, margin):
    a, b = (np.tanh(x @ point["critic"]) @ point["head"] for x in (REAL_BATCH, fake))
    anchor = 0.1 * (a.mean() + b.mean() - margin) ** 2 if margin else 0
    return np.mean([(x - y - margin) ** 2 for x in a for y in b]) + anchor


@pytest.mark.parametrize(
    ("settings", "layers", "with_map"),
    [
        (GameSpec(transport=2), None, False),
        (GameSpec(transport=2), 1, True),
        (GameSpec(2, 3, 0.5, features=False), 1, False),
    ],
)
def test_the_cooperative_game_follows_the_oracle(settings, layers, with_map):
    spec, point = CTSpec(0.3, game=settings), dict(START)
    for _ in range(4):
        fake = NOISE @ point["generator"]
        point |= {
            name: point[name]
            - 0.1
            * oracle.differentiate_numerically(
                lambda x, k=name, at=point, y=fake: compute_gap(at | {k: x}, y, settings.margin),
                point[name],
            )
            for name in ("critic", "head")
        }

        def compute_hidden(x, at=point):
            return np.tanh(x @ at["critic"])

        maps = {"real": compute_hidden(REAL_BATCH), "fake": compute_hidden(fake)}
        unit = (2 * np.vstack(list(maps.values())).var(0).sum()) ** 0.5
        on_rows = oracle.Problem(spec, {"real": REAL_BATCH, "fake": fake})
        on_maps = oracle.Problem(CTSpec(0.3, "euclidean", sharpness=settings.sharpness), maps)

        def compute_loss(x, at=point, rows=on_rows, features=on_maps, maps=maps, unit=unit):
            ct = rows.objective({"real": REAL_BATCH, "fake": x})[1]
            if with_map:
                ct += features.objective(maps | {"fake": compute_hidden(x)})[1] / unit
            return 0.4 * (
                settings.score * compute_gap(at, x, 0) + settings.transport * (8 / 64) ** 0.5 * ct
            )

        gradient = oracle.differentiate_numerically(compute_loss, fake)
        point["generator"] = point["generator"] - 0.1 * NOISE.T @ gradient
    actual = train_with_plain_loop(spec, {}, layers=layers)
    for name, start in START.items():
        assert_allclose(actual[name] - start, point[name] - start, rtol=1e-3, atol=1e-5)


def test_the_published_game_follows_the_oracle():
    spec = CTSpec(0.3, navigator="pair", hidden=(3,), debias=False, paper=True)
    ct = CTLoss.from_spec(spec)
    ct.navigator.build(5)
    point = START | (navigator := ct.navigator_weights())

    def compute_value(now):
        a, b = (np.tanh(x @ now["critic"]) for x in (REAL_BATCH, NOISE @ now["generator"]))
        return oracle.Problem(spec, now | {"real": a, "fake": b}, critic=True).estimate()["total"]

    for names, rate in [(("generator", *navigator), -0.1), (("critic",), 0.1)] * 4:
        point = point | {
            k: point[k]
            + rate
            * oracle.differentiate_numerically(
                lambda x, k=k, at=point: compute_value(at | {k: x}), point[k]
            )
            for k in names
        }
    actual = train_with_plain_loop(spec, navigator)
    for name, start in (START | navigator).items():
        assert_allclose(actual[name] - start, point[name] - start, rtol=1e-3, atol=2e-6)


def test_an_encoders_images_are_compared_whole_and_block_by_block():
    real, fake = torch.randn(2, 6, 3, 32, 32, dtype=torch.float64)
    fake.requires_grad_()
    blind = nn.Sequential(nn.Flatten(), nn.Linear(3072, 2)).double().requires_grad_(False)
    blind[1].weight.zero_()
    settings, sharpness = GameSpec(pixels=1), (16, 64)
    (actual,) = torch.autograd.grad(CTGame(blind, game=settings).generator_loss(real, fake), fake)

    def split_blocks(x):
        return (
            apply_pre_emphasis(TORCH, x, 1)
            .unfold(2, 8, 8)
            .unfold(3, 8, 8)
            .permute(2, 3, 0, 1, 4, 5)
            .reshape(16, 6, -1)
        )

    ct = CTLoss.from_spec(CTSpec(cost="euclidean", sharpness=sharpness), batch_dims=1)
    both = torch.cat([split_blocks(real), split_blocks(fake.detach())], 1)
    local = (
        ct(split_blocks(real), split_blocks(fake))
        / (2 * both.var(1, correction=0).sum(1).mean()).sqrt()
    )
    full = CTLoss.from_spec(CTSpec(sharpness=sharpness))(real, fake)
    (expected,) = torch.autograd.grad(full + local, fake)
    assert (actual - expected).norm() < 0.03 * expected.norm()  # the game's blocks share one v too


def test_an_encoders_map_is_compared_by_its_blocks_and_its_channels_moments():
    encoder, sides = nn.Conv1d(2, 3, 1).double().requires_grad_(False), torch.randn(2, 7, 2, 2)
    real, fake = sides.double().repeat(1, 1, 1, 4)  # so all four blocks are alike
    maps = np.stack([encoder(x).numpy() for x in (real, fake)])
    variance = maps.var((0, 1)).mean(-1, keepdims=True)
    maps /= np.sqrt(variance + 0.01 * variance.mean())

    def compute_ct(both):
        sets = dict(zip(("real", "fake"), both, strict=True))
        value = oracle.Problem(CTSpec(cost="euclidean", sharpness=(16, 64)), sets).objective()[0]
        return value / (2 * np.vstack(both).var(0).sum()) ** 0.5

    expected = (
        compute_ct(maps[..., :2].reshape(2, 7, 6))
        + compute_ct(maps.mean(-1))
        + compute_ct(maps.std(-1))
    )
    actual = CTGame(encoder, game=GameSpec(score=0, pixels=0)).generator_loss(real, fake)
    assert_allclose(actual, expected, 1e-3)


def test_a_discriminators_images_are_compared_with_their_edges_emphasised():
    net = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Conv1d(3, 1, 3))
    real, fake = torch.randn(2, 6, 2, 9)
    actual = CTGame(net, game=GameSpec(0, 1, features=False)).generator_loss(real, fake)
    edges = (x - 0.8 * x[..., [0, *range(8)]] for x in (real, fake))
    assert_close(
        actual, 0.4 * (6 / 64) ** 0.5 * CTLoss.from_spec(CTSpec(sharpness=(4, 16)))(*edges)
    )


def test_images_are_compared_in_the_critics_map_too():
    specs = CTSpec(game=GameSpec(transport=2)), CTSpec(game=GameSpec(transport=2, features=False))
    unnamed, without = (train_with_plain_loop(s, {}, shape=IMAGE)["generator"] for s in specs)
    named = train_with_plain_loop(specs[0], {}, shape=IMAGE, layers=1)["generator"]
    assert np.array_equal(unnamed, named) and np.abs(unnamed - without).max() > 1e-3


def test_a_signal_with_one_channel_differs_from_a_vector():
    actual = [train_with_plain_loop(CTSpec(), {}, shape=s)["generator"] for s in (VECTOR, SIGNAL)]
    assert np.abs(actual[0] - actual[1]).max() > 1e-4


@pytest.mark.parametrize("settings", [{}, {"paper": True}, {"navigator": "metric"}])
def test_each_loss_reaches_its_own_player_and_one_call_reaches_both(settings):
    net, real, fake = create_critic(), torch.randn(8, 2), torch.randn(8, 2, requires_grad=True)
    game = CTGame(net, **settings)
    optimizer = torch.optim.SGD([fake, *game.parameters()], 1)  # before the first batch
    assert not set(game.parameters()) & set(net.parameters())

    game.critic_loss(real, fake).backward()
    of_critic = copy.deepcopy(net[0].weight.grad)
    assert of_critic.any() and fake.grad is None and all(p.grad is None for p in game.parameters())
    net.zero_grad()
    game.generator_loss(real, fake).backward()
    of_generator = [p.grad.clone() for p in (fake, *game.parameters()) if p.grad is not None]
    assert len(of_generator) > 1 or not settings
    assert of_generator[0].any() and all(
        p.grad is None and p.requires_grad for p in net.parameters()
    )

    optimizer.zero_grad()
    game(real, fake).backward()
    assert_close(net[0].weight.grad, of_critic)
    assert_close([p.grad for p in (fake, *game.parameters()) if p.grad is not None], of_generator)


def test_zero_weight_equals_removal():
    net, (real, fake), keep = create_critic(), torch.randn(2, 8, 2), torch.arange(8) < 6

    def compute_gradients(rows, *weights):
        x = fake[rows].requires_grad_()
        value = CTGame(net, game=GameSpec(transport=0))(real[rows], x, *weights)
        gradient, *others = torch.autograd.grad(value, [x, net[0].weight])
        return gradient[:6], others

    assert_close(compute_gradients(torch.arange(8), keep, keep), compute_gradients(torch.arange(6)))


def test_augment_treats_both_batches_alike():
    net, (real, fake), seen = create_critic(), torch.randn(2, 8, 2), []

    def apply_shift(x):
        seen.append(torch.randn(2))
        return x + seen[-1]

    for loss in ("critic_loss", "generator_loss"):
        actual = getattr(CTGame(net, augment=apply_shift), loss)(real, fake)
        assert_close(actual, getattr(CTGame(net), loss)(real + seen[-1], fake + seen[-1]))
    assert len(seen) == 2


def test_augment_reaches_the_sample_term_only_without_a_network():
    (real, fake), scale = torch.randn(2, 8, 2, 6), torch.linspace(1, 9, 6)
    critic = nn.Sequential(nn.Conv1d(2, 3, 1), nn.Tanh(), nn.Conv1d(3, 1, 6))
    encoder = nn.Conv1d(2, 3, 1)

    def compare_games(**settings):
        actual = CTGame(**settings, augment=scale.mul).eval()
        original, scaled = CTGame(**settings).eval(), CTGame(**settings).eval()
        losses = (
            actual.generator_loss(real, fake),
            scaled.generator_loss(real * scale, fake * scale),
        )
        original.generator_loss(real, fake)
        return losses, [game.statistics["ct"] for game in (actual, original, scaled)]

    losses, _ = compare_games()
    assert_close(*losses)
    for settings in ({"critic": critic}, {"encoder": encoder}):
        losses, (actual_ct, original_ct, scaled_ct) = compare_games(**settings)
        assert actual_ct == original_ct != scaled_ct
    assert_close(losses[0] - actual_ct, losses[1] - scaled_ct)  # the encoder's terms


@pytest.mark.parametrize("augment", [lambda x: x[..., 1:5, 2:6], lambda x: x.flatten(1)])
def test_augment_may_change_the_shape_of_the_critics_input(augment):
    real, fake = torch.randn(8, 2, 6, 6), torch.randn(8, 2, 6, 6, requires_grad=True)
    critic = nn.Sequential(nn.Flatten(), nn.Linear(augment(real)[0].numel(), 1))
    game = CTGame(critic, augment=augment, game=GameSpec(score=0, features=False))
    game.critic_loss(real, fake).backward()
    (gradient,) = torch.autograd.grad(game.generator_loss(real, fake), fake)
    assert gradient.isfinite().all() and gradient.ne(0).all()  # also outside the crop


def test_the_statistics_show_a_critic_that_gives_no_signal():
    net, real, fake = create_critic(), torch.randn(8, 2), torch.randn(8, 2, requires_grad=True)
    game = CTGame(net)
    game(real, fake)
    assert game.statistics.keys() == {"ct", "forward_cost", "backward_cost", "critic_loss", "gap"}
    assert_close(game.statistics["gap"], (net(real) - net(fake)).mean().detach())
    net[2].weight.data.zero_()
    net[2].bias.data.fill_(0.5)  # where the anchor holds the scores
    game(real, fake)
    assert game.statistics["gap"] == 0 and game.statistics["critic_loss"] == 1


def test_validation():
    game = CTGame(create_critic())
    real = torch.randn(8, 2)
    fake = torch.randn(8, 2, requires_grad=True)
    value = game(real, fake)
    with torch.inference_mode():
        assert_close(game(real, fake), value)


def test_the_whole_game_compiles_as_one_graph():
    torch.compiler.reset()  # other tests compile CTGame.forward for other shapes
    net = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Conv2d(3, 1, 3))
    game, (real, fake) = CTGame(net), torch.randn(2, 6, 1, 8, 8)
    compiled = torch.compile(game, fullgraph=True, backend="aot_eager")
    inputs = [fake.requires_grad_(), net[0].weight]

    def compute_gradients(function, real):
        torch.manual_seed(0)
        return torch.autograd.grad(function(real, fake), inputs)

    with torch._dynamo.config.patch(error_on_recompile=True):
        for shift in range(3):
            assert_close(
                compute_gradients(compiled, real + shift), compute_gradients(game, real + shift)
            )


@pytest.mark.parametrize("copies", [1, 2])
def test_a_discriminator_sees_noise_in_each_channels_own_units(copies):
    net, seen = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Conv1d(3, 1, 3)), []
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    units = torch.tensor([1e-3, 1e3])
    real, fake = torch.randn(200, 2, 50) * units[:, None], torch.zeros(200 * copies, 2, 50)
    game = CTGame(net)
    game.critic_loss(real, fake)
    for noise in (seen[0] - real, seen[1]):
        assert_close(noise.std((0, 2)), 0.2 * units, rtol=0.05, atol=0)
    game.eval().critic_loss(real, fake)
    game.train().generator_loss(real, fake)
    assert_close(seen[2:], [real, fake] * 2, rtol=0, atol=0)


def test_without_a_critic_to_train_its_step_does_nothing():
    real, fake = torch.randn(8, 2), torch.randn(8, 2, requires_grad=True)
    CTGame().critic_loss(real, fake).backward()
    assert fake.grad is None
    assert_close(CTGame(None, 0.3)(real, fake), CTLoss(0.3)(real, fake))
    game = CTGame(net := create_critic().requires_grad_(False))
    net.requires_grad_(True)
    with pytest.raises(ValueError, match="counts as a frozen encoder"):
        game.critic_loss(real, fake)
