"""Eigenvalues and eigenvectors of general matrices, and the roots of polynomials.

Reflections give a Hessenberg matrix, and the QR iteration with two shifts at a time leaves blocks of one or two rows
on its diagonal. A real matrix stays real until then, so its real eigenvalues are exactly real, and the others
exactly conjugate. Complex rotations then split the blocks, and back substitution gives the vectors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import inexact_type
from volte.library.linalg import elimination, matrices, repeated
from volte.library.linalg.matrices import EPSILON, conjugate, magnitude, squared

MOST_SWEEPS = 300
"""For one eigenvalue."""


def _at(a: Any, i: Any, j: Any) -> Any:
    return core.element(a, (i, j))


def _reflect(h: Any, basis: Any, v: Any, count: Any, first: Any) -> None:
    """The similarity that takes the start of `v`, in the rows from `first` on, to one axis. It uses `v` up."""
    largest, total = np.float64(0), np.float64(0)
    for i in range(count):
        largest = max(largest, magnitude(core.element(v, (i,))))
    if largest == 0:
        return
    for i in range(count):
        core.write(v, (i,), core.element(v, (i,)) * (1 / largest))
        total += squared(core.element(v, (i,)))
    head, norm = core.element(v, (0,)), np.sqrt(total)
    size = np.sqrt(squared(head))
    core.write(v, (0,), head * (1 + norm / size) if size > EPSILON**4 else head + norm)
    weight = 1 / (norm * (norm + size))
    _reflect_rows(h.T, lambda i: conjugate(core.element(v, (i,))), weight, count, first)
    for rows in (h,) if basis is None else (h, basis):
        _reflect_rows(rows, lambda i: core.element(v, (i,)), weight, count, first)


def _reflect_rows(rows: Any, v: Any, weight: Any, count: Any, first: Any) -> None:
    for row in range(len(rows)):
        product = core.cast(0, rows.dtype)
        for i in range(count):
            product += _at(rows, row, first + i) * v(i)
        for i in range(count):
            core.write(rows, (row, first + i), _at(rows, row, first + i) - weight * product * conjugate(v(i)))


def _balance(h: Any) -> Any:
    """Scales rows and columns by powers of two until their norms are alike, and gives the columns' factors."""
    factors, is_changed = np.ones(len(h)), True
    while is_changed:
        is_changed = False
        for i in range(len(h)):
            down, across = np.sqrt(squared(h[:, i]).sum()), np.sqrt(squared(h[i]).sum())
            factor = np.exp2(np.rint(0.5 * np.log2(across / down)))
            if 0 < factor < np.inf and down * factor + across / factor < 0.95 * (down + across):
                h[:, i] *= factor
                h[i] *= 1 / factor
                factors[i] *= factor
                is_changed = True
    return factors


def _coupled_from(h: Any, last: Any) -> Any:
    """The first row of the block that ends at `last`. The entry that sets it apart becomes zero."""
    first = last
    while first > 0:
        nearby = magnitude(_at(h, first, first)) + magnitude(_at(h, first - 1, first - 1))
        if magnitude(_at(h, first, first - 1)) <= EPSILON * (nearby if nearby > EPSILON else 1.0):
            h[first, first - 1] = 0
            break
        first -= 1
    return first


def _shift(h: Any, basis: Any, first: Any, last: Any, count: Any) -> None:
    """Makes the bulge, which the return to Hessenberg form chases down."""
    a, d = _at(h, last - 1, last - 1), _at(h, last, last)
    coupling = _at(h, last - 1, last) * _at(h, last, last - 1)
    if count % 10 == 0:
        # Shifts from elsewhere break a cycle.
        size = magnitude(_at(h, last, last - 1)) + magnitude(_at(h, last - 1, last - 2))
        a = d = d + 0.75 * size
        coupling = core.cast(-0.4375 * size * size, h.dtype)
    top, below = _at(h, first, first), _at(h, first + 1, first)
    bulge = np.zeros(3, h.dtype)
    bulge[0] = (top - a) * (top - d) - coupling + _at(h, first, first + 1) * below
    bulge[1] = below * ((top - a) + (_at(h, first + 1, first + 1) - d))
    bulge[2] = below * _at(h, first + 2, first + 1)
    _reflect(h, basis, bulge, 3, first)


