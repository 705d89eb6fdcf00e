"""Gradients of independent iterations run in vectors, though each iteration has a tape."""

import numpy as np
import pytest
from back_end import count, final_loops, through_every_pass
from derivative_checks import assert_close, difference, interpreted
from support import agrees, normal

import volte as vt
from volte.ir import nodes
from volte.lowering import scratch


def swings(x, steps):
    total = 0.0
    for i in range(len(x)):
        angle, speed = x[i], 0.0
        for _ in range(steps):
            speed -= 0.1 * np.sin(angle)
            angle += 0.1 * speed
        total += angle * x[0]
    return total


def roots(x, steps):
    total = 0.0
    for mean in x:
        angle = mean
        while abs(angle - 0.5 * np.sin(angle) - mean) > 0.5**steps:
            angle = mean + 0.5 * np.sin(angle)
        total += angle**2
    return total


def marches(x, steps):
    total = 0.0
    for start in x:
        depth = start
        for _ in range(20):
            depth += 0.2 + np.sin(depth) ** 2
            if depth > steps:
                break
        total += depth
    return total


def some_of_them(x, steps):
    out = x.copy()
    for i in range(len(x)):
        y = x[i]
        if y > -0.3:
            for _ in range(i % (steps + 1)):
                y = np.sin(y) + 0.1
        out[i] = y
    return np.sum(out**2)


@pytest.mark.parametrize("f", [swings, roots, marches, some_of_them])
def test_the_loop_around_a_tape_is_vectorised(f):
    gradient, x = vt.grad(f), normal(37)
    # That loop has the one which fills the tape, and the one which reads it.
    vectorised = [loop for loop in final_loops(gradient, x, 5) if loop.schedule.lanes > 1]
    assert any(count(nodes.Loop, loop.body.walk()) >= 2 for loop in vectorised)
    want = interpreted(gradient)(x, 5)
    assert_close(want @ x, difference(f, x, x, 5), 1e-6)
    assert_close(through_every_pass(gradient)(x, 5), want, 1e-10)
    assert_close(gradient(x, 5), want, 1e-10)
    assert_close(gradient(x, 0), interpreted(gradient)(x, 0), 1e-10)


@pytest.mark.parametrize("f", [swings, some_of_them])
def test_long_tapes_get_fewer_lanes(f, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_BYTES", 100)
    x = normal(37)
    assert_close(through_every_pass(vt.grad(f))(x, 5), interpreted(vt.grad(f))(x, 5), 1e-10)


def test_a_work_array_of_negative_size_is_a_value_error():
    def f(x, steps):
        for i in range(len(x)):
            kept, y = np.empty(steps), x[i]
            for k in range(steps):
                kept[k] = y = np.sin(y)
            for k in range(steps):
                y = y * y + kept[steps - 1 - k]
            x[i] = y

    agrees(f, normal(37), -3)
