"""Sets, and dicts whose keys are computed at run time: hash tables over lists.

The entries stay in the order of their insertion. A removed one is only marked, until the table next grows.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import keyed, registry
from volte.frontend.context import Context
from volte.frontend.keyed import DefaultTable, Members, Table, View
from volte.frontend.registry import Implementation, implements, method
from volte.frontend.values import Container, Value, is_number, python_type, type_of
from volte.library import containers, core
from volte.library.core import primitive
from volte.library.python import in_any_order

_FEWEST_SLOTS = 8
_SCRAMBLE = -0x61C8864680B583EB
"""2**64 over the golden ratio, as a signed number."""


def _of(kinds: tuple[type, ...], *names: str) -> Callable[[Implementation], Implementation]:
    def enter(function: Implementation) -> Implementation:
        for kind in kinds:
            method(kind, *names)(function)
        return function

    return enter


_ALL = (*keyed.DICTS, Members)


@primitive
def _record(context: Context, kind: type, /, **fields: Value) -> Container:
    return Container(kind, fields)


@primitive
def _field(context: Context, record: Container, name: str) -> Value:
    return record.items[name]


@primitive
def _change(context: Context, record: Container, /, **fields: Value) -> None:
    context.replace_contents(record, record.items | fields)


@primitive
def _check_key(context: Context, key: Value) -> None:
    if not (is_number(key) and type_of(key).kind in "biu"):
        raise CompileError(
            f"a {python_type(key).__name__} cannot be in a set, or be a key beside those computed at run time",
            "use integers, or tuples of them",
        )


def _hash(key: Any) -> Any:
    if isinstance(key, tuple):
        mixed = np.int64(0)
        for part in key:
            mixed = mixed * _SCRAMBLE + _hash(part)
        return mixed
    _check_key(key)
    product = core.cast(key, np.int64) * _SCRAMBLE
    return product ^ (product >> 32)


def _no_entries(factory: Any = None) -> Any:
    slots = np.full(_FEWEST_SLOTS, -1)
    return {"_keys": [], "_values": [], "_live": [], "_slots": slots, "_size": 0, "_factory": factory}


def _search(table: Any, key: Any) -> Any:
    """The key's entry, or -1; and the slot that has it, or would."""
    slots, keys, live = _field(table, "_slots"), _field(table, "_keys"), _field(table, "_live")
    slot = _hash(key) & (len(slots) - 1)
    while slots[slot] >= 0 and not (live[slots[slot]] and keys[slots[slot]] == key):
        slot = (slot + 1) & (len(slots) - 1)
    return slots[slot], slot


def _entries(table: Any) -> Any:
    live = _field(table, "_live")
    return np.flatnonzero(np.array(live, bool))


def _make_room(table: Any) -> None:
    """Drops the removed entries, and leaves most slots free."""
    keys, values, live = _field(table, "_keys"), _field(table, "_values"), _field(table, "_live")
    slots, kept = np.full(_FEWEST_SLOTS << len(table).bit_length(), -1), 0
    for entry in range(len(keys)):
        if live[entry]:
            keys[kept], values[kept], live[kept] = keys[entry], values[entry], True
            slot = _hash(keys[kept]) & (len(slots) - 1)
            while slots[slot] >= 0:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot], kept = kept, kept + 1
    while len(keys) > kept:
        keys.pop(), values.pop(), live.pop()
    _change(table, _slots=slots)


@_of(keyed.DICTS, "__setitem__")
def put(table: Any, key: Any, value: Any) -> None:
    entry, slot = _search(table, key)
    keys, values = _field(table, "_keys"), _field(table, "_values")
    if entry >= 0:
        values[entry] = value
        return
    _field(table, "_slots")[slot] = len(keys)
    keys.append(key)
    values.append(value)
    _field(table, "_live").append(True)
    _change(table, _size=len(table) + 1)
    if 2 * len(keys) > len(_field(table, "_slots")):
        _make_room(table)


@_of(keyed.DICTS, "__getitem__")
def look_up(table: Any, key: Any) -> Any:
    entry, factory = _search(table, key)[0], _field(table, "_factory")
    if entry >= 0:
        return _field(table, "_values")[entry]
    if factory is None:
        raise KeyError("the key is not in the dict")
    table[key] = value = factory()
    return value


