"""Sums, products and extremes over axes, their running forms, and the methods of ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core, inverting
from volte.library.common import (
    along,
    at_least,
    choose,
    deliver,
    each,
    flag,
    integer_array,
    is_nan,
    known,
    tabulate,
    unwrapped,
)
from volte.library.layout import flattened, keeping
from volte.library.pairwise import ordered_sum


def _over_box(shape: Any, reduced: Any, item: Any, summarise: Any) -> Any:
    """One value for each position on the other axes: `summarise(shape, item)`, of the box of reduced axes."""
    inner, outer = core.pick(shape, reduced), core.pick(shape, core.others(reduced, len(shape)))
    return tabulate(
        outer, lambda *kept: summarise(inner, lambda *at: item(*core.interleave(kept, at, reduced)))
    )


def over_axes(a: Any, axis: Any, keepdims: Any, summarise: Any) -> Any:
    """The same for the elements of an array, with NumPy's `axis` and `keepdims`."""
    reduced = reduced_axes(a, axis)
    return keeping(_over_box(a.shape, reduced, lambda *at: core.element(a, at), summarise), reduced, keepdims)


@known
def _sorted(axes: Any) -> Any:
    return tuple(sorted(axes))


def reduced_axes(a: Any, axis: Any) -> Any:
    if a.ndim == 0 and axis is not None and not core.is_sequence(axis):
        core.axis(axis, 1)
        return ()
    return _sorted(core.axes(axis, a.ndim))


def require_elements(a: Any, axes: Any, name: Any) -> None:
    for size in core.pick(a.shape, axes):
        if not at_least(size, 1):
            raise ValueError(f"zero-size array to reduction operation {name} which has no identity")


@known
def _reduction_type(ufunc: Any, source: Any, dtype: Any) -> Any:
    # Dropping an imaginary part is NumPy's to warn about, not the compiler's.
    sample = np.ones(1, source if dtype is None else dtype)
    return ufunc.reduce(sample, dtype=dtype).dtype


@known
def _operator(ufunc: Any) -> Any:
    """The IR's reduction that does what the ufunc does, if there is one."""
    name = ufunc.__name__.replace("logical_", "bitwise_")
    is_native = getattr(np, ufunc.__name__, None) is ufunc
    return name if is_native and name in core.REDUCTIONS else None


@known
def _identity(ufunc: Any, dtype: Any) -> Any:
    return None if ufunc.identity is None else np.array(ufunc.identity).astype(dtype)[()]


@known
def _require_reorderable(ufunc: Any, dtype: Any) -> None:
    ufunc.reduce(np.ones((1, 1), dtype), axis=None)


@known
def _last_axes(reduced: Any, single: Any) -> Any:
    """How many of the reduced axes come after every kept axis that is longer than one."""
    last = max(
        (axis for axis, is_single in enumerate(single) if axis not in reduced and not is_single), default=-1
    )
    return sum(axis > last for axis in reduced)


@method(np.ufunc, "reduce")
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    a = np.asarray(array)
    reduced, dtype = reduced_axes(a, axis), _reduction_type(ufunc, a.dtype, dtype)
    operator, identity = _operator(ufunc), _identity(ufunc, dtype)
    start = identity if initial is None else core.convert(unwrapped(initial), dtype)
    mask = None if where is None else np.broadcast_to(np.asarray(where).astype(bool, casting="safe"), a.shape)
    if start is None and mask is not None:
        raise ValueError(f"reduction operation '{ufunc.__name__}' needs 'initial' to use a where mask")
    if start is None:
        require_elements(a, reduced, ufunc.__name__)
    if operator is None:
        return deliver(keeping(_in_turn(ufunc, a, reduced, dtype, start, mask), reduced, keepdims), out)

    def item(*at: Any) -> Any:
        value = core.cast(core.element(a, at), dtype)
        if mask is None:
            return value
        return choose(core.element(mask, at), value, start if identity is None else identity)

    def summarise(shape: Any, term: Any) -> Any:
        if paired is not None:
            total = ordered_sum(shape, term, paired, dtype)
        else:
            total = core.fold(operator, shape, term) if shape else term()
        return total if initial is None else ufunc(start, total)

    paired = None
    if operator == "add" and dtype.kind in "fc" and core.is_exact() and not core.is_transformed():
        paired = _last_axes(reduced, tuple([core.holds(1 - size) for size in a.shape]))
        a, mask = np.array(a), None if mask is None else np.array(mask)
    return deliver(keeping(_over_box(a.shape, reduced, item, summarise), reduced, keepdims), out)


