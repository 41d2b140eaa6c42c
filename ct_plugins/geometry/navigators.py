"""The built-in navigators: their formulas and initial parameters."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..backends.ops import Array, Arrays
from .pairwise import PairFunction, PointClouds, create_distance_function, wrap_user_function

NEGATIVE_SLOPE = 0.01  # of the pair network's LeakyReLU


class NavigatorOptions(NamedTuple):
    """The settings of a navigator; see `CTSpec`."""

    name: str = "scaled"
    sharpness: tuple[float, ...] | None = None
    temperature: float = 1.0
    hidden: tuple[int, ...] | None = None


class NavigatorType(NamedTuple):
    """The definition of a navigator, for every framework.

    Attributes:
        bind: Creates the pair function from the options, two point clouds and the parameters.
        initial: Returns NumPy parameters for the options, a feature count and a random generator.
        sharpness: The default multiples of the navigator that the loss averages over.
        scale_invariant: Whether the navigator is independent of the data's units.
        needs_training: Whether the initial parameters are random.
    """

    bind: Callable[[NavigatorOptions, PointClouds, Arrays], PairFunction]
    initial: Callable[[NavigatorOptions, int, np.random.Generator], Arrays] = lambda *_: {}
    sharpness: tuple[float, ...] = (1.0,)
    scale_invariant: bool = False
    needs_training: bool = False


def _bind_scaled(options: NavigatorOptions, points: PointClouds, _: Arrays) -> PairFunction:
    """|a - b|^2 / v, where v is the mean of |a - b|^2 over pairs of points."""
    ones = points.ops.zeros_like(points.real[..., :1, :]) + 1
    return create_distance_function(points.ops, scale=points.normalize_metric(ones))


def _bind_metric(_: NavigatorOptions, points: PointClouds, parameters: Arrays) -> PairFunction:
    """|w * (a - b)|^2 / v, with a learned w."""
    w = points.ops.exp(points.ops.to_float(parameters["log_w"], points.real))
    return create_distance_function(points.ops, scale=points.normalize_metric(w))


def _initialize_metric(_: NavigatorOptions, feature_count: int, rng: np.random.Generator) -> Arrays:
    return {"log_w": np.zeros(feature_count, np.float32)}


def _bind_fixed(options: NavigatorOptions, points: PointClouds, _: Arrays) -> PairFunction:
    """|a - b|^2 / temperature."""
    return create_distance_function(points.ops, lambda squared: squared / options.temperature)


def bind_pair_network(
    points: PointClouds,
    network: Callable[[Arrays, Array], Array],
    parameters: Arrays,
    hidden_width: int,
    tileable: bool = True,
) -> PairFunction:
    """Return network((a - b)^2), where `network(parameters, x)` maps (pairs, D) to (pairs, 1)."""
    ops = points.ops

    def compute(real: Array, fake: Array, parameters: Arrays) -> Array:
        difference = real[..., :, None, :] - fake[..., None, :, :]
        rows = ops.reshape(difference**2, (-1, real.shape[-1]))
        output = network(parameters, rows)
        if tuple(output.shape[1:]) != (1,):
            raise ValueError(
                "PairNavigator's net must map (pairs, D) to (pairs, 1). Received: input shape "
                f"{tuple(rows.shape)}, output shape {tuple(output.shape)}."
            )
        return ops.reshape(output, ops.shape(difference)[:-1])

    return wrap_user_function(points, compute, parameters, hidden_width, tileable)


def _get_hidden_widths(options: NavigatorOptions, feature_count: int) -> tuple[int, ...]:
    """Default to the paper's widths for toy data or for image features."""
    return options.hidden or ((100, 50) if feature_count < 32 else (512, 256))


def _bind_pair(options: NavigatorOptions, points: PointClouds, parameters: Arrays) -> PairFunction:
    """The published navigator: an MLP on (a - b)^2."""
    ops, widths = points.ops, _get_hidden_widths(options, points.real.shape[-1])

    def apply_mlp(parameters: Arrays, x: Array) -> Array:
        for i in range(len(widths) + 1):
            x = ops.leaky_relu(x, NEGATIVE_SLOPE) if i else x
            x = ops.linear(x, parameters[f"weight_{i}"], parameters[f"bias_{i}"])
        return x

    parameters = {name: ops.to_float(value, points.real) for name, value in parameters.items()}
    return bind_pair_network(points, apply_mlp, parameters, sum(widths))


def _initialize_pair(
    options: NavigatorOptions, feature_count: int, rng: np.random.Generator
) -> Arrays:
    """Draw uniformly within 1 / sqrt(fan_in), as `torch.nn.Linear` does."""
    parameters, widths = {}, (feature_count, *_get_hidden_widths(options, feature_count), 1)
    for i, (fan_in, fan_out) in enumerate(pairwise(widths)):
        for name, shape in (("weight", (fan_out, fan_in)), ("bias", (fan_out,))):
            parameters[f"{name}_{i}"] = (rng.uniform(-1, 1, shape) / fan_in**0.5).astype(np.float32)
    return parameters


SCALED = NavigatorType(_bind_scaled, sharpness=(16.0, 128.0), scale_invariant=True)
METRIC = NavigatorType(_bind_metric, _initialize_metric, (2.0, 16.0, 128.0), scale_invariant=True)
PAIR = NavigatorType(_bind_pair, _initialize_pair, needs_training=True)
FIXED = NavigatorType(_bind_fixed)
