"""How the memory of a gradient grows with its input, and what a budget does to it."""

import numpy as np
import pytest
from derivative_checks import assert_close
from programs import cholesky
from support import interpreted, normal
from workloads import WORKLOADS, lu_logdet, wave

import volte as vt
from volte.ir.interpreter import _Interpreter


def dominant(n):
    return normal(n, n) + n * np.eye(n)


def pivoted_logdet(matrix):
    """Rows move after they are read, so the final array is of no use."""
    a, total = matrix.copy(), 0.0
    for k in range(len(a)):
        best = k + np.argmax(np.abs(a[k:, k]))
        for j in range(len(a)):
            a[k, j], a[best, j] = a[best, j], a[k, j]
        total += np.log(abs(a[k, k]))
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= factor * a[k, j]
    return total


def factored(matrix):
    return np.sum(cholesky(matrix + matrix.T))


def attract(x, steps):
    pull = np.empty_like(x)
    for _ in range(steps):
        for i in range(len(x)):
            total = 0.0
            for j in range(len(x)):
                total += np.sin(x[i] * x[j])
            pull[i] = np.tanh(total)
        x += 0.1 * pull
    return np.sum(x * x)


def sweep(x):
    for i in range(1, len(x)):
        x[i] *= np.cos(x[i - 1])
        x[(7 * i) % len(x)] += 0.1 * x[i] ** 2
    return np.sum(x)


def windows(x, width):
    for i in range(len(x) - width):
        total = 0.0
        for j in range(width):
            total += x[i + j] * x[i + j]
        x[i] = np.sin(total)
    return np.sum(x)


LINEAR = {
    "elimination": (lu_logdet, lambda size: (dominant(int(size**0.5)),)),
    "pivoted elimination": (pivoted_logdet, lambda size: (normal(*[int(size**0.5)] * 2),)),
    "factorisation": (factored, lambda size: (dominant(int(size**0.5)),)),
    "all pairs": (attract, lambda size: (normal(size // 10), 3)),
    "element writes": (sweep, lambda size: (normal(size),)),
    "windows": (windows, lambda size: (normal(size), 11)),
}


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.sampled(one_in=3)
def test_ten_times_the_input_takes_ten_times_the_memory(name):
    f, make = LINEAR[name]
    vt.check_grads(f, make(150), modes=["reverse"])
    gradient = vt.grad(f)
    small, large = (vt.profile(gradient, *make(size)) for size in (2_000, 20_000))
    assert large.peak_bytes <= 14 * small.peak_bytes
    assert large.peak_bytes <= 20 * make(20_000)[0].nbytes


@pytest.mark.parametrize("name", ["element writes", "windows"])
def test_ten_times_the_input_takes_ten_times_the_work(name, monkeypatch):
    f, make = LINEAR[name]
    run, steps = _Interpreter._run, []
    monkeypatch.setattr(_Interpreter, "_run", lambda *arguments: steps.append(None) or run(*arguments))
    counts = []
    for size in (60, 600):
        interpreted(vt.grad(f))(*make(size))
        counts.append(len(steps) - sum(counts))
    assert counts[1] <= 13 * counts[0]
    # The interpreter takes one step for a write, so native code must not copy the array for one.
    lines = vt.lower(vt.grad(f), *make(60)).ir["buffers"].splitlines()
    assert not any(line.startswith("    ") and "= copy" in line for line in lines)


def counted(y, rate, steps):
    total = 0.0
    for k in range(steps):
        y = y + 0.01 * np.sin(rate * y + k)
        total += y[k % len(y)] ** 2
    return total


def unbounded(y, rate, steps):
    time = 0.0
    while time < steps:
        y[1:] += 0.01 * np.sin(rate * y[:-1])
        time += 1 + 1e-3 * y[0] ** 2
    return np.sum(y) * time


def broken_off(y, rate, steps):
    for k in range(steps):
        y *= 1 + 1e-3 * np.cos(rate * y)
        if k == 150 or k > 10 * steps - 50:
            if steps < 400:
                break
    return np.sum(y * y)


def nested(y, rate, steps):
    total = 0.0
    for _ in range(steps // 150 + 1):
        total += counted(y, rate, steps)
        y = y * 0.9
    return total


@pytest.mark.parametrize("f", [counted, unbounded, broken_off, nested])
@pytest.mark.sampled(one_in=2)
def test_checkpoints_change_the_memory_and_not_the_gradient(f):
    lean, ample = (vt.grad(f, (0, 1), memory=memory) for memory in (0, 2**40))
    for steps in (200, 30, 7, 2, 1, 0, -1):
        arguments = normal(10), 0.7, steps
        for got, want in zip(lean(*arguments), ample(*arguments)):
            assert_close(got, want, 1e-10)
    y = normal(1000)
    assert vt.profile(lean, y, 0.7, 2500).peak_bytes < 300 * y.nbytes


@pytest.mark.parametrize("f", [counted, unbounded])
@pytest.mark.sampled(one_in=2)
def test_checkpoints_have_derivatives_in_turn(f):
    lean = vt.grad(f, (0, 1), memory=0)
    vt.check_grads(lambda y, rate: lean(y, rate, 9), (normal(10), 0.7))


def test_checkpoints_are_well_formed():
    f, make = WORKLOADS["soft_dtw"]
    assert_close(interpreted(vt.grad(f, memory=0))(*make(False)), vt.grad(f)(*make(False)), 1e-10)


def test_a_long_simulation_checkpoints_by_itself():
    speed, source, observed = WORKLOADS["wave"][1](True)
    gradient = vt.grad(wave)
    short = vt.profile(gradient, speed, source[:50], observed)
    assert 50 * speed.nbytes < short.peak_bytes
    assert vt.profile(gradient, speed, source, observed).peak_bytes < 90 * speed.nbytes
