"""Gives matrix products, and all that is shaped like one, a packed and register-tiled kernel.

    for blocks of rows and columns, in parallel
      for layers of k
        right, for these columns and this k, in panels of a few vectors' width
        for bands of rows
          left, for these rows and this k, unless it can be read where it is
          for groups of rows, for panels
            a tile of totals in registers: one vector load per step of k, and one broadcast per row

What a thread packs stays in its own cache, and the result is walked along its rows. The kernel is ordinary IR.
The loop over the panel's width is vectorised, with the loop over k inside it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from volte.analysis.contractions import Contraction, as_contraction
from volte.ir import nodes
from volte.ir.index import ZERO, Index, ceiling, maximum, minimum, product, ravel, unravel
from volte.ir.nodes import IN_ORDER, Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Carries, Operand, Shape, constant, element_of, use
from volte.ir.values import Var
from volte.optimise.simplify import rebuild

MOST_LOOPS_AROUND = 3
"""Deeper in a nest, matrices are too small to repay packing, or the time to compile a kernel for each."""
VECTORS_PER_PANEL = 2
LAYER_BYTES = 2048
"""Per row. A group of rows of the left side then stays in the first-level cache."""
RIGHT_BLOCK_BYTES = 512 << 10
"""This stays in the second-level cache."""
STEPS_PER_GROUP = 32
GROUPS_PER_BAND = 8
FEWEST_BLOCK_ROWS = 128
"""Each block of rows packs the right side again, which fewer rows would not repay."""
ROW_PADDING_BYTES = 64
"""Keeps the rows of a band out of each other's cache sets."""

Fetch = Callable[[Index, Shape], Carries]
"""From a row or a lane, and a step within the layer, to the values of one side."""


@dataclass(frozen=True, slots=True)
class Range:
    first: Index
    count: Index


@dataclass(frozen=True, slots=True)
class Layer:
    """The part of the reduction that is done in one sweep over a block."""

    item: Shape
    number: Index
    start: Index
    depth: Shape


def tile_contractions(function: Function, vector_bytes: int, exact: bool) -> Function:
    found = {} if exact else dict(_contractions(function.body, 0))
    return rebuild(function, _Tiling(found, vector_bytes)) if found else function


def _contractions(region: Region, loops: int) -> Iterator[tuple[Op, Contraction]]:
    for op in region.ops if loops <= MOST_LOOPS_AROUND else ():
        if form := as_contraction(op, with_cells=True):
            yield op, form
        for inner in op.regions:
            yield from _contractions(inner, loops + isinstance(op, nodes.Loop))


class _Tiling(Rewriter):
    def __init__(self, contractions: dict[Op, Contraction], vector_bytes: int) -> None:
        super().__init__()
        self._contractions = contractions
        self._vector_bytes = vector_bytes
        self._computed: dict[Op, tuple[nodes.Parallel, Carries]] = {}

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._computed:
            host, arrays = self._computed[op]
            point = self.indices(map(Index.of, host.body.parameters))
            return [self.builder.read(array, point) for array in arrays]
        if (form := self._contractions.get(op)) is None:
            return super().rewrite(op)
        self.builder.note(op.location, "packed and tiled in registers, as a matrix product")
        arrays = _Kernel(self, form, self._vector_bytes).emit()
        if isinstance(op, nodes.Map) and op.body.results == tuple(map(use, form.reduction.results)):
            return arrays
        self._computed[form.reduction] = (form.host, arrays)
        return super().rewrite(op)


