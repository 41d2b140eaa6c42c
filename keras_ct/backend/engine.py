"""What a training step needs of a backend, with the behaviour of a plain stateful one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import keras

from ct_plugins.backends.ops import Array, Size
from ct_plugins.backends.tree import Tree

Variables = Sequence[keras.Variable]
Objective = Callable[[list[Array]], tuple[Array, Tree]]


class Engine:
    def compute_gradients(
        self, objective: Objective, variables: Variables
    ) -> tuple[list[Array], Tree]:
        """Differentiate `objective(values)[0]`; return the gradients and its second result.

        Once an optimizer has applied them, the step is that of the global batch. A variable that
        the objective does not reach gets zeros.
        """
        raise NotImplementedError

    def compute_input_gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Return the gradient of the sum of `function(x)`, itself differentiable."""
        raise NotImplementedError

    def mask_gradients(self, condition: Array, gradients: list[Array]) -> list[Array]:
        """Return the gradients, or zeros, without reading `condition` on the host."""
        return [keras.ops.where(condition, g, keras.ops.zeros_like(g)) for g in gradients]

    def raise_if(self, condition: Array, message: str) -> None:
        """End the step with an error if `condition`, which synchronises with the device."""
        if condition:
            raise ValueError(message)

    def apply_gradients(
        self, optimizer: keras.Optimizer, gradients: list[Array], variables: Variables
    ) -> None:
        optimizer.apply(gradients, variables)

    def branch(
        self,
        condition: Array,
        true_branch: Callable[[Tree], None],
        false_branch: Callable[[Tree], None],
        batch: Tree,
        state: Variables,
    ) -> None:
        """Run `true_branch(batch)` or `false_branch(batch)`, which may assign to `state`."""
        (true_branch if condition else false_branch)(batch)

    def run_step(
        self,
        model: keras.Model,
        step: Callable[[Tree], Tree],
        args: tuple[Tree, ...],
        training: bool,
    ) -> Tree:
        """Run a step written with plain assignments as this backend's train or test step."""
        return step(*args)

    def enable_jit(self, layers: Sequence[keras.Layer]) -> None:
        """Set `supports_jit` on the layers that clear it although this backend compiles them."""

    def seed_global_stream(self, seed: int) -> AbstractContextManager[None]:
        """Seed, for a context, any global random stream that layers use beside their own state."""
        return nullcontext()

    def locate_shard(self, size: Size) -> tuple[Size, Size]:
        """Return the offset of this replica's rows in the global batch, and its size."""
        return 0, size

    def get_replica_count(self) -> int:
        return 1

    def scale_replica_loss(self, value: Array) -> Array:
        """Scale the global batch's loss as the stock training step expects of each replica."""
        return value

    def broadcast(self, variables: Variables) -> None:
        """Copy the values of rank 0 to every process."""
