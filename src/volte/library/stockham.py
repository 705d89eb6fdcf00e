"""The discrete Fourier transform of any length, in O(n log n).

The data is a matrix. It starts as one row, which holds `size` groups of `lanes` independent values. A pass of radix
r makes r times as many rows, each 1/r as long, until row k holds frequency k of every lane. All the values in a row
get the same twiddle factors, so a pass is a map that runs along rows, whatever the radix.

With few lanes, the rows would end up too short to vectorise. So the matrix is turned on the way: the frequencies
found so far become lanes (the "four-step" method). A length with a large prime factor is a convolution of a longer
length (Bluestein's method).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend import numbers
from volte.frontend.context import Context
from volte.frontend.values import Array, Value, identity, sequence_items
from volte.ir.index import ZERO, ravel
from volte.library import core
from volte.library.core import primitive

LARGEST_RADIX = 61
ENOUGH_LANES = 32
SHORTEST_TURNED = 8


@primitive
def unfolded(context: Context, matrix: Array, shape: Value, single: bool = False) -> Array:
    """The view in which each row has this shape, and the axis of rows is dropped if there is a `single` one."""
    sizes = tuple(numbers.to_index(context, size) for size in sequence_items(shape) or ())
    if single:
        return matrix.view(sizes, (ZERO, ravel(identity(len(sizes)), sizes)))
    row, *within = identity(1 + len(sizes))
    return matrix.view((matrix.shape[0], *sizes), (row, ravel(within, sizes)))


def one_row(values: Any) -> Any:
    row = core.empty((1, *core.new_shape(values.size)), values.dtype)
    unfolded(row, values.shape, True)[...] = values
    return row


def _root(power: Any, size: Any, dtype: Any) -> Any:
    """`exp(-2j * pi * power / size)`. Quarter turns are taken off exactly, which keeps the error small."""
    quarters, size = 4 * core.cast(power, float), core.cast(size, float)
    whole = np.rint(quarters / size)
    angle, turns = (quarters - whole * size) * (0.5 * math.pi / size), core.cast(whole, np.int64)
    cosine, sine, odd = np.cos(angle), np.sin(angle), turns & 1 != 0
    value = core.apply("select", odd, core.make_complex(-sine, -cosine), core.make_complex(cosine, -sine))
    return core.cast(core.apply("select", turns & 2 != 0, -value, value), dtype)


def _radix(size: Any) -> Any:
    """A factor of the size; but if it has no small one, the first number that is too large."""
    radix = 4 if size % 4 == 0 else 2
    while radix <= LARGEST_RADIX and size % radix != 0:
        radix += 1
    return radix


def _is_smooth(size: Any) -> Any:
    while size > 1 and (radix := _radix(size)) <= LARGEST_RADIX:
        size //= radix
    return size == 1


def _pass(x: Any, radix: Any) -> Any:
    rows, width = core.new_shape((len(x) * radix, x.shape[1] // radix))
    parts = unfolded(x, (radix, width))

    def part(k: Any, p: Any, j: Any) -> Any:
        return core.element(parts, (core.apply("remainder", k, len(x)), p, j))

    if core.is_known(radix):
        roots = core.build((rows,), lambda k: _root(k, rows, x.dtype))

        def by_horner(k: Any, j: Any, p: Any = 0) -> Any:
            if p == radix - 1:
                return part(k, p, j)
            return _multiply_add(core.element(roots, (k,)), by_horner(k, j, p + 1), part(k, p, j))

        return core.build((rows, width), by_horner)
    powers = core.build((rows, radix), lambda k, p: _root(np.multiply(k, p), rows, x.dtype))
    return core.build(
        (rows, width),
        lambda k, j: core.fold("add", (radix,), lambda p: core.element(powers, (k, p)) * part(k, p, j)),
    )


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    return core.make_complex(
        a.real * b.real + (c.real - a.imag * b.imag), a.real * b.imag + (c.imag + a.imag * b.real)
    )


def _smooth_transform(x: Any, size: Any) -> Any:
    """From one row of shape `(size, lanes)` to one of shape `(lanes, size)`."""
    (lanes,), remaining, turned = core.new_shape(x.shape[1] // size), size, 1
    while remaining > 1:
        if turned * lanes < ENOUGH_LANES <= len(x) * lanes and turned == 1 and remaining >= SHORTEST_TURNED:
            parts, turned = unfolded(x, core.new_shape((remaining, lanes))), len(x)
            x = one_row(
                core.build(
                    (parts.shape[1], lanes, turned),
                    lambda j, i, k: core.element(parts, (k, j, i)) * _root(np.multiply(j, k), size, x.dtype),
                )
            )
        radix = _radix(remaining)
        x = _pass(x, 4) if radix == 4 else _pass(x, core.new_shape(radix)[0])
        remaining //= radix
    if turned == 1:
        return one_row(x.T)
    return one_row(np.swapaxes(unfolded(x, core.new_shape((lanes, turned))), 0, 1))


def transform(x: Any, size: Any) -> Any:
    """From one row of shape `(size, lanes)` to one of shape `(lanes, size)`. The size is positive."""
    size, lanes = core.new_shape((size, x.shape[1] // size))
    direct, padded, dtype = _is_smooth(size), size, x.dtype
    if not direct:
        padded = 4
        while padded < 2 * size:
            padded *= 2
    padded, chirped = core.new_shape((padded, 0 if direct else size))
    chirp = core.build(
        (chirped,), lambda k: _root(np.multiply(k, k) % np.multiply(2, size), 2.0 * size, dtype)
    )
    if not direct:
        x = one_row(_with_filter(unfolded(x, (chirped, lanes), True), chirp, padded))
    # One copy of the passes serves for both of the convolution's transforms.
    for step in range(1 if direct else 2):
        if step == 1:
            spectra = unfolded(x, (lanes + 1, padded), True)
            x = one_row(np.conjugate(core.window(spectra, 0, 1, lanes) * spectra[0]).T)
        x = _smooth_transform(x, padded)
    if not direct:
        wanted = core.window(unfolded(x, (lanes, padded), True), 1, 0, chirped)
        x = one_row(np.conjugate(wanted) * (chirp * (1 / padded)))
    return x


def _with_filter(signals: Any, chirp: Any, padded: Any) -> Any:
    """The padded signals, after one more lane for what they are convolved with."""
    size, lanes = signals.shape
    both = core.build((padded, lanes + 1), lambda *_: core.cast(0, signals.dtype))
    core.view(both, (size, lanes), lambda k, i: (k, i + 1))[...] = signals * chirp[:, None]
    core.view(both, (size,), lambda k: (k, 0))[...] = np.conjugate(chirp)
    later = core.view(chirp, core.new_shape(size - 1), lambda k: (k + 1,))
    core.view(both, later.shape, lambda k: (padded - 1 - k, 0))[...] = np.conjugate(later)
    return both