class _Kernel:
    def __init__(self, rewriter: Rewriter, form: Contraction, vector_bytes: int) -> None:
        self._rewriter, self._builder, self._form = rewriter, rewriter.builder, form
        self._shape = rewriter.builder.tidy(rewriter.indices(form.host.extents))
        self._point = functools.partial(form.point, self._shape)
        self._batch = tuple(self._shape[axis] for axis in form.batch)
        self._rows = tuple(self._shape[axis] for axis in form.rows)
        self._columns = self._shape[form.column]
        self._depth = rewriter.indices(form.reduction.extents)
        self._types = list(map(element_of, form.reduction.results))
        widest = max(type.bits // 8 for type in (*self._types, *map(element_of, form.right.results)))
        self._width = min(VECTORS_PER_PANEL * vector_bytes // widest, 64)
        # Totals and cells take half of 32 registers, or three quarters of 16.
        self._group = max((8 if vector_bytes == 64 else 6) // (len(self._types) + len(form.cell.results)), 1)
        self._layer_depth = LAYER_BYTES // widest
        self._right_elements = RIGHT_BLOCK_BYTES // (widest * len(form.right.results))
        self._parallel = Schedule((None,) * len(self._types))

    def emit(self) -> Carries:
        builder, rows, items = self._builder, product(self._rows), product(self._batch)
        name, (outermost, *inner) = builder.name, self._depth
        panels, groups = name(ceiling(self._columns, self._width)), name(ceiling(rows, self._group))
        deepest = Index(self._layer_depth)
        if self._form.is_dense(self._form.right, self._form.column):
            # With few rows the time goes into fetching the right side, which is fastest in long runs.
            deepest = name(minimum(deepest, groups * STEPS_PER_GROUP))
        layers = name(ceiling(outermost, name(deepest // maximum(product(inner), 1), 1)), 1)
        stride = name(ceiling(outermost, layers))
        row_blocks, column_blocks = self._division(groups, panels, name(stride * product(inner), 1))

        def block(number: Index, *outputs: Operand) -> Carries:
            *item, down, across = map(name, unravel(number, (*self._batch, row_blocks, column_blocks)))
            own_groups, own_panels = (
                self._share(groups, down, row_blocks),
                self._share(panels, across, column_blocks),
            )

            def layer(number: Index, *before: Operand) -> Carries:
                depth = (name(minimum(outermost - number * stride, stride)), *inner)
                at = Layer(tuple(item), number, number * stride, depth)
                return self._sweep(at, own_groups, own_panels, before)

            return builder.loop(layers, outputs, layer, IN_ORDER)

        outputs = [builder.empty(type, self._shape) for type in self._types]
        filled = builder.loop(items * row_blocks * column_blocks, outputs, block, self._parallel)
        return [self._mirrored(*filled)] if self._form.is_symmetric else filled

    def _division(self, groups: Index, panels: Index, depth: Index) -> tuple[Index, Index]:
        """Into blocks of rows and of columns: as few as fit the cache and make even shares for the threads."""
        name = self._builder.name
        threads = name(ceiling(self._builder.threads(), name(product(self._batch), 1)), 1)
        # The blocks of a triangle are uneven, so threads need more of them to share out.
        threads = name(minimum(4 * threads - 3, 3 * threads), 1) if self._form.is_symmetric else threads
        needed = name(ceiling(panels, name(Index(self._right_elements // self._width) // depth, 1)))
        tall = name(minimum(groups * self._group // FEWEST_BLOCK_ROWS, threads), 1)
        wide = name(ceiling(threads, tall), 1)
        columns = name(minimum(name(ceiling(needed, wide)) * wide, panels))
        return name(minimum(maximum(tall, threads // name(columns, 1)), groups)), columns

    def _share(self, total: Index, part: Index, parts: Index) -> Range:
        first, stop = (self._builder.name(total * number // parts) for number in (part, part + 1))
        return Range(first, self._builder.name(stop - first))

    def _mirrored(self, upper: Operand) -> Operand:
        builder, (row,), column = self._builder, self._form.rows, self._form.column

        def element(*point: Index) -> Operand:
            swapped = [point[{row: column, column: row}.get(axis, axis)] for axis in range(len(point))]
            is_upper = builder.apply("less_equal", point[row], point[column])
            return builder.branch(
                is_upper, lambda: [builder.read(upper, point)], lambda: [builder.read(upper, swapped)]
            )[0]

        return builder.map(self._shape, element)

    def _sweep(self, layer: Layer, groups: Range, panels: Range, outputs: Carries) -> Carries:
        builder, name = self._builder, self._builder.name
        count = groups.count
        if self._form.is_symmetric:
            # Only the tiles that reach the diagonal or lie above it.
            last = ceiling((panels.first + panels.count) * self._width, self._group)
            count = name(minimum(count, last - groups.first))
            skipped = name(minimum(groups.first * self._group // self._width - panels.first, panels.count))
            panels = Range(panels.first + skipped, name(panels.count - skipped))
        right = self._pack_right(layer, panels)

        def band(number: Index, *before_band: Operand) -> Carries:
            first = (groups.first + number * GROUPS_PER_BAND) * self._group
            height = minimum(count - number * GROUPS_PER_BAND, GROUPS_PER_BAND) * self._group
            rows = Range(first, name(minimum(height, product(self._rows) - first)))
            left = self._left(layer, rows)

            def group(position: Index, *before_group: Operand) -> Carries:
                top = position * self._group
                # Rows past the end repeat the last one.
                own = [name(minimum(top + row, rows.count - 1)) for row in range(self._group)]
                below = (first + top) // self._width - panels.first
                skipped = name(below) if self._form.is_symmetric else ZERO

                def panel(offset: Index, *arrays: Operand) -> Carries:
                    def packed(lane: Index, steps: Shape) -> Carries:
                        step = ravel(steps, layer.depth)
                        return [builder.read(array, (skipped + offset, step, lane)) for array in right]

                    column = (panels.first + skipped + offset) * self._width
                    tiles = self._tile(layer, first, own, column, left, packed)
                    return self._store(tiles, layer.item, (first + top, column), layer.number, arrays)

                return builder.loop(panels.count - skipped, before_group, panel, IN_ORDER)

            return builder.loop(ceiling(rows.count, self._group), before_band, group, IN_ORDER)

        return builder.loop(ceiling(count, GROUPS_PER_BAND), outputs, band, IN_ORDER)

    def _values(self, side: Region, layer: Layer, row: Index, column: Index, steps: Shape) -> Carries:
        point = self._point(layer.item, row, column)
        return self._rewriter.inline(side, (*point, layer.start + steps[0], *steps[1:]))

    def _or_zeros(self, condition: Operand, side: Region, values: Callable[[], Carries]) -> Carries:
        zeros = [constant(0, element_of(value)) for value in side.results]
        return self._builder.branch(condition, values, lambda: zeros)

    def _pack_right(self, layer: Layer, panels: Range) -> Carries:
        """In the order in which the right side lies in memory."""
        builder, right = self._builder, self._form.right
        is_by_rows = self._form.is_dense(right, self._form.column)
        counts = (*layer.depth, panels.count) if is_by_rows else (panels.count, *layer.depth)

        def vector(at: Shape, before: Carries) -> Carries:
            panel, steps = (at[-1], at[:-1]) if is_by_rows else (at[0], at[1:])

            def lane(across: Index, *arrays: Operand) -> Carries:
                column = (panels.first + panel) * self._width + across
                values = self._or_zeros(
                    builder.apply("less", column, self._columns),
                    right,
                    lambda: self._values(right, layer, ZERO, column, steps),
                )
                place = (panel, ravel(steps, layer.depth), across)
                return [
                    builder.update(array, place, value) for array, value in zip(arrays, values, strict=True)
                ]

            return self._across(before, lane)

        # One step more keeps the panels out of each other's cache sets.
        shape = (panels.count, product(layer.depth) + 1, Index(self._width))
        return self._nest(
            counts, [builder.empty(element_of(value), shape) for value in right.results], vector
        )

    def _left(self, layer: Layer, rows: Range) -> Fetch:
        builder, left, depth = self._builder, self._form.left, layer.depth
        is_by_columns = self._form.is_dense(left, self._form.rows[-1]) and not self._form.is_dense(left, -1)
        is_stored = all(isinstance(op, nodes.Read) for op in left.ops) and len(left.ops) == len(left.results)
        indices = (index for op in left.ops if isinstance(op, nodes.Read) for index in op.indices)
        if is_stored and not is_by_columns and all(map(_is_affine, indices)):
            return lambda row, steps: self._values(left, layer, rows.first + row, ZERO, steps)

        def place(row: Index, step: Index) -> Shape:
            return (step, row) if is_by_columns else (row, step)

        packed = []
        for position, value in enumerate(left.results):

            def element(*at: Index) -> tuple[Shape, Operand]:
                row, steps = (at[-1], at[:-1]) if is_by_columns else (at[0], at[1:])
                values = self._values(left, layer, rows.first + row, ZERO, steps)
                return place(row, ravel(steps, depth)), values[position]

            height, width = place(Index(GROUPS_PER_BAND * self._group), product(depth))
            band = builder.empty(
                element_of(value), (height, width + 8 * ROW_PADDING_BYTES // element_of(value).bits)
            )
            extents = (*depth, rows.count) if is_by_columns else (rows.count, *depth)
            packed.append(builder.scatter(band, extents, element, unique=True))
        return lambda row, steps: [builder.read(array, place(row, ravel(steps, depth))) for array in packed]

    def _nest(
        self, counts: Shape, initial: Carries, body: Callable[[Shape, Carries], Carries], at: Shape = ()
    ) -> Carries:
        if len(at) == len(counts):
            return body(at, initial)
        return self._builder.loop(
            counts[len(at)], initial, lambda i, *now: self._nest(counts, now, body, (*at, i)), IN_ORDER
        )

    def _across(self, arrays: Carries, lane: Callable[..., Carries], prefetch: int = 0) -> Carries:
        """A loop over the width of a panel, which is one step in vectors."""
        schedule = Schedule(
            (None,) * len(arrays), lanes=self._width, tail_lanes=self._width, prefetch=prefetch
        )
        return self._builder.loop(Index(self._width), arrays, lane, schedule)

    def _tile(
        self, layer: Layer, first: Index, rows: Sequence[Index], column: Index, left: Fetch, right: Fetch
    ) -> Carries:
        builder, form, depth = self._builder, self._form, product(layer.depth)
        operators = form.reduction.operators * self._group

        def lane(across: Index, *tiles: Operand) -> Carries:
            def cell(row: Index) -> Carries:
                inside = [
                    builder.apply("less", column + across, self._columns),
                    builder.apply("less", ZERO, depth),
                ]
                steps = (ZERO,) * len(layer.depth)
                return self._or_zeros(
                    builder.all(inside),
                    form.cell,
                    lambda: self._values(form.cell, layer, first + row, column + across, steps),
                )

            cells = [cell(row) if form.cell.results else () for row in rows]

            def step(steps: Shape, totals: Carries) -> Carries:
                shared = right(across, steps)
                terms: list[Operand] = []
                for row, fixed in zip(rows, cells, strict=True):
                    terms += self._rewriter.inline(form.join, (*left(row, steps), *shared, *fixed))
                return [
                    builder.accumulate(*parts, fused=True)
                    for parts in zip(operators, totals, terms, strict=True)
                ]

            starts = list(map(neutral, operators, self._types * self._group))
            totals = iter(self._nest(layer.depth, starts, step))
            for row in range(self._group):
                tiles = tuple(builder.update(tile, (Index(row), across), next(totals)) for tile in tiles)
            return tiles

        return self._across(
            [builder.empty(type, (Index(self._group), Index(self._width))) for type in self._types], lane
        )

    def _store(self, tiles: Carries, item: Shape, corner: Shape, layer: Index, outputs: Carries) -> Carries:
        builder, operators = self._builder, self._form.reduction.operators

        def row(down: Index, *before: Operand) -> Carries:
            def lane(across: Index, *arrays: Operand) -> Carries:
                point = self._point(item, corner[0] + down, corner[1] + across)
                own = [builder.read(tile, (down, across)) for tile in tiles]

                def added() -> Carries:
                    return list(
                        map(builder.apply, operators, (builder.read(array, point) for array in arrays), own)
                    )

                def write() -> Carries:
                    values = builder.branch(builder.apply("less", ZERO, layer), added, lambda: own)
                    return [
                        builder.update(array, point, value)
                        for array, value in zip(arrays, values, strict=True)
                    ]

                return builder.branch(
                    builder.apply("less", corner[1] + across, self._columns), write, lambda: arrays
                )

            # The next tile lies to the right. Its memory can be on its way while it is computed.
            return self._across(before, lane, prefetch=self._width)

        return builder.loop(minimum(product(self._rows) - corner[0], self._group), outputs, row, IN_ORDER)


def _is_affine(index: Index) -> bool:
    return all(isinstance(atom, Var) for atom in index.atoms())
