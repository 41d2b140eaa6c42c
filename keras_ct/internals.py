"""Every use of a private Keras API by this package."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.layers import BatchNormalization

from ct_plugins.critic.output import CriticOutput

register = keras.saving.register_keras_serializable("keras_ct")


def list_layers(layer: keras.Layer) -> list[keras.Layer]:
    """List `layer` and all of its nested layers."""
    return list(layer._flatten_layers())


def set_untracked(obj: object, **attributes: object) -> None:
    """Set attributes without Keras tracking their variables or wrapping their containers."""
    vars(obj).update(attributes)


@contextmanager
def freeze_batch_statistics(net: keras.Layer) -> Iterator[None]:
    """Make BatchNormalization use its moving statistics, also in a call with training=True."""
    layers = [x for x in list_layers(net) if isinstance(x, BatchNormalization) and x.trainable]
    for layer in layers:
        set_untracked(layer, _trainable=False)
    try:
        yield
    finally:
        for layer in layers:
            set_untracked(layer, _trainable=True)


def serialize_network(net: object) -> Any:
    """Serialise an object. Keras stores a functional model's `CriticOutput` as a plain list."""
    config = keras.saving.serialize_keras_object(net)
    if isinstance(getattr(net, "_outputs_struct", None), CriticOutput):
        config["returns_critic_output"] = True
    return config


def deserialize_network(config: Any) -> Any:
    net = keras.saving.deserialize_keras_object(config)
    if isinstance(config, dict) and config.get("returns_critic_output"):
        set_untracked(net, _outputs_struct=CriticOutput(*net._outputs_struct))
    return net


def register_loss_names(cls: type, names: Iterable[str]) -> None:
    """`compile(loss="...")` looks names up in this table, and not among registered objects."""
    keras.losses.get.__globals__.get("ALL_OBJECTS_DICT", {}).update(dict.fromkeys(names, cls))


def is_torch_optimizer_module(module: object) -> bool:
    return str(module).startswith("keras.src.backend.torch.optimizers")


def share_ema_variables(container: keras.Optimizer, optimizers: list[keras.Optimizer]) -> None:
    """Set the attributes of `container` that `SwapEMAWeights` reads."""
    for name in ("_trainable_variables", "_model_variables_moving_average"):
        set_untracked(container, **{name: [v for x in optimizers for v in getattr(x, name)]})


class ModelHooks(keras.Model):
    """Public names for the private members of `keras.Model`."""

    def replace_layer(self, name: str, layer: keras.Layer) -> None:
        """Set a tracked layer on a model that is already built."""
        self._tracker.unlock()
        if hasattr(self, name):
            self._tracker.untrack(getattr(self, name))
        setattr(self, name, layer)

    def get_loss_tracker(self) -> keras.Metric:
        return self._loss_tracker

    def get_compiled_metrics(self) -> keras.Metric | None:
        return self._compile_metrics if self.compiled else None

    def _symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """`compile` has built everything, and the stock build would pass real data as noise."""
