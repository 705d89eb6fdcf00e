"""Making, reading, writing, broadcasting and reshaping arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from volte.errors import CompileError
from volte.frontend import numbers
from volte.frontend.context import Context, Raised
from volte.frontend.values import (
    AXES,
    Array,
    Range,
    Root,
    Value,
    identity,
    is_number,
    is_static,
    operand_of,
    python_type,
    sequence_items,
    supported_type,
    type_of,
)
from volte.ir.index import ONE, ZERO, Index, minimum, product, ravel, unravel
from volte.ir.nodes import Region
from volte.ir.types import Operand, Shape, as_index, shape_of, value_of, variables_of
from volte.ir.values import TRUE, Scalar, Var, now


def wrap(content: Var, ordered: bool = True) -> Array:
    """A new array that holds an IR value."""
    return Array.of(Root(content, shape_of(content), ordered))


def is_ordered(array: Array) -> bool:
    """Whether NumPy's strides are sure to fall from axis to axis, so that what is computed from it is in C order."""
    long_axes = [axis for axis, size in zip(AXES, array.shape, strict=False) if size != 1]
    if len(long_axes) < 2:
        return True
    steps = [[axis for axis in long_axes if axis in index.variables] for index in array.place]
    axes = [axis for step in steps for axis in step]
    in_turn = (
        array.root.ordered and all(len(step) < 2 for step in steps) and axes == sorted(axes, key=AXES.index)
    )
    return in_turn or is_contiguous(array)


def is_contiguous(array: Array) -> bool:
    point = [
        ZERO if size == 1 else index
        for index, size in zip(identity(len(array.shape)), array.shape, strict=True)
    ]
    offset = ravel(array.at(point), array.root.shape) - ravel(point, array.shape)
    return array.root.ordered and offset.variables.isdisjoint(AXES)


def materialise(context: Context, array: Array) -> Var:
    """The array's elements as an IR value."""
    builder, content = context.builder, context.contents(array.root)
    if array.whole:
        return content
    key = (content, array.shape, array.place)
    result: Var | None = builder.recall(key)
    if result is None:
        result = builder.map(array.shape, lambda *at: builder.read(content, array.at(at)))
        builder.remember(key, result)
    return result


def copy(context: Context, array: Array) -> Var:
    """The array's elements as an IR value that no root holds yet."""
    return context.builder.map(
        array.shape, lambda *at: context.builder.read(context.contents(array.root), array.at(at))
    )


def doubtful_copy(context: Context, array: Array) -> Array:
    """A copy, where NumPy might give a view. After a write to either, the other is refused."""
    result = wrap(copy(context, array))
    for other in (array.root, *context.aliases(array.root)):
        context.link(result.root, other, None)
    return result


def element(context: Context, array: Array, indices: Sequence[Index]) -> Operand:
    """One element; the indices must be in bounds.

    A parallel op reads a view through a map of its own, so that a gradient can save the slice instead of
    the whole array. Fusion removes the map again.
    """
    builder = context.builder
    if context.outside_parallel is not None:
        context.saw_disorder |= not is_ordered(array)
        scope, start = context.outside_parallel
        times = [array.root.born, *(var.order[0] for var in variables_of(array.shape + array.place))]
        if max(times) < start:
            with builder.inside(scope):
                content = materialise(context, array)
            return builder.read(content, indices)
    return builder.read(context.contents(array.root), array.at(indices))


def parallel_body(
    context: Context, extents: Sequence[Index], body: Callable[..., Sequence[Operand]]
) -> Region:
    outside = context.outside_parallel
    if outside is None:
        context.outside_parallel, context.saw_disorder = (context.builder.current, now()), False
    try:
        return context.builder.parallel_body(extents, body)
    except Raised as raised:
        context.fail(raised.failure.error, raised.failure.message.replace("{}", "?"))
    finally:
        context.outside_parallel = outside


def build(context: Context, shape: Sequence[Index], body: Callable[..., Operand]) -> Array:
    region = parallel_body(context, shape, lambda *at: (body(*at),))
    return wrap(context.builder.emit_map(shape, region)[0], not context.saw_disorder)


def check_everywhere(context: Context, shape: Sequence[Index], checks: Callable[..., object]) -> None:
    """Checks on every element go in a map of their own, which leaves the maps that compute free to fuse."""

    def body(*at: Index) -> tuple[()]:
        checks(*at)
        return ()

    context.builder.emit_map(shape, parallel_body(context, shape, body))


