"""A Keras model that trains a generator, a navigator and a critic by conditional transport."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ct_plugins.backends.numpy import NUMPY
from ct_plugins.backends.ops import Array, Shape
from ct_plugins.backends.tree import Tree
from ct_plugins.config.training import CRITIC, GENERATOR, ScoreLoss, TrainingConfig
from ct_plugins.critic.heads import list_heads
from ct_plugins.critic.inference import check_layers_argument
from ct_plugins.critic.output import CriticRequest, FeatureSelection
from ct_plugins.critic.pretrained import UNTRAINED_ENCODER, is_untrained
from ct_plugins.objective.shapes import has_positions
from ct_plugins.training import range_checks
from ct_plugins.training.resolution import Mode, list_statistics
from ct_plugins.validation import check_positive

from ..backend import ENGINE, OPS
from ..critic import CosineCritic, get_channel_axis, wrap_frozen_critic
from ..critic.heads import Heads
from ..internals import list_layers, register, set_untracked
from ..loss import CTLoss
from ..navigators import Navigator
from .callbacks import StopOnNaN, set_monitor_modes
from .inputs import DataBatch, InputAdapter
from .optimizers import MultiOptimizer, clone_optimizer
from .sampling import generate_example, generate_samples
from .saving import SerializableModel
from .train_step import TrainStep


@register
class CTModel(SerializableModel):
    """Trains `generator` on `fit(real)`, `fit(real, labels)` or `fit(source, real)`.

    Calling or predicting with the model runs the generator.

    Args:
        generator: A model to samples from noise, labels or source data; see `InputAdapter`.
        critic: A discriminator as it is, an encoder, or a `CosineCritic`. It may return a
            `CriticOutput`, and is frozen if it is not `trainable`. None compares raw samples.
        latent_size: The width of the noise, for a generator that has no `keras.Input`, or whose
            one input holds the noise and then the source.
        num_classes: The number of classes. A generator with one input then gets one-hot
            labels appended to its noise.
        paired: Whether row i of `real` belongs to row i of `source`. The generator then learns the
            distribution of a real row, given its source.
        encoder: A frozen encoder whose feature sets join a discriminator.
        augment: A layer or function that changes a batch at random, differentiably. It gets the
            real and the fake samples in one call, for the critic and the encoder. With neither,
            CT compares them.
        seed: Seeds the noise.
        name: The model's name.
        defer_build: Set by `from_config`, when Keras has not yet built the networks.
    """

    navigator: Navigator
    input_adapter: InputAdapter
    heads: Heads
    # Set by `compile`. Saved files use the name `features` for the wrapped critic.
    features: CosineCritic | None
    training_config: TrainingConfig
    uses_patches: bool  # whether CT can train on a single fake
    reconstruction: Callable[[Array, Array], Array] | None

    def __init__(
        self,
        generator: keras.Layer,
        critic: keras.Layer | None = None,
        *,
        latent_size: int | None = None,
        num_classes: int | None = None,
        paired: bool = False,
        encoder: keras.Layer | None = None,
        augment: Callable[[Array], Array] | None = None,
        seed: int | None = None,
        name: str | None = None,
        defer_build: bool = False,
    ) -> None:
        super().__init__(name=name)
        self.generator, self.critic = generator, critic
        self.augment = augment
        self.encoder = wrap_frozen_critic(encoder)
        self.noise = keras.random.SeedGenerator(seed)
        self.critic_frozen = False
        settings = {"latent_size": latent_size, "num_classes": num_classes, "paired": paired}
        set_untracked(self, settings=settings | {"seed": seed})
        if not defer_build:
            self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        """Read the shapes from the generator. The constructor calls this."""
        settings = (self.settings[name] for name in ("latent_size", "num_classes", "paired"))
        self.input_adapter = adapter = InputAdapter(self.generator, *settings)
        samples = generate_example(self.generator, adapter, range_checks.PROBE_SCALE).real
        adapter.sample_shape = tuple(samples.shape[1:])
        adapter.is_bounded = range_checks.is_bounded(OPS, OPS.stop_gradient(samples))
        if isinstance(self.augment, keras.Layer) and not self.augment.built:
            self.augment(samples)
        if not self.generator.trainable_variables:
            raise ValueError(
                "The generator has no trainable weights. Set generator.trainable = True."
            )

    def get_build_config(self) -> dict[str, Shape]:
        return {"input_shape": (None, *self.input_adapter.source_shape)}

    def build_from_config(self, config: dict[str, Shape]) -> None:
        self.build()

    def call(self, inputs: Tree, training: bool = False) -> Array:
        return self.generator(inputs, training=training)

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        loss: CTLoss | str | None = None,
        *,
        metrics: Sequence[keras.Metric | str] | None = None,
        critic_optimizer: keras.Optimizer | str | None = None,
        navigator_optimizer: keras.Optimizer | str | None = None,
        critic_loss: ScoreLoss = None,
        generator_loss: ScoreLoss = None,
        weight: float = 1.0,
        reconstruction_loss: Callable[[Array, Array], Array] | str | None = None,
        reconstruction_weight: float = 1.0,
        gradient_penalty: float | None = None,
        ncritic: int = 1,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Set the loss and the optimizers. The last four arguments are Keras's own.

        Args:
            optimizer: The generator's optimizer.
            loss: A `CTLoss`. None is `CTLoss()`.
            metrics: Keras metrics of (real, fake) batches.
            critic_optimizer, navigator_optimizer: None copies `optimizer`.
            critic_loss: None is the mode's own loss. "bce", "hinge", "wasserstein", "mmd"
                or a function of (real scores, fake scores) trains the critic instead, and
                the generator on CT in its features.
            generator_loss: A GAN term to add to CT: "bce", "hinge", "wasserstein", or a function
                of the fake scores.
            weight: Multiplies the generator's terms, except those two losses.
            reconstruction_loss: A Keras loss between each output and its own row of `real`, for
                `fit(source, real)`.
            reconstruction_weight: Multiplies `reconstruction_loss`.
            gradient_penalty: The penalty's weight. None is 10 for "wasserstein".
            ncritic: With n above 1 the generator trains on every n-th batch; with -n, the critic.
        """
        loss = CTLoss() if loss is None else keras.losses.get(loss)
        if not isinstance(loss, CTLoss) or loss.batch_dims:
            raise ValueError(
                f"CTModel needs loss=CTLoss(...) without batch_dims. Received: {loss!r}."
            )
        if gradient_penalty is None:
            gradient_penalty = 10.0 if critic_loss == "wasserstein" else 0.0
        reconstruction = keras.losses.get(reconstruction_loss)
        check_positive("reconstruction_weight", reconstruction_weight)
        config = TrainingConfig(
            critic_loss,
            generator_loss,
            weight,
            gradient_penalty,
            ncritic,
            0.0 if reconstruction is None else reconstruction_weight,
        )
        adapter, features = self.input_adapter, self._wrap_critic(loss)
        example = generate_example(self.generator, adapter)
        self._build_navigator(loss, features, example)
        self._build_heads(features, example)
        variables = self._collect_variables(features)
        if critic_loss is not None and CRITIC not in variables:
            raise ValueError("critic_loss needs a trainable critic: CTModel(generator, critic).")
        if adapter.is_paired and features is None and not adapter.is_random(example):
            raise ValueError(
                "The generator has no noise, so it cannot learn a distribution for each source. "
                "Give it the inputs [noise, source], or one for both and CTModel(latent_size=...)."
            )

        optimizer = keras.optimizers.get(optimizer)
        arguments = {
            GENERATOR: optimizer,
            "navigator": navigator_optimizer,
            CRITIC: critic_optimizer,
        }
        by_player = {
            name: keras.optimizers.get(arguments[name] or clone_optimizer(optimizer))
            for name in variables
        }
        if len({id(x) for x in by_player.values()}) < len(by_player):
            raise ValueError("Two players share one optimizer object. Create one for each.")
        is_float16 = any(x.dtype_policy.name == "mixed_float16" for x in list_layers(self))
        container = MultiOptimizer(by_player, variables, auto_scale_loss and is_float16)
        self.scales_loss = any(hasattr(x, "inner_optimizer") for x in container.by_player.values())
        ENGINE.enable_jit(list_layers(self))
        super().compile(
            container,
            metrics=metrics,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
            auto_scale_loss=False,
        )
        set_untracked(
            self,
            loss=loss,
            training_config=config,
            features=features,
            reconstruction=reconstruction,
            _metric_arguments=metrics,
        )
        resolution = TrainStep(self, training=False).resolve(example).resolution
        names = list_statistics(resolution)
        is_spatial = has_positions(adapter.sample_shape, get_channel_axis())
        self.uses_patches = is_spatial and resolution.mode in (Mode.COOPERATIVE, Mode.ENCODER)
        set_untracked(self, _trackers=[keras.metrics.Mean(name=name) for name in names])
        if (compiled_metrics := self.get_compiled_metrics()) is not None:
            compiled_metrics.build(example.real, example.real)
        ENGINE.broadcast(self.variables)

    def describe(self) -> str:
        """Return the mode, the critic's scores and features, and each player's weighted terms."""
        if not self.compiled:
            raise ValueError("describe() needs the loss. Call compile() first.")
        example = generate_example(self.generator, self.input_adapter)
        return TrainStep(self, training=False).describe(example)

    def _wrap_critic(self, loss: CTLoss) -> CosineCritic | None:
        if loss.critic is not None:
            if self.critic is not None:
                raise ValueError("Pass the critic once: to CTModel, or frozen to CTLoss.")
            return loss.critic
        check_layers_argument(
            loss.layers, self.critic is not None, isinstance(self.critic, CosineCritic)
        )
        if self.critic is None or isinstance(self.critic, CosineCritic):
            return self.critic
        return CosineCritic(self.critic, loss.get_layers(loss.layers))

    def _build_navigator(
        self, loss: CTLoss, features: CosineCritic | None, example: DataBatch
    ) -> None:
        """Build the critic and the loss's navigator, and track the navigator's weights."""
        points, source, labels, _ = example
        if features is not None:
            inputs = self.input_adapter.create_critic_inputs(features.net, points, labels, source)
            if loss.spec.navigator != "scaled":
                points = features(inputs)
            elif not features.net.built:
                features.net(inputs)
        if not loss.navigator.built:
            loss.navigator.build(tuple(ops.reshape(points, (2, -1)).shape))
        self.replace_layer("navigator", loss.navigator)

    def _build_heads(self, features: CosineCritic | None, example: DataBatch) -> None:
        """Create the heads for each frozen network's maps. A second `compile` keeps them."""
        request, specs = CriticRequest(FeatureSelection.ENCODER_MAPS, trains_critic=False), []
        points, source, labels, _ = example
        for name, network in {"critic": features, "encoder": self.encoder}.items():
            if network is None or not network.is_frozen:
                continue
            inputs = points
            if name == "critic":
                inputs = self.input_adapter.create_critic_inputs(
                    network.net, points, labels, source
                )
            output = network.read(inputs, request=request)
            shapes = [tuple(x.shape[1:]) for x in output.features]
            if name == "encoder" or not output.scores:
                specs += list_heads(name, shapes, get_channel_axis())
        if not (hasattr(self, "heads") and list(self.heads.states) == specs):
            self.replace_layer("heads", Heads(specs))

    def _collect_variables(self, features: CosineCritic | None) -> dict[str, list[keras.Variable]]:
        """Return the trainable variables of each player that has any."""
        networks = {GENERATOR: self.generator}
        if self.critic is not None and features is not None and not features.is_frozen:
            networks[CRITIC] = self.critic
        networks["navigator"] = self.navigator
        return {k: v.trainable_variables for k, v in networks.items() if v.trainable_variables}

    @property
    def trackers(self) -> list[keras.Metric]:
        return [self.get_loss_tracker(), *self._trackers] if self.compiled else []

    @property
    def metrics(self) -> list[keras.Metric]:
        compiled_metrics = self.get_compiled_metrics()
        return self.trackers if compiled_metrics is None else [*self.trackers, compiled_metrics]

    @property
    def metrics_variables(self) -> list[keras.Variable]:
        return [v for metric in self.metrics for v in metric.variables]

    def get_networks(self, player: str) -> dict[str, keras.Layer]:
        names = (CRITIC,) if player == CRITIC else (GENERATOR, "navigator", "heads")
        return {name: getattr(self, name) for name in names}

    def fit(
        self, x: Tree = None, y: Tree = None, *args: Any, **kwargs: Any
    ) -> keras.callbacks.History:
        """As `keras.Model.fit`. A batch with NaN is skipped, and raises at the end of its epoch."""
        self.input_adapter.check_arrays(x, y)
        critic = self.features if self.compiled else None
        weights = critic.net.trainable_weights if critic and critic.is_frozen_by_default else []
        if is_untrained(NUMPY, [ops.convert_to_numpy(w) for w in weights]):
            raise ValueError(UNTRAINED_ENCODER)
        arguments = inspect.signature(keras.Model.fit).bind(self, x, y, *args, **kwargs).arguments
        callbacks = arguments.get("callbacks")
        set_monitor_modes(callbacks, [tracker.name for tracker in self.trackers])
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            arguments["callbacks"] = [StopOnNaN(), *keras.tree.flatten(callbacks or [])]
        return keras.Model.fit(**arguments)

    def freeze_critic(self, frozen: bool = True) -> None:
        """Stop or resume the critic's training. Works between fits and from a callback."""
        changed, self.critic_frozen = frozen != self.critic_frozen, frozen
        if changed and self.train_function is not None:
            self.make_train_function(force=True)

    def train_step(self, *args: Tree) -> Tree:
        """Takes (data), or (state, data) on JAX."""

        def step(data: Tree) -> Tree:
            TrainStep(self, training=True).train(self.input_adapter.parse_batch(data))
            return self.get_metrics_result()

        return ENGINE.run_step(self, step, args, training=True)

    def test_step(self, *args: Tree) -> Tree:
        def step(data: Tree) -> Tree:
            names = TrainStep(self, training=False).test(self.input_adapter.parse_batch(data))
            unused = {tracker.name for tracker in self.trackers} - names
            return {k: v for k, v in self.get_metrics_result().items() if k not in unused}

        return ENGINE.run_step(self, step, args, training=False)

    def generate(
        self,
        n: int,
        labels: Array | None = None,
        seed: int | None = None,
        batch_size: int = 256,
        *,
        source: Tree = None,
    ) -> np.ndarray:
        """Return (n, ...) samples, without advancing the training seed.

        Random layers such as `Dropout` are active, because the generator was trained with them.

        Args:
            n: The number of samples.
            labels: One class, or one for each sample. None cycles through `num_classes`.
            seed: The same seed gives the same noise, on every backend.
            batch_size: The number of samples for each call of the generator.
            source: For a paired model, one row for each sample, or a single one for all. A list or
                dict of such arrays if the generator has several sources.
        """
        return generate_samples(
            self.generator, self.input_adapter, n, labels, source, seed, batch_size
        )
