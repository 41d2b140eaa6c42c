"""Keras on TensorFlow, where a strategy shows each replica its own shard of the batch."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from ct_plugins.backends.numpy import TF32_MASK, compute_exact_product
from ct_plugins.backends.ops import (
    LARGE_TILE_SCALE,
    VJP,
    Array,
    Backward,
    Forward,
    ScanStep,
    Size,
    T,
)
from ct_plugins.backends.tree import Tree, flatten, flatten_like, map_leaves, unflatten

from .engine import Engine, Objective, Variables
from .ops import KerasOps


def _get_replica_context() -> tf.distribute.ReplicaContext | None:
    """Return the replica context, if this code runs on one of several replicas."""
    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


def _locate_shard(size: Size) -> tuple[Size, Size]:
    if (context := _get_replica_context()) is None:
        return 0, size
    sizes = context.all_gather(tf.reshape(size, (1,)), 0)
    return tf.reduce_sum(sizes[: context.replica_id_in_sync_group]), tf.reduce_sum(sizes)


def _uses_tf32() -> bool:
    enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    return bool(enabled and tf.config.get_visible_devices("GPU"))


def truncate_to_tf32(x: Array) -> Array:
    return tf.bitcast(tf.bitcast(tf.stop_gradient(x), tf.int32) & TF32_MASK, tf.float32)


class TensorFlowOps(KerasOps):
    def inner(self, x: Array, y: Array) -> Array:
        product = partial(tf.matmul, transpose_b=True)
        if x.dtype == tf.float32 and _uses_tf32():
            return compute_exact_product(product, x, y, truncate_to_tf32)
        return product(x, y)

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        return tf.tensordot(x, weight, [[-1], [1]]) + bias

    def any_if_readable(self, condition: Array) -> bool:
        readable = tf.executing_eagerly() and "CPU" in condition.device
        return bool(readable and tf.reduce_any(condition))

    def cond(
        self, predicate: Array, fast_branch: Callable[[], T], general_branch: Callable[[], T]
    ) -> T:
        if tf.executing_eagerly():
            return super().cond(predicate, fast_branch, general_branch)
        return tf.cond(predicate, fast_branch, general_branch)

    def custom_gradient(self, forward: Forward, backward: Backward, inputs: Tree) -> Tree:
        inputs = map_leaves(tf.convert_to_tensor, inputs)
        requires_grad = map_leaves(lambda x: x.dtype.is_floating, inputs)
        results: list[Tree] = []

        @tf.custom_gradient
        def function(*tensors: Array) -> tuple[list[Array], Callable[..., list[Array]]]:
            outputs, residuals = forward(unflatten(inputs, tensors))
            results.append(outputs)

            def compute_vjp(*leaves: Array) -> list[Array]:
                cotangents = unflatten(outputs, map(tf.convert_to_tensor, leaves))
                gradients = backward(
                    unflatten(inputs, tensors), residuals, cotangents, requires_grad
                )
                guard = _forbid_second_derivative(*(x for x in tensors if x.dtype.is_floating))
                return [None if x is None else x + guard for x in flatten_like(inputs, gradients)]

            return flatten(outputs), compute_vjp

        leaves = function(*flatten(inputs))
        return unflatten(results[-1], leaves)

    def captures_parameters(self, function: Callable[[Array, Array], Array], x: Array) -> bool:
        example = tf.TensorSpec(x[..., :2, :].shape, x.dtype)
        traced = tf.function(lambda a: function(a, a), autograph=False)
        captured = traced.get_concrete_function(example).captured_inputs
        return any(c.dtype.is_floating or c.dtype == tf.resource for c in captured)

    def argsort(self, x: Array) -> Array:
        return tf.argsort(tf.cast(x, tf.float64), stable=True)  # integers may overflow in there

    def take_rows(self, x: Array, indices: Array) -> Array:
        axis = len(x.shape) - 2
        return tf.gather(x, indices[..., 0], axis=axis, batch_dims=axis)

    def searchsorted(self, sorted_values: Array, x: Array, side: str) -> Array:
        return tf.searchsorted(sorted_values, x, side)

    def vjp(self, function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(flatten(inputs))
            outputs = function(inputs)

        def compute_vjp(cotangents: Tree) -> Tree:
            targets = flatten_like(cotangents, outputs)
            gradients = tape.gradient(targets, flatten(inputs), flatten(cotangents), "zero")
            return unflatten(inputs, gradients)

        return outputs, compute_vjp

    def scan(self, step: ScanStep, carry: Tree, xs: Tree, ys: Tree) -> tuple[Tree, Tree]:
        count = tf.shape(flatten(xs)[0])[0]
        arrays = [tf.TensorArray(y.dtype, count, element_shape=y.shape[1:]) for y in flatten(ys)]

        def body(i: Array, leaves: list[Array], arrays: list[Array]) -> list[Tree]:
            x, y = map_leaves(lambda stacked: tf.gather(stacked, i), (xs, ys))
            before = unflatten(carry, leaves)
            after, y = step(before, x, y)
            after = map_leaves(lambda old, new: tf.ensure_shape(new, old.shape), before, after)
            pairs = zip(arrays, flatten_like(ys, y), strict=True)
            return [i + 1, flatten(after), [array.write(i, value) for array, value in pairs]]

        _, leaves, arrays = tf.while_loop(
            lambda i, *_: i < count, body, [0, flatten(carry), arrays], parallel_iterations=1
        )
        stacked = unflatten(ys, [array.stack() for array in arrays])
        return unflatten(carry, leaves), map_leaves(
            lambda y, x: tf.ensure_shape(x, y.shape), ys, stacked
        )

    def get_tile_scale(self, like: Array) -> int:
        return LARGE_TILE_SCALE if tf.config.get_visible_devices("GPU") else 1

    def all_gather(self, x: Array) -> Array:
        if (context := _get_replica_context()) is None:
            return x
        detached, (start, _) = tf.stop_gradient(x), _locate_shard(tf.shape(x)[0])
        gathered = tf.stop_gradient(context.all_gather(detached, 0))
        local = detached + (x - detached) * context.num_replicas_in_sync
        joined = tf.concat([gathered[:start], local, gathered[start + tf.shape(x)[0] :]], 0)
        return tf.ensure_shape(joined, (None, *x.shape[1:]))


@tf.custom_gradient
def _forbid_second_derivative(*inputs: Array) -> tuple[Array, Callable[[Array], None]]:
    """A zero whose gradient is an error: a tape does not see how saved values were made."""

    def raise_error(_: Array) -> None:
        raise NotImplementedError(
            "CT has no second derivative on TensorFlow. Use the torch or jax backend, or "
            "keras_ct.transport, which is differentiable to any order."
        )

    return tf.zeros((), inputs[0].dtype), raise_error


class TensorFlowEngine(Engine):
    def compute_gradients(
        self, objective: Objective, variables: Variables
    ) -> tuple[list[Array], Tree]:
        values = [tf.convert_to_tensor(v.value) for v in variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            value, auxiliary = objective(values)
            value = self.scale_replica_loss(value)
        gradients = tape.gradient(value, values, unconnected_gradients="zero")
        return [tf.convert_to_tensor(g) for g in gradients], auxiliary

    def compute_input_gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    def raise_if(self, condition: Array, message: str) -> None:
        tf.debugging.Assert(~condition, [message])

    def branch(
        self,
        condition: Array,
        true_branch: Callable[[Tree], None],
        false_branch: Callable[[Tree], None],
        batch: Tree,
        state: Variables,
    ) -> None:
        if (context := _get_replica_context()) is None:
            tf.cond(condition, lambda: true_branch(batch), lambda: false_branch(batch))
            return

        def branch_across_replicas(
            strategy: tf.distribute.Strategy, condition: Array, batch: Tree
        ) -> None:
            # Replicas cannot synchronise inside tf.cond, so it encloses all of them.
            def run_on_replicas(function: Callable[[Tree], None]) -> Callable[[], None]:
                return lambda: strategy.extended.call_for_each_replica(function, (batch,))

            tf.cond(
                strategy.experimental_local_results(condition)[0],
                run_on_replicas(true_branch),
                run_on_replicas(false_branch),
            )

        context.merge_call(branch_across_replicas, (condition, batch))

    def locate_shard(self, size: Size) -> tuple[Size, Size]:
        return _locate_shard(size)

    def get_replica_count(self) -> int:
        return (
            1 if (context := _get_replica_context()) is None else int(context.num_replicas_in_sync)
        )

    def scale_replica_loss(self, value: Array) -> Array:
        return value / self.get_replica_count()


OPS, ENGINE = TensorFlowOps(), TensorFlowEngine()