@_of(keyed.DICTS, "__delitem__")
@method(Members, "remove")
def remove(table: Any, key: Any, /) -> None:
    entry = _search(table, key)[0]
    if entry < 0:
        raise KeyError("the key is not there")
    _field(table, "_live")[entry] = False
    _change(table, _size=len(table) - 1)


_of(_ALL, "__contains__")(lambda table, key: _search(table, key)[0] >= 0)
_of(_ALL, "__len__")(lambda table: _field(table, "_size"))
_of(_ALL, "clear")(lambda table, /: _change(table, **_no_entries(_field(table, "_factory"))))
_of(keyed.DICTS, "get")(containers.get)
_of(keyed.DICTS, "setdefault")(containers.setdefault)
_of(keyed.DICTS, "pop")(containers.pop_key)


@_of(_ALL, "copy", "__copy__")
@primitive
def copy(context: Context, table: Container, /) -> Container:
    parts = {
        name: context.call(_copied, table.items[name]) for name in ("_keys", "_values", "_live", "_slots")
    }
    return Container(table.kind, table.items | parts)


def _copied(part: Any) -> Any:
    return part.copy()


# Dicts


@implements(Table)
def new_table(pairs: Any = (), /) -> Any:
    table = _record(Table, **_no_entries())
    update(table, pairs)
    return table


@implements(collections.defaultdict)
def new_default_table(factory: Any = None, pairs: Any = (), /) -> Any:
    table = _record(DefaultTable, **_no_entries(factory))
    update(table, pairs)
    return table


@_of(keyed.DICTS, "update")
def update(table: Any, pairs: Any = (), /) -> None:
    for key, value in pairs.items() if isinstance(pairs, dict) else pairs:
        table[key] = value


_of(keyed.DICTS, "keys")(lambda table, /: _record(View, _table=table, _part="_keys"))
_of(keyed.DICTS, "values")(lambda table, /: _record(View, _table=table, _part="_values"))
_of(keyed.DICTS, "items")(lambda table, /: _record(View, _table=table, _part=None))
_of(keyed.DICTS, "__iter__")(lambda table: _walk(table, "_keys"))
method(View, "__iter__")(lambda view: _walk(_field(view, "_table"), _field(view, "_part")))
method(View, "__len__")(lambda view: len(_field(view, "_table")))
method(Table, "__reduce__")(lambda table: list(table.items()))


def _walk(table: Any, part: Any) -> Any:
    entries = _entries(table)

    def item(entry: Any) -> Any:
        if len(table) != len(entries):
            raise RuntimeError("dictionary changed size during iteration")
        if part is None:
            return _field(table, "_keys")[entry], _field(table, "_values")[entry]
        return _field(table, part)[entry]

    return (item(entry) for entry in entries)


def find_among_constants(mapping: Any, key: Any) -> Any:
    """For an ordinary dict: the key's position, or -1."""
    _hash(key)
    found = -1
    for position, other in enumerate(mapping):
        found = position if other == key else found
    return found


method(dict, "__contains__")(lambda mapping, key: find_among_constants(mapping, key) >= 0)


@method(dict, "__getitem__")
def look_up_among_constants(mapping: Any, key: Any) -> Any:
    position = find_among_constants(mapping, key)
    if position < 0:
        raise KeyError("the key is not in the dict")
    return mapping.values()[position]


# Sets


@implements(set)
def new_set(iterable: Any = (), /) -> Any:
    members = _record(Members, **_no_entries())
    members.update(iterable)
    return members


method(Members, "add")(lambda members, member, /: put(members, member, None))


@method(Members, "discard")
def discard(members: Any, member: Any, /) -> None:
    if member in members:
        remove(members, member)


@method(Members, "update")
def add_all(members: Any, iterable: Any, /) -> None:
    for member in in_any_order(iterable):
        members.add(member)


registry.METHODS[Members, keyed.IN_ANY_ORDER] = lambda members: _walk(members, "_keys")


@method(Members, "__iter__")
def _in_order(members: Any) -> None:
    core.refuse("the order of a set is Python's own, and cannot be compiled", "loop over `sorted(...)` of it")
