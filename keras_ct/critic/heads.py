"""Storage for the heads on a frozen encoder's maps."""

from collections.abc import Sequence
from typing import Any

import keras

from ct_plugins.backends.ops import Array
from ct_plugins.critic.heads import HeadSpec, HeadState, create_state

from ..backend import OPS
from ..internals import set_untracked


class Heads(keras.Layer):
    """Holds each head's state as non-trainable weights."""

    def __init__(self, specs: Sequence[HeadSpec]) -> None:
        super().__init__(name="heads", dtype="float32", autocast=False)
        set_untracked(self, states={spec: self._add_state(spec) for spec in specs})
        self.built = True

    def _add_state(self, spec: HeadSpec) -> list[keras.Variable]:
        return [
            self.add_weight(
                shape=value.shape,
                initializer=lambda shape, dtype, value=value: value,
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",  # every replica computes the global update
                name=f"{spec.name}_{field}",
            )
            for field, value in create_state(spec)._asdict().items()
        ]

    def get_state(self, spec: HeadSpec, like: Array) -> HeadState | None:
        variables = self.states.get(spec)
        return variables and HeadState(*[OPS.to_float(v.value, like) for v in variables])

    def set_state(self, spec: HeadSpec, state: HeadState) -> None:
        for variable, value in zip(self.states[spec], state, strict=True):
            variable.assign(value)

    def load_own_variables(self, store: Any) -> None:
        if self.states and len(store.keys()):  # formats 1 to 4 have no heads
            super().load_own_variables(store)
