"""Expected costs for any cost and navigator, in memory that is linear in the batch size.

A small problem is one block. A large one is a grid of tiles: the forward pass keeps running sums
for each point, and the backward pass recomputes each tile.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..backends.ops import Array, Ops, Size
from ..backends.tree import Tree, map_leaves
from . import chunking
from .expectation import Block, Expectation, ExpectedCosts, Residuals
from .records import PointSet, Problem
from .softmax import AXES, compute_log_priors


class Operands(NamedTuple):
    """Records that belong to the real points, to the fake points, and to all pairs."""

    real: Tree
    fake: Tree
    shared: Tree = None


def compute_expected_costs(ops: Ops, problem: Problem) -> tuple[ExpectedCosts, ...]:
    """Return the real points' forward costs and the fake points' backward costs."""
    cost, navigator = problem.cost, problem.navigator
    real, fake = (side.get_points(cost) for side in (problem.real, problem.fake))
    expectation = Expectation(ops, problem.sharpness)
    inputs = Operands(problem.real, problem.fake, (cost.parameters, navigator.parameters))

    problem_count = math.prod([size or 1 for size in real.shape[:-2]])
    pair_count = min(
        max(chunking.TILE_PAIR_COUNT, (real.shape[-1] or 0) ** 2 // 4),  # as large as its points
        chunking.TILE_FLOAT_COUNT // max(cost.floats_per_pair, navigator.floats_per_pair),
    )
    tile_length = max(16, math.isqrt(ops.get_tile_scale(real) * pair_count // problem_count))
    n, m = real.shape[-2], fake.shape[-2]
    is_small = n is not None and m is not None and n * m <= tile_length**2
    if is_small or not (cost.tileable and navigator.tileable):
        return expectation.compute_dense(_compute_block(ops, problem, inputs))

    grid = _TileGrid(expectation, problem)
    tiles = Operands(
        _split_set(ops, problem.real, real, tile_length),
        _split_set(ops, problem.fake, fake, tile_length),
        inputs.shared,
    )
    outputs = ops.custom_gradient(grid.forward, grid.backward, tiles)
    return tuple(
        ExpectedCosts(*[chunking.join_rows(ops, x, ops.shape(points)[-2]) for x in costs])
        for costs, points in zip(outputs, (real, fake), strict=True)
    )


def _compute_block(ops: Ops, problem: Problem, inputs: Operands) -> Block:
    real, fake, parameters = inputs
    cost, navigator = (
        function.compute(real.get_points(function), fake.get_points(function), values)
        for function, values in zip((problem.cost, problem.navigator), parameters, strict=True)
    )
    navigator = ops.stop_gradient(navigator) if problem.detach_plans else navigator
    return Block(cost, navigator, *compute_log_priors(ops, real, fake, cost))


def _split_set(ops: Ops, side: PointSet, points: Array, tile_length: int) -> PointSet:
    """Split a set into tiles. Padding rows get the weight 0."""
    size: Size = ops.shape(points)[-2]
    weights = side.weights
    if weights is None and (points.shape[-2] is None or size % -(-size // tile_length)):
        weights = ops.zeros_like(points[..., :1]) + 1
    if weights is not None:
        weights = chunking.split_rows(ops, weights, size, tile_length, fill_value=0)
    others = side._replace(weights=None)
    tiles = map_leaves(lambda x: chunking.split_rows(ops, x, size, tile_length), others)
    return tiles._replace(weights=weights)


@dataclass(frozen=True)
class _TileGrid:
    """The forward and the backward pass over all tiles."""

    expectation: Expectation
    problem: Problem

    def reduce_tiles(
        self,
        visit: Callable[[Tree, Tree], Operands],
        combine: Callable[[Tree, Tree], Tree],
        rows: Tree,
        columns: Tree,
        initial: Operands,
    ) -> Operands:
        """Accumulate `visit(row, column)` of every tile into `initial`."""
        ops = self.expectation.ops

        def visit_row(carry: Tree, row: Tree, row_total: Tree) -> tuple[Tree, Tree]:
            def visit_tile(carry: Tree, column: Tree, column_total: Tree) -> tuple[Tree, Tree]:
                result, (row_total, shared) = visit(row, column), carry
                shared = None if shared is None else combine(shared, result.shared)
                carry = combine(row_total, result.real), shared
                return carry, combine(column_total, result.fake)

            column_totals, shared = carry
            (row_total, shared), column_totals = ops.scan(
                visit_tile, (row_total, shared), columns, column_totals
            )
            return (column_totals, shared), row_total

        carry = initial.fake, initial.shared
        (column_totals, shared), row_totals = ops.scan(visit_row, carry, rows, initial.real)
        return Operands(row_totals, column_totals, shared)

    def forward(self, inputs: Operands) -> tuple[tuple[ExpectedCosts, ...], Operands]:
        expectation, cost = self.expectation, self.problem.cost

        def visit(real: PointSet, fake: PointSet) -> Operands:
            tile = Operands(real, fake, inputs.shared)
            block = _compute_block(expectation.ops, self.problem, tile)
            return Operands(*[expectation.compute_sums(block, axis).sums for axis in AXES])

        initial = [
            expectation.create_empty_sums(inputs[i].get_points(cost), AXES[i]) for i in (0, 1)
        ]
        sums = self.reduce_tiles(
            visit, expectation.merge_sums, inputs.real, inputs.fake, Operands(*initial)
        )
        return tuple(expectation.compute_costs(sums[i], AXES[i]) for i in (0, 1)), sums

    def backward(
        self,
        inputs: Operands,
        sums: Operands,
        cotangents: tuple[ExpectedCosts, ...],
        requires_grad: Operands,
    ) -> Operands:
        ops = self.expectation.ops

        def select_differentiable(operands: Operands) -> Operands:
            return map_leaves(lambda x, flag: x if flag else None, operands, requires_grad)

        def visit(row: Tree, column: Tree) -> Operands:
            (real, fake), tile_sums, tile_cotangents = zip(row, column, strict=True)
            tile = Operands(real, fake, inputs.shared)

            def compute_block(leaves: Operands) -> Block:
                merged = map_leaves(lambda x, leaf: x if leaf is None else leaf, tile, leaves)
                return _compute_block(ops, self.problem, merged)

            block, compute_vjp = ops.vjp(compute_block, select_differentiable(tile))
            has_weight_gradient = bool(requires_grad.real.weights or requires_grad.fake.weights)
            block_requires_grad = Block(
                True, not self.problem.detach_plans, has_weight_gradient, has_weight_gradient
            )
            residuals = tuple(Residuals(x) for x in tile_sums)
            gradients = self.expectation.compute_vjp(
                block, residuals, tile_cotangents, block_requires_grad
            )
            return compute_vjp(gradients) or Operands(None, None)

        def add(total: Tree, gradients: Tree) -> Tree:
            return map_leaves(lambda x, y: x if y is None else x + y, total, gradients)

        rows, columns = ((inputs[i], sums[i], cotangents[i]) for i in (0, 1))
        initial = map_leaves(ops.zeros_like, select_differentiable(inputs))
        return self.reduce_tiles(visit, add, rows, columns, initial)
