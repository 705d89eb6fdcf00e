"""The methods of NumPy's `Generator`. Each makes the draws that NumPy makes, in the same order.

A location and a scale are applied here and not in C, so that a draw can be differentiated by them. Each product
has a statement of its own, since fusing it with the sum would change the last bit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import Generator, method
from volte.library import core
from volte.library.generators import draw

_UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
_LARGEST_POISSON_RATE = 2**63 - 1 - 10 * (2**63 - 1) ** 0.5


def _each(size: Any, dtype: Any, one: Any, *parameters: Any) -> Any:
    """`one(*parameters)` for each element in C order. With no size and no arrays, that is one Python number."""
    shapes = [np.shape(parameter) for parameter in parameters]
    if size is None and all(len(shape) == 0 for shape in shapes):
        return one(*[parameter[()] for parameter in parameters]).item()
    result = np.empty(np.broadcast_shapes(*shapes) if size is None else size, dtype)
    spread = [np.broadcast_to(parameter, result.shape).flatten() for parameter in parameters]
    flat = result.reshape(result.size)
    for k in range(len(flat)):
        flat[k] = one(*[values[k] for values in spread])
    return result


def _floats(value: Any) -> Any:
    return np.asarray(value, np.float64)


def _not_negative(value: Any, message: str) -> Any:
    values = _floats(value)
    if np.any(np.signbit(values) & ~np.isnan(values)):
        raise ValueError(message)
    return values


def _positive(value: Any, message: str) -> Any:
    if np.any(_floats(value) <= 0):
        raise ValueError(message)
    return _floats(value)


def _standard(generator: Any, name: str, size: Any, dtype: Any, out: Any) -> Any:
    if np.dtype(dtype) != np.float64 and np.dtype(dtype) != np.float32:
        raise TypeError("the dtype must be float64 or float32")
    suffix = "" if np.dtype(dtype) == np.float64 else "_f"
    if out is None and size is None:
        return draw(generator, name + suffix, dtype).item()
    result = np.empty(size, dtype) if out is None else out
    if result.dtype != np.dtype(dtype):
        raise TypeError("the output array has the wrong dtype")
    if size is not None and core.new_shape(size) != result.shape:
        raise ValueError("size must match out.shape when used together")
    draw(generator, name + "_fill" + suffix, None, np.int64(result.size), result)
    return result


@method(Generator, "random")
def random(generator: Any, /, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    return _standard(generator, "standard_uniform", size, dtype, out)


@method(Generator, "standard_normal")
def standard_normal(generator: Any, /, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    return _standard(generator, "standard_normal", size, dtype, out)


@method(Generator, "standard_exponential")
def standard_exponential(
    generator: Any, /, size: Any = None, dtype: Any = np.float64, *, out: Any = None
) -> Any:
    return _standard(generator, "standard_exponential", size, dtype, out)


def _affine(generator: Any, name: str, size: Any, location: Any, scale: Any) -> Any:
    if size is None and location.ndim == 0 and scale.ndim == 0:
        spread = scale[()] * draw(generator, name, np.float64)
        return float(location[()] + spread)
    shape = np.broadcast_shapes(location.shape, scale.shape) if size is None else core.new_shape(size)
    locations, scales = np.broadcast_to(location, shape), np.broadcast_to(scale, shape)
    spread = scales * _standard(generator, name, shape, np.float64, None)
    return np.asarray(locations + spread, order="C")


@method(Generator, "normal")
def normal(generator: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _affine(generator, "standard_normal", size, _floats(loc), _not_negative(scale, "scale < 0"))


@method(Generator, "lognormal")
def lognormal(generator: Any, /, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    exponent = _affine(generator, "standard_normal", size, _floats(mean), _not_negative(sigma, "sigma < 0"))
    return np.asarray(np.exp(exponent)) if core.is_array(exponent) else float(np.exp(exponent))


@method(Generator, "uniform")
def uniform(generator: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = _floats(high) - _floats(low)
    if not np.all(np.isfinite(width)):
        raise OverflowError("high - low range exceeds valid bounds")
    return _affine(generator, "standard_uniform", size, _floats(low), _not_negative(width, "high - low < 0"))


@method(Generator, "exponential")
def exponential(generator: Any, /, scale: Any = 1.0, size: Any = None) -> Any:
    return _affine(generator, "standard_exponential", size, _floats(-0.0), _not_negative(scale, "scale < 0"))


def _from_c(generator: Any, name: str, size: Any, dtype: Any, *parameters: Any) -> Any:
    return _each(size, dtype, lambda *numbers: draw(generator, name, dtype, *numbers), *parameters)


@method(Generator, "gamma")
def gamma(generator: Any, /, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    checked = _not_negative(shape, "shape < 0"), _not_negative(scale, "scale < 0")
    return _from_c(generator, "gamma", size, np.float64, *checked)


@method(Generator, "beta")
def beta(generator: Any, /, a: Any, b: Any, size: Any = None) -> Any:
    return _from_c(generator, "beta", size, np.float64, _positive(a, "a <= 0"), _positive(b, "b <= 0"))


@method(Generator, "chisquare")
def chisquare(generator: Any, /, df: Any, size: Any = None) -> Any:
    return _from_c(generator, "chisquare", size, np.float64, _positive(df, "df <= 0"))


@method(Generator, "standard_t")
def standard_t(generator: Any, /, df: Any, size: Any = None) -> Any:
    return _from_c(generator, "standard_t", size, np.float64, _positive(df, "df <= 0"))


@method(Generator, "laplace")
def laplace(generator: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _from_c(generator, "laplace", size, np.float64, _floats(loc), _not_negative(scale, "scale < 0"))


@method(Generator, "poisson")
def poisson(generator: Any, /, lam: Any = 1.0, size: Any = None) -> Any:
    rate = _floats(lam)
    if not np.all((rate >= 0) & (rate <= _LARGEST_POISSON_RATE)):
        raise ValueError("lam < 0, lam is NaN, or lam is too large")
    return _from_c(generator, "poisson", size, np.int64, rate)


@method(Generator, "binomial")
def binomial(generator: Any, /, n: Any, p: Any, size: Any = None) -> Any:
    if core.dtype_of(n).kind not in "biu":
        core.refuse("the number of trials must be an integer here", "convert it with `int` or `astype`")
    trials, chance = np.asarray(n, np.int64), _floats(p)
    if not np.all((chance >= 0) & (chance <= 1)) or np.any(trials < 0):
        raise ValueError("n < 0, p < 0, p > 1 or p is NaN")
    # Room for `binomial_t`, in which C keeps what it has worked out from the parameters.
    memory = np.zeros(32)
    return _each(
        size, np.int64, lambda *both: draw(generator, "binomial", np.int64, *both, memory), chance, trials
    )


def _up_to(generator: Any, last: Any) -> Any:
    """From 0 to `last`, inclusive."""
    zero = np.uint64(0)
    return core.cast(
        draw(generator, "bounded_uint64", np.uint64, zero, core.cast(last, np.uint64), zero, np.False_),
        np.int64,
    )


def _bounds(low: Any, high: Any, dtype: Any, endpoint: Any) -> Any:
    """The offset and the range, as the C functions take them."""
    if high < low or (high == low and not endpoint):
        raise ValueError("low > high" if core.static(endpoint, "`endpoint`") else "low >= high")
    last = high if core.static(endpoint, "`endpoint`") else high - 1
    least, most = (0, 1) if dtype == np.bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if low < least or last > most:
        raise ValueError("low or high is out of bounds for the dtype")
    unsigned = _UNSIGNED[dtype.itemsize.bit_length() - 1]
    first, final = (
        core.cast(core.convert(low, dtype), unsigned),
        core.cast(core.convert(last, dtype), unsigned),
    )
    return first, final - first


@method(Generator, "integers")
def integers(
    generator: Any,
    /,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    kind = np.dtype(dtype)
    if kind.kind not in "biu":
        raise TypeError("unsupported dtype for integers")
    name = "bounded_bool_fill" if kind == np.bool else f"bounded_uint{8 * kind.itemsize}_fill"
    low, high = (0, low) if high is None else (low, high)

    def fill(result: Any, first: Any, second: Any) -> Any:
        if result.size != 0:
            bounds = _bounds(int(first), int(second), kind, endpoint)
            draw(generator, name, None, *bounds, np.int64(result.size), np.False_, result)
        return result

    if any(core.is_sequence(bound) or (core.is_array(bound) and bound.ndim > 0) for bound in (low, high)):
        if kind.itemsize < 4:
            core.refuse(
                "arrays of bounds need a dtype of 32 or 64 bits here", "draw int64, and convert the result"
            )
        return _each(
            size, kind, lambda *pair: fill(np.empty((), kind), *pair)[()], np.asarray(low), np.asarray(high)
        )
    if size is not None:
        return fill(np.empty(size, kind), low, high)
    single = fill(np.empty((), kind), low, high)[()]
    return single.item() if dtype is int or dtype is bool else single


def _swap(items: Any, i: Any, j: Any) -> None:
    if core.is_array(items) and items.ndim > 1:
        items[i], items[j] = items[j].copy(), items[i].copy()
    else:
        items[i], items[j] = items[j], items[i]


@method(Generator, "shuffle")
def shuffle(generator: Any, /, x: Any, axis: Any = 0) -> None:
    if not core.is_array(x) and core.static(axis, "`axis`") != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    items = np.swapaxes(x, 0, axis) if core.is_array(x) else x
    count = 0 if core.is_array(x) and x.size == 0 else len(items)
    for i in range(count - 1, 0, -1):
        _swap(items, i, core.cast(draw(generator, "interval", np.uint64, core.cast(i, np.uint64)), np.int64))


@method(Generator, "permutation")
def permutation(generator: Any, /, x: Any, axis: Any = 0) -> Any:
    is_count = isinstance(x, int | np.integer)
    order = np.arange(x if is_count else np.shape(x)[core.axis(axis, np.ndim(x))])
    shuffle(generator, order)
    return order if is_count else np.take(x, order, axis)


def _weighted(generator: Any, weights: Any, shape: Any) -> Any:
    totals = np.cumsum(weights)
    return np.searchsorted(totals / totals[-1], random(generator, shape), side="right")


def _distinct_weighted(generator: Any, weights: Any, count: Any) -> Any:
    if np.count_nonzero(weights > 0) < count:
        raise ValueError("Fewer non-zero entries in p than size")
    left, found, done = weights.copy(), np.empty(count, np.int64), 0
    while done < count:
        for pick in _weighted(generator, left, count - done):
            if left[pick] != 0:
                left[pick], found[done], done = 0, pick, done + 1
    return found


def _shuffle_tail(generator: Any, items: Any, first: Any) -> None:
    for i in range(len(items) - 1, first - 1, -1):
        _swap(items, i, _up_to(generator, i))


def _distinct(generator: Any, population: Any, count: Any, shuffled: Any) -> Any:
    if population > 10_000 and count > population // (50 if shuffled else 20):
        everything = np.arange(population)
        _shuffle_tail(generator, everything, max(population - count, 1))
        return everything[population - count :].copy()
    # Floyd's algorithm, with an open hash table of what has been taken.
    found, table = np.empty(count, np.int64), np.full(2 * count + 1, -1)
    for k in range(count):
        found[k] = _up_to(generator, population - count + k)
        if table[_place(table, found[k])] >= 0:
            found[k] = population - count + k
        table[_place(table, found[k])] = found[k]
    if shuffled:
        _shuffle_tail(generator, found, 1)
    return found


def _place(table: Any, key: Any) -> Any:
    place = key * np.int64(2654435761) % len(table)
    while table[place] >= 0 and table[place] != key:
        place = (place + 1) % len(table)
    return place


def _probabilities(p: Any, population: Any) -> Any:
    weights = _floats(p)
    if weights.ndim != 1:
        raise ValueError("p must be 1-dimensional")
    core.same_size(len(weights), population, "a and p must have same size")
    precision = np.finfo(p.dtype if core.is_array(p) and p.dtype.kind == "f" else np.float64).eps
    if np.any(weights < 0) or not abs(np.sum(weights) - 1) <= np.sqrt(precision):
        raise ValueError("Probabilities must be non-negative, and sum to 1")
    return weights


@method(Generator, "choice")
def choice(
    generator: Any,
    /,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    if np.ndim(a) == 0 and core.dtype_of(a).kind not in "biu":
        raise ValueError("a must be a sequence or an integer")
    population = int(a) if np.ndim(a) == 0 else np.shape(a)[axis]
    shape = () if size is None else core.new_shape(size)
    count = core.count(shape)
    if population <= 0 and count != 0:
        raise ValueError("a cannot be empty unless no samples are taken")
    weights = None if p is None else _probabilities(p, population)
    if replace:
        flat = (
            integers(generator, population, size=count) if p is None else _weighted(generator, weights, count)
        )
    elif count > population:
        raise ValueError("Cannot take a larger sample than population when replace is False")
    elif p is None:
        flat = _distinct(generator, population, count, shuffle)
    else:
        flat = _distinct_weighted(generator, weights, count)
    picks = int(flat[0]) if size is None else flat.reshape(shape)
    return picks if np.ndim(a) == 0 else np.take(a, picks, axis)
