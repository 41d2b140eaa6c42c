"""Differentiable augmentation of torch images in [-1, 1], after Zhao et al. (NeurIPS 2020)."""

from kornia import augmentation
from torch import nn


def create_augmentation() -> nn.Module:
    """Return random brightness, contrast, translation and cutout, drawn for each image."""
    shift = (-0.125, 0.125)
    return nn.Sequential(
        augmentation.RandomBrightness((0.5, 1.5), clip_output=False, p=1.0),
        augmentation.RandomContrast((0.5, 1.5), clip_output=False, p=1.0),
        augmentation.RandomTranslate(shift, shift, resample="nearest", p=1.0),
        augmentation.RandomErasing((0.1, 0.25), (1.0, 1.0), p=1.0),
    )
