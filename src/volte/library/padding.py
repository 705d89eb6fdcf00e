"""`np.pad`. The modes that only copy are one map, which fuses with whatever reads it."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import along, at_least, known, remainder, require_option

_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = ("maximum", "mean", "median", "minimum")


@known
def _keyword_of(mode: Any) -> Any:
    keywords = {"constant": "constant_values", "linear_ramp": "end_values"}
    keywords |= dict.fromkeys(_STATISTICS, "stat_length") | dict.fromkeys(_COPYING[2:], "reflect_type")
    return keywords.get(mode)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if not isinstance(mode, str) or isinstance(pad_width, dict):
        core.refuse(
            "`pad` with a function or a dict is not supported", "name a mode, and give widths for every axis"
        )
    require_option(mode, ("constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS), "mode")
    for name in kwargs:
        if name != _keyword_of(mode):
            raise ValueError(f"unsupported keyword argument for mode '{mode}': {name}")
    a, option = np.asarray(array), kwargs.get(_keyword_of(mode))
    widths = [core.new_shape(pair) for pair in _pairs(pad_width, a.ndim)]
    shape = tuple([size + before + after for size, (before, after) in zip(a.shape, widths, strict=True)])
    if mode in ("constant", "empty"):
        return _constant(a, shape, widths, _pairs(0 if option is None else option, a.ndim))
    for size, wanted in zip(a.shape, shape, strict=True):
        if not at_least(size, 1) and wanted > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
    if mode in _COPYING and option != "odd":
        positions = [_position(mode, size, max(pair)) for size, pair in zip(a.shape, widths, strict=True)]
        return core.build(
            shape, lambda *at: core.element(a, [positions[k](at[k] - widths[k][0]) for k in range(a.ndim)])
        )
    options = (
        _pairs(option, a.ndim) if option is not None and mode not in _COPYING else ((None, None),) * a.ndim
    )
    for axis in range(a.ndim):
        before = _margin(a, axis, mode, widths[axis][0], options[axis][0])
        after = _margin(np.flip(a, axis), axis, mode, widths[axis][1], options[axis][1])
        a = np.concatenate((before, a, np.flip(after, axis)), axis)
    return a


def _pairs(values: Any, rank: Any) -> Any:
    """One `(before, after)` for each axis."""
    rows = tuple(values) if np.ndim(values) == 2 else (tuple(values),) if np.ndim(values) else ((values,),)
    if len(rows) not in (1, rank) or len(rows[0]) not in (1, 2):
        raise ValueError("the values cannot be broadcast to one pair for each axis")
    return [(rows[k % len(rows)][0], rows[k % len(rows)][-1]) for k in range(rank)]


def _constant(a: Any, shape: Any, widths: Any, values: Any) -> Any:
    fillings = [[core.convert(np.asarray(value)[()], a.dtype) for value in pair] for pair in values]

    def margin(inner: Any, axis: Any, inside: Any) -> Any:
        # NumPy pads one axis after another, so the last decides the corners.
        if axis < 0:
            return inside()
        if inner[axis] < 0:
            return fillings[axis][0]
        return margin(inner, axis - 1, inside) if inner[axis] < a.shape[axis] else fillings[axis][1]

    def padded(*at: Any) -> Any:
        inner = [at[k] - widths[k][0] for k in range(a.ndim)]
        return margin(inner, a.ndim - 1, lambda: zero if core.is_transformed() else core.element(a, inner))

    zero = core.cast(0, a.dtype)
    result = window = core.ordered_like(core.build(shape, padded), a)
    if core.is_transformed():
        # A write to a window has a slice as its adjoint and its inverse.
        for k in range(a.ndim):
            window = core.window(window, k, widths[k][0], a.shape[k])
        window[...] = a
    return result


def _position(mode: Any, size: Any, width: Any) -> Any:
    """The function from an index, which may lie `width` outside the axis, to the one that it copies."""
    if mode == "edge":
        return lambda index: min(max(index, 0), size - 1)
    if mode == "wrap":
        if core.holds(size - width):
            return lambda index: index + size if index < 0 else index if index < size else index - size
        return lambda index: remainder(index, size)
    doubled = 1 if mode == "symmetric" else 0
    period = 2 * (size - 1 + doubled)
    is_near = core.holds(size - 1 + doubled - width)

    def mirrored(index: Any) -> Any:
        ahead = max(index, -doubled - index) if is_near else remainder(index, max(period, 1))
        return min(ahead, period - doubled - ahead)

    return mirrored


def _margin(a: Any, axis: Any, mode: Any, width: Any, option: Any) -> Any:
    """What goes before the array along an axis, in the modes that compute it."""
    edge = a[along(axis, slice(1))]
    if mode == "linear_ramp":
        start = 0 if option is None else np.asarray(option).item()
        return np.linspace(start, edge.squeeze(axis), width, endpoint=False, dtype=a.dtype, axis=axis)
    if mode in _COPYING:
        first = 1 if mode == "reflect" else 0
        if not core.holds(a.shape[axis] - first - width):
            core.refuse(
                "an odd reflection that is wider than the array is not supported", "pad in several steps"
            )
        return (2 * edge - np.flip(core.window(a, axis, first, width), axis)).astype(a.dtype)
    statistic: Any = {"maximum": np.max, "mean": np.mean, "median": np.median, "minimum": np.min}[mode]
    length = None if option is None else core.new_shape(option)[0]
    value = statistic(a[along(axis, slice(length))], axis, keepdims=True)
    value = np.round(value) if a.dtype.kind in "iu" else value
    return np.broadcast_to(value.astype(a.dtype), core.replaced(a.shape, axis, width))