def _writable_contents(context: Context, array: Array) -> Var:
    if array.writable is None:
        raise CompileError("this array is read-only on some paths only", "write to a `.copy()`")
    if not (array.writable and array.root.writable):
        context.fail(ValueError, "assignment destination is read-only")
    return context.contents(array.root)


def write_element(context: Context, array: Array, indices: Sequence[Index], value: Operand) -> None:
    content = _writable_contents(context, array)
    context.replace_contents(array.root, context.builder.update(content, array.at(indices), value))


def scatter(
    context: Context,
    array: Array,
    extents: Sequence[Index],
    body: Callable[..., tuple[Operand, Operand, Sequence[Index]]],
    operator: str | None = None,
    unique: bool = False,
) -> None:
    """`body` gives for each point whether to write, the value, and the indices in `array`."""
    content = _writable_contents(context, array)

    def write(*point: Index) -> tuple[Operand, ...]:
        enabled, value, indices = body(*point)
        return enabled, value, *array.at(indices)

    region = parallel_body(context, extents, write)
    context.replace_contents(
        array.root, context.builder.emit_scatter(content, extents, region, operator, unique)
    )


def assign(context: Context, array: Array, value: Value) -> None:
    """`array[...] = value`."""
    if isinstance(value, Array) and (value.root, value.shape, value.place) == (
        array.root,
        array.shape,
        array.place,
    ):
        _writable_contents(context, array)
        return
    source = assigned_values(context, value, array.shape, array.element)
    scatter(context, array, array.shape, lambda *at: (TRUE, source(at), at), unique=True)


def assigned_values(context: Context, value: Value, shape: Shape, type: Scalar) -> Callable[[Shape], Operand]:
    """The right side of an assignment to elements of this shape and type, as a function of their indices."""
    if is_number(value):
        operand = numbers.store(context, value, type)
        return lambda _: operand
    source = as_array(context, value, None if isinstance(value, Array) else type)
    # The value may have more axes than its place, if they are leading axes of length one.
    extra = max(len(source.shape) - len(shape), 0)
    shape = (ONE,) * extra + shape
    check_broadcast(
        context, source.shape, shape, "could not broadcast input array from shape {} into shape {}"
    )

    def read(at: Shape) -> Operand:
        indices = stretched(context, source.shape, shape, (ZERO,) * extra + at)
        return context.builder.cast(element(context, source, indices), type)

    return read


# Broadcasting


def shape_template(shape: Sequence[Index]) -> str:
    return "(" + ",".join(["{}"] * len(shape)) + ("," if len(shape) == 1 else "") + ")"


def _is_one(context: Context, size: Index) -> bool:
    return context.require_equal(size, ONE)


def broadcast_shapes(context: Context, shapes: Sequence[Shape], error: type[Exception] = ValueError) -> Shape:
    builder = context.builder
    rank = max(map(len, shapes), default=0)
    result = [ONE] * rank
    for shape in shapes:
        for axis, size in enumerate(builder.tidy(shape), rank - len(shape)):
            other = result[axis]
            if other == 1:
                result[axis] = size
            elif size == 1 or context.require_equal(other, size) or _is_one(context, size):
                continue
            elif _is_one(context, other):
                result[axis] = size
            else:
                result[axis] = _broadcast_at_run_time(context, other, size, shapes, error)
    return builder.tidy(result)


def _broadcast_at_run_time(
    context: Context, left: Index, right: Index, shapes: Sequence[Shape], error: type[Exception]
) -> Index:
    builder = context.builder
    left_is_one, right_is_one = (builder.apply("equal", size, ONE) for size in (left, right))
    fits = builder.apply(
        "bitwise_or",
        builder.apply("equal", left, right),
        builder.apply("bitwise_or", left_is_one, right_is_one),
    )
    message = "operands could not be broadcast together with shapes " + " ".join(map(shape_template, shapes))
    context.check(fits, error, message, *(size for shape in shapes for size in shape))
    size = right if value_of(right_is_one) is False else as_index(builder.select(left_is_one, right, left))
    builder.facts.assume_nonnegative(size)
    return size


def check_broadcast(context: Context, source: Shape, target: Shape, message: str) -> None:
    """The message has a place for each shape."""
    builder = context.builder
    fits = [builder.apply("less_equal", Index(len(source)), Index(len(target)))]
    for size, wanted in zip(reversed(source), reversed(target), strict=False):
        if not (size == 1 or context.require_equal(size, wanted) or _is_one(context, size)):
            fits.append(
                builder.apply(
                    "bitwise_or", builder.apply("equal", size, wanted), builder.apply("equal", size, ONE)
                )
            )
    message = message.format(shape_template(source), shape_template(target))
    context.check(builder.all(fits), ValueError, message, *source, *target)


