"""The CT loss as a Keras loss."""

from typing import Any

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from ct_plugins.backends.ops import Array, Arrays
from ct_plugins.config.migrations import FORMAT_VERSION, check_version
from ct_plugins.config.spec import CTSpec, GameSpec
from ct_plugins.critic.inference import Layers, check_layers_argument
from ct_plugins.loss import SINGLETON_ERROR, CostLike, Interface
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.objective.navigators import NavigatorLike, create_holder, resolve_navigator
from ct_plugins.objective.shapes import has_draw_axis, has_positions
from ct_plugins.training import range_checks

from .backend import ENGINE, OPS
from .critic import CosineCritic, get_channel_axis, wrap_frozen_critic
from .internals import register, register_loss_names
from .masks import apply_mask, get_mask
from .navigators import NAVIGATOR_CLASSES, Navigator


@register
class CTLoss(Interface, keras.losses.Loss):
    """The conditional transport loss between (N, ...) targets and (N, ...) predictions.

    CT = rho * forward cost + (1 - rho) * backward cost, debiased by default. The batches are
    compared as sets: row i of one is not the target for row i of the other. (N, K, ...)
    predictions, as after `NoiseInjection`, are K draws for each row instead, and learn p(y | x).
    Keras does not train a loss's weights, so a navigator with weights needs `CTModel` or `CTLayer`.

    Args:
        rho: From 0, which seeks modes, to 1, which covers them.
        cost: "cosine", "euclidean", "sqeuclidean", a registered name, or a function from (N, D)
            and (M, D) points to (N, M). None is cosine on a critic's unit features, and otherwise
            Euclidean on standardised points.
        navigator: A navigator, a registered name, or a layer or function shaped like a cost.
            None is `ScaledNavigator()`.
        debias: Whether to train on the debiased objective instead of the published estimator.
            None is `not paper`.
        critic: A frozen encoder, or a `CosineCritic` around one. A call compares its feature sets;
            `terms`, `estimate` and `plans` compare its unit features.
        layers: The `CosineCritic` argument, for a bare network here or in `CTModel`.
        batch_dims: The number of leading axes that index separate problems.
        global_batch: Whether to compare the batches of all replicas together.
        paper: Whether to use the published method; see `CTLoss.paper`.
        game: The weights and options of the terms that a critic brings.
        name: The loss's name in Keras.
    """

    ops = OPS
    navigator: Navigator

    def __init__(
        self,
        rho: float = 0.5,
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
        name: str = "ct_loss",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        holder = resolve_navigator(NAVIGATOR_CLASSES, navigator, paper)
        self.configure(rho, cost, holder, debias, paper, game)
        self.layers, self.batch_dims, self.global_batch = layers, batch_dims, global_batch
        check_layers_argument(layers, True, isinstance(critic, CosineCritic))
        self.critic = wrap_frozen_critic(critic, self.get_layers(layers))
        self._has_seen_pairs = False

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
        game: GameSpec | None = None,
        name: str = "ct_loss",
    ) -> "CTLoss":
        """The published method: `PairNavigator`, its cost, no debiasing, an adversarial critic."""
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
            game=game,
            name=name,
        )

    def __call__(
        self,
        y_true: Array,
        y_pred: Array,
        sample_weight: Array | None = None,
        *,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Array:
        """Return the training objective, a scalar.

        Args:
            y_true, y_pred: The real and the generated samples. A mask on `y_pred` removes fully
                masked rows, and sets other masked steps to 0 in both batches.
            sample_weight: (N,) weights of the real points. 0 removes the row from both batches.
            real_weights, ..., fake_condition: See `ct_plugins.Interface`.
        """
        check_layers_argument(self.layers, self.critic is not None, is_wrapped=False)
        if self.navigator.needs_training and self.navigator.trainable:
            raise ValueError(
                "This navigator must be trained, and Keras does not train a loss's weights. "
                "Compile a keras_ct.CTModel with this loss, or use CTLayer in your own train_step. "
                "If it is trained already, set navigator.trainable = False."
            )
        fake = OPS.to_float(y_pred)
        real = OPS.to_float(y_true, fake)
        has_draws = has_draw_axis(real, fake, self.batch_dims)
        real, fake, weights = apply_mask(
            real, fake, get_mask(y_pred), sample_weight, self.batch_dims, has_draws
        )
        if weights is not None:
            real_weights = weights if real_weights is None else weights * OPS.to_float(real_weights)
            fake_weights = weights > 0 if fake_weights is None and not has_draws else fake_weights
        if not has_draws:
            self._check_batch_size(fake)
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        same_size = fake_labels is None and fake_condition is None
        run_critic = self.critic and self.critic.run
        value = self.compute_value(real, fake, metadata, run_critic, get_channel_axis(), same_size)
        if range_checks.is_uint8_image(y_true, self.batch_dims):
            is_unscaled = range_checks.has_unscaled_pixels(OPS, real, fake)
            ENGINE.raise_if(is_unscaled, range_checks.RANGE_ERROR)
            value += OPS.where(is_unscaled, float("nan"), 0.0)  # TensorFlow's XLA drops assertions
        return ENGINE.scale_replica_loss(value)

    def _check_batch_size(self, fake: Array) -> None:
        """A compiled step is traced once, so it cannot count consecutive batches of one sample."""
        self._has_seen_pairs |= fake.shape[self.batch_dims] != 1 or ENGINE.get_replica_count() > 1
        has_patches = self.critic is not None and has_positions(
            tuple(fake.shape[1:]), get_channel_axis()
        )
        is_default = self.spec.cost is None and self.spec.navigator == "scaled"
        if self.spec.debias and not (self._has_seen_pairs or (has_patches and is_default)):
            raise ValueError(SINGLETON_ERROR)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return self(y_true, y_pred)

    @classmethod
    def create_navigator(cls, spec: CTSpec, weights: Arrays) -> Navigator:
        navigator = create_holder(NAVIGATOR_CLASSES, spec.navigator_options)
        navigator.assign(weights)
        return navigator

    def get_config(self) -> dict[str, Any]:
        objects = {"cost": self.cost, "navigator": self.navigator, "critic": self.critic}
        return {name: serialize_keras_object(value) for name, value in objects.items()} | {
            "version": FORMAT_VERSION,
            "name": self.name,
            "rho": self.spec.rho,
            "debias": self.spec.debias,
            "paper": self.spec.paper,
            "game": self.spec.to_dict()["game"],
            "layers": self.layers if self.critic is None else None,
            "batch_dims": self.batch_dims,
            "global_batch": self.global_batch,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CTLoss":
        settings = dict(config)
        check_version(settings.pop("version", FORMAT_VERSION), "CTLoss config")
        if settings.get("paper") and settings.get("layers") == 1:
            settings["layers"] = None  # formats 1 to 3 store the published default explicitly
        for name in settings.keys() & {"cost", "navigator", "critic"}:
            if isinstance(settings[name], dict):
                settings[name] = deserialize_keras_object(settings[name])
        return cls(**settings)


register_loss_names(CTLoss, ("CTLoss", "ct_loss", "keras_ct>CTLoss"))
