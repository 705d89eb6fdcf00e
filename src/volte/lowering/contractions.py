"""Gives matrix products, and all that is shaped like one, a packed and register-tiled kernel.

    map %i, %j: reduce for %k: join(left(%i, %k), right(%k, %j))

`left` and `right` may be any computation, and `join` any scalar code, so squared distances and min-plus
products qualify as well as `a @ b`. Each side is computed once, into a layout that suits the kernel:

    right, whole, in panels of a few vectors' width
    for blocks of rows, in parallel
      for blocks of k
        left, for these rows and this k
        for panels, for groups of rows
          a tile of totals in registers: one vector load per step of k, and one broadcast per row

The kernel is ordinary IR. The loop over the panel's width is vectorised, with the loop over k inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.ir import nodes
from volte.ir.index import ZERO, Index, ceiling, maximum, minimum, product, ravel, unravel
from volte.ir.nodes import IN_ORDER, Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import OPERATIONS, neutral
from volte.ir.types import Operand, Shape, constant, element_of, use, variables_of
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild

SHORTEST_SIDE = 8
VECTORS_PER_PANEL = 2
BLOCK_ROWS = 128
BLOCK_DEPTH_BYTES = 2048
"""With `BLOCK_ROWS`, this keeps a block of the left side in the second-level cache."""
MOST_PANELS_PER_BLOCK = 256
ROW_PADDING = 16
"""Keeps the rows of a block out of each other's cache sets."""

Carries = Sequence[Operand]


@dataclass(frozen=True, slots=True)
class Range:
    first: Index
    count: Index


@dataclass(frozen=True, slots=True)
class Contraction:
    host: nodes.Parallel
    reduction: nodes.Reduce
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int
    """Positions among the host's axes."""
    left: Region
    right: Region
    """These take the host's indices and then the reduction's, and yield what `join` needs."""
    join: Region
    """Takes the left values and then the right ones, and yields the terms."""

    @property
    def is_symmetric(self) -> bool:
        """Whether it is a matrix's product with its own transpose, or the like."""
        parts = (*self.left.ops, *self.right.ops, *self.join.ops)
        if (
            len(parts) != 3
            or len(self.rows) != 1
            or self.host.extents[self.rows[0]] != self.host.extents[self.column]
        ):
            return False
        left, right, join = parts
        if (
            not isinstance(left, nodes.Read)
            or not isinstance(right, nodes.Read)
            or not isinstance(join, nodes.Apply)
        ):
            return False
        row, column = (self.host.body.parameters[axis] for axis in (*self.rows, self.column))
        mirrored = tuple(index.substitute({row: Index.of(column)}) for index in left.indices)
        is_plain = set(join.operands) == {use(left.result), use(right.result)} and self.join.results == (
            use(join.result),
        )
        return (
            left.array is right.array
            and mirrored == right.indices
            and is_plain
            and OPERATIONS[join.name].commutative
        )


def tile_contractions(function: Function, vector_bytes: int, exact: bool) -> Function:
    found = {} if exact else {op: form for op in function.body.walk() if (form := _as_contraction(op))}
    return rebuild(function, _Tiling(found, vector_bytes)) if found else function


def _as_contraction(host: Op) -> Contraction | None:
    if not isinstance(host, nodes.Map | nodes.Scatter) or len(host.extents) < 2:
        return None
    reductions = [op for op in host.body.ops if isinstance(op, nodes.Reduce)]
    if len(reductions) != 1 or not host.body.defined.isdisjoint(variables_of(reductions[0].extents)):
        return None
    (reduction,) = reductions
    before = host.body.ops[: host.body.ops.index(reduction)]
    parameters = host.body.parameters + reduction.body.parameters
    term = remove_dead_code(Region(parameters, before + reduction.body.ops, reduction.body.results))
    if not all(isinstance(op, nodes.Apply | nodes.Read | nodes.Branch) for op in term.walk()):
        return None
    long = [axis for axis, extent in enumerate(host.extents) if extent.interval[1] >= SHORTEST_SIDE]
    return next(filter(None, (_split(host, reduction, term, column) for column in reversed(long))), None)


