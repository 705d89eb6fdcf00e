"""`prange`, the user's promise that iterations are independent."""

import numpy as np
import pytest
from calls_support import agrees_everywhere
from support import agrees, normal

import volte as vt


def segments(x, starts, loop=vt.prange):
    """Nothing but the promise says that the segments do not overlap."""
    total = 0.0
    for k in loop(len(starts) - 1):
        for i in range(starts[k] + 1, starts[k + 1]):
            x[i] += np.sin(x[i - 1])
        total += x[starts[k]]
    return total


def is_threaded(f, *args):
    return "threaded" in vt.lower(f, *args).ir["schedule"]


def test_it_is_range_in_plain_python():
    assert vt.prange(2, 9, 3) == range(2, 9, 3)
    agrees(lambda n: (len(vt.prange(n)), sum(vt.prange(1, n, 2))), 9)


def test_the_promise_makes_a_loop_parallel():
    args = normal(60_000), np.arange(0, 60_001, 20)
    agrees_everywhere(segments, normal(60), np.arange(0, 61, 5))
    agrees(segments, *args)
    assert is_threaded(segments, *args) and not is_threaded(segments, *args, range)


def test_reductions():
    def run(x):
        total, least, count, product = 0.0, np.inf, 0, 1.0
        for i in vt.prange(len(x) - 1, -1, -1):
            if x[i] < -1:
                continue
            total -= x[i]
            least = min(least, x[i])
            count += int(10 * x[i])
            product *= 1 + 1e-6 * x[i]
        return total, least, count, product

    agrees(run, normal(50_000))


def test_adding_to_a_whole_array_does_not_race():
    def run(rows):
        total = np.zeros(rows.shape[1])
        for i in vt.prange(len(rows)):
            total += np.exp(rows[i])
            total[0] += 1
        return total

    agrees(run, normal(20_000, 9))


def test_a_gradient():
    args = normal(60), np.arange(0, 61, 5)
    square = lambda loop: vt.grad(lambda x, starts: segments(x, starts, loop) + np.sum(x**2))(*args)
    np.testing.assert_allclose(square(vt.prange), square(range))


def test_a_recurrence_or_an_early_exit_is_refused():
    def recurrence(x):
        level = 0.0
        for i in vt.prange(len(x)):
            level = 0.5 * level + x[i]
        return level

    def early(x):
        for i in vt.prange(len(x)):
            if x[i] > 1:
                break
            x[i] = 0

    for f in (recurrence, early):
        with pytest.raises(vt.CompileError, match=r"for i in vt\.prange"):
            vt.jit(f)(normal(20))


def test_an_iteration_does_not_write_back_an_element_that_it_left_alone():
    def f(a, x, is_owner):
        for i in vt.prange(len(is_owner)):
            j = i % len(a)
            for k in range(len(x)):
                if is_owner[i]:
                    a[j] = a[j] * 0.5 + x[k]

    agrees(f, normal(6), normal(50), np.arange(64) < 6)
