"""What an accelerator can get wrong. `pytest tests/devices/test_accelerator.py --device cuda`.

On the CPU, TF32 is emulated, and the meta device replaces one that must not be read.
"""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ct_plugins.backends import torch as backend
from ct_plugins.backends.numpy import compute_exact_product
from ct_plugins.datasets import grid
from torchgan_ct import CTGame, CTLoss, PairNavigator, SampleQuality, resume

from ..torch_adapter import nets
from ..torch_adapter.test_checkpoints import assert_identical


@pytest.fixture
def device(request):
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield torch.device(request.config.getoption("device"))


def create_critic(outputs):
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.Conv2d(4, outputs, 3))


GAMES = {
    "raw": CTGame,
    "cooperative": lambda: CTGame(create_critic(1)),
    "encoder": lambda: CTGame(create_critic(3).requires_grad_(False).eval()),
    "learned navigator": lambda: CTGame(create_critic(1), navigator="metric"),
    "published": lambda: CTGame.paper(create_critic(3), navigator=PairNavigator(hidden=(8,))),
}
METADATA = {
    "plain": lambda n: (),
    "tagged": lambda n: (torch.rand(n), None, *[torch.arange(n) % 3] * 2, *[torch.randn(n, 2)] * 2),
}


def compute_value_and_gradient(game, real, fake, metadata=()):
    fake = fake.clone().requires_grad_()
    torch.manual_seed(0)
    value = game(real, fake, *metadata)
    return value.detach().cpu(), torch.autograd.grad(value, fake)[0].cpu()


def move_tensors(device, tensors):
    return [x if x is None else x.to(device) for x in tensors]


def are_close(actual, expected, tolerance):
    return all(
        (a - b).norm() <= tolerance * b.norm() for a, b in zip(actual, expected, strict=True)
    )


@pytest.mark.parametrize("metadata", METADATA)
@pytest.mark.parametrize("mode", GAMES)
def test_values_equal_those_of_float64_on_the_cpu(device, mode, metadata):
    game = GAMES[mode]()
    real, fake = torch.randn(2, 24, 2, 8, 8)
    metadata = METADATA[metadata](24)
    game.eval()  # each device draws other noise
    game(real, fake)  # so that a navigator has its weights
    expected = compute_value_and_gradient(
        copy.deepcopy(game).double(), real.double(), fake.double() + 0.5, metadata
    )
    actual = compute_value_and_gradient(
        game.to(device), real.to(device), fake.to(device) + 0.5, move_tensors(device, metadata)
    )
    assert are_close(actual[1:], expected[1:], 1e-3) and abs(actual[0] - expected[0]) < 1e-4


def test_tf32_changes_nothing(device, monkeypatch, request):
    # Among 256 points some lie so close that float32 itself is 2% off.
    real, fake = (torch.tensor(grid().sample(256, seed)[:40]).repeat(1, 8) for seed in (0, 1))
    expected = compute_value_and_gradient(CTLoss(), real.double(), fake.double())
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    else:
        part, product = backend.truncate_to_tf32, backend._inner

        def multiply_in_tf32(x, y):
            return product(part(x), part(y))

        monkeypatch.setattr(backend, "_inner", multiply_in_tf32)
        assert not are_close(
            compute_value_and_gradient(CTLoss(), real, fake)[1:], expected[1:], 0.1
        )
        monkeypatch.setattr(
            backend, "_inner", lambda x, y: compute_exact_product(multiply_in_tf32, x, y, part)
        )
    assert are_close(
        compute_value_and_gradient(CTLoss(), real.to(device), fake.to(device))[1:],
        expected[1:],
        0.02,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", ["raw", "cooperative", "learned navigator"])
def test_half_precision_at_gradscalers_first_scale(device, mode, dtype):
    game, (real, fake) = GAMES[mode]().to(device), torch.randn(2, 64, 2, 8, 8, device=device)
    expected = compute_value_and_gradient(game, real, fake + 0.5)
    fake = (fake + 0.5).requires_grad_()
    torch.manual_seed(0)
    with torch.autocast(device.type, dtype):
        (2.0**16 * game.generator_loss(real, fake)).backward()
    assert are_close([fake.grad.cpu() / 2**16], expected[1:], 0.05)
    assert all(p.grad is None or p.grad.isfinite().all() for p in game.parameters())


def test_a_resumed_run_equals_an_uninterrupted_one(device):
    def create_trainer(**settings):
        metric = SampleQuality(nets.IMAGES, samples=8)
        return nets.create_trainer(device=device, metrics_list=[metric], **settings)

    uninterrupted = create_trainer(epochs=3, checkpoints="other/gan")
    uninterrupted(nets.create_loader())
    create_trainer(epochs=1)(nets.create_loader())
    resume(resumed := create_trainer(epochs=3, seed=1))
    resumed(nets.create_loader())
    assert_identical(resumed, uninterrupted)


class Copies(TorchDispatchMode):
    """Lists the operations that take a tensor from the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        self.operations += [func] * any(x.is_cpu and x.ndim for x in tensors)
        return func(*args, **(kwargs or {}))


@contextmanager
def forbid_synchronization(device):
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("metadata", METADATA)
@pytest.mark.parametrize("mode", GAMES)
def test_a_step_neither_reads_from_the_device_nor_copies_to_it(device, mode, metadata):
    device = torch.device("meta") if device.type == "cpu" else device  # reading meta raises
    game, (real, fake) = GAMES[mode](), torch.randn(2, 24, 2, 8, 8)
    game(real, fake)
    game, metadata = game.to(device), move_tensors(device, METADATA[metadata](24))
    real, fake = real.to(device), fake.to(device).requires_grad_()
    game(real, fake, *metadata).backward()
    with Copies() as copies, forbid_synchronization(device):
        game(real, fake, *metadata).backward()
    assert not copies.operations
