"""Sets, and dicts whose keys are computed at run time: hash tables over lists.

The entries stay in the order of their insertion. A removed one is only marked, until most are.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import heaps, keyed, lists, numbers, registry
from volte.frontend.context import Context
from volte.frontend.iteration import Iteration
from volte.frontend.keyed import DefaultTable, Items, Members, Table, Tally, View
from volte.frontend.registry import Implementation, implements, method
from volte.frontend.values import Container, Value, is_number, python_type, type_of
from volte.ir.index import Index
from volte.library import containers, core, set_order
from volte.library.core import primitive
from volte.library.python import in_any_order
from volte.library.strings import codes_of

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
def record(context: Context, kind: type, /, **fields: Value) -> Container:
    return Container(kind, fields)


@primitive
def field(context: Context, record: Container, name: str) -> Value:
    return record.items[name]


@primitive
def change(context: Context, record: Container, /, **fields: Value) -> None:
    context.replace_contents(record, record.items | fields)


@primitive
def _check_key(context: Context, key: Value) -> None:
    if not (is_number(key) and type_of(key).kind in "biuf"):
        raise CompileError(
            f"a {python_type(key).__name__} cannot be in a set, or be a key beside those computed at run time",
            "use real numbers, strings, or tuples of them",
        )


def _hash(key: Any) -> Any:
    if isinstance(key, tuple):
        mixed = np.int64(0)
        for part in key:
            mixed = mixed * _SCRAMBLE + _hash(part)
        return mixed
    if isinstance(key, str):
        mixed = np.int64(0)
        for code in codes_of(key):
            mixed = (mixed + code) * _SCRAMBLE
        return mixed ^ (mixed >> 32)
    if key is None:
        return np.int64(0)
    _check_key(key)
    if core.dtype_of(key).kind == "f":
        # A whole float hashes as the integer that it equals.
        bounded = np.fmin(np.fmax(np.float64(key), -(2.0**62)), 2.0**62)
        key = core.cast(bounded, np.int64) + core.cast((bounded - np.trunc(bounded)) * 2.0**62, np.int64)
    product = core.cast(key, np.int64) * _SCRAMBLE
    return product ^ (product >> 32)


@primitive
def _free_slots(context: Context, count: Value) -> Value:
    slots = context.call(np.full, count, -1)
    return heaps.placed(context, slots, (_free_slots, context.builder.location), is_last_resort=False)


def _no_entries(factory: Any = None) -> Any:
    slots = _free_slots(_FEWEST_SLOTS)
    return {
        "_keys": [],
        "_values": [],
        "_live": [],
        "_slots": slots,
        "_size": 0,
        "_factory": factory,
        "_only_added": True,
    }


@primitive
def _at(context: Context, table: Container, name: str, entry: Value) -> Value:
    """An item of one of the table's lists, which needs no check."""
    items = table.items[name]
    if items.items == ():
        context.fail(IndexError, "the table is empty")
    return heaps.item(context, items, numbers.to_index(context, entry))


def _search(table: Any, key: Any) -> Any:
    """The key's entry, or -1; and the slot that has it, or would."""
    slots = field(table, "_slots")
    slot = _hash(key) & (len(slots) - 1)
    while (entry := core.element(slots, (slot,))) >= 0 and not (
        _at(table, "_live", entry) and _at(table, "_keys", entry) == key
    ):
        slot = (slot + 1) & (len(slots) - 1)
    return core.element(slots, (slot,)), slot


def _entries(table: Any) -> Any:
    live = field(table, "_live")
    return np.flatnonzero(np.array(live, bool))


def _make_room(table: Any) -> None:
    """New slots, of which most are free."""
    count = len(field(table, "_keys"))
    slots = _free_slots(core.apply("left_shift", np.int64(_FEWEST_SLOTS), np.int64(np.log2(count + 1.0))))
    for entry in range(count):
        slot = _hash(_at(table, "_keys", entry)) & (len(slots) - 1)
        while core.element(slots, (slot,)) >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        core.write(slots, (slot,), np.int64(entry))
    change(table, _slots=slots)


def _drop_removed(table: Any) -> None:
    entries = _entries(table)
    for name in ("_keys", "_values", "_live"):
        field(table, name)[:] = [_at(table, name, entry) for entry in entries]
    _make_room(table)


@_of(keyed.DICTS, "__setitem__")
def put(table: Any, key: Any, value: Any) -> None:
    entry, slot = _search(table, key)
    keys, values = field(table, "_keys"), field(table, "_values")
    if entry >= 0:
        values[entry] = value
        return
    core.write(field(table, "_slots"), (slot,), np.int64(len(keys)))
    keys.append(key)
    values.append(value)
    field(table, "_live").append(True)
    change(table, _size=len(table) + 1)
    if 2 * len(keys) > len(field(table, "_slots")):
        _make_room(table)