def _in_turn(ufunc: Any, a: Any, reduced: Any, dtype: Any, start: Any, mask: Any) -> Any:
    """A reduction by any ufunc, from the first element to the last."""
    if len(reduced) > 1:
        _require_reorderable(ufunc, dtype)
    values, wanted = a.astype(dtype), None if mask is None else np.array(mask)

    def summarise(shape: Any, item: Any) -> Any:
        total = item(*(0,) * len(shape))[0] if start is None else start

        def combine(*at: Any) -> None:
            nonlocal total
            value, counts = item(*at)
            if counts and (start is not None or sum(at) > 0):
                total = core.cast(ufunc(total, value), dtype)

        each(shape, combine)
        return total

    return _over_box(
        a.shape,
        reduced,
        lambda *at: (core.element(values, at), mask is None or core.element(wanted, at)),
        summarise,
    )


@implements(np.sum)
@method(np.ndarray, "sum")
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    return reduce(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod)
@method(np.ndarray, "prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    return reduce(np.multiply, a, axis, dtype, out, keepdims, initial, where)


@implements(np.max, np.amax)
@method(np.ndarray, "max")
def max_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = None
) -> Any:
    return reduce(np.maximum, a, axis, None, out, keepdims, initial, where)


@implements(np.min, np.amin)
@method(np.ndarray, "min")
def min_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = None
) -> Any:
    return reduce(np.minimum, a, axis, None, out, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(max_(a, axis, keepdims=keepdims), min_(a, axis, keepdims=keepdims), out=out)


@implements(np.any)
@method(np.ndarray, "any")
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = None) -> Any:
    return reduce(np.logical_or, a, axis, None, out, keepdims, None, where)


@implements(np.all)
@method(np.ndarray, "all")
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = None) -> Any:
    return reduce(np.logical_and, a, axis, None, out, keepdims, None, where)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(np.asarray(a, bool), axis, keepdims=keepdims)


def _first_extreme(operator: Any, a: Any, axis: Any, out: Any, keepdims: Any) -> Any:
    """Two reductions, which both vectorise: the extreme, and then the first place that holds it or a NaN."""
    values, position = flattened(a, axis)
    require_elements(values, (position,), operator)

    def first(shape: Any, item: Any) -> Any:
        best = core.fold(operator, shape, item)
        return core.fold(
            "minimum", shape, lambda i: choose((item(i) == best) | is_nan(item(i)), i, shape[0] - 1)
        )

    places = over_axes(values, position, False, first)
    places = core.ordered_like(places) if core.is_array(places) else places
    return deliver(keeping(places, reduced_axes(np.asarray(a), axis), keepdims), out)


@implements(np.argmax)
@method(np.ndarray, "argmax")
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return _first_extreme("maximum", a, axis, out, keepdims)


@implements(np.argmin)
@method(np.ndarray, "argmin")
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return _first_extreme("minimum", a, axis, out, keepdims)


# Running reductions


@method(np.ufunc, "accumulate")
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = np.asarray(array)
    if a.ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    axis, dtype = core.axis(axis, a.ndim), _reduction_type(ufunc, a.dtype, dtype)
    if inverting.is_inverted() and ufunc in (np.add, np.multiply, np.bitwise_xor):
        # With the running total apart from the results, an inverse sees that it has both ends of every step.
        values, totals = np.moveaxis(np.asarray(a, dtype), axis, 0), np.empty_like(a, dtype)
        lines, total = np.moveaxis(totals, axis, 0), np.full(values.shape[1:], ufunc.identity, dtype)[()]
        for i in range(len(lines)):
            lines[i] = total = ufunc(total, values[i])
        return deliver(totals, out)
    if axis < a.ndim - 1 or core.is_transformed():
        # Whole rows are combined at once. Doing that in place costs a copy, but gives steps that invert.
        values = np.moveaxis(np.asarray(a, dtype), axis, 0)
        totals = a.astype(dtype) if core.is_transformed() else np.empty_like(a, dtype)
        lines = np.moveaxis(totals, axis, 0)
        if core.is_transformed():
            values = lines
        elif at_least(len(lines), 1):
            lines[0] = values[0]
        for i in range(1, len(lines)):
            lines[i] = ufunc(lines[i - 1], values[i])
        return deliver(totals, out)
    totals = np.empty_like(a, dtype)

    def run(*lane: Any) -> None:
        total = core.cast(core.element(a, (*lane, 0)), dtype)
        core.write(totals, (*lane, 0), total)
        for i in range(1, a.shape[-1]):
            total = core.cast(ufunc(total, core.cast(core.element(a, (*lane, i)), dtype)), dtype)
            core.write(totals, (*lane, i), total)

    if at_least(a.shape[-1], 1):
        each(a.shape[:-1], run)
    return deliver(totals, out)


