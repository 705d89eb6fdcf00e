"""Small helpers that the library's modules share."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend import control, numbers, registry
from volte.frontend.context import Context
from volte.frontend.registry import Implementation
from volte.frontend.values import Value, number
from volte.ir.index import ZERO, Index
from volte.ir.types import Operand
from volte.ir.values import TRUE
from volte.library import core


def known(function: Implementation) -> Implementation:
    """Marks plain Python that runs while compiling. All of its arguments must be known then."""
    registry.PURE.add(function)
    return function


# Numbers


def choose(condition: Any, first: Any, second: Any) -> Any:
    """One of two numbers of one type, without a branch."""
    return core.apply("select", condition, first, second)


def either(condition: Any, first: Any, second: Any) -> Any:
    """As `choose`, for two numbers that are promoted to one type first."""
    dtype = core.result_type(first, second)
    return choose(condition, core.cast(first, dtype), core.cast(second, dtype))


def like(model: Any, value: Any) -> Any:
    return core.cast(value, core.dtype_of(model))


def one_if(condition: Any) -> Any:
    """1 or 0, as a NumPy integer, whose arithmetic needs no checks."""
    return core.cast(condition, np.int64)


def is_nan(value: Any) -> Any:
    return is_inexact(value) and value != value


def is_inexact(value: Any) -> Any:
    return core.dtype_of(value).kind in "fc"


def is_complex(value: Any) -> Any:
    return core.dtype_of(value).kind == "c"


def inexact_type(value: Any) -> Any:
    return core.dtype_of(value) if is_inexact(value) else np.dtype(np.float64)


@known
def limits(dtype: Any) -> Any:
    """The lowest and the highest value of a real type."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    return (np.False_, np.True_) if dtype.kind == "b" else (dtype.type(-np.inf), dtype.type(np.inf))


# Sizes


def at_least(size: Any, least: Any) -> Any:
    """`size >= least`, settled by a guard where it can be, so that only one case is compiled."""
    return core.holds(size - least) or (not core.holds(least - 1 - size) and size >= least)


def quotient(index: Any, size: Any) -> Any:
    """`index // size`, for a size that is positive wherever this is reached."""
    return core.index(core.apply("floor_divide", index, size))


def remainder(index: Any, size: Any) -> Any:
    return core.index(core.apply("remainder", index, size))


@core.primitive
def offset(context: Context, at: tuple[Value, ...], steps: tuple[Value, ...]) -> Value:
    """A sum of products that is known to fit, and so needs none of Python's checks."""
    terms = (
        numbers.to_index(context, index) * numbers.to_index(context, step)
        for index, step in zip(at, steps, strict=True)
    )
    return number(sum(terms, ZERO), weak=True)


def doublings(count: Any) -> Any:
    """How often 1 must be doubled to reach the count."""
    times = np.int64(0)
    while (np.int64(1) << times) < count:
        times += 1
    return times


def same_shape(left: Any, right: Any, message: Any) -> None:
    if len(left) != len(right):
        raise ValueError(message)
    for first, second in zip(left, right, strict=True):
        core.same_size(first, second, message)


def each(shape: Any, visit: Any, at: Any = ()) -> None:
    """`visit(*indices)` for every point of a box, in C order."""
    if len(shape) == 0:
        visit(*at)
        return
    repeat(shape[0], lambda index: each(shape[1:], visit, (*at, index)))


@core.primitive
def repeat(context: Context, count: Value, visit: Value) -> None:
    """A `for` loop that is never written out, since its body is long."""

    def body(index: Index) -> Operand:
        context.call(visit, number(index, weak=True))
        return TRUE

    control.loop(context, numbers.to_index(context, count), body, (), (), strict=True)


# Arguments and results


def flag(value: Any, name: Any) -> Any:
    return bool(core.static(value, f"`{name}`"))


def operand(value: Any) -> Any:
    """An array, unless it is a number, which must stay weak if it is."""
    return value if np.isscalar(value) else np.asarray(value)


def as_tuple(value: Any) -> Any:
    return (value,) if np.ndim(value) == 0 else tuple(value)


def integer_array(value: Any) -> Any:
    """Positions or counts, which NumPy takes from any integers, and from an empty list."""
    if core.is_sequence(value) and len(value) == 0:
        return np.empty(0, np.intp)
    if core.dtype_of(value).kind not in "biu":
        raise TypeError("Cannot cast array data to an integer type according to the rule 'safe'")
    return np.asarray(value, np.intp)


def require_real(value: Any, name: Any) -> None:
    if is_complex(value):
        core.refuse(f"`{name}` of complex numbers is not supported", "pass `.real`, `.imag` or `np.abs(...)`")


def require_option(value: Any, options: Any, name: Any) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {options}, but is {value!r}")


def along(axis: Any, part: Any) -> Any:
    """The key that applies `part` to this axis."""
    return (*(slice(None),) * axis, part)


def unwrapped(array: Any) -> Any:
    """NumPy returns a scalar where an array would have no axes."""
    return array[()] if core.is_array(array) and array.ndim == 0 else array


def tabulate(shape: Any, function: Any) -> Any:
    """As `core.build`, but a scalar if there are no axes."""
    return core.build(shape, function) if len(shape) else function()


def elementwise_map(function: Any, *operands: Any) -> Any:
    """The array of `function` on the elements of arrays and numbers, broadcast together."""
    shape = core.broadcast_shapes(*[core.shape_of(value) for value in operands])
    return core.build(
        shape, lambda *at: function(*[core.stretched_element(value, shape, at) for value in operands])
    )


def deliver(values: Any, out: Any) -> Any:
    """The result of a function that takes `out=`."""
    if out is None:
        return values
    if not core.is_array(out):
        raise TypeError("output must be an array")
    if out.dtype != core.dtype_of(values):
        core.refuse(
            f"`out=` has the dtype {out.dtype}, but the result has {core.dtype_of(values)}",
            "assign the result instead: `out[...] = ...`",
        )
    same_shape(out.shape, np.shape(values), "the output array has the wrong shape")
    out[...] = values
    return out
