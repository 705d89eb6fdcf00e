"""`scatter`: rows are replaced, or combined by an associative and commutative operator.

An operator that the IR knows is one `Scatter`. For any other, threads divide the work in one of two ways:

    by values   each combines its share into a table of its own, and the tables are combined at the end
    by places   each goes through all the values, and takes those for its own range of rows

The first needs a neutral row, and suits many values for few rows. As in `blocks.py`, derivatives need no rule.
Those of the first way are parallel again, so a derivative always takes it, if need be with a flag for empty rows.

Neither has work for all the threads of a GPU. There the writes are sorted by row, and scanned in segments.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, ceiling, maximum, minimum
from volte.ir.types import Operand, as_index, constant, element_of, shape_of
from volte.ir.values import FALSE, TRUE
from volte.parallel.blocks import rows_in_block, scan
from volte.parallel.lanes import element, independent, read_rows, stacked, write_rows
from volte.parallel.monoids import Mode, Monoid, picked

Leaves = Sequence[Operand]

COST_OF_SKIPPING = 20
"""In additions: of finding that a value is another thread's, which a processor cannot predict."""


@dataclass(frozen=True, slots=True)
class Writes:
    places: Operand
    """An int64 array of rows that exist."""
    values: Leaves
    order: Operand | None = None
    """On a GPU, what sorts the places."""

    @property
    def count(self) -> Index:
        return shape_of(self.places)[0]

    def place(self, builder: Builder, number: Index) -> Index:
        return as_index(builder.read(self.places, (number,)))


def overwrite(builder: Builder, arrays: Leaves, writes: Writes, mode: Mode) -> Leaves:
    """Once the last write to each row is known, the rest do not collide. For scalars that pays only in a derivative."""
    last = None
    if mode.is_transformed or any(len(shape_of(array)) > 1 for array in arrays):
        none = builder.full(shape_of(arrays[0])[:1], Index(-1))
        last = builder.scatter(none, (writes.count,), lambda k: ((writes.place(builder, k),), k), "maximum")
    pairs = zip(arrays, writes.values, strict=True)
    return [_scatter(builder, array, writes, values, None, last) for array, values in pairs]


def _scatter(
    builder: Builder,
    array: Operand,
    writes: Writes,
    values: Operand,
    operator: str | None,
    last: Operand | None,
) -> Operand:
    def write(number: Index, *at: Index) -> Leaves:
        place = writes.place(builder, number)
        counts = TRUE if last is None else builder.apply("equal", builder.read(last, (place,)), number)
        return counts, builder.read(values, (number, *at)), place, *at

    extents = (writes.count, *shape_of(array)[1:])
    return builder.emit_scatter(
        array, extents, builder.parallel_body(extents, write), operator, last is not None
    )


def combine(
    builder: Builder, monoid: Monoid, neutral: Leaves | None, arrays: Leaves, writes: Writes, mode: Mode
) -> Leaves:
    # The derivative of a product needs the running values, so each share must have a table of its own.
    is_derived = (
        mode.is_transformed and not mode.exact and any(element_of(array).is_float for array in arrays)
    )
    known, others, general = monoid.split(builder, ("multiply",) if is_derived else ())
    results = {
        k: _scatter(builder, arrays[k], writes, writes.values[k], name, None) for k, name in known.items()
    }
    if others:
        if neutral is None and is_derived and not general.split(builder)[1]:
            neutral = [constant(1, element_of(array)) for array in arrays]  # Only products are left.
        rest, own = picked(arrays, others), Writes(writes.places, picked(writes.values, others))
        if writes.order is not None and not mode.exact:
            combined = _by_sorting(builder, general, rest, own, writes.order, mode)
        elif neutral is not None and not mode.exact and (general.is_scalar or mode.is_transformed):
            combined = _by_values(builder, general, picked(neutral, others), rest, own)
        elif is_derived:
            combined = _by_values_without_neutral(builder, general, rest, own)
        else:
            combined = _by_places(builder, general, rest, own)
        results.update(zip(others, combined, strict=True))
    return [results[k] for k in range(len(arrays))]


def _take_in(builder: Builder, monoid: Monoid, arrays: Leaves, values: Leaves, *place: Index) -> Leaves:
    return write_rows(builder, arrays, monoid(builder, read_rows(builder, arrays, *place), values), *place)


