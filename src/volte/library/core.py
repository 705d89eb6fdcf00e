"""The primitives under the library. They run in the compiler, on the evaluator's values.

Indices given to these are trusted to be in bounds, and sizes not to be negative.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from operator import index as index_of
from typing import Any, NoReturn

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays, indexing, iteration, lists, masks, numbers, ufuncs
from volte.frontend.context import Context
from volte.frontend.values import (
    COMPLEX128,
    Array,
    Primitive,
    Value,
    from_parts,
    identity,
    integers,
    is_constant,
    is_number,
    is_weak,
    number,
    operand_of,
    parts_of,
    promotion_key,
    require_real,
    sequence_items,
    supported_type,
    type_of,
)
from volte.ir.index import ONE, Index, product, unravel
from volte.ir.table import REDUCTIONS as REDUCTIONS
from volte.ir.table import neutral
from volte.ir.types import Operand, Shape, element_of
from volte.ir.values import BOOL, FLOAT64, SIZE_RANGE, TRUE, Scalar, Var


def primitive(function: Callable[..., Value]) -> Callable[..., Any]:
    return Primitive(function)


def _indices(context: Context, values: Value) -> Shape:
    return tuple(numbers.to_index(context, value) for value in iteration.all_items(context, values))


def _type(context: Context, dtype: Value) -> Scalar:
    return supported_type(context.compute(np.dtype, dtype))


# Compile-time questions


@primitive
def static(context: Context, value: Value, role: str) -> Value:
    is_listed = lists.content_of(value) is not None
    return context.static(iteration.all_items(context, value) if is_listed else value, role)


@primitive
def is_known(context: Context, value: Value) -> bool:
    """Whether the value is a constant, or a list of constants."""
    return is_constant(sequence_items(value) or value)


@primitive
def refuse(context: Context, cause: str, remedy: str) -> NoReturn:
    raise CompileError(cause, remedy)


@primitive
def is_array(context: Context, value: Value) -> bool:
    return isinstance(value, Array)


@primitive
def is_sequence(context: Context, value: Value) -> bool:
    return lists.content_of(value) is not None


@primitive
def is_transformed(context: Context) -> bool:
    """Whether this code will be differentiated or inverted."""
    return context.stagings > 0


@primitive
def is_exact(context: Context) -> bool:
    return context.options.exact


@primitive
def is_on_gpu(context: Context) -> bool:
    return context.options.device == "cuda"


@primitive
def dtype_of(context: Context, value: Value) -> np.dtype[Any]:
    return type_of(value if is_number(value) else arrays.as_array(context, value)).dtype


@primitive
def result_type(context: Context, *values: Value) -> np.dtype[Any]:
    """NEP 50 promotion of arrays, numbers and dtypes."""

    def sample(value: Value) -> Any:
        if isinstance(value, Array) or lists.content_of(value) is not None:
            return arrays.as_array(context, value).element.dtype
        if not is_number(value):
            return value
        key = promotion_key(value)
        return key() if isinstance(key, type) else key

    dtype: np.dtype[Any] = context.compute(np.result_type, *map(sample, values))
    return dtype


@primitive
def axes(context: Context, axis: Value, rank: int) -> tuple[int, ...]:
    """An axis, a sequence of them or None, as distinct numbers from 0."""
    items = None if lists.content_of(axis) is None else iteration.all_items(context, axis)
    chosen = (
        tuple(range(rank)) if axis is None else context.static((axis,) if items is None else items, "an axis")
    )
    for item in chosen:
        if not -rank <= context.compute(index_of, item) < rank:
            context.fail(
                np.exceptions.AxisError, f"axis {item} is out of bounds for array of dimension {rank}"
            )
    found = tuple(int(item) % rank for item in chosen)
    if len(set(found)) < len(found):
        context.fail(ValueError, "repeated axis")
    return found


@primitive
def axis(context: Context, value: Value, rank: int) -> int:
    found: int = context.call(axes, (value,), rank)[0]
    return found


@primitive
def others(context: Context, chosen: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return tuple(position for position in range(rank) if position not in chosen)


@primitive
def pick(context: Context, items: Value, positions: tuple[int, ...]) -> tuple[Value, ...]:
    return tuple(iteration.all_items(context, items)[position] for position in positions)


@primitive
def interleave(
    context: Context, outer: tuple[Value, ...], inner: tuple[Value, ...], positions: tuple[int, ...]
) -> tuple[Value, ...]:
    """One tuple, with the items of `inner` at these positions and those of `outer` between them."""
    placed, rest = dict(zip(positions, inner, strict=True)), iter(outer)
    return tuple(placed[k] if k in placed else next(rest) for k in range(len(outer) + len(inner)))


@primitive
def replaced(context: Context, items: tuple[Value, ...], position: int, value: Value) -> tuple[Value, ...]:
    return (*items[:position], value, *items[position + 1 :])


# Sizes


@primitive
def new_shape(context: Context, shape: Value) -> tuple[Value, ...]:
    """The user's shape for a new array, checked."""
    sizes = _indices(context, (shape,) if is_number(shape) else shape)
    for size in sizes:
        if not context.require(size, optional=True):
            context.check(
                context.builder.apply("less_equal", Index(0), size),
                ValueError,
                "negative dimensions are not allowed",
            )
        context.check(
            context.builder.apply("less_equal", size, Index(SIZE_RANGE[1])),
            MemoryError,
            "cannot allocate an axis of length {}",
            size,
        )
    return integers(sizes)


