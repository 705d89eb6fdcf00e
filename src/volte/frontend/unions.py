"""Values that are of different kinds on different paths, such as None or a number.

Whatever is done to one is done to each of its options, in a branch on their flags.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from volte.frontend import control
from volte.frontend.context import Context
from volte.frontend.values import Either, Value, is_number, type_of, usable
from volte.ir.types import Operand
from volte.ir.values import TRUE

Operation = TypeVar("Operation", bound=Callable[..., Value])


def each(context: Context, value: Either, action: Callable[[Value], Value]) -> Value:
    """Results that are numbers of different types stay apart too."""
    result = _merged(context, value, lambda option: apart(action(option)))
    return result.options[0] if isinstance(result, Either) and len(result.options) == 1 else result


def promoted(context: Context, value: Value) -> Value:
    """A choice among floats as one float, as any other branch would give it. Other values, as they are."""
    if isinstance(value, Either) and all(is_number(x) and type_of(x).is_float for x in value.options):
        return _merged(context, value, lambda option: option)
    return value


def _merged(context: Context, value: Either, action: Callable[[Value], Value]) -> Value:
    def choose(options: Sequence[tuple[Operand, Value]]) -> Value:
        flag, option = options[0]
        if len(options) == 1:
            return action(option)
        return control.branch(context, flag, lambda: action(option), lambda: choose(options[1:]))

    options = list(zip(value.flags, value.options, strict=True))
    possible = [option for option in options if context.builder.facts.truth(option[0]) is not False]
    return usable(choose(possible or options[:1]))


def apart(value: Value) -> Value:
    """The value, such that a merge will not promote it."""
    return Either((TRUE,), (value,)) if is_number(value) else value


def _find(value: Value) -> Either | None:
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if type(value) in (tuple, list):
        return next(filter(None, map(_find, value)), None)
    return value if isinstance(value, Either) else None


def _replace(value: Value, old: Either, new: Value) -> Value:
    if isinstance(value, slice):
        return slice(*_replace((value.start, value.stop, value.step), old, new))
    if type(value) in (tuple, list):
        return type(value)(_replace(item, old, new) for item in value)
    return new if value is old else value


def distributing(operation: Operation) -> Operation:
    """An operation on the context and some values, made to take `Either` among them, in tuples and slices too."""

    @functools.wraps(operation)
    def distributed(context: Context, /, *values: Any) -> Value:
        if not context.unites or (found := _find(values)) is None:
            return operation(context, *values)
        return each(context, found, lambda option: distributed(context, *_replace(values, found, option)))

    return cast(Operation, distributed)