@_of(keyed.DICTS, "__getitem__")
def look_up(table: Any, key: Any) -> Any:
    entry, factory = _search(table, key)[0], field(table, "_factory")
    if entry >= 0:
        return _at(table, "_values", entry)
    if type(table) is collections.Counter:
        return 0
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
    field(table, "_live")[entry] = False
    change(table, _size=len(table) - 1, _only_added=False)
    if len(field(table, "_keys")) > 2 * len(table) + _FEWEST_SLOTS:
        _drop_removed(table)


_of(_ALL, "__contains__")(lambda table, key: _search(table, key)[0] >= 0)
_of(_ALL, "__len__")(lambda table: field(table, "_size"))
_of(_ALL, "clear")(lambda table, /: change(table, **_no_entries(field(table, "_factory"))))
_of(keyed.DICTS, "get")(containers.get)
_of(keyed.DICTS, "setdefault")(containers.setdefault)
_of(keyed.DICTS, "pop")(containers.pop_key)


@_of(_ALL, "copy", "__copy__")
@primitive
def copy(context: Context, table: Container, /) -> Container:
    parts = {
        name: context.call(_copied, table.items[name]) for name in ("_keys", "_values", "_live", "_slots")
    }
    return Container(table.kind, table.items | parts | {"_only_added": False})


def _copied(part: Any) -> Any:
    return part.copy()


# Dicts


@implements(Table)
def new_table(pairs: Any = (), /) -> Any:
    table = record(Table, **_no_entries())
    update(table, pairs)
    return table


@implements(collections.defaultdict)
def new_default_table(factory: Any = None, pairs: Any = (), /) -> Any:
    table = record(DefaultTable, **_no_entries(factory))
    update(table, pairs)
    return table


@_of((Table, DefaultTable), "update")
def update(table: Any, pairs: Any = (), /) -> None:
    for key, value in pairs.items() if isinstance(pairs, dict) else pairs:
        table[key] = value


_of((dict, *keyed.DICTS), "keys")(lambda table, /: record(View, _table=table, _part="_keys"))
_of((dict, *keyed.DICTS), "values")(lambda table, /: record(View, _table=table, _part="_values"))
_of((dict, *keyed.DICTS), "items")(lambda table, /: record(View, _table=table, _part=None))
_of(keyed.DICTS, "__iter__")(lambda table: _walk(table, "_keys"))
method(View, "__len__")(lambda view: len(field(view, "_table")))


@method(View, "__eq__")
def same_keys(view: Any, other: Any) -> Any:
    if not _holds_keys(view) or not (isinstance(other, set | frozenset) or _holds_keys(other)):
        core.refuse("of a dict's views, only its keys can be compared", "compare lists or sets of them")
    return len(view) == len(other) and all(key in field(view, "_table") for key in in_any_order(other))


method(View, "__ne__")(lambda view, other: not same_keys(view, other))


@primitive
def _holds_keys(context: Context, value: Value) -> bool:
    return isinstance(value, Container) and value.kind is View and value.items["_part"] == "_keys"


@method(View, "__iter__")
@primitive
def walk_view(context: Context, view: Container) -> Value:
    """A loop sees what it does to the values that are still to come."""
    mapping, part = view.items["_table"], view.items["_part"]
    if not (isinstance(mapping, Container) and mapping.kind is dict):
        return context.call(_walk, mapping, part)

    def listed() -> tuple[Value, ...]:
        return tuple(mapping.items.items() if part is None else getattr(mapping.items, part[1:])())

    entries, first = mapping.items, listed()

    def item(index: Index) -> Value:
        if mapping.items is entries:
            return lists.item(context, first, index)
        if list(mapping.items) != list(entries):
            context.fail(RuntimeError, "dictionary changed size during iteration")
        return lists.item(context, listed(), index)

    return Iteration(Index(len(first)), item, lists.are_alike(first))


@_of(_ALL, keyed.EXTENT)
def _extent(table: Any) -> Any:
    """The size alone would miss a key that is replaced by another."""
    return len(table) if _is_ordinary(table) else (len(table), len(field(table, "_keys")))


method(View, keyed.EXTENT)(lambda view: _extent(field(view, "_table")))


@primitive
def _is_ordinary(context: Context, mapping: Container) -> bool:
    return mapping.kind is dict


def _walk(table: Any, part: Any, order: Any = None) -> Any:
    entries, extent = _entries(table) if order is None else order, _extent(table)

    def item(entry: Any) -> Any:
        if _extent(table) != extent:
            raise RuntimeError("dictionary changed size during iteration")
        if part is None:
            return field(table, "_keys")[entry], field(table, "_values")[entry]
        return field(table, part)[entry]

    return (item(entry) for entry in entries)


@_of(keyed.DICTS, "popitem")
@method(dict, "popitem")
def pop_last(mapping: Any, /) -> Any:
    if not mapping:
        raise KeyError("popitem(): dictionary is empty")
    key = list(mapping)[-1]
    return key, mapping.pop(key)