def stretched(context: Context, source: Shape, target: Shape, at: Sequence[Index]) -> Shape:
    """The indices in an array of shape `source` that broadcasting to `target` reads at `at`."""
    facts, skipped = context.builder.facts, len(target) - len(source)
    return tuple(
        ZERO if facts.resolve(size) == 1 else index if facts.equal(size, wanted) else minimum(index, size - 1)
        for size, wanted, index in zip(source, target[skipped:], at[skipped:], strict=True)
    )


def broadcast_to(context: Context, array: Array, shape: Shape) -> Array:
    check_broadcast(context, array.shape, shape, "cannot broadcast an array of shape {} to shape {}")
    view = array.view(shape, stretched(context, array.shape, shape, identity(len(shape))))
    return dataclasses.replace(view, writable=False)


def reshape(context: Context, array: Array, shape: Shape) -> Array:
    """The sizes must agree. Where NumPy might copy, writes that could tell the difference are refused."""
    old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (array.shape, shape))
    axes = identity(len(shape))
    if context.builder.facts.same_shape([array.shape[axis] for axis in old], [shape[axis] for axis in new]):
        moved = dict(zip(old, new, strict=True))
        return array.view(
            shape, [axes[moved[axis]] if axis in moved else ZERO for axis in range(len(array.shape))]
        )
    if len(old) > 1 and not is_contiguous(array):
        array = doubtful_copy(context, array)
    # Axes that both shapes begin with stay as they are, which keeps quotients out of their indices.
    kept = 0
    while kept < min(len(shape), len(array.shape)) - 1 and shape[kept] == array.shape[kept]:
        kept += 1
    return array.view(shape, axes[:kept] + unravel(ravel(axes[kept:], shape[kept:]), array.shape[kept:]))


def size_of(array: Array) -> Index:
    return product(array.shape)


# Conversion


def as_array(context: Context, value: Value, type: Scalar | None = None) -> Array:
    """`np.asarray(value, type)`."""
    builder = context.builder
    if isinstance(value, Array):
        if type is None or type is value.element:
            return value
        return build(context, value.shape, lambda *at: builder.cast(element(context, value, at), type))
    if isinstance(value, range | Range):
        return as_array(context, context.call(np.arange, value.start, value.stop, value.step), type)
    nested = _nested(value)
    if is_static(nested):
        values = context.compute(np.array, nested, type and type.dtype)
        supported_type(values.dtype)
        return wrap(builder.table(values) if values.ndim else builder.full((), operand_of(values[()])))
    if is_number(value):
        return wrap(builder.full((), numbers.store(context, value, type or type_of(value))))
    if not isinstance(nested, tuple):
        raise CompileError(
            f"a {python_type(value).__name__} cannot be made into an array", "pass numbers or arrays"
        )
    return _assemble(context, nested, type)


def _nested(value: Value) -> Value:
    items = sequence_items(value)
    return value if items is None else tuple(map(_nested, items))


def _assemble(context: Context, nested: tuple[Value, ...], type: Scalar | None) -> Array:
    """An array from nested tuples of numbers and arrays."""
    parts: list[tuple[Shape, Value]] = []
    shapes: list[Shape] = []

    def visit(item: Value, at: Shape, sizes: Shape) -> None:
        if isinstance(item, tuple) and item:
            for position, inner in enumerate(item):
                visit(inner, (*at, Index(position)), (*sizes, Index(len(item))))
        else:
            part = item if is_number(item) else as_array(context, item)
            parts.append((at, part))
            shapes.append(sizes + (part.shape if isinstance(part, Array) else ()))

    visit(nested, (), ())
    message = "setting an array element with a sequence: the parts have different shapes"
    for shape in dict.fromkeys(shapes):
        if len(shape) != len(shapes[0]):
            context.fail(ValueError, message)
        for size, first in zip(shape, shapes[0], strict=True):
            check_equal(context, size, first, message)
    type = type or supported_type(np.result_type(*(type_of(part).dtype for _, part in parts)))
    result = wrap(context.builder.empty(type, shapes[0]))
    for at, part in parts:
        if isinstance(part, Array):
            assign(context, result.view(part.shape, at + identity(len(part.shape))), part)
        else:
            write_element(context, result, at, numbers.store(context, part, type))
    return result


def check_equal(
    context: Context, left: Index, right: Index, message: str, error: type[Exception] = ValueError
) -> None:
    """Two sizes must be equal. The message may have a place for each."""
    if not context.require_equal(left, right):
        context.check(context.builder.apply("equal", left, right), error, message, left, right)
