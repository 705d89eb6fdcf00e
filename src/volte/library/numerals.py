"""Numbers written in binary, as programs use them to count bits or to reverse them.

No string exists at run time. Each step gives another `Text`, which holds the number and how to write it.
"""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import registry
from volte.frontend.context import Context
from volte.frontend.registry import implements, method
from volte.frontend.values import Text, Value
from volte.library import strings
from volte.library.core import primitive

_PREFIXED = "{:#b}"
_BINARY = re.compile(r"\{:(?:0(\d+|\{\}))?b\}")

registry.PURE.update((bin, hex, oct))
implements(bin)(lambda number, /: format(operator.index(number), "#b"))
implements(oct)(lambda number, /: format(operator.index(number), "#o"))
implements(hex)(lambda number, /: format(operator.index(number), "#x"))


@implements(np.binary_repr)
def binary_repr(num: Any, width: Any = None) -> Any:
    number = operator.index(num)
    if width is None:
        return f"{number:b}"
    if number != 0 and (number if number > 0 else ~number).bit_length() + (number < 0) > width:
        raise ValueError("Insufficient bit width")
    return f"{number if number >= 0 else number + (1 << width):0{width}b}"


def _binary(text: Text, is_supported: bool) -> tuple[Value, Value]:
    """The number, and the width that zeros pad it to."""
    found = _BINARY.fullmatch(text.template)
    if not (found and is_supported):
        raise CompileError("this cannot be done to a string that is made at run time", "work on the numbers")
    return text.numbers[0], text.numbers[1] if found[1] == "{}" else int(found[1] or 1)


def _without_prefix(text: Text) -> Text:
    return Text("{:b}", text.numbers) if text.template == _PREFIXED else text


@method(str, "count")
@primitive
def count(context: Context, text: Value, *arguments: Value) -> Value:
    if isinstance(text, str):
        return context.compute(text.count, *context.static(arguments, "what is counted in a string"))
    return context.call(_set_bits, _binary(_without_prefix(text), arguments == ("1",))[0])


def _set_bits(number: Any) -> Any:
    return int(number).bit_count()


@method(str, "zfill")
@primitive
def zfill(context: Context, text: Value, width: Value, /) -> Value:
    if isinstance(text, str):
        return context.compute(text.zfill, context.static(width, "a width"))
    return context.call(_padded, *_binary(text, True), width)


def _padded(number: Any, width: Any, least: Any) -> Any:
    return f"{number:0{max(width, operator.index(least))}b}"


@method(str, "__getitem__")
@primitive
def part(context: Context, text: Value, key: Value) -> Value:
    is_special = (
        key in (slice(2, None), slice(None, None, -1)) and isinstance(text, Text) and "b}" in text.template
    )
    if isinstance(text, Text) and not is_special:
        return context.call(strings.part, text, key)
    role = "an index into a string"
    is_slice = isinstance(key, slice)
    key = (
        slice(*context.static((key.start, key.stop, key.step), role))
        if is_slice
        else context.static(key, role)
    )
    if isinstance(text, str):
        return context.compute(operator.getitem, text, key)
    if text.template == _PREFIXED and key == slice(2, None):
        return context.call(_digits, text.numbers[0])
    return context.call(_reversed, *_binary(text, key == slice(None, None, -1)))


def _unsigned(number: Any) -> Any:
    if number < 0:
        raise ValueError("the binary digits of a negative number cannot be taken apart")
    return int(number)


def _digits(number: Any) -> Any:
    return f"{_unsigned(number):b}"


def _reversed(number: Any, width: Any) -> Any:
    rest, result = _unsigned(number), 0
    length = max(rest.bit_length(), int(width), 1)
    for _ in range(length):
        rest, result = rest >> 1, 2 * result + (rest & 1)
    return f"{result:0{length}b}"


def parsed(context: Context, text: Value, base: Value) -> Value:
    """`int(text, base)`."""
    base = context.static(base, "a base")
    if not isinstance(text, Text):
        return context.compute(int, context.static(text, "a numeral"), base)
    return context.call(int, _binary(_without_prefix(text), base == 2)[0])
