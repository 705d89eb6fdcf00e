"""`reduce` and `scan` with any associative operator, as independent loops over blocks of rows.

    reduce   each block's total, in parallel; then those totals and the rows that are left over, in turn
    scan     each block's own scan, in parallel; a scan of the blocks' totals; then each row is
             combined with the total before its block, in parallel

Left stays left, so the operator need not commute. A block starts from its first row, so the neutral row is used
once. The blocks depend only on sizes and on the number of threads, and with `exact` there are none.
On a GPU they are short, and their totals are divided into blocks in turn.

No derivative has a rule for these. That of an independent loop is independent again, and that of a block's loop
runs through the block backwards. Together they are the reversed scan that a rule would emit, in linear work and
without a division, so they are right at zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, ceiling, minimum
from volte.ir.types import Operand, element_of, is_array, shape_of
from volte.ir.values import FALSE
from volte.parallel.lanes import element, independent, read_rows, stacked, write_rows
from volte.parallel.monoids import Mode, Monoid, picked

Leaves = Sequence[Operand]

LEAST_DIVIDED_WORK = 16_000
"""In additions. Blocks of scalars pay before threads do, since they run side by side in vectors."""
SCALAR_BLOCKS_PER_THREAD = 16
WIDE_LENGTHS = (8, 32, 64)
"""Of a GPU's blocks, level by level. The first is short, so that neighbouring threads share cache lines."""


def reduce(builder: Builder, monoid: Monoid, neutral: Leaves, arrays: Leaves, mode: Mode) -> Leaves:
    known, others, general = monoid.split(builder)
    results = {k: _reduce_known(builder, name, neutral[k], arrays[k]) for k, name in known.items()}
    if others:
        starts, rows = picked(neutral, others), picked(arrays, others)
        if mode.is_wide and not mode.exact:
            totals = _reduce_in_levels(builder, general, starts, rows, WIDE_LENGTHS)
        else:
            totals = _reduce_general(builder, general, starts, rows, mode.exact)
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
    total = _fold(
        builder, monoid, neutral, _block_totals(builder, monoid, arrays, blocks, length), ZERO, blocks
    )
    return _fold(builder, monoid, total, arrays, blocks * length, count - blocks * length)


def _block_totals(builder: Builder, monoid: Monoid, arrays: Leaves, blocks: Index, length: Index) -> Leaves:
    def block(number: Index) -> Leaves:
        first = number * length
        return _fold(builder, monoid, read_rows(builder, arrays, first), arrays, first + 1, length - 1)

    return stacked(builder, blocks, block)


def _reduce_in_levels(
    builder: Builder, monoid: Monoid, total: Leaves, arrays: Leaves, lengths: Sequence[int]
) -> Leaves:
    count, done = shape_of(arrays[0])[0], ZERO
    if lengths:
        blocks = builder.name(count // lengths[0])
        totals = _block_totals(builder, monoid, arrays, blocks, Index(lengths[0]))
        total, done = _reduce_in_levels(builder, monoid, total, totals, lengths[1:]), blocks * lengths[0]
    return _fold(builder, monoid, total, arrays, done, count - done)


def rows_in_block(builder: Builder, count: Index, length: Index, number: Index) -> Index:
    """The `length` stays in view, so that a derivative can prove that blocks do not overlap.

    The name of the rest keeps a loop over a few blocks out of vectors, where one thread would get them all.
    """
    return minimum(length, builder.name(count - number * length))


def scan(
    builder: Builder,
    monoid: Monoid,
    neutral: Leaves | None,
    arrays: Leaves,
    mode: Mode,
    lengths: Sequence[int] = WIDE_LENGTHS,
) -> Leaves:
    """Without a neutral row, the first row starts it. That is never `exact`."""
    count = shape_of(arrays[0])[0]

    def in_turn(total: Leaves, outputs: Leaves, first: Index, rows: Index) -> Leaves:
        def step(k: Index, *carries: Operand) -> Leaves:
            following = monoid(builder, carries[: len(total)], read_rows(builder, arrays, first + k))
            return *following, *write_rows(builder, carries[len(total) :], following, first + k)

        return builder.loop(rows, (*total, *outputs), step)[len(total) :]

    if mode.exact and neutral is not None:
        return in_turn(neutral, _empty_like(builder, arrays), ZERO, count)
    if mode.is_wide:
        piece, shares, length = ONE, Index(lengths[0]), Index(lengths[0])
    else:
        shares = monoid.shares(builder, count, count // 2)
        piece = builder.name(ceiling(count, shares * shares), least=1)
        length = builder.name(minimum(piece * shares, count), least=1)
    blocks = builder.name(ceiling(count, length))

    def scan_block(number: Index, *current: Operand) -> Leaves:
        first, row = number * length, read_rows(builder, arrays, number * length)
        is_first = FALSE if neutral is None else builder.apply("less", number, ONE)
        total = builder.branch(is_first, lambda: monoid(builder, neutral or (), row), lambda: row)
        rest = rows_in_block(builder, count, length, number) - 1
        return in_turn(total, write_rows(builder, current, total, first), first + 1, rest)

    def accumulate(k: Index, *totals: Operand) -> Leaves:
        total = monoid(builder, read_rows(builder, totals, k), read_rows(builder, totals, k + 1))
        return write_rows(builder, totals, total, k + 1)

    partial = builder.loop(blocks, _empty_like(builder, arrays), scan_block, independent(arrays))
    later = builder.name(blocks - 1)
    lasts = stacked(builder, later, lambda number: read_rows(builder, partial, (number + 1) * length - 1))
    if mode.is_wide and lengths[1:]:
        prefixes = scan(builder, monoid, None, lasts, mode, lengths[1:])
    else:
        prefixes = builder.loop(later - 1, lasts, accumulate)
    return _carry_over(builder, monoid, partial, prefixes, (piece, shares), not mode.is_transformed)


def _empty_like(builder: Builder, arrays: Leaves) -> Leaves:
    return [builder.empty(element_of(array), shape_of(array)) for array in arrays]


def _carry_over(
    builder: Builder,
    monoid: Monoid,
    partial: Leaves,
    prefixes: Leaves,
    sizes: tuple[Index, Index],
    in_place: bool,
) -> Leaves:
    """Combine the rows of each block but the first with the total before it.

    The `sizes` are the rows in a piece and the pieces in a block, which keep all threads busy with few blocks.
    Working `in_place` skips the first block, but a derivative would have to save what is overwritten.
    """
    count, (piece, pieces) = shape_of(partial[0])[0], sizes
    skipped = pieces if in_place else ZERO

    def update_piece(offset: Index, *current: Operand) -> Leaves:
        number = skipped + offset
        first, rows = number * piece, rows_in_block(builder, count, piece, number)

        def each_row(change: Callable[[Leaves], Leaves]) -> Leaves:
            def step(k: Index, *inner: Operand) -> Leaves:
                row = read_rows(builder, inner if in_place else partial, first + k)
                return write_rows(builder, inner, change(row), first + k)

            return builder.loop(rows, current, step, independent(current))

        def combined() -> Leaves:
            before = read_rows(builder, prefixes, number // pieces - 1)
            return each_row(lambda row: monoid(builder, before, row))

        return builder.branch(builder.apply("less", number, pieces), lambda: each_row(tuple), combined)

    outputs = partial if in_place else _empty_like(builder, partial)
    return builder.loop(ceiling(count, piece) - skipped, outputs, update_piece, independent(outputs))
