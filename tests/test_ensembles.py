"""Time loops whose rows never meet run tile by tile; those whose rows do are left alone."""

import numpy as np
import pytest
from back_end import agrees_both_ways
from support import agrees, normal

import volte as vt

pytestmark = pytest.mark.usefixtures("several_threads")


def swinging(x, steps):
    v, time = np.zeros_like(x), 0.0
    path = np.empty((steps, *x.shape))
    for t in range(steps):
        v = v - 0.1 * np.sin(x + time)
        if t % 3 == 0:
            v *= 0.9
        x += 0.1 * v
        path[t] = x
        time += 0.1
    return path, v, time


def sweeping(x, steps):
    carried = x[:, 0] * 2
    for j in range(1, min(steps, x.shape[1])):
        x[:, j] += 0.5 * x[:, j - 1] - carried
        carried = np.tanh(x[:, j])
    return carried


def diffusing_along_rows(x, steps):
    for _ in range(steps):
        x[:, 1:-1] += 0.2 * (x[:, 2:] + x[:, :-2] - 2 * x[:, 1:-1])


def diffusing_across_rows(x, steps):
    for _ in range(steps):
        x[1:-1] += 0.2 * (x[2:] + x[:-2] - 2 * x[1:-1])


def coupled_by_a_mean(x, steps):
    for _ in range(steps):
        x = np.sin(x) - x.mean()
    return x


def coupled_by_one_row(x, steps):
    for _ in range(steps):
        x = np.sin(x) + x[3]
    return x


def trading_places(x, steps):
    other = np.ones_like(x)
    for _ in range(steps):
        other[:, 1:] += np.sin(x[:, :-1])
        x, other = other, x
    return x - 2 * other


APART = [swinging, sweeping, diffusing_along_rows]


@pytest.mark.parametrize(
    "f", [*APART, diffusing_across_rows, coupled_by_a_mean, coupled_by_one_row, trading_places]
)
def test_only_rows_that_never_meet_go_their_own_way(f):
    compiled = vt.jit(f)
    assert ("each tile of rows" in str(vt.explain(compiled, normal(9, 8), 5))) == (f in APART)
    for shape, steps in [((5, 8), 0), ((70, 9), 1), ((1100, 6), 7), ((37, 700), 4)]:
        agrees(f, normal(*shape), steps, compiler=lambda _: compiled)
    agrees_both_ways(f, normal(35, 5), 3)
