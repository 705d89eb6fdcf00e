"""The QR iteration on real tridiagonal and bidiagonal matrices whose largest entry is about 1.

Each is a diagonal `d` and an off-diagonal `e`, where `e[i]` couples i and i + 1, and the last is zero. Both are
overwritten. The rotations are also applied to the rows of the given matrices, unless those are None.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.library import core
from volte.library.common import either
from volte.library.linalg import matrices
from volte.library.linalg.matrices import EPSILON

PATIENCE = 16
"""Sweeps for one value after which accuracy is asked for only relative to the whole matrix."""
MOST_SWEEPS = 200


def unit_scale(a: Any) -> Any:
    """A power of two near the largest entry, so that squares neither overflow nor matter when they underflow."""
    largest = np.max(matrices.magnitude(0.5 * a), initial=2.0**-1000)
    return np.exp2(np.floor(np.log2(largest)))


def _at(values: Any, i: Any) -> Any:
    return core.element(values, (i,))


def _put(values: Any, i: Any, value: Any) -> None:
    core.write(values, (i,), value)


def _rotation(x: Any, y: Any) -> Any:
    """The cosine and sine that take (x, y) to (length, 0), and that length."""
    boost = either(abs(x) + abs(y) < 2.0**-400, 2.0**600, 1.0)
    x, y = x * boost, y * boost
    length = np.sqrt(x * x + y * y)
    return either(length == 0, 1, x / length), either(length == 0, 0, y / length), length / boost


def _rotate(rows: Any, i: Any, j: Any, cosine: Any, sine: Any) -> None:
    if rows is not None:
        for k in range(rows.shape[1]):
            first, second = core.element(rows, (i, k)), core.element(rows, (j, k))
            core.write(rows, (i, k), cosine * first + sine * second)
            core.write(rows, (j, k), cosine * second - sine * first)


def _nearer_eigenvalue(far: Any, coupling: Any, near: Any) -> Any:
    """Wilkinson's shift: the eigenvalue of a symmetric 2 by 2 matrix that is closer to one diagonal entry."""
    half = 0.5 * (far - near)
    divisor = half + np.copysign(np.sqrt(half * half + coupling * coupling), half)
    return either(divisor == 0, near, near - coupling * coupling / divisor)


def _iterate(d: Any, e: Any, sweep: Any, message: Any) -> None:
    """Calls `sweep(first, last, floor)` on the last block that is still coupled, until none is."""
    for done in range(len(d) - 1):
        last = len(d) - 1 - done
        for sweeps in range(MOST_SWEEPS + 1):
            floor, first = either(sweeps < PATIENCE, EPSILON**3, EPSILON), last
            while first > 0:
                local = 0.5 * EPSILON * (abs(_at(d, first - 1)) + abs(_at(d, first)))
                if abs(_at(e, first - 1)) <= local + floor:
                    _put(e, first - 1, np.float64(0))
                    break
                first -= 1
            if first == last:
                break
            if (sweeps == MOST_SWEEPS) & (
                len(d) > 2
            ):  # LAPACK gives NaN for a pair, which it solves directly.
                raise LinAlgError(message)
            sweep(first, last, floor)


def diagonalise_tridiagonal(d: Any, e: Any, vectors: Any) -> None:
    def sweep(first: Any, last: Any, _: Any) -> None:
        x = _at(d, first) - _nearer_eigenvalue(_at(d, last - 1), _at(e, last - 1), _at(d, last))
        bulge = _at(e, first)
        for k in range(first, last):
            cosine, sine, length = _rotation(x, bulge)
            if k > first:
                _put(e, k - 1, length)
            upper, coupling, lower = _at(d, k), _at(e, k), _at(d, k + 1)
            mixed = (lower - upper) * sine + 2 * cosine * coupling
            _put(d, k, upper + sine * mixed)
            _put(d, k + 1, lower - sine * mixed)
            x, bulge = cosine * mixed - coupling, sine * _at(e, k + 1)
            _put(e, k, x)
            _put(e, k + 1, cosine * _at(e, k + 1))
            _rotate(vectors, k, k + 1, cosine, sine)

    _iterate(d, e, sweep, "Eigenvalues did not converge")


def diagonalise_bidiagonal(d: Any, e: Any, left: Any, right: Any) -> None:
    """The matrix is upper bidiagonal. The diagonal may end up with either sign."""

    def split(i: Any, last: Any) -> None:
        """A zero on the diagonal would stop the chase, but lets its whole row be cleared."""
        bulge = _at(e, i)
        _put(d, i, np.float64(0))
        _put(e, i, np.float64(0))
        for k in range(i + 1, last + 1):
            cosine, sine, length = _rotation(_at(d, k), bulge)
            _put(d, k, length)
            bulge = -sine * _at(e, k)
            _put(e, k, cosine * _at(e, k))
            _rotate(left, k, i, cosine, sine)

    def chase(first: Any, last: Any) -> None:
        corner, coupling, inner = _at(d, last), _at(e, last - 1), _at(d, last - 1)
        outer = either(last - 1 > first, _at(e, max(last - 2, 0)), 0)
        shift = _nearer_eigenvalue(
            inner * inner + outer * outer, inner * coupling, corner * corner + coupling * coupling
        )
        x, bulge = _at(d, first) * _at(d, first) - shift, _at(d, first) * _at(e, first)
        for k in range(first, last):
            cosine, sine, length = _rotation(x, bulge)
            if k > first:
                _put(e, k - 1, length)
            _rotate(right, k, k + 1, cosine, sine)
            upper, coupling, lower = _at(d, k), _at(e, k), _at(d, k + 1)
            x, coupling = cosine * upper + sine * coupling, cosine * coupling - sine * upper
            bulge, lower = sine * lower, cosine * lower
            cosine, sine, length = _rotation(x, bulge)
            _rotate(left, k, k + 1, cosine, sine)
            x, bulge = cosine * coupling + sine * lower, sine * _at(e, k + 1)
            _put(d, k, length)
            _put(d, k + 1, cosine * lower - sine * coupling)
            _put(e, k, x)
            _put(e, k + 1, cosine * _at(e, k + 1))

    def sweep(first: Any, last: Any, floor: Any) -> None:
        zero = -1
        for i in range(first, last):
            if abs(_at(d, i)) <= 0.5 * EPSILON * abs(_at(e, i)) + floor:
                zero = i
        if zero >= 0:
            split(zero, last)
        else:
            chase(first, last)

    _iterate(d, e, sweep, "SVD did not converge")


def ascending(values: Any) -> Any:
    """The positions that put the values in order. It is quadratic, like the least of the work around it."""

    def rank(i: Any) -> Any:
        def precedes(j: Any) -> Any:
            tied = (_at(values, j) == _at(values, i)) & (j < i)
            return core.cast((_at(values, j) < _at(values, i)) | tied, np.int64)

        return core.fold("add", values.shape, precedes)

    positions = core.build(values.shape, lambda _: np.int64(0))
    core.scatter(positions, values.shape, lambda i: ((rank(i),), core.cast(i, np.int64)))
    return positions


def rows_at(a: Any, positions: Any) -> Any:
    return core.build(a.shape, lambda i, *rest: core.element(a, (_at(positions, i), *rest)))
