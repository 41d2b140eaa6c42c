"""Conditional transport for PyTorch and TorchGAN.

`CTGame`, `CTLoss` and their parts need torch alone. TorchGAN is imported when one of its
names is first used.
"""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import ct_plugins
from ct_plugins.extras import require_modules

require_modules("torch", "torch")

from ct_plugins.backends.torch import TORCH
from ct_plugins.critic.output import CriticOutput

from .critic import CosineCritic
from .game import CTGame
from .loss import CTLoss
from .navigators import FixedNavigator, MetricNavigator, PairNavigator, ScaledNavigator

if TYPE_CHECKING:
    from .torchgan import (
        CTDiscriminatorLoss,
        CTGeneratorLoss,
        MMDDiscriminatorLoss,
        SampleQuality,
        repair,
        resume,
    )

transport = partial(ct_plugins.transport, ops=TORCH)

__all__ = [
    "TORCH",
    "CTDiscriminatorLoss",
    "CTGame",
    "CTGeneratorLoss",
    "CTLoss",
    "CosineCritic",
    "CriticOutput",
    "FixedNavigator",
    "MMDDiscriminatorLoss",
    "MetricNavigator",
    "PairNavigator",
    "SampleQuality",
    "ScaledNavigator",
    "repair",
    "resume",
    "transport",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_modules("torchgan", "torchgan")
    return getattr(import_module(".torchgan", __name__), name)
