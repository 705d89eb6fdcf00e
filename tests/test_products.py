"""Dot, tensor and cross products, and `einsum`, against NumPy."""

import numpy as np
import pytest
from derivative_checks import check_derivatives
from numerical import cases, complex_normal, matches
from support import agrees, interpreted, normal, traced

from volte.ir import nodes

A, B, CUBE, V = normal(5, 6), normal(6, 2), normal(2, 5, 6), normal(6)
SQUARE, Z = normal(5, 5), complex_normal(2, 5)
COUNTS = np.arange(25, dtype=np.int8).reshape(5, 5)


@cases(
    (lambda a, b: a @ b, CUBE, B),
    (lambda a, b: a @ b, A, A),
    (lambda a: a @ a, COUNTS),
    (lambda a: a @ a, COUNTS > 17),
    (lambda a: np.matmul(a, a, dtype=float), COUNTS),
    (lambda a: np.matmul(a, a, dtype=int), SQUARE),
    (lambda a, b: np.dot(a, b), B.T.copy(), normal(2, 6, 3)),
    (lambda a, b: np.dot(a, b), V, normal(2, 6, 3)),
    (lambda a, b: np.dot(a, b, out=np.empty((5, 2))), A, B),
    (lambda a, b: np.dot(a, b, out=np.empty((5, 2), np.float32)), A, B),
    (lambda a: np.vdot(a, a * 1j), Z),
    (lambda a, b: np.inner(a, b), CUBE, A),
    (lambda a, b: np.inner(a, b), A, CUBE),
    (lambda a: np.inner(a, a), V),
    (lambda a: np.inner(2, a), A),
    (lambda a, b: np.vecdot(a, b), CUBE, V),
    (lambda a: np.vecdot(a, a + 1, axis=0), Z),
    (lambda a: np.linalg.vecdot(a, a), V),
    (lambda a, b: np.matvec(a, b), CUBE, V),
    (lambda a, b: np.vecmat(a, b), Z, SQUARE),
    (lambda a, b: np.outer(a, b), B, V),
    (lambda a, b: np.linalg.outer(a, b), B, V),
    (lambda a, b: np.tensordot(a, b), CUBE, A),
    (lambda a: np.tensordot(a, a), A),
    (lambda a, b: np.tensordot(a, b, 0), V, B),
    (lambda a, b: np.tensordot(a, b, ([2, 0], [0, 1])), CUBE, B),
    (lambda a, b: np.tensordot(a, b, (1, 0)), CUBE, A),
    (lambda a, b: np.tensordot(a, b, 1), A, A),
    (lambda a, b: np.kron(a, b), B, A),
    (lambda a, b: np.kron(a, b), V, B),
    (lambda a, b: np.cross(a, b), normal(5, 3), normal(3)),
    (lambda a, b: np.cross(a, b, axis=0), normal(3, 5), normal(3, 1)),
    (lambda a: np.cross(a, [1, 0, 2]), np.arange(3)),
    (lambda a: np.cross(a, a), V),
    (lambda a: np.linalg.cross(a, a[::-1]), normal(3)),
    (lambda a: np.linalg.matrix_power(a, 5), COUNTS),
    (lambda a: np.linalg.matrix_power(a, 0), COUNTS),
    (lambda a, n: np.linalg.matrix_power(a, n), normal(2, 2, 2), 11),
    (lambda a, n: np.linalg.matrix_power(a, n), normal(3, 3), -2),
    (lambda a, n: sum([np.linalg.matrix_power(a, k) for k in n]), normal(2, 2), np.array([-1, 0, 1, 6])),
    (lambda a: np.linalg.matrix_power(a, 2), A),
    (lambda a, b: np.linalg.multi_dot([a, b, b.T, a.T]), A, B),
    (lambda a, v: np.linalg.multi_dot([v, a.T, a, v]), A, V),
    (lambda a: np.linalg.multi_dot([a, a, a]), A),
    (lambda a: np.einsum(a, [0, ..., 1], a, [2, ..., 1], [2, 0, ...]), CUBE),
    (lambda a: np.einsum(a, [1, 0]), A),
    (lambda a: np.einsum("ij,ij->i", a, a, dtype=float), COUNTS),
    (lambda a: np.einsum("ij,jk", a, a, out=np.empty((5, 5))), COUNTS),
)
def test_products(case):
    matches(*case)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("left", "right"), [(2, 2), (2, 3), (3, 2)])
def test_cross_products_in_the_plane(left, right):
    matches(lambda a, b: np.cross(a, b), normal(5, left), normal(right))


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ij,jk", (A, B)),
        ("ba", (A,)),
        ("ii", (SQUARE,)),
        ("ii->i", (SQUARE,)),
        ("ij->", (COUNTS,)),
        ("ij,jk", (COUNTS > 17, COUNTS > 5)),
        ("...j, jk -> k...", (CUBE, B)),
        ("...j,...j", (CUBE, A)),
        ("i...i", (normal(5, 2, 5),)),
        ("ij,ij->ij", (A, normal(1, 6))),
        ("ij,kj,k->i", (A, A, normal(5))),
        ("aij,jk,,l->ka", (CUBE, B, 2.0, V)),
        ("ai,ai->a", (Z, Z.astype(np.complex64))),
        ("ij,jk", (A, A)),
        ("ii", (A,)),
        ("ijk", (A,)),
        ("...j->j", (A,)),
        ("ij->ik", (A,)),
        ("ij,jk", (A,)),
    ],
)
def test_einsum(subscripts, operands):
    matches(lambda text, arrays: np.einsum(text, *arrays), subscripts, operands)


def test_einsum_without_a_sum_is_a_view():
    def clear_diagonal(a):
        np.einsum("ii->i", a)[:] = 0

    agrees(clear_diagonal, SQUARE, compiler=interpreted)


def test_a_chain_that_ends_in_a_vector_makes_no_matrix():
    code = traced(lambda a, v: np.einsum("ij,jk,kl,l", a, a, a, v), normal(6, 6), V)
    products = [
        op for op in code.body.ops if any(isinstance(i, nodes.Reduce) for r in op.regions for i in r.ops)
    ]
    assert [len(op.extents) for op in products] == [1, 1, 1]


def test_derivatives_of_einsum():
    check_derivatives(lambda a: np.einsum("ii,ij,kj->k", a, a, a), SQUARE)
