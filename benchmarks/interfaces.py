"""A loss's forward and backward pass through each interface, and the baselines'."""

from collections.abc import Callable
from typing import Any

import torch
from geomloss import SamplesLoss
from torch import nn

import torchgan_ct

Pass = Callable[[], Any]
device = "cpu"  # of the torch interfaces; the commands set it


def sample_sets(n: int, d: int) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    return torch.randn(n, d, device=device), torch.randn(n, d, device=device, requires_grad=True)


def create_pair_network(d: int) -> nn.Sequential:
    layers = [nn.Linear(d, 512), nn.LeakyReLU(), nn.Linear(512, 256), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.Linear(256, 1))


def create_direct_pass(n: int, d: int) -> Pass:
    """The published formula, by broadcasting to N x M x D."""
    (real, fake), net = sample_sets(n, d), create_pair_network(d).to(device)

    def run() -> None:
        squares = (real[:, None] - fake[None]) ** 2
        cost, logits = squares.sum(-1), -net(squares)[..., 0]
        forward = (cost * logits.softmax(1)).sum(1).mean()
        backward = (cost * logits.softmax(0)).sum(0).mean()
        torch.autograd.grad((forward + backward) / 2, [fake, *net.parameters()])

    return run


def create_sinkhorn_pass(n: int, d: int) -> Pass:
    """GeomLoss's tensorized backend, its only one without KeOps."""
    (real, fake), loss = sample_sets(n, d), SamplesLoss("sinkhorn", blur=0.05, backend="tensorized")
    return lambda: torch.autograd.grad(loss(real, fake), fake)


def create_torch_pass(n: int, d: int, paper: bool = False, **metadata: torch.Tensor) -> Pass:
    ct, (real, fake) = torchgan_ct.CTLoss(paper=paper).to(device), sample_sets(n, d)
    inputs = [fake, *ct.parameters()] if paper else [fake]
    return lambda: torch.autograd.grad(ct(real, fake, **metadata), inputs)


def create_keras_pass(n: int, d: int, paper: bool = False) -> Pass:
    """`CTLayer`, compiled as `fit` compiles by default on a CPU."""
    import keras

    from keras_ct import CTLayer

    layer = CTLayer.paper() if paper else CTLayer()
    real, fake = (keras.ops.convert_to_tensor(x.numpy(force=True)) for x in sample_sets(n, d))
    layer.build(tuple(real.shape))
    weights = [w.value for w in layer.trainable_variables]
    if keras.backend.backend() == "torch":
        fake.requires_grad_()
        return lambda: torch.autograd.grad(layer(real, fake), [fake, *weights])
    if keras.backend.backend() == "jax":
        import jax

        def compute_value(weights: Any, real: Any, fake: Any) -> Any:
            return layer.stateless_call(weights, [], real, fake)[0]

        both = jax.jit(jax.value_and_grad(compute_value, (0, 2)))
        return lambda: jax.block_until_ready(both(weights, real, fake))

    import tensorflow as tf

    @tf.function(autograph=False)
    def run(real: Any, fake: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(fake)
            value = layer(real, fake)
        return value, tape.gradient(value, [fake, *weights])

    return lambda: run(real, fake)[0].numpy()
