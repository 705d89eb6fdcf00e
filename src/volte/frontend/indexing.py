"""Reading and writing `array[key]`: integers, slices, new axes, integer arrays and masks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volte.frontend import arrays, numbers
from volte.frontend.context import Context
from volte.frontend.values import (
    AXES,
    Array,
    Range,
    Value,
    is_huge,
    is_number,
    is_sequence,
    plain,
    sequence_items,
    type_of,
)
from volte.ir.index import ONE, ZERO, Index, maximum, minimum
from volte.ir.types import Shape, as_index
from volte.ir.values import BOOL, INT64, INT64_RANGE, TRUE

INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
    "are valid indices"
)


@dataclass(frozen=True)
class Selection:
    """What a key picks: a view, and then, along some of its axes, the positions that arrays hold."""

    view: Array
    pickers: dict[int, Array]
    position: int
    """Where among the other axes the pickers' own go."""
    shape: Shape
    is_element: bool
    masked: frozenset[int] = frozenset()
    """The axes whose pickers come from masks, and so are never negative."""

    def indices(self, context: Context, at: Sequence[Index]) -> Shape:
        """The indices in the view of the selected element `at`."""
        end = self.position + len(self.shape) - len(self.view.shape) + len(self.pickers)
        others = iter((*at[: self.position], *at[end:]))

        def pick(axis: int, size: Index) -> Index:
            picker = self.pickers[axis]
            place = arrays.stretched(
                context, picker.shape, self.shape[self.position : end], at[self.position : end]
            )
            index = _picked(context, picker, place)
            return index if axis in self.masked else _wrapped(context, index, size)

        axes = enumerate(self.view.shape)
        return tuple(pick(axis, size) if axis in self.pickers else next(others) for axis, size in axes)


def get_item(context: Context, array: Array, key: Value) -> Value:
    selection = select(context, array, key)
    if selection.is_element:
        return arrays.item(context, selection.view, ())
    if not selection.pickers:
        return selection.view
    result = arrays.build(
        context,
        selection.shape,
        lambda *at: arrays.item(context, selection.view, selection.indices(context, at)),
    )
    for part in result.parts:
        part.root.ordered &= min(selection.pickers) == 0 or len(result.shape) < 2
    return result if result.shape else arrays.item(context, result, ())


def set_item(context: Context, array: Array, key: Value, value: Value) -> None:
    if isinstance(key, Array) and key.element is BOOL and key.shape and is_number(value):
        _check_mask(context, key, array.shape, 0)
        filling = numbers.store(context, value, array.element)
        arrays.scatter(
            context,
            array,
            array.shape,
            lambda *at: (arrays.element(context, key, at[: len(key.shape)]), filling, at),
            unique=True,
        )
        return
    selection = select(context, array, key)
    if (
        isinstance(key, Array)
        and _is_mask(key)
        and len(key.shape) == len(array.shape)
        and isinstance(value, Array)
        and len(value.shape) > 1
    ):
        context.fail(TypeError, "boolean array indexing assignment requires a 0 or 1-dimensional input")
    if selection.is_element:
        if not is_number(value):
            assign = functools.partial(operator.setitem, np.empty(1, array.element.dtype), 0)
            if not isinstance(value, Array):
                value = arrays.as_array(context, value)
                context.compute(assign, [0.0] if value.shape else 0.0)
            value = numbers.cast(context, arrays.only_item(context, value, assign, ValueError), array.element)
        arrays.write_element(context, selection.view, (), numbers.store(context, value, array.element))
    elif selection.pickers:
        write_selection(context, selection, value, None)
    else:
        arrays.assign(context, selection.view, value)


def write_selection(context: Context, selection: Selection, value: Value, combination: str | None) -> None:
    source = arrays.assigned_values(context, value, selection.shape, selection.view.element)
    arrays.scatter(
        context,
        selection.view,
        selection.shape,
        lambda *at: (TRUE, source(at), selection.indices(context, at)),
        combination,
    )


