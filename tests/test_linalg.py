"""`numpy.linalg` and `scipy.linalg`: values, dtypes and errors, for straight-line and for blocked code."""

import numpy as np
import pytest
import scipy.linalg as sl
from numerical import adjoint, cases, complex_normal, definite, matches
from numpy import linalg as la
from support import agrees, interpreted, normal, traced

import volte as vt
from volte.ir import nodes
from volte.library.linalg import cholesky, elimination, householder, triangular

SMALL, LARGE, STACK = normal(4, 4), normal(7, 7), normal(5, 2, 2)
TALL, WIDE = normal(7, 5), normal(3, 6)
HOLLOW = np.array([[0, 2, 0], [0, 0, 3], [5, 0, 0]])
DEFICIENT = normal(7, 2) @ normal(2, 5)
SQUARES = {
    "one": normal(1, 1),
    "small": SMALL,
    "large": LARGE,
    "stack": STACK,
    "stack of large": normal(2, 1, 5, 5).astype(np.float32),
    "integers with zeros": HOLLOW,
    "small singular": np.ones((3, 3)),
    "large singular": np.ones((5, 5)),
    "small complex": complex_normal(3, 3).astype(np.complex64),
    "large complex": complex_normal(6, 6),
    "empty": np.zeros((0, 0)),
    "oblong": TALL,
    "vector": normal(5),
}
OBLONGS = {
    "tall": TALL,
    "wide": WIDE,
    "stack": normal(2, 3, 2).astype(np.float32),
    "complex tall": complex_normal(6, 5),
    "complex wide": complex_normal(2, 3),
    "integers with zeros": HOLLOW,
    "triangular": np.triu(normal(5, 5)),
    "zero": np.zeros((5, 2)),
    "huge": 1e200 * WIDE,
    "empty": np.zeros((3, 0)),
}


@pytest.fixture(autouse=True)
def narrow_panels(monkeypatch):
    """Small matrices then have several panels."""
    for module in (cholesky, elimination, householder, triangular):
        monkeypatch.setattr(module, "BLOCK", 3)


@pytest.mark.parametrize("name", SQUARES)
@pytest.mark.parametrize("function", [la.inv, la.det, la.slogdet])
def test_elimination(function, name):
    matches(lambda a: function(a), SQUARES[name])


@pytest.mark.parametrize("name", ["small", "large", "stack", "small complex", "large complex", "empty"])
def test_cholesky_reads_one_triangle(name):
    upper = name in ("large", "small complex")
    a = (np.triu if upper else np.tril)(definite(SQUARES[name]))
    matches(lambda a: la.cholesky(a, upper=upper), a)


@pytest.mark.parametrize("name", OBLONGS)
def test_qr_has_the_signs_of_lapack(name):
    matches(lambda a: la.qr(a), OBLONGS[name])


