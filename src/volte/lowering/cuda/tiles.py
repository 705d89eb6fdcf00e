"""Matrix products, and all that `contractions.py` finds to be shaped like one, in tiles through shared memory.

    grid %part, %item, %down, %across, %thread < 256        a block for each tile of 64 by 64 results
      loop over the depth, 16 steps at a time
        each thread computes 4 elements of each side, into shared memory
        barrier
        for each step: 4 + 4 reads, and 16 totals in registers
        barrier

Where there are too few tiles to fill the device, the depth is cut into parts, as in `teams.py`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from volte.analysis.contractions import Contraction
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index, ceiling, minimum, product, unravel
from volte.ir.nodes import IN_ORDER, Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import ArrayType, Carries, Operand, Shape, element_of
from volte.ir.values import Var
from volte.lowering.cuda.nodes import BLOCK, Barrier, Shared, grid
from volte.lowering.cuda.teams import MOST_PARTS, Parts, dense_reads

SIDE = 64
THREADS_ACROSS = 16
EACH = SIDE // THREADS_ACROSS
"""A thread has so many rows, which are neighbours, and so many columns, which are not."""
STEPS = 16
PADDING = 4
"""Spreads a column over the banks of shared memory, and keeps rows aligned for wide loads."""
MOST_SHARED_ARRAYS = 5
"""Of float64, they fill 43 of the 48 KiB that every GPU gives a block."""
MOST_TOTALS = 2
DEPTH_PER_PART = 8 * STEPS
MOST_WASTE = 8
"""How many times larger than the results their tiles may be."""


def emit(rewriter: Rewriter, form: Contraction, otherwise: Callable[[], Carries]) -> Carries:
    """The results of the contraction's reduction. `otherwise` computes them where tiles would be mostly empty."""
    builder = rewriter.builder
    if (
        len(form.left.results + form.right.results) > MOST_SHARED_ARRAYS
        or len(form.reduction.results) > MOST_TOTALS
    ):
        return otherwise()
    builder.note(form.host.location, "tiled in shared memory, as a matrix product")
    kernel = _Kernel(rewriter, form)
    return builder.branch(kernel.is_worthwhile(), kernel.emit, otherwise)