@primitive
def count(context: Context, shape: Value) -> Value:
    """The number of elements in some of an existing array's axes."""
    return number(product(_indices(context, shape)), weak=True)


@primitive
def same_size(context: Context, left: Value, right: Value, message: str) -> None:
    """Raises ValueError unless they are equal. The message may have a place for each."""
    first, second = _indices(context, (left, right))
    arrays.check_equal(context, first, second, message)


@primitive
def holds(context: Context, size: Value) -> bool:
    """Whether `size >= 0` is known, or can be guarded on entry. False means that it may be either."""
    return context.require(numbers.to_index(context, size))


@primitive
def broadcast_shapes(context: Context, *shapes: Value) -> tuple[Value, ...]:
    return integers(arrays.broadcast_shapes(context, [_indices(context, shape) for shape in shapes]))


# Arrays


@primitive
def asarray(context: Context, value: Value, dtype: Value = None) -> Array:
    return arrays.as_array(context, value, None if dtype is None else _type(context, dtype))


@primitive
def shape_of(context: Context, array: Value) -> tuple[Value, ...]:
    return integers(context.builder.tidy(array.shape)) if isinstance(array, Array) else ()


@primitive
def empty(context: Context, shape: Value, dtype: Value) -> Array:
    return arrays.empty(context, _type(context, dtype), _indices(context, shape))


@primitive
def ordered_like(context: Context, new: Array, *originals: Array) -> Array:
    """A new array, which NumPy lays out as it does the originals; or in C order, if there are none."""
    for half in new.parts:
        half.root.ordered = len(new.shape) < 2 or all(map(arrays.is_ordered, originals))
    return new


@primitive
def contiguous(context: Context, array: Array) -> Array:
    """The array if it is contiguous, else a copy."""
    return array if arrays.is_contiguous(array) else arrays.doubtful_copy(context, array)


@primitive
def standing_for(context: Context, new: Array, original: Array) -> Array:
    """A new array, where NumPy gives a view of the original."""
    return arrays.entangle(context, new, original)


@primitive
def build(context: Context, shape: Value, function: Value) -> Array:
    """The array whose elements are `function(*indices)`."""
    return arrays.build(context, _indices(context, shape), lambda *at: context.call(function, *integers(at)))