@cases(
    (lambda a, b: la.solve(a, b), SMALL, normal(4)),
    (lambda a, b: la.solve(a, b), SMALL, normal(4, 9)),
    (lambda a, b: la.solve(a, b), LARGE, normal(7)),
    (lambda a, b: la.solve(a, b), LARGE, complex_normal(2, 7, 5)),
    (lambda a, b: la.solve(a, b), STACK, normal(2)),
    (lambda a, b: la.solve(a, b), STACK, normal(2, 1, 2, 3)),
    (lambda a, b: la.solve(a, b), LARGE, normal(6)),
    (lambda a, b: la.solve(a, b), np.array([[1e-20, 1], [1, 1]]), np.array([1, 2])),
    (lambda a: la.det(a), np.diag([1e200, 1e200, -1e-200, 1e-200])),
    (lambda a: la.cholesky(a), SMALL),
    (lambda a: la.cholesky(a), LARGE),
    (lambda a: la.qr(a, "complete"), TALL),
    (lambda a: la.qr(a, mode="r"), TALL),
    (lambda a: la.eigvalsh(a), LARGE),
    (lambda a: la.eigvalsh(a, "U"), complex_normal(2, 3, 3)),
    (lambda a: la.svd(a, compute_uv=False), WIDE),
    (lambda a: la.svd(a, compute_uv=False, hermitian=True), SMALL),
    (lambda a: la.svdvals(a), np.full((3, 3), np.nan)),
    (lambda a: la.pinv(a), complex_normal(2, 2, 3)),
    (lambda a: la.pinv(a, 1e-10), DEFICIENT),
    (lambda a: la.pinv(a, rtol=0.5), TALL),
    (lambda a: la.matrix_rank(a), DEFICIENT),
    (lambda a: la.matrix_rank(a, 1.0), STACK),
    (lambda a, b: la.lstsq(a, b), TALL, normal(7)),
    (lambda a, b: la.lstsq(a, b, rcond=None), WIDE, complex_normal(3, 2)),
    (lambda a, b: la.lstsq(a, b), DEFICIENT, normal(7)),
    (lambda a, b: la.lstsq(a, b), TALL, normal(6)),
    (lambda x, y: np.polyfit(x, y, 2), normal(8), normal(8) ** 3),
    (lambda x, y: np.polyfit(x, y, 1, w=x + 1, cov=True), np.arange(6), normal(6, 2)),
    (lambda x, y: np.polyfit(x, y, 1, full=True), normal(6), normal(6) ** 2),
    (lambda a: la.cond(a), TALL),
    (lambda a: la.cond(a, 1), STACK),
    (lambda a: la.cond(a, "fro"), np.ones((2, 2))),
    (lambda a: la.norm(a), normal(2, 3, 2)),
    (lambda a: la.norm(a, axis=0, keepdims=True), HOLLOW),
    (lambda a, p: la.norm(a, p), normal(5).astype(np.float32), 2.5),
    (lambda a: la.norm(a, np.inf), np.zeros(0)),
    (lambda a: la.norm(a, 2), STACK),
    (lambda a: la.vector_norm(a, ord=1), STACK),
    (lambda a: la.matrix_norm(a), STACK),
)
def test_numpy_functions(case):
    matches(*case)


@pytest.mark.parametrize("order", [None, 0, 1, -1, 2, -2, 3, np.inf, -np.inf, "fro", "nuc"])
@pytest.mark.parametrize("axis", [1, (2, 0)])
def test_norms(order, axis):
    def norm(a, order):
        return la.norm(a, order, axis, keepdims=True)

    matches(
        norm, complex_normal(2, 2, 3), order, compiler=lambda f: interpreted(vt.jit(f, static=("order",)))
    )


def assert_orthonormal(columns):
    gram = adjoint(columns) @ columns
    np.testing.assert_allclose(
        gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), atol=1e-5 if gram.dtype == "f" else 1e-14
    )


@pytest.mark.parametrize(
    "a",
    [
        LARGE,
        STACK,
        complex_normal(5, 5),
        np.eye(5),
        np.ones((6, 6)),
        np.zeros((3, 3)),
        1e-200 * SMALL,
        normal(1, 1),
    ],
)
def test_eigenvectors(a):
    a = a + adjoint(a)
    result = interpreted(lambda a: la.eigh(a))(a)
    values, vectors, error = result.eigenvalues, result.eigenvectors, 1e-14 * np.abs(a).max()
    np.testing.assert_allclose(values, la.eigvalsh(a), atol=error)
    np.testing.assert_allclose(a @ vectors, vectors * values[..., None, :], atol=error)
    assert_orthonormal(vectors)


@pytest.mark.parametrize(
    ("a", "full"), [(a, k % 3 == 0) for k, a in enumerate([*OBLONGS.values(), DEFICIENT, np.eye(5, k=1)])]
)
@pytest.mark.sampled(one_in=3)
def test_singular_vectors(a, full):
    got, want = interpreted(lambda a: la.svd(a, full))(a), la.svd(a, full)
    assert [(part.shape, part.dtype) for part in got] == [(part.shape, part.dtype) for part in want]
    (u, s, vh), error = got, 50 * np.finfo(want.S.dtype).eps * np.abs(a).max(initial=0)
    size = s.shape[-1]
    np.testing.assert_allclose(s, want.S, atol=error)
    np.testing.assert_allclose(u[..., :size] * s[..., None, :] @ vh[..., :size, :], a, atol=error)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize(
    ("lower", "trans", "unit"), [(True, 0, False), (False, "N", True), (True, "T", False), (False, 2, False)]
)
def test_triangular_solves(size, lower, trans, unit):
    matches(
        lambda a, b: sl.solve_triangular(a, b, trans, lower, unit),
        complex_normal(size, size),
        normal(size, 2),
    )


