"""One training or test step of a `CTModel`, the same on every backend."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import ops

from ct_plugins.backends.ops import Array, Arrays, Size
from ct_plugins.backends.tree import map_leaves
from ct_plugins.config.training import CRITIC, GENERATOR
from ct_plugins.critic.output import CriticOutput, CriticRequest, ScoreFormat
from ct_plugins.loss import SINGLETON_ERROR
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.training import score_losses
from ct_plugins.training.description import format_setup
from ct_plugins.training.game import Game
from ct_plugins.training.resolution import CriticRole
from ct_plugins.training.schedule import (
    count_draws,
    count_fakes_per_sample,
    create_metadata,
    create_schedule,
    repeat_rows,
)
from ct_plugins.training.step import Setup, compute_loss, resolve_setup

from ..backend import ENGINE, OPS
from ..critic import get_channel_axis
from .gradient_step import apply_gradient_step
from .inputs import DataBatch
from .sampling import run_generator

STATIC_SHAPE_HINT = " With tf.data, a batch of one needs batch(1, drop_remainder=True)."


class TrainStep:
    """The updates for one batch. They assign to the variables of `model`, a compiled `CTModel`."""

    def __init__(self, model: keras.Model, training: bool) -> None:
        self.model, self.training, self.adapter = model, training, model.input_adapter
        self.trains_critic = CRITIC in model.optimizer.by_player and not model.critic_frozen
        paper, ncritic = model.loss.spec.paper, model.training_config.ncritic
        self.schedule = create_schedule(paper, ncritic, self.trains_critic)
        is_raw = model.features is None and model.encoder is None
        has_draws = self.adapter.is_paired and is_raw and model.loss.spec.debias
        self.draw_count = count_draws(self.adapter.sample_shape) if has_draws else 0

    def train(self, data: DataBatch) -> None:
        model, schedule, counter = self.model, self.schedule, self.model.optimizer.iterations
        self._check_first_batch(data)
        if schedule.period == 1:
            self._update(schedule.updates, data)
        else:
            state = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
            is_due = ops.equal(ops.mod(ops.convert_to_tensor(counter), schedule.period), 0)
            update_all = partial(self._update, schedule.updates)
            update_one = partial(self._update, schedule.other_updates)
            ENGINE.branch(is_due, update_all, update_one, data, state)
        counter.assign_add(1)

    def test(self, data: DataBatch) -> set[str]:
        """Log the losses for fixed noise, without advancing the training seed. Return the names."""
        noise = self._sample_latents(data)
        logs: Arrays = {}
        for player in (CRITIC, GENERATOR) if self.trains_critic else (GENERATOR,):
            logs |= self._compute_loss(player, data, noise)[1]
        self._update_metrics(logs, data)
        return set(logs)

    def resolve(self, data: DataBatch) -> Setup:
        """Resolve the loss terms for an example batch."""
        metadata = self._create_metadata(data, 1)
        return resolve_setup(self._create_game(), GENERATOR, data.real, data.real, metadata)[0]

    def describe(self, data: DataBatch) -> str:
        return format_setup(self._create_game(), self.resolve(data))

    def _update(self, players: tuple[str, ...], data: DataBatch) -> None:
        noise = None
        for i, player in enumerate(players):
            noise = noise if i and self.schedule.shares_fakes else self._sample_latents(data)
            compute = partial(self._compute_loss, player, data, noise)
            self._update_metrics(apply_gradient_step(self.model, player, compute), data)

    def _check_first_batch(self, data: DataBatch) -> None:
        """Raise if training starts with a single fake, and CT cannot compare its patches."""
        size, model = data.real.shape[0], self.model
        if size not in (1, None) or ENGINE.get_replica_count() > 1 or self._count_fakes(data) > 1:
            return
        if model.loss.spec.debias and not (size == 1 and model.uses_patches):
            is_first = ops.equal(ops.convert_to_tensor(model.optimizer.iterations), 0)
            ENGINE.raise_if(
                is_first & ops.equal(OPS.shape(data.real)[0], 1),
                SINGLETON_ERROR + STATIC_SHAPE_HINT,
            )

    def _count_fakes(self, data: DataBatch) -> int:
        adapter, debias = self.adapter, self.model.loss.spec.debias
        if self.draw_count or not adapter.is_random(data):
            return self.draw_count or 1
        is_conditional = data.labels is not None or adapter.is_paired
        size = data.real.shape[0] if ENGINE.get_replica_count() == 1 else None
        return count_fakes_per_sample(
            debias, is_conditional, adapter.class_count, self.trains_critic, size
        )

    def _create_metadata(self, data: DataBatch, fake_count: int) -> SampleMetadata:
        condition = data.source if self.adapter.is_paired else None
        return create_metadata(OPS, fake_count, data.weights, data.labels, condition)

    def _sample_shard(self, sample: Callable[[Size, Any], Array], size: Size) -> Array:
        """Sample for the global batch and keep this replica's rows, so that replicas differ."""
        start, total = ENGINE.locate_shard(size)
        values = sample(total, self.model.noise if self.training else 0)
        return values if total is size else values[start : start + size]

    def _sample_latents(self, data: DataBatch) -> Array | None:
        if not self.adapter.takes_noise(data):
            return None
        size = OPS.shape(data.real)[0] * self._count_fakes(data)
        return self._sample_shard(self.adapter.sample_noise, size)

    def _sample_noise(self, like: Array) -> Array:
        size, *shape = OPS.shape(like)
        return self._sample_shard(
            lambda n, seed: keras.random.normal((n, *shape), dtype=like.dtype, seed=seed), size
        )

    def _run_critic(
        self, samples: Array, labels: Array, condition: Array, request: CriticRequest
    ) -> CriticOutput:
        critic = self.model.features
        inputs = self.adapter.create_critic_inputs(critic.net, samples, labels, condition)
        if not request.trains_critic:
            with keras.StatelessScope([(v, v.value) for v in critic.variables]):  # discards updates
                return critic.read(inputs, self.training, request)
        if samples.shape[0] == 1 and keras.backend.backend() == "torch":
            # On this backend a convolution with one filter cannot be trained on one sample.
            doubled = map_leaves(lambda x: OPS.repeat(x, 2), inputs)
            return map_leaves(lambda x: x[:1], critic.read(doubled, self.training, request))
        return critic.read(inputs, self.training, request)

    def _create_game(self) -> Game:
        model, has_critic, augment = self.model, self.model.features is not None, self.model.augment
        if isinstance(augment, keras.Layer):
            augment = partial(augment, training=True)
        return Game(
            model.loss,
            get_channel_axis(),
            model.training_config,
            role=CriticRole(self.trains_critic) if has_critic else None,
            run_critic=self._run_critic if has_critic else None,
            run_encoder=model.encoder and model.encoder.run,
            heads=model.heads if model.heads.states else None,
            augment=augment if self.training else None,
            sample_noise=self._sample_noise,
            is_training=self.training,
            draw_count=self.draw_count,
        )

    def _compute_loss(
        self, player: str, data: DataBatch, noise: Array | None
    ) -> tuple[Array, Arrays]:
        """Return a player's loss, with its networks' regularisers, and the logs."""
        model, count = self.model, self._count_fakes(data)
        repeated = DataBatch(*[repeat_rows(OPS, x, count) for x in data])
        inputs = self.adapter.create_generator_inputs(noise, repeated.labels, repeated.source)
        if self.training:
            fake = model.generator(inputs, training=True)
        else:
            fake = run_generator(model.generator, inputs, seed=0)
        fake = ops.cast(fake, "float32")
        metadata = self._create_metadata(data, count)
        game = self._create_game()._replace(
            same_size=count == 1,
            compute_reconstruction=lambda: self._compute_reconstruction(repeated, fake),
            compute_gradient_penalty=lambda: self._compute_penalty(data, metadata, fake[::count]),
        )
        loss, logs, _ = compute_loss(game, player, data.real, fake, metadata)
        if player == GENERATOR:
            logs |= {"loss": loss, "fake": fake[::count]}
        networks = model.get_networks(player).values() if self.training else ()
        return loss + sum(ops.sum(ops.cast(x, "float32")) for n in networks for x in n.losses), logs

    def _compute_reconstruction(self, data: DataBatch, fake: Array) -> Array:
        if data.source is None:
            raise ValueError(
                "reconstruction_loss compares each output with its own target, so it needs "
                "fit(source, real). For an autoencoder, call fit(x, x)."
            )
        loss = self.model.reconstruction
        errors = getattr(loss, "call", loss)(data.real, fake)
        return score_losses.average_sample_errors(OPS, errors, data.weights)

    def _compute_penalty(self, data: DataBatch, metadata: SampleMetadata, fake: Array) -> Array:
        ones = (1,) * (len(fake.shape) - 1)
        fraction = self._sample_shard(
            lambda size, seed: keras.random.uniform((size, *ones), dtype="float32", seed=seed),
            OPS.shape(fake)[0],
        )
        request = CriticRequest(scores=ScoreFormat.OUTPUT, trains_critic=False)

        def compute_score(x: Array) -> Array:
            return self._run_critic(
                x, metadata.real_labels, metadata.real_condition, request
            ).scores[0]

        interpolated = fraction * data.real + (1 - fraction) * ops.stop_gradient(fake)
        gradients = ENGINE.compute_input_gradient(compute_score, interpolated)
        return score_losses.compute_gradient_penalty(OPS, gradients)

    def _update_metrics(self, logs: Arrays, data: DataBatch) -> None:
        size = OPS.shape(data.real)[0]
        for tracker in self.model.trackers:
            if tracker.name in logs:
                tracker.update_state(logs[tracker.name], sample_weight=size)
        if "fake" in logs:
            self.model.compute_metrics(data.source, data.real, logs["fake"], data.weights)
