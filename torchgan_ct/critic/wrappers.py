"""Wrappers around a critic: DDP, FSDP2, DataParallel, Fabric and torch.compile."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ct_plugins.critic.output import CriticOutput

from ..internals import get_children, get_wrapped_module


def unwrap_module(net: nn.Module) -> nn.Module:
    """Return the user's own module inside any wrappers."""
    is_parallel = isinstance(net, DistributedDataParallel | nn.DataParallel)
    inner = get_children(net)["module"] if is_parallel else get_wrapped_module(net)
    return net if inner is None else unwrap_module(inner)


def find_modules(net: nn.Module, names: tuple[str, ...]) -> tuple[nn.Module, ...]:
    """Look up submodules by the names that they have without wrappers."""
    modules: dict[str, nn.Module] = {}

    def visit(module: nn.Module, prefix: str) -> None:
        for name, child in get_children(module).items():
            modules[prefix + name] = unwrap_module(child)
            visit(modules[prefix + name], f"{prefix}{name}.")

    visit(net, "")
    if unknown := [name for name in names if name not in modules]:
        raise ValueError(f"The critic has no layers {unknown}. Available: {list(modules)}.")
    return tuple(modules[name] for name in names)


@contextmanager
def bypass_parallelism(wrappers: Sequence[nn.Module], synchronizes: bool) -> Iterator[None]:
    """Call the module inside each DataParallel, and inside each DDP unless `synchronizes`.

    DataParallel's replicas would run in threads, on parts of the batch. DDP expects exactly one
    forward pass for each backward pass, and its `no_sync` fails with a static graph.
    """
    bypassed = [x for x in wrappers if isinstance(x, nn.DataParallel) or not synchronizes]
    previous = [vars(wrapper).get("forward") for wrapper in bypassed]
    for wrapper in bypassed:
        vars(wrapper)["forward"] = wrapper.module
    try:
        yield
    finally:
        for wrapper, forward in zip(bypassed, previous, strict=True):
            del vars(wrapper)["forward"]
            if forward is not None:
                vars(wrapper)["forward"] = forward


def reshard_modules(modules: Sequence[nn.Module]) -> None:
    """Make FSDP2 modules expose their sharded parameters, whose `requires_grad` it copies."""
    for module in modules:
        if hasattr(type(module), "reshard"):
            module.reshard()  # type: ignore[operator]


def attach_to_outputs(output: CriticOutput, returned: Sequence[Tensor]) -> CriticOutput:
    """Make the backward pass go through everything that the critic returned, with gradient 0.

    DDP and FSDP hook into those tensors, which logits and hidden features would bypass. DDP also
    requires a gradient for every parameter, including a head that no term reads.
    """
    if not (zeros := [x.flatten()[:0].sum() for x in returned if x.requires_grad]):
        return output
    zero = sum(zeros[1:], zeros[0])
    return CriticOutput(*[[x + zero for x in arrays] for arrays in output])
