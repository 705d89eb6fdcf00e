"""Which plain loops are proved independent, and what threads do with them."""

import itertools

import numpy as np
import pytest
from back_end import after, agrees_both_ways, count, final_loops
from support import agrees, normal

import volte as vt
from volte.ir import nodes

pytestmark = pytest.mark.usefixtures("several_threads")


def stencil(a, b):
    for j in range(1, a.shape[1] - 1):
        for i in range(1, len(a) - 1):
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]


def product(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def energy(a, b):
    total = 0.0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            total += a[i, j] * b[j, i]
    return total


@pytest.mark.parametrize("f", [stencil, product, energy])
def test_a_nest_becomes_one_parallel_op(f):
    ops = after("parallelise", f, normal(9, 9), normal(9, 9))
    assert (count(nodes.Loop, ops), count(nodes.Scatter | nodes.Reduce, ops)) == (0, 1)
    agrees_both_ways(f, normal(9, 9), normal(9, 9))
    agrees(f, normal(70, 70), normal(70, 70))


def test_a_nest_is_interchanged_for_stride():
    (vector,) = (
        loop for loop in final_loops(stencil, normal(9, 11), normal(9, 11)) if loop.schedule.lanes > 1
    )
    (update,) = (op for op in vector.body.ops if isinstance(op, nodes.Update))
    assert update.indices[1].slope(vector.index) == 1


def test_every_pair_of_affine_accesses_is_judged_soundly():
    def f(a, p, q, r, s):
        for i in range(10):
            a[p * i + q] = 0.5 * a[r * i + s] + i

    verdicts = set()
    for p, q, r, s in itertools.product((0, 1, 2), (0, 1), (-1, 0, 1, 2), (0, 1, 9)):
        (loop,) = final_loops(vt.jit(f, static=(1, 2, 3, 4)), normal(40), p, q, r, s)
        collides = any(
            p * i + q in ((r * j + s) % 40, p * j + q) for i, j in itertools.permutations(range(10), 2)
        )
        assert not (loop.independent and collides)
        verdicts.add(loop.independent)
    assert verdicts == {True, False}


def recurrence(a):
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            a[i, j] += 0.5 * a[i - 1, j]


def compensated(a):
    total = error = 0.0
    for value in a.ravel():
        term = value - error
        new = total + term
        total, error = new, (new - total) - term
    return total


def running(a):
    total = 0.0
    for i in range(len(a)):
        total += a[i, 0]
        a[i, 1] = total


@pytest.mark.parametrize("f", [recurrence, compensated, running])
def test_a_dependent_loop_is_left_alone(f):
    assert sum(bool(loop.schedule.obstacle) for loop in final_loops(f, normal(9, 8))) == 1
    agrees(f, normal(400, 300))


def test_exact_keeps_a_sum_in_order():
    a, b = normal(90, 90), normal(90, 90)
    assert vt.jit(energy, exact=True)(a, b) == energy(a, b)


def test_colliding_sums_run_in_threads_and_repeat_their_bits():
    def f(x, cells):
        density = np.zeros(cells)
        np.add.at(density, (np.abs(x) * 9).astype(int), np.sin(x))
        return density

    compiled, x = vt.jit(f), normal(600_000)
    agrees(f, x, 99, compiler=lambda _: compiled)
    runs = [vt.profile(compiled, x, 99) for _ in range(20)]
    assert len({run.result.tobytes() for run in runs}) == 1
    assert any(loop.schedule.threaded and "add" in loop.schedule.reductions for loop in final_loops(f, x, 99))


def test_a_few_sums_into_a_large_array_make_no_copy_of_it():
    def f(table, at):
        for i in at:
            table[i] += 1

    table = np.zeros(3_000_000)
    assert vt.profile(f, table, np.arange(40_000) % 7).peak_bytes == 0
    assert table.sum() == 40_000


def test_an_error_in_a_thread_reaches_the_caller():
    at = np.arange(500_000)
    at[400_000] = -(10**7)
    with pytest.raises(IndexError, match="-10000000"):
        vt.jit(lambda x, at: np.exp(x[at]))(normal(500_000), at)


def red_black(a):
    for colour in range(2):
        for i in range(1, len(a) - 1):
            for j in range(1 + (i + colour) % 2, a.shape[1] - 1, 2):
                a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def with_scratch(a):
    row = np.empty(a.shape[1])
    for i in range(len(a)):
        for j in range(a.shape[1]):
            row[j] = np.exp(a[i, j])
        for j in range(a.shape[1]):
            a[i, j] = row[j] / (row[0] + row[-1])


def lowest(a):
    best = np.inf
    for row in a:
        for value in row:
            if value < best:
                best = value
    return best


@pytest.mark.parametrize("f", [red_black, with_scratch, lowest])
def test_rows_that_only_look_dependent_are_threaded(f):
    assert next(loop for loop in final_loops(f, normal(9, 8)) if loop.count.terms).schedule.threaded
    agrees_both_ways(f, normal(9, 8))
    agrees(f, normal(400, 301))
