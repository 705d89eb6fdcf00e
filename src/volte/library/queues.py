"""`collections.deque`, `heapq` and `bisect`, over lists."""

from __future__ import annotations

import bisect
import collections
import heapq
import operator
from typing import Any

import numpy as np

from volte.frontend.keyed import Queue
from volte.frontend.registry import attribute, implements, method
from volte.library.hashing import change, field, record

# A deque is the items of a list from `_head` on. One with a `maxlen` is short as a rule, and keeps no room in front.


@implements(collections.deque)
def deque(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is not None and operator.index(maxlen) < 0:
        raise ValueError("maxlen must be non-negative")
    items = list(iterable)
    kept = items if maxlen is None else items[max(len(items) - maxlen, 0) :]
    return record(Queue, _items=kept, _head=0, _maxlen=maxlen)


attribute(Queue, "maxlen")(lambda queue: field(queue, "_maxlen"))
method(Queue, "__len__")(lambda queue: len(field(queue, "_items")) - field(queue, "_head"))
method(Queue, "__contains__")(lambda queue, wanted: any(item == wanted for item in queue))
method(Queue, "__array__")(lambda queue, dtype: np.array(list(queue), dtype))
method(Queue, "copy", "__copy__")(lambda queue, /: deque(queue, queue.maxlen))
method(Queue, "count")(lambda queue, wanted, /: list(queue).count(wanted))


@method(Queue, "__iter__")
def _walk(queue: Any) -> Any:
    length = len(queue)

    def item(k: Any) -> Any:
        if len(queue) != length:
            raise RuntimeError("deque mutated during iteration")
        return queue[k]

    return (item(k) for k in range(length))


def _place(queue: Any, index: Any) -> Any:
    if not -len(queue) <= operator.index(index) < len(queue):
        raise IndexError("deque index out of range")
    return field(queue, "_head") + (index + len(queue) if index < 0 else index)


method(Queue, "__getitem__")(lambda queue, index: field(queue, "_items")[_place(queue, index)])


@method(Queue, "__setitem__")
def _put(queue: Any, index: Any, item: Any) -> None:
    field(queue, "_items")[_place(queue, index)] = item


@method(Queue, "append")
def append(queue: Any, item: Any, /) -> None:
    field(queue, "_items").append(item)
    if queue.maxlen is not None and len(queue) > queue.maxlen:
        queue.popleft()


@method(Queue, "appendleft")
def appendleft(queue: Any, item: Any, /) -> None:
    items = field(queue, "_items")
    if queue.maxlen is not None:
        items[:] = ([item] + items)[: queue.maxlen]
        return
    if field(queue, "_head") == 0:
        change(queue, _head=len(items) + 1)
        items[:] = [item] * (len(items) + 1) + items
    change(queue, _head=field(queue, "_head") - 1)
    items[field(queue, "_head")] = item


@method(Queue, "pop")
def pop(queue: Any, /) -> Any:
    if not queue:
        raise IndexError("pop from an empty deque")
    return field(queue, "_items").pop()


@method(Queue, "popleft")
def popleft(queue: Any, /) -> Any:
    items, head, item = field(queue, "_items"), field(queue, "_head") + 1, queue[0]
    if queue.maxlen is not None or 2 * head > len(items):
        items[:], head = items[head:], 0
    change(queue, _head=head)
    return item


@method(Queue, "extend")
def extend(queue: Any, iterable: Any, /) -> None:
    for item in list(iterable):
        queue.append(item)


@method(Queue, "extendleft")
def extendleft(queue: Any, iterable: Any, /) -> None:
    for item in list(iterable):
        queue.appendleft(item)


@method(Queue, "clear")
def clear(queue: Any, /) -> None:
    field(queue, "_items").clear()
    change(queue, _head=0)


@method(Queue, "rotate")
def rotate(queue: Any, n: Any = 1, /) -> None:
    items = list(queue)
    cut = -n % max(len(items), 1)
    field(queue, "_items")[:] = items[cut:] + items[:cut]
    change(queue, _head=0)


# Bisection


def _bisect(items: Any, lo: Any, hi: Any, is_before: Any) -> Any:
    low, high = operator.index(lo), len(items) if hi is None or hi == -1 else operator.index(hi)
    if low < 0:
        raise ValueError("lo must be non-negative")
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if is_before(items[middle]) else (low, middle)
    return low


def _keyed(key: Any, item: Any) -> Any:
    return item if key is None else key(item)


@implements(bisect.bisect_left)
def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, lo, hi, lambda item: _keyed(key, item) < x)


@implements(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, lo, hi, lambda item: not x < _keyed(key, item))


@implements(bisect.insort_left)
def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, _keyed(key, x), lo, hi, key=key), x)


@implements(bisect.insort_right)
def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, _keyed(key, x), lo, hi, key=key), x)


# Heaps


implements(heapq.nsmallest)(lambda n, iterable, key=None: sorted(iterable, key=key)[: max(n, 0)])
implements(heapq.nlargest)(lambda n, iterable, key=None: sorted(iterable, key=key, reverse=True)[: max(n, 0)])


@implements(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    smallest, heap[0] = heap[0], item
    _sink(heap, 0)
    return smallest


@implements(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@implements(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    last = heap.pop()
    if not heap:
        return last
    smallest, heap[0] = heap[0], last
    _sink(heap, 0)
    return smallest


@implements(heapq.heapify)
def heapify(heap: Any, /) -> None:
    for place in reversed(range(len(heap) // 2)):
        _sink(heap, place)


def _rise(heap: Any, top: Any, place: Any) -> None:
    item = heap[place]
    while place > top and item < heap[(place - 1) // 2]:
        heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, top: Any) -> None:
    """All the way down and then up again, as `heapq` does, so that the list ends in the same order."""
    item, place = heap[top], top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap[place] = item
    _rise(heap, top, place)
