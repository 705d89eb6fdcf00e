"""`reduce` and `scan` with any associative operator, as independent loops over blocks of rows.

    reduce   each block's total, in parallel; then those totals and the rows that are left over, in turn
    scan     each block's own scan, in parallel; a scan of the blocks' totals; then each row is
             combined with the total before its block, in parallel

Left stays left, so the operator need not commute. A block starts from its first row, so the neutral row is used
once. The blocks depend only on sizes and on the number of threads, and with `exact` there are none.

No derivative has a rule for these. That of an independent loop is independent again, and that of a block's loop
runs through the block backwards. Together they are the reversed scan that a rule would emit, in linear work and
without a division, so they are right at zeros.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, ceiling, minimum
from volte.ir.types import Operand, element_of, is_array, shape_of
from volte.parallel.lanes import element, independent, read_rows, stacked, write_rows
from volte.parallel.monoids import Monoid, picked

Leaves = Sequence[Operand]

LEAST_DIVIDED_WORK = 16_000
"""In additions. Blocks of scalars pay before threads do, since they run side by side in vectors."""
SCALAR_BLOCKS_PER_THREAD = 16


def reduce(builder: Builder, monoid: Monoid, neutral: Leaves, arrays: Leaves, exact: bool) -> Leaves:
    known, others, general = monoid.split(builder)
    results = {k: _reduce_known(builder, name, neutral[k], arrays[k]) for k, name in known.items()}
    if others:
        totals = _reduce_general(builder, general, picked(neutral, others), picked(arrays, others), exact)
        results.update(zip(others, totals, strict=True))
    return [results[k] for k in range(len(arrays))]


def _reduce_known(builder: Builder, operator: str, neutral: Operand, array: Operand) -> Operand:
    count, *shape = shape_of(array)

    def total(*at: Index) -> Operand:
        return builder.reduce(operator, (count,), lambda row: builder.read(array, (row, *at)))

    def result(totals: Operand, *at: Index) -> Operand:
        return builder.apply(operator, element(builder, neutral, at), element(builder, totals, at))

    if not is_array(neutral):
        return result(total())
    totals = builder.map(shape, total)
    return builder.map(shape, lambda *at: result(totals, *at))


def _fold(
    builder: Builder, monoid: Monoid, total: Leaves, arrays: Leaves, first: Index, count: Index
) -> Leaves:
    return builder.loop(
        count, total, lambda k, *before: monoid(builder, before, read_rows(builder, arrays, first + k))
    )


def _reduce_general(builder: Builder, monoid: Monoid, neutral: Leaves, arrays: Leaves, exact: bool) -> Leaves:
    count = shape_of(arrays[0])[0]
    if exact:
        return _fold(builder, monoid, neutral, arrays, ZERO, count)
    if monoid.is_scalar:
        is_worthwhile = minimum(count * monoid.work // LEAST_DIVIDED_WORK, 1)
        blocks = builder.name(
            minimum(builder.threads() * SCALAR_BLOCKS_PER_THREAD * is_worthwhile, count // 3)
        )
        # An odd length keeps the lanes of a vector out of each other's cache sets.
        length = builder.name((count // blocks - 1) // 2 * 2 + 1, least=1)
    else:
        blocks = builder.name(minimum(monoid.shares(builder, count, count // 2), count))
        length = builder.name(count // blocks, least=1)

    def block(number: Index) -> Leaves:
        first = number * length
        return _fold(builder, monoid, read_rows(builder, arrays, first), arrays, first + 1, length - 1)

    total = _fold(builder, monoid, neutral, stacked(builder, blocks, block), ZERO, blocks)
    return _fold(builder, monoid, total, arrays, blocks * length, count - blocks * length)


def rows_in_block(builder: Builder, count: Index, length: Index, number: Index) -> Index:
    """The `length` stays in view, so that a derivative can prove that blocks do not overlap.

    The name of the rest keeps a loop over a few blocks out of vectors, where one thread would get them all.
    """
    return minimum(length, builder.name(count - number * length))


def scan(builder: Builder, monoid: Monoid, neutral: Leaves, arrays: Leaves, exact: bool) -> Leaves:
    count = shape_of(arrays[0])[0]
    outputs: Leaves = [builder.empty(element_of(array), shape_of(array)) for array in arrays]

    def in_turn(total: Leaves, outputs: Leaves, first: Index, rows: Index) -> Leaves:
        def step(k: Index, *carries: Operand) -> Leaves:
            following = monoid(builder, carries[: len(total)], read_rows(builder, arrays, first + k))
            return *following, *write_rows(builder, carries[len(total) :], following, first + k)

        return builder.loop(rows, (*total, *outputs), step)[len(total) :]

    if exact:
        return in_turn(neutral, outputs, ZERO, count)
    length = builder.name(ceiling(count, monoid.shares(builder, count, count // 2)), least=1)
    blocks = builder.name(ceiling(count, length))

    def scan_block(number: Index, *current: Operand) -> Leaves:
        first, row = number * length, read_rows(builder, arrays, number * length)
        is_first = builder.apply("less", number, ONE)
        total = builder.branch(is_first, lambda: monoid(builder, neutral, row), lambda: row)
        return in_turn(total, write_rows(builder, current, total, first), first + 1, rows_in_block(builder, count, length, number) - 1)

    outputs = builder.loop(blocks, outputs, scan_block, independent(outputs))
    return _carry_over(builder, monoid, outputs, blocks, length)


def _carry_over(builder: Builder, monoid: Monoid, outputs: Leaves, blocks: Index, length: Index) -> Leaves:
    """Combine each block but the first with all that comes before it. Every thread takes a piece of every block."""
    count, later = shape_of(outputs[0])[0], builder.name(blocks - 1)
    piece = builder.name(ceiling(length, blocks))

    def accumulate(k: Index, *totals: Operand) -> Leaves:
        total = monoid(builder, read_rows(builder, totals, k), read_rows(builder, totals, k + 1))
        return write_rows(builder, totals, total, k + 1)

    lasts = stacked(builder, later, lambda number: read_rows(builder, outputs, (number + 1) * length - 1))
    prefixes = builder.loop(later - 1, lasts, accumulate)

    def update_piece(number: Index, *current: Operand) -> Leaves:
        previous, skipped = builder.name(number // blocks), builder.name(number % blocks) * piece
        first, before = (previous + 1) * length + skipped, read_rows(builder, prefixes, previous)

        def step(k: Index, *inner: Operand) -> Leaves:
            total = monoid(builder, before, read_rows(builder, inner, first + k))
            return write_rows(builder, inner, total, first + k)

        rows = builder.name(minimum(piece, minimum(length - skipped, count - first)))
        return builder.loop(rows, current, step, independent(current))

    return builder.loop(later * blocks, outputs, update_piece, independent(outputs))
