"""`CTModel`: a Keras model that trains a generator and its critic."""

from .model import CTModel

__all__ = ["CTModel"]
