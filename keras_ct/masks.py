"""Converting Keras masks and sample weights to point weights."""

from collections.abc import Callable

import keras

from ct_plugins.backends.ops import Array

from .backend import OPS


class _MaskReader(keras.Layer):
    """Keras passes a tensor's mask to layers only."""

    def call(self, x: Array, on_mask: Callable[[Array], None], mask: Array | None = None) -> Array:
        on_mask(mask)
        return keras.ops.zeros(())

    def compute_mask(self, inputs: Array, previous_mask: Array) -> None: ...


# Created on import, because torch.compile cannot trace a layer's constructor.
_MASK_READER = _MaskReader(name="mask_reader", autocast=False, dtype="float32")


def get_mask(x: Array) -> Array | None:
    masks: list[Array | None] = [None]
    if keras.ops.is_tensor(x):
        _MASK_READER(x, on_mask=masks.append)
    return masks[-1]


def _zero_masked_steps(x: Array, mask: Array) -> Array:
    return x * mask[(..., *[None] * (len(x.shape) - len(mask.shape)))]


def apply_mask(
    real: Array,
    fake: Array,
    mask: Array | None,
    sample_weight: Array | None,
    batch_dims: int,
    has_draws: bool,
) -> tuple[Array, Array, Array | None]:
    """Zero the masked steps of both batches, and return them with one weight for each row."""
    weights = None
    if mask is not None:
        weights, row_rank = OPS.to_float(mask, fake), batch_dims + 1
        step_mask = weights
        if has_draws and len(weights.shape) > row_rank:  # all draws of a row have one mask
            weights = keras.ops.max(weights, row_rank)
        if (rank := len(weights.shape)) > row_rank:
            real, fake = _zero_masked_steps(real, weights), _zero_masked_steps(fake, step_mask)
            weights = keras.ops.max(weights, tuple(range(row_rank, rank)))
    if sample_weight is not None:
        sample_weight = OPS.to_float(sample_weight, fake)
        if len(sample_weight.shape) == batch_dims + 2 and sample_weight.shape[-1] == 1:
            sample_weight = sample_weight[..., 0]
        if sample_weight.shape:
            weights = sample_weight if weights is None else sample_weight * weights
    return real, fake, weights