@implements(np.cumsum)
@method(np.ndarray, "cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a, axis = flattened(a, axis)
    return accumulate(np.add, a, axis, dtype, out)


@implements(np.cumprod)
@method(np.ndarray, "cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a, axis = flattened(a, axis)
    return accumulate(np.multiply, a, axis, dtype, out)


def _cumulative(ufunc: Any, x: Any, axis: Any, dtype: Any, out: Any, include_initial: Any) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("For arrays which have more than one dimension `axis` argument is required.")
    x, axis = flattened(x, axis)
    totals = accumulate(ufunc, x, axis, dtype)
    if flag(include_initial, "include_initial"):
        first = np.full(core.replaced(x.shape, axis, 1), ufunc.identity, totals.dtype)
        totals = np.concatenate((first, totals), axis)
    return deliver(totals, out)


if hasattr(np, "cumulative_sum"):

    @implements(np.cumulative_sum)
    def cumulative_sum(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
    ) -> Any:
        return _cumulative(np.add, x, axis, dtype, out, include_initial)

    @implements(np.cumulative_prod)
    def cumulative_prod(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
    ) -> Any:
        return _cumulative(np.multiply, x, axis, dtype, out, include_initial)


# The other methods of ufuncs


@method(np.ufunc, "reduceat")
def reduceat(ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a, starts = np.asarray(array), integer_array(indices)
    axis, dtype = core.axis(axis, a.ndim), _reduction_type(ufunc, a.dtype, dtype)
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must have one axis")
    if np.any((starts < 0) | (starts >= a.shape[axis])):
        raise IndexError(f"an index is out of bounds in {ufunc.__name__}.reduceat")
    ends = np.append(starts, a.shape[axis])[1:]
    totals = np.empty(core.replaced(a.shape, axis, len(starts)), dtype)
    for k in range(len(starts)):
        segment = core.window(a, axis, starts[k], max(core.index(ends[k] - starts[k]), 1))
        totals[along(axis, k)] = _reduce_segment(ufunc, segment, axis, dtype)
    return deliver(totals, out)


def _reduce_segment(ufunc: Any, segment: Any, axis: Any, dtype: Any) -> Any:
    if _operator(ufunc) is None:
        return _in_turn(ufunc, segment, (axis,), dtype, None, None)
    return reduce(ufunc, segment, axis, dtype)


@method(np.ufunc, "outer")
def outer(ufunc: Any, A: Any, B: Any, /, **kwargs: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    return ufunc(np.asarray(A)[(..., *(None,) * np.ndim(B))], np.asarray(B), **kwargs)


@method(np.ufunc, "at")
def at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if not core.is_array(a):
        raise TypeError("first operand must be array")
    if (b is None) != (ufunc.nin == 1):
        raise ValueError("the number of operands does not match the ufunc")
    operator = _operator(np.add if ufunc is np.subtract and a.dtype.kind != "b" else ufunc)
    if (
        operator is not None
        and not ufunc.__name__.startswith("logical")
        and _combines_in(a.dtype, operator, b)
    ):
        values = np.asarray(b).astype(a.dtype)
        core.combine_at(operator, a, indices, -values if ufunc is np.subtract else values)
        return
    # One element after another, each converted back to the array's type.
    places = [np.broadcast_to(grid, a.shape)[indices] for grid in np.indices(a.shape, sparse=True)]
    shape = np.shape(places[0]) if places else ()
    operands = [] if b is None else [np.broadcast_to(np.array(b), shape)]

    def update(*point: Any) -> None:
        place = [core.element(positions, point) for positions in places]
        value = ufunc(core.element(a, place), *[core.element(values, point) for values in operands])
        core.write(a, place, core.cast(value, a.dtype))

    each(shape, update)


def _combines_in(dtype: Any, operator: Any, values: Any) -> Any:
    """Whether converting the values first gives what NumPy gets by converting each result."""
    given = core.dtype_of(values)
    if (operator.startswith("bitwise") and dtype.kind == "f") or (dtype.kind == "c" and operator != "add"):
        return False
    wraps = (
        dtype.kind in "iu"
        and np.result_type(dtype, given).kind in "iu"
        and operator not in ("minimum", "maximum")
    )
    is_constant = type(values) in (int, float) and dtype.kind in "fc" and not core.is_exact()
    return np.can_cast(given, dtype) or wraps or is_constant
