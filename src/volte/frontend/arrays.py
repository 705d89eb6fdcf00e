"""Making, reading, writing, broadcasting and reshaping arrays."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import masks, numbers, registry
from volte.frontend.context import Context, Raised
from volte.frontend.values import (
    AXES,
    Array,
    Container,
    Range,
    Root,
    Rows,
    Value,
    from_parts,
    identity,
    is_constant,
    is_number,
    part_types,
    parts_of,
    python_type,
    require_real,
    sequence_items,
    supported_type,
    type_of,
)
from volte.ir.index import ONE, ZERO, Index, minimum, product, ravel, unravel
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_index, constant, shape_of, value_of, variables_of
from volte.ir.values import FALSE, TRUE, Scalar, Var, now


def wrap(content: Var, ordered: bool = True) -> Array:
    """A new array that holds an IR value."""
    return Array.of(Root(content, shape_of(content), ordered))


def wrap_parts(contents: Sequence[Var], ordered: bool = True) -> Array:
    """A new real array from one IR value, or a complex one from two of one shape."""
    return Array.of(*(Root(content, shape_of(contents[0]), ordered) for content in contents))


def empty(context: Context, type: Scalar, shape: Sequence[Index]) -> Array:
    return wrap_parts([context.builder.empty(part, shape) for part in part_types(type)])


def selected_positions(context: Context, mask: Array) -> tuple[Array, ...]:
    """`np.nonzero` of a boolean array with axes, as read-only arrays."""
    compaction = masks.compact(context, materialise(context, mask))
    found = tuple(wrap(content).view((compaction.count,), identity(1)) for content in compaction.positions)
    for array in found:
        array.root.writable = False
    return found


def holding(context: Context, value: Value) -> Array:
    """The array without axes whose element is this number."""
    return wrap_parts([context.builder.full((), part) for part in parts_of(value)])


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
    root = array.root
    offset = ravel(array.at(point), array.extents) - ravel(point, array.shape)
    has_gaps = not root.dense or (root.pair is not None and array.imaginary is None)
    return root.ordered and not has_gaps and offset.variables.isdisjoint(AXES)


def materialise(context: Context, array: Array) -> Var:
    """A real array's elements as an IR value."""
    require_real(array.element)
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
    require_real(array.element)
    content = context.contents(array.root)
    return context.builder.map(array.shape, lambda *at: context.builder.read(content, array.at(at)))


def doubtful_copy(context: Context, array: Array) -> Array:
    """A copy, where NumPy might give a view. After a write to either, the other is refused."""
    return entangle(context, wrap_parts([copy(context, part) for part in array.parts]), array)


def entangle(context: Context, new: Array, original: Array) -> Array:
    """The new array stands for a view of the original, so after a write to either, the other is refused."""
    for mine, theirs in itertools.product(new.parts, original.parts):
        for other in (theirs.root, *context.aliases(theirs.root)):
            context.link(mine.root, other, None)
    return new


def item(context: Context, array: Array, indices: Sequence[Index]) -> Value:
    """One element as a number; the indices must be in bounds."""
    return from_parts([element(context, part, indices) for part in array.parts])


def only_item(
    context: Context, array: Array, convert: Callable[[Any], object], error: type[Exception]
) -> Value:
    """The element of an array that stands for a number. Whether one with axes may depends on NumPy's version."""
    if array.shape:
        context.compute(convert, np.zeros((1,) * len(array.shape)))
        check_equal(context, size_of(array), ONE, "an array of size {} cannot stand for one number", error)
    return item(context, array, [ZERO] * len(array.shape))


def element(context: Context, array: Array, indices: Sequence[Index]) -> Operand:
    """One element of a real array; the indices must be in bounds.

    A parallel op reads a view through a map of its own, so that a gradient can save the slice instead of
    the whole array. Fusion removes the map again.
    """
    require_real(array.element)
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


def build(context: Context, shape: Sequence[Index], body: Callable[..., Value]) -> Array:
    """`body` gives each element, as a number or an operand."""
    region = parallel_body(context, shape, lambda *at: parts_of(body(*at)))
    return wrap_parts(context.builder.emit_map(shape, region), not context.saw_disorder)


def check_everywhere(context: Context, shape: Sequence[Index], checks: Callable[..., object]) -> None:
    """Checks on every element go in a map of their own, which leaves the maps that compute free to fuse."""

    def body(*at: Index) -> tuple[()]:
        checks(*at)
        return ()

    context.builder.emit_map(shape, parallel_body(context, shape, body))


def _writable_contents(context: Context, array: Array) -> Var:
    if array.writable is None:
        raise CompileError(
            "this array repeats elements, or is read-only on some paths only", "write to a `.copy()`"
        )
    if not (array.writable and array.root.writable):
        context.fail(ValueError, "assignment destination is read-only")
    return context.contents(array.root)


