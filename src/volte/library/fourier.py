"""`numpy.fft` and `scipy.fft`: axes, lengths, scaling and real data, around the one transform in `stockham`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core, guidance, inverting, stockham
from volte.library.common import as_tuple, at_least, either, inexact_type
from volte.library.products import cast_into
from volte.library.symmetric import symmetric

COMPLEX, FROM_REAL, TO_REAL = "complex", "from real", "to real"


def _resized(a: Any, axis: Any, size: Any) -> Any:
    """Cut off, or padded with zeros."""
    if core.holds(a.shape[axis] - size):
        return core.window(a, axis, 0, size)
    longer, kept = np.zeros(core.replaced(a.shape, axis, size), a.dtype), min(size, a.shape[axis])
    core.window(longer, axis, 0, kept)[...] = core.window(a, axis, 0, kept)
    return longer


def _scale(norm: Any, count: Any, inverse: Any) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return 1 / math.sqrt(count) if norm == "ortho" else 1 / count if inverse != (norm == "forward") else 1.0


def _over_leading_axes(x: Any, shape: Any, count: Any) -> Any:
    """The transform. Each step moves its axis to the end, so the result has them after the others."""
    sizes, done = shape[:count], 0
    if count == 1:
        x = stockham.transform(x, sizes[0])
    else:
        while done < count:
            x = stockham.transform(x, sizes[done])
            done += 1
    return stockham.unfolded(x, shape[count:] + sizes, True)


def _spectrum(shape: Any, dtype: Any, source: Any, count: Any) -> Any:
    """Of the values that `source` gives, with the transformed axes last."""
    if not guidance.order():
        return _over_leading_axes(stockham.one_row(shape, dtype, source), shape, count)
    first, last = tuple(range(count)), tuple(range(-count, 0))

    def keeping_axes(x: Any) -> Any:
        row = stockham.one_row(shape, dtype, lambda *at: core.element(x, at))
        return np.moveaxis(_over_leading_axes(row, shape, count), last, first)

    return np.moveaxis(symmetric(keeping_axes, core.build(shape, source)), first, last)


def _transform(a: Any, sizes: Any, axes: Any, norm: Any, inverse: Any, kind: Any) -> Any:
    """A size of None is the natural one."""
    if kind == FROM_REAL and a.dtype.kind == "c":
        raise TypeError("the input of a real transform must be real")
    dtype = np.result_type(inexact_type(a), np.complex64)
    count, last = len(axes), len(axes) - 1
    a = np.moveaxis(a, axes, tuple(range(count)))
    natural = core.replaced(a.shape, last, 2 * (a.shape[last] - 1)) if kind == TO_REAL else a.shape
    sizes = [natural[k] if size is None else core.index(size) for k, size in enumerate(sizes)]
    for k in range(count):
        if not at_least(sizes[k], 1):
            raise ValueError(f"Invalid number of FFT data points ({sizes[k]}) specified.")
        # The frequencies that a real transform leaves out are no unknowns of an inverse.
        is_half = kind == TO_REAL and k == last and inverting.is_inverted()
        a = _resized(a, k, core.new_shape(sizes[k] // 2 + 1 if is_half else sizes[k])[0])
    if inverting.is_inverted():
        a = np.moveaxis(a, tuple(range(count)), axes).astype(
            np.finfo(dtype).dtype if kind == FROM_REAL else dtype
        )
        return _with_opposite(a, sizes, axes, norm, inverse, kind)
    scale, length = core.cast(_scale(norm, core.count(sizes), inverse), np.finfo(dtype).dtype), sizes[last]

    def source(*at: Any) -> Any:
        value = core.cast(core.element(a, at), dtype)
        if kind == TO_REAL:
            # Only the real part of the result is kept, so a frequency can stand in for its mirror image too.
            once = (at[last] == 0) | (2 * at[last] == length)
            value = either(once, value, either(2 * at[last] < length, value + value, 0))
        return np.conjugate(value) if inverse else value

    y = _spectrum(a.shape, dtype, source, count)
    y = core.window(y, y.ndim - 1, 0, length // 2 + 1) if kind == FROM_REAL else y
    y = np.moveaxis(y, tuple(range(-count, 0)), axes)

    def result(*at: Any) -> Any:
        value = core.element(y, at)
        if kind == TO_REAL:
            return value.real * scale
        # A zero is made positive, since its sign decides whether a real value's angle is pi or -pi.
        return core.make_complex(value.real * scale, (-value.imag if inverse else value.imag) * scale + 0.0)

    return core.build(y.shape, result)


def _with_opposite(a: Any, sizes: Any, axes: Any, norm: Any, inverse: Any, kind: Any) -> Any:
    """The transform as one step, which the opposite transform undoes."""
    opposite, excess = {COMPLEX: (COMPLEX, 0), FROM_REAL: (TO_REAL, 1), TO_REAL: (FROM_REAL, -1)}[kind]
    points = core.count(sizes)
    return inverting.linear(
        lambda x: _transform(x, sizes, axes, norm, inverse, kind),
        lambda y: _transform(y, sizes, axes, norm, not inverse, opposite),
        a,
        excess,
        a.size * np.log(points * _scale(norm, points, inverse) ** 2),
    )


def _along_several(a: Any, s: Any, axes: Any, norm: Any, inverse: Any, kind: Any) -> Any:
    a = np.asarray(a)
    if axes is None:
        axes = tuple(range(-(a.ndim if s is None else len(s)), 0))
    axes = tuple([core.axis(axis, a.ndim) for axis in as_tuple(axes)])
    if not axes or any([axis in axes[:k] for k, axis in enumerate(axes)]):  # noqa: C419
        core.refuse("a transform over no axis, or twice over one, is not supported", "name each axis once")
    if s is None:
        return _transform(a, (None,) * len(axes), axes, norm, inverse, kind)
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    sizes = [
        a.shape[axis] if s[k] is not None and not core.holds(s[k]) and s[k] == -1 else s[k]
        for k, axis in enumerate(axes)
    ]
    return _transform(a, sizes, axes, norm, inverse, kind)


def _register(name: str, inverse: bool, kind: str) -> None:
    """In SciPy's forms, `overwrite_x` and `workers` only permit what is not needed."""

    @implements(f"numpy.fft.{name}")
    def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return cast_into(
            _transform(np.asarray(a), (n,), (core.axis(axis, np.ndim(a)),), norm, inverse, kind), out
        )

    @implements(f"numpy.fft.{name}2")
    def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
        return fftn(a, s, axes, norm, out)

    @implements(f"numpy.fft.{name}n")
    def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
        return cast_into(_along_several(a, s, axes, norm, inverse, kind), out)

    @implements(f"scipy.fft.{name}")
    def scipy_fft(
        x: Any, n: Any = None, axis: Any = -1, norm: Any = None, overwrite_x: Any = False, workers: Any = None
    ) -> Any:
        return fft(x, n, axis, norm)

    @implements(f"scipy.fft.{name}2")
    def scipy_fft2(
        x: Any,
        s: Any = None,
        axes: Any = (-2, -1),
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return fftn(x, s, axes, norm)

    @implements(f"scipy.fft.{name}n")
    def scipy_fftn(
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return fftn(x, s, axes, norm)


_register("fft", False, COMPLEX)
_register("ifft", True, COMPLEX)
_register("rfft", False, FROM_REAL)
_register("irfft", True, TO_REAL)


def _frequency_step(n: Any, d: Any) -> Any:
    if core.dtype_of(n).kind not in "iub":
        raise ValueError("n should be an integer")
    return 1.0 / (n * d)


@implements("numpy.fft.fftfreq", "scipy.fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    step = _frequency_step(n, d)
    (size,) = core.new_shape(n)
    return core.build((size,), lambda k: core.apply("select", 2 * k < size, k, k - size)) * step


@implements("numpy.fft.rfftfreq", "scipy.fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    step = _frequency_step(n, d)
    return np.arange(n // 2 + 1) * step


def _shifted(x: Any, axes: Any, direction: Any) -> Any:
    axes = tuple(range(np.ndim(x))) if axes is None else as_tuple(axes)
    return np.roll(x, [direction * (np.shape(x)[axis] // 2) for axis in axes], axes)


@implements("numpy.fft.fftshift", "scipy.fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@implements("numpy.fft.ifftshift", "scipy.fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)
