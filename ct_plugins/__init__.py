"""Conditional transport (Zheng and Zhou, NeurIPS 2021), independent of any framework.

To train, use `torchgan_ct` or `keras_ct`. `training/resolution.py` lists the loss terms of each
mode, and `objective/estimator.py` has the published estimator.
"""

from .backends.numpy import NumpyLikeOps
from .backends.ops import Ops
from .config.spec import CTSpec, GameSpec
from .geometry.registry import NAVIGATORS, register_cost, register_navigator
from .io.spec_files import load_spec, save_spec
from .kernels.records import Plans
from .loss import Interface, NumpyCT
from .objective.estimator import Estimate, Transport, transport
from .objective.gaussian import gaussian_ct, gaussian_plans, kl_difference

__all__ = [
    "NAVIGATORS",
    "CTSpec",
    "Estimate",
    "GameSpec",
    "Interface",
    "NumpyCT",
    "NumpyLikeOps",
    "Ops",
    "Plans",
    "Transport",
    "gaussian_ct",
    "gaussian_plans",
    "kl_difference",
    "load_spec",
    "register_cost",
    "register_navigator",
    "save_spec",
    "transport",
]
