"""Conditional transport for Keras 3, on TensorFlow, JAX and torch."""

import os
from functools import partial

import ct_plugins
from ct_plugins.extras import require_modules

# Without this variable Keras takes the backend from its own settings, by default TensorFlow.
_backend = os.environ.get("KERAS_BACKEND")
_extra = "keras-torch" if _backend == "torch" else _backend or "tensorflow"
require_modules(_extra, "keras", *filter(None, [_backend]))

from ct_plugins.critic.output import CriticOutput

from .backend import OPS
from .callbacks import SampleGrid, SampleQuality
from .critic import CosineCritic
from .layer import CTLayer
from .loss import CTLoss
from .model import CTModel
from .navigators import FixedNavigator, MetricNavigator, PairNavigator, ScaledNavigator
from .noise import NoiseInjection

transport = partial(ct_plugins.transport, ops=OPS)

__all__ = [
    "OPS",
    "CTLayer",
    "CTLoss",
    "CTModel",
    "CosineCritic",
    "CriticOutput",
    "FixedNavigator",
    "MetricNavigator",
    "NoiseInjection",
    "PairNavigator",
    "SampleGrid",
    "SampleQuality",
    "ScaledNavigator",
    "transport",
]
