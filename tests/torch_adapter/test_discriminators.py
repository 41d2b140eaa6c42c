"""Discriminators as well-known projects write them: each trains, or raises a clear error."""

import copy
import threading

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from ct_plugins import GameSpec
from torchgan_ct import CosineCritic, CTGame

COSINE = {"cost": "cosine"}


class Net(nn.Module):
    """A discriminator made of `parts`, whose forward pass is `run(x, *parts)`."""

    def __init__(self, run, *parts):
        super().__init__()
        self.run, self.parts = run, nn.ModuleList(parts)

    def forward(self, x):
        return self.run(x, *self.parts)


def create_patch_critic(kind=nn.Conv2d, channels=2):
    return nn.Sequential(kind(channels, 4, 3), nn.SiLU(), kind(4, 6, 3), nn.SiLU(), kind(6, 1, 1))


def run_scales(x, *parts):
    return [part(functional.avg_pool2d(x, 2**i)) for i, part in enumerate(parts)]


def run_with_features(x, *parts):  # pix2pixHD and HiFi-GAN
    return [[part[:2](x), part[:4](x), part(x)] for part in parts]


class Equalised(nn.Module):  # StyleGAN2
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))

    def forward(self, x):
        weight = self.weight / self.weight[0].numel() ** 0.5
        return functional.conv2d(x, weight) if weight.ndim > 2 else x.flatten(1).matmul(weight.t())


def run_gated(x, first, gate, head):
    hidden = first(x)
    return head(hidden * gate(hidden).sigmoid()).mean((2, 3))


def run_by_period(x, net):  # HiFi-GAN folds a signal into an image
    return net(x.view(len(x), 2, -1, 5)).flatten(1), []


