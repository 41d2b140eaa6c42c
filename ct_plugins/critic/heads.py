"""Small discriminators on a frozen encoder's maps, which the loss trains by itself.

A head is a convolution of width 3, a leaky ReLU and a linear score for each position. It has its
own Adam state, so it needs no optimizer or critic loss from the user. The functions are pure, and
an adapter stores the arrays.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ..backends.ops import Array, Ops, Shape
from ..backends.tree import map_leaves
from ..geometry.weights import compute_weighted_mean, replace_zeros
from ..objective.batch import Batch, get_weights
from ..objective.shapes import has_positions

HIDDEN_WIDTH, KERNEL_SIZE, SLOPE = 32, 3, 0.2
INPUT_RMS = 2.0  # near that of a ResNet-18's maps, on which the other constants were tuned
MAX_RANK = 3  # the frameworks have no convolution over more spatial axes
LEARNING_RATE, BETAS, EPSILON = 2e-3, (0.5, 0.999), 1e-8


class HeadState(NamedTuple):
    """A head's parameters as one vector, and the state of Adam."""

    parameters: Array
    first_moment: Array
    second_moment: Array
    step_count: Array


class HeadSpec(NamedTuple):
    """Identifies a head: its network's argument, the index of its map, and that map's shape."""

    source: str
    map_index: int
    rank: int
    channel_count: int

    @property
    def name(self) -> str:
        return f"{self.source}_{self.map_index}_{self.rank}d_{self.channel_count}"

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return (*[KERNEL_SIZE] * self.rank, self.channel_count, HIDDEN_WIDTH)


class HeadStore(Protocol):
    def get_state(self, spec: HeadSpec, like: Array) -> HeadState | None:
        """Return the state, or None if the store has no such head and cannot create it."""

    def set_state(self, spec: HeadSpec, state: HeadState) -> None: ...


def list_heads(source: str, sample_shapes: list[Shape], channel_axis: int) -> list[HeadSpec]:
    """List a head for each feature map that has spatial axes."""
    return [
        HeadSpec(source, i, len(shape) - 1, shape[0 if channel_axis == 1 else -1])
        for i, shape in enumerate(sample_shapes)
        if 1 <= len(shape) - 1 <= MAX_RANK and has_positions(shape, channel_axis)
    ]


def create_state(spec: HeadSpec) -> HeadState:
    """Return NumPy arrays. They are the same on every backend and replica."""
    rng, kernel_size = np.random.RandomState(spec.map_index), math.prod(spec.kernel_shape)
    fan_in = [kernel_size // HIDDEN_WIDTH] * (kernel_size + HIDDEN_WIDTH)
    bounds = np.array(fan_in + [HIDDEN_WIDTH] * (HIDDEN_WIDTH + 1)) ** -0.5
    parameters = rng.uniform(-bounds, bounds).astype(np.float32)
    return HeadState(parameters, 0 * parameters, 0 * parameters, np.zeros((), np.float32))


def normalize_maps(ops: Ops, batch: Batch, sample_shape: Shape, channel_axis: int) -> list[Array]:
    """Return both sets' maps as (N, ..., C), with centred channels and an RMS of `INPUT_RMS`.

    Without centring, a constant background dominates the input, and the generator drops modes.
    All channels share one scale, since standardising each of them gives worse samples.
    """
    sides = batch.real, batch.fake
    maps = [ops.reshape(x.points, (-1, *sample_shape)) for x in sides]
    maps = [ops.moveaxis(x, 1, -1) if channel_axis == 1 else x for x in maps]
    weights = map_leaves(ops.stop_gradient, [get_weights(side) for side in sides])

    def compute_channel_means(arrays: list[Array]) -> Array:
        total = 0.0
        for x, w in zip(arrays, weights, strict=True):
            means = ops.mean(ops.reshape(x, (ops.shape(x)[0], -1, x.shape[-1])), 1)
            total += compute_weighted_mean(ops, ops.moveaxis(means, 0, 1), w)
        return total / 2

    mean = compute_channel_means([ops.stop_gradient(x) for x in maps])
    maps = [x - mean for x in maps]
    variance = ops.mean(compute_channel_means([ops.stop_gradient(x) ** 2 for x in maps]), 0)
    scale = INPUT_RMS * replace_zeros(ops, variance) ** -0.5
    return [x * scale for x in maps]


def compute_error(
    ops: Ops, spec: HeadSpec, parameters: Array, maps: Array, weights: Array | None, target: float
) -> Array:
    """Return the mean of (score - target)^2 over the positions of (N, ..., C) maps."""
    size = math.prod(spec.kernel_shape)
    kernel, others = ops.reshape(parameters[:size], spec.kernel_shape), parameters[size:]
    bias, output_weights, output_bias = others[:HIDDEN_WIDTH], others[HIDDEN_WIDTH:-1], others[-1]
    hidden = ops.leaky_relu(ops.convolve(maps, kernel) + bias, SLOPE)
    errors = ops.sum(hidden * output_weights, -1) + (output_bias - target)
    errors = ops.reshape(errors * errors, (ops.shape(maps)[0], -1))
    return compute_weighted_mean(ops, ops.mean(errors, -1), weights)


def update_state(
    ops: Ops,
    spec: HeadSpec,
    state: HeadState,
    maps: list[Array],
    weights: list[Array | None],
) -> HeadState:
    """Take one Adam step towards scores of 1 on the real maps and 0 on the fake ones."""
    (real, fake), (p, q) = map_leaves(ops.stop_gradient, (maps, weights))

    def compute_loss(parameters: Array) -> Array:
        real_error = compute_error(ops, spec, parameters, real, p, 1.0)
        return real_error + compute_error(ops, spec, parameters, fake, q, 0.0)

    loss, compute_vjp = ops.vjp(compute_loss, state.parameters)
    gradient, count = compute_vjp(ops.zeros_like(loss) + 1), state.step_count + 1
    first = BETAS[0] * state.first_moment + (1 - BETAS[0]) * gradient
    second = BETAS[1] * state.second_moment + (1 - BETAS[1]) * gradient * gradient
    denominator = ops.sqrt(second / (1 - BETAS[1] ** count)) + EPSILON
    step = LEARNING_RATE / (1 - BETAS[0] ** count) * first / denominator
    updated = HeadState(state.parameters - step, first, second, count)
    is_finite = ops.sum(second, 0) < math.inf  # a batch with NaN or an overflow changes nothing
    return map_leaves(lambda new, old: ops.where(is_finite, new, old), updated, state)
