"""Each way of solving equations that no single rule can, with the laws that it must keep."""

import math

import numpy as np
import pytest
import scipy.special
from inverse_checks import close, differentiates, fails, interpreted, laws, native, plan_of
from support import normal

import volte as vt


def tent(x):
    if x < 0.5:
        return 2 * x
    return 2 - 2 * x


def tax(income):
    if income <= 1:
        return 0.1 * income
    if income <= 2:
        return 0.1 + 0.25 * (income - 1)
    return 0.35 + 0.4 * (income - 2)


MONOTONE = {
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "symlog": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "signed square": lambda x: np.where(x > 0, x * x, -(x * x)),
    "mask": lambda x: x * (x > 0) + 0.5 * x,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "expit": scipy.special.expit,
    "tanh": lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1),
}


@pytest.mark.parametrize("name", MONOTONE)
def test_piecewise_functions_have_closed_forms(name):
    f, x = MONOTONE[name], np.array([-3.0, -0.5, -1e-3, 1e-3, 0.2, 1.0, 4.0])
    close(interpreted(laws(f, x))(f(x)), x)
    differentiates(f, x, tolerance=1e-5)


def test_branches():
    for income in (0.3, 1.0, 1.5, 2.0, 7.0):
        laws(tax, income)
    g = laws(tent, 0.8, slots=1)
    close((g(0.4), sorted(g.all(0.4)), g.all(1.0)), (0.2, [0.2, 0.8], [0.5]))
    close(interpreted(vt.inverse(tent, domain=(0.5, 1)))(0.4), 0.8)
    assert g.all(1.5) == []
    fails(vt.inverse(lambda x: x if x < 0 else x + 1, check=False), 0.5)
    laws(lambda x: np.where(x > 0, x, 0.0), normal(7))
    laws(lambda x: x * 2 if x.sum() > 0 else x * 3, normal(7))
    laws(lambda p: (p[0] + 1, p[1]) if p[0] < p[1] else (p[1], 2 * p[0]), (3.0, 1.0))


@pytest.mark.parametrize(
    ("f", "points"),
    [
        (lambda x: x + np.exp(x), [-1e9, -3.0, 0.0, 2.0, 600.0]),
        (lambda x: x + np.log(x), [1e-30, 0.5, 1e12]),
        (lambda x: x**3 + x, [-1e30, -2.0, 1e-30, 0.0, 1e8]),
        (lambda x: x - 0.99 * np.sin(x), [-50.0, 1e-2, 3.0, 6.3, 1e6]),
        (lambda x: x + np.sqrt(x - 100), [100.001, 130.0]),
        (lambda x: np.arctan(x - 40) + 1e-3 * np.tanh(x), [0.0, 39.0, 300.0]),
        (lambda x: x * np.exp(x), [-0.3, 1e-9, 50.0]),
        (scipy.special.erfc, [-2.0, 0.3, 5.0, 20.0]),
    ],
)
def test_roots_converge_to_rounding_error(f, points):
    np.testing.assert_allclose(
        vt.inverse(f)(f(np.array(points))), points, rtol=1e-10, atol=1e-10 * (0.0 in points)
    )


def test_roots():
    laws(lambda x: x + np.tanh(x), 0.7, slots=0, closed=False)
    for x in (-1.2, 0.1, 1.3):
        laws(lambda x: x**3 - x, x, slots=1, closed=False)
    laws(
        lambda r, flows: np.sum(flows / (1 + r) ** np.arange(len(flows))),
        0.07,
        np.array([-9.0, 2, 3, 4, 5]),
        closed=False,
        domain=(0, 1),
    )
    laws(lambda x: x + np.sin(x) / 2, normal(7).astype(np.float32), closed=False, tolerance=1e-5)
    for f in (
        lambda x: x + np.floor(x),
        lambda x: np.cosh(x) + x * x + 1,
        lambda x: 1 / x + 1e-9 * np.cbrt(x) + np.sign(x) * 9,
    ):
        assert not vt.inverse(f, check=False).attempt(1.5)[1]
    assert not vt.inverse(lambda x: x + np.tanh(x)).attempt(math.nan)[1]
    with pytest.raises(ValueError, match="listed"):
        vt.inverse(lambda x: x**3 - x).all(0.0)


def test_higher_derivatives_of_a_root():
    g, x = vt.inverse(lambda x: x + np.exp(x)), 0.4
    e, y = math.exp(x), x + math.exp(x)
    close(interpreted(vt.grad(vt.grad(g)))(y), -e / (1 + e) ** 3)
    close(interpreted(vt.grad(vt.grad(vt.grad(g))))(y), -e * (1 - 2 * e) / (1 + e) ** 5)
    close(interpreted(vt.grad(g.logdet))(y), -e / (1 + e) ** 2)


def test_linear_systems():
    laws(
        lambda p, t: (p[0] * np.cos(t) - p[1] * np.sin(t), p[0] * np.sin(t) + p[1] * np.cos(t)),
        (normal(6), normal(6) ** 2),
        1.0,
        slots=0,
    )
    laws(lambda p: (p[0] + p[1], 2 * p[0] + 2 * p[1]), (1.0, 2.0), closed=False)
    laws(lambda x: np.stack([x[::2] + x[1::2], x[::2] - x[1::2]]), normal(12), slots=0)
    laws(lambda x, k: x + k * x, normal(5), np.array([0.0, -1, 2, 3, 4]), slots=1)
    for m in (normal(6, 6), normal(9, 6), normal(4, 6)):
        laws(lambda x, m: np.sinh(m @ x), normal(6), m, slots=int(len(m) < 6))
    laws(lambda x, m: m @ x, normal(6, 7), normal(6, 6), slots=0)
    differentiates(lambda x, m: x @ m, normal(5, 3), normal(3, 3))
    fails(vt.inverse(lambda x, m: m @ x), np.ones(6), np.zeros((6, 6)), match="singular")
    laws(lambda x: x - np.roll(x, 1), normal(6), closed=False)
    laws(lambda x: x[1:] - x[:-1], normal(6), closed=False)


