"""`np.linalg.eig` and `np.roots`. The order of the eigenvalues is open, so they are compared as sets."""

import numpy as np
import pytest
from support import interpreted, normal

import volte as vt

EIG = vt.jit(lambda a: np.linalg.eig(a))
GRADED = np.logspace(-6, 6, 7)

MATRICES = {
    "random": normal(30, 30),
    "symmetric": normal(8, 8) + normal(8, 8).T,
    "cyclic": np.roll(np.eye(6), 1, axis=0),
    "rotations": np.kron(np.eye(3), [[0.0, -1], [1, 0]]),
    "zero": np.zeros((5, 5)),
    "defective": np.eye(5) + np.eye(5, k=1),
    "graded": normal(7, 7) * GRADED / GRADED[:, None],
    "huge": normal(6, 6) * 1e200,
    "complex": normal(5, 5) + 1j * normal(5, 5).T ** 2,
}


def assert_same_set(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    distances = abs(got[:, None] - want)
    assert max(distances.min(0).max(), distances.min(1).max()) <= 1e-10 * abs(want).max()


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.sampled(one_in=3)
def test_values_and_vectors(name):
    a = MATRICES[name]
    values, vectors = (interpreted(EIG) if name == "complex" else EIG)(a)
    assert_same_set(values, np.linalg.eigvals(a))
    assert vectors.dtype == values.dtype
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1)
    np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-12 * abs(a).max())
    assert np.linalg.matrix_rank(vectors) == np.linalg.matrix_rank(np.linalg.eig(a)[1])


@pytest.mark.parametrize("p", [[0, 1, -6, 11, -6, 0], [1, 0, 0, 0, 0, 2]])
def test_roots(p):
    assert_same_set(interpreted(lambda p: np.roots(p))(np.array(p)), np.roots(p))
