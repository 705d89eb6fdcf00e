"""Strings with run-time numbers in them, for messages: f-strings, `%`, `format`, `str` and `+`."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

from volte.errors import CompileError
from volte.frontend import arrays, heaps
from volte.frontend.context import Context
from volte.frontend.values import (
    Array,
    Complex,
    Container,
    Either,
    Number,
    Rows,
    Text,
    Value,
    is_constant,
    is_number,
    is_weak,
    python_type,
)
from volte.signature import assemble

_PERCENT_FIELD = re.compile(r"%([-+ 0]?)(\d*(?:\.\d+)?)([sdfegEG%])")


def join(parts: Iterable[str | Text]) -> str | Text:
    texts = [
        part if isinstance(part, Text) else Text(part.replace("{", "{{").replace("}", "}}"), ())
        for part in parts
    ]
    template, numbers = "".join(text.template for text in texts), sum((text.numbers for text in texts), ())
    return Text(template, numbers) if numbers else template.format()


def formatted(
    context: Context, value: Value, conversion: str | None = None, specification: str | Text = ""
) -> str | Text:
    """One field of an f-string."""
    if isinstance(specification, Text):
        return _with_computed_format(context, value, conversion, specification)
    if not isinstance(specification, str):
        context.reject(specification, "a format must be a string")
    field = (
        "{" + (f"!{conversion}" if conversion else "") + (f":{specification}" if specification else "") + "}"
    )
    if is_constant(value):
        text: str = context.compute(field.format, value)
        return text
    if isinstance(value, Number):
        context.compute(field.format, python_type(value)(0))
        return Text(field, (value,))
    if isinstance(value, Text) and field in ("{}", "{!s}"):
        return value
    if (
        type(value) is tuple
        and not specification
        and all(is_number(item) and is_weak(item) for item in value)
    ):
        items = [part for item in value for part in (", ", formatted(context, item))]
        return join(["(", *items[1:], ",)" if len(value) == 1 else ")"])
    return Text(field, (_snapshot(context, value),))


def _with_computed_format(
    context: Context, value: Value, conversion: str | None, specification: Text
) -> Text:
    """A width or a precision that is known only at run time is a field within the field."""
    numbers = (value, *specification.numbers)
    if conversion or not all(isinstance(item, Number) or is_constant(item) for item in numbers):
        raise CompileError("this format must be known when compiling", "use a constant width and precision")
    field = "{:" + specification.template + "}"
    context.compute(field.format, *(item if is_constant(item) else python_type(item)(1) for item in numbers))
    return Text(field, numbers)


def _snapshot(context: Context, value: Value) -> Value:
    """The text is made later, from the value as it is now."""
    if isinstance(value, Array):
        return arrays.wrap_parts([arrays.copy(context, part) for part in value.parts])
    if isinstance(value, Container):
        return Container(value.kind, _snapshot(context, heaps.copied_out(context, value).items))
    if isinstance(value, Either):
        return Either(value.flags, _snapshot(context, value.options))
    if isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return assemble(type(value), tuple(value), *(_snapshot(context, part) for part in parts))
    if is_constant(value) or isinstance(value, Number | Complex | Text | Rows):
        return value
    raise CompileError(
        f"a {python_type(value).__name__} cannot be formatted in compiled code",
        "format numbers and arrays, or tuples, lists, dicts and dataclasses of them",
    )


def with_format(
    context: Context, template: str, values: Sequence[Value], named: Mapping[str, Value]
) -> str | Text:
    """`template.format(*values, **named)`."""

    def parts() -> Iterator[str | Text]:
        position = 0
        for literal, name, specification, conversion in context.compute(
            list, string.Formatter().parse(template)
        ):
            yield literal
            if name is None:
                continue
            if "{" in specification or not (name == "" or name.isdigit() or name.isidentifier()):
                raise CompileError(f"the field `{name}` of this format is not supported", "use an f-string")
            value = (
                context.compute(named.__getitem__, name)
                if name.isidentifier()
                else context.compute(values.__getitem__, int(name or position))
            )
            position += not name
            yield formatted(context, value, conversion, specification)

    return join(parts())


def with_percent(context: Context, template: str, value: Value) -> str | Text:
    """`template % value`."""
    literals, values = _PERCENT_FIELD.split(template)[::4], value if isinstance(value, tuple) else (value,)
    fields = _PERCENT_FIELD.findall(template)
    if any("%" in literal for literal in literals) or sum(kind != "%" for _, _, kind in fields) != len(
        values
    ):
        raise CompileError("this use of `%` for formatting is not supported", "use an f-string")
    remaining = iter(values)
    parts: list[str | Text] = [literals[0]]
    for (flag, size, kind), literal in zip(fields, literals[1:], strict=True):
        aligned = {"-": "<", "": ">" if size else ""}.get(flag, flag) + size
        if kind == "%":
            parts.append("%")
        elif kind == "s":
            parts.append(formatted(context, next(remaining), "s", aligned if flag in "-" else f">{size}"))
        else:
            number = context.call(int if kind == "d" else float, next(remaining))
            parts.append(formatted(context, number, None, aligned + kind))
        parts.append(literal)
    return join(parts)
