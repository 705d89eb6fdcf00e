"""A derivative whose arguments share memory has the value of the plain call, or is refused."""

import numpy as np
import pytest
from support import interpreted, normal

import volte as vt


def writes_first(a, b):
    a *= 2
    return np.sum(a * b)


def writes_both(a, b):
    a *= 2
    b += a
    return np.sum(a * b)


def refused(f, *args):
    with pytest.raises(vt.CompileError, match=r"(?s)shares memory.*copy\(\)"):
        interpreted(f)(*args)


@pytest.mark.parametrize("argnums", [0, 1, (0, 1)])
def test_a_write_to_memory_with_two_names_is_refused(argnums):
    x, gradient = normal(9), vt.grad(writes_first, argnums)
    refused(gradient, x, x)
    refused(gradient, x[1:], x[:-1])
    refused(lambda x: gradient(x, x), x)
    refused(lambda x: gradient(x[1:], x[:-1]), x)
    refused(lambda x: gradient(x, x if x[0] > 0 else x + 1), x)


def test_so_is_one_that_a_closure_or_a_tree_would_see():
    x = normal(9)
    refused(vt.grad(lambda a: writes_first(a, x)), x)
    refused(lambda y: vt.grad(lambda a: writes_first(a, y))(y), x)
    refused(lambda y: vt.jvp(lambda b: writes_first(y, b), (y,), (y,)), x)
    refused(vt.grad(lambda pair: writes_first(pair["a"], pair["b"])), {"a": x, "b": x})


def test_native_code_notices_each_call():
    f, x = vt.value_and_grad(writes_first), normal(9)
    np.testing.assert_allclose(f(x, x.copy())[1], 2 * x)
    with pytest.raises(vt.CompileError, match="shares memory"):
        f(x, x)


def test_names_that_only_read_vary_separately():
    x = normal(9)
    np.testing.assert_allclose(interpreted(vt.grad(lambda a, b: np.sum(a * b * b)))(x, x), x * x)
    unread = vt.grad(lambda a, b: writes_first(a, np.ones(len(b))))
    np.testing.assert_allclose(interpreted(unread)(x, x), 2)


def test_views_that_do_not_meet_are_differentiated():
    state, gradient = normal(9, 2), vt.grad(writes_both, (0, 1))
    want = interpreted(gradient)(*state.T.copy())
    np.testing.assert_allclose(interpreted(gradient)(*state.T), want)
    np.testing.assert_allclose(interpreted(lambda s: gradient(s[:, 0], s[:, 1]))(state), want)
    by_number = lambda s, i, j: gradient(s[:, i], s[:, j])
    np.testing.assert_allclose(interpreted(by_number)(state, 0, 1), want)
    refused(by_number, state, 1, 1)
