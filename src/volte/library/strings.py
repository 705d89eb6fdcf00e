"""Strings whose characters are chosen at run time, as in sequence alignment: arrays of code points.

A constant becomes one when a run-time position indexes it, or when it meets one where paths join.
"""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import records, registry, texts
from volte.frontend.context import Context
from volte.frontend.keyed import String
from volte.frontend.registry import implements, method
from volte.frontend.values import (
    Array,
    Container,
    Text,
    Value,
    is_number,
    python_type,
    sequence_items,
    type_of,
)
from volte.library import core
from volte.library.core import primitive

_NUMERAL = re.compile(r"\{(?:!s|:(?:0(\d+|\{\}))?([bodx]))?\}")
_BASES = {"b": 2, "o": 8, "d": 10, "x": 16}


@primitive
def _string(context: Context, codes: Array) -> Container:
    context.program.has_strings = True
    return Container(String, {"_codes": codes})


@primitive
def codes_of(context: Context, text: Value) -> Value:
    if isinstance(text, Text) and (found := _NUMERAL.fullmatch(text.template)):
        whole = text.numbers[0]
        if is_number(whole) and type_of(whole).is_integer:
            width = text.numbers[1] if found[1] == "{}" else int(found[1] or 1)
            return context.call(_numeral, whole, _BASES[found[2] or "d"], width)
    if isinstance(text, Text):
        raise CompileError(
            "this cannot be done to a string with formatted numbers in it", "work on the numbers"
        )
    if not issubclass(python_type(text), str):
        context.reject(text, "a string is needed here")
    return (records.as_string(context, text) if isinstance(text, str) else text).items["_codes"]


def _numeral(number: Any, base: Any, width: Any) -> Any:
    """The codes of an integer, with zeros in front up to the width."""
    rest, sign = abs(int(number)), int(number < 0)
    codes = np.full(max(width, 66), ord("0"), records.CODE)
    start = len(codes)
    while rest:
        start -= 1
        rest, digit = divmod(rest, base)
        codes[start] = digit + (ord("0") if digit < 10 else ord("a") - 10)
    start = min(start - sign, len(codes) - max(width, 1))
    codes[start] = ord("-") if sign else codes[start]
    return codes[start:]


def as_run_time_string(text: Any) -> Any:
    return _string(codes_of(text))


registry.METHODS[Text, "__iter__"] = as_run_time_string


def integer_of(text: Any, base: Any) -> Any:
    """Of digits with at most a sign. Python also allows spaces, underscores and prefixes."""
    codes, total = codes_of(text), 0
    sign = int(len(codes) > 1 and codes[0] in (ord("-"), ord("+")))
    if len(codes) == 0:
        raise ValueError("invalid literal for int(): ''")
    for code in codes[sign:]:
        digit = int(code - ord("0") if code <= ord("9") else (code | 32) - ord("a") + 10)
        if not (10 if code > ord("9") else 0) <= digit < base:
            raise ValueError("in compiled code, int() takes only digits and a sign from a run-time string")
        total = total * base + digit
    return -total if codes[0] == ord("-") else total


@method(String, "__getitem__")
def part(text: Any, key: Any) -> Any:
    codes = codes_of(text)
    return _string(codes[key] if isinstance(key, slice) else np.full(1, codes[operator.index(key)]))


method(String, "__len__")(lambda text: len(codes_of(text)))
method(String, "__iter__")(lambda text: (_string(np.full(1, code)) for code in codes_of(text)))
method(String, "__add__")(lambda text, other: _string(np.concatenate((codes_of(text), codes_of(other)))))
method(String, "__radd__")(lambda text, other: _string(np.concatenate((codes_of(other), codes_of(text)))))
method(String, "__mul__", "__rmul__")(lambda text, times: _string(np.tile(codes_of(text), max(times, 0))))


@method(String, "__eq__", "__req__")
def equal(text: Any, other: Any) -> Any:
    if not isinstance(other, str):
        return False
    first, second = codes_of(text), codes_of(other)
    return len(first) == len(second) and _stands_at(first, second, 0)


method(String, "__ne__", "__rne__")(lambda text, other: not equal(text, other))


def _register_order(name: str, compare: Any) -> None:
    method(String, f"__{name}__")(lambda a, b: compare(codes_of(a).tolist(), codes_of(b).tolist()))
    method(String, f"__r{name}__")(lambda a, b: compare(codes_of(b).tolist(), codes_of(a).tolist()))


for _compare in (operator.lt, operator.le, operator.gt, operator.ge):
    _register_order(_compare.__name__, _compare)


def _stands_at(codes: Any, wanted: Any, start: Any) -> Any:
    if core.is_known(len(wanted)) and len(wanted) == 1:
        return bool(core.element(codes, (start,)) == core.element(wanted, (0,)))
    return bool(np.all(core.window(codes, 0, start, len(wanted)) == wanted))


@method(String, "find")
def find(text: Any, sub: Any, /) -> Any:
    codes, wanted = codes_of(text), codes_of(sub)
    for start in range(len(codes) - len(wanted) + 1):
        if _stands_at(codes, wanted, start):
            return start
    return -1


method(String, "__contains__")(lambda text, sub: find(text, sub) >= 0)


@method(String, "index")
def index(text: Any, sub: Any, /) -> Any:
    if (start := find(text, sub)) < 0:
        raise ValueError("substring not found")
    return start


@method(String, "count")
def count(text: Any, sub: Any, /) -> Any:
    codes, wanted, found, free = codes_of(text), codes_of(sub), 0, 0
    for start in range(len(codes) - len(wanted) + 1):
        if start >= free and _stands_at(codes, wanted, start):
            found, free = found + 1, start + len(wanted)
    return found


method(String, "startswith")(lambda text, prefix, /: any(text[: len(p)] == p for p in _several(prefix)))


def _several(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


def _register_for_constants(name: str) -> None:
    def search(context: Context, text: str, /, *arguments: Value) -> Value:
        if any(python_type(argument) is String for argument in arguments):
            return context.call(registry.METHODS[String, name], text, *arguments)
        return context.compute(getattr(text, name), *context.static(arguments, "what is sought in a string"))

    method(str, name)(primitive(search))


for _name in ("find", "index"):
    _register_for_constants(_name)


@implements(ord)
def code_of(c: Any, /) -> Any:
    codes = codes_of(c)
    if len(codes) != 1:
        raise TypeError("ord() expected a character")
    return int(codes[0])


@implements(chr)
def character(i: Any, /) -> Any:
    if not 0 <= operator.index(i) < 0x110000:
        raise ValueError("chr() arg not in range(0x110000)")
    return _string(np.full(1, i, records.CODE))


@method(str, "join")
@method(String, "join")
@primitive
def join(context: Context, separator: Value, iterable: Value, /) -> Value:
    parts = context.call(list, iterable)
    known = sequence_items(parts)
    if known is None or not all(isinstance(part, str | Text) for part in (separator, *known)):
        return context.call(_joined, separator, parts)
    return texts.join([piece for part in known for piece in (separator, part)][1:])


def _joined(separator: Any, parts: Any) -> Any:
    between = codes_of(separator)
    total = sum(len(part) for part in parts) + len(between) * max(len(parts) - 1, 0)
    codes, end = np.empty(total + len(between), records.CODE), 0
    for part in parts:
        for piece in (codes_of(part), between):
            codes[end : end + len(piece)] = piece
            end += len(piece)
    return _string(codes[:total])
