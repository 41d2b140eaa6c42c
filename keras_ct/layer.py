"""The CT loss as a Keras layer, for a user's own training step."""

from typing import Any

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from ct_plugins.backends.ops import Array, Shape
from ct_plugins.config.spec import GameSpec
from ct_plugins.critic.inference import Layers, check_layers_argument
from ct_plugins.loss import CostLike, check_no_loss_settings
from ct_plugins.objective.navigators import NavigatorLike

from .internals import register
from .loss import CTLoss


@register
class CTLayer(keras.Layer):
    """Computes the CT objective and owns its navigator: minimise over its trainable weights.

    Like any layer, it must be built by a first call before an optimizer is.

    Args:
        rho: As in `CTLoss`; or a `CTLoss` with all settings. The loss is available as `.ct`.
        critic: A frozen network whose unit features are compared. For a critic that trains, call
            the layer on a `CosineCritic`'s output with `cost="cosine"`.
        cost, navigator, debias, layers, batch_dims, global_batch, paper, game: As in `CTLoss`.
        name: The layer's name.
    """

    def __init__(
        self,
        rho: float | CTLoss = 0.5,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: keras.Layer | None = None,
        *,
        layers: Layers = None,
        batch_dims: int = 0,
        global_batch: bool = True,
        paper: bool = False,
        game: GameSpec | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        settings: dict[str, Any] = {
            "cost": cost,
            "navigator": navigator,
            "debias": debias,
            "critic": critic,
            "layers": layers,
            "batch_dims": batch_dims,
            "global_batch": global_batch,
            "paper": paper,
            "game": game,
        }
        if isinstance(rho, CTLoss):
            check_no_loss_settings(**settings)
        self.ct = rho if isinstance(rho, CTLoss) else CTLoss(rho, **settings)
        check_layers_argument(self.ct.layers, self.ct.critic is not None, is_wrapped=False)
        self.navigator = self.ct.navigator

    @classmethod
    def paper(
        cls,
        rho: float = 0.5,
        *,
        cost: CostLike = None,
        navigator: NavigatorLike = None,
        debias: bool | None = None,
        critic: keras.Layer | None = None,
        layers: Layers = None,
        batch_dims: int = 0,
        global_batch: bool = True,
        name: str | None = None,
    ) -> "CTLayer":
        """The published method: `PairNavigator`, its cost, and no debiasing."""
        return cls(
            rho,
            cost,
            navigator,
            debias,
            critic,
            layers=layers,
            batch_dims=batch_dims,
            global_batch=global_batch,
            paper=True,
            name=name,
        )

    def build(self, real_shape: Shape) -> None:
        features = keras.ops.zeros((1, *real_shape[self.ct.batch_dims + 1 :]))
        if self.ct.critic is not None:
            features = self.ct.critic(features)
        if not self.navigator.built:
            self.navigator.build(keras.ops.reshape(features, (1, -1)).shape)

    def call(
        self,
        real: Array,
        fake: Array,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Array:
        """Return the global batch's objective, a scalar. See `ct_plugins.Interface`."""
        return self.ct.terms(
            real,
            fake,
            real_weights,
            fake_weights,
            real_labels,
            fake_labels,
            real_condition,
            fake_condition,
        ).value

    def compute_output_shape(self, real_shape: Shape) -> tuple[()]:
        return ()

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "ct": serialize_keras_object(self.ct)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CTLayer":
        return cls(deserialize_keras_object(config["ct"]), name=config["name"])