def _by_values(builder: Builder, monoid: Monoid, neutral: Leaves, arrays: Leaves, writes: Writes) -> Leaves:
    size, count = shape_of(arrays[0])[0], writes.count
    shares = monoid.shares(builder, count, most=count // (2 * size))
    length = builder.name(ceiling(count, shares))

    def table(array: Operand, idle: Operand) -> Operand:
        def start(number: Index, place: Index, *at: Index) -> Operand:
            is_first = builder.apply("less", number, ONE)
            return builder.select(is_first, builder.read(array, (place, *at)), element(builder, idle, at))

        return builder.map((shares, *shape_of(array)), start)

    def share(number: Index, *current: Operand) -> Leaves:
        first = number * length

        def step(k: Index, *inner: Operand) -> Leaves:
            values = read_rows(builder, writes.values, first + k)
            return _take_in(builder, monoid, inner, values, number, writes.place(builder, first + k))

        return builder.loop(rows_in_block(builder, count, length, number), current, step)

    tables = builder.loop(shares, list(map(table, arrays, neutral)), share, independent(arrays))

    def merged(place: Index) -> Leaves:
        return builder.loop(
            shares - 1,
            read_rows(builder, tables, ZERO, place),
            lambda k, *total: monoid(builder, total, read_rows(builder, tables, k + 1, place)),
        )

    return stacked(builder, size, merged)


def _by_values_without_neutral(builder: Builder, monoid: Monoid, arrays: Leaves, writes: Writes) -> Leaves:
    idle = [*(constant(0, element_of(array)) for array in arrays), FALSE]
    marked = [*arrays, builder.full(shape_of(arrays[0])[:1], TRUE)]
    values = [*writes.values, TRUE]
    return _by_values(builder, monoid.with_empty_rows(builder), idle, marked, Writes(writes.places, values))[
        :-1
    ]


def _by_sorting(
    builder: Builder, monoid: Monoid, arrays: Leaves, writes: Writes, order: Operand, mode: Mode
) -> Leaves:
    count = writes.count

    def source(k: Index) -> Index:
        return as_index(builder.read(order, (k,)))

    def is_boundary(k: Index) -> Operand:
        """Whether the sorted writes `k - 1` and `k` go to different rows, or one of them does not exist."""
        sides = (writes.place(builder, source(minimum(maximum(at, 0), count - 1))) for at in (k - 1, k))
        is_inner = builder.all([builder.apply("less", ZERO, k), builder.apply("less", k, count)])
        return builder.apply("invert", builder.all([is_inner, builder.apply("equal", *sides)]))

    def in_order(values: Operand) -> Operand:
        return builder.map(shape_of(values), lambda k, *at: builder.read(values, (source(k), *at)))

    rows = [*map(in_order, writes.values), builder.map((count,), is_boundary)]
    totals = scan(builder, monoid.in_segments(builder), None, rows, mode)[:-1]

    def end(k: Index) -> Leaves:
        return is_boundary(k + 1), k, writes.place(builder, source(k))

    none = builder.full(shape_of(arrays[0])[:1], Index(-1))
    ends = builder.emit_scatter(none, (count,), builder.parallel_body((count,), end), None, unique=True)

    def row(place: Index) -> Leaves:
        last, old = as_index(builder.read(ends, (place,))), read_rows(builder, arrays, place)
        return builder.branch(
            builder.apply("less", last, ZERO),
            lambda: old,
            lambda: monoid(builder, old, read_rows(builder, totals, last)),
        )

    return stacked(builder, shape_of(arrays[0])[0], row)


def _by_places(builder: Builder, monoid: Monoid, arrays: Leaves, writes: Writes) -> Leaves:
    """Each row gets its values in their order, however many threads there are."""
    size = shape_of(arrays[0])[0]
    shares = monoid.shares(builder, writes.count, most=size, overhead=COST_OF_SKIPPING)
    length = builder.name(ceiling(size, shares))

    def share(number: Index, *current: Operand) -> Leaves:
        first = number * length
        stop = builder.name(minimum(first + length, size))

        def step(k: Index, *inner: Operand) -> Leaves:
            place = writes.place(builder, k)
            is_own = builder.all(
                [builder.apply("less_equal", first, place), builder.apply("less", place, stop)]
            )
            return builder.branch(
                is_own,
                lambda: _take_in(builder, monoid, inner, read_rows(builder, writes.values, k), place),
                lambda: inner,
            )

        return builder.loop(writes.count, current, step)

    return builder.loop(shares, arrays, share, independent(arrays))
