"""Lists of run-time length, comprehensions and generator expressions."""

import collections
import heapq
import math

import numpy as np
import pytest
from support import agrees, interpreted, normal, traced

import volte as vt
from volte.ir import nodes

Point = collections.namedtuple("Point", "x y")


def same(f, *args):
    agrees(f, *args, compiler=interpreted)


def kept(x):
    found = []
    for v in x:
        if v > 0:
            found.append(v * 2)
    return found, np.array(found), len(found), sum(found)


def indices(x):
    found = []
    for i in range(len(x)):
        if x[i] > 0:
            found.append(i)
    return np.array(found), x[found]


def records(x):
    found = []
    for i, v in enumerate(x):
        found.append((i, Point(v, 1j * v), "label", {"square": v * v}))
    return found, [i * p.x for i, p, _, _ in found]


def history(x):
    states = [x.copy()]
    for _ in range(len(x)):
        states.append(np.sin(states[-1]) + x)
    return states, np.array(states)


def ragged(x):
    levels = [x * 1j]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][1::2] * 2)
    return levels, sum(level.sum() for level in levels)


def uneven(x):
    return np.array([x[:k] * 2 for k in range(len(x))])


def nested(x):
    rows = []
    for i in range(len(x)):
        row = []
        for j in range(i):
            row.append(x[i] - x[j])
        rows.append(row)
    return rows, [len(row) for row in rows], np.array([[a * b for a in x] for b in x])[1:].sum()


def stack(x):
    rising, spans = [], [0] * len(x)
    for i in range(len(x)):
        while rising and x[rising[-1]] < x[i]:
            rising.pop()
        spans[i] = i - rising[-1] if rising else i + 1
        rising.append(i)
    return spans, rising[::-1]


def queue(x):
    pending = [0]
    for node in pending:
        pending.extend([child for child in (2 * node + 1, 2 * node + 2) if child < len(x)])
    return pending


def frontier(x):
    current, seen = [0], 0
    while current:
        following = []
        while current:
            node = current.pop(0)
            seen += 1
            if node + 2 < len(x):
                following += [node + 2, node + 3]
        current = following
    return seen


def two_rows(x):
    previous, current = [0.0] * (len(x) + 1), [0.0] * (len(x) + 1)
    for v in x:
        for j in range(1, len(x) + 1):
            current[j] = max(previous[j - 1] + v * x[j - 1], current[j - 1])
        previous, current = current, previous
    return previous


def methods(x):
    items = list(x) + [np.float64(7)]
    items.insert(-2, np.float64(3))
    items.remove(3)
    items.reverse()
    items[1:3] = items[:1] * 3
    del items[0], items[::3]
    return items, items.count(7), 7 in items, items == items[:], items < items[1:], items[-1]


def ordering(x):
    pairs = sorted(((round(v), k) for k, v in enumerate(x)), reverse=True)
    values = x.tolist()
    values.sort(key=abs)
    return (
        pairs,
        values,
        sorted([3, 1, 2]),
        min(pairs, default=(0, 0)),
        max(values, key=math.cos, default=0.0),
    )


def heap(x):
    pending = [(v, k) for k, v in enumerate(x)]
    heapq.heapify(pending)
    heapq.heappush(pending, (np.float64(0), -1))
    return [heapq.heappop(pending) for _ in range(len(x) // 2)], pending


def views(x):
    tails = [x[k:] for k in range(len(x))]
    for tail in tails:
        tail += 1
    return tails[-1]


def one_array_many_times(x):
    seen = []
    for _ in x:
        seen.append(x)
        x *= 0.5
    return seen[0]


def lazy(x):
    total, doubled = 0.0, (2 * v for v in x if v > -1)
    for k, v in enumerate(doubled):
        x[-1] = v
        total += v
        if k == 4:
            break
    else:
        total = -total
    return total


def with_effects(x):
    def take(k):
        x[0] += x[k]
        return x[0]

    return [take(k) for k in range(len(x))], [y for v in x if (y := v * v) > 1]


PROGRAMS = [
    kept,
    indices,
    records,
    history,
    ragged,
    uneven,
    nested,
    stack,
    queue,
    frontier,
    two_rows,
    methods,
    ordering,
    heap,
    views,
    one_array_many_times,
    lazy,
    with_effects,
    lambda x: sum(i * j for i in range(len(x)) for j in range(i) if x[j] > 0),
    lambda x: (any(v > 1 for v in x), all(v > -9 for v in x), max(v for v in x if v < 0)),
    lambda x: (list(map(abs, filter(lambda v: v < 0, x))), next((k for k, v in enumerate(x) if v > 0), -1)),
    lambda x: np.fromiter((v * v for v in x), np.float32),
    lambda x: [(1, 2.0), (3, 4.0), (5, 6.0)][int(x.sum() * 9) % 3],
    lambda x: [x, 2 * x][int(x.sum() > 0)],
    lambda x: [1 // (k - 3) for k in range(len(x))],
    lambda x: (range(len(x))[::-2][-1], 3 in range(len(x))),
]


@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize("length", [0, 3, 9])
def test_programs(f, length):
    same(f, normal(length))


def test_items_keep_their_python_types():
    got = interpreted(lambda x: [(k, x[k], float(x[k]), [k]) for k in range(len(x))])(normal(6))
    assert [type(item) for item in (got, got[5], *got[5])] == [list, tuple, int, np.float64, float, list]


def test_a_comprehension_is_a_map_and_a_generator_makes_no_list():
    ops = list(traced(lambda x: np.array([v * v for v in x]), normal(9)).body.walk())
    assert not any(isinstance(op, nodes.Loop | nodes.Branch) for op in ops)
    ops = list(traced(lambda x: sum(v * v for v in x if v > 0), normal(9)).body.walk())
    assert not any(isinstance(op, nodes.Empty | nodes.Map) for op in ops)


def test_a_listed_array_that_is_written_later_changes_in_the_list():
    def f(x):
        seen = []
        while x.sum() < 100:
            x = abs(x) * 2
            seen.append(x)
            x[0] = 1
        return seen

    same(f, normal(9))


def test_a_listed_argument_that_is_written_later_is_refused():
    def f(x):
        seen = []
        while x.sum() < 100:
            seen.append(x if x[1] > 0 else -x)
            x[0] += 9
        return np.array(seen)

    with pytest.raises(vt.CompileError, match="item of a list"):
        interpreted(f)(normal(9))


def test_a_short_list_of_arrays_that_are_written_is_specialised_on():
    def f(n, depth):
        grids = [np.zeros(n >> level) for level in range(depth)]
        for level in range(1, depth):
            grids[level] += grids[level - 1][::2] + 1
        return grids

    same(f, 64, 5)


def test_merged_lists_stay_one_list():
    def f(x):
        if x[0] > 0:
            first = second = [1]
        else:
            first, second = [2], [3]
        first.append(4)
        return second

    same(f, normal(9))
    same(f, -normal(9))


def test_gradient_through_a_growing_list():
    def f(x):
        found = [x[0]]
        for v in x:
            if v > -0.5:
                found.append(np.sin(v * found[-1]) + 1)
        return np.array([x * v for v in found]).sum()

    x, step = normal(9), 1e-6
    want = [(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(9)]
    np.testing.assert_allclose(interpreted(vt.grad(f))(x), want, rtol=1e-6, atol=1e-8)
