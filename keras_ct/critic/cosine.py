"""`CosineCritic`: a network as a source of scores and features."""

from typing import Any

import keras

from ct_plugins.backends.ops import Array
from ct_plugins.critic import inference
from ct_plugins.critic.inference import Layers, Trace
from ct_plugins.critic.output import (
    DEFAULT_REQUEST,
    CriticOutput,
    CriticRequest,
    compute_unit_features,
)

from ..backend import OPS
from ..internals import deserialize_network, list_layers, register, serialize_network, set_untracked
from . import recording
from .pretrained import find_family, preprocess_images


def get_channel_axis() -> int:
    return -1 if keras.config.image_data_format() == "channels_last" else 1


@register
class CosineCritic(keras.Layer):
    """Maps (N, ...) samples to the (N, D) unit features of a network.

    With `layers=None`, an encoder gives its output. A discriminator (a network that returns
    scores) gives its last two stages, and its first one averaged over its positions. A network that
    returns a `CriticOutput` gives its `features`.

    Args:
        net: Any layer or model. One from `keras.applications` gets the input that it was trained
            on. Any other encoder must contain its own resizing and normalisation.
        layers: The number of final stages to read, or the names of the layers whose outputs to
            read.
        frozen: Whether to run `net` in inference mode and keep it out of training. None freezes a
            model from `keras.applications`.
        value_range: The range of the pixel values passed to such a model.
        name, trainable: As for any layer.
    """

    def __init__(
        self,
        net: keras.Layer,
        layers: Layers = None,
        *,
        frozen: bool | None = None,
        value_range: tuple[float, float] = (-1.0, 1.0),
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        if not isinstance(net, keras.Layer):
            raise TypeError(
                f"A critic must be a Keras layer or model. Received: {type(net).__name__}."
            )
        super().__init__(name=name, trainable=trainable, dtype="float32")
        self.net, self.family = net, find_family(net)
        self.is_frozen_by_default = frozen is None and self.family is not None and net.trainable
        self.frozen = self.family is not None if frozen is None else frozen
        set_untracked(
            self, value_range=tuple(value_range), selection=inference.check_layers(layers)
        )
        if isinstance(self.selection, tuple):
            names = [layer.name for layer in list_layers(net)]
            if unknown := [name for name in self.selection if name not in names]:
                raise ValueError(f"The critic has no layers {unknown}. Available: {names}.")
        self.built = True

    @property
    def is_frozen(self) -> bool:
        return self.frozen or not (self.trainable and self.net.trainable)

    def read(
        self, inputs: Array, training: bool = False, request: CriticRequest = DEFAULT_REQUEST
    ) -> CriticOutput:
        """Run the network on `inputs`, and return its scores and features."""
        if self.family is not None:
            inputs = preprocess_images(self.net, self.family, inputs, self.value_range)
        if not self.net.built:
            self.net(inputs)  # some layers create their sublayers on the first call
        names = self.selection if isinstance(self.selection, tuple) else ()
        layers = list_layers(self.net)
        kernel_layers = [layer for layer in layers if recording.has_kernel(layer)]
        named = [layer for layer in layers if layer.name in names]
        with recording.record_calls(
            kernel_layers + named + recording.list_sigmoids(layers)
        ) as records:
            output = self.net(inputs, training=training and not self.is_frozen)
        if isinstance(output, CriticOutput):
            row_count = keras.tree.flatten(inputs)[0].shape[0]
            return inference.check_returned_output(output, row_count, self.selection)
        trace = Trace(
            list({id(x): x for x in keras.tree.flatten(output)}.values()),
            recording.list_layer_calls(records, kernel_layers),
            get_channel_axis(),
            recording.select_named_outputs(records, names) if names else self.selection,
            is_pretrained=self.family is not None,
        )
        return inference.infer_output(OPS, trace, request)

    def run(
        self, samples: Array, labels: Array, condition: Array, request: CriticRequest
    ) -> CriticOutput:
        """Read the network as an encoder, which takes no labels or condition."""
        return self.read(samples, request=request)

    def call(self, inputs: Array, training: bool = False) -> Array:
        return compute_unit_features(OPS, self.read(inputs, training))

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "net": serialize_network(self.net),
            "layers": self.selection,
            "frozen": self.frozen,
            "value_range": self.value_range,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CosineCritic":
        return cls(**config | {"net": deserialize_network(config["net"])})


def wrap_frozen_critic(critic: keras.Layer | None, layers: Layers = None) -> CosineCritic | None:
    """Return a new, frozen `CosineCritic` for a network or for another `CosineCritic`."""
    if isinstance(critic, CosineCritic):
        return CosineCritic(
            critic.net, critic.selection, frozen=True, value_range=critic.value_range
        )
    return None if critic is None else CosineCritic(critic, layers, frozen=True)
