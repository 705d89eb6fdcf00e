"""The linear algebra of inverses that NumPy has no function for. The compiler evaluates it as it does the library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.library import core
from volte.library.common import either
from volte.library.core import element, write

NEGLIGIBLE_ROUNDINGS = 256
"""What is smaller than this many roundings of its neighbours counts as zero."""


def basic_solution(matrix: Any, columns: Any) -> Any:
    """For a square matrix of any rank, by Gauss and Jordan with complete pivoting. Free unknowns are zero.

    Where a right-hand side is not in the matrix's range, the result solves only some of the equations.
    """
    size, count = len(matrix), columns.shape[1]

    def entry(i: Any, j: Any) -> Any:
        return element(matrix, (i, j)) if j < size else element(columns, (i, j - size))

    scales = core.build((size,), lambda i: core.fold("maximum", (size,), lambda j: abs(entry(i, j))))
    rows = core.build((size, size + count), lambda i, j: entry(i, j) / _nonzero(element(scales, (i,))))
    solved, least = np.full(size, -1), NEGLIGIBLE_ROUNDINGS * np.finfo(matrix.dtype).eps
    for _ in range(size):
        row, column, largest = np.int64(0), np.int64(0), matrix.dtype.type(0)
        for i in range(size):
            for j in range(size):
                if element(solved, (i,)) < 0 and abs(element(rows, (i, j))) > largest:
                    row, column, largest = np.int64(i), np.int64(j), abs(element(rows, (i, j)))
        if not largest > least:
            break
        write(solved, (row,), column)
        pivots = core.build((size + count,), lambda j: element(rows, (row, j)) / element(rows, (row, column)))
        for i in range(size):
            factor = element(rows, (i, column))
            for j in range(size + count):
                pivot = element(pivots, (j,))
                write(rows, (i, j), either(i == row, pivot, element(rows, (i, j)) - factor * pivot))
    found = np.zeros_like(columns)
    for i in range(size):
        for j in range(count if element(solved, (i,)) >= 0 else 0):
            write(found, (element(solved, (i,)), j), element(rows, (i, size + j)))
    return found


def _nonzero(value: Any) -> Any:
    return either(value == 0, 1, value)


# Band matrices. Rows and columns are taken from both ends in turn, so that a periodic boundary lies in the band too.


def _folded(index: Any, size: Any) -> Any:
    return min(2 * index, 2 * (size - index) - 1)


def _unfolded(place: Any, size: Any) -> Any:
    return place // 2 if place % 2 == 0 else size - 1 - place // 2


def _test_value(place: Any) -> Any:
    return 2 + math.sin(place * 12.9898 % 7.0 * 78.233)


def probe(model: Any, width: Any, number: Any) -> Any:
    """A direction of which no row of the band sees more than one element. Number `width` is a test of them all."""

    def value(j: Any) -> Any:
        place = _folded(j, len(model))
        return np.float64(_test_value(place) if number == width else place % max(width, 1) == number)

    return core.build(model.shape, value)


def banded_solution(images: Any, right: Any, model: Any, damping: Any, precision: Any) -> Any:
    """From the images of the probes: damped least squares, the logarithm of the determinant's size, and whether the
    matrix lies within the band at all."""
    width, height, size = max(len(images) - 1, 1), len(right), len(model)

    def middle(i: Any) -> Any:
        return np.multiply(i, size) // max(height, 1)

    def entry(i: Any, offset: Any) -> Any:
        j = middle(i) + offset
        return element(images, (j % width, _unfolded(i, height))) if 0 <= j < size else np.float64(0)

    reach, largest, fits = np.int64(0), np.float64(0), True
    for i in range(height):
        miss, scale = element(images, (width, _unfolded(i, height))), np.float64(0)
        for offset in range(-(width // 2), width // 2 + 1):
            if (value := entry(i, offset)) != 0:
                miss, scale = miss - value * _test_value(middle(i) + offset), scale + abs(value)
                reach, largest = max(reach, np.abs(offset)), max(largest, abs(value))
        if abs(miss) > scale * precision * NEGLIGIBLE_ROUNDINGS:
            fits = False
            break
    # Each row of the triangular factor starts at its diagonal. The rows that damp are in it from the start.
    upper, sides = np.zeros((size if fits else 0, 2 * reach + 1)), np.zeros(size)
    upper[:, 0] = np.sqrt(damping) * largest
    for i in range(height if fits else 0):
        row = core.build((2 * reach + 1,), lambda k: entry(i, k - reach))
        _rotate_into(upper, sides, row, middle(i) - reach, element(right, (_unfolded(i, height),)))
    _substitute(upper, sides)
    solution = core.build(model.shape, lambda j: element(sides, (_folded(j, size),)))
    return solution, np.sum(np.log(upper[:, 0])), fits


def _rotate_into(upper: Any, sides: Any, row: Any, first: Any, side: Any) -> None:
    """Givens's rotations. The rows come in order, so none reaches further right than the newest."""
    for k in range(max(-first, 0), min(len(row), len(upper) - first)):
        j, lower = first + k, element(row, (k,))
        if lower != 0:
            length = np.hypot(element(upper, (j, 0)), lower)
            cosine, sine = element(upper, (j, 0)) / length, lower / length
            for at in range(len(row) - k):
                above, below = element(upper, (j, at)), element(row, (k + at,))
                write(upper, (j, at), cosine * above + sine * below)
                write(row, (k + at,), cosine * below - sine * above)
            above = element(sides, (j,))
            write(sides, (j,), cosine * above + sine * side)
            side = cosine * side - sine * above


def _substitute(upper: Any, sides: Any) -> None:
    for j in range(len(upper) - 1, -1, -1):
        total = element(sides, (j,))
        for k in range(1, min(upper.shape[1], len(upper) - j)):
            total -= element(upper, (j, k)) * element(sides, (j + k,))
        write(sides, (j,), total / _nonzero(element(upper, (j, 0))))
