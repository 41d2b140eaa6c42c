"""`CTLoss` and `CosineCritic` in a plain PyTorch loop."""

import copy

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.functional import normalize
from torch.testing import assert_close
from torchgan import models

from ct_plugins import NumpyCT
from ct_plugins.backends import torch_internals
from torchgan_ct import CosineCritic, CTLoss, PairNavigator, ScaledNavigator, transport

from . import nets
from .nets import IMAGES


@pytest.mark.parametrize(
    "make",
    [
        lambda: CTLoss(navigator="metric"),
        CTLoss.paper,
        lambda: CTLoss(navigator="lopsided"),
        lambda: CTLoss(navigator=PairNavigator(nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 1)))),
    ],
)
def test_an_optimizer_made_before_the_first_batch_trains_the_navigator(make):
    ct = make()
    optimizer = torch.optim.Adam(ct.parameters(), 0.01)
    real, fake = torch.randn(2, 16, 3)
    with torch.inference_mode():
        first = ct.estimate(real, fake).total.item()
    for _ in range(5):
        optimizer.zero_grad()
        ct(real, fake).backward()
        optimizer.step()
    assert ct.estimate(real, fake).total < first


def test_the_critic_follows_the_loss_but_is_no_parameter_of_it():
    net = nn.Linear(3, 4)
    ct = CTLoss(critic=net).double()
    assert ct(*torch.randn(2, 8, 3).double()).dtype == net.weight.dtype == torch.float64
    assert [name for name, _ in ct.named_parameters()] == []
    assert not ct.state_dict() and [p.numel() for p in ct.parameters()] == [0]


def test_state_dict_and_copies():
    ct, (real, fake) = CTLoss.paper(), torch.randn(2, 8, 3)
    unbuilt, value = copy.deepcopy(ct), ct(real, fake)
    unbuilt.load_state_dict(ct.state_dict())
    assert unbuilt(real, fake) == copy.deepcopy(ct)(real, fake) == value


def test_another_width_is_rejected():
    ct = CTLoss(navigator="metric")
    ct(*torch.randn(2, 8, 1))
    with pytest.raises(ValueError, match="features of width 3"):
        ct(*torch.randn(2, 8, 3))


