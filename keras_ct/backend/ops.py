"""The core's array operations on `keras.ops`, for the TensorFlow and JAX backends."""

from collections.abc import Sequence

import keras

from ct_plugins.backends.numpy import NumpyLikeOps
from ct_plugins.backends.ops import Array, Size


class KerasOps(NumpyLikeOps):
    """See `ct_plugins.Ops`. Each backend adds its autodiff, loops and devices."""

    xp = keras.ops

    def to_float(self, x: Array, like: Array = None) -> Array:
        x = keras.ops.convert_to_tensor(x)
        dtype = keras.backend.standardize_dtype((x if like is None else like).dtype)
        return keras.ops.cast(x, dtype if dtype == "float64" else "float32")

    def to_int(self, x: Array, like: Array) -> Array:
        return keras.ops.cast(keras.ops.convert_to_tensor(x), "int32")

    def arange(self, size: Size, like: Array) -> Array:
        return keras.ops.arange(size, dtype="int32")

    def shape(self, x: Array) -> tuple[Size, ...]:
        return tuple(keras.ops.shape(x))

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        return keras.ops.reshape(x, tuple(shape))

    def argsort(self, x: Array) -> Array:
        return keras.ops.argsort(x)  # stable on both backends

    def leaky_relu(self, x: Array, slope: float) -> Array:
        return keras.ops.leaky_relu(x, slope)

    def convolve(self, x: Array, kernel: Array) -> Array:
        return keras.ops.conv(x, kernel, padding="same", data_format="channels_last")

    def stop_gradient(self, x: Array) -> Array:
        return keras.ops.stop_gradient(x) if keras.ops.is_tensor(x) else x
