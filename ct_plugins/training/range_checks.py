"""Detecting data outside the generator's range, such as pixels in [0, 255] behind a tanh."""

from ..backends.ops import Array, Ops

PROBE_SCALE = 1e3  # noise of this scale saturates any bounded output
MAX_SCALED_PIXEL = 8.0  # standardised pixels stay well below this
RANGE_ERROR = (
    f"The real samples exceed {MAX_SCALED_PIXEL:g}, but the generator's output is within [-1, 1]. "
    "Scale the data to that range: x / 127.5 - 1 for a tanh, or x / 255 for a sigmoid."
)


def _compute_max(ops: Ops, x: Array) -> Array:
    return ops.max(ops.reshape(x, (-1,)), 0)


def exceeds_range(ops: Ops, real: Array) -> Array:
    """Return, as a boolean scalar, whether `real` is too large for a bounded generator."""
    return _compute_max(ops, real) > MAX_SCALED_PIXEL


def is_bounded(ops: Ops, probe_output: Array) -> bool:
    """Recognise a final tanh or sigmoid from the output for noise scaled by `PROBE_SCALE`."""
    return 0.99 < float(_compute_max(ops, abs(ops.to_float(probe_output)))) <= 1


def has_unscaled_pixels(ops: Ops, real: Array, fake: Array) -> Array:
    """Return, as a boolean scalar, whether `real` exceeds the range and `fake` is in [-1, 1]."""
    fake = ops.to_float(fake)
    return exceeds_range(ops, ops.to_float(real, fake)) & (_compute_max(ops, abs(fake)) <= 1)


def check_pixel_range(ops: Ops, real: Array, fake: Array) -> None:
    """Raise if a batch of images looks like pixels in [0, 255] and `fake` is in [-1, 1]."""
    is_unscaled = has_unscaled_pixels(ops, real, fake)
    if bool(is_unscaled) and float(ops.min(ops.reshape(ops.to_float(real), (-1,)), 0)) >= 0:
        raise ValueError(RANGE_ERROR)


def is_uint8_image(real: Array, batch_dims: int = 0) -> bool:
    return "uint8" in str(getattr(real, "dtype", "")) and len(real.shape) > batch_dims + 2
