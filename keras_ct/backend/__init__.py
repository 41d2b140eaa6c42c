"""The gradient mechanics of the backend that Keras runs on.

Each module gives `OPS`, the core's operations, and `ENGINE`, what a training step needs besides.
"""

from importlib import import_module

import keras

from ct_plugins.backends.ops import Ops

from .engine import Engine

if keras.backend.backend() not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        f"keras_ct needs gradients, which the {keras.backend.backend()} backend lacks. Set "
        "KERAS_BACKEND to tensorflow, jax or torch."
    )

_module = import_module(f".{keras.backend.backend()}", __name__)
OPS: Ops = _module.OPS
ENGINE: Engine = _module.ENGINE
