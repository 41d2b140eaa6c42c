"""Running a critic without changing its state or giving its parameters a gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ct_plugins.backends import torch_distributed as distributed

from ..internals import get_buffer_table, get_parameter_table
from .wrappers import reshard_modules


def list_state_entries(modules: Sequence[nn.Module]) -> list[tuple[dict[str, Tensor], str]]:
    """List the (table, name) of what a forward pass updates: statistics and spectral vectors."""
    entries = []
    for module in modules:
        if module.training:
            table = get_buffer_table(module)
            entries += [(table, name) for name, x in table.items() if x is not None]
        if type(module).__name__ == "SpectralNorm2d":  # TorchGAN's, in eval mode too
            entries += [(get_parameter_table(module), name) for name in ("u", "v")]
    return entries


@contextmanager
def discard_updates(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Run on copies of the state. Restoring it in place would invalidate the autograd graph."""
    entries = list_state_entries(modules)
    originals = [table[name] for table, name in entries]
    for (table, name), x in zip(entries, originals, strict=True):
        table[name] = x.detach().clone()
    try:
        yield
    finally:
        for (table, name), x in zip(entries, originals, strict=True):
            table[name] = x


@contextmanager
def freeze_parameters(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Treat the parameters as constants inside the context."""
    sharded = modules if distributed.is_initialized() else ()
    reshard_modules(sharded)
    entries = [
        (table, name, p)
        for table in map(get_parameter_table, modules)
        for name, p in table.items()
        if p is not None and p.requires_grad
    ]
    is_compiling = torch.compiler.is_compiling()  # a graph cannot set requires_grad
    for table, name, p in entries:
        if is_compiling:
            table[name] = p.detach()
        else:
            p.requires_grad = False
    try:
        yield
    finally:
        for table, name, p in entries:
            if is_compiling:
                table[name] = p
            else:
                p.requires_grad = True
        reshard_modules(sharded)
