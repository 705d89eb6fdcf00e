"""Sampled functions: differences, integrals, interpolation, convolution and windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import (
    along,
    at_least,
    choose,
    elementwise_map,
    inexact_type,
    is_complex,
    like,
    operand,
    require_option,
    same_shape,
    unwrapped,
)
from volte.library.sorting import searcher


def _neighbours(a: Any, axis: Any) -> Any:
    """All but the first along an axis, and all but the last."""
    return a[along(axis, slice(1, None))], a[along(axis, slice(None, -1))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a, order = np.asarray(a), core.static(n, "`n`")
    if order == 0:
        return a
    if order < 0:
        raise ValueError(f"order must be non-negative but got {order}")
    axis = core.axis(axis, a.ndim)
    if prepend is not None or append is not None:
        slab = core.replaced(a.shape, axis, 1)
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([part if np.ndim(part) else np.broadcast_to(part, slab) for part in parts], axis)
    return _difference(a, axis, order)


def _difference(a: Any, axis: Any, order: Any) -> Any:
    later, earlier = _neighbours(a, axis)
    once = later != earlier if a.dtype.kind == "b" else later - earlier
    return once if order == 1 else _difference(once, axis, order - 1)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(ary)
    parts = [part for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    return np.concatenate(parts, None, dtype=flat.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if core.dtype_of(f).kind == "b":
        raise TypeError("numpy boolean subtract, the `-` operator, is not supported")
    f = np.asarray(f, inexact_type(f))
    axes, order = core.axes(axis, f.ndim), core.static(edge_order, "`edge_order`")
    is_shared = len(varargs) == 0 or (len(varargs) == 1 and np.ndim(varargs[0]) == 0)
    spacings = (varargs or (1.0,)) * len(axes) if is_shared else varargs
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    require_option(order, (1, 2), "edge_order")
    slopes = tuple([_slope(f, k, spacing, order) for k, spacing in zip(axes, spacings, strict=True)])
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Any, axis: Any, spacing: Any, order: Any) -> Any:
    size, is_even = f.shape[axis], np.ndim(spacing) == 0
    if is_even:
        step = unwrapped(spacing)
    else:
        same_shape(np.shape(spacing), (size,), "distances must be scalars, or match the length of their axis")
        steps = diff(np.asarray(spacing, inexact_type(spacing)))
    if not at_least(size, order + 1):
        raise ValueError("at least (edge_order + 1) elements are required to calculate a numerical gradient")

    def slope(*at: Any) -> Any:
        def value(i: Any) -> Any:
            return core.element(f, core.replaced(at, axis, i))

        def gap(i: Any) -> Any:
            return step if is_even else core.element(steps, (i,))

        def edge(end: Any, inward: Any, first_gap: Any) -> Any:
            near = gap(first_gap)
            if order == 1:
                return (value(end + inward) - value(end)) / near * inward
            far = gap(first_gap + inward)
            shares = -np.divide(2 * near + far, near * (near + far)), np.divide(near + far, near * far)
            last = np.divide(near, far * (near + far)) * value(end + 2 * inward)
            return (shares[0] * value(end) + shares[1] * value(end + inward) - last) * inward

        def centre(i: Any) -> Any:
            if is_even:
                return (value(i + 1) - value(i - 1)) / (2.0 * step)
            left, right = gap(i - 1), gap(i)
            middle = choose(
                left == right, like(left * value(i), 0), (right - left) / (left * right) * value(i)
            )
            return (left / right * value(i + 1) - right / left * value(i - 1)) / (left + right) + middle

        if at[axis] < 1:
            return like(f, edge(0, 1, 0))
        return like(f, centre(at[axis])) if at[axis] < size - 1 else like(f, edge(size - 1, -1, size - 2))

    return core.build(f.shape, slope)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    position = core.axis(axis, y.ndim)
    if x is None:
        widths = operand(dx)
    elif np.ndim(x) == 1:
        widths = np.expand_dims(diff(x), core.others((position,), y.ndim))
    else:
        widths = diff(x, axis=axis)
    later, earlier = _neighbours(y, position)
    return np.sum(widths * (later + earlier) / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    axis, jumps = core.axis(axis, p.ndim), diff(p, axis=axis)
    dtype = np.result_type(jumps, period)
    half, is_ambiguous = (period // 2, period % 2 == 0) if dtype.kind in "iu" else (period / 2, True)
    wrapped = (jumps + half) % period - half
    wrapped = np.where(is_ambiguous & (wrapped == -half) & (jumps > 0), half, wrapped)
    corrections = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps)
    result = p.astype(dtype)
    _neighbours(result, axis)[0][...] = _neighbours(p, axis)[0] + corrections.cumsum(axis)
    return result


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if is_complex(x) or is_complex(xp):
        raise TypeError("Cannot cast array data from complex to float64 according to the rule 'safe'")
    x, knots = np.asarray(x, float), np.asarray(xp, float)
    heights = np.asarray(fp, complex if is_complex(fp) else float)
    if knots.ndim != 1 or not at_least(len(knots), 1):
        raise ValueError("the sample points must have one axis, and not be empty")
    same_shape(knots.shape, heights.shape, "fp and xp are not of the same length.")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        length = abs(period)
        order = np.argsort(knots % length)
        knots, heights = (knots % length)[order], heights[order]
        around = np.concatenate((knots[-1:] - length, knots, knots[:1] + length))
        return interp(x % length, around, np.pad(heights, 1, "wrap"))
    last, search = len(knots) - 1, searcher(knots, "right")
    lowest, highest, final = knots[0], knots[last], heights[last]
    before, after = (
        heights[0] if left is None else like(heights, left),
        final if right is None else like(heights, right),
    )

    def value(point: Any) -> Any:
        low = max(core.index(search(point) - 1), 0)
        high = min(low + 1, last)
        (x0, y0), (x1, y1) = [(core.element(knots, (k,)), core.element(heights, (k,))) for k in (low, high)]
        slope = (y1 - y0) / (x1 - x0)
        # An infinite height makes a NaN from one side, but perhaps not from the other.
        first, second = slope * (point - x0) + y0, slope * (point - x1) + y1
        line = choose(first == first, first, choose((second != second) & (y0 == y1), y0, second))
        line = choose((point == x0) & (line != y0), y0, line)
        line = choose(point < lowest, before, choose(point > highest, after, line))
        return choose((point != point) & (last > 0), like(line, point), line)

    return core.ordered_like(elementwise_map(value, x)) if x.ndim else value(x[()])


# Convolution


def _sliding_sums(signal: Any, kernel: Any, mode: Any, is_mirrored: Any) -> Any:
    """The correlation of a signal with a kernel that is no longer. Only the ends test what lies outside."""
    size, width, dtype = len(signal), len(kernel), np.result_type(signal, kernel)
    if mode == "same":
        before, length = (width - 1) // 2 if is_mirrored else width // 2, size
    else:
        before, length = (width - 1, size + width - 1) if mode == "full" else (0, size - width + 1)

    def total(start: Any, first: Any, count: Any) -> Any:
        def product(k: Any) -> Any:
            sample, weight = core.element(signal, (start + first + k,)), core.element(kernel, (first + k,))
            return core.cast(sample, dtype) * core.cast(weight, dtype)

        return core.fold("add", (count,), product)

    if mode == "valid":
        return core.build((length,), lambda i: total(i, 0, width))
    # The middle is a loop of its own, so that it can run in vectors however short the kernel is.
    sums, whole = core.empty((length,), dtype), size - width + 1
    end = before + whole
    core.scatter(sums, (before,), lambda i: ((i,), total(i - before, before - i, width - before + i)))
    core.scatter(sums, (whole,), lambda i: ((before + i,), total(i, 0, width)))
    core.scatter(sums, (length - end,), lambda i: ((end + i,), total(whole + i, 0, width - 1 - i)))
    return sums


def _sequences(a: Any, v: Any, mode: Any) -> Any:
    require_option(mode, ("full", "same", "valid"), "mode")
    if np.ndim(a) != 1 or np.ndim(v) != 1 or not (at_least(len(a), 1) and at_least(len(v), 1)):
        raise ValueError("both sequences must have one axis, and neither may be empty")
    return np.asarray(a), np.asarray(v)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _sequences(np.atleast_1d(a), np.atleast_1d(v), mode)
    if at_least(len(a), len(v)):
        return _sliding_sums(a, v[::-1].copy(), mode, False)
    return _sliding_sums(v, a[::-1].copy(), mode, False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _sequences(a, v, mode)
    v = np.conj(v) if is_complex(v) else v
    if at_least(len(a), len(v)):
        return _sliding_sums(a, v, mode, False)
    return _sliding_sums(v[::-1].copy(), a[::-1].copy(), mode, True)


# Windows


def _window(count: Any, shape: Any) -> Any:
    """`shape` takes positions from -1 to 1."""
    return np.where(count == 1, 1.0, shape(np.arange(1 - count, count, 2) / np.maximum(count - 1, 1)))


@implements(np.hanning)
def hanning(M: Any) -> Any:
    return _window(M, lambda x: 0.5 + 0.5 * np.cos(np.pi * x))


@implements(np.hamming)
def hamming(M: Any) -> Any:
    return _window(M, lambda x: 0.54 + 0.46 * np.cos(np.pi * x))


@implements(np.blackman)
def blackman(M: Any) -> Any:
    return _window(M, lambda x: 0.42 + 0.5 * np.cos(np.pi * x) + 0.08 * np.cos(2 * np.pi * x))


@implements(np.bartlett)
def bartlett(M: Any) -> Any:
    return _window(M, lambda x: 1 - abs(x))


@implements(np.kaiser)
def kaiser(M: Any, beta: Any) -> Any:
    return _window(M, lambda x: np.i0(beta * np.sqrt(1 - np.square(x))) / np.i0(np.float64(beta)))
