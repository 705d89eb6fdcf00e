"""Counting into bins. Each count is one scatter that adds; what falls in no bin goes to a spare cell."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import (
    at_least,
    choose,
    flag,
    integer_array,
    one_if,
    require_real,
    same_shape,
)
from volte.library.sorting import searcher


def _count(length: Any, size: Any, bin_of: Any, weights: Any, dtype: Any) -> Any:
    counts = np.zeros(size, dtype)

    def entry(i: Any) -> Any:
        return (bin_of(i),), core.cast(1 if weights is None else core.element(weights, (i,)), dtype)

    core.scatter(counts, (length,), entry, "add")
    return counts


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = integer_array(x)
    if bins.ndim != 1:
        raise ValueError("bincount needs an array with one axis")
    if bins.min(initial=0) < 0 or core.index(minlength) < 0:
        raise ValueError(
            "'list' argument must have no negative elements, and 'minlength' must not be negative"
        )
    if weights is not None:
        weights = np.asarray(weights).astype(float, casting="safe", copy=False)
        same_shape(weights.shape, bins.shape, "The weights and list don't have the same length.")
    size = max(int(bins.max(initial=-1)) + 1, core.index(minlength))
    return _count(
        len(bins), size, lambda i: core.element(bins, (i,)), weights, np.intp if weights is None else float
    )


def _outer_edges(values: Any, range: Any) -> Any:
    if range is not None:
        first, last = range
        if first > last:
            raise ValueError("max must be larger than min in range parameter.")
    elif at_least(len(values), 1):
        first, last = values.min(), values.max()
    else:
        first, last = 0, 1
    if not (np.isfinite(first) and np.isfinite(last)):
        raise ValueError(f"the range of [{first}, {last}] is not finite")
    margin = 0.5 if first == last else 0.0
    return first - margin, last + margin


def _width_by_rule(x: Any, rule: Any) -> Any:
    spread = np.float64(x.max()) - x.min()
    if rule == "auto":
        return min(max(_width_by_rule(x, "fd"), _width_by_rule(x, "sqrt") / 2), _width_by_rule(x, "sturges"))
    if rule == "fd":
        return 2.0 * (np.percentile(x, 75) - np.percentile(x, 25)) * x.size ** (-1.0 / 3.0)
    if rule == "scott":
        return (24.0 * np.pi**0.5 / x.size) ** (1.0 / 3.0) * np.std(x)
    if rule not in ("sqrt", "sturges", "rice"):
        core.refuse(
            f"choosing the bins by the rule {rule!r} is not supported", "give their number or their edges"
        )
    counts = {"sqrt": np.sqrt(x.size), "sturges": np.log2(x.size) + 1.0, "rice": 2.0 * x.size ** (1.0 / 3)}
    return spread / counts[rule]


def _count_by_rule(values: Any, rule: Any, range: Any) -> Any:
    first, last = _outer_edges(values, range)
    x = values if range is None else values[(values >= first) & (values <= last)]
    width = _width_by_rule(x, rule) if len(x) else 0.0
    if width == 0:
        return 1
    return int(np.ceil((last - first) / (max(width, 1) if x.dtype.kind in "iu" else width)))


def _edges(values: Any, bins: Any, range: Any, dtype: Any = None) -> Any:
    """The edges of a number of equal bins, in `dtype` if there is one; or those that are given."""
    require_real(values, "histogram")
    if isinstance(bins, str):
        bins = _count_by_rule(values, bins, range)
    if np.ndim(bins) == 0:
        if core.index(bins) < 1:
            raise ValueError("`bins` must be positive, when an integer")
        first, last = _outer_edges(values, range)
        dtype = None if dtype is None else np.result_type(first, last, dtype)
        return np.linspace(first, last, core.index(bins) + 1, dtype=dtype)
    edges = np.asarray(bins)
    if edges.ndim != 1 or len(edges) == 0 or np.any(edges[:-1] > edges[1:]):
        raise ValueError("`bins` must have one axis and increase monotonically, when an array")
    return edges


def _flat_values(a: Any) -> Any:
    return np.ravel(a).astype(np.uint8) if core.dtype_of(a).kind == "b" else np.ravel(a)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    values = _flat_values(a)
    edges = _edges(values, bins, range, values.dtype)
    if np.ndim(bins) == 0 and np.any(edges[:-1] >= edges[1:]):
        raise ValueError("Too many bins for data range. Cannot create finite-sized bins.")
    return edges


def _by_search(edges: Any, source: Any) -> Any:
    """The function from a value to its bin, if it has one. The last bin includes its right edge."""
    dtype, count = np.result_type(edges, source), len(edges) - 1
    search = searcher(np.asarray(edges, dtype), "right")
    return lambda value: np.minimum(search(core.cast(value, dtype)), count) - 1


def _by_scaling(edges: Any, source: Any) -> Any:
    """The same for equal bins: a guess, which rounding may leave one bin off."""
    count, origin = len(edges) - 1, np.float64(edges[0])
    width = np.float64(edges[-1]) - origin

    def locate(value: Any) -> Any:
        scaled = (np.float64(value) - origin) / width * count
        guess = core.cast(choose(scaled > 0, np.minimum(scaled, count - 1), 0.0), np.int64)
        is_high, is_low = value < core.element(edges, (guess,)), value >= core.element(edges, (guess + 1,))
        return np.minimum(guess - one_if(is_high) + one_if(is_low), count - 1)

    return locate


def _binned(columns: Any, all_edges: Any, finder: Any, weights: Any, dtype: Any) -> Any:
    shape = core.new_shape([len(edges) - 1 for edges in all_edges])
    finders = [finder(edges, values.dtype) for edges, values in zip(all_edges, columns, strict=True)]
    ends, (size,) = [(edges[0], edges[-1]) for edges in all_edges], core.new_shape(math.prod(shape))

    def bin_of(i: Any) -> Any:
        place, is_inside = np.int64(0), size > 0
        for values, (first, last), find, count in zip(columns, ends, finders, shape, strict=True):
            value = core.element(values, (i,))
            place, is_inside = place * count + find(value), is_inside & (first <= value) & (value <= last)
        return choose(is_inside, place, size)

    return _count(len(columns[0]), size + 1, bin_of, weights, dtype)[:size].reshape(shape)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values, edges = _flat_values(a), histogram_bin_edges(a, bins, range)
    if weights is not None:
        same_shape(np.shape(weights), np.shape(a), "weights should have the same shape as a.")
        weights = np.ravel(weights)
    dtype = np.dtype(np.intp) if weights is None else weights.dtype
    wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
    finder = _by_search if np.ndim(bins) else _by_scaling
    counts = _binned((values,), (edges,), finder, weights, wide).astype(dtype, copy=False)
    if flag(density, "density"):
        return counts / np.diff(edges).astype(float) / counts.sum(), edges
    return counts, edges


def _histogram_of_columns(columns: Any, bins: Any, ranges: Any, density: Any, weights: Any) -> Any:
    rank = len(columns)
    bins = (bins,) * rank if np.isscalar(bins) else tuple(bins)
    ranges = (None,) * rank if ranges is None else tuple(ranges)
    if len(bins) != rank or len(ranges) != rank:
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    if weights is not None:
        weights = np.asarray(weights)
        same_shape(weights.shape, columns[0].shape, "The weights and list don't have the same length.")
    all_edges = [_edges(*parts) for parts in zip(columns, bins, ranges, strict=True)]
    counts = _binned(columns, all_edges, _by_search, weights, np.float64)
    if flag(density, "density"):
        total = counts.sum()
        for widths in np.ix_(*[np.diff(edges) for edges in all_edges]):
            counts = counts / widths
        counts = counts / total
    return counts, all_edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    rows = sample.T if core.is_array(sample) and sample.ndim == 2 else np.atleast_2d(sample)
    return _histogram_of_columns(_rows_of(rows), bins, range, density, weights)


def _rows_of(matrix: Any) -> Any:
    return [matrix[k] for k in range(core.static(len(matrix), "the number of dimensions of a histogram"))]


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    same_shape(np.shape(x), (len(y),), "x and y must have the same length.")
    if not np.isscalar(bins) and at_least(len(bins), 3):
        bins = (bins, bins)
    dtype = np.result_type(np.asarray(x), np.asarray(y))
    counts, edges = _histogram_of_columns(
        [np.asarray(x, dtype), np.asarray(y, dtype)], bins, range, density, weights
    )
    return counts, edges[0], edges[1]
