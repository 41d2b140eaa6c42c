"""Calling and updating TorchGAN's networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchgan.models import Generator, InfoGANGenerator

from ct_plugins.backends import torch_distributed as distributed

Gradients = Sequence[tuple[Tensor, Tensor | None]]  # (parameter, gradient)


def takes_labels(network: nn.Module | None) -> bool:
    return getattr(network, "label_type", "none") != "none"


def sample_generator_inputs(
    generator: Generator,
    size: int,
    device: torch.device,
    labels: Tensor | None,
    is_sharded: bool = False,
) -> list[Tensor]:
    """Draw noise, followed by the labels or codes that `generator` takes.

    With `is_sharded`, each process takes its own rows of one draw for the global batch, so the
    processes get different noise even from one seed.
    """
    if not hasattr(generator, "encoding_dims"):
        raise TypeError(
            f"{type(generator).__name__} has no encoding_dims, so its noise cannot be sampled. "
            "Derive it from torchgan.models.Generator, or call CTLoss in your own train_ops."
        )
    start, total = distributed.locate_shard(size, device) if is_sharded else (0, size)
    samples = [torch.randn(total, generator.encoding_dims, device=device)]
    if isinstance(generator, InfoGANGenerator):
        codes = torch.randint(generator.dim_dis, (total,), device=device)
        samples.append(functional.one_hot(codes, generator.dim_dis).to(samples[0]))
        samples.append(torch.randn(total, generator.dim_cont, device=device))
    elif takes_labels(generator) and labels is None:
        samples.append(torch.randint(generator.num_classes, (total,), device=device))
    inputs = [x[start : start + size] for x in samples]
    return [*inputs, labels] if takes_labels(generator) and labels is not None else inputs


def get_trainable_parameters(network: nn.Module | None) -> list[Tensor]:
    return [] if network is None else [p for p in network.parameters() if p.requires_grad]


def apply_gradient_step(optimizer: torch.optim.Optimizer, gradients: Gradients) -> None:
    """Take one step on exactly these (parameter, gradient) pairs."""
    optimizer.zero_grad()
    used_pointers = set()
    for parameter, gradient in gradients:
        if gradient is None:
            continue
        # Fused optimizers need the parameter's layout, and some write into their gradients.
        if gradient.stride() != parameter.stride() or gradient.data_ptr() in used_pointers:
            gradient = torch.empty_like(parameter).copy_(gradient)
        used_pointers.add(gradient.data_ptr())
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
    optimizer.step()
