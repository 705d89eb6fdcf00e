"""`print`. The kernel hands the run-time values to a callback, which takes the GIL and has Python print them.

So every kind of value is formatted exactly as Python would, and goes to whatever `sys.stdout` is at that moment.
"""

from __future__ import annotations

import ctypes
import dataclasses
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from volte.errors import CompileError, Failure, Location
from volte.frontend import arrays, foreign, heaps, keyed, records
from volte.frontend.context import Context
from volte.frontend.merging import row
from volte.frontend.registry import implements
from volte.frontend.values import (
    Array,
    Complex,
    Container,
    Either,
    Number,
    Range,
    Rows,
    Text,
    Value,
    is_number,
    is_static,
    parts_of,
    python_type,
    usable,
)
from volte.ir import nodes
from volte.ir.index import ZERO
from volte.ir.types import Operand, element_of
from volte.library import set_order
from volte.library.core import primitive

MOST_ARGUMENTS = 1000
"""Of a `ctypes` callback."""

Recipe = Callable[[Iterator[Any]], Any]
"""Makes a Python object from the next arguments of a callback."""

_pending = threading.local()


class _PrintFailure(Failure):
    """An exception cannot pass through native code, so it waits for the kernel to give up."""

    def exception(self, values: tuple[object, ...], location: Location | None) -> BaseException:
        error: BaseException = vars(_pending).pop("error", None) or super().exception(values, location)
        return error


@implements(print)
@primitive
def print_(
    context: Context,
    *values: Value,
    sep: Value = None,
    end: Value = None,
    file: Value = None,
    flush: Value = False,
) -> None:
    def show(values: Any, sep: Any, end: Any, file: Any, flush: Any) -> None:
        print(*values, sep=sep, end=end, file=file, flush=flush)

    _call_back(context, show, (heaps.copied_out(context, values), sep, end, file, flush))


@implements(warnings.warn)
@primitive
def warn(context: Context, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    """The warning names this line, or with `stacklevel` one that led here."""
    location = context.builder.location
    for _ in range(context.static(stacklevel, "`stacklevel`") - 1):
        location = location and (location.caller or location)
    file, line = (location.file, location.line) if location else ("<compiled>", 0)
    seen: dict[Any, Any] = {}

    def show(message: Any, category: Any) -> None:
        warnings.warn_explicit(message, category or UserWarning, file, line, registry=seen)

    _call_back(context, show, (message, category))


def _call_back(context: Context, show: Callable[..., None], values: tuple[Value, ...]) -> None:
    arguments: list[Operand | Array] = []
    recipe = _recipe(context, values, arguments)
    if len(arguments) > MOST_ARGUMENTS:
        raise CompileError(
            f"this prints more than {MOST_ARGUMENTS} separate numbers", "print an array of them"
        )

    def callback(*given: Any) -> int:
        try:
            show(*recipe(iter(given)))
        except BaseException as error:
            _pending.error = error
            return 1
        return 0

    types = (
        ctypes.c_void_p if isinstance(value, Array) else np.ctypeslib.as_ctypes_type(element_of(value).dtype)
        for value in arguments
    )
    function = ctypes.CFUNCTYPE(ctypes.c_int, *types)(callback)
    foreign.emit(
        context, function, arguments, kind=nodes.Print, failure=_PrintFailure(OSError, "cannot print")
    )


def _recipe(context: Context, value: Value, arguments: list[Operand | Array]) -> Recipe:
    """Adds to `arguments` what the recipe will need."""

    def made(function: Callable[..., Any], *parts: Value) -> Recipe:
        recipes = [_recipe(context, part, arguments) for part in parts]
        return lambda given: function(*(recipe(given) for recipe in recipes))

    if isinstance(value, Either):
        flags = tuple(Number(flag, True) for flag in value.flags)
        return made(lambda flags, options: options[flags.index(True)], flags, value.options)
    kind = python_type(usable(value))
    if is_static(value):
        return lambda _: value
    if isinstance(value, Number | Complex):
        arguments += parts_of(value)
        if isinstance(value, Number):
            return lambda given: kind(next(given))
        return lambda given: kind(complex(next(given), next(given)))
    if isinstance(value, Array):
        return _array(context, value, arguments)
    if isinstance(value, Text):
        return made(value.template.format, *value.numbers)
    if isinstance(value, Range | slice):
        return made(kind, value.start, value.stop, value.step)
    content = value.items if isinstance(value, Container) else value
    if kind is keyed.Members and content["_only_added"] is not True:
        context.call(set_order.refuse)
    if isinstance(content, Rows) and is_number(item := _any_item(context, content)):
        return made(
            lambda array: list(map(python_type(item), array)),
            context.call(np.array, value, python_type(item)),
        )
    if isinstance(content, tuple | dict):
        keys = tuple(content) if isinstance(content, dict) else ()
        return made(records.maker(kind, keys), *(content.values() if keys else content))  # type: ignore[union-attr]
    raise CompileError(
        f"compiled code cannot print this {kind.__name__}",
        "print numbers, arrays and strings, or tuples, dicts and dataclasses of them",
    )


def _any_item(context: Context, rows: Rows) -> Value:
    """Only for its type: the code that reads it is thrown away."""
    with context.builder.inside(context.builder.scope()):
        return row(context, rows, ZERO)


def _array(context: Context, array: Array, arguments: list[Operand | Array]) -> Recipe:
    parts = (arrays.wrap(arrays.materialise(context, part)) for part in array.parts)
    arguments += (*array.shape, *(dataclasses.replace(part, writable=False) for part in parts))
    rank, dtype, count = len(array.shape), array.element.dtype, len(array.parts)

    def recipe(given: Iterator[Any]) -> Any:
        result = np.empty([next(given) for _ in range(rank)], dtype)
        for part in (result.real, result.imag)[:count]:
            data = ctypes.string_at(next(given), math.prod(part.shape) * part.itemsize)
            part[...] = np.frombuffer(data, part.dtype).reshape(part.shape)
        return result

    return recipe
