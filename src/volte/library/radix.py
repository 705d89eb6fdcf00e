"""A stable sort of a long run of real numbers.

Each key gets a *code*: its position between the least and the greatest key, as an integer with a few more bits than
the length has. Two or three counting passes order the keys by code. That is nearly all of the work, unless distinct
keys share a code; wherever those are left out of order, a merge sort follows. So the time is linear for keys that
are spread out, and O(n log n) at worst.

The arrays have two halves, which the passes read and write in turn.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core
from volte.library.common import choose, doublings, is_nan, limits, one_if
from volte.library.ordering import count_where

LONGEST = 2**31
"""Positions are held in 32 bits, and the merges multiply two of them."""
SPARE_BITS = 7
"""Evenly spread keys share a code about once in 2**SPARE_BITS."""
WIDEST_DIGIT = 11


def radix_sort(length: Any, key: Any, dtype: Any) -> Any:
    """The keys in order, and where each came from. Whichever of the two is not used costs nothing."""
    if length >= LONGEST:
        raise MemoryError(f"cannot sort an axis of length {length}")
    keys, origins = np.empty(2 * length, dtype), np.empty(2 * length, np.int32)

    def place(position: Any, value: Any, origin: Any) -> None:
        core.write(keys, (position,), value)
        core.write(origins, (position,), core.cast(origin, np.int32))

    # NaN goes straight to its place in both halves, which leaves the passes plain comparisons.
    count = length - count_where(length, lambda i: is_nan(key(i))) if dtype.kind == "f" else np.int64(length)
    numbers, others = np.int64(0), count
    for i in range(length):
        if is_nan(key(i)):
            place(others, key(i), i)
            place(others + length, key(i), i)
            others += 1
        else:
            place(numbers, key(i), i)
            numbers += 1

    bits, code = _coding(length, key, dtype)
    passes, source = (bits + WIDEST_DIGIT - 1) // WIDEST_DIGIT, np.int64(0)
    width = (bits + passes - 1) // np.maximum(passes, 1)
    cursors = np.empty(1 << WIDEST_DIGIT, np.int32)
    for turn in range(passes):
        _distribute(
            keys,
            origins,
            place,
            core.window(cursors, 0, 0, max(core.index(1 << width), 0)),
            lambda value: (code(value) >> ((width * turn) & 63)) & ((1 << width) - 1),
            (source, length - source, count),
        )
        source = length - source
    # The codes of narrow integers tell all of them apart.
    if dtype.kind == "f" or dtype.itemsize > 1:
        _finish(keys, origins, place, code, (source, length - source, count))
    return core.window(keys, 0, source, length), core.window(origins, 0, source, length)


def _coding(length: Any, key: Any, dtype: Any) -> Any:
    """How many bits a code has, and the function that gives it. That never falls as the key rises."""
    lowest, highest = limits(dtype)
    low = core.fold("minimum", (length,), lambda i: choose(np.isfinite(key(i)), key(i), highest))
    high = core.fold("maximum", (length,), lambda i: choose(np.isfinite(key(i)), key(i), lowest))
    bits = np.maximum(doublings(length) + SPARE_BITS, 8)
    if dtype.kind == "f":
        top = np.float64((1 << bits) - 1)
        scale = top / (np.float64(high) - low)

        def scaled(value: Any) -> Any:
            position = (np.float64(value) - low) * scale
            return core.cast(choose(position > 0, choose(position < top, position, top), 0.0), np.int64)

        return bits, scaled

    def distance(value: Any) -> Any:
        return core.cast(value, np.uint64) - core.cast(low, np.uint64)

    dropped = np.uint64(0)
    while distance(high) >> dropped >> np.uint64(bits):
        dropped += 1
    used = doublings(core.cast(distance(high) >> dropped, np.int64) + 1)
    return used, lambda value: core.cast(distance(value) >> (dropped & 63), np.int64)


def _distribute(keys: Any, origins: Any, place: Any, cursors: Any, digit: Any, run: Any) -> None:
    """One counting pass. A run is where it is read, where it is written, and its length."""
    source, target, count = run

    def advance(value: Any) -> Any:
        cursor = core.element(cursors, (digit(value),))
        core.write(cursors, (digit(value),), cursor + 1)
        return cursor

    cursors[...] = 0
    for i in range(count):
        advance(core.element(keys, (source + i,)))
    total = np.int32(0)
    for k in range(len(cursors)):
        held = core.element(cursors, (k,))
        core.write(cursors, (k,), total)
        total += held
    for i in range(count):
        value = core.element(keys, (source + i,))
        place(target + advance(value), value, core.element(origins, (source + i,)))


def _finish(keys: Any, origins: Any, place: Any, code: Any, run: Any) -> None:
    """Sorts each stretch of equal codes in which a key is out of order."""
    source, spare, count = run

    def key(i: Any) -> Any:
        return core.element(keys, (source + i,))

    i = np.int64(1)
    while i < count:
        if key(i) < key(i - 1):
            shared, start = code(key(i)), i
            while start > 0 and code(key(start - 1)) == shared:
                start -= 1
            while i < count and code(key(i)) == shared:
                i += 1
            _merge_sort(keys, origins, place, (source + start, spare + start, i - start))
        i += 1


def _merge_sort(keys: Any, origins: Any, place: Any, run: Any) -> None:
    """Leaves the run where it was, by taking an even number of passes."""
    source, target, count = run
    levels = (doublings(count) + 1) & -2
    for level in range(levels):
        depth = (levels - 1 - level) & 63
        # Cutting at fractions of the whole keeps the lengths of any two runs within one of each other.
        for pair in range(np.int64(1) << depth):
            start, end = (count * pair) >> depth, (count * pair + count) >> depth
            middle = (count * (2 * np.int64(pair) + 1)) >> depth >> 1
            _merge(keys, origins, place, source + start, source + middle, source + end, target + start)
        source, target = target, source


def _merge(keys: Any, origins: Any, place: Any, start: Any, middle: Any, end: Any, target: Any) -> None:
    """From both ends at once. Neither end can exhaust a run, and the two chains of loads overlap in time."""

    def take(position: Any, first: Any, second: Any, takes_first: Any) -> None:
        value = choose(takes_first, core.element(keys, (first,)), core.element(keys, (second,)))
        place(position, value, core.element(origins, (choose(takes_first, first, second),)))

    left, right, last_left, last_right = start, middle, middle - 1, end - 1
    total = end - start
    for step in range(total >> 1):
        is_right = core.element(keys, (right,)) < core.element(keys, (left,))
        take(target + step, right, left, is_right)
        left, right = left + one_if(~is_right), right + one_if(is_right)
        is_left = core.element(keys, (last_right,)) < core.element(keys, (last_left,))
        take(target + total - 1 - step, last_left, last_right, is_left)
        last_left, last_right = last_left - one_if(is_left), last_right - one_if(~is_left)
    if total & 1:
        remaining = choose(left <= last_left, left, right)
        place(target + (total >> 1), core.element(keys, (remaining,)), core.element(origins, (remaining,)))
