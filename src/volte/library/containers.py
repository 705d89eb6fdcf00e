"""The methods and operators of lists, tuples, dicts and ranges. A list may have a run-time length in all of them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from volte.frontend import arrays, heaps, indexing, iteration, keyed, lists, numbers, registry, stores
from volte.frontend.context import Context, Path
from volte.frontend.forms import is_older
from volte.frontend.registry import implements, method
from volte.frontend.values import Container, Range, Rows, Shared, Value, integers, number, sequence_items
from volte.ir.index import ONE, ZERO
from volte.ir.nodes import Region
from volte.ir.types import as_index
from volte.library import core
from volte.library.core import primitive
from volte.library.python import in_any_order, single


@method(list, "append")
@primitive
def append(context: Context, items: Container, value: Value, /) -> None:
    if isinstance(items, Shared):
        heaps.append(items, value)
    else:
        context.replace_contents(items, lists.appended(context, items.items, value))


@primitive
def _drop_last(context: Context, items: Container) -> None:
    if isinstance(items, Shared):
        heaps.drop_last(items)
    else:
        context.replace_contents(items, lists.shortened(items.items))


@primitive
def _become(context: Context, container: Container, other: Container) -> None:
    context.replace_contents(container, other.items)


@method(list, "extend")
@primitive
def extend(context: Context, items: Container, more: Value, /) -> None:
    known = sequence_items(items), sequence_items(more)
    if known[0] is not None and known[1] is not None and not isinstance(items, Shared):
        context.replace_contents(items, known[0] + known[1])
    else:
        may_be_same = more is items or (isinstance(more, Shared) and more.kind is list)
        context.call(_append_all, items, Container(list, more.items) if may_be_same else more)


def _append_all(items: Any, more: Any) -> None:
    for item in more:
        items.append(item)


@method(list, "pop")
def pop(items: Any, index: Any = None, /) -> Any:
    if len(items) == 0:
        raise IndexError("pop from empty list")
    item = items[-1 if index is None else index]
    if index is not None:
        for k in range(index % len(items), len(items) - 1):
            items[k] = items[k + 1]
    _drop_last(items)
    return item


@method(list, "insert")
def insert(items: Any, index: Any, item: Any, /) -> None:
    place = max(index + len(items), 0) if index < 0 else min(index, len(items))
    items.append(item)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = item


@method(list, "index")
@method(tuple, "index")
def index(items: Any, wanted: Any, /) -> Any:
    for k, item in enumerate(items):
        if item == wanted:
            return k
    raise ValueError("the item is not in the sequence")


@method(list, "count")
@method(tuple, "count")
def count(items: Any, wanted: Any, /) -> Any:
    return sum(bool(item == wanted) for item in items)


@method(list, "remove")
def remove(items: Any, wanted: Any, /) -> None:
    items.pop(items.index(wanted))


@method(list, "reverse")
def reverse(items: Any, /) -> None:
    _become(items, items[::-1])


@method(list, "clear")
@method(dict, "clear")
def clear(container: Any, /) -> None:
    _become(container, type(container)())


@method(list, "copy")
@method(dict, "copy")
@primitive
def copy(context: Context, container: Container, /) -> Container:
    return Container(container.kind, container.items)


@method(list, "sort")
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    _become(items, sorted(items, key=key, reverse=reverse))


@implements(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(in_any_order(iterable) if key is None else iterable)
    keys = items if key is None else [key(item) for item in items]
    if core.is_known(keys) and core.is_known(reverse):
        return [items[k] for k in _known_order(keys, reverse)]
    # A stable merge sort of the positions, in runs that double in length.
    length, run = len(items), 1
    order = np.arange(length)
    while run < length:
        earlier = order.copy()
        for start in range(0, length, 2 * run):
            middle, end = min(start + run, length), min(start + 2 * run, length)
            left, right = start, middle
            for place in range(start, end):
                takes_right = left == middle
                if left < middle and right < end:
                    first, second = keys[earlier[left]], keys[earlier[right]]
                    takes_right = bool(first < second if reverse else second < first)
                order[place] = earlier[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        run *= 2
    return [items[k] for k in order]


@primitive
def _known_order(context: Context, keys: Value, reverse: bool) -> Value:
    known = iteration.all_items(context, keys)
    return tuple(context.compute(sorted, range(len(known)), key=known.__getitem__, reverse=reverse))


# Operators. The front end has done them already where all lengths and positions are known.


@primitive
def _positions(context: Context, key: slice, size: Value) -> Range:
    length, start, step = indexing.slice_axis(context, key, numbers.to_index(context, size))
    return Range(*integers((start, start + length * step, step)))


@method(list, "__getitem__")
def part(items: Any, key: Any) -> Any:
    return [items[k] for k in _positions(key, len(items))]


@method(list, "__setitem__")
def set_part(items: Any, key: Any, values: Any) -> None:
    places, new = _positions(key, len(items)), list(values)
    if key.step is None or key.step == 1:
        _become(items, items[: places.start] + new + items[places.stop :])
        return
    core.same_size(
        len(new), len(places), "attempt to assign sequence of size {} to extended slice of size {}"
    )
    for place, value in zip(places, new, strict=True):
        items[place] = value


@method(list, "__delitem__")
def delete(items: Any, key: Any) -> None:
    if isinstance(key, slice):
        places = _positions(key, len(items))
        _become(items, [items[k] for k in range(len(items)) if k not in places])
    else:
        items.pop(key)


@method(list, "__add__")
def concatenate(first: Any, second: Any) -> Any:
    joined = first.copy()
    joined.extend(second)
    return joined


@method(list, "__mul__")
def repeat(items: Any, times: Any) -> Any:
    length = len(items)
    return [items[k % length] for k in range(length * operator.index(times))]


@method(list, "__contains__")
def contains(items: Any, wanted: Any) -> Any:
    return any(item == wanted for item in items)


@method(list, "__eq__")
def equal(first: Any, second: Any) -> Any:
    return len(first) == len(second) and all(first[k] == second[k] for k in range(len(first)))


method(list, "__ne__")(lambda first, second: not equal(first, second))


def _register_order(compare: Any) -> None:
    def in_order(first: Any, second: Any) -> Any:
        for k in range(min(len(first), len(second))):
            if first[k] != second[k]:
                return compare(first[k], second[k])
        return compare(len(first), len(second))

    registry.METHODS[list, f"__{compare.__name__}__"] = in_order


for _compare in (operator.lt, operator.le, operator.gt, operator.ge):
    _register_order(_compare)


@method(range, "__contains__")
def in_range(steps: Any, number: Any) -> Any:
    offset = int(number) - steps.start
    return offset % steps.step == 0 and 0 <= offset // steps.step < len(steps)


@method(range, "__getitem__")
def range_item(steps: Any, key: Any) -> Any:
    if isinstance(key, slice):
        places = _positions(key, len(steps))
        first, step = steps.start, steps.step
        return range(first + places.start * step, first + places.stop * step, places.step * step)
    if not -len(steps) <= key < len(steps):
        raise IndexError("range object index out of range")
    return steps.start + operator.index(key) % len(steps) * steps.step


# Arrays


@primitive
def _item_layout(context: Context, items: Container) -> tuple[Value, Value]:
    """The dtype and the shape of the first item as an array. If there is none, the sizes that may vary are 0."""
    builder, rows = context.builder, items.items
    assert isinstance(rows, Rows)
    has_items = builder.apply("less_equal", ONE, rows.length)
    with context.following(Path(builder.arm(has_items, True))) as path:
        first = arrays.as_array(context, lists.item(context, rows, ZERO))
    defaults = tuple(size if is_older(size, path.start) else ZERO for size in first.shape)
    sizes = builder.emit_branch(has_items, path.scope.close(first.shape), Region((), (), defaults))
    return first.element.dtype, tuple(number(stores.as_size(as_index(size)), weak=True) for size in sizes)


@method(list, "__array__")
def to_array(items: Any, dtype: Any) -> Any:
    natural, shape = _item_layout(items)
    dtype = natural if dtype is None else dtype
    if not shape:
        return core.build((len(items),), lambda k: core.convert(single(items[k]), dtype))
    result = np.empty((len(items), *shape), dtype)
    for k, item in enumerate(items):
        row = np.asarray(item, dtype)
        for size, wanted in zip(row.shape, shape, strict=True):
            core.same_size(
                size, wanted, "setting an array element with a sequence: the parts have different shapes"
            )
        result[k] = row
    return result


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = list(iter) if count < 0 else _first(iter, count)
    return np.array(items, dtype)


def _first(iterable: Any, count: Any) -> Any:
    items: list[Any] = []
    if count:
        for item in iterable:
            items.append(item)
            if len(items) == count:
                break
    core.same_size(len(items), count, "iterator too short: it has {} items, but {} were expected")
    return items


@method(np.ndarray, "tolist")
def tolist(a: Any, /) -> Any:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]


# Dicts whose keys are known when compiling. The others are in `hashing`.


@method(dict, "get")
def get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401


@method(dict, "setdefault")
def setdefault(mapping: Any, key: Any, default: Any = None, /) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


@method(dict, "update")
def update(mapping: Any, other: Any = (), /, **named: Any) -> None:
    _become(mapping, {**mapping, **dict(other), **named})


@method(dict, "__delitem__")
@primitive
def delete_key(context: Context, mapping: Container, key: Value) -> None:
    content = dict(mapping.items)
    context.compute(content.pop, keyed.known_key(context, mapping, key))
    context.replace_contents(mapping, content)


@method(dict, "pop")
def pop_key(mapping: Any, key: Any, /, *default: Any) -> Any:
    if default and key not in mapping:
        return default[0]
    value = mapping[key]
    del mapping[key]
    return value
