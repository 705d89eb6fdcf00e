"""`volte.scipy`, with SciPy's own solvers."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import volte as vt

pytest.importorskip("scipy")

from scipy import integrate, linalg, ndimage, optimize

from volte.scipy import integrand, objective, ode, residuals, window_filter

TIMES = np.linspace(0, 2, 20)


@dataclass
class Decay:
    amplitudes: np.ndarray
    rate: float
    label: str = "fixed"


def curve(decay, t):
    return decay.amplitudes[0, 0] * np.exp(-decay.rate * t) + decay.amplitudes[0, 1]


def misses(decay, t, y):
    return {"early": curve(decay, t[:5]) - y[:5], "late": curve(decay, t[5:]) - y[5:]}


def rosenbrock(tree):
    x = np.concatenate((np.array([tree["first"]]), tree["rest"]))
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_an_objective_has_the_derivatives_that_scipy_gives_and_is_minimised():
    problem = objective(rosenbrock, {"first": -1, "rest": np.linspace(0.5, 1.5, 5)})
    x, p = problem.x0, np.arange(6.0)
    assert problem.fun(x) == pytest.approx(optimize.rosen(x))
    np.testing.assert_allclose(problem.jac(x), optimize.rosen_der(x))
    np.testing.assert_allclose(problem.hess(x), optimize.rosen_hess(x))
    np.testing.assert_allclose(problem.hessp(x, p), optimize.rosen_hess_prod(x, p))
    found = optimize.minimize(problem.fun_and_jac, abs(x), jac=True, hessp=problem.hessp, method="trust-ncg")
    best = problem.unravel(found.x)
    assert isinstance(best["first"], float) and best["rest"].shape == (5,)
    np.testing.assert_allclose([best["first"], *best["rest"]], 1, rtol=1e-3)


def test_least_squares_fits_a_dataclass_with_further_arguments():
    observed = curve(Decay(np.array([[2.0, 0.5]]), 1.5), TIMES)
    problem = residuals(misses, Decay(np.ones((1, 2)), 1.0))
    found = optimize.least_squares(problem.fun, problem.x0, problem.jac, args=(TIMES, observed))
    best = problem.unravel(found.x)
    np.testing.assert_allclose([*best.amplitudes[0], best.rate], [2.0, 0.5, 1.5])
    assert best.label == "fixed"


def spring(t, state, stiffness):
    return {"speed": -stiffness * state["place"], "place": state["speed"]}


def test_an_ode_pairs_rates_with_states_by_name():
    problem = ode(spring, {"place": np.array([1.0, 2.0]), "speed": np.zeros(2)})
    options = {
        "method": "Radau",
        "jac": problem.jac,
        "args": (4.0,),
        "t_eval": TIMES,
        "rtol": 1e-8,
        "atol": 1e-9,
    }
    found = integrate.solve_ivp(problem.fun, (0, 2), problem.x0, **options)
    assert found.njev
    np.testing.assert_allclose(
        problem.unravel(found.y)["place"], np.outer([1, 2], np.cos(2 * TIMES)), atol=1e-6
    )


def test_a_solver_sees_errors_and_its_vector_is_not_written():
    def spoiling(x, k):
        x *= 2
        return x[k] ** 2

    problem, x = objective(spoiling, np.ones(3)), np.ones(3)
    assert problem.fun(x, 0) == 4 and (x == 1).all()
    with pytest.raises(IndexError):
        optimize.minimize(problem.fun, problem.x0, args=(3,))
    with pytest.raises(ValueError, match="vector of 3"):
        problem.fun(np.ones(4), 0)


def test_bad_trees_are_refused():
    with pytest.raises(TypeError, match=r"x0\['z'\]"):
        objective(rosenbrock, {"z": np.ones(2, bool)})
    with pytest.raises(TypeError, match="no numbers"):
        objective(rosenbrock, {})
    problem = ode(lambda t, y: (y["a"],), {"a": 1.0})
    with pytest.raises(vt.CompileError, match="the state has a dict"):
        problem.fun(0.0, problem.x0)


def test_quadrature_calls_native_code():
    polynomial = integrand(lambda x, c: np.polyval(c, x), np.array([3.0, 0.0, 1.0]))
    assert integrate.quad(polynomial, 0, 2)[0] == pytest.approx(10)
    assert integrate.dblquad(integrand(lambda y, x: x * y * y, variables=2), 0, 2, 0, 3)[0] == pytest.approx(
        18
    )


def test_an_error_in_an_integrand_is_the_cause_of_one_in_quad():
    root = integrand(lambda x: math.sqrt(x))
    with pytest.raises(SystemError) as caught:
        integrate.quad(root, -1, 1)
    assert isinstance(caught.value.__cause__, ValueError) and "test_scipy.py" in str(caught.value.__cause__)
    assert integrate.quad(root, 0, 1)[0] == pytest.approx(2 / 3)


def ranked(values, rank):
    values.sort()
    return values[rank]


def test_a_window_filter_is_the_plain_one_and_passes_errors_on():
    image = np.random.default_rng(0).normal(size=(9, 11))
    third = window_filter(ranked, 2, cells=9)
    np.testing.assert_array_equal(ndimage.generic_filter(image, third, 3), ndimage.rank_filter(image, 2, 3))
    with pytest.raises(ValueError, match=r"passes 25 values.*made for 9"):
        ndimage.generic_filter(image, third, 5)
    with pytest.raises(IndexError, match="in ranked"):
        ndimage.generic_filter(image, window_filter(ranked, 9, cells=9), 3)


@pytest.mark.parametrize("start", [[1, 2], np.array([1.0, 2.0])])
@pytest.mark.parametrize("kind", [list, np.array])
def test_rates_are_a_list_or_an_array_whatever_the_state_is(start, kind):
    problem = ode(lambda t, y: {"pair": kind([y["pair"][1], -3 * y["pair"][0]])}, {"pair": start})
    assert problem.fun(0.0, problem.x0).tolist() == [2, -3]
    assert problem.jac(0.0, problem.x0).tolist() == [[0, 1], [-3, 0]]
    with pytest.raises((ValueError, vt.CompileError), match="3"):
        ode(lambda t, y: kind([t, t, t]), start).fun(0.0, problem.x0)


def driven(t, state):
    return {
        "phase": 1.0,
        "wave": -1j * np.array([[0, 1], [1, 0.5]]) @ state["wave"],
        "mean": state["wave"][0],
    }


def test_complex_states_are_pairs_of_reals():
    start = {"wave": np.array([0.6, 0.8j]), "phase": 0, "mean": 1j}
    problem = ode(driven, start)
    assert problem.x0.tolist() == [0.6, 0, 0, 0.8, 0, 0, 1]
    assert problem.unravel(problem.x0)["mean"] == 1j
    found = integrate.solve_ivp(
        problem.fun, (0, 1), problem.x0, "Radau", jac=problem.jac, rtol=1e-7, atol=1e-9
    )
    exact = linalg.expm(-1j * np.array([[0, 1], [1, 0.5]])) @ start["wave"]
    np.testing.assert_allclose(problem.unravel(found.y)["wave"][:, -1], exact, atol=1e-6)


def test_complex_residuals_are_pairs_of_reals():
    problem = residuals(lambda z: z * z - 2j, 2 + 0j)
    found = optimize.root(problem.fun, problem.x0, jac=problem.jac)
    assert problem.unravel(found.x) == pytest.approx(1 + 1j)


def test_no_imaginary_part_is_dropped():
    problem = residuals(lambda x: x * x, np.ones(2))
    with pytest.raises(TypeError, match="must be real"):
        optimize.least_squares(problem.fun, problem.x0, jac="cs")
    with pytest.raises(vt.CompileError, match="real number"):
        integrand(lambda x: np.exp(1j * x))
    with pytest.raises(vt.CompileError, match="complex"):
        ode(lambda t, y: 1j * y, np.ones(2)).fun(0.0, np.ones(2))


def test_an_objective_gives_one_number_and_takes_a_vector():
    assert objective(lambda x: x * x, np.ones(1)).fun_and_jac(np.array([3.0])) == (9, [6])
    with pytest.raises(ValueError, match="one number, not 2"):
        objective(lambda x: x * x, np.ones(2)).fun(np.ones(2))
    with pytest.raises(TypeError, match="but got a dict"):
        objective(lambda tree: tree["a"], {"a": 1.0}).fun({"a": 1.0})
