"""Keras on JAX. Its data parallelism shows every function the global batch."""

from collections.abc import Callable, Sequence

import jax
import keras

from ct_plugins.backends.ops import (
    LARGE_TILE_SCALE,
    VJP,
    Array,
    Backward,
    Forward,
    ScanStep,
    T,
)
from ct_plugins.backends.tree import Tree, map_leaves

from .engine import Engine, Objective, Variables
from .ops import KerasOps

# They clear `supports_jit` on every backend, although JAX can compile them. One such layer makes
# the whole step run eagerly. A subclass may have its own reason, so only these types count.
GEOMETRIC_LAYERS = (
    keras.layers.RandomPerspective,
    keras.layers.RandomRotation,
    keras.layers.RandomShear,
    keras.layers.RandomTranslation,
    keras.layers.RandomZoom,
)


class JaxOps(KerasOps):
    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        """On a CPU, XLA is 10 to 25 times slower at a fused reduction or one over a short axis."""
        if jax.default_backend() != "cpu" or x.size < 4096:
            return super().sum(x, axis, keepdims)
        if x.shape[axis] > 8:
            return super().sum(jax.lax.optimization_barrier(x), axis, keepdims)
        slices = range(x.shape[axis])
        return sum(jax.lax.index_in_dim(x, i, axis % x.ndim, keepdims) for i in slices)

    def mean(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return self.sum(x, axis, keepdims) / x.shape[axis]

    def inner(self, x: Array, y: Array) -> Array:
        return jax.numpy.einsum("...nd,...md->...nm", x, y, precision="highest")

    def sort_rows(self, x: Array) -> Array:
        """On a CPU, XLA sorts integers 5 to 10 times as fast as floats, so this sorts the bits."""
        if x.dtype != "float32":
            return super().sort_rows(x)

        def flip_negatives(bits: Array) -> Array:
            return bits ^ ((bits >> 31) & 0x7FFFFFFF)

        keys = jax.lax.sort(flip_negatives(x.mT.view("int32")), is_stable=False)
        return flip_negatives(keys).view("float32").mT

    def any_if_readable(self, condition: Array) -> bool:
        if isinstance(condition, jax.core.Tracer) or jax.default_backend() != "cpu":
            return False
        return bool(jax.device_get(condition).any())

    def cond(
        self, predicate: Array, fast_branch: Callable[[], T], general_branch: Callable[[], T]
    ) -> T:
        if isinstance(predicate, jax.core.Tracer):
            return jax.lax.cond(predicate, fast_branch, general_branch)
        return super().cond(predicate, fast_branch, general_branch)

    def custom_gradient(self, forward: Forward, backward: Backward, inputs: Tree) -> Tree:
        requires_grad = map_leaves(
            lambda x: jax.numpy.issubdtype(x.dtype, jax.numpy.floating), inputs
        )

        def forward_with_residuals(inputs: Tree) -> tuple[Tree, Tree]:
            outputs, residuals = forward(inputs)
            return outputs, (inputs, residuals)

        def compute_vjp(saved: Tree, cotangents: Tree) -> tuple[Tree]:
            gradients = backward(saved[0], saved[1], cotangents, requires_grad)
            return (map_leaves(lambda _, gradient: gradient, requires_grad, gradients),)

        function = jax.custom_vjp(lambda inputs: forward(inputs)[0])
        function.defvjp(forward_with_residuals, compute_vjp)
        return function(inputs)

    def captures_parameters(self, function: Callable[[Array, Array], Array], x: Array) -> bool:
        example = jax.lax.stop_gradient(x[..., :2, :])
        return bool(jax.closure_convert(lambda a: function(a, a), example)[1])

    def vjp(self, function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
        outputs, compute_vjp = jax.vjp(function, inputs)

        def fill_zeros(x: Array, cotangent: Array | None) -> Array:
            return self.zeros_like(x) if cotangent is None else cotangent

        return outputs, lambda cotangents: compute_vjp(map_leaves(fill_zeros, outputs, cotangents))[
            0
        ]

    def scan(self, step: ScanStep, carry: Tree, xs: Tree, ys: Tree) -> tuple[Tree, Tree]:
        return jax.lax.scan(lambda carry, both: step(carry, *both), carry, (xs, ys))

    def get_tile_scale(self, like: Array) -> int:
        return 1 if jax.default_backend() == "cpu" else LARGE_TILE_SCALE


def _run_stateless(
    function: Callable[[], Tree], variables: Variables, values: list[Array]
) -> tuple[Tree, list[Array]]:
    """Run `function` from these values; return its result and the values that it leaves."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function()
    return result, [scope.get_current_value(v) for v in variables]


def _assign(variables: Variables, values: list[Array]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class JaxEngine(Engine):
    def compute_gradients(
        self, objective: Objective, variables: Variables
    ) -> tuple[list[Array], Tree]:
        gradients, auxiliary = jax.grad(objective, has_aux=True)([v.value for v in variables])
        return gradients, auxiliary

    def compute_input_gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        return jax.grad(lambda x: function(x).sum())(x)

    def raise_if(self, condition: Array, message: str) -> None:
        jax.debug.callback(lambda value: Engine.raise_if(self, value, message), condition)

    def apply_gradients(
        self, optimizer: keras.Optimizer, gradients: list[Array], variables: Variables
    ) -> None:
        values, state = optimizer.stateless_apply(
            [v.value for v in optimizer.variables], gradients, [v.value for v in variables]
        )
        _assign([*variables, *optimizer.variables], [*values, *state])

    def branch(
        self,
        condition: Array,
        true_branch: Callable[[Tree], None],
        false_branch: Callable[[Tree], None],
        batch: Tree,
        state: Variables,
    ) -> None:
        def make_pure(function: Callable[[Tree], None]) -> Callable[[list[Array]], list[Array]]:
            return lambda values: _run_stateless(lambda: function(batch), state, values)[1]

        _assign(
            state,
            jax.lax.cond(
                condition, make_pure(true_branch), make_pure(false_branch), [v.value for v in state]
            ),
        )

    def enable_jit(self, layers: Sequence[keras.Layer]) -> None:
        for layer in layers:
            if type(layer) in GEOMETRIC_LAYERS:
                layer.supports_jit = True

    def run_step(
        self,
        model: keras.Model,
        step: Callable[[Tree], Tree],
        args: tuple[Tree, ...],
        training: bool,
    ) -> Tree:
        state, data = args
        groups = [model.trainable_variables, model.non_trainable_variables]
        groups += [model.optimizer.variables] * training + [model.metrics_variables]
        logs, values = _run_stateless(
            lambda: step(data),
            [v for group in groups for v in group],
            [value for group in state for value in group],
        )
        remaining = iter(values)
        return logs, tuple([next(remaining) for _ in group] for group in groups)


OPS, ENGINE = JaxOps(), JaxEngine()