def write_element(context: Context, array: Array, indices: Sequence[Index], value: Value) -> None:
    """The value is a number or an operand of the array's type."""
    for part, operand in zip(array.parts, parts_of(value), strict=True):
        content = _writable_contents(context, part)
        context.replace_contents(part.root, context.builder.update(content, part.at(indices), operand))


def scatter(
    context: Context,
    array: Array,
    extents: Sequence[Index],
    body: Callable[..., tuple[Operand, Value, Sequence[Index]]],
    operator: str | None = None,
    unique: bool = False,
) -> None:
    """`body` gives for each point whether to write, the value (as for `write_element`), and the indices."""
    builder, parts = context.builder, array.parts
    if operator not in (None, "add"):
        require_real(array.element)
    for part in parts:
        _writable_contents(context, part)

    def write(*point: Index) -> tuple[Operand, ...]:
        enabled, value, indices = body(*point)
        return enabled, *parts_of(value), *array.at(indices)

    idle = (FALSE, *(constant(0, part.element) for part in parts))
    extents, region = masks.spread(context, extents, parallel_body(context, extents, write), idle)
    if array.imaginary is array.root:
        # One pass over the caller's pairs, whose axis is written out later.
        def write_pair(*point: Index) -> tuple[Operand, ...]:
            enabled, real, imaginary, *place = Rewriter(builder).inline(region, point[:-1])
            return (
                enabled,
                builder.select(builder.apply("equal", point[-1], ZERO), real, imaginary),
                *place,
                point[-1],
            )

        box = (*extents, Index(2))
        pairs = builder.parallel_body(box, write_pair)
        content = builder.emit_scatter(context.contents(array.root), box, pairs, operator, unique)
        context.replace_contents(array.root, content)
        return
    for position, part in enumerate(parts):

        def write_part(*point: Index) -> tuple[Operand, ...]:
            enabled, *rest = Rewriter(builder).inline(region, point)
            return enabled, rest[position], *rest[2:]

        own = region if part is array else builder.parallel_body(extents, write_part)
        content = builder.emit_scatter(context.contents(part.root), extents, own, operator, unique)
        context.replace_contents(part.root, content)


def is_same_view(first: Array, second: Value) -> bool:
    return isinstance(second, Array) and all(
        getattr(first, name) == getattr(second, name) for name in ("root", "imaginary", "shape", "place")
    )


def assign(context: Context, array: Array, value: Value) -> None:
    """`array[...] = value`."""
    if is_same_view(array, value):
        _writable_contents(context, array)
        return
    source = assigned_values(context, value, array.shape, array.element)
    scatter(context, array, array.shape, lambda *at: (TRUE, source(at), at), unique=True)


def assigned_values(context: Context, value: Value, shape: Shape, type: Scalar) -> Callable[[Shape], Value]:
    """The right side of an assignment to elements of this shape and type, as a function of their indices."""
    if is_number(value):
        stored = numbers.store(context, value, type)
        return lambda _: stored
    source = as_array(context, value, None if isinstance(value, Array) else type)
    # The value may have more axes than its place, if they are leading axes of length one.
    extra = max(len(source.shape) - len(shape), 0)
    shape = (ONE,) * extra + shape
    check_broadcast(
        context, source.shape, shape, "could not broadcast input array from shape {} into shape {}"
    )

    def read(at: Shape) -> Value:
        indices = stretched(context, source.shape, shape, (ZERO,) * extra + at)
        return numbers.cast(context, item(context, source, indices), type)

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
        return build(context, value.shape, lambda *at: numbers.cast(context, item(context, value, at), type))
    if isinstance(value, range | Range):
        return as_array(context, context.call(np.arange, value.start, value.stop, value.step), type)
    if isinstance(value, Container) and (
        isinstance(value.items, Rows)
        or (value.kind is not list and (value.kind, "__array__") in registry.METHODS)
    ):
        made: Array = context.call(registry.METHODS[value.kind, "__array__"], value, type and type.dtype)
        context.untyped.update([made.root.content] if value.kind is list and not type else [])
        return made
    nested = _nested(value)
    if is_constant(nested):
        values = context.compute(np.array, nested, type and type.dtype)
        supported_type(values.dtype)
        parts = (values.real.copy(), values.imag.copy()) if values.dtype.kind == "c" else (values,)
        return wrap_parts(list(map(builder.table, parts))) if values.ndim else holding(context, values[()])
    if is_number(value):
        return holding(context, numbers.store(context, value, type or type_of(value)))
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
    result = empty(context, type, shapes[0])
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
