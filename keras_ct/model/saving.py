"""What a `CTModel` stores, and how."""

import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.saving import deserialize_keras_object, serialize_keras_object

from ct_plugins.config.migrations import FORMAT_VERSION, PAPER_UPGRADE_STEP, check_version
from ct_plugins.io.files import warn_if_interrupted, write_atomically

from ..internals import ModelHooks, deserialize_network, serialize_network
from .optimizers import serialize_optimizer

Path = str | os.PathLike[str]
NETWORKS = ("generator", "critic", "encoder", "augment")


class SerializableModel(ModelHooks):
    """The saving and loading half of `CTModel`."""

    @property
    def seed_states(self) -> list[keras.Variable]:
        """The state of every seed generator: that of the noise, and of layers such as Dropout."""
        weights = {id(w) for w in self.weights}
        return [v for v in self.variables if id(v) not in weights]

    def save(self, filepath: Path, overwrite: bool = True, **kwargs: Any) -> None:
        """Save as any model does, but replace an existing file atomically."""
        self._write(super().save, filepath, overwrite, kwargs)

    def save_weights(self, filepath: Path, overwrite: bool = True, **kwargs: Any) -> None:
        """See `save`."""
        self._write(super().save_weights, filepath, overwrite, kwargs)

    def export(self, filepath: Path, format: str = "tf_saved_model", **kwargs: Any) -> object:
        """Export the generator, which then runs without this package."""
        return self.generator.export(filepath, format, **kwargs)

    def load_weights(self, filepath: Path, skip_mismatch: bool = False, **kwargs: Any) -> None:
        warn_if_interrupted(os.path.dirname(filepath), filepath)
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except ValueError as error:
            if self.compiled and self.loss.spec.paper and "Navigator" in str(error):
                raise ValueError(
                    f"{filepath} has another navigator. {PAPER_UPGRADE_STEP}"
                ) from error
            raise

    def _write(
        self, write: Callable[..., None], path: Path, overwrite: bool, kwargs: dict[str, Any]
    ) -> None:
        is_local_path = isinstance(path, str | os.PathLike) and "://" not in str(path)
        if not (is_local_path and overwrite and not kwargs):
            write(path, overwrite=overwrite, **kwargs)
            return
        with write_atomically(path) as partial:
            write(partial)

    def save_own_variables(self, store: Any) -> None:
        states = [ops.convert_to_numpy(v) for v in self.seed_states]
        store["noise_streams"] = np.array(states, np.int64)
        store["critic_frozen"] = np.array(int(self.critic_frozen))

    def load_own_variables(self, store: Any) -> None:
        for variable, state in zip(self.seed_states, store["noise_streams"][()], strict=True):
            variable.assign(state.astype(variable.dtype))
        self.freeze_critic(bool(store["critic_frozen"][()]))

    def get_config(self) -> dict[str, Any]:
        networks = {name: getattr(self, name) for name in NETWORKS}
        settings = {"version": FORMAT_VERSION, "name": self.name} | self.settings
        return {name: serialize_network(net) for name, net in networks.items()} | settings

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SerializableModel":
        settings = dict(config)
        check_version(settings.pop("version", None), "CTModel")
        for name in settings.keys() & set(NETWORKS):
            settings[name] = deserialize_network(settings[name])
        return cls(**settings, defer_build=not settings["generator"].built)

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        settings = vars(self.training_config) | {
            "loss": self.loss,
            "metrics": self._metric_arguments,
            "reconstruction_loss": self.reconstruction,
            "reconstruction_weight": self.training_config.reconstruction_weight or 1.0,
            "run_eagerly": self.run_eagerly,
            "steps_per_execution": self.steps_per_execution,
            "auto_scale_loss": self.scales_loss,
        }
        config = {name: serialize_keras_object(value) for name, value in settings.items()}
        for player, optimizer in self.optimizer.by_player.items():
            config["optimizer" if player == "generator" else f"{player}_optimizer"] = (
                serialize_optimizer(optimizer)
            )
        return config | {"jit_compile": {keras.backend.backend(): self.jit_compile}}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        settings = deserialize_keras_object(config)
        # The choice of jit_compile is specific to a backend.
        settings["jit_compile"] = settings["jit_compile"].get(keras.backend.backend(), "auto")
        self.compile(**settings)
