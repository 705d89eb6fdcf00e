"""Derivatives of the factorisations, also where their steps branch or their factors are not unique."""

import numpy as np
import pytest
import scipy.linalg as sl
from derivative_checks import (
    Forward,
    Reverse,
    assert_close,
    check_derivatives,
    check_second_derivatives,
    difference,
    direction_like,
    interpreted,
)
from numerical import cases
from numpy import linalg as la
from support import normal, traced

import volte as vt
from volte.ir import nodes
from volte.library.linalg import matrices

A, TALL = normal(3, 3), normal(3, 2)
HOLLOW = np.array([[0.0, 2, 0], [0, 0, 3], [5, 0, 0]])
DIAGONAL = np.diag([3.0, 1, 2])


@pytest.fixture(params=["straight-line", "blocked"])
def either_method(request, monkeypatch):
    if request.param == "blocked":
        monkeypatch.setattr(matrices, "SMALL", 0)


def mixed(a):
    """A complex matrix that depends on every entry."""
    return a + 1j * a[::-1] ** 2


def projector(vectors):
    return (vectors @ np.conjugate(vectors).T).real


def rebuilt(a, full=False):
    u, s, vh = la.svd(a, full)
    return (u[:, : len(s)] * np.sin(s) @ vh[: len(s)]).real


def matrix_sine(a):
    values, vectors = la.eigh(a)
    return (vectors * np.sin(values) @ np.conjugate(vectors).T).real


@cases(
    (lambda a: la.inv(a), HOLLOW),
    (lambda a: la.solve(a, a[0] ** 2), A),
    (lambda a: la.det(a), HOLLOW),
    (lambda a: la.det(a), A * [0, 1, 1]),
    (lambda a: la.det(a), np.zeros((2, 2))),
    (lambda a: la.det(a), normal(2, 2, 2)),
    (lambda a: la.det(mixed(a)).imag, A),
    (lambda a: la.slogdet(a)[1], A),
    (lambda a: la.cholesky(a), A @ A.T),
    (lambda a: la.cholesky(mixed(a) + 9 * np.eye(3)).imag, A),
    (lambda a: sl.solve_triangular(a, a, 1, True), A),
    (lambda a: sl.solve_triangular(a, a, unit_diagonal=True), A),
)
@pytest.mark.sampled(one_in=2)
def test_direct_methods(case, either_method):
    check_derivatives(*case)


@cases(
    (lambda a: la.qr(a, "complete")[0], TALL),
    (lambda a: la.qr(a)[1] ** 2, DIAGONAL),
    (lambda a: matrix_sine(a), DIAGONAL),
    (lambda a: matrix_sine(mixed(a)), A),
    (lambda a: projector(la.eigh(a)[1][:, 2:]), np.diag([1.0, 1, 2])),
    (lambda a: np.sum(la.eigvalsh(a) ** 2), np.eye(3)),
    (lambda a: rebuilt(a), DIAGONAL),
    (lambda a: rebuilt(mixed(a), True), TALL.T.copy()),
    (lambda a: projector(la.svd(a)[0][:, 2:]), TALL),
    (lambda a: la.norm(a, "nuc"), np.eye(3)),
    (lambda a: la.pinv(a[:, :1] * a[:1], 1e-10), A),
    (lambda a: la.lstsq(a, a[:, 0] ** 2 + a[::-1, 1])[0], np.eye(3, 2)),
    (lambda a: la.norm(a, 3, axis=0), A),
    (lambda a: sl.expm(3 * a), A),
)
@pytest.mark.sampled(one_in=3)
def test_orthogonal_factors_and_iterations(case):
    check_derivatives(*case)


@cases(
    (lambda a: la.slogdet(a)[1], normal(2, 2)),
    (lambda a: la.cholesky(a), DIAGONAL),
)
def test_second_derivatives_of_direct_methods(case, either_method):
    check_second_derivatives(*case)


