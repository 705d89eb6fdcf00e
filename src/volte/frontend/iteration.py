"""Everything that can be looped over, as a count and a way to get each item."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from volte.errors import CompileError
from volte.frontend import arrays, heaps, lists, merging, numbers, operators, records, registry
from volte.frontend.context import Context, Raised
from volte.frontend.values import (
    Array,
    Cell,
    Container,
    NeedsUnrolling,
    Range,
    Rows,
    Shared,
    Text,
    Value,
    identity,
    is_number,
    number,
    python_type,
    sequence_items,
)
from volte.ir.index import Index, maximum
from volte.ir.types import as_index
from volte.ir.values import now

MOST_UNROLLED = 1024
"""Copies of one statement that loops may be written out to, when they cannot stay loops."""
MOST_LISTED = 64
"""The same, when that only keeps the length of a list known."""
SHORT_STRING = 4


@dataclass(frozen=True, eq=False)
class Iteration:
    count: Index
    """Negative means none."""
    item: Callable[[Index], Value]
    uniform: bool = True
    """Whether `item` can take a run-time index."""
    is_parallel: bool = False
    used: Cell = field(default_factory=lambda: Cell(False))
    born: int = field(default_factory=now)


@dataclass(frozen=True, eq=False)
class Stream:
    """An iterator whose items cannot be had by index."""

    run: Callable[[Callable[[Value], Value]], None]
    """Calls a function with each item, until that gives a true value."""
    used: Cell = field(default_factory=lambda: Cell(False))
    born: int = field(default_factory=now)


def use_up(context: Context, iterator: Iteration | Stream) -> None:
    if iterator.used.content is not False:
        raise CompileError("this iterator is used more than once", "make it again, or make a list of it")
    context.set(iterator.used, True)


def iterate(context: Context, value: Value) -> Iteration:
    if isinstance(value, Stream):
        raise CompileError("a generator with `if` or several `for`s cannot be used here", "make a list of it")
    if isinstance(value, Iteration):
        use_up(context, value)
        return Iteration(value.count, value.item, value.uniform)
    if function := operators.special_method(context, value, "__iter__"):
        return iterate(context, context.call(function))
    if isinstance(value, Text):
        return iterate(context, context.call(registry.METHODS[Text, "__iter__"], value))
    if isinstance(value, range | Range):
        items = _range(
            context, *(numbers.to_index(context, part) for part in (value.start, value.stop, value.step))
        )
        return Iteration(items.count, items.item, is_parallel=isinstance(value, Range) and value.is_parallel)
    if isinstance(value, Array) and value.shape:
        return Iteration(value.shape[0], lambda index: _row(context, value, index))
    if isinstance(value, Container) and value.kind is dict:
        value = tuple(value.items)
    if isinstance(value, str) and records.may_make_strings(context):
        text = value
        return Iteration(
            Index(len(text)),
            lambda index: operators.get_item(context, text, number(index, True)),
            len(text) > SHORT_STRING,
        )
    if isinstance(value, str | bytes | frozenset | enum.EnumType):
        value = tuple(value)
    if (content := lists.content_of(value)) is not None:
        return _sequence(
            context, value, lists.length(content), isinstance(content, Rows) or lists.are_alike(content)
        )
    if isinstance(value, Array) or is_number(value) or value is None:
        context.fail(TypeError, f"'{python_type(value).__name__}' object is not iterable")
    raise CompileError(
        f"compiled code cannot loop over a {python_type(value).__name__}",
        "use a range, an array, a tuple or a list",
    )


def _range(context: Context, start: Index, stop: Index, step: Index) -> Iteration:
    builder = context.builder
    span = numbers.checked_index(context, "subtract", stop, start)
    if context.require(step - 1):
        count = span if step == 1 else (span - 1) // step + 1
    elif context.require(-step - 1):
        count = (-span - 1) // -step + 1
    else:
        count = -as_index(builder.apply("floor_divide", -span, step))
    return Iteration(
        builder.facts.simplify(count),
        lambda index: number(builder.facts.simplify(start + step * index), weak=True),
    )


def _row(context: Context, array: Array, index: Index) -> Value:
    if len(array.shape) == 1:
        return arrays.item(context, array, (index,))
    return array.view(array.shape[1:], (index, *identity(len(array.shape) - 1)))


def _sequence(context: Context, sequence: Value, length: Index, uniform: bool) -> Iteration:
    def item(index: Index) -> Value:
        content = lists.content_of(sequence) or ()
        if isinstance(sequence, Shared):
            # Whether the body resizes this very list is known only at run time.
            is_same = context.builder.apply("equal", lists.length(content), length)
            context.check(is_same, RuntimeError, "a list in a list changed length while it was looped over")
        elif lists.length(content) != length:
            raise CompileError("this list changes length while it is looped over", "loop over a copy")
        return heaps.item(context, sequence, index)

    return Iteration(length, item, uniform)


def known_count(context: Context, iteration: Iteration) -> int | None:
    count = context.builder.facts.simplify(iteration.count).value
    return None if count is None else max(count, 0)


def specialised_count(context: Context, iteration: Iteration) -> int | None:
    """A small count that the arguments decide, if the evaluation is one that guards on such things."""
    example = context.example(iteration.count) if context.specialises else None
    if example is None or example > MOST_LISTED:
        return known_count(context, iteration)
    return max(int(context.static(number(iteration.count), "a count")), 0)


def all_items(context: Context, value: Value) -> tuple[Value, ...]:
    """The items of something whose length is known when compiling."""
    value = Container(list, collect(context, value)) if isinstance(value, Stream) else value
    if (items := sequence_items(value)) is not None:
        return tuple(items)
    iteration = iterate(context, value)
    count = specialised_count(context, iteration)
    if count is None or count > MOST_UNROLLED:
        raise NeedsUnrolling(
            f"this needs a length that is known when compiling, and at most {MOST_UNROLLED}",
            "use a list or an array instead",
        )
    return _written_out(context, iteration, count)


def _written_out(context: Context, iteration: Iteration, count: int) -> tuple[Value, ...]:
    with context.unrolling(count):
        return tuple(iteration.item(Index(index)) for index in range(count))


def collect(context: Context, value: Value) -> lists.Content:
    """The content of `list(value)`."""
    if (content := lists.content_of(value)) is not None:
        return content if isinstance(content, Rows) else tuple(content)
    if not isinstance(value, Stream):
        value = iterate(context, value)
        count = specialised_count(context, value)
        is_short = count is not None and count <= (MOST_UNROLLED if context.specialises else MOST_LISTED)
        if count is not None and (is_short or not value.uniform):
            return _written_out(context, value, count)
        with contextlib.suppress(NeedsUnrolling, Raised):
            if rows := merging.tabulate(context, maximum(value.count, 0), value.item):
                return rows
    result = Container(list, ())
    context.call(registry.METHODS[list, "extend"], result, value)
    return lists.content_of(result) or ()


def unpack(context: Context, value: Value, count: int) -> tuple[Value, ...]:
    iteration = iterate(
        context, Container(list, collect(context, value)) if isinstance(value, Stream) else value
    )
    arrays.check_equal(
        context, maximum(iteration.count, 0), Index(count), "cannot unpack {} values into {} names"
    )
    return tuple(iteration.item(Index(index)) for index in range(count))