def _to_hessenberg(h: Any, basis: Any, first: Any, last: Any, reach: Any) -> None:
    """No column has more than `reach` entries below the diagonal when its turn comes."""
    v = np.zeros(len(h), h.dtype)
    for k in range(first, last - 1):
        count = min(reach, last - k)
        for i in range(count):
            core.write(v, (i,), _at(h, k + 1 + i, k))
        _reflect(h, basis, v, count, k + 1)
        for i in range(1, count):
            core.write(h, (k + 1 + i, k), core.cast(0, h.dtype))


def _to_blocks(h: Any, basis: Any) -> None:
    first, last, count, reach = 0, len(h) - 1, 0, len(h)
    while last > 0:
        _to_hessenberg(h, basis, first, last, reach)
        first, count, reach = _coupled_from(h, last), count + 1, 3
        if first >= last - 1:
            last, count = first - 1, 0
        elif count > MOST_SWEEPS:
            raise LinAlgError("Eigenvalues did not converge")
        else:
            _shift(h, basis, first, last, count)


def _block_values(h: Any, k: Any) -> Any:
    """Those of a block of two rows, and the first one's distance from the last diagonal entry."""
    coupling, last = _at(h, k, k + 1) * _at(h, k + 1, k), _at(h, k + 1, k + 1)
    half = 0.5 * (_at(h, k, k) - last)
    root = np.sqrt(np.complex128(half * half + coupling))
    step = half + (root if (conjugate(half) * root).real >= 0 else -root)
    if h.dtype.kind != "c" and root.imag != 0:
        return last + step, np.conjugate(last + step), step
    return last + step, last - coupling / step if step != 0 else last + step, step


def _vectors(t: Any, basis: Any, values: Any) -> Any:
    """As rows, from the triangular form."""
    size = len(t)
    found = np.zeros((size, size), complex)
    for k in range(size):
        x = found[k]
        x[k] = 1
        for i in range(k - 1, -1, -1):
            gap = values[k] - values[i]
            least = EPSILON * max(magnitude(values[k]), EPSILON)
            x[i] = (t[i] * x).sum() / (gap if magnitude(gap) > least else np.complex128(least))
            x *= 1 / max(magnitude(x[i]), 1.0)
    return (found[:, None] * basis).sum(axis=2)


def _decomposition(a: Any, wants_vectors: Any) -> Any:
    size, h = len(a), a.copy()
    scale = np.exp2(np.floor(np.log2(magnitude(h).max(initial=2.0**-1000))))
    h *= 1 / scale
    factors, basis = _balance(h), np.eye(size, dtype=a.dtype) if wants_vectors else None
    _to_blocks(h, basis)
    t, turned = (h.astype(complex), np.array(basis, complex)) if wants_vectors else (None, None)
    values = matrices.diagonal(h).astype(complex)
    for k in range(size - 1):
        if _at(h, k + 1, k) != 0:
            values[k], values[k + 1], step = _block_values(h, k)
            if wants_vectors:
                _reflect(t, turned, np.array([step, _at(h, k + 1, k)]), 2, k)
    if not wants_vectors:
        return (values * scale,)
    vectors = _vectors(t, turned, values) * factors
    for k in range(size):
        # As LAPACK leaves them: of norm one, and with a real largest entry.
        largest = vectors[k, np.argmax(squared(vectors[k]))]
        vectors[k] *= 1 / largest
        if a.dtype.kind != "c" and values[k].imag == 0:
            vectors[k].imag = 0
        elif a.dtype.kind != "c" and values[k].imag < 0:
            vectors[k] = np.conjugate(vectors[k - 1])
        vectors[k] *= 1 / np.sqrt(squared(vectors[k]).sum())
    return values * scale, vectors.T


