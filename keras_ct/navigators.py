"""The navigators as Keras layers. `ct_plugins.objective.navigators` defines them."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.saving import deserialize_keras_object, serialize_keras_object

from ct_plugins.backends.ops import Array, Arrays, Shape
from ct_plugins.config.spec import CTSpec
from ct_plugins.geometry.navigators import NavigatorOptions
from ct_plugins.geometry.registry import CUSTOM, NAVIGATORS
from ct_plugins.objective import navigators as definitions
from ct_plugins.objective.navigators import Network, check_parameters, initialize_parameters

from .backend import OPS
from .internals import register, set_untracked


@register
class Navigator(keras.Layer, definitions.NavigatorHolder):
    """Holds a navigator's parameters, in float32 under any dtype policy."""

    _assigned: Arrays

    def __init__(
        self,
        options: NavigatorOptions,
        net: Callable[..., Array] | None = None,
        name: str | None = None,
    ) -> None:
        keras.Layer.__init__(self, name=name, dtype="float32")
        set_untracked(self, options=options, _assigned={})
        self.net = net

    @property
    def needs_training(self) -> bool:
        """Whether the navigator's parameters are random until a model trains them."""
        if self.net is None:
            return NAVIGATORS[self.options.name].needs_training and not self._assigned
        return isinstance(self.net, keras.Layer) and (
            bool(self.net.trainable_weights) or (self.net.trainable and not self.net.built)
        )

    def assign(self, parameters: Arrays) -> None:
        set_untracked(self, _assigned=dict(parameters))

    def _get_initial_parameters(self, feature_count: int) -> Arrays:
        if self._assigned:
            check_parameters(self.options, self._assigned, feature_count)
            return self._assigned
        seed = np.random.randint(2**31) if self.needs_training else 0
        return initialize_parameters(self.options, feature_count, seed)

    def build(self, input_shape: Shape) -> None:
        if self.net is None:
            for name, value in self._get_initial_parameters(input_shape[-1]).items():
                self.add_weight(value.shape, lambda *_, value=value, **__: value, name=name)
        elif isinstance(self.net, keras.Layer) and not self.net.built:
            self.net(*self.get_example_inputs(OPS, keras.ops.zeros((2, input_shape[-1]))))

    def get_parameters(self, points: Array) -> Arrays:
        if (feature_count := points.shape[-1]) is None:
            raise ValueError("The navigator needs a static sample shape. Set the samples' shape.")
        if not self.built and self.needs_training:
            self.build((None, feature_count))
        if not self.built:  # no model owns it, so its parameters are constants
            initial = self._get_initial_parameters(feature_count)
            return {name: OPS.to_float(w, points) for name, w in initial.items()}
        parameters = {w.name: keras.ops.convert_to_tensor(w) for w in self.weights}
        if feature_count != self.get_build_config()["input_shape"][-1]:
            check_parameters(self.options, parameters, feature_count)
        return parameters

    def get_numpy_parameters(self) -> Arrays:
        return {
            w.name: keras.ops.convert_to_numpy(w).copy() for w in self.weights
        } or self._assigned

    def wrap_network(self, points: Array) -> Network | None:
        if not isinstance(self.net, keras.Layer):
            return None
        if not self.built:
            self.build((None, points.shape[-1]))
        variables = {str(i): v for i, v in enumerate(self.net.variables)}

        def call(parameters: Arrays, *inputs: Array) -> Array:
            with keras.StatelessScope([(v, parameters[key]) for key, v in variables.items()]):
                return self.net(*inputs)

        return Network(call, {key: keras.ops.convert_to_tensor(v) for key, v in variables.items()})

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "spec": CTSpec.from_navigator_options(self.options).to_dict(),
            "weights": {} if self.built else {k: w.tolist() for k, w in self._assigned.items()},
            "net": serialize_keras_object(self.net),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Navigator":
        navigator, options = cls.__new__(cls), CTSpec.from_dict(config["spec"]).navigator_options
        Navigator.__init__(navigator, options, name=config["name"])
        navigator.trainable = config["trainable"]
        navigator.net = deserialize_keras_object(config.get("net"))
        navigator.assign({k: np.array(w, np.float32) for k, w in config["weights"].items()})
        return navigator


@register
class ScaledNavigator(definitions.ScaledNavigator, Navigator): ...


@register
class MetricNavigator(definitions.MetricNavigator, Navigator): ...


@register
class FixedNavigator(definitions.FixedNavigator, Navigator): ...


@register
class PairNavigator(definitions.PairNavigator, Navigator): ...


@register
class UserNavigator(definitions.UserNavigator, Navigator): ...


NAVIGATOR_CLASSES: dict[str, type[Navigator]] = {
    "": Navigator,
    "scaled": ScaledNavigator,
    "metric": MetricNavigator,
    "fixed": FixedNavigator,
    "pair": PairNavigator,
    CUSTOM: UserNavigator,
}
