"""A memory budget holds for simulations that record what they see, call subroutines, or step adaptively."""

import numpy as np
import pytest
from derivative_checks import assert_close, difference
from support import interpreted, normal

import volte as vt


def step(y, rate):
    return np.sin(rate * y) + 0.99 * y


called_step = vt.noinline(step)


def recorded(y, rate, steps):
    traces = np.zeros((max(steps, 0), 10))
    for t in range(steps):
        y = step(y, rate)
        for receiver in range(10):
            traces[t, receiver] = y[receiver]
    return np.sum(traces**2)


def appended(y, rate, steps):
    trace = [y[1]]
    for _ in range(steps):
        y = step(y, rate)
        trace.append(y[0] + np.sin(trace[-1]) / 2)
    return np.sum(np.array(trace) ** 2)


def filtered(y, rate, steps):
    time = 0.0
    while time < steps:
        y = step(y, rate)
        y = y[y < y.max() + (time > 5)]
        time += 1
    return np.sum(y**2)


def called(y, rate, steps):
    for _ in range(steps):
        y = called_step(y, rate)
    return np.sum(y**2)


def adaptive(y, rate, steps):
    time, total = 0.0, 0.0
    for part in range(1 + (steps > 1)):
        while time < steps * (part + 1) / 2:
            y = step(y, rate)
            time += 1 + 1e-6 * y[0] ** 2
        total += y @ y
    return total


def kept(y, rate, steps):
    states = [y]
    for _ in range(steps):
        states.append(step(states[-1], rate))
    return np.sum(np.array(states) ** 2)


@pytest.mark.parametrize("f", [recorded, appended, filtered, called, adaptive])
@pytest.mark.sampled(one_in=3)
def test_a_budget_changes_the_memory_and_not_the_gradient(f):
    lean, ample = (vt.grad(f, (0, 1), memory=memory) for memory in (0, None))
    for steps in (100, 7, 2, 1, 0, -1):
        arguments = normal(20), 0.01, steps
        for got, want in zip(lean(*arguments), ample(*arguments)):
            assert_close(got, want, 1e-10)
    assert_close(interpreted(lean)(normal(20), 0.01, 9)[0], ample(normal(20), 0.01, 9)[0], 1e-10)
    y = normal(2000)
    assert vt.profile(lean, y, 0.01, 5000).peak_bytes < 500 * y.nbytes


@pytest.mark.parametrize("f", [appended, adaptive])
@pytest.mark.sampled(one_in=2)
def test_such_checkpoints_have_derivatives_in_turn(f):
    lean = vt.grad(f, memory=0)
    vt.check_grads(lambda y: lean(y, 0.3, 9), (normal(12),))


def test_checkpoints_do_not_multiply_a_list_of_all_states():
    arguments = normal(100), 0.01, 2000
    lean, ample = (vt.profile(vt.grad(kept, memory=memory), *arguments) for memory in (0, None))
    assert_close(lean.result, ample.result, 1e-10)
    assert lean.peak_bytes < 2 * ample.peak_bytes


def test_a_budget_bounds_the_tape_of_a_recursion_that_branches():
    def expand(x, depth):
        total = x[depth]
        for k in range(depth):
            total += np.sin(x[k] * expand(x, depth - 1))
        return total

    x = normal(12)
    lean, ample = (vt.profile(vt.grad(expand, memory=memory), x, 8) for memory in (0, None))
    assert_close(lean.result, ample.result, 1e-10)
    assert lean.peak_bytes < 50_000


def paths(x, depth):
    if depth == 0:
        return x[0] * x[1]
    x[depth % 5] = np.sin(x[depth % 5] + x[0])
    return 0.5 * paths(x, depth - 1) * np.cos(paths(x, depth - 1))


def test_a_recursion_that_branches_checkpoints_by_itself():
    gradient, x = vt.grad(paths), normal(5)
    assert vt.profile(gradient, x, 17).peak_bytes < 100_000
    assert_close(gradient(x, 6) @ x, difference(paths, x, x, 6), 1e-6)
    assert_close(vt.jvp(gradient, (x, 6), (x, None))[1], difference(gradient, x, x, 6), 1e-6)
