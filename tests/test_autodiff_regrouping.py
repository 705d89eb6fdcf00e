"""Products and colliding writes have derivatives that are parallel, and right at zeros."""

import numpy as np
import pytest
from back_end import final_loops
from derivative_checks import check_derivatives, check_second_derivatives, interpreted
from support import normal, traced

import volte as vt
from volte.ir import nodes


@pytest.mark.parametrize("zeros", [[], [3], [3, 70], [148]])
def test_a_long_product_at_zeros(zeros):
    x = 1 + normal(150) / 10
    x[zeros] = 0
    want = [np.prod(np.delete(x, k)) for k in range(len(x))]
    np.testing.assert_allclose(interpreted(vt.grad(np.prod))(x.reshape(10, 15)).ravel(), want, 1e-12)


def test_a_product_runs_few_steps_in_turn():
    for loop in traced(vt.grad(np.prod), normal(9)).body.walk():
        if isinstance(loop, nodes.Loop):
            assert loop.count.evaluate(dict.fromkeys(loop.count.variables, 64_063)) <= 1000
    check_second_derivatives(lambda x: np.prod(x), np.where(np.arange(67) == 5, 0, 1 + normal(67) / 10))


def overwritten(x, places):
    out = np.sin(x[:5])
    out[places] = x * out[0]
    return out


def test_colliding_writes_need_no_loop():
    x, places = normal(12), np.array([0, 3, 3, -2, 1, 0, 0, 1, 3, 1, 0, 3])
    check_derivatives(overwritten, x, places)
    gradient = traced(vt.grad(lambda x, places: np.sum(overwritten(x, places) ** 2)), x, places)
    assert not any(isinstance(op, nodes.Loop) for op in gradient.body.walk())


@pytest.mark.parametrize("op", [np.multiply, lambda a, b: a + b + a * b])
def test_a_scatter_without_a_neutral_has_a_threaded_gradient(op):
    def f(x, places):
        return np.sum(vt.scatter(x[:7], places, x, op) ** 2)

    random = np.random.default_rng(0)
    # The first values go to a row that no later share has.
    x, places = random.normal(size=100_000) / 1000 + (op is np.multiply), random.integers(5, size=100_000)
    places[:3], x[9] = 5, 0
    vt.check_grads(f, (x, places), modes=["reverse"], eps=1e-7)
    loops = final_loops(vt.grad(f), x, places)
    within = {op for loop in loops if loop.schedule.threaded for op in (loop, *loop.body.walk())}
    assert all(loop in within or loop.count.interval[1] <= 7 for loop in loops)
