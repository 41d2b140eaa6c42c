"""One optimizer for each player, shown to Keras as a single one."""

from typing import Any

import keras
from keras.optimizers import LossScaleOptimizer, Optimizer

from ..internals import is_torch_optimizer_module, set_untracked, share_ema_variables


def unwrap_optimizer(optimizer: Optimizer) -> Optimizer:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _follows_schedule(optimizer: Optimizer) -> bool:
    return isinstance(unwrap_optimizer(optimizer).get_config()["learning_rate"], dict)


def serialize_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    """Serialise an optimizer so that every backend can load it."""

    def rename_modules(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if is_torch_optimizer_module(value.get("module")):
            value = value | {"module": "keras.optimizers", "registered_name": None}
        return {key: rename_modules(item) for key, item in value.items()}

    return dict(rename_modules(keras.saving.serialize_keras_object(optimizer)))


def clone_optimizer(optimizer: Optimizer) -> Optimizer:
    return keras.saving.deserialize_keras_object(serialize_optimizer(optimizer))


class MultiOptimizer(Optimizer):
    """Holds `by_player["generator"]`, `["navigator"]` and `["critic"]`.

    Its learning rate is the generator's. Setting it, as Keras's callbacks do, keeps the other
    players' rates in the proportion that they were compiled with. A player on a schedule of its
    own keeps that.
    """

    def __init__(
        self,
        by_player: dict[str, Optimizer],
        variables: dict[str, list[keras.Variable]],
        scale_loss: bool,
    ) -> None:
        super().__init__(learning_rate=0.0, name="players")
        self.by_player: dict[str, Optimizer] = {}
        for player, optimizer in by_player.items():
            if scale_loss and not isinstance(optimizer, LossScaleOptimizer):
                optimizer = LossScaleOptimizer(optimizer)
            if not optimizer.built:
                optimizer.build(variables[player])
            self.by_player[player] = optimizer
        set_untracked(self, player_variables=variables)
        rates = {
            name: float(keras.ops.convert_to_numpy(unwrap_optimizer(o).learning_rate))
            for name, o in by_player.items()
        }
        self.ratios = {
            k: v / rates["generator"] if rates["generator"] else 1.0 for k, v in rates.items()
        }
        averaging = [unwrap_optimizer(o) for o in by_player.values() if unwrap_optimizer(o).use_ema]
        self.use_ema = bool(averaging)
        if averaging:
            share_ema_variables(self, averaging)
        self.built = True

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *(v for o in self.by_player.values() for v in o.variables)]

    @property
    def learning_rate(self) -> keras.Variable:
        return unwrap_optimizer(self.by_player["generator"]).learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        for player, optimizer in self.by_player.items():
            if player == "generator" or not _follows_schedule(optimizer):
                unwrap_optimizer(optimizer).learning_rate = value * self.ratios[player]

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        for player, optimizer in self.by_player.items():
            optimizer.finalize_variable_values(self.player_variables[player])

    def save_own_variables(self, store: Any) -> None:
        store["iterations"] = self.iterations.numpy()  # the players save their own

    def load_own_variables(self, store: Any) -> None:
        if "iterations" in store.keys():  # noqa: SIM118 (not every store has __contains__)
            self.iterations.assign(store["iterations"][()])