def _refined(a: Any, values: Any, vectors: Any, inverse: Any, rates: Any, order: Any) -> Any:
    """Each step leaves the values as they are, and makes one more order of derivatives right."""
    if order == 0:
        return values, vectors
    w, v = _refined(a, values, vectors, inverse, rates, order - 1)
    errors = inverse @ (a @ v - v * w)
    moved = v + vectors @ guidance.guided(np.zeros_like(errors), errors * rates)
    return guidance.guided(values, w + matrices.diagonal(errors)), guidance.guided(vectors, moved)


def _undefined_like(z: Any, lost: Any) -> Any:
    """Each part has a product of its own, so that their adjoints cannot cancel."""
    first, second = (
        repeated.undefined(core.broadcast_to(lost, z.shape)),
        repeated.undefined(2 * core.broadcast_to(lost, z.shape)),
    )
    return core.build(
        z.shape, lambda *at: core.make_complex(core.element(first, at), core.element(second, at))
    )


def _differentiable(a: Any, values: Any, vectors: Any) -> Any:
    """A value whose distance from another is lost in rounding has NaN for its slope, and so has its vector."""
    size = len(a)
    lu, swaps = elimination.factors(vectors)
    inverse = elimination.solved(lu, elimination.permutation(swaps), np.eye(size, dtype=vectors.dtype))
    gaps, is_other = values - values[:, None], np.eye(size) == 0
    sensitivities = np.max(magnitude(inverse), 1, initial=0) * np.max(
        magnitude(guidance.frozen(a)), initial=0
    )
    is_apart = magnitude(gaps) > EPSILON**repeated.MARGIN * sensitivities
    w, v = _refined(a, values, vectors, inverse, np.where(is_apart, 1 / gaps, 0), guidance.order())
    rows = np.argmax(squared(vectors), 0) if size else np.zeros(size, np.int64)
    v = v / v[rows, np.arange(size)]
    lost = np.where(np.any(is_other & ~is_apart, 0), np.sum(repeated.undefined(a)), 0)
    w = w + _undefined_like(w, lost)
    v = v / np.sqrt(np.sum(squared(v), 0)) + _undefined_like(v, lost)
    return guidance.guided(values, w), guidance.guided(vectors, v)


def _solve(a: Any, wants_vectors: Any) -> Any:
    a = matrices.square_stack(a)
    if not np.isfinite(a).all():
        raise LinAlgError("Array must not contain infs or NaNs")
    dtype = np.result_type(matrices.inexact(a), 1j)
    layouts = ((a.shape[-1:], dtype), (a.shape[-2:], dtype))[: 1 + wants_vectors]

    def kernel(one: Any) -> Any:
        if not guidance.order():
            return _decomposition(one, wants_vectors)
        return _differentiable(one, *_decomposition(guidance.frozen(one), True))[: 1 + wants_vectors]

    return matrices.batched(kernel, (a,), *layouts)


def _are_real(a: Any, values: Any) -> Any:
    return core.dtype_of(a).kind != "c" and np.all(values.imag == 0)


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    values, vectors = _solve(a, True)
    values, vectors = (values.real.copy(), vectors.real.copy()) if _are_real(a, values) else (values, vectors)
    return matrices.named_like(np.linalg.eig, values, vectors)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    (values,) = _solve(a, False)
    return values.real.copy() if _are_real(a, values) else values


@implements(np.roots)
def roots(p: Any) -> Any:
    given = np.atleast_1d(p)
    if given.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    present = np.flatnonzero(given)
    first, last = (present[0], present[-1]) if len(present) else (len(given) - 1, len(given) - 1)
    companion = np.eye(last - first, k=-1, dtype=inexact_type(given))
    if last > first:
        companion[0] = -given[first + 1 : last + 1] / given[first]
    (found,) = _solve(companion, False)
    values = np.concatenate((found, np.zeros(len(given) - 1 - last, found.dtype)))
    return values.real.copy() if _are_real(given, values) else values
