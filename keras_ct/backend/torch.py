"""Keras on torch, with the core's operations on plain tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import keras
import torch

from ct_plugins.backends import torch_distributed as distributed
from ct_plugins.backends.ops import Array, Size
from ct_plugins.backends.torch import TorchOps, fork_seeded_rng
from ct_plugins.backends.tree import Tree

from .engine import Engine, Objective, Variables


class KerasTorchOps(TorchOps):
    def to_float(self, x: Array, like: Array = None) -> Array:
        is_native = isinstance(x, torch.Tensor) or like is not None
        return super().to_float(x if is_native else keras.ops.convert_to_tensor(x), like)

    def any_if_readable(self, condition: Array) -> bool:
        return not condition.is_meta and super().any_if_readable(condition)

    def all_gather(self, x: Array) -> Array:
        return x if x.is_meta else super().all_gather(x)  # Keras builds models on meta tensors


class TorchEngine(Engine):
    def compute_gradients(
        self, objective: Objective, variables: Variables
    ) -> tuple[list[Array], Tree]:
        values = [v.value for v in variables]
        with torch.enable_grad():
            value, auxiliary = objective(values)
        gradients = list(torch.autograd.grad(value, values, materialize_grads=True))
        distributed.all_reduce_mean(gradients)
        return gradients, auxiliary

    def mask_gradients(self, condition: Array, gradients: list[Array]) -> list[Array]:
        return [torch.where(condition, g, 0) for g in gradients]

    def compute_input_gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        x = x.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]

    def run_step(
        self,
        model: keras.Model,
        step: Callable[[Tree], Tree],
        args: tuple[Tree, ...],
        training: bool,
    ) -> Tree:
        # Unseeded Dropout draws from torch's global stream, which is not saved. Derive that
        # from the model's own state, so that a resumed run is identical and processes differ.
        seed = int(model.noise.state.value[0]), int(model.optimizer.iterations.value)
        with torch.no_grad(), self.seed_global_stream(hash((*seed, distributed.get_rank()))):
            return step(*args)

    def seed_global_stream(self, seed: int) -> AbstractContextManager[None]:
        return fork_seeded_rng(seed, keras.ops.zeros(()).device)

    def locate_shard(self, size: Size) -> tuple[Size, Size]:
        return distributed.locate_shard(size, keras.ops.zeros(()).device)

    def get_replica_count(self) -> int:
        return distributed.get_world_size()

    def broadcast(self, variables: Variables) -> None:
        distributed.broadcast(v.value for v in variables)


OPS, ENGINE = KerasTorchOps(), TorchEngine()
