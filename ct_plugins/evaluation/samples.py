"""Converting arrays, data sets and loaders to one NumPy array."""

from itertools import chain
from typing import Any

import numpy as np

from ..backends.numpy import NUMPY
from ..training.range_checks import RANGE_ERROR, has_unscaled_pixels


def _to_numpy(x: Any) -> np.ndarray:
    return np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)


def to_array(data: Any) -> np.ndarray:
    """Take an array, a data set of samples or a loader of batches, with or without labels."""
    if hasattr(data, "shape") or (
        isinstance(data, list | tuple)
        and not hasattr(data[0], "shape")
        and not isinstance(data[0], tuple)
    ):
        return _to_numpy(data)
    if hasattr(data, "as_numpy_iterator"):  # tf.data, whose batches have a dynamic first axis
        spec = data.element_spec[0] if isinstance(data.element_spec, tuple) else data.element_spec
        is_batched = spec.shape[:1] == [None] or hasattr(data, "_batch_size")
        items = data.as_numpy_iterator()
    else:
        is_batched = hasattr(data, "batch_sampler") or hasattr(data, "num_batches")
        items = (
            data
            if hasattr(data, "batch_sampler") or not hasattr(data, "__getitem__")
            else (data[i] for i in range(len(data)))
        )
    arrays = (_to_numpy(x[0] if isinstance(x, list | tuple) else x) for x in items)
    return np.stack(list(chain.from_iterable(arrays) if is_batched else arrays))


def match_layout(real: np.ndarray, fake: np.ndarray) -> np.ndarray:
    """Give real samples the fake ones' order of channels, and reject pixels on another scale."""
    if real.ndim > 2 and has_unscaled_pixels(NUMPY, real, fake):
        raise ValueError(RANGE_ERROR)
    for candidate in (
        (real, np.moveaxis(real, 1, -1), np.moveaxis(real, -1, 1)) if real.ndim > 2 else ()
    ):
        if [n for n in candidate.shape[1:] if n > 1] == [n for n in fake.shape[1:] if n > 1]:
            return candidate.reshape(len(real), *fake.shape[1:])
    return real
