"""Both plans as dense matrices, which the loss itself never stores."""

import math

from ..backends.ops import Array, Ops
from ..geometry.distances import transpose
from . import chunking
from .records import Plans, Problem
from .softmax import compute_log_priors, compute_plan, zero_excluded_pairs

MAX_ENTRY_COUNT = 2**28  # 1 GiB for each plan in float32


def _list_row_chunks(row_count: int, length: int) -> list[tuple[object, ...]]:
    length = max(1, length)
    return [(..., slice(i, i + length), slice(None)) for i in range(0, row_count, length)]


def compute_dense_plans(ops: Ops, problem: Problem) -> Plans:
    """Return both plans, averaged over the sharpnesses, in row chunks that fit a CPU cache."""
    function, sharpness = problem.navigator, problem.sharpness
    real, fake = (side.get_points(function) for side in (problem.real, problem.fake))
    row_count = real.shape[-2]
    entry_count = math.prod(real.shape[:-1]) * fake.shape[-2]
    if entry_count > MAX_ENTRY_COUNT:
        raise ValueError(
            f"Each plan would have {entry_count:,} entries ({entry_count * 8 / 2**30:.0f} GiB for "
            f"both), and the limit is {MAX_ENTRY_COUNT:,}. Request the plans of a subset. The loss "
            "and estimate() do not store the plans, and have no limit."
        )

    def compute_chunk(navigator: Array, log_prior: Array | None) -> Array:
        first, *others = (compute_plan(ops, navigator, k, log_prior, -1) for k in sharpness)
        return zero_excluded_pairs(ops, sum(others, first), log_prior) / len(sharpness)

    def compute_rows(navigator: Array, log_prior: Array | None) -> Array:
        count = navigator.shape[-2]
        length = chunking.TILE_PAIR_COUNT * ops.get_tile_scale(navigator) * count // entry_count
        chunks = [
            compute_chunk(navigator[rows], None if log_prior is None else log_prior[rows])
            for rows in _list_row_chunks(count, length)
        ]
        return ops.concat(chunks, -2)

    length = chunking.TILE_FLOAT_COUNT * row_count // (entry_count * function.floats_per_pair)
    chunks = _list_row_chunks(row_count, length if function.tileable else row_count)
    navigator = ops.concat(
        [function.compute(real[i], fake, function.parameters) for i in chunks], -2
    )
    forward_prior, backward_prior = compute_log_priors(ops, problem.real, problem.fake, navigator)
    backward_prior = None if backward_prior is None else transpose(ops, backward_prior)
    backward = compute_rows(transpose(ops, navigator), backward_prior)
    return Plans(compute_rows(navigator, forward_prior), transpose(ops, backward))
