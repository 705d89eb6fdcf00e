"""Lists, objects and arrays that are changed while a list of run-time length holds them.

Such a list keeps copies of its items, so a change to one is refused at first. The refusal notes the *sites* that
made the item, and the program is evaluated again. What those sites make then lives in a heap, and is passed around as
a number that says where. So every name and every list that holds it sees each change.

    table = [[0] * m for _ in range(n)]     table       handles     0, 1, 2
    table[i][j] = 5                         records     (start, length, room) for each handle
                                            items       0 0 0 0 | 0 0 5 0 | 0 0 0 0

An object's record is its attributes. An array is an ordinary view of a `Pool`. Nothing is freed before the call ends.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from volte.errors import CompileError
from volte.frontend import arrays, lists, merging, numbers, stores
from volte.frontend.context import Context
from volte.frontend.forms import form_of, join_all, outside
from volte.frontend.sharing import Site
from volte.frontend.values import (
    HEAP,
    Array,
    Container,
    Either,
    Memory,
    Poison,
    Pool,
    Rows,
    Shared,
    Value,
    identity,
    integers,
    number,
    part_types,
    usable,
)
from volte.ir.index import ZERO, Index, ravel
from volte.ir.types import as_index, as_var
from volte.ir.values import Scalar, now
from volte.signature import Source, assemble, is_generator

DEEPEST_COPY = 8

_MOVED = Poison("this value is also held by a list of run-time length, and changed there", "store a copy")


class Heap:
    """Holds what the sites of one group make. A subroutine reaches its parts as it does globals."""

    def __init__(self) -> None:
        self.records, self.items = _lasting(list, ()), _lasting(list, ())
        self.load, self.save = _load, _save


def _lasting(kind: type, content: Any) -> Container:
    container = Container(kind, content)
    container.predate()
    container.site = HEAP
    return container


class Memo:
    """Holds the memo of a function that was decorated outside."""

    def __init__(self, table: Value) -> None:
        self.table = table


def lasting(context: Context, key: Hashable, make: Callable[[Context], Value]) -> Value:
    """A record that is made once for the whole call, before anything else is."""
    memos, outermost = context.program.memos, context.program.outermost
    if key not in memos:
        with outermost.builder.inside(outermost.paths[0].scope):
            memos[key] = Memo(make(outermost))
        for memory in (memos[key].table, *memos[key].table.items.values()):
            if isinstance(memory, Array):
                memory.root.predate()
                memory.root.lag.born = -1
            elif isinstance(memory, Container):
                memory.predate()
    return context.capture(Source(memos[key], "table"))


def _part(context: Context, group: Hashable, name: str) -> Container:
    heaps = context.program.heaps
    if group not in heaps:
        heaps[group] = Heap()
    part: Container = context.capture(Source(heaps[group], name))
    return part


def placed(context: Context, value: Array | Container, place: Hashable, is_last_resort: bool) -> Value:
    """A value that this place has just made, in a heap if that is wanted."""
    memories: list[Memory] = [part.root for part in value.parts] if isinstance(value, Array) else [value]
    if any(memory.sites or memory.seal.content or memory.links for memory in memories):
        return value
    site = Site(place, is_last_resort or context.stagings > 0)
    for memory in memories:
        memory.sites = frozenset([site])
    group = context.program.sharing.groups.get(site)
    if group is None or context.outside_parallel or any(map(context.aliases, memories)):
        return value
    if isinstance(value, Array):
        if context.is_subroutine or not (value.writable and arrays.is_contiguous(value)):
            return value
        moved: Value = _pooled(context, value)
    elif is_generator(value.kind):
        return value
    else:
        moved = _new(context, group, value)
    for memory in memories:
        context.set(memory, _MOVED)
    return moved


# Arrays


def _pooled(context: Context, array: Array) -> Array:
    builder = context.builder
    pools, used = _pools(context, array.element)
    start = numbers.to_index(context, used.items[0])
    end = stores.as_size(start + arrays.size_of(array))
    context.set(used, integers([end]))
    for pool in pools:
        context.set(pool, stores.grown(builder, context.contents(pool), (end,)))
    place = stores.as_size(start) + ravel(identity(len(array.shape)), array.shape)
    moved = Array(pools[0], array.shape, (place,), True, pools[1] if pools[1:] else None)
    arrays.assign(context, moved, array)
    return moved


def _pools(context: Context, element: Scalar) -> tuple[tuple[Pool, ...], Container]:
    """A pool for each part of the type, and how much of them is in use."""
    known: dict[Scalar, tuple[tuple[Pool, ...], Container]] = context.program.pools
    if element not in known:
        with context.builder.inside(context.paths[0].scope):
            pools = tuple(Pool(context.builder.empty(part, (ZERO,))) for part in part_types(element))
        for pool in pools:
            pool.pair = (pools[0], pools[1]) if pools[1:] else None
        known[element] = pools, _lasting(list, (0,))
    return known[element]


# Lists and objects


def _new(context: Context, group: Hashable, container: Container) -> Shared:
    records = _part(context, group, "records")
    handle = lists.length(records.items)
    if container.site is not None:
        context.program.dict_sites[group] = container.site
    record = _stretch_for(context, group, container.items) if container.kind is list else container.items
    context.replace_contents(
        records, lists.appended(context, lists.taking(context, records.items, record), record)
    )
    return Shared(context, container.kind, group, number(handle, weak=True))


def _record(shared: Shared) -> Value:
    context = shared.context
    records = _part(context, shared.group, "records").items
    if not isinstance(records, Rows):
        context.fail(ReferenceError, "nothing has been made yet that this could refer to")
    return merging.row(context, records, numbers.to_index(context, shared.handle))


def _set_record(shared: Shared, record: Value) -> None:
    context = shared.context
    records, handle = _part(context, shared.group, "records"), numbers.to_index(context, shared.handle)
    context.replace_contents(records, lists.replaced(context, records.items, handle, record))


def _stretch(shared: Shared) -> tuple[Index, ...]:
    """A list's start, length and room among the heap's items."""
    return tuple(stores.as_size(numbers.to_index(shared.context, part)) for part in _record(shared))


def _stretch_for(context: Context, group: Hashable, content: lists.Content) -> tuple[Value, ...]:
    """Puts a list's content after all the heap's items."""
    items, length = _part(context, group, "items"), lists.length(content)
    start = lists.length(items.items)
    if content != ():
        whole, rows = _in_one_form(context, items.items, content)
        context.replace_contents(items, _pasted(context, whole, rows, length))
    return integers((start, length, length))


def _in_one_form(context: Context, *contents: lists.Content) -> list[Rows]:
    forms = [
        form
        for content in contents
        for form in ([outside(content.form, now())] if isinstance(content, Rows) else map(form_of, content))
    ]
    form = usable(join_all(forms, context))
    return [merging.as_rows(context, content, form) for content in contents]


def _pasted(context: Context, whole: Rows, rows: Rows, room: Index) -> Rows:
    pasted = stores.pasted(context.builder, whole.stores, whole.length, rows.stores, rows.length, room)
    return Rows(stores.as_size(whole.length + room), whole.form, pasted)


def _window(context: Context, whole: Rows, start: Index, length: Index) -> Rows:
    return Rows(length, whole.form, stores.window(context.builder, whole.stores, start, length))


def _load(shared: Shared) -> Any:
    """Its present content."""
    if shared.kind is not list:
        return _record(shared)
    whole = _part(shared.context, shared.group, "items").items
    return _window(shared.context, whole, *_stretch(shared)[:2]) if isinstance(whole, Rows) else ()


def _save(shared: Shared, content: Any) -> None:
    """Replaces all of its content. A list keeps its place if there is room."""
    context, builder = shared.context, shared.context.builder
    if shared.kind is not list:
        _set_record(shared, content)
        return
    (start, _, room), length = _stretch(shared), lists.length(content)
    if content != ():
        items = _part(context, shared.group, "items")
        whole, rows = _in_one_form(context, items.items, content)
        fits = builder.apply("less_equal", length, room)
        start = as_index(builder.select(fits, start, whole.length))
        room = as_index(builder.select(fits, room, 2 * length))
        end = as_index(builder.select(fits, whole.length, whole.length + room))
        filled = stores.as_size(as_index(builder.select(fits, length, room)))
        pasted = stores.pasted(builder, whole.stores, stores.as_size(start), rows.stores, length, filled)
        context.replace_contents(items, Rows(stores.as_size(end), whole.form, pasted))
    _set_record(shared, integers((start, length, room)))


def item(context: Context, sequence: Value, index: Index) -> Value:
    """Of any list or tuple. Here and below, the index is in bounds, and the cost does not grow with the length."""
    if isinstance(sequence, Shared):
        sequence, index = _part(context, sequence.group, "items"), _stretch(sequence)[0] + index
    return lists.item(context, lists.content_of(sequence) or (), index)


def set_item(shared: Shared, index: Index, value: Value) -> None:
    context, items = shared.context, _part(shared.context, shared.group, "items")
    context.replace_contents(items, lists.replaced(context, items.items, _stretch(shared)[0] + index, value))


def drop_last(shared: Shared) -> None:
    start, length, room = _stretch(shared)
    _set_record(shared, integers((start, length - 1, room)))


def append(shared: Shared, value: Value) -> None:
    context, builder = shared.context, shared.context.builder
    items, (start, length, room) = _part(context, shared.group, "items"), _stretch(shared)
    whole, larger = lists.taking(context, items.items, value), 2 * length + 2

    def move() -> tuple[Any, ...]:
        moved = _pasted(context, whole, _window(context, whole, start, length), larger)
        return whole.length, larger, moved.length, *moved.stores

    results = builder.branch(
        builder.apply("less", length, room), lambda: (start, room, whole.length, *whole.stores), move
    )
    start, room, end = (stores.as_size(as_index(result)) for result in results[:3])
    whole = Rows(end, whole.form, tuple(map(as_var, results[3:])))
    context.replace_contents(items, merging.with_row(context, whole, start + length, value, has_room=True))
    _set_record(shared, integers((start, length + 1, room)))


def copied_out(context: Context, value: Value, depth: int = 0) -> Value:
    """The value with ordinary containers in place of those in heaps, for code that takes it apart."""
    if not context.program.heaps:
        return value
    if depth > DEEPEST_COPY:
        raise CompileError(
            "objects that refer to others of their own kind cannot leave compiled code",
            "return or print the numbers in them",
        )
    if isinstance(value, Container) and not is_generator(value.kind):
        content = value.items
        copy = copied_out(context, content, depth + isinstance(value, Shared))
        return value if copy is content and not isinstance(value, Shared) else Container(value.kind, copy)
    if isinstance(value, Rows):

        def row(index: Index) -> Value:
            return copied_out(context, merging.row(context, value, index), depth)

        return merging.tabulate(context, value.length, row) if _refers(value.form) else value
    if isinstance(value, Either):
        return dataclasses.replace(value, options=copied_out(context, value.options, depth))
    if isinstance(value, tuple | dict):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [copied_out(context, child, depth) for child in old]
        if any(first is not second for first, second in zip(old, new, strict=True)):
            return assemble(type(value), tuple(value), *new)
    return value


def _refers(form: Any) -> bool:
    inner = [getattr(form, name, None) for name in ("item", "content")]
    inner += [*getattr(form, "children", ()), *getattr(form, "options", ())]
    return getattr(form, "kind", None) is Shared or any(map(_refers, filter(None, inner)))