def test_a_pair_network_matches_the_published_formula():
    net = nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(), nn.Linear(8, 1))
    real, fake = torch.randn(7, 3), torch.randn(5, 3)
    squares = (real[:, None] - fake) ** 2
    cost, d = squares.sum(-1), net(squares)[..., 0]
    forward = (cost * (-d).softmax(1)).sum(1).mean()
    backward = (cost * (-d).softmax(0)).sum(0).mean()
    assert_close(
        CTLoss.paper(0.3, navigator=PairNavigator(net))(real, fake), 0.3 * forward + 0.7 * backward
    )


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("navigator", ["fixed", "lopsided"])
def test_second_derivatives(request, navigator, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    ct = CTLoss(navigator=navigator, debias=False)
    sets = [torch.randn(n, 2, dtype=torch.float64, requires_grad=True) for n in (18, 17)]
    assert torch.autograd.gradgradcheck(ct, sets, fast_mode=True)


@pytest.mark.parametrize("tiled", [False, True])
def test_the_closed_forms_second_derivative(request, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    ct = CTLoss(cost="euclidean", navigator=ScaledNavigator(0))  # no plan or scale is detached
    sets = [torch.randn(9, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(ct, sets, fast_mode=True)


def test_a_fresh_loss_compiles_as_one_graph():
    real, fake = torch.randn(8, 3), torch.randn(8, 3, requires_grad=True)
    ct = CTLoss(navigator="metric", critic=nn.Sequential(nn.Linear(3, 4), nn.Tanh()))
    compiled = torch.compile(ct, fullgraph=True, backend="aot_eager")
    for size in (8, 5):
        value = compiled(real[:size], fake[:size])
        assert_close(value, ct(real[:size], fake[:size]))
    value.backward()
    assert ct.navigator.log_w.grad.any()


def test_no_value_is_read_from_the_device():
    real, fake = torch.empty(2, 600, 3, device="meta", requires_grad=True)
    weights = torch.empty(600, device="meta")
    labels = torch.empty(600, dtype=torch.long, device="meta")
    value = CTLoss()(real, fake, weights, weights, labels, labels)  # reading a meta tensor raises
    assert torch.autograd.grad(value, fake)[0].shape == fake.shape


def measure_largest_tensor(ct, n, d):
    with torch.profiler.profile(profile_memory=True) as profile:
        ct(torch.randn(n, d), torch.randn(n, d, requires_grad=True)).backward()
    return max(event.self_cpu_memory_usage for event in profile.events()) // 4


def test_no_tensor_holds_every_pair_or_every_difference():
    assert measure_largest_tensor(CTLoss(), 64, 512) <= 2 * 64 * 512
    assert measure_largest_tensor(CTLoss(), 2048, 2) < 2048**2 / 2


def test_tiles_keep_the_gradient_of_what_a_cost_closes_over(small_tiles):
    scale, (real, fake) = torch.tensor(2.0, requires_grad=True), torch.randn(2, 40, 3)
    value = CTLoss(cost=lambda a, b: scale * torch.cdist(a, b), debias=False)(real, fake)
    assert_close(torch.autograd.grad(value, scale)[0], value / 2)


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.Identity()])
def test_tiles_do_not_change_a_users_network(monkeypatch, layer):
    net = nn.Sequential(nn.Linear(3, 8), layer, nn.Linear(8, 1, bias=False))
    ct, sets = CTLoss.paper(navigator=PairNavigator(net)), torch.randn(2, 40, 3)

    def compute_gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(ct(*sets), [net[0].weight, net[2].weight])

    dense = compute_gradients()
    monkeypatch.setattr("ct_plugins.kernels.chunking.TILE_PAIR_COUNT", 1)
    assert_close(compute_gradients(), dense)


@pytest.mark.parametrize(
    "make", [CTLoss, lambda: CTLoss.paper(navigator=PairNavigator(hidden=(96, 32)))]
)
def test_large_products_and_autocast(make, monkeypatch):
    ct, real, fake = make(), torch.randn(150, 200), torch.randn(160, 200, requires_grad=True)

    def compute_results():
        value = ct(real, fake)
        return value, torch.autograd.grad(value, [fake, next(ct.parameters())], allow_unused=True)

    calls, multiply = [], torch_internals._multiply
    monkeypatch.setattr(torch_internals, "USE_ONEDNN", True)  # also without AVX-512
    monkeypatch.setattr(torch_internals, "_multiply", lambda *x: calls.append(1) or multiply(*x))
    fast = compute_results()
    assert calls
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compute_results()[0], fast[0], rtol=1e-6 if ct.spec.debias else 1e-2, atol=0)
    monkeypatch.setattr(torch_internals, "USE_ONEDNN", False)
    assert_close(compute_results(), fast, rtol=1e-3, atol=1e-4)
    assert_close(
        fast[0].item(),
        float(NumpyCT(ct.spec, ct.navigator_weights())(real, fake.detach())),
        rtol=1e-4,
        atol=1e-5,
    )


def test_a_users_network_may_work_in_place():
    net = nn.Sequential(nn.Linear(64, 64), nn.LeakyReLU(inplace=True), nn.Linear(64, 1, bias=False))
    real, fake = torch.randn(2, 40, 64)
    squares = (real[:, None] - fake) ** 2
    expected = transport(squares.sum(-1), net(squares)[..., 0]).total
    actual = CTLoss.paper(navigator=PairNavigator(net))(real, fake)
    assert_close(
        *(torch.autograd.grad(x, net[0].weight) for x in (actual, expected)), atol=1e-3, rtol=1e-3
    )


def concatenate_unit_features(*maps):
    return torch.cat([normalize(x.flatten(1)) for x in maps], 1) / len(maps) ** 0.5


def test_features_of_the_stock_discriminators():
    dcgan = models.DCGANDiscriminator(32, 1, 4)
    x = torch.randn(5, 1, 32, 32)
    maps = [dcgan.model[: i + 1](x) for i in range(3)]
    default = concatenate_unit_features(maps[0].mean((2, 3)), *maps[1:])
    assert_close(CosineCritic(dcgan)(x), default)
    assert_close(CosineCritic(dcgan, 1)(x), concatenate_unit_features(maps[2]))
    assert_close(
        CosineCritic(dcgan, ["model.0", "model.2"])(x), concatenate_unit_features(maps[0], maps[2])
    )
    conditional, labels = models.ConditionalGANDiscriminator(3, 32, 1, 4), nets.LABELS[:5]
    assert CosineCritic(conditional)(x, labels).shape == default.shape


def test_the_first_stage_sees_contrast_that_batchnorm_hides():
    net, real = models.DCGANDiscriminator(32, 1, 16), torch.rand(32, 1, 32, 32) * 2 - 1
    behind, default = (CTLoss(critic=net, layers=layers) for layers in (2, None))
    gaps = [ct(real, 0.3 * real) - ct(real, real) for ct in (behind, default)]
    assert gaps[1] > 1.3 * gaps[0] > 0


def test_features_of_a_users_discriminator():
    net = nets.Spectral().eval()
    for _ in range(200):  # until the spectral vectors settle
        net(IMAGES[:1])
    assert_close(
        CosineCritic(net)(IMAGES),
        concatenate_unit_features(net.body[:2](IMAGES), net.body(IMAGES)),
        atol=1e-3,
        rtol=0,
    )
    assert_close(
        CosineCritic(net, "body.0")(IMAGES),
        concatenate_unit_features(net.body[0](IMAGES)),
        atol=1e-3,
        rtol=0,
    )
    with pytest.raises(ValueError, match="name the wrapper"):
        CosineCritic(net, "body.0.module")(IMAGES)
    with pytest.raises(ValueError, match=r"no layers \['tail'\]"):
        CosineCritic(net, "tail")
    with pytest.raises(ValueError, match="no hidden features"):
        CosineCritic(nn.Linear(3, 1))(torch.randn(4, 3))


@pytest.mark.parametrize(
    "make", [lambda: timm.create_model("resnet18"), torchvision.models.resnet18]
)
def test_a_library_model_gets_the_input_that_it_was_trained_on(make):
    net, seen = make(), []
    critic = CosineCritic(net)
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    features = critic(torch.zeros(2, 1, 16, 16))
    assert seen[0].shape == (2, 3, 224, 224) and not net.training
    expected = (0.5 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    assert_close(seen[0][0, :, 0, 0], torch.tensor(expected).float())
    assert features.shape == (2, 64 + 512 * 7 * 7 + 512)
