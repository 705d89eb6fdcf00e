"""Loops that are not independent, and run in vectors all the same: cells, searches, versions and layouts."""

import numpy as np
import pytest
from back_end import after, agrees_both_ways, count, final_loops
from support import agrees, normal

import volte as vt
from volte.ir import nodes


def is_vectorised(f, *args):
    return any(loop.schedule.lanes > 1 for loop in final_loops(f, *args))


# Cells


def eliminate(a):
    for i in range(len(a)):
        for j in range(i, len(a)):
            for k in range(i):
                a[i, j] -= a[i, k] * a[k, j]


def cheapest_split(t):
    for span in range(2, len(t)):
        for i in range(len(t) - span):
            for k in range(i + 1, i + span):
                t[i, i + span] = min(t[i, i + span], t[i, k] + t[k, i + span])


def meets_its_cell(a):
    for i in range(len(a)):
        for k in range(len(a)):
            a[i, 2] += 0.1 * a[i, k]


def test_a_cell_that_a_loop_keeps_rewriting_is_a_sum():
    assert count(nodes.Reduce, after("parallelise", eliminate, normal(9, 9))) == 1
    assert is_vectorised(cheapest_split, normal(9, 9))


@pytest.mark.parametrize("f", [eliminate, cheapest_split, meets_its_cell])
def test_cells_keep_their_values(f):
    agrees_both_ways(f, 0.1 * normal(11, 11))


def test_the_cell_of_a_loop_that_never_runs_may_be_out_of_bounds():
    def f(a, n):
        for k in range(n):
            a[n + 3] += a[k] * 2

    for n in (-99, 0, 5, 6):
        agrees(f, normal(9), n)


# Searches


def place_of_maximum(x):
    best, where, least = x[0], 0, 0.0
    for i in range(len(x)):
        if x[i] >= best:
            best, where = x[i], i
        least = min(x[i], least)
    return best, where, least


def first_large(x):
    for i in range(len(x)):
        if x[i] > 3:
            return i
    return -1


def last_zero(x):
    found = 0.0
    for value in x:
        if value == 0:
            found = value
    return np.signbit(found)


@pytest.mark.parametrize("f", [place_of_maximum, first_large, last_zero])
def test_a_search_skips_blocks_and_misses_nothing(f):
    assert "skipped" in str(vt.explain(f, normal(9)))
    compiled = vt.jit(f)
    for size in (5, 256, 257, 1000):
        for at in (0, size // 2, size - 1):
            for special in (9.0, np.nan, -0.0, -np.inf):
                x = np.clip(normal(size), -2, 2)
                x[at] = special
                agrees(f, x, compiler=lambda _: compiled)
    agrees_both_ways(f, normal(600))


# Reading ahead


def rolls_back(v, s):
    for j in range(len(v) - 3):
        s[j] *= 2
        v[j] = max(v[j + 1] + v[j + 3], s[j])


def reads_what_it_wrote(v, s):
    for j in range(len(v) - 3):
        v[j + 3] = v[j] + s[j]


def reads_ahead_after_writing(v, s):
    for j in range(len(v) - 3):
        v[j] = s[j]
        s[j] = v[j + 1]


@pytest.mark.parametrize("f", [rolls_back, reads_what_it_wrote, reads_ahead_after_writing])
def test_a_loop_that_only_reads_ahead_runs_in_vectors_and_not_in_threads(f):
    assert is_vectorised(f, normal(9), normal(9)) == (f is rolls_back)
    assert not any(loop.schedule.threaded for loop in final_loops(f, normal(9), normal(9)))
    agrees(f, normal(77), np.cos(normal(77)))


# Carries


def test_a_checksum_needs_no_overflow_tests():
    def f(data):
        low, high = 1, -5
        for byte in data:
            low = (low + int(byte)) % 65521
            high = (high + low - 9) % 65521
        return low, high

    data = np.arange(900).astype(np.uint8)
    assert count("add_overflows", after("demote", f, data)) == 0
    agrees_both_ways(f, data)


# Versions


def sparse_product(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y


def knapsack(best, weights):
    for weight in weights:
        for room in range(len(best) - 1, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + 3)


def test_a_loop_between_bounds_from_data_has_a_version_that_tests_neither():
    columns, x = np.arange(40) % 7, normal(7)
    loops = final_loops(sparse_product, np.arange(9), columns, normal(40), x)
    assert min(count(nodes.Check, loop.body.ops) for loop in loops if count("fma", loop.body.ops)) == 1
    compiled = vt.jit(sparse_product)
    for last in ([30, 40], [-9, 12], [-41, 0], [39, 41], [40, 40], [2**62, 2**62 + 1]):
        starts = np.array([0, 3, 3, 25, 2, *last])
        agrees(sparse_product, starts, columns, normal(40), x, compiler=lambda _: compiled)


def test_an_offset_from_data_runs_in_vectors_when_it_reads_ahead():
    assert is_vectorised(knapsack, np.arange(9), np.arange(9))
    for weights in ([1, 0, 3, 40, 99], [5, 2, 9, 1, -1], [2**63 - 1, 7, 7, 7, -(2**62)]):
        agrees(knapsack, np.arange(70) % 5, np.array(weights))
    agrees_both_ways(knapsack, np.arange(30) % 5, np.arange(5))


# Layouts


def orthogonalise(a, q):
    for j in range(a.shape[1]):
        v = a[:, j].copy()
        for i in range(j):
            v -= (q[:, i] @ v) * q[:, i]
        q[:, j] = v / np.linalg.norm(v)
        q[0, j] *= 0.5


def test_a_matrix_that_a_nest_walks_by_columns_is_transposed():
    a, q = normal(19, 6), np.zeros((19, 6))
    loops = [loop for loop in final_loops(orthogonalise, a, q) if count("fma", loop.body.ops)]
    reads = [(loop, op) for loop in loops for op in loop.body.ops if isinstance(op, nodes.Read)]
    moving = [(loop, read) for loop, read in reads if len(read.indices) == 2 and loop.index in read.uses]
    assert sum(loop.index in read.indices[1].variables for loop, read in moving) >= 2
    assert not any(loop.index in read.indices[0].variables for loop, read in moving)
    agrees_both_ways(orthogonalise, a, q)


def test_a_matrix_is_not_transposed_for_one_pass_over_it():
    def f(a):
        for j in range(1, a.shape[1]):
            a[:, j] += a[:, j - 1] * a[0, j - 1]

    assert vt.profile(f, normal(99, 99)).peak_bytes < 99 * 99