@implements(dict.fromkeys)
def from_keys(iterable: Any, value: Any = None, /) -> Any:
    keys = list(iterable)
    return dict.fromkeys(keys, value) if core.is_known(keys) else Table((key, value) for key in keys)


# Counters


@implements(collections.Counter)
def new_tally(iterable: Any = (), /) -> Any:
    tally = record(Tally, **_no_entries())
    tally.update(iterable)
    return tally


@method(Tally, "update")
def count_all(tally: Any, iterable: Any = (), /) -> None:
    for key, count in iterable.items() if isinstance(iterable, dict) else ((key, 1) for key in iterable):
        tally[key] += count


@method(Tally, "most_common")
def most_common(tally: Any, n: Any = None) -> Any:
    return sorted(tally.items(), key=lambda pair: pair[1], reverse=True)[: None if n is None else max(n, 0)]


method(Tally, "total")(lambda tally, /: sum(tally.values()))
method(Tally, "__delitem__")(lambda tally, key: remove(tally, key) if key in tally else None)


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
    return tuple(mapping.values())[position]


# Sets


@implements(set)
def new_set(iterable: Any = (), /) -> Any:
    members = record(Members, **_no_entries())
    members.update(iterable)
    return members


method(Members, "add")(lambda members, member, /: put(members, member, None))


@method(Members, "discard")
def discard(members: Any, member: Any, /) -> None:
    if member in members:
        remove(members, member)


@method(Members, "update")
def add_all(members: Any, iterable: Any, /) -> None:
    if isinstance(iterable, set | frozenset | dict):
        change(members, _only_added=False)
    for member in in_any_order(iterable):
        members.add(member)


def _sifted(members: Any, other: Any, is_kept: Any) -> Any:
    others = other if isinstance(other, set) else set(other)
    kept = {member for member in in_any_order(members) if (member in others) == is_kept}
    change(kept, _only_added=False)
    return kept


@method(Members, "union", "__or__")
def union(members: Any, other: Any, /) -> Any:
    joined = members.copy()
    joined.update(other)
    return joined


def _register_in_place(name: str, operation: Any) -> None:
    def in_place(members: Any, other: Any) -> Any:
        kept = sorted(operation(members, other))
        members.clear()
        members.update(kept)
        change(members, _only_added=False)
        return members

    method(Members, name)(in_place)


method(Members, "intersection", "__and__")(lambda members, other, /: _sifted(members, other, True))
method(Members, "difference", "__sub__")(lambda members, other, /: _sifted(members, other, False))
method(Members, "issubset", "__le__")(lambda members, other, /: not members.difference(other))
method(Members, "isdisjoint")(lambda members, other, /: not members.intersection(other))
method(Members, "__ior__")(lambda members, other: members.update(other) or members)
_register_in_place("__iand__", operator.and_)
_register_in_place("__isub__", operator.sub)
method(Members, "__ne__")(lambda a, b: not a == b)  # noqa: SIM201


@method(Members, "__eq__")
def _same_members(members: Any, other: Any) -> Any:
    if _is_view(other):
        return same_keys(other, members)
    return isinstance(other, set | frozenset) and len(members) == len(other) and members <= other


@primitive
def _is_view(context: Context, value: Value) -> bool:
    return isinstance(value, Container) and value.kind is View


registry.METHODS[Members, keyed.IN_ANY_ORDER] = lambda members: _walk(members, "_keys")


@method(Members, "__iter__")
def _in_order(members: Any) -> Any:
    if not (core.is_known(field(members, "_only_added")) and field(members, "_only_added")):
        set_order.refuse()
    return _walk(members, "_keys", set_order.positions(field(members, "_keys")))


@method(Members, "__display__")
def _from_display(items: Any, may_be_reordered: Any) -> Any:
    members = set(items)
    change(members, _only_added=not may_be_reordered)
    return members


# Tuples of run-time length


def long_tuple(items: Any) -> Any:
    return record(Items, _items=items)


def _compared(name: str, compare: Any) -> None:
    def in_order(items: Any, other: Any) -> Any:
        if not isinstance(other, tuple):
            core.refuse("a tuple of run-time length can be compared only with a tuple", "make a list of it")
        return compare(field(items, "_items"), list(other))

    method(Items, name)(in_order)


for _compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    _compared(f"__{_compare.__name__}__", _compare)

method(Items, "__len__")(lambda items: len(field(items, "_items")))
method(Items, "__iter__")(lambda items: field(items, "_items"))
method(Items, "__contains__")(lambda items, wanted: wanted in field(items, "_items"))
method(Items, "__array__")(lambda items, dtype: np.array(field(items, "_items"), dtype))


@method(Items, "__getitem__")
def _part(items: Any, key: Any) -> Any:
    found = field(items, "_items")[key]
    return long_tuple(found) if isinstance(key, slice) else found


@method(Items, "__unzipped__")
def _columns(iterable: Any) -> Any:
    rows = list(iterable)
    return (long_tuple([row[k] for row in rows]) for k in range(min([len(row) for row in rows], default=0)))
