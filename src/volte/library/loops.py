"""`itertools`, `functools.reduce`, and NumPy's loops over indices."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from volte.frontend.context import Context
from volte.frontend.registry import implements
from volte.frontend.values import NeedsUnrolling
from volte.library import core
from volte.library.hashing import long_tuple

ENDLESS = 2**53


@implements(functools.reduce)
def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    if initial:
        total = initial[0]
        for item in iterable:
            total = function(total, item)
        return total
    items = iterable if core.is_array(iterable) else list(iterable)
    if len(items) == 0:
        raise TypeError("reduce() of empty iterable with no initial value")
    return reduce(function, items[1:], items[0])


@implements(itertools.product)
def product(*iterables: Any, repeat: Any = 1) -> Any:
    pools = [items if isinstance(items, range) else list(items) for items in iterables]
    return _product(tuple(pools) * repeat)


def _product(pools: Any) -> Any:
    if len(pools) < 2:
        return ((item,) for item in pools[0]) if pools else iter([()])
    return ((*others, item) for others in _product(pools[:-1]) for item in pools[-1])


@implements(itertools.combinations)
def combinations(iterable: Any, r: Any) -> Any:
    pool = iterable if isinstance(iterable, range) else list(iterable)
    if not _is_static(r):
        return (long_tuple([pool[k] for k in chosen]) for chosen in _all_rising(len(pool), r))
    places = _rising(len(pool), core.static(r, "the length of a combination"))
    return (tuple(pool[k] for k in chosen) for chosen in places)


@core.primitive
def _is_static(context: Context, count: Any) -> bool:
    """Whether it can be made known. If not, the tuples of this line get a run-time length at a later attempt."""
    try:
        context.static(count, "the length of a combination")
    except NeedsUnrolling:
        if context.builder.location in context.program.tables:
            return False
        context.program.wanted_tables.add(context.builder.location)
        raise
    return True


def _all_rising(length: Any, count: Any) -> Any:
    """As rows of an array."""
    rows = np.empty((math.comb(length, count), count), np.int64)
    rows[:1] = np.arange(count)
    for k in range(1, len(rows)):
        place = count - 1
        while rows[k - 1, place] == length - count + place:
            place -= 1
        for j in range(count):
            rows[k, j] = rows[k - 1, j] if j < place else rows[k - 1, place] + 1 + j - place
    return rows


def _rising(length: Any, count: Any) -> Any:
    if count < 0:
        raise ValueError("r must be non-negative")
    if count == 0:
        return iter([()])
    return (
        (*head, k) for head in _rising(length, count - 1) for k in range(head[-1] + 1 if head else 0, length)
    )


@implements(itertools.chain)
def chain(*iterables: Any) -> Any:
    return (item for iterable in iterables for item in iterable)


@implements(itertools.pairwise)
def pairwise(iterable: Any, /) -> Any:
    items = list(iterable)
    return zip(items, items[1:], strict=False)  # noqa: RUF007


@implements(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is not int or type(step) is not int:
        core.refuse("`itertools.count` can count only in Python integers", "scale the count instead")
    return (start + k * step for k in range(ENDLESS))


@implements(np.ndindex)
def ndindex(*shape: Any) -> Any:
    sizes = core.new_shape(shape[0] if len(shape) == 1 else shape)
    return _product(tuple(range(size) for size in sizes))


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    a = np.asarray(arr)
    return ((at, a[at]) for at in ndindex(a.shape))


implements(itertools.chain.from_iterable)(lambda iterables, /: (item for part in iterables for item in part))
implements(itertools.starmap)(lambda function, iterable, /: (function(*items) for items in iterable))
implements(itertools.repeat)(lambda object, times=ENDLESS: (object for _ in range(times)))


@implements(itertools.compress)
def compress(data: Any, selectors: Any) -> Any:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@implements(itertools.cycle)
def cycle(iterable: Any, /) -> Any:
    items = list(iterable)
    return (items[k % len(items)] for k in range(ENDLESS if items else 0))


@implements(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    totals = [] if initial is None else [initial]
    for item in iterable:
        totals.append((func or operator.add)(totals[-1], item) if totals else item)
    return iter(totals)


@implements(itertools.islice)
def islice(iterable: Any, /, *bounds: Any) -> Any:
    part, items = slice(*bounds), []
    if min(part.start or 0, part.stop or 0, (1 if part.step is None else part.step) - 1) < 0:
        raise ValueError("the bounds of islice() must not be negative, and its step must be positive")
    if part.stop != 0:
        for item in iterable:
            items.append(item)
            if len(items) == part.stop:
                break
    return iter(items[part])


@implements(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    pools = tuple(list(items) for items in iterables)
    longest = max([len(pool) for pool in pools], default=0)
    return (tuple(pool[k] if k < len(pool) else fillvalue for pool in pools) for k in range(longest))


@implements(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Any, r: Any) -> Any:
    pool, count = list(iterable), core.static(r, "the length of a combination")
    places = _rising(len(pool) + count - 1, count)
    return (tuple(pool[k - shift] for shift, k in enumerate(chosen)) for chosen in places)


@implements(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Any:
    pool = list(iterable)
    places = _distinct(len(pool), core.static(len(pool) if r is None else r, "the length of a permutation"))
    return (tuple(pool[k] for k in chosen) for chosen in places)


def _distinct(length: Any, count: Any) -> Any:
    if count < 0:
        raise ValueError("r must be non-negative")
    if count == 0:
        return iter([()])
    heads = _distinct(length, count - 1)
    return ((*head, k) for head in heads for k in range(length) if k not in head)


@implements(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    items = []
    for item in iterable:
        if not predicate(item):
            break
        items.append(item)
    return iter(items)


@implements(itertools.groupby)
def groupby(iterable: Any, key: Any = None) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    ends = [k for k in range(len(keys) + 1) if k in (0, len(keys)) or keys[k] != keys[k - 1]]
    return ((keys[start], iter(items[start:end])) for start, end in itertools.pairwise(ends))
