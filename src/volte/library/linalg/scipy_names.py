"""`scipy.linalg`. The `overwrite_` keywords only permit a write, and none is made."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import either, flag, inexact_type
from volte.library.linalg import cholesky, elimination, matrices, norms, triangular
from volte.library.linalg.matrices import adjoint

PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))
"""The numerator of the approximant of degree 13 to the exponential."""
PADE_REACH = 5.37
"""The norm up to which that is accurate to rounding (Higham, 2005)."""


def _checked(a: Any, check_finite: Any) -> Any:
    a = np.asarray(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    # SciPy computes with the narrowest float that holds an integer type.
    return np.asarray(a, np.result_type(a, np.float32))


def _square(a: Any, check_finite: Any) -> Any:
    a = _checked(a, check_finite)
    if a.ndim < 2:
        raise ValueError("expected square matrix")
    core.same_size(a.shape[-2], a.shape[-1], "expected square matrix, but got {} by {}")
    return matrices.square_stack(a)


def _transposition(trans: Any) -> Any:
    trans = core.static(trans, "`trans`")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError("`trans` must be 0, 1 or 2")
    return {"N": 0, "T": 1, "C": 2}.get(trans, trans)


def _transposed(a: Any, trans: Any) -> Any:
    return a if trans == 0 else np.swapaxes(a, -1, -2) if trans == 1 else adjoint(a)


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    trans, unit = _transposition(trans), flag(unit_diagonal, "unit_diagonal")
    lower = flag(lower, "lower") == (trans == 0)

    def kernel(t: Any, sides: Any) -> Any:
        if not unit and np.any(matrices.diagonal(t) == 0):
            raise LinAlgError("singular matrix")
        return triangular.solution(_transposed(t, trans), sides, lower, unit)

    return elimination.solve_with(kernel, _square(a, check_finite), _checked(b, check_finite))


@implements("scipy.linalg.cholesky")
def cholesky_(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return cholesky.cholesky(_square(a, check_finite), upper=not flag(lower, "lower"))


@implements("scipy.linalg.cho_factor")
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    """The other triangle keeps the entries of `a`."""
    factor, lower = cholesky_(a, lower, check_finite=check_finite), flag(lower, "lower")
    if factor.ndim > 2:
        core.refuse("`cho_factor` of a stack of matrices is not supported", "use `cholesky`")
    positions = np.arange(len(factor))
    used = positions <= positions[:, None] if lower else positions >= positions[:, None]
    return np.where(used, factor, np.asarray(a, factor.dtype)), lower


def _cholesky_solution(factor: Any, b: Any, lower: Any) -> Any:
    first, second = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    return triangular.solution(second, triangular.solution(first, b, True), False)


@implements("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    factor, lower = _square(c_and_lower[0], check_finite), core.static(c_and_lower[1], "`lower`")
    return elimination.solve_with(
        lambda one, sides: _cholesky_solution(one, sides, lower), factor, _checked(b, check_finite)
    )


@implements("scipy.linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    if assume_a not in (
        None,
        "gen",
        "general",
        "pos",
        "positive definite",
        "sym",
        "symmetric",
        "her",
        "hermitian",
    ):
        core.refuse(f'`assume_a="{assume_a}"` is not supported', "leave it out, or use `solve_triangular`")
    kind, lower = "gen" if assume_a is None else assume_a[:3], flag(lower, "lower")
    transposed = flag(transposed, "transposed")

    def kernel(one: Any, sides: Any) -> Any:
        if transposed:
            one = one.T
        below = one if lower != transposed else one.T
        if kind == "pos":
            factor = cholesky.upper_factor(below.T)
            return _cholesky_solution(factor.T if lower != transposed else factor, sides, lower != transposed)
        if kind == "sym":
            one = core.build(one.shape, lambda i, j: core.element(below, (max(i, j), min(i, j))))
        elif kind == "her":
            one = matrices.hermitian(below) if lower != transposed else matrices.hermitian(below).T
        return elimination.solution(one, sides)

    a, b = np.asarray(a), np.asarray(b)
    # Unlike the other functions, this one computes in double precision if both are integers of any width.
    dtype = inexact_type(core.cast(0, np.result_type(a, b)))
    a, b = _square(np.asarray(a, dtype), check_finite), _checked(np.asarray(b, dtype), check_finite)
    return elimination.solve_with(kernel, a, b)


@implements("scipy.linalg.inv")
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return elimination.inv(_square(a, check_finite))


@implements("scipy.linalg.det")
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = _square(a, check_finite)
    return elimination.det(np.asarray(a, np.result_type(a, np.float64)))


@implements("scipy.linalg.norm")
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    a = np.asarray(a)
    _checked(a, check_finite)
    if (
        a.ndim == 1
        and a.dtype.kind in "fc"
        and axis is None
        and ord in (None, 2)
        and not flag(keepdims, "keepdims")
    ):
        # SciPy leaves this case to BLAS, which does not overflow, and gives a Python float.
        largest = guidance.frozen(np.max(abs(a), initial=0))
        scale = either((largest > 0) & (largest < math.inf), largest, 1)
        return float(scale * norms.norm(a / scale))
    return norms.norm(a, ord, axis, keepdims)


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a = matrices.stack(_checked(a, check_finite))
    layouts = (a.shape[-2:], a.dtype), ((min(a.shape[-2:]),), np.int32)
    return tuple(matrices.batched(elimination.factors, (a,), *layouts))


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    lu, swaps, trans = _square(lu_and_piv[0], False), np.asarray(lu_and_piv[1]), _transposition(trans)
    if lu.ndim > 2:
        core.refuse("`lu_solve` with a stack of matrices is not supported", "use `solve`")
    core.same_size(len(lu), len(swaps), "the factors have size {}, but there are {} pivots")
    rows = guidance.rolled(elimination.permutation, swaps)

    def kernel(factors: Any, sides: Any) -> Any:
        if trans == 0:
            return triangular.solution(factors, triangular.solution(factors, sides[rows], True, True), False)
        flipped, x = _transposed(factors, trans), np.empty_like(sides)
        x[rows] = triangular.solution(flipped, triangular.solution(flipped, sides, True), False, True)
        return x

    return elimination.solve_with(kernel, lu, _checked(b, check_finite))


def _exponential(a: Any) -> Any:
    """Scaling and squaring. The norms of powers, which may be far below the powers of the norm, set the scale."""
    steady = guidance.frozen(a)
    size = norms.norm(steady, 1)
    unit = steady / either(size > 0, size, 1)
    fourth = (unit @ unit) @ (unit @ unit)
    growth = np.maximum(norms.norm(fourth, 1) ** 0.25, norms.norm(fourth @ unit, 1) ** 0.2)
    halvings = np.ceil(np.log2(size * growth / PADE_REACH))
    squarings = int(either((halvings > 0) & (halvings < 2000), halvings, 0))
    scaled, identity = a * np.exp2(-float(squarings)), np.eye(len(a))
    second = scaled @ scaled
    powers = second, second @ second, second @ second @ second

    def series(first: Any) -> Any:
        low, high = [
            sum([PADE[start + 2 * k] * powers[k] for k in range(3)]) for start in (first + 2, first + 8)
        ]
        return PADE[first] * identity + low + powers[2] @ high

    even, odd = series(0), scaled @ series(1)
    result = elimination.solution(even - odd, even + odd).copy()
    for _ in range(squarings):
        result[...] = result @ result
    return (result,)


@implements("scipy.linalg.expm")
def expm(A: Any) -> Any:
    a = matrices.square_stack(A)
    return matrices.batched(_exponential, (a,), (a.shape[-2:], matrices.inexact(a)))[0]
