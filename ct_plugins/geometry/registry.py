"""The costs and navigators that a spec can name."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..backends.ops import Array, Arrays, Ops
from .costs import COSINE, EUCLIDEAN, SQEUCLIDEAN, Cost
from .navigators import FIXED, METRIC, PAIR, SCALED, NavigatorType
from .pairwise import wrap_user_function

CUSTOM = "custom"  # a spec's name for a function or object that is not registered

COSTS = {"cosine": COSINE, "euclidean": EUCLIDEAN, "sqeuclidean": SQEUCLIDEAN}
NAVIGATORS = {"scaled": SCALED, "metric": METRIC, "pair": PAIR, "fixed": FIXED}
RESERVED_NAMES = (CUSTOM, *COSTS, *NAVIGATORS)


def check_registered(role: str, name: object, registry: Mapping[str, object]) -> None:
    if not isinstance(name, str) or name not in registry:
        raise ValueError(
            f"Unknown {role} {name!r}. Choose from {sorted(registry)}, or add it with "
            f"ct_plugins.register_{role} first."
        )


def _check_available(role: str, name: str) -> None:
    if name in RESERVED_NAMES:
        raise ValueError(f"The name {name!r} is built in. Register the {role} under another name.")


def register_cost(name: str, function: Callable[[Ops, Array, Array], Array]) -> None:
    """Register a cost for every framework.

    Args:
        name: The value of `cost=` that selects it.
        function: Maps `ops`, (..., N, D) real and (..., M, D) fake points to (..., N, M). Each
            entry must depend on its own pair only, because large batches are evaluated in tiles.
    """
    _check_available("cost", name)
    COSTS[name] = Cost(
        lambda points: wrap_user_function(points, lambda a, b, _: function(points.ops, a, b), {})
    )


def register_navigator(
    name: str,
    function: Callable[[Ops, Array, Array, Arrays], Array],
    initial: Callable[[int, np.random.Generator], Arrays] | None = None,
) -> None:
    """Register a navigator for every framework.

    Args:
        name: The value of `navigator=` that selects it.
        function: As for `register_cost`, with a dict of parameters as its fourth argument.
        initial: Maps D and a random generator to that dict, as NumPy arrays. Each adapter then
            stores, trains and saves the parameters.
    """
    _check_available("navigator", name)
    NAVIGATORS[name] = NavigatorType(
        lambda _, points, parameters: wrap_user_function(
            points, partial(function, points.ops), parameters
        ),
        lambda _, feature_count, rng: {} if initial is None else initial(feature_count, rng),
        needs_training=initial is not None,
    )