def select(context: Context, array: Array, key: Value) -> Selection:
    parts = [_normal_part(context, part) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(
        len(part.shape) if _is_mask(part) else part is not None and part is not Ellipsis for part in parts
    )
    ellipses = sum(part is Ellipsis for part in parts)
    if ellipses > 1:
        context.fail(IndexError, "an index can only have a single ellipsis ('...')")
    if used > len(array.shape):
        context.fail(
            IndexError,
            f"too many indices for array: array is {len(array.shape)}-dimensional, but {used} were indexed",
        )

    shape: list[Index] = []
    indices: list[Index] = []
    pickers: dict[int, Array] = {}
    masked: set[int] = set()
    advanced: list[int] = []  # which parts are integers or arrays
    position = 0

    def keep(size: Index, start: Index = ZERO, step: Index = ONE) -> None:
        indices.append(start + step * Index.of(AXES[len(shape)]))
        shape.append(size)

    for count, part in enumerate(parts if ellipses else [*parts, Ellipsis]):
        axis = len(indices)
        if part is None:
            shape.append(ONE)
        elif part is Ellipsis:
            for size in array.shape[axis : axis + len(array.shape) - used]:
                keep(size)
        elif isinstance(part, slice):
            keep(*slice_axis(context, part, array.shape[axis]))
        else:
            position = position if advanced else len(shape)
            advanced.append(count)
            if isinstance(part, Index):
                indices.append(checked_position(context, part, array.shape[axis], f"axis {axis}"))
                continue
            if _is_mask(part) and not part.shape:
                # A single bool selects from a new axis of length one.
                (pickers[len(shape)],) = arrays.selected_positions(context, part.view((ONE,), ()))
                shape.append(ONE)
                continue
            for picker in _pickers(context, part, array.shape, axis):
                masked.update([len(shape)] * _is_mask(part))
                pickers[len(shape)] = picker
                keep(array.shape[len(indices)])

    view = array.view(context.builder.tidy(shape), indices)
    if not pickers:
        return Selection(view, pickers, 0, view.shape, not shape and not ellipses)
    if advanced[-1] - advanced[0] >= len(advanced):
        position = 0
    picked = arrays.broadcast_shapes(context, [picker.shape for picker in pickers.values()], IndexError)
    others = tuple(size for axis, size in enumerate(view.shape) if axis not in pickers)
    return Selection(
        view, pickers, position, others[:position] + picked + others[position:], False, frozenset(masked)
    )


def _is_mask(part: Value) -> bool:
    return isinstance(part, Array) and part.element is BOOL


def _normal_part(context: Context, part: Value) -> Value:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    part = plain(part)
    if is_sequence(part) or isinstance(part, range | Range):
        part = arrays.as_array(context, part, INT64 if sequence_items(part) == () else None)
    if not (is_number(part) or isinstance(part, Array)) or type_of(part).kind in "fc" or is_huge(part):
        context.reject(part, INVALID, IndexError)
    if type_of(part) is BOOL:
        return arrays.as_array(context, part)
    return part if isinstance(part, Array) else numbers.to_index(context, part)


def _pickers(context: Context, part: Array, shape: Shape, axis: int) -> Sequence[Array]:
    if _is_mask(part):
        _check_mask(context, part, shape, axis)
        return arrays.selected_positions(context, part)
    if context.options.boundscheck:
        arrays.check_everywhere(
            context,
            part.shape,
            lambda *at: checked_position(context, _picked(context, part, at), shape[axis], f"axis {axis}"),
        )
    return (part,)


def _picked(context: Context, picker: Array, at: Sequence[Index]) -> Index:
    return as_index(context.builder.cast(arrays.element(context, picker, at), INT64))


def _check_mask(context: Context, mask: Array, shape: Shape, first: int) -> None:
    if first + len(mask.shape) > len(shape):
        context.fail(IndexError, f"too many indices for array: array is {len(shape)}-dimensional")
    for axis, size in enumerate(mask.shape, first):
        message = (
            f"boolean index did not match indexed array along axis {axis}; "
            "size of axis is {} but size of corresponding boolean axis is {}"
        )
        arrays.check_equal(context, shape[axis], size, message, IndexError)


def _wrapped(context: Context, index: Index, size: Index) -> Index:
    builder = context.builder
    if context.require(index, optional=True):
        return index
    negative = builder.apply("less", index, ZERO)
    return as_index(builder.select(negative, index + size, index))


def checked_position(context: Context, index: Index, size: Index, where: str) -> Index:
    """The position that an index means. It may be negative, and must be in bounds."""
    builder = context.builder
    position = _wrapped(context, index, size)
    if context.options.boundscheck:
        holds = [
            builder.apply("less_equal", low, high)
            for low, high in ((ZERO, position), (position, size - 1))
            if not context.require(high - low, optional=True)
        ]
        context.check(
            builder.all(holds),
            IndexError,
            f"index {{}} is out of bounds for {where} with size {{}}",
            index,
            size,
        )
    return position


def slice_axis(context: Context, part: slice, size: Index) -> tuple[Index, Index, Index]:
    """The length, start and step of a slice of an axis."""
    builder = context.builder
    step = ONE if part.step is None else _slice_index(context, part.step)
    context.check(builder.apply("not_equal", step, ZERO), ValueError, "slice step cannot be zero")
    forward = context.require(step - 1)
    if forward or context.require(-step - 1):
        return *_slice_span(context, part, size, step, forward), step
    length, start = builder.branch(
        builder.apply("less", ZERO, step),
        lambda: _slice_span(context, part, size, step, True),
        lambda: _slice_span(context, part, size, step, False),
    )
    return minimum(maximum(as_index(length), 0), size), as_index(start), step


def _slice_span(
    context: Context, part: slice, size: Index, step: Index, forward: bool
) -> tuple[Index, Index]:
    builder = context.builder
    low, high = (ZERO, size) if forward else (Index(-1), size - 1)

    def bound(value: Value, default: Index) -> Index:
        if value is None:
            return default
        index = _slice_index(context, value)
        if context.require(index):
            return index if context.require(high - index) else minimum(index, high)
        if context.require(-index - 1):
            return index + size if context.require(index + size - low) else maximum(index + size, low)
        wrapped = as_index(builder.select(builder.apply("less", index, ZERO), index + size, index))
        return minimum(maximum(wrapped, low), high)

    start, stop = bound(part.start, low if forward else high), bound(part.stop, high if forward else low)
    span, stride = (stop - start, step) if forward else (start - stop, -step)
    length = (span - 1) // stride + 1
    return length if context.require(span) or context.require(length) else maximum(length, 0), start


def _slice_index(context: Context, value: Value) -> Index:
    if is_huge(value):
        value = INT64_RANGE[1] if value > 0 else -INT64_RANGE[1]
    return numbers.to_index(context, value)
