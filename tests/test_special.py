"""`scipy.special`: accuracy against mpmath, edges and dtypes against SciPy, and derivatives."""

import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from derivative_checks import check_derivatives, check_second_derivatives
from numerical import cases, matches
from scipy import special
from support import interpreted, normal

import volte as vt


def spread(*ranges):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.uniform(low, high, 12) for low, high in ranges])


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(float(p)))


# The exact function, where it is well conditioned, and the error allowed in ulp.
REFERENCES = {
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), spread((-26, 0), (0, 3), (3, 1e4)), 4),
    "erfinv": (mp.erfinv, np.append(spread((-1, 1), (0.99, 1)), 1 - 10 ** spread((-15, -5))), 4),
    "ndtri": (ndtri, np.append(spread((0, 1)), 10 ** spread((-9, -1), (-300, -9))), 4),
    "ndtr": (mp.ncdf, spread((-1, 6)), 4),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), spread((-1e3, -5), (-5, 1)), 4),
    "gamma": (mp.gamma, spread((-170, 0), (-3, 3), (3, 24), (24, 171)), 8),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), spread((-0.5, 1), (0.9, 2.1), (2, 9), (9, 1e6)), 6),
    "digamma": (mp.digamma, spread((0, 1), (1.4, 1.5), (2, 9), (9, 1e6)), 4),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), spread((-700, 40), (-3, 3)), 3),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), spread((-700, 700), (-3, 3)), 3),
    "logit": (lambda p: mp.log(p / (1 - p)), spread((0, 1), (0.4999, 0.5001)), 3),
    "i0": (lambda x: mp.besseli(0, x), spread((-9, 9), (9, 700)), 6),
    "i1": (lambda x: mp.besseli(1, x), spread((-9, 9), (-700, -9)), 6),
    "i0e": (lambda x: mp.besseli(0, x) / mp.exp(abs(x)), spread((-9, 9), (9, 1e4)), 6),
    "i1e": (lambda x: mp.besseli(1, x) / mp.exp(abs(x)), spread((-9, 9), (9, 1e4)), 6),
}
UNARY = [*REFERENCES, "erf", "erfc", "erfcinv", "entr"]
EDGES = np.array(
    [0, -0.0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2, 8, 23, 200, -200.5, 1e-300, 1e300, np.inf, -np.inf, np.nan]
)


def applied(name):
    function = getattr(special, name)
    return lambda *values: function(*values)


@pytest.mark.parametrize("name", REFERENCES)
def test_accuracy(name):
    exact, points, allowed = REFERENCES[name]
    with mp.workdps(40):
        want = np.array([float(exact(mp.mpf(x))) for x in points])
    np.testing.assert_array_max_ulp(interpreted(applied(name))(points), want, allowed)


@pytest.mark.parametrize("name", UNARY)
def test_edges_and_dtypes(name):
    with np.errstate(all="ignore"):
        for x in (EDGES, np.float32(0.3), np.arange(2), 0.3):
            got, want = interpreted(applied(name))(x), getattr(special, name)(x)
            assert (type(got), got.dtype) == (type(want), want.dtype)
            np.testing.assert_allclose(got, want, rtol=1e-6 if got.dtype == "f" else 1e-13, atol=1e-300)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "betaln"])
def test_functions_of_two_arguments(name):
    values = np.array([0, 0.3, -0.3, 1, -1, 2, -9, 12.5, 40, np.nan] + [np.inf] * (name != "betaln"))
    got = interpreted(applied(name))(values, values[:, None])
    np.testing.assert_allclose(got, getattr(special, name)(values, values[:, None]), rtol=1e-13, atol=1e-14)


def test_betaln_does_not_cancel():
    with mp.workdps(40):
        want = float(mp.log(mp.beta(0.7, 1e9)))
    np.testing.assert_array_max_ulp(interpreted(applied("betaln"))(0.7, 1e9), want, 4)


def test_factorials_are_exact():
    assert list(interpreted(applied("gamma"))(np.arange(1, 24))) == [math.factorial(n) for n in range(23)]


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
@pytest.mark.parametrize("x", [4, -2.5, 0.0, -3.0, 1e308, math.inf, -math.inf])
def test_math_raises_where_scipy_does_not(function, x):
    matches(lambda x: function(x), x)


ROWS = np.array([[0, -40, -50], [1000, 1000, 3], [-np.inf, -np.inf, -np.inf], [np.inf, 1, 2], [np.nan, 1, 2]])


@cases(
    (lambda a: special.logsumexp(a, axis=1), ROWS),
    (lambda a: special.logsumexp(a), ROWS[0]),
    (lambda a: special.logsumexp(a, 0, keepdims=True), normal(5, 2).astype(np.float32)),
    (lambda a: special.logsumexp(a), np.arange(5)),
    (lambda a: special.logsumexp(a), np.zeros(0)),
    (lambda a: special.logsumexp(a, b=0.5), normal(5)),
    (lambda a, b: special.logsumexp(a, 1, b, return_sign=True), ROWS[:2], np.array([0, -1, 0.5])),
    (lambda a: special.softmax(a, axis=-1), ROWS),
    (lambda a: special.softmax(a), np.arange(5)),
    (lambda a: special.log_softmax(a, 1), ROWS),
)
def test_sums_of_exponentials(case):
    matches(*case)


@pytest.mark.parametrize("name", UNARY)
def test_derivatives_also_where_two_formulas_meet(name):
    points = np.array([0, 0.25, 0.5, -0.5, 0.995, 1, 1.5, 2, -2.3, 8, 23])
    f = applied(name)
    with np.errstate(all="ignore"):
        defined = np.isfinite(f(points - 1e-3) + f(points) + f(points + 1e-3))
    points = points[defined]
    slopes = interpreted(vt.grad(lambda x: np.sum(f(x))))(points)
    np.testing.assert_allclose(slopes, (f(points + 1e-7) - f(points - 1e-7)) / 2e-7, rtol=1e-6, atol=1e-8)


@cases(
    (lambda a: special.betaln(a, a[::-1]), np.array([0.5, 3, 20])),
    (lambda a: special.xlogy(a, a + 2), np.array([0, 1.5])),
    (lambda a: special.logsumexp(a), np.array([1.0, 1, 0])),
    (lambda a: special.logsumexp(a, b=a**2 + a), np.array([1.0, 2, 0])),
    (lambda a: special.softmax(a) + special.log_softmax(a), np.array([1.0, 1, 0])),
    (lambda a: special.expit(a) + special.log_expit(a) + special.gammaln(a + 1), np.array([0.0, 2])),
)
@pytest.mark.sampled(one_in=3)
def test_second_derivatives(case):
    check_derivatives(*case)
    check_second_derivatives(*case)


def test_complex_arguments_are_refused():
    with pytest.raises(vt.CompileError, match="erf"):
        interpreted(applied("erf"))(np.ones(2, complex))


def test_importing_volte_does_not_import_scipy():
    program = "import sys, volte; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
