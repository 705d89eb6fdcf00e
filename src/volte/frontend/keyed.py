"""Decides which dicts are hash tables, whose keys may be computed at run time.

A dict begins as an ordinary one, whose keys are known and whose values may differ in kind. If the program cannot be
compiled so, it is evaluated again, and the lines that made the dicts that were given other keys make tables.
"""

from __future__ import annotations

import collections
from typing import Any

from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.values import Container, NeedsUnrolling, Value, is_number

UNKNOWN: Any = object()
"""In place of a key that has to be searched for at run time."""

IN_ANY_ORDER = "__unordered__"
"""The method of a set that gives its members to code that cannot tell their order."""

EXTENT = "__extent__"
"""The method of a table that gives what must not change during a loop over it."""


class Table(dict[Any, Any]):
    """The kind of a dict that is a hash table."""


class DefaultTable(collections.defaultdict[Any, Any]):
    """The kind of a `defaultdict` that compiled code has made."""


class Tally(collections.Counter[Any]):
    """The kind of a `Counter`."""


class Queue(collections.deque[Any]):
    """The kind of a `deque`."""


class Items(tuple[Any, ...]):
    """The kind of a tuple of run-time length. Like a table, it is made only where nothing else compiles."""


class String(str):
    """The kind of a string whose characters are chosen at run time."""


class Members(set[Any]):
    """The kind of a set that compiled code has made."""


class View:
    """The kind of a dict's keys, values or items."""


class Bytes(bytes):
    """The kind of bytes that are made at run time. Like a table, they are a record with methods of its own."""


class ByteArray(bytearray):
    """The kind of a `bytearray` that compiled code has made."""


DICTS = (Table, DefaultTable, Tally)
STANDS_FOR: dict[type, type] = {
    Table: dict,
    DefaultTable: collections.defaultdict,
    Tally: collections.Counter,
    Queue: collections.deque,
    String: str,
    Items: tuple,
    Members: set,
    Bytes: bytes,
    ByteArray: bytearray,
    View: collections.abc.MappingView,
}


def _site(context: Context) -> Any:
    is_users = context.frames and not context.frames[-1].is_library
    return context.builder.location if is_users else None


def makes_table(context: Context) -> bool:
    """Whether the dicts of the current line are tables."""
    return _site(context) is not None and _site(context) in context.program.tables


def new_dict(context: Context, pairs: list[tuple[Value, ...]]) -> Value:
    if makes_table(context) and (
        context.program.has_strings or not any(isinstance(key, str) for key, _ in pairs)
    ):
        return context.call(Table, tuple(pairs))
    mapping = Container(dict, {})
    mapping.site = _site(context)
    mapping.content = {known_key(context, mapping, key): value for key, value in pairs}
    return mapping


def want_table(context: Context) -> None:
    """The dicts of the current line should be tables, if nothing else helps."""
    context.program.wanted_tables.add(_site(context))


def known_key(context: Context, mapping: Container, key: Value, only_reads: bool = False) -> Value:
    """The key as a constant. For code that only reads, it may be `UNKNOWN` instead."""
    try:
        return context.static(key, "a key")
    except NeedsUnrolling:
        if is_number(key) or isinstance(key, tuple) or getattr(key, "kind", None) in (String, Items):
            if only_reads and UNKNOWN in context.program.tables:
                return UNKNOWN
            context.program.wanted_tables.add(UNKNOWN if only_reads else mapping.site)
        raise


def require_plain(kind: type) -> None:
    """For code that takes containers apart, and would show what a table is made of."""
    if kind in STANDS_FOR:
        raise CompileError(
            f"a {STANDS_FOR[kind].__name__} whose contents are computed at run time cannot be used here",
            "make a list of it, with `sorted(...)` or `list(d.items())`",
        )
