"""Float sums in NumPy's own order, for `exact=True`.

NumPy adds the elements along an array's last axes pairwise: it halves the run until at most 128 are left, and adds
those in eight interleaved sums. Along any other axis it adds one element after another.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core
from volte.library.common import each, is_complex, quotient, remainder

BLOCK = 128
LANES = 8
DEEPEST = 64


def ordered_sum(shape: Any, item: Any, paired: Any, dtype: Any) -> Any:
    """The sum of `item(*at)` over a box, whose last `paired` axes are one contiguous run."""
    outer, inner = shape[: len(shape) - paired], shape[len(shape) - paired :]
    total = core.cast(0, dtype)

    def add(*at: Any) -> None:
        nonlocal total
        if paired == 0:
            total += item(*at)
        else:
            total += _pairwise(core.count(inner), lambda i: item(*at, *_unravel(i, inner)), dtype)

    each(outer, add)
    return total


def _unravel(index: Any, shape: Any) -> Any:
    if len(shape) == 1:
        return (index,)
    return (*_unravel(quotient(index, shape[-1]), shape[:-1]), remainder(index, shape[-1]))


def _pairwise(count: Any, item: Any, dtype: Any) -> Any:
    # NumPy counts a complex number as two.
    lanes, block = (LANES // 2, BLOCK // 2) if is_complex(core.cast(0, dtype)) else (LANES, BLOCK)
    # The recursion as a loop. For each open level: the length of its right half, or 0 once that is under way.
    waiting, left_sums = np.empty(DEEPEST, np.int64), np.empty(DEEPEST, dtype)
    start, length, depth, total = np.int64(0), np.int64(count), np.int64(0), core.cast(0, dtype)
    while length > 0:
        while length > block:
            half = length // (2 * lanes) * lanes
            core.write(waiting, (depth,), length - half)
            length, depth = half, depth + 1
        total = _block(length, lambda i: item(start + i), lanes, dtype)
        start, length = start + length, np.int64(0)
        while depth > 0 and core.element(waiting, (depth - 1,)) == 0:
            depth -= 1
            total = core.element(left_sums, (depth,)) + total
        if depth > 0:
            length = core.element(waiting, (depth - 1,))
            core.write(waiting, (depth - 1,), 0)
            core.write(left_sums, (depth - 1,), total)
    return total


def _block(length: Any, item: Any, lanes: Any, dtype: Any) -> Any:
    sums = (core.cast(-0.0, dtype),) * lanes
    for row in range(length // lanes):
        sums = tuple([sums[k] + item(np.int64(row) * lanes + k) for k in range(lanes)])
    total = _tree(sums)
    for i in range(length // lanes * lanes, length):
        total += item(i)
    return total


def _tree(sums: Any) -> Any:
    half = len(sums) // 2
    return _tree(sums[:half]) + _tree(sums[half:]) if half else sums[0]
