"""Emits reads and writes of the cells of a footprint. One write inverts every kind of layout.

    %v = map %i < %h: read %x[2*%i + 1]              %x = scatter %x for %i < %h: [2*%i + 1] = %v[%i]
    %v = map %i < %n: read %x[%n - 1 - %i]           %x = map %j < %n: %v[%n - 1 - %j]

A write of a whole array in another order of axes or directions is a map, which fuses with its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.inversion.footprints import Footprint
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Verdict
from volte.ir.index import ZERO, Index, product
from volte.ir.types import Operand, Shape, as_indices, constant, element_of, shape_of
from volte.ir.values import FALSE, INT64, TRUE, Var

MOST_COLUMNS = 4


def read(forward: Cautious, array: Operand, cells: Footprint, point: Shape) -> Operand:
    return forward.load(array, as_indices(forward.inline(cells.places, point)))


def write(
    forward: Cautious, array: Operand | None, shape: Shape, cells: Footprint, value: Callable[..., Operand]
) -> Operand:
    """The array, or a new one of this shape, with `value(*point)` in the cell of each point."""
    builder, extents = forward.builder, forward.sizes(cells.extents)
    if (source := _point_of_cell(forward, shape, cells)) is not None:
        return builder.map(shape, lambda *cell: value(*source(cell)))
    values = builder.map(extents, value) if extents else value()
    if (column := _short_column(forward, shape, cells)) is not None:

        def element(*cell: Index) -> Operand:
            new = builder.read(values, cell[:-1])
            if array is None:
                return new
            return builder.select(builder.apply("equal", cell[-1], column), new, builder.read(array, cell))

        return builder.map(shape, element)
    if array is None:
        type = element_of(values)
        # Where a guard fails some cells stay unwritten, and must not show what the memory held.
        reliable = not cells.computed and (cells.runs is not None or not forward.wary)
        array = builder.empty(type, shape) if reliable else builder.full(shape, constant(0, type))
    if not extents:
        return forward.store(array, as_indices(forward.inline(cells.places)), values)
    return forward.scatter(
        array,
        extents,
        lambda *point: (TRUE, builder.read(values, point), *forward.inline(cells.places, point)),
        unique=cells.distinct,
    )


def _short_column(forward: Cautious, shape: Shape, cells: Footprint) -> Index | None:
    """The last index, if the cells are `[..., k]` of a few columns. A map that selects them can fuse."""
    *leading, last = as_indices(cells.places.results) or (ZERO,)
    is_plain = leading and leading == list(map(Index.of, cells.places.parameters)) and last.value is not None
    if not is_plain or shape[-1].value not in range(MOST_COLUMNS + 1):
        return None
    return last if forward.builder.facts.same_shape(forward.sizes(cells.extents), shape[:-1]) else None


def _point_of_cell(forward: Cautious, shape: Shape, cells: Footprint) -> Callable[[Shape], Shape] | None:
    """The inverse of the footprint's index map, if that only permutes and reverses whole axes."""
    if cells.computed:
        return None
    facts, parameters = forward.builder.facts, cells.places.parameters
    extents = dict(zip(parameters, forward.sizes(cells.extents), strict=True))
    axes: dict[Var, tuple[int, bool]] = {}
    for axis, (index, size) in enumerate(zip(as_indices(cells.places.results), shape, strict=True)):
        moving = [var for var in parameters if var in index.variables]
        if not moving and size == 1:
            continue
        if len(moving) != 1 or moving[0] in axes or not facts.equal(extents[moving[0]], size):
            return None
        # As many steps of one as there are cells, all in bounds, must start at an end.
        slope = index.slope(moving[0])
        if slope not in (1, -1):
            return None
        axes[moving[0]] = (axis, slope == -1)
    if any(extents[var] != 1 for var in parameters if var not in axes):
        return None

    def coordinate(var: Var, cell: Shape) -> Index:
        if var not in axes:
            return ZERO
        axis, backwards = axes[var]
        return shape[axis] - 1 - cell[axis] if backwards else cell[axis]

    return lambda cell: tuple(coordinate(var, cell) for var in parameters)


def require_distinct(forward: Cautious, verdict: Verdict, shape: Shape, pieces: Sequence[Footprint]) -> Index:
    """Guard that no cell is named twice, and give the number of cells."""
    builder = forward.builder
    hit: Operand = builder.full(shape, FALSE)
    for piece in pieces:
        hit = write(forward, hit, shape, piece, lambda *_: TRUE)
    count = builder.reduce("add", shape, lambda *cell: builder.cast(builder.read(hit, cell), INT64))
    named = sum((product(forward.sizes(piece.extents)) for piece in pieces), ZERO)
    reason = "an index array repeats an index, and only a permutation can be inverted"
    verdict.require(Term(builder, count).equals(Term(builder, named)), reason)
    return named


def require_permutation(
    forward: Cautious, verdict: Verdict, array: Operand, pieces: Sequence[Footprint]
) -> None:
    builder, shape = forward.builder, shape_of(array)
    named = Term(builder, require_distinct(forward, verdict, shape, pieces))
    reason = "an index array leaves out some elements, and only a permutation can be inverted"
    verdict.require(named.equals(Term(builder, product(shape))), reason)
