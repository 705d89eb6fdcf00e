"""Ranking, selecting and searching. Each works on one run of numbers, given as a function.

None of them branches on the data in its inner loop. NaN comes after every number, as in NumPy.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core
from volte.library.common import (
    choose,
    doublings,
    is_complex,
    is_inexact,
    is_nan,
    limits,
    one_if,
)

SHORT_RUN = 32
"""Up to this length, comparing every pair in vectors beats moving elements about."""


def comes_before(x: Any, y: Any) -> Any:
    if is_complex(x):
        first, second = complex_rank(x), complex_rank(y)
        ahead = comes_before(x.real, y.real) | (~comes_before(y.real, x.real) & comes_before(x.imag, y.imag))
        return (first < second) | ((first == second) & ahead)
    return (x < y) | ((y != y) & (x == x)) if is_inexact(x) else x < y


def complex_rank(z: Any) -> Any:
    """What orders complex numbers before their parts do: which of the parts are NaN."""
    return 2 * np.isnan(z.real) + np.isnan(z.imag)


def count_where(length: Any, holds: Any) -> Any:
    return core.fold("add", (length,), lambda i: one_if(holds(i)))


def rank_of(length: Any, key: Any, i: Any) -> Any:
    """Where a stable sort puts element `i`."""
    return count_where(
        length, lambda j: comes_before(key(j), key(i)) | ((j < i) & ~comes_before(key(i), key(j)))
    )


def merge_sort(shape: Any, key: Any) -> Any:
    """The keys in order along the last axis, and where each came from. This is the sort of a GPU.

    In each round, every element of the result finds its own source in two sorted runs, so all work at once.
    """
    keys, origins = core.build(shape, key), core.build(shape, lambda *at: np.int64(at[-1]))
    for level in range(doublings(shape[-1])):
        sources = core.build(shape, lambda *at: _source_in_merge(keys, at, np.int64(level)))
        keys, origins = _taken(keys, sources), _taken(origins, sources)
    return keys, origins


def _taken(values: Any, sources: Any) -> Any:
    return core.build(values.shape, lambda *at: core.element(values, (*at[:-1], core.element(sources, at))))


def _source_in_merge(keys: Any, at: Any, level: Any) -> Any:
    length, width = np.int64(keys.shape[-1]), np.int64(1) << level
    done = at[-1] & (2 * width - 1)
    start = at[-1] - done
    middle, stop = np.minimum(start + width, length), np.minimum(start + 2 * width, length)

    def keeps_its_lead(left: Any, right: Any) -> Any:
        pair = [
            core.element(keys, (*at[:-1], np.minimum(np.maximum(i, 0), length - 1))) for i in (left, right)
        ]
        return (left < middle) & ((right >= stop) | ~comes_before(pair[1], pair[0]))

    # How many of the elements before this one come from the left run.
    taken = np.maximum(done - (stop - middle), 0)
    for bit in range(level):
        more = taken + (width >> (bit + 1))
        taken = choose((more <= done) & keeps_its_lead(start + more - 1, middle + done - more), more, taken)
    taken += one_if((taken < done) & keeps_its_lead(start + taken, middle + done - taken - 1))
    return choose(keeps_its_lead(start + taken, middle + done - taken), start + taken, middle + done - taken)


def without_nan(key: Any, dtype: Any) -> Any:
    """The keys with infinity for NaN, which leaves the ranks of the numbers as they are."""
    return (lambda i: choose(is_nan(key(i)), limits(dtype)[1], key(i))) if dtype.kind == "f" else key


def select_by_counting(length: Any, key: Any, dtype: Any, rank: Any) -> Any:
    """The key of this rank, among keys without NaN: the largest that has no more than `rank` below it."""

    def candidate(i: Any) -> Any:
        return choose(count_where(length, lambda j: key(j) < key(i)) <= rank, key(i), limits(dtype)[0])

    return core.fold("maximum", (length,), candidate)


def quickselect(length: Any, key: Any, dtype: Any, rank: Any) -> Any:
    """The same in linear time, on average over pivots from a fixed pseudo-random sequence."""
    if core.is_on_gpu():
        return key(core.element(merge_sort((length,), key)[1], (rank,)))
    rest = core.build((length,), key)
    size, wanted, state, pivot = np.int64(length), np.int64(rank), np.uint64(1), core.cast(0, dtype)

    def item(i: Any) -> Any:
        return core.element(rest, (i,))

    while size > 0:
        samples: Any = []
        for _ in range(3):
            state = state * 6364136223846793005 + 1442695040888963407
            samples = [*samples, item(core.cast((state >> 16) % core.cast(size, np.uint64), np.int64))]
        low, high = np.minimum(samples[0], samples[1]), np.maximum(samples[0], samples[1])
        pivot = np.maximum(low, np.minimum(high, samples[2]))
        (extent,) = core.new_shape(size)
        below, through = (
            count_where(extent, lambda i: item(i) < pivot),
            count_where(extent, lambda i: item(i) <= pivot),
        )
        is_below, size = wanted < below, np.int64(0)
        if is_below or wanted >= through:
            for i in range(extent):
                value = item(i)
                core.write(rest, (size,), value)
                size += one_if(choose(is_below, value < pivot, value > pivot))
            wanted -= choose(is_below, 0, through)
    if not core.is_transformed():
        return pivot
    # Finding the key again lets a derivative pass the loops by.
    return core.fold("maximum", (length,), lambda i: choose(key(i) <= pivot, key(i), limits(dtype)[0]))


def select_next(length: Any, key: Any, dtype: Any, rank: Any, value: Any) -> Any:
    """The key whose rank is one more than that of `value`; there must be one."""
    above = core.fold("minimum", (length,), lambda i: choose(key(i) > value, key(i), limits(dtype)[1]))
    return choose(count_where(length, lambda i: key(i) <= value) > rank + 1, value, above)


def bisect(length: Any, steps: Any, is_before: Any) -> Any:
    """How many leading elements satisfy `is_before(i)`. `steps` is `doublings(length + 1)`.

    Every search takes the same steps, so that several can run in the lanes of a vector.
    """
    found, span = np.int64(0), np.int64(length + 1)
    for _ in range(steps):
        half = span >> 1
        found += choose(is_before(found + half - 1), half, 0)
        span -= half
    return found