@primitive
def fold(context: Context, operator: str, shape: Value, function: Value) -> Value:
    """`function(*indices)` over a box, combined by one of the IR's reductions."""
    extents = _indices(context, shape)
    body = arrays.parallel_body(context, extents, lambda *at: parts_of(context.call(function, *integers(at))))
    if len(body.results) > 1 and operator != "add":
        return _fold_in_turn(context, operator, extents, context.builder.emit_map(extents, body))
    operator = ufuncs.ON_BOOLS.get(operator, operator) if body.results[0].type is BOOL else operator
    idle = [neutral(operator, element_of(value)) for value in body.results]
    box, body = masks.spread(context, extents, body, idle)
    return from_parts(context.builder.emit_reduce((operator,) * len(idle), box, body))


def _fold_in_turn(context: Context, operator: str, extents: Shape, parts: Sequence[Var]) -> Value:
    """Complex products and extremes mix the parts, which no reduction of the IR does."""
    builder, start = context.builder, neutral(operator, element_of(parts[0]))

    def over(at: Shape, total: Sequence[Operand]) -> Sequence[Operand]:
        if len(at) < len(extents):
            return builder.loop(extents[len(at)], total, lambda index, *inner: over((*at, index), inner))
        value = from_parts([builder.read(part, at) for part in parts])
        return parts_of(context.call(getattr(np, operator), from_parts(total), value))

    return from_parts(over((), (start, builder.zeros_like(start) if operator == "multiply" else start)))


@primitive
def element(context: Context, array: Value, at: Value) -> Value:
    return array if is_number(array) else arrays.item(context, array, _indices(context, at))


@primitive
def stretched_element(context: Context, array: Value, shape: Value, at: Value) -> Value:
    """The element at `at` of the array (or number) when broadcast to a shape that it is known to fit."""
    if is_number(array):
        return array
    indices = arrays.stretched(context, array.shape, _indices(context, shape), _indices(context, at))
    return arrays.item(context, array, indices)


@primitive
def write(context: Context, array: Array, at: Value, value: Value) -> None:
    arrays.write_element(context, array, _indices(context, at), value)


@primitive
def view(context: Context, array: Array, shape: Value, function: Value, writable: bool = True) -> Array:
    """The view whose element at `indices` is the array's at `function(*indices)`. That must need no checks."""
    sizes = _indices(context, shape)
    result = array.view(sizes, _indices(context, context.call(function, *integers(identity(len(sizes))))))
    return result if writable else dataclasses.replace(result, writable=False)


@primitive
def window(context: Context, array: Array, axis: int, start: Value, length: Value) -> Array:
    """`length` elements along an axis from `start`, which must exist."""
    first, size = _indices(context, (start, length))
    at = identity(len(array.shape))
    return array.view(
        (*array.shape[:axis], size, *array.shape[axis + 1 :]), (*at[:axis], at[axis] + first, *at[axis + 1 :])
    )


@primitive
def flat_view(context: Context, array: Array) -> Array:
    """The elements in C order along one axis. Unlike `ravel` it is always a view."""
    return array.view((arrays.size_of(array),), unravel(identity(1)[0], array.shape))


@primitive
def broadcast_to(context: Context, array: Array, shape: Value) -> Array:
    return arrays.broadcast_to(context, array, _indices(context, shape))


