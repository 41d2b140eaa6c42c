"""The navigator classes. An adapter combines each with its own subclass of `NavigatorHolder`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..backends.ops import Array, Arrays, Ops
from ..config.spec import CTSpec
from ..geometry.navigators import SCALED, NavigatorOptions, bind_pair_network
from ..geometry.pairwise import PairFunction, PointClouds, wrap_closure, wrap_user_function
from ..geometry.registry import CUSTOM, NAVIGATORS, check_registered

H = TypeVar("H", bound="NavigatorHolder")


class BoundNavigator(NamedTuple):
    """A navigator with the current values of its parameters."""

    bind: Callable[[PointClouds, Arrays], PairFunction]
    parameters: Arrays
    scale_invariant: bool = False
    is_default: bool = False


class Network(NamedTuple):
    """A user's module or layer as the pure function `call(parameters, *inputs)`."""

    call: Callable[..., Array]
    parameters: Arrays
    tileable: bool = True


DEFAULT_NAVIGATOR = BoundNavigator(
    lambda points, parameters: SCALED.bind(NavigatorOptions(), points, parameters), {}, True, True
)


def bind_registered(options: NavigatorOptions, parameters: Arrays) -> BoundNavigator:
    definition = NAVIGATORS[options.name]
    return BoundNavigator(
        lambda points, values: definition.bind(options, points, values),
        parameters,
        definition.scale_invariant,
        options.name == "scaled",
    )


def initialize_parameters(options: NavigatorOptions, feature_count: int, seed: int = 0) -> Arrays:
    if options.name == CUSTOM:
        return {}
    return NAVIGATORS[options.name].initial(options, feature_count, np.random.default_rng(seed))


def check_parameters(options: NavigatorOptions, parameters: Arrays, feature_count: int) -> None:
    """Reject parameters that were created for another feature count."""
    expected, actual = (
        {name: tuple(x.shape) for name, x in arrays.items()}
        for arrays in (initialize_parameters(options, feature_count), parameters)
    )
    if expected != actual:
        raise ValueError(
            f"The navigator has weights {actual}, but features of width {feature_count} need "
            f"{expected}. Use a separate loss, with its own navigator, for each feature width."
        )


class NavigatorHolder:
    """Stores a navigator's parameters in one framework.

    Attributes:
        options: The navigator's settings.
        net: The user's network or function, if there is one.
    """

    options: NavigatorOptions
    net: Any

    def __init__(self, options: NavigatorOptions, net: Callable[..., Array] | None = None) -> None:
        raise NotImplementedError

    def get_parameters(self, points: Array) -> Arrays:
        """Return the parameters for (..., N, D) points, creating them on the first call."""
        raise NotImplementedError

    def get_numpy_parameters(self) -> Arrays:
        """Return copies of the parameters. The result is empty before they are created."""
        raise NotImplementedError

    def assign(self, parameters: Arrays) -> None:
        """Set the parameters from NumPy arrays."""
        raise NotImplementedError

    def wrap_network(self, points: Array) -> Network | None:
        """Return `net` as a pure function, or None if it is a plain function."""
        raise NotImplementedError

    def get_example_inputs(self, ops: Ops, points: Array) -> tuple[Array, ...]:
        """Return arguments with which `net` can be built."""
        return (points[..., :2, :],) * 2

    def bind(self, points: Array) -> BoundNavigator:
        if self.net is None:
            return bind_registered(self.options, self.get_parameters(points))
        network = self.wrap_network(points)
        parameters = {} if network is None else network.parameters
        return BoundNavigator(partial(self._bind_network, network), parameters)

    def _bind_network(
        self, network: Network | None, points: PointClouds, parameters: Arrays
    ) -> PairFunction:
        if network is None:
            return wrap_closure(points, self.net)
        return wrap_user_function(
            points, lambda a, b, w: network.call(w, a, b), parameters, tileable=network.tileable
        )


def _create_options(**settings: Any) -> NavigatorOptions:
    return CTSpec(**settings).navigator_options  # CTSpec validates them


class ScaledNavigator(NavigatorHolder):
    """The default navigator: k |a - b|^2 / v, where v is the mean of |a - b|^2 over all pairs.

    It has no parameters.

    Args:
        sharpness: The values of k to average the loss over. None is (16, 128) on vectors, and
            `GameSpec.sharpness` on the images, signals and feature maps of a game.
    """

    def __init__(self, sharpness: Sequence[float] | float | None = None) -> None:
        super().__init__(_create_options(navigator="scaled", sharpness=sharpness))


class MetricNavigator(NavigatorHolder):
    """k |w * (a - b)|^2 / v, with a learned weight w of shape (D,).

    Args:
        sharpness: The values of k to average the loss over. None is (2, 16, 128).
    """

    def __init__(self, sharpness: Sequence[float] | float | None = None) -> None:
        super().__init__(_create_options(navigator="metric", sharpness=sharpness))


class FixedNavigator(NavigatorHolder):
    """|a - b|^2 / temperature, without parameters.

    Args:
        temperature: A positive number, in the squared units of the points.
    """

    def __init__(self, temperature: float = 1.0) -> None:
        super().__init__(_create_options(navigator="fixed", temperature=temperature))


class PairNavigator(NavigatorHolder):
    """The published navigator: net((a - b)^2).

    Args:
        net: A module or layer from (pairs, D) to (pairs, 1). None is an MLP with LeakyReLU.
        hidden: The widths of that MLP. None is (100, 50) for D < 32, and else (512, 256).
    """

    def __init__(
        self, net: Callable[[Array], Array] | None = None, hidden: Sequence[int] | None = None
    ) -> None:
        if net is not None and hidden is not None:
            raise ValueError("hidden= sets the widths of the built-in MLP. Omit it or omit net=.")
        name = "pair" if net is None else CUSTOM
        super().__init__(_create_options(navigator=name, hidden=hidden), net)

    def get_example_inputs(self, ops: Ops, points: Array) -> tuple[Array, ...]:
        return (ops.reshape(points, (-1, points.shape[-1]))[:2],)

    def _bind_network(
        self, network: Network | None, points: PointClouds, parameters: Arrays
    ) -> PairFunction:
        network = network or Network(lambda _, x: self.net(x), {})
        width = sum(max(w.shape) for w in parameters.values() if len(w.shape) > 1)
        return bind_pair_network(points, network.call, parameters, width, network.tileable)


class UserNavigator(NavigatorHolder):
    """A module, layer or function from (..., N, D) and (..., M, D) points to (..., N, M)."""

    def __init__(self, net: Callable[[Array, Array], Array]) -> None:
        super().__init__(NavigatorOptions(CUSTOM), net)


NavigatorLike = NavigatorHolder | str | Callable[[Array, Array], Array] | None


def create_holder(classes: Mapping[str, type[H]], options: NavigatorOptions) -> H:
    """Create a navigator from its options. `classes[""]` holds any registered navigator."""
    cls = classes.get(options.name, classes[""])
    navigator = cls.__new__(cls)
    classes[""].__init__(navigator, options)
    return navigator


def resolve_navigator(classes: Mapping[str, type[H]], navigator: NavigatorLike, paper: bool) -> H:
    """Convert the `navigator` argument of a loss to an instance of one of `classes`."""
    if isinstance(navigator, classes[""]):
        return navigator
    if callable(navigator):
        return classes[CUSTOM](navigator)  # type: ignore[arg-type]
    name = ("pair" if paper else "scaled") if navigator is None else navigator
    check_registered("navigator", name, NAVIGATORS)
    return create_holder(classes, NavigatorOptions(str(name)))