@pytest.mark.parametrize(("f", "x"), [(matrix_sine, A), (rebuilt, TALL)], ids=["eigh", "svd"])
@pytest.mark.sampled(one_in=2)
def test_second_derivatives_of_iterative_methods(f, x):
    u, v = direction_like(x, 1), direction_like(x, 2)
    want = difference(lambda point: difference(f, point, v, step=1e-4), x, u, step=1e-4)
    assert_close(interpreted(Forward(Forward(f)))(x, u, v), want, 1e-5)


def polar(a):
    u, _, vh = la.svd(a, False)
    return u @ vh


def matrix_logarithm(a):
    values, vectors = la.eigh(a)
    return vectors * np.log(values) @ vectors.T


def leading_pair(a):
    values, vectors = la.eigh(a)
    return values[-1] * projector(vectors[:, -1:])


ROTATION = la.qr(A)[0]
TWICE_ONE = ROTATION * [1, 1, 2] @ ROTATION.T


@cases(
    (lambda a: polar(a), ROTATION),
    (lambda a: projector(la.eigh(a)[1][:, :2]), TWICE_ONE),
    (lambda a: rebuilt(a), np.outer(A[0], A[1])),
    (lambda a: leading_pair(a), np.diag([1.0, 1, 2])),
    (lambda a: np.sum(np.log(la.eigh(a)[0])), np.eye(3)),
    (lambda a: np.matmul(*la.qr(a)), np.diag([1.0, 2, 0])),
)
@pytest.mark.sampled(one_in=3)
def test_gradients_that_repeated_values_do_not_spoil(case):
    f, x = case
    v, w = direction_like(x, 1), direction_like(f(x), 2)
    assert_close(np.vdot(interpreted(Reverse(f))(x, w), v), np.vdot(w, difference(f, x, v)), 1e-5)


@cases(
    (lambda a: rebuilt(a), ROTATION),
    (lambda a: matrix_sine(a), TWICE_ONE.astype(np.float32)),
    (lambda a: matrix_logarithm(a), np.eye(3)),
    (lambda a: la.eigh(a)[1][:, 0], TWICE_ONE),
    (lambda a: rebuilt(a), np.eye(3, 2) * [1, 0]),
    (lambda a: np.matmul(*la.qr(a)), A[:, [0, 0, 1]] * [1, 0.3, 1]),
)
@pytest.mark.sampled(one_in=3)
def test_what_rounding_decides_has_no_finite_derivative(case):
    f, x = case
    for mode, seed in ((Forward(f), x), (Reverse(f), f(x))):
        assert np.isnan(interpreted(mode)(x, direction_like(seed, 1).astype(x.dtype))).any()


def general_pairs(a):
    values, vectors = la.eig(a + 0j)
    return np.sum(np.abs(vectors) * values[:, None].real, 2)


def test_general_eigenvalues_and_vectors():
    x, w = np.array([HOLLOW + A, np.eye(3) + np.eye(3, k=1)]), normal(2, 3)
    simple, defective = interpreted(Reverse(general_pairs))(x, w)
    assert_close(np.vdot(simple, A), np.vdot(w[0], difference(general_pairs, x[:1], A)), 1e-6)
    assert np.isnan(defective).any()


def test_curvature_of_eigenvalues_beside_and_within_a_repeated_one():
    slope, v = interpreted(Forward(lambda a: la.eigvalsh(a))), direction_like(A, 1)
    *repeated, single = interpreted(Forward(Forward(lambda a: la.eigvalsh(a))))(TWICE_ONE, A, v)
    assert_close(single, difference(lambda a: slope(a, v)[-1], TWICE_ONE, A), 1e-6)
    assert np.isnan(repeated).all()


@pytest.mark.parametrize("norm", [lambda x: la.norm(x), lambda x: la.norm(x, 1), lambda x: la.norm(x, 3)])
def test_norms_have_slope_zero_at_the_origin(norm):
    np.testing.assert_array_equal(interpreted(vt.grad(norm))(np.zeros(3)), 0)


@pytest.mark.parametrize("function", [la.inv, la.cholesky, matrix_sine])
def test_first_derivatives_keep_no_tape(function):
    code = traced(Reverse(lambda a: function(a)), normal(7, 7), normal(7, 7))
    assert not any(isinstance(op, nodes.Push) for op in code.body.walk())