class _Kernel:
    def __init__(self, rewriter: Rewriter, form: Contraction) -> None:
        self._rewriter, self._builder, self._form = rewriter, rewriter.builder, form
        self._shape = rewriter.builder.tidy(rewriter.indices(form.host.extents))
        self._point = functools.partial(form.point, self._shape)
        self._batch = tuple(self._shape[axis] for axis in form.batch)
        self._rows = tuple(self._shape[axis] for axis in form.rows)
        self._sides = (product(self._rows), self._shape[form.column])
        self._depth = rewriter.indices(form.reduction.extents)
        self._tiles = tuple(self._builder.name(ceiling(side, SIDE)) for side in self._sides)

    def is_worthwhile(self) -> Operand:
        return self._builder.apply(
            "less", product(self._tiles) * (SIDE * SIDE // MOST_WASTE), product(self._sides)
        )

    def emit(self) -> Carries:
        builder, length = self._builder, product(self._depth)
        idle = builder.threads() // builder.name(product((*self._batch, *self._tiles)) * BLOCK * 4, 1)
        count = minimum(minimum(idle, length // DEPTH_PER_PART), MOST_PARTS)
        parts = Parts(builder, self._form.reduction, self._shape, count)
        span = builder.name(ceiling(length, parts.count))

        def thread(indices: Shape, arrays: Carries) -> Carries:
            part, *item, down, across, number = indices
            corner = (down * SIDE, across * SIDE)
            rows = [number // THREADS_ACROSS * EACH + k for k in range(EACH)]
            columns = [number % THREADS_ACROSS + k * THREADS_ACROSS for k in range(EACH)]
            steps = minimum(span, length - part * span)
            totals = self._totals(tuple(item), corner, number, rows, columns, part * span, steps)
            each = len(self._form.reduction.results)
            for k, (row, column) in enumerate(itertools.product(rows, columns)):
                place = (corner[0] + row, corner[1] + column)
                inside = builder.all(
                    [builder.apply("less", *pair) for pair in zip(place, self._sides, strict=True)]
                )
                point, own = self._point(tuple(item), *place), totals[k * each : (k + 1) * each]
                arrays = builder.branch(inside, lambda: parts.store(arrays, part, point, own), lambda: arrays)
            return arrays

        extents = (parts.count, *self._batch, *self._tiles, Index(BLOCK))
        return parts.combined(grid(builder, extents, parts.arrays, thread))

    def _totals(
        self,
        item: Shape,
        corner: Shape,
        thread: Index,
        rows: list[Index],
        columns: list[Index],
        start: Index,
        count: Index,
    ) -> Carries:
        builder, form = self._builder, self._form
        operators = form.reduction.operators * EACH**2

        def layer(number: Index, *before: Operand) -> Carries:
            steps = builder.name(minimum(count - number * STEPS, STEPS))
            left, right = (
                self._fill(side, item, corner[side], thread, start + number * STEPS, steps) for side in (0, 1)
            )
            cells = {pair: self._cell(item, corner, *pair) for pair in itertools.product(rows, columns)}
            builder.emit(Barrier((), ()))

            def step(index: Index, *totals: Operand) -> Carries:
                terms: list[Operand] = []
                for (row, column), cell in cells.items():
                    values = [builder.read(array, (index, row)) for array in left]
                    values += [builder.read(array, (index, column)) for array in right]
                    terms += self._rewriter.inline(form.join, (*values, *cell))
                return [
                    builder.accumulate(*parts, fused=True)
                    for parts in zip(operators, totals, terms, strict=True)
                ]

            after = builder.loop(steps, before, step, IN_ORDER)
            builder.emit(Barrier((), ()))
            return after

        starts = list(
            map(neutral, operators, [element_of(result) for result in form.reduction.results] * EACH**2)
        )
        return builder.loop(ceiling(count, STEPS), starts, layer, IN_ORDER)

    def _cell(self, item: Shape, corner: Shape, *offsets: Index) -> Carries:
        """What a result's terms need that is the same for all of them."""
        place = (
            minimum(first + offset, side - 1)
            for first, offset, side in zip(corner, offsets, self._sides, strict=True)
        )
        return self._rewriter.inline(
            self._form.cell, (*self._point(item, *place), *[ZERO] * len(self._depth))
        )

    def _fill(
        self, side: int, item: Shape, first: Index, thread: Index, start: Index, steps: Index
    ) -> Carries:
        """One side of a layer, by step and then by row or column. Past an edge, the last element is repeated."""
        builder, region = self._builder, (self._form.left, self._form.right)[side]
        shape = (Index(STEPS), Index(SIDE + PADDING))
        arrays = [
            builder.emit(Shared(shape, (Var(ArrayType(element_of(value), shape)),))).result
            for value in region.results
        ]
        places = [
            (thread % STEPS, thread // STEPS + k * (BLOCK // STEPS))
            if _runs_along_depth(region)
            else (thread // SIDE + k * (BLOCK // SIDE), thread % SIDE)
            for k in range(STEPS * SIDE // BLOCK)
        ]

        def values(step: Index, offset: Index) -> Carries:
            line = minimum(first + offset, self._sides[side] - 1)
            point = self._point(item, *((line, ZERO), (ZERO, line))[side])
            return self._rewriter.inline(
                region, (*point, *unravel(start + minimum(step, steps - 1), self._depth))
            )

        # All the loads come first, so that they wait for memory together.
        for place, found in [(place, values(*place)) for place in places]:
            arrays = [builder.update(array, place, value) for array, value in zip(arrays, found, strict=True)]
        return arrays


def _runs_along_depth(side: Region) -> bool:
    return dense_reads(side, side.parameters[-1], Facts(), side.parameters[-1]) > 0
