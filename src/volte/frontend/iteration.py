"""Everything that can be looped over, as a count and a way to get each item."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from volte.errors import CompileError
from volte.frontend import arrays, numbers, operators
from volte.frontend.context import Context
from volte.frontend.values import (
    Array,
    Cell,
    Container,
    NeedsUnrolling,
    Range,
    Value,
    identity,
    is_number,
    number,
    python_type,
    sequence_items,
)
from volte.ir.index import Index
from volte.ir.types import as_index
from volte.ir.values import now

MOST_UNROLLED = 1024
"""Copies of one statement that loops may be written out to, when they cannot stay loops."""


@dataclass(frozen=True, eq=False)
class Iteration:
    count: Index
    """Negative means none."""
    item: Callable[[Index], Value]
    uniform: bool = True
    """Whether `item` can take a run-time index."""
    used: Cell = field(default_factory=lambda: Cell(False))
    born: int = field(default_factory=now)


def iterate(context: Context, value: Value) -> Iteration:
    if isinstance(value, Iteration):
        if value.used.content is not False:
            raise CompileError("this iterator is used more than once", "make it again, or make a list of it")
        context.set(value.used, True)
        return Iteration(value.count, value.item, value.uniform)
    if isinstance(value, range | Range):
        return _range(
            context, *(numbers.to_index(context, part) for part in (value.start, value.stop, value.step))
        )
    if isinstance(value, Array) and value.shape:
        return Iteration(value.shape[0], lambda index: _row(context, value, index))
    if isinstance(value, Container) and value.kind is dict:
        value = tuple(value.items)
    if isinstance(value, str | bytes):
        value = tuple(value)
    if (items := sequence_items(value)) is not None:
        return _sequence(context, value, len(items), operators.are_like_numbers(items))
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


def _sequence(context: Context, sequence: Value, length: int, uniform: bool) -> Iteration:
    def item(index: Index) -> Value:
        if len(sequence_items(sequence) or ()) != length:
            raise CompileError("this list changes length while it is looped over", "loop over a copy")
        return operators.get_item(context, sequence, number(index, weak=True))

    return Iteration(Index(length), item, uniform)


def known_count(context: Context, iteration: Iteration) -> int | None:
    count = context.builder.facts.simplify(iteration.count).value
    return None if count is None else max(count, 0)


def all_items(context: Context, value: Value) -> tuple[Value, ...]:
    """The items of something whose length is known when compiling."""
    if (items := sequence_items(value)) is not None:
        return tuple(items)
    iteration = iterate(context, value)
    count = known_count(context, iteration)
    if count is None or count > MOST_UNROLLED:
        raise NeedsUnrolling(
            f"this needs a length that is known when compiling, and at most {MOST_UNROLLED}",
            "fill an array in a `for` loop instead",
        )
    return tuple(iteration.item(Index(index)) for index in range(count))


def unpack(context: Context, value: Value, count: int) -> tuple[Value, ...]:
    iteration = iterate(context, value)
    arrays.check_equal(context, iteration.count, Index(count), "cannot unpack {} values into {} names")
    return tuple(iteration.item(Index(index)) for index in range(count))
