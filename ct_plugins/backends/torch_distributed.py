"""Collectives of `torch.distributed`. Each function also works without a process group."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_world_size() -> int:
    return dist.get_world_size() if is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def _gather_sizes(size: int, device: torch.device) -> list[int]:
    sizes = torch.zeros(get_world_size(), dtype=torch.int64, device=device)
    sizes[get_rank()] = size
    dist.all_reduce(sizes)
    return sizes.tolist()


def locate_shard(size: int, device: torch.device) -> tuple[int, int]:
    """Return the offset of this process's `size` rows in the global batch, and its size."""
    if get_world_size() == 1:
        return 0, size
    sizes = _gather_sizes(size, device)
    return sum(sizes[: get_rank()]), sum(sizes)


def all_gather(x: Tensor) -> Tensor:
    """Concatenate the rows of all processes; see `Ops.all_gather`."""
    if get_world_size() == 1:
        return x
    sizes, detached = _gather_sizes(len(x), x.device), x.detach()
    padded = torch.cat([detached, detached.new_zeros(max(sizes) - len(x), *x.shape[1:])])
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded)
    parts = [part[:size] for part, size in zip(parts, sizes, strict=True)]
    if x.requires_grad:
        parts[get_rank()] = detached + (x - detached) * get_world_size()
    return torch.cat(parts)


def all_reduce_mean(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over the processes."""
    if get_world_size() == 1 or not tensors:
        return
    flat = torch.cat([x.reshape(-1) for x in tensors]) / get_world_size()
    dist.all_reduce(flat)
    for x, part in zip(tensors, flat.split([x.numel() for x in tensors]), strict=True):
        x.copy_(part.view(x.shape))


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Copy the values of rank 0 to every process."""
    if get_world_size() > 1:
        for x in tensors:
            dist.broadcast(x.detach(), 0)