class Matching(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = create_patch_critic()

    def forward(self, x, feature_matching=False):
        return self.net[:-1](x) if feature_matching else self.net(x)


IMAGE = (2, 20, 20)
NETS = {
    "three scales in a list": (
        lambda: Net(
            run_scales, create_patch_critic(), create_patch_critic(), create_patch_critic()
        ),
        IMAGE,
        3,
    ),
    "lists of features": (
        lambda: Net(run_with_features, create_patch_critic(), create_patch_critic()),
        IMAGE,
        2,
    ),
    "a dict": (
        lambda: Net(lambda x, a: {"map": a[:2](x), "logits": a(x)}, create_patch_critic()),
        IMAGE,
        1,
    ),
    "ending in Flatten": (lambda: create_patch_critic().append(nn.Flatten()), IMAGE, 1),
    "ending in view(-1)": (lambda: create_patch_critic().append(nn.Flatten(0)), IMAGE, 1),
    "scales joined by cat": (
        lambda: Net(
            lambda *a: torch.cat([y.flatten(1) for y in run_scales(*a)], 1),
            create_patch_critic(),
            create_patch_critic(),
        ),
        IMAGE,
        1,
    ),
    "summed sigmoids": (
        lambda: Net(
            lambda x, *parts: sum(p(x).sigmoid() for p in parts),
            create_patch_critic(),
            create_patch_critic(),
        ),
        IMAGE,
        1,
    ),
    "functional layers": (
        lambda: nn.Sequential(Equalised(3, 2, 3, 3), nn.SiLU(), Equalised(1, 3 * 18 * 18)),
        IMAGE,
        1,
    ),
    "a spatial gate": (
        lambda: Net(run_gated, nn.Conv2d(2, 4, 3), nn.Conv2d(4, 1, 1), nn.Conv2d(4, 1, 3)),
        IMAGE,
        1,
    ),
    "a U-Net's two verdicts": (
        lambda: Net(
            lambda x, body, head, up: (head(body(x).flatten(1)), up(body(x).tanh())),
            nn.Conv2d(2, 3, 4, 4),
            nn.Linear(75, 1),
            nn.ConvTranspose2d(3, 1, 4, 4),
        ),
        IMAGE,
        2,
    ),
    "1-D": (lambda: create_patch_critic(nn.Conv1d), (2, 101), 1),
    "1-D by period": (lambda: Net(run_by_period, create_patch_critic()), (2, 100), 1),
    "3-D": (lambda: create_patch_critic(nn.Conv3d), (2, 6, 7, 9), 1),
    "feature_matching": (Matching, IMAGE, 1),
    "checkpointed": (
        lambda: Net(lambda x, a: checkpoint(a, x, use_reentrant=False), create_patch_critic()),
        IMAGE,
        1,
    ),
    "a transformer": (
        lambda: nn.Sequential(
            nn.Linear(5, 8),
            nn.TransformerEncoderLayer(8, 2, 8, 0, batch_first=True),
            nn.Flatten(),
            nn.Linear(56, 1),
        ),
        (7, 5),
        1,
    ),
}


def compute_gradients(net, real, fake, *metadata, **settings):
    """Return the gradients of the fake batch and of the critic after one joint call."""
    fake = fake.clone().requires_grad_()
    net.zero_grad()
    torch.manual_seed(0)  # for the game's noise
    CTGame(net, **settings)(real, fake, *metadata).backward()
    return [fake.grad, *(p.grad for p in net.parameters())]


@pytest.mark.parametrize("settings", [{}, COSINE], ids=["default", "cosine"])
@pytest.mark.parametrize("name", NETS)
def test_every_weight_is_trained(name, settings):
    make, shape, scores = NETS[name]
    net, (real, fake) = make(), torch.randn(2, 6, *shape)
    assert len(CosineCritic(net).read(real).scores) == scores
    actual = compute_gradients(net, real, fake + 1, **settings)
    assert all(g.isfinite().all() for g in actual)
    assert all(g.any() for g in actual if g.ndim > 1)  # a score's bias cancels in the gap


def test_the_features_hold_every_scale():
    net = Net(run_scales, create_patch_critic(), create_patch_critic(), create_patch_critic())
    x = torch.randn(3, *IMAGE)
    CosineCritic(net)(x).sum().backward()
    assert all(part[i].weight.grad.any() for part in net.parts for i in (0, 2))


@pytest.mark.parametrize("settings", [{}, COSINE, {"game": GameSpec(adversarial=True)}])
@pytest.mark.parametrize(
    "dress",
    [
        lambda net: nn.Sequential(net, nn.Flatten()),
        lambda net: nn.Sequential(net, nn.Sigmoid(), nn.Flatten()),
        lambda net: Net(lambda x, a: (torch.sigmoid(a(x)).squeeze(), None), net),
        lambda net: Net(lambda x, a: checkpoint(a, x, use_reentrant=False), net),
        nn.DataParallel,
    ],
    ids=["Flatten", "Sigmoid", "squeezed sigmoid", "checkpoint", "DataParallel"],
)
def test_output_wrappers_do_not_change_gradients(dress, settings):
    net, (real, fake) = create_patch_critic(), torch.randn(2, 6, *IMAGE)
    net[-1].bias.data += 40  # a sigmoid is saturated here
    assert_close(
        compute_gradients(dress(net), real, fake, **settings),
        compute_gradients(net, real, fake, **settings),
    )


@pytest.mark.parametrize("settings", [{}, COSINE])
def test_a_compiled_critic_that_has_already_run(settings):
    net, (real, fake) = create_patch_critic().append(nn.Sigmoid()), torch.randn(2, 6, *IMAGE)
    compiled = torch.compile(copy.deepcopy(net), backend="aot_eager")
    compiled(real)
    assert_close(
        compute_gradients(compiled, real, fake, **settings),
        compute_gradients(net, real, fake, **settings),
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.jit.script(create_patch_critic()), "scripted or traced"),
        (
            lambda: Net(lambda x, a: checkpoint(a, x, use_reentrant=True), create_patch_critic()),
            "use_reentrant",
        ),
        (
            lambda: Net(lambda x, a: a(x).mean(), create_patch_critic()),
            "a row for each of the 6 samples",
        ),
        (lambda: Net(lambda x, a: a(x.detach()), create_patch_critic()), "detaches its input"),
        (lambda: nn.Bilinear(2, 2, 1), "second argument"),
    ],
)
def test_unsupported_critics_raise(make, message):
    with pytest.raises(ValueError, match=message):
        compute_gradients(make(), *torch.randn(2, 6, *IMAGE))


class SourceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = create_patch_critic(channels=5)

    def forward(self, source, target):
        assert source.shape[1] == 3
        return self.net(torch.cat([source, target], 1))


class SampleFirst(SourceFirst):
    def forward(self, x, cond=None):
        return super().forward(cond, x)


class Unnamed(SourceFirst):
    def forward(self, a, b):
        return super().forward(a, b)


def test_a_condition_reaches_the_critic_in_the_way_that_it_expects():
    (real, fake), source = torch.randn(2, 6, *IMAGE), torch.randn(6, 3, 20, 20)
    nets, metadata = [SourceFirst(), SampleFirst(), Unnamed()], (None,) * 4 + (source, source)
    for net in nets[1:]:
        net.load_state_dict(nets[0].state_dict())
    expected = compute_gradients(nets[0], real, fake, *metadata)
    assert expected[1][:, :3].any()
    assert_close(compute_gradients(nets[1], real, fake, *metadata), expected)
    assert_close(compute_gradients(nets[2], real, fake, *metadata, condition="first"), expected)
    assert_close(compute_gradients(nets[0].net, real, fake, *metadata), expected)  # as channels


def test_labels_as_planes():
    (real, fake), labels = torch.randn(2, 6, *IMAGE), torch.tensor([0, 0, 0, 2, 2, 2])
    first = compute_gradients(
        create_patch_critic(channels=5), real, fake, None, None, labels, labels
    )[1]
    assert first.any((0, 2, 3)).tolist() == [True, True, True, False, True]


@pytest.mark.parametrize("settings", [{}, COSINE])
@pytest.mark.parametrize("size", [1, 3])
def test_a_patchgan_at_several_resolutions_and_tiny_batches(size, settings):
    game = CTGame(create_patch_critic(), **settings)
    for side in (20, 33, 7):
        fake = torch.randn(size, 2, side, 2 * side, requires_grad=True)
        game(torch.randn_like(fake), fake).backward()
        assert fake.grad.isfinite().all() and fake.grad.any()


def test_tokens_keep_their_channels():
    vit = timm.models.VisionTransformer(16, 4, embed_dim=12, depth=2, num_heads=2, num_classes=1)
    critic, x = CosineCritic(nn.Sequential(vit)), torch.randn(4, 3, 16, 16)
    assert_close((critic(x) * critic(x + 1e-6)).sum(1), torch.ones(4))


def test_a_code_beside_the_score_is_no_second_score():
    def run_infogan(x, body, score, code):
        hidden = body(x.flatten(1))
        return score(hidden), code(hidden)

    net = Net(run_infogan, nn.Linear(800, 5), nn.Linear(5, 1), nn.Linear(5, 1))
    x = torch.randn(3, *IMAGE)
    assert_close(CosineCritic(net).read(x).scores, [net(x)[0]])


@pytest.mark.parametrize("layers", [None, "parts.0.2"])
def test_two_threads_read_independently(layers):
    meet, actual = threading.Barrier(2), {}

    def run(x, net):
        hidden = net[:3](x)
        meet.wait(10)
        return net[3:](hidden)

    critic = CosineCritic(Net(run, create_patch_critic()), layers)
    batches = torch.randn(2, 3, *IMAGE)
    threads = [
        threading.Thread(target=lambda i=i: actual.update({i: critic(batches[i])})) for i in (0, 1)
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    meet = threading.Barrier(1)
    assert_close([actual[0], actual[1]], [critic(x) for x in batches])
