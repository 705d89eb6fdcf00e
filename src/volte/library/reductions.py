"""Sums, extremes and statistics over axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core


def over_axes(a: Any, axis: Any, keepdims: Any, summarise: Any) -> Any:
    """One value for each position on the other axes: `summarise(shape, item)`, where `item(*at)` is an element."""
    reduced = core.axes(axis, a.ndim)
    inner, outer = core.pick(a.shape, reduced), core.pick(a.shape, core.others(reduced, a.ndim))

    def summary(*kept: Any) -> Any:
        return summarise(inner, lambda *at: core.element(a, core.interleave(kept, at, reduced)))

    values = core.build(outer, summary) if outer else summary()
    return np.expand_dims(values, reduced) if core.static(keepdims, "`keepdims`") and reduced else values


def _fold(operator: Any, a: Any, axis: Any, dtype: Any, keepdims: Any) -> Any:
    return over_axes(
        a,
        axis,
        keepdims,
        lambda shape, item: core.fold(operator, shape, lambda *at: core.cast(item(*at), dtype)),
    )


def _accumulator(a: Any, dtype: Any) -> Any:
    if dtype is not None:
        return dtype
    return {"b": np.int64, "i": np.int64, "u": np.uint64}.get(a.dtype.kind, a.dtype)


def _count(a: Any, axis: Any) -> Any:
    return core.count(core.pick(a.shape, core.axes(axis, a.ndim)))


def _require_elements(a: Any, axis: Any, name: Any) -> None:
    for size in core.pick(a.shape, core.axes(axis, a.ndim)):
        if not core.holds(size - 1) and size == 0:
            raise ValueError(f"zero-size array to reduction operation {name} which has no identity")


@implements(np.sum)
@method(np.ndarray, "sum")
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return _fold("add", a, axis, _accumulator(a, dtype), keepdims)


@implements(np.prod)
@method(np.ndarray, "prod")
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return _fold("multiply", a, axis, _accumulator(a, dtype), keepdims)


@implements(np.max, np.amax)
@method(np.ndarray, "max")
def max_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    _require_elements(a, axis, "maximum")
    return _fold("maximum", a, axis, a.dtype, keepdims)


@implements(np.min, np.amin)
@method(np.ndarray, "min")
def min_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    _require_elements(a, axis, "minimum")
    return _fold("minimum", a, axis, a.dtype, keepdims)


@implements(np.any)
@method(np.ndarray, "any")
def any_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _fold("bitwise_or", np.asarray(a), axis, bool, keepdims)


@implements(np.all)
@method(np.ndarray, "all")
def all_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _fold("bitwise_and", np.asarray(a), axis, bool, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(np.asarray(a) != 0, axis, keepdims=keepdims)


@implements(np.mean)
@method(np.ndarray, "mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    dtype = dtype if dtype is not None else a.dtype if a.dtype.kind == "f" else np.float64
    return (sum_(a, axis, dtype, keepdims=keepdims) / _count(a, axis)).astype(dtype, copy=False)


@implements(np.var)
@method(np.ndarray, "var")
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    squares = sum_(np.square(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return (squares / max(_count(a, axis) - ddof, 0)).astype(squares.dtype, copy=False)


@implements(np.std)
@method(np.ndarray, "std")
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def _first_extreme(operator: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Two reductions, which both vectorise: the extreme, and then the first place that holds it or a NaN."""
    if axis is None:
        place = _first_extreme(operator, a.ravel(), 0, False)
        return np.full((1,) * a.ndim, place) if core.static(keepdims, "`keepdims`") else place
    _require_elements(a, axis, operator)
    wins = (a == _fold(operator, a, axis, a.dtype, True)) | (a != a)

    def first(shape: Any, item: Any) -> Any:
        return core.fold("minimum", shape, lambda i: core.apply("select", item(i), i, shape[0] - 1))

    return over_axes(wins, (axis,), keepdims, first)


@implements(np.argmax)
@method(np.ndarray, "argmax")
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _first_extreme("maximum", np.asarray(a), axis, keepdims)


@implements(np.argmin)
@method(np.ndarray, "argmin")
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _first_extreme("minimum", np.asarray(a), axis, keepdims)


def _accumulate(ufunc: Any, a: Any, axis: Any, dtype: Any) -> Any:
    totals = (a.ravel() if axis is None else a).astype(_accumulator(a, dtype))
    lines = np.moveaxis(totals, 0 if axis is None else axis, 0)
    for i in range(1, len(lines)):
        lines[i] = ufunc(lines[i - 1], lines[i])
    return totals


@implements(np.cumsum)
@method(np.ndarray, "cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulate(np.add, np.asarray(a), axis, dtype)


@implements(np.cumprod)
@method(np.ndarray, "cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _accumulate(np.multiply, np.asarray(a), axis, dtype)
