"""`numpy.linalg` and `scipy.linalg`. Like NumPy, they compute in double precision whatever the dtype.

Each factorisation is a function of one matrix, and `matrices.batched` runs it over the leading axes.
"""

from volte.library.linalg import (
    cholesky,
    eigenvalues,
    elimination,
    householder,
    least_squares,
    norms,
    schur,
    scipy_names,
    singular_values,
)

__all__ = [
    "cholesky",
    "eigenvalues",
    "elimination",
    "householder",
    "least_squares",
    "norms",
    "schur",
    "scipy_names",
    "singular_values",
]
