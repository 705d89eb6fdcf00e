"""Medians and quantiles. A few ranks are selected without sorting; many are read from a sorted copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core, ordering
from volte.library.common import (
    at_least,
    choose,
    deliver,
    flag,
    inexact_type,
    is_inexact,
    is_nan,
    known,
    like,
    operand,
    require_real,
    tabulate,
)
from volte.library.reductions import reduced_axes

MOST_SELECTED = 8
"""Past this many quantiles of one run, sorting it is cheaper."""


def _summarise(
    a: Any, axis: Any, keepdims: Any, skips_nan: Any, shape: Any, dtype: Any, estimate: Any
) -> Any:
    """An array with `shape` before the kept axes, of `estimate(count, neighbours, *at)`.

    `count` is how many numbers the run has. `neighbours(rank)` gives the one of that rank and the next, if any.
    """
    reduced = reduced_axes(a, axis)
    outer = core.pick(a.shape, core.others(reduced, a.ndim))
    length = core.count(core.pick(a.shape, reduced))
    lanes = np.moveaxis(a, reduced, tuple(range(len(outer), a.ndim))).copy().reshape((*outer, length))

    def summary(select: Any, source: Any, at: Any) -> Any:
        def raw(i: Any) -> Any:
            return core.element(source, (*at[len(shape) :], i))

        def neighbours(rank: Any) -> Any:
            if select is None:
                return raw(rank), raw(np.minimum(rank + 1, count - 1))
            key = ordering.without_nan(raw, a.dtype)
            low = select(length, key, a.dtype, rank)
            return low, choose(rank + 1 < count, ordering.select_next(length, key, a.dtype, rank, low), low)

        missing = ordering.count_where(length, lambda i: is_nan(raw(i))) if is_inexact(a) else np.int64(0)
        count = np.maximum(length - missing, 1) if skips_nan else np.int64(length)
        value = core.cast(estimate(count, neighbours, *at[: len(shape)]), dtype)
        if not is_inexact(a):
            return value
        return choose(missing == length if skips_nan else missing > 0, like(value, np.nan), value)

    def summaries(select: Any, source: Any) -> Any:
        return tabulate(shape + outer, lambda *at: summary(select, source, at))

    if not at_least(length, 1):
        values = tabulate(shape + outer, lambda *_: core.cast(np.nan, dtype))
    elif at_least(core.count(shape), MOST_SELECTED + 1):
        values = summaries(None, np.sort(lanes))
    elif length <= ordering.SHORT_RUN:
        values = summaries(ordering.select_by_counting, lanes)
    else:
        values = summaries(ordering.quickselect, lanes)
    if flag(keepdims, "keepdims") and reduced:
        return np.expand_dims(values, [len(shape) + k for k in reduced])
    return values


def _median(a: Any, axis: Any, keepdims: Any, skips_nan: Any) -> Any:
    require_real(a, "median")
    dtype = inexact_type(a)

    def middle(count: Any, neighbours: Any) -> Any:
        low, high = [core.cast(value, dtype) for value in neighbours((count - 1) >> 1)]
        return choose(count & 1 == 1, low, (low + high) / 2)

    return _summarise(np.asarray(a), axis, keepdims, skips_nan, (), dtype, middle)


# `overwrite_input` only allows NumPy to leave the input in any order, and so needs nothing here.


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, False), out)


@implements(np.nanmedian)
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return deliver(_median(a, axis, keepdims, True), out)


@known
def _quantile_type(source: Any, fraction: Any, rank: Any, method: Any) -> Any:
    """NumPy's rules for this have changed between versions, so it is asked. Python's numbers come as their class."""
    sample = fraction(0) if isinstance(fraction, type) else np.zeros((1,) * rank, fraction)
    return np.quantile(np.zeros(2, source), sample, method=method).dtype


@known
def _plotting_position(method: Any) -> Any:
    """Hyndman and Fan's alpha and beta."""
    return {
        "interpolated_inverted_cdf": (0, 1),
        "hazen": (0.5, 0.5),
        "weibull": (0, 0),
        "median_unbiased": (1 / 3, 1 / 3),
        "normal_unbiased": (3 / 8, 3 / 8),
    }.get(method)


def _position(count: Any, q: Any, method: Any) -> Any:
    """The rank, which may lie between two elements or beyond the ends."""
    n = like(q, count)
    if _plotting_position(method) is not None:
        alpha, beta = _plotting_position(method)
        return np.add(n * q, np.add(alpha, q * (1 - alpha - beta))) - 1
    if method == "inverted_cdf":
        return np.ceil(np.subtract(n * q, 1))
    if method == "closest_observation":
        return np.rint(n * q) - 1
    if method == "averaged_inverted_cdf":
        exact = np.subtract(n * q, 1)
        return choose(exact == np.floor(exact), exact + 0.5, np.ceil(exact))
    exact = (n - 1) * q
    if method == "midpoint":
        return (np.floor(exact) + np.ceil(exact)) / 2
    return (
        exact
        if method == "linear"
        else {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}[method](exact)
    )


def _quantile(a: Any, q: Any, axis: Any, method: Any, keepdims: Any, skips_nan: Any) -> Any:
    a, fractions = np.asarray(a), np.asarray(q, inexact_type(q))
    kind = type(q) if type(q) in (int, float) else core.dtype_of(q)
    dtype = _quantile_type(a.dtype, kind, fractions.ndim, method)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in the range [0, 100]")
    if not skips_nan and not at_least(core.count(core.pick(a.shape, reduced_axes(a, axis))), 1):
        raise IndexError("there is no quantile of an empty axis")
    is_discrete = method in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")

    def estimate(count: Any, neighbours: Any, *at: Any) -> Any:
        position = np.clip(_position(count, core.element(fractions, at), method), 0, None)
        rank = np.minimum(core.cast(position, np.int64), count - 1)
        low, high = neighbours(rank)
        if is_discrete or dtype.kind != "f":
            return low
        share, gap = position - like(position, rank), core.cast(high - low, dtype)
        rising = np.add(core.cast(low, dtype), gap * core.cast(share, dtype))
        return choose(
            share < 0.5, rising, np.subtract(core.cast(high, dtype), gap * core.cast(1 - share, dtype))
        )

    return _summarise(a, axis, keepdims, skips_nan, fractions.shape, dtype, estimate)


def _register(function: Any, is_percent: bool, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Any:
        return deliver(
            _quantile(a, operand(q) / 100 if is_percent else q, axis, method, keepdims, skips_nan), out
        )


_register(np.quantile, is_percent=False, skips_nan=False)
_register(np.percentile, is_percent=True, skips_nan=False)
_register(np.nanquantile, is_percent=False, skips_nan=True)
_register(np.nanpercentile, is_percent=True, skips_nan=True)
