"""The discrete Fourier transform of any length, in O(n log n).

The data is a matrix. It starts as one row, which holds `size` groups of `lanes` independent values. A pass of radix
r makes r times as many rows, each 1/r as long, until row k holds frequency k of every lane. All the values in a row
get the same twiddle factors, so a pass runs along rows, whatever the radix.

With few lanes, the rows would end up too short to vectorise. So the matrix is turned on the way: the frequencies
found so far become lanes (the "four-step" method). A length with a large prime factor is a convolution of a longer
length (Bluestein's method).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte.frontend import arrays, numbers
from volte.frontend.context import Context, Path
from volte.frontend.values import Array, Root, Value, identity, number, sequence_items
from volte.ir.builder import Scope
from volte.ir.facts import Facts
from volte.ir.index import ONE, ZERO, ravel
from volte.ir.nodes import Subroutine
from volte.ir.types import ArrayType, Operand, as_var, counter, fresh, shape_of
from volte.ir.values import Scalar, Var
from volte.library import core, guidance
from volte.library.common import choose, doublings, each, quotient, remainder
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


def _fill(array: Any, function: Any) -> None:
    """By loops, which write a view in place, and which fusion does not compute again for each reader."""
    guidance.rolled(each, array.shape, lambda *at: core.write(array, at, function(*at)))


def one_row(shape: Any, dtype: Any, function: Any) -> Any:
    """The values of a function of the indices, in C order."""
    row = core.empty((1, core.count(shape)), dtype)
    _fill(unfolded(row, shape, True), function)
    return row


def _root(power: Any, size: Any, dtype: Any) -> Any:
    """`exp(-2j * pi * power / size)`. Quarter turns are taken off exactly, which keeps the error small."""
    quarters, size = 4 * core.cast(power, float), core.cast(size, float)
    whole = np.rint(quarters / size)
    angle, turns = (quarters - whole * size) * (0.5 * math.pi / size), core.cast(whole, np.int64)
    cosine, sine, odd = np.cos(angle), -np.sin(angle), turns & 1 != 0
    sign = choose(turns & 2 != 0, -1.0, 1.0)
    return core.cast(
        core.make_complex(sign * choose(odd, sine, cosine), sign * choose(odd, -cosine, sine)), dtype
    )


def _least_factor(size: Any, factor: Any) -> Any:
    """The search starts at `factor`, and gives up past the largest radix."""
    while (factor <= LARGEST_RADIX) & (core.apply("quotient", size, factor) * factor != size):
        factor += 1
    return factor


def _is_smooth(size: Any) -> Any:
    size, factor = np.int64(size), np.int64(2)
    while (size > 1) & (factor <= LARGEST_RADIX):
        factor = _least_factor(size, factor)
        size = core.apply("quotient", size, factor)
    return factor <= LARGEST_RADIX


def _pass_of_four(x: Any) -> Any:
    rows, width = len(x), x.shape[1] // 4
    parts, y = unfolded(x, (4, width)), core.empty((core.count((4, rows)), width), x.dtype)
    roots = core.empty((3, rows), x.dtype)
    _fill(roots, lambda p, k: _root(np.multiply(p + 1, k), len(y), x.dtype))
    for k in range(rows):
        twiddles = [core.element(roots, (p, k)) for p in range(3)]
        for j in range(width):
            a = core.element(parts, (k, 0, j))
            b, c, d = [twiddles[p] * core.element(parts, (k, p + 1, j)) for p in range(3)]
            even, odd, straight = a + c, b + d, a - c
            turned = core.make_complex(b.imag - d.imag, d.real - b.real)
            outputs = even + odd, straight + turned, even - odd, straight - turned
            [core.write(y, (k + q * rows, j), outputs[q]) for q in range(4)]
    return y


def _pass(x: Any, radix: Any) -> Any:
    rows, width = core.count((radix, len(x))), quotient(x.shape[1], radix)
    parts, roots = unfolded(x, (radix, width)), core.empty((radix, rows), x.dtype)
    _fill(roots, lambda p, k: _root(np.multiply(p, k), rows, x.dtype))
    y = core.empty((rows, width), x.dtype)
    for k in range(rows):
        source = remainder(k, len(x))
        for j in range(width):
            total = core.element(parts, (source, 0, j))
            for p in range(1, radix):
                total += core.element(roots, (p, k)) * core.element(parts, (source, p, j))
            core.write(y, (k, j), total)
    return y


def _smooth_transform(x: Any, size: Any) -> Any:
    """From one row of shape `(size, lanes)` to one of shape `(lanes, size)`."""
    lanes = quotient(x.shape[1], size)
    remaining, turned = np.int64(size), np.int64(1)
    while remaining > 1:
        pays = (lanes < ENOUGH_LANES) & (np.multiply(len(x), lanes) >= ENOUGH_LANES)
        if pays & (turned == 1) & (remaining >= SHORTEST_TURNED):
            x, turned = _turned(x, lanes, size), np.int64(len(x))
        radix = np.int64(4) if remaining & 3 == 0 else _least_factor(remaining, np.int64(2))
        x = _pass_of_four(x) if radix == 4 else _pass(x, core.new_shape(radix)[0])
        remaining = core.apply("quotient", remaining, radix)
    if turned == 1:
        return _flattened(x.T)
    return _flattened(np.swapaxes(unfolded(x, (lanes, core.new_shape(turned)[0])), 0, 1))


def _flattened(a: Any) -> Any:
    return one_row(a.shape, a.dtype, lambda *at: core.element(a, at))


def _turned(x: Any, lanes: Any, size: Any) -> Any:
    """The transpose, with the twiddle factors that let what remains be a transform of its own."""

    def entry(j: Any, k: Any) -> Any:
        # This is `j // lanes`. Vector units divide only floats.
        group = np.floor(np.divide(j + 0.5, lanes))
        return core.element(x, (k, j)) * _root(group * k, size, x.dtype)

    return one_row(x.shape[::-1], x.dtype, entry)


def transform(x: Any, size: Any) -> Any:
    """From one row of shape `(size, lanes)` to one of shape `(lanes, size)`. The size is positive."""
    return _call_shared_copy(x, size)


@primitive
def _call_shared_copy(context: Context, x: Array, size: Value) -> Array:
    """The transform is long, so a program gets one copy of it for each dtype, which it calls."""
    key = (_transform, x.element)
    if key not in context.entry.shared:
        context.entry.shared[key] = _subroutine(context, x.root.element)
    parts = [arrays.materialise(context, part) for part in x.parts]
    results = context.builder.call(context.entry.shared[key], (*parts, numbers.to_index(context, size)))
    return _joined(results)


def _joined(parts: Sequence[Operand]) -> Array:
    real, imaginary = (Root(as_var(part), shape_of(parts[0])) for part in parts)
    return Array.of(real, imaginary)


def _row_variables(element: Scalar) -> tuple[Var, Var]:
    real = fresh(ArrayType(element, (ONE, ZERO)), (1,))
    return real, Var(real.type)


def _subroutine(context: Context, element: Scalar) -> Subroutine:
    path = Path(Scope(None, Facts()))
    with context.following(path):
        *parts, size = map(path.scope.parameter, (*_row_variables(element), counter()))
        result = context.call(_transform, _joined(parts), number(size, weak=True))
        body = path.scope.close([arrays.materialise(context, part) for part in result.parts])
    declared = (*_row_variables(element), counter())
    subroutine = Subroutine("fourier_transform", declared, _row_variables(element), {}, False, True)
    subroutine.body = body
    return subroutine


def _transform(x: Any, size: Any) -> Any:
    direct, dtype = _is_smooth(size), x.dtype
    size, padded, chirped = core.new_shape(
        (size, size if direct else 2 << doublings(size), 0 if direct else size)
    )
    lanes, chirp = quotient(x.shape[1], size), core.empty((chirped,), dtype)
    _fill(chirp, lambda k: _root(np.multiply(k, k) % np.multiply(2, size), 2.0 * size, dtype))
    if not direct:
        x = _with_filter(unfolded(x, (chirped, lanes), True), chirp, padded)
    # One copy of the passes serves for both of the convolution's transforms.
    for step in range(1 if direct else 2):
        if step == 1:
            x = _filtered(unfolded(x, (lanes + 1, padded), True), lanes)
        x = _smooth_transform(x, padded)
    if direct:
        return x
    sums, scale = unfolded(x, (lanes, padded), True), 1 / padded
    return one_row(
        (lanes, chirped),
        dtype,
        lambda i, k: core.element(sums, (i, k)).conj() * core.element(chirp, (k,)) * scale,
    )


def _with_filter(signals: Any, chirp: Any, padded: Any) -> Any:
    """The padded signals, after one more lane for what they are convolved with."""
    size, lanes = signals.shape
    row = core.build((1, core.count((padded, lanes + 1))), lambda *_: core.cast(0, signals.dtype))
    both = unfolded(row, (padded, lanes + 1), True)
    for k in range(size):
        factor = core.element(chirp, (k,))
        core.write(both, (k, 0), factor.conj())
        core.write(both, (np.negative(k) & (padded - 1), 0), factor.conj())
        for i in range(lanes):
            core.write(both, (k, i + 1), core.element(signals, (k, i)) * factor)
    return row


def _filtered(spectra: Any, lanes: Any) -> Any:
    """The conjugate of the product of the spectra, which a forward transform then takes back."""
    return one_row(
        (spectra.shape[1], lanes),
        spectra.dtype,
        lambda k, i: (core.element(spectra, (i + 1, k)) * core.element(spectra, (0, k))).conj(),
    )