def _split(host: nodes.Parallel, reduction: nodes.Reduce, term: Region, column: int) -> Contraction | None:
    axes = {var: frozenset((axis,)) for axis, var in enumerate(host.body.parameters)}
    for op in term.ops:
        axes.update(dict.fromkeys(op.results, frozenset().union(*(axes.get(var, ()) for var in op.uses))))

    def axes_of(operand: Operand) -> frozenset[int]:
        return frozenset().union(*(axes.get(var, ()) for var in operand.variables))

    loaded = [axes_of(op.results[0]) for op in term.ops if op.results and not isinstance(op, nodes.Apply)]
    with_column = frozenset().union(*(found for found in loaded if column in found))
    rows = frozenset(range(len(host.extents))) - with_column
    if not with_column or product(host.extents[axis] for axis in rows).interval[1] < SHORTEST_SIDE:
        return None

    def is_joint(operand: Operand) -> bool:
        return column in axes_of(operand) and not rows.isdisjoint(axes_of(operand))

    joint = tuple(op for op in term.ops if any(is_joint(use(result)) for result in op.results))
    made = {use(result) for op in joint for result in op.results}
    inputs = dict.fromkeys(
        operand
        for operand in (*(operand for op in joint for operand in op.operands), *term.results)
        if operand not in made and not term.defined.isdisjoint(operand.variables)
    )
    is_plain = all(isinstance(value.atom if isinstance(value, Index) else value, Var) for value in inputs)
    if not is_plain or any(map(is_joint, inputs)) or not all(isinstance(op, nodes.Apply) for op in joint):
        return None
    left, right = (
        [value for value in inputs if (column in axes_of(value)) == side] for side in (False, True)
    )
    if not joint or not left or not right:
        return None
    join = Region(tuple(next(iter(value.variables)) for value in (*left, *right)), joint, term.results)
    first, second = (
        remove_dead_code(Region(term.parameters, term.ops, tuple(side))) for side in (left, right)
    )
    return Contraction(
        host,
        reduction,
        tuple(sorted(with_column - {column})),
        tuple(sorted(rows)),
        column,
        first,
        second,
        join,
    )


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
        self._batch = tuple(self._shape[axis] for axis in form.batch)
        self._rows = tuple(self._shape[axis] for axis in form.rows)
        self._columns = self._shape[form.column]
        self._depth = rewriter.indices(form.reduction.extents)
        self._types = list(map(element_of, form.reduction.results))
        widest = max(type.bits // 8 for type in (*self._types, *map(element_of, form.right.results)))
        self._width = min(VECTORS_PER_PANEL * vector_bytes // widest, 64)
        # Totals take half of 32 registers, or three quarters of 16.
        self._group = max((8 if vector_bytes == 64 else 6) // len(self._types), 1)
        self._block_depth = BLOCK_DEPTH_BYTES // widest
        self._parallel = Schedule((None,) * len(self._types))

    def _point(self, item: Shape, row: Index, column: Index) -> Shape:
        form = self._form
        found = dict(
            zip(
                (*form.batch, *form.rows, form.column),
                (*item, *unravel(row, self._rows), column),
                strict=True,
            )
        )
        return tuple(found[axis] for axis in range(len(self._shape)))

    def emit(self) -> Carries:
        builder, rows, items = self._builder, product(self._rows), product(self._batch)
        name = builder.name
        panels, groups = name(ceiling(self._columns, self._width)), name(ceiling(rows, self._group))
        packed = self._pack_right(panels)
        # As many blocks as make even shares for the threads, by rows if there are enough and else by columns.
        threads = name(ceiling(builder.threads(), name(items, 1)), 1)
        # The blocks of a triangle are uneven, so threads need more of them to share out.
        shares = name(ceiling(name(ceiling(rows, BLOCK_ROWS // (1 + self._form.is_symmetric))), threads))
        row_blocks = name(minimum(shares * threads, ceiling(groups, 2)), 1)
        spare = name(minimum(threads // row_blocks, panels))
        column_blocks = name(maximum(ceiling(panels, MOST_PANELS_PER_BLOCK), spare), 1)

        def share(total: Index, part: Index, parts: Index) -> Range:
            first, stop = (name(total * number // parts) for number in (part, part + 1))
            return Range(first, name(stop - first))

        def block(number: Index, *outputs: Operand) -> Carries:
            *item, across, down = map(name, unravel(number, (*self._batch, column_blocks, row_blocks)))
            shares = share(groups, down, row_blocks), share(panels, across, column_blocks)
            return self._block(tuple(item), *shares, packed, outputs)

        outputs = [builder.empty(type, self._shape) for type in self._types]
        filled = builder.loop(items * column_blocks * row_blocks, outputs, block, self._parallel)
        return [self._mirrored(*filled)] if self._form.is_symmetric else filled

    def _mirrored(self, upper: Operand) -> Operand:
        builder, (row,), column = self._builder, self._form.rows, self._form.column

        def element(*point: Index) -> Operand:
            swapped = [point[{row: column, column: row}.get(axis, axis)] for axis in range(len(point))]
            is_upper = builder.apply("less_equal", point[row], point[column])
            return builder.branch(
                is_upper, lambda: [builder.read(upper, point)], lambda: [builder.read(upper, swapped)]
            )[0]

        return builder.map(self._shape, element)

    def _pack_right(self, panels: Index) -> Carries:
        builder, right = self._builder, self._form.right
        extents = (*self._batch, panels, *self._depth, Index(self._width))

        def element(*at: Index) -> Carries:
            item, (panel, *steps, lane) = at[: len(self._batch)], at[len(self._batch) :]
            column = panel * self._width + lane
            return builder.branch(
                builder.apply("less", column, self._columns),
                lambda: self._rewriter.inline(right, (*self._point(item, ZERO, column), *steps)),
                lambda: [constant(0, element_of(value)) for value in right.results],
            )

        return builder.emit_map(extents, builder.parallel_body(extents, element))

    def _pack_left(self, item: Shape, first_row: Index, rows: Index, start: Index, depth: Shape) -> Carries:
        """Rows past the end repeat the last one."""
        builder, packed = self._builder, []
        for position, value in enumerate(self._form.left.results):

            def element(row: Index, step: Index, *steps: Index) -> tuple[Shape, Operand]:
                point = self._point(item, minimum(first_row + row, product(self._rows) - 1), ZERO)
                values = self._rewriter.inline(self._form.left, (*point, start + step, *steps))
                return (row, ravel((step, *steps), depth)), values[position]

            block = builder.empty(element_of(value), (rows, product(depth) + ROW_PADDING))
            packed.append(builder.scatter(block, (rows, *depth), element, unique=True))
        return packed

    def _block(self, item: Shape, groups: Range, panels: Range, right: Carries, outputs: Carries) -> Carries:
        builder, (outermost, *inner) = self._builder, self._depth
        stride = builder.name(Index(self._block_depth) // maximum(product(inner), 1), 1)

        def layer(number: Index, *before_layer: Operand) -> Carries:
            start = number * stride
            depth = (builder.name(minimum(outermost - start, stride)), *inner)
            left = self._pack_left(item, groups.first * self._group, groups.count * self._group, start, depth)

            def panel(offset: Index, *before_panel: Operand) -> Carries:
                def right_at(step: Index, lane: Index) -> Shape:
                    along, *across = unravel(step, depth)
                    return (*item, panels.first + offset, start + along, *across, lane)

                def group(position: Index, *arrays: Operand) -> Carries:
                    tiles = self._tile(left, position * self._group, right, right_at, product(depth))
                    corner = ((groups.first + position) * self._group, (panels.first + offset) * self._width)
                    return self._store(tiles, item, corner, number, arrays)

                count = groups.count
                if self._form.is_symmetric:
                    # Only the groups that reach the diagonal or lie above it.
                    needed = ceiling((panels.first + offset + 1) * self._width, self._group)
                    count = builder.name(minimum(count, needed - groups.first))
                return builder.loop(count, before_panel, group, IN_ORDER)

            return builder.loop(panels.count, before_layer, panel, IN_ORDER)

        return builder.loop(builder.name(ceiling(outermost, stride), 1), outputs, layer, IN_ORDER)

    def _across(self, arrays: Carries, lane: Callable[..., Carries]) -> Carries:
        """A loop over the width of a panel, which is one step in vectors."""
        schedule = Schedule((None,) * len(arrays), lanes=self._width, tail_lanes=self._width)
        return self._builder.loop(Index(self._width), arrays, lane, schedule)

    def _tile(
        self,
        left: Carries,
        first: Index,
        right: Carries,
        right_at: Callable[[Index, Index], Shape],
        depth: Index,
    ) -> Carries:
        builder, operators = self._builder, self._form.reduction.operators * self._group

        def lane(column: Index, *tiles: Operand) -> Carries:
            def step(index: Index, *totals: Operand) -> Carries:
                shared = [builder.read(array, right_at(index, column)) for array in right]
                terms: list[Operand] = []
                for row in range(self._group):
                    own = [builder.read(array, (first + row, index)) for array in left]
                    terms += self._rewriter.inline(self._form.join, (*own, *shared))
                return [
                    builder.accumulate(*parts, fused=True)
                    for parts in zip(operators, totals, terms, strict=True)
                ]

            starts = list(map(neutral, operators, self._types * self._group))
            totals = iter(builder.loop(depth, starts, step, IN_ORDER))
            for row in range(self._group):
                tiles = tuple(builder.update(tile, (Index(row), column), next(totals)) for tile in tiles)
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

            return self._across(before, lane)

        return builder.loop(minimum(product(self._rows) - corner[0], self._group), outputs, row, IN_ORDER)
