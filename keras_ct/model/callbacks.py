"""What `CTModel.fit` adds to the user's callbacks."""

import math

import keras

from ct_plugins.backends.tree import Tree


def set_monitor_modes(callbacks: Tree, loss_names: list[str]) -> None:
    """Make callbacks such as `EarlyStopping` minimise these logs. Keras cannot infer that."""
    for callback in keras.tree.flatten(getattr(callbacks, "callbacks", callbacks)):
        is_automatic = getattr(callback, "mode", None) == "auto"
        if is_automatic and getattr(callback, "monitor", "").removeprefix("val_") in loss_names:
            callback.mode = "min"


class StopOnNaN(keras.callbacks.Callback):
    """Checks once an epoch, before any checkpoint, so that no step synchronises."""

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        for name in ("loss", "critic_loss"):
            if not math.isfinite(value := (logs or {}).get(name, 0.0)):
                raise FloatingPointError(
                    f"The {name} of some batches is {value}, so no step was taken on them. Check "
                    "for NaN or infinity in the data and in the networks' outputs, for labels "
                    "outside 0 to num_classes - 1, and for pixels of 0 to 255 where the generator "
                    "ends in a tanh. Otherwise lower the learning rate."
                )