@pytest.mark.parametrize("kind", ["gen", "pos", "sym", "her"])
@pytest.mark.parametrize("lower", [False, True])
def test_solves_with_an_assumed_structure(kind, lower):
    a = (np.tril if lower else np.triu)(definite(complex_normal(3, 3)))
    matches(lambda a, b: sl.solve(a, b, lower, assume_a=kind), a, normal(3))


@cases(
    (lambda a, b: sl.solve_triangular(a, b), HOLLOW, normal(3)),
    (lambda a, b: sl.solve_triangular(a, b), SMALL, np.full(4, np.nan)),
    (lambda a: sl.cholesky(a), definite(LARGE)),
    (lambda a: sl.cho_factor(a, lower=True)[0], definite(SMALL)),
    (lambda a, b: sl.cho_solve(sl.cho_factor(a), b), definite(LARGE), normal(7)),
    (lambda a, b: sl.cho_solve(sl.cho_factor(a, True), b), definite(complex_normal(3, 3)), normal(3, 2)),
    (lambda a, b: sl.solve(a, b, transposed=True), LARGE, normal(7)),
    (lambda a: sl.inv(a), SMALL.astype(np.float32)),
    (lambda a: sl.inv(a), TALL),
    (lambda a: sl.norm(a), 1e200 * normal(5)),
    (lambda a: sl.det(a), HOLLOW.astype(np.float32)),
    (lambda a: sl.lu_factor(a), LARGE),
    (lambda a: sl.lu_factor(a), WIDE),
    (lambda a, b: sl.lu_solve(sl.lu_factor(a), b), LARGE, normal(7)),
    (lambda a, b: sl.lu_solve(sl.lu_factor(a), b, 2), complex_normal(3, 3), normal(3, 2)),
    (lambda a: sl.expm(a), 5 * normal(5, 5)),
    (lambda a: sl.expm(a), complex_normal(2, 2, 2)),
    (lambda a: sl.expm(a), np.array([[1, 1e8], [0, -1]])),
    (lambda a: sl.expm(a), np.zeros((2, 2), int)),
)
def test_scipy_functions(case):
    matches(*case)


def test_small_matrices_need_no_loop_and_no_computed_index():
    code = traced(lambda a: (la.inv(a), la.det(a), la.cholesky(a)), SMALL)
    ops = list(code.body.walk())
    assert not any(isinstance(op, nodes.Loop) for op in ops)
    loaded = {op.result for op in ops if isinstance(op, nodes.Read | nodes.Apply)}
    accesses = [op for op in ops if isinstance(op, nodes.Read | nodes.Update)]
    assert all(loaded.isdisjoint(index.variables) for op in accesses for index in op.indices)


def test_native_code_at_a_size_that_fills_its_vectors():
    a = normal(70, 70)
    matches(lambda a: (la.solve(a, a[0]), la.eigvalsh(a)), a + a.T, compiler=vt.jit)


def of_leading_rows(a, count):
    """Only the run tells whether the matrix is tall."""
    part = a[: count[0]]
    u, values, vh = la.svd(part, full_matrices=False)
    return u * values @ vh, values, la.svd(part).Vh.shape, la.svdvals(part), la.pinv(part)


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.sampled(one_in=2)
def test_singular_values_of_a_matrix_whose_shape_the_data_decide(count):
    agrees(of_leading_rows, complex_normal(5, 3), np.array([count]), compiler=interpreted)


def test_a_matrix_that_may_be_tall_or_wide_gets_one_decomposition():
    def loops(f, *args):
        return sum(isinstance(op, nodes.Loop) for op in traced(f, *args).body.walk())

    either = loops(lambda a, n: la.svdvals(a[: n[0]]), TALL, np.array([3]))
    assert either < 1.5 * loops(lambda a: la.svdvals(a), TALL)
