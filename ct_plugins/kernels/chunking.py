"""Splitting points into equal chunks, and joining results of those chunks."""

from ..backends.ops import Array, Ops, Size

TILE_PAIR_COUNT = 2**18  # a tile's matrices fit a CPU cache
TILE_FLOAT_COUNT = 2**22  # bounds a tile of a function with many floats for each pair


def split_rows(
    ops: Ops, x: Array, row_count: Size, max_length: Size, fill_value: int | None = None
) -> Array:
    """Map (..., N, width) to (chunks, ..., length, width).

    The last chunk is padded with `fill_value`, or with copies of the first rows if that is None.
    """
    chunk_count = (row_count + max_length - 1) // max_length
    length = (row_count + chunk_count - 1) // chunk_count
    padding_count = chunk_count * length - row_count
    if not isinstance(padding_count, int) or padding_count:
        padding = x[..., :padding_count, :]
        x = ops.concat([x, padding if fill_value is None else padding * 0 + fill_value], -2)
    chunks = ops.reshape(x, (*ops.shape(x)[:-2], chunk_count, length, x.shape[-1]))
    return ops.moveaxis(chunks, -3, 0)


def join_rows(ops: Ops, chunks: Array, row_count: Size, axis: int = -1) -> Array:
    """Invert `split_rows`, for chunks whose points lie along `axis`, which is -1 or -2."""
    chunks = ops.moveaxis(chunks, 0, axis - 1)
    shape = ops.shape(chunks)
    trailing = shape[len(shape) + axis + 1 :]
    rows = ops.reshape(chunks, (*shape[: axis - 1], shape[axis - 1] * shape[axis], *trailing))
    return rows[..., :row_count, :] if trailing else rows[..., :row_count]