def test_nonlinear_systems():
    def residual(x, w):
        return x + 0.3 * np.tanh(w @ x)

    laws(residual, normal(5), normal(5, 5) / 2, closed=False)
    differentiates(residual, normal(5), normal(5, 5) / 2)
    laws(lambda a, t: a * np.exp(-a * t), 0.7, np.linspace(0, 1, 6), closed=False)
    laws(lambda p: (p[0] * p[1], p[0] + p[1]), (normal(5), normal(5) + 2), closed=False, run=native)


def test_pairs():
    laws(lambda p: (p[0] * np.cos(p[1]), p[0] * np.sin(p[1])), (normal(6), 5 * normal(6)[::-1]))
    differentiates(lambda p: np.array([p[0] * np.cos(p[1]), p[0] * np.sin(p[1])]), np.array([2.0, 0.5]))
    laws(lambda p: (np.sqrt(p[0] ** 2 + p[1] ** 2), np.arctan2(p[1], p[0])), (-1.0, -2.0), slots=0)
    laws(lambda a: (np.cos(a), np.sin(a)), -9.0, slots=1)
    laws(lambda n: (n // 3600, n % 3600 // 60, n % 60), 12345, principal=False)
    laws(lambda n: divmod(n, 60), -12345, slots=0)


def crc(state):
    for _ in range(8):
        state = (state >> 1) ^ np.uint32(0xEDB88320) if state & 1 else state >> 1
    return state


def test_integers():
    words = np.random.default_rng(0).integers(2**32, size=6, dtype=np.uint32)
    for f in (
        lambda x: x ^ (x >> 1),
        lambda x: (x << 5) | (x >> 27),
        lambda x: (x >> 8, x & 255),
        lambda x: ~x + (x << 15),
    ):
        laws(f, words, slots=0)
    fails(
        laws(lambda c: (c[0] << 16) | (c[1] << 8) | c[2], np.array([200, 2, 255]), slots=0, domain=(0, 255)),
        2**24,
    )
    laws(lambda x: x ^ (x >> 3), 99, slots=0, domain=(0, 1000))
    laws(crc, words[0], slots=0)
    laws(lambda x: x ^ (x >> 3), -words.astype(np.int64), slots=1)
    laws(lambda p: (p[0] + p[1], p[0] - p[1]), (-7, 3))
    laws(lambda p: (2 * p[0] + p[1], p[0] + p[1]), (-7, 3), slots=0)
    assert interpreted(laws(lambda x: (5 * x + 8) % 26, 40))(0) == 14
    assert interpreted(laws(lambda x: (x * 1103515245 + 12345) & 0x7FFFFFFF, 99))(1103527590) == 1
    assert sorted(vt.inverse(lambda x: x * x + x, domain=(-99, 99)).all(42)) == [-7, 6]
    assert vt.inverse(lambda n: n * n * n + n, domain=(0, 10**6))(10**15 + 10**5) == 10**5


def test_reductions():
    x = normal(3, 5)
    for f in (
        np.sum,
        np.prod,
        np.max,
        lambda x: np.exp(x).mean(axis=0),
        lambda x: np.sqrt(np.sum(x * x, axis=1)),
    ):
        laws(f, x)
    laws(np.sum, np.arange(7))
    laws(np.dot, normal(6), normal(6) + 1)
    for f in (
        lambda x: x - x.mean(),
        lambda x: x / np.linalg.norm(x),
        lambda x: scipy.special.softmax(x, axis=1),
        np.sort,
    ):
        laws(f, x)


def recursive(x):
    y = np.zeros_like(x)
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = 0.5 * np.tanh(y[i - 1]) + x[i] - 0.2 * x[i - 1]
    return y


def recurrent(x, w):
    state, out = np.zeros(x.shape[1]), np.empty_like(x)
    for t in range(len(x)):
        state = np.tanh(w @ state + x[t])
        out[t] = state
    return out


def test_sweeps():
    laws(recursive, normal(12), slots=0)
    laws(recurrent, normal(10, 5), normal(5, 5) / 3, slots=0)
    differentiates(recursive, normal(12))


def halved(x):
    count = 0
    while x > 1:
        x, count = x / 2, count + 1
    return x, count


def test_while_loops():
    fails(laws(halved, 37.0, slots=0), (0.2, 3))
    g = laws(lambda x: halved(x)[0], 37.0, slots=1, domain=(0, 100))
    close(g(0.7), 0.7)
    laws(lambda x: x + halved(x * x)[0] * 1e-3, 3.0, closed=False)


def test_logdet_is_refused_where_there_is_none():
    for f in (
        lambda x: (x, x + 1),
        lambda x: np.maximum(x, 0),
        lambda x: x if x > 0 else 0.0,
        lambda x: x > 0,
    ):
        with pytest.raises(vt.CompileError, match="log-determinant"):
            interpreted(vt.inverse(f, like=0.0).logdet)(f(1.0))


def test_explain_shows_the_plan():
    def f(x):
        y = np.exp(x)
        return y / (1 + y)

    assert plan_of(vt.inverse(f), 0.3).count("inverted") == 2
    assert "linear equation" in str(vt.explain(vt.inverse(f), 0.3))
