"""Lists, objects and arrays that are changed while a list of run-time length holds them."""

import collections
import dataclasses

import numpy as np
import pytest
from support import agrees, interpreted, normal, traced

import volte as vt
from volte.analysis.cost import size

PICKS = np.random.default_rng(0).integers(0, 70, 66)


def table(picks, n):
    rows = [[0] * n for _ in range(n)]
    for i, j in zip(picks[1:], picks[:-1], strict=True):
        rows[i][j] += rows[j][i] + 1
    return rows


def one_row_repeated(picks, n):
    rows = [[0] * 3] * n
    for i in picks:
        rows[i][i % 3] += 1
    return rows[5]


def swapped_and_doubled(picks, n):
    rows = [[k] for k in range(n)]
    for i, j in zip(picks[1:], picks[:-1], strict=True):
        rows[i], rows[j] = rows[j], rows[i]
        rows[i // 2] = rows[j]
        rows[j].append(int(i))
    return rows, rows[picks[0]] is rows[picks[1] // 2], rows[0] is rows[1]


def filled_after_it_is_stored(picks, n):
    rows = []
    for i in range(n):
        row = []
        rows.append(row)
        row.extend(range(picks[i] % 4))
        rows[i // 2] += row
    return rows


def methods_of_inner_lists(picks, n):
    rows = [[3, 1, 2] for _ in range(n)]
    for i in picks:
        rows[i].insert(1, int(i))
        rows[i].sort()
        rows[i][1:2] = [7, 8]
        rows[i // 2].append(rows[i].pop())
    return rows


def grows_while_looped_over(picks, n):
    rows = [[k] for k in range(n)]
    for i in picks:
        for value in rows[i]:
            if value > 9:
                rows[value if value % 2 else i].append(value // 4)
    return rows


def few_lists(picks, n):
    rows = [[], [], []]
    for i in picks:
        rows[i % 3].append(i)
    return rows


def grouped(picks, n):
    groups = collections.defaultdict(list)
    for position, i in enumerate(picks):
        groups[i % 7].append(position)
    return groups


def sets_in_a_list(picks, n):
    near = [set() for _ in range(n)]
    for i, j in zip(picks[1:], picks[:-1], strict=True):
        near[i % 3].add(j)
    return [sorted(members) for members in near]


def arrays_of_many_sizes(picks, n):
    levels = [np.zeros((k % 5 + 1, 2), complex) for k in range(n)]
    for i in picks:
        view = levels[i][::2]
        levels[i] += 1j
        levels[i // 2] = levels[i]
        view[0, 1] += levels[i // 2].sum()
    return levels


def array_written_after_it_is_stored(picks, n):
    x, history = np.zeros(6), []
    for i in picks:
        x[i % 6] += 1
        history.append(x if i % 2 else x.copy())
    return np.array(history)


@dataclasses.dataclass
class Body:
    mass: float
    velocity: np.ndarray


def objects(picks, n):
    bodies = [Body(1.0, np.ones(3)) for _ in range(n)]
    for i, j in zip(picks[1:], picks[:-1], strict=True):
        first, second = bodies[i], bodies[j // 2]
        first.mass += second.mass
        second.velocity -= first.velocity * 0.5
    return bodies


def records(picks, n):
    cells = [{"count": 0, "seen": []} for _ in range(n)]
    for i in picks:
        cells[i]["count"] += 1
        cells[i // 3]["seen"].append(cells[i]["count"])
    return cells


def visit(links, node, order):
    while links[node]:
        visit(links, links[node].pop(), order)
    order.append(node)


def changed_in_a_recursion(picks, n):
    links, order = [[] for _ in range(n)], []
    for i, j in zip(picks[1:], picks[:-1], strict=True):
        links[i].append(j)
    visit(links, picks[-1], order)
    return order


def out_of_range(picks, n):
    rows = [[0] * k for k in range(n)]
    for i in picks:
        rows[i][5] = 1
    return rows


@pytest.mark.parametrize(
    "f",
    [
        table,
        one_row_repeated,
        swapped_and_doubled,
        filled_after_it_is_stored,
        methods_of_inner_lists,
        grows_while_looped_over,
        few_lists,
        grouped,
        sets_in_a_list,
        arrays_of_many_sizes,
        array_written_after_it_is_stored,
        objects,
        records,
        changed_in_a_recursion,
        out_of_range,
    ],
)
def test_every_holder_sees_a_change(f):
    agrees(f, PICKS, 70, compiler=interpreted)


@pytest.mark.parametrize("f", [objects])
def test_in_native_code(f):
    agrees(f, PICKS, 70)


def test_a_table_of_lists_is_not_written_out():
    assert size(traced(table, PICKS % 9, 9).body) == size(traced(table, PICKS, 70).body)


def test_the_gradient_passes_through_a_table():
    def paths(x):
        rows = [[1.0] * len(x) for _ in x]
        for i in range(1, len(x)):
            for j in range(1, len(x)):
                rows[i][j] = 0.5 * rows[i - 1][j] + 0.1 * x[i] * rows[i][j - 1]
        return rows[-1][-1]

    vt.check_grads(paths, (normal(70),))


def test_levels_that_a_while_loop_makes_may_be_the_callers():
    def pyramid(x):
        levels = [x]
        while len(levels[-1]) > 2:
            levels.append(levels[-1][::2] * 2)
        for k in range(len(levels) - 1, 0, -1):
            levels[k - 1][::2] += levels[k]

    agrees(pyramid, normal(17), compiler=interpreted)
