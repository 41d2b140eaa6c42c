"""One optimizer step for one of a `CTModel`'s players."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ct_plugins.backends.ops import Array, Arrays

from ..backend import ENGINE


def apply_gradient_step(
    model: keras.Model, player: str, compute_loss: Callable[[], tuple[Array, Arrays]]
) -> Arrays:
    """Differentiate `compute_loss`, and update the weights and state of this player only.

    The networks run in a stateless scope on every backend. So a layer that assigns to its own
    kernel, as SpectralNormalization does, behaves the same on all three. A loss that is not finite
    gives no gradient and changes no state.
    """
    container, networks, variables = model.optimizer, model.get_networks(player), model.variables
    names = [name for name in networks if name in container.by_player]
    trained = [v for name in names for v in container.player_variables[name]]
    first, *others = optimizers = [container.by_player[name] for name in names]
    for optimizer in others:  # their gradients come from the same pass, under the same loss scale
        if hasattr(optimizer, "dynamic_scale") and hasattr(first, "dynamic_scale"):
            optimizer.dynamic_scale.assign(ops.convert_to_tensor(first.dynamic_scale))
    scales = [optimizer.scale_loss(1.0) for optimizer in optimizers]
    seed_ids = {id(v) for v in model.seed_states}
    updatable_ids = seed_ids | {id(v) for network in networks.values() for v in network.variables}

    def objective(values: list[Array]) -> tuple[Array, Any]:
        overrides = {id(v): x for v, x in zip(trained, values, strict=True)}
        mapping = [
            (v, overrides[id(v)] if id(v) in overrides else ops.stop_gradient(v)) for v in variables
        ]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            before = [scope.get_current_value(v) for v in variables]
            value, logs = compute_loss()
        is_finite = ops.isfinite(value)
        updates = {
            i: after if id(v) in seed_ids else ops.where(is_finite, after, x)
            for i, (v, x) in enumerate(zip(variables, before, strict=True))
            if id(v) in updatable_ids and (after := scope.get_current_value(v)) is not x
        }
        auxiliary = keras.tree.map_structure(ops.stop_gradient, (logs, updates, is_finite))
        return value * scales[0], auxiliary

    gradients, (logs, updates, is_finite) = ENGINE.compute_gradients(objective, trained)
    for i, value in updates.items():
        variables[i].assign(value)
    gradients = ENGINE.mask_gradients(is_finite, gradients)
    for name, optimizer, scale in zip(names, optimizers, scales, strict=True):
        player_variables = container.player_variables[name]
        player_gradients = gradients[: len(player_variables)]
        gradients = gradients[len(player_variables) :]
        if optimizer is not first:
            player_gradients = [g * (scale / scales[0]) for g in player_gradients]
        ENGINE.apply_gradients(optimizer, player_gradients, player_variables)
    return dict(logs)