@primitive
def reshape(context: Context, array: Array, shape: Value) -> Array:
    builder, size = context.builder, arrays.size_of(array)
    sizes = list(_indices(context, (shape,) if is_number(shape) else shape))
    unknown = [
        position
        for position, wanted in enumerate(sizes)
        if not context.require(wanted) and context.require(-wanted - 1)
    ]
    if len(unknown) > 1:
        context.fail(ValueError, "can only specify one unknown dimension")
    known = ONE
    for position, wanted in enumerate(sizes):
        if position not in unknown:
            context.check(
                builder.apply("less_equal", Index(0), wanted),
                ValueError,
                "a size that is computed as negative, {}, is not supported",
                wanted,
            )
            known = known * wanted
    if unknown:
        context.check(
            builder.apply("less_equal", ONE, known),
            ValueError,
            "cannot reshape array of size {} with an unknown dimension",
            size,
        )
        quotient, rest = builder.facts.resolve(size).multiples_of(builder.facts.resolve(known))
        sizes[unknown[0]] = quotient if rest == 0 else size // known
    arrays.check_equal(
        context, size, product(sizes), "cannot reshape array of size {} into a shape of size {}"
    )
    return arrays.reshape(context, array, builder.tidy(sizes))


@primitive
def scatter(
    context: Context, array: Array, shape: Value, function: Value, operator: str | None = None
) -> None:
    """For each point of a box, `function(*point)` gives the indices in the array and the value to put there."""

    def body(*point: Index) -> tuple[Operand, Value, Shape]:
        at, value = context.call(function, *integers(point))
        return TRUE, value, _indices(context, at)

    arrays.scatter(context, array, _indices(context, shape), body, operator)


@primitive
def nonzero(context: Context, mask: Array) -> tuple[Array, ...]:
    """`np.nonzero` of a boolean array with axes. The lengths are known to equal that of `a[mask]`."""
    return tuple(
        arrays.wrap(arrays.copy(context, found)) for found in arrays.selected_positions(context, mask)
    )


@primitive
def combine_at(context: Context, operator: str, array: Array, key: Value, values: Value) -> None:
    operator = ufuncs.ON_BOOLS.get(operator, operator) if array.element is BOOL else operator
    indexing.write_selection(context, indexing.select(context, array, key), values, operator)


# Scalars


@primitive
def cast(context: Context, value: Value, dtype: Value) -> Value:
    """As `astype` converts."""
    return numbers.cast(context, numbers.promote(context, value, type_of(value)), _type(context, dtype))


@primitive
def convert(context: Context, value: Value, dtype: Value) -> Value:
    """As assigning to an element converts."""
    return numbers.store(context, value, _type(context, dtype))


@primitive
def apply(context: Context, name: str, *values: Value) -> Value:
    """A scalar op of the IR, on numbers of one type. Complex ones get the ufunc of that name."""
    if type_of(values[-1]).kind != "c":
        return number(context.builder.apply(name, *map(operand_of, values)))
    if name == "select":
        pairs = zip(*map(parts_of, values[1:]), strict=True)
        return from_parts([context.builder.select(operand_of(values[0]), *pair) for pair in pairs])
    if name == "fma":
        return context.call(np.add, context.call(np.multiply, *values[:2]), values[2])
    if not isinstance(getattr(np, name, None), np.ufunc):
        require_real(type_of(values[-1]))
    return context.call(getattr(np, name), *values)


@primitive
def make_complex(context: Context, real: Value, imaginary: Value) -> Value:
    """The NumPy complex number with these parts, at the precision of the first that is no Python number."""
    type = type_of(imaginary if is_weak(real) else real)
    return from_parts([numbers.convert(context, value, type) for value in (real, imaginary)])


@primitive
def part(context: Context, value: Value, position: int) -> Value:
    """The real (0) or imaginary (1) part of a complex number, or a view of that of a complex array."""
    if isinstance(value, Array):
        return value.parts[position]
    return number(parts_of(value)[position], is_weak(value))


@primitive
def to_python(context: Context, value: Value) -> Value:
    """`value.item()`."""
    type = type_of(value)
    if type.is_integer:
        return number(numbers.to_integer(context, value), weak=True)
    return numbers.promote(context, value, {"f": FLOAT64, "c": COMPLEX128}.get(type.kind, type), weak=True)


@primitive
def index(context: Context, value: Value) -> Value:
    return number(numbers.to_index(context, value), weak=True)
