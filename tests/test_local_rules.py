"""Custom derivatives that compiled code defines for its own closures."""

import functools

import numpy as np
import pytest
from derivative_checks import assert_close
from support import normal

import volte as vt


def clipped(x, limit):
    @vt.custom_vjp
    def identity(y):
        return y

    identity.defvjp(lambda y: (identity(y), None), lambda _, g: (np.clip(g, -limit, limit),))
    return identity(x)


def test_a_rule_sees_the_values_of_each_call():
    x, gradient = normal(7), vt.grad(lambda x, limit: np.sum(clipped(x, limit) ** 2))
    for limit in (0.5, 1.5):
        assert_close(gradient(x, limit), np.clip(2 * x, -limit, limit), 1e-12)
    assert_close(vt.jit(clipped)(x, 0.5), x, 0)


def test_a_rule_with_defaults_that_calls_its_function_serves_every_order():
    def f(x, steps):
        @functools.partial(vt.custom_jvp, nondiff_argnums=(1,))
        def root(a, count=steps):
            y = 1.0
            for _ in range(count):
                y = vt.stop_gradient((y + a / y) / 2)
            return y

        @root.defjvp
        def _(count, primals, tangents):
            y = root(*primals, count=count)
            return y, tangents[0] / (2 * y)

        return root(x)

    assert vt.grad(f)(4.0, 30) == 0.25
    assert vt.hessian(f)(4.0, 30) == -1 / 32


def test_each_iteration_has_its_own_rule():
    def f(x):
        total = 0.0
        for k in range(len(x)):
            total += 100 * clipped(x[k], float(k))
        return total

    assert_close(vt.grad(f)(normal(20)), np.arange(20.0), 0)


def test_a_rule_that_depends_on_the_path_is_refused():
    def f(x, steep):
        g = vt.custom_jvp(lambda y: y)
        if steep > 0:
            g.defjvp(lambda p, t: (p[0], 5 * t[0]))
        else:
            g.defjvp(lambda p, t: (p[0], 2 * t[0]))
        return g(x)

    with pytest.raises(vt.CompileError, match="branch"):
        vt.grad(f)(1.0, 1.0)


def test_a_closure_over_what_is_differentiated_is_refused():
    def f(x):
        g = vt.custom_jvp(lambda y: y * x)
        g.defjvp(lambda p, t: (g(*p), t[0] * x))
        return g(x)

    with pytest.raises(vt.CompileError, match="not among the arguments"):
        vt.grad(f)(2.0)


def test_a_missing_rule_is_refused():
    with pytest.raises(vt.CompileError, match="no rule"):
        vt.grad(lambda x: vt.custom_vjp(np.sin)(x))(2.0)
