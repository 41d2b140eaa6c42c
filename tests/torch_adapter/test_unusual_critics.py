"""Critics with unusual layers, signatures and state."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from ct_plugins import GameSpec
from torchgan_ct import CosineCritic, CTGame

from .test_discriminators import IMAGE, Net, compute_gradients, create_patch_critic


def checkpoint_the_body(x, net):
    return net[-1](checkpoint(net[:-1], x, use_reentrant=True))


def checkpoint_the_first_half(x, net):
    return checkpoint_sequential(net, 2, x, use_reentrant=True)


@pytest.mark.parametrize(
    ("run", "loss"),
    [
        (checkpoint_the_body, "critic_loss"),
        (checkpoint_the_body, "generator_loss"),
        (checkpoint_the_first_half, "critic_loss"),
    ],
)
def test_a_reentrant_checkpoint_that_hides_a_gradient_raises(run, loss):
    real, fake = torch.randn(2, 6, *IMAGE)
    with pytest.raises(ValueError, match="use_reentrant=False"):
        getattr(CTGame(Net(run, create_patch_critic())), loss)(real, fake.requires_grad_())


def test_a_reentrant_checkpoint_that_hides_nothing_gives_the_right_gradient():
    layers, (real, fake) = create_patch_critic(), torch.randn(2, 6, *IMAGE)
    gradients = []
    for net in (layers, Net(checkpoint_the_first_half, layers)):
        samples = fake.clone().requires_grad_()
        CTGame(net).generator_loss(real, samples).backward()
        gradients.append(samples.grad)
    assert_close(*gradients)


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return functional.conv2d(x, weight)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return nn.grad.conv2d_input(x.shape, weight, gradient), nn.grad.conv2d_weight(
            x, weight.shape, gradient
        )


def test_convolutions_inside_an_autograd_function():
    def create_net(convolve):
        return Net(lambda x, a, b: convolve(convolve(x, a.weight).tanh(), b.weight), *layers)

    layers = (nn.Conv2d(2, 3, 3, bias=False), nn.Conv2d(3, 1, 3, bias=False))
    data = torch.randn(2, 6, *IMAGE)
    assert_close(
        *(compute_gradients(create_net(f), *data) for f in (Convolution.apply, functional.conv2d))
    )


@pytest.mark.parametrize(
    "create_net",
    [
        lambda: Net(
            lambda x, rnn, head: head(rnn(x.mT)[0][:, -1]),
            nn.GRU(2, 5, batch_first=True),
            nn.Linear(5, 1),
        ),
        lambda: Net(
            lambda x, rnn, head: head(rnn(x.permute(2, 0, 1))[1][0][0]),
            nn.LSTM(2, 5),
            nn.Linear(5, 1),
        ),
        lambda: Net(
            lambda x, a, head: head(torch.einsum("nct,hc->nh", x, a.weight).tanh()),
            nn.Linear(2, 5, bias=False),
            nn.Linear(5, 1),
        ),
    ],
    ids=["GRU", "LSTM", "einsum"],
)
def test_layers_that_are_not_recorded(create_net):
    game, data = CTGame(net := create_net()), torch.randn(2, 6, 2, 9)
    assert all(g.any() for g in compute_gradients(net, *data) if g.ndim > 1)
    game(*data)
    assert "scores: (1,)\nfeatures: (5,)" in game.describe()


class VocoderCritic(nn.Module):
    def __init__(self, nets):
        super().__init__()
        self.nets = nn.ModuleList(nets)

    def forward(self, y, y_hat):
        maps = [[net[:-1](x) for x in (y, y_hat)] for net in self.nets]
        scores = [
            [net[-1](x).view(len(x), -1) for x in pair]
            for net, pair in zip(self.nets, maps, strict=True)
        ]
        return *zip(*scores, strict=True), *zip(*maps, strict=True)


@pytest.mark.parametrize("size", [1, 2, 6])
def test_a_critic_that_takes_both_batches(size):
    nets, data = [create_patch_critic(nn.Conv1d, 1) for _ in range(2)], torch.randn(2, size, 1, 80)
    settings = {"game": GameSpec(noise=0)}
    assert_close(
        compute_gradients(VocoderCritic(nets), *data, **settings),
        compute_gradients(nn.ModuleList(nets), *data, **settings),
    )


@pytest.mark.parametrize("normalize", [nn.utils.parametrizations.weight_norm, nn.utils.weight_norm])
def test_a_grey_conditional_critic_with_weight_norm(normalize):
    net, (real, fake, source) = create_patch_critic(), torch.randn(3, 4, 1, 12, 12)
    normalize(net[0])
    gradients = compute_gradients(net, real, fake, None, None, None, None, source, source)
    assert gradients[0].any()


class MatmulSpectralNorm(nn.Conv2d):
    def __init__(self, *args):
        super().__init__(*args)
        self.register_buffer("u", torch.randn(1, self.out_channels))

    def forward(self, x):
        matrix = self.weight.flatten(1)
        v = functional.normalize(torch.matmul(self.u, matrix.detach()))
        sigma = torch.matmul(torch.matmul(v, matrix.T), self.u.T)
        return functional.conv2d(x, self.weight / sigma)


def test_a_power_iteration_is_not_read_as_a_layer():
    critic = CosineCritic(create_patch_critic(MatmulSpectralNorm))
    x = torch.randn(3, *IMAGE)
    for _ in range(2):
        assert_close(critic(x[:1]), critic(x)[:1])


def test_batchnorm_statistics_change_in_the_critics_training_step_only():
    net = create_patch_critic().insert(1, nn.BatchNorm2d(4))
    real, fake = torch.randn(2, 6, *IMAGE)
    game, before = CTGame(net), copy.deepcopy(net.state_dict())
    game.generator_loss(real, fake.requires_grad_()).backward()
    game.eval()(real, fake).backward()
    assert_close(net.state_dict(), before, rtol=0, atol=0)
    game.train()(real, fake).backward()
    assert net[1].num_batches_tracked == 2


def test_the_values_of_a_zero_weight_row_have_no_influence():
    game = CTGame(create_patch_critic())
    real, fake = torch.randn(2, 6, *IMAGE)
    mask = torch.arange(6) > 0
    results = []
    for value in (0, 1000):
        real[0] = fake[0] = value
        torch.manual_seed(0)
        results.append(
            [loss(real, fake, mask, mask) for loss in (game.critic_loss, game.generator_loss)]
        )
    assert_close(*results)
