"""Householder reflections, `I - tau v v*`, and the QR factorisation.

Matrices are held transposed here, so that a column is contiguous. A set of reflections is a matrix whose row k is
the vector of reflection k, which begins at column k, and an array of their `tau`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core, guidance
from volte.library.common import either
from volte.library.linalg import matrices, repeated, triangular
from volte.library.linalg.matrices import BLOCK, block, conjugate, row


def reflections(count: Any, length: Any, dtype: Any) -> Any:
    return core.build((count, length), lambda *_: core.cast(0, dtype)), core.empty((count,), dtype)


def add_reflection(reflected: Any, k: Any, x: Any) -> Any:
    """Makes reflection k the one whose adjoint takes x to `(beta, 0, ...)`. Gives its v and tau, and the real beta.

    It reflects even a vector that is in place already, and so is smooth there.
    """
    vectors, taus = reflected
    largest = guidance.frozen(np.max(matrices.magnitude(x)))
    scaled = x / either(largest == 0, 1, largest)
    alpha = either(largest == 0, 1, core.element(scaled, (0,)))
    length = np.sqrt(either(largest == 0, 1, np.sum(matrices.squared(scaled))))
    beta = -np.copysign(length, alpha.real)
    v, tau = scaled / (alpha - beta), (beta - alpha) / beta
    core.write(v, (0,), core.cast(1, v.dtype))
    row(vectors, k, k, len(x))[...] = v
    core.write(taus, (k,), tau)
    if guidance.order():
        return v, tau, either(largest == 0, -core.element(x, (0,)).real, beta * largest)
    return v, tau, beta * largest


def reflect(columns: Any, v: Any, tau: Any) -> None:
    """Applies a reflection's adjoint."""
    columns -= (conjugate(tau) * (columns @ conjugate(v)))[:, None] * v


def _reflect_by_panel(columns: Any, reflected: Any, start: Any, count: Any, is_adjoint: Any) -> None:
    """A product of reflections is `I - V inv(M) V*`, where M is the upper triangle of `V* V`, with 1 / tau."""
    vectors, taus = reflected
    panel = block(vectors, start, start, count, columns.shape[1]).copy()
    overlaps, weights = conjugate(panel) @ panel.T, conjugate(panel) @ columns.T
    matrices.diagonal(overlaps)[...] = 1 / core.window(taus, 0, start, count)
    coupling = matrices.adjoint(overlaps) if is_adjoint else overlaps
    triangular.substitute_within(coupling, weights, 0, count, is_adjoint, False)
    columns -= weights.T @ panel


def product_columns(reflected: Any, wanted: Any) -> Any:
    """The first columns, as rows, of the product of the reflections. At least one is wanted for each."""
    vectors = reflected[0]
    total, length = vectors.shape
    columns = core.build((wanted, length), lambda i, j: core.cast(i == j, vectors.dtype))
    panels = (total + BLOCK - 1) // BLOCK
    for step in range(panels):
        start = (panels - 1 - step) * BLOCK
        corner = block(columns, start, start, wanted - start, length - start)
        _reflect_by_panel(corner, reflected, start, min(BLOCK, total - start), False)
    return columns


def _factors(a: Any, wanted: Any) -> Any:
    columns, (height, width) = a.T.copy(), a.shape
    size = min(height, width)
    reflected = reflections(size, height, a.dtype)
    signs = core.build((wanted,), lambda _: np.float64(1))
    for start in range(0, size, BLOCK):
        count = min(BLOCK, size - start)
        end = start + count
        for k in range(start, end):
            x = row(columns, k, k, height - k)
            # LAPACK leaves such a column alone, which differs from reflecting it only by a sign.
            first = core.element(x, (0,))
            in_place = np.all(row(columns, k, k + 1, height - k - 1) == 0) & (first == first.real)
            core.write(signs, (k,), either(in_place, -1.0, 1.0))
            v, tau, beta = add_reflection(reflected, k, x)
            core.write(x, (0,), core.cast(beta, a.dtype))
            reflect(block(columns, k + 1, k, end - k - 1, height - k), v, tau)
        if end < width:
            rest = block(columns, end, start, width - end, height - start)
            _reflect_by_panel(rest, reflected, start, count, True)
    q = product_columns(reflected, wanted).T * signs
    r = block(columns, 0, 0, width, wanted).T * signs[:, None]
    if guidance.order():
        lost = _lost_directions(a, guidance.frozen(r))
        q = guidance.guided(q, q + repeated.undefined(core.broadcast_to(lost, q.shape)))
        r = guidance.guided(r, r + repeated.undefined(core.broadcast_to(lost[:, None], r.shape)))
    return q, matrices.triangle(r, False)


def _lost_directions(a: Any, r: Any) -> Any:
    """For each row of r, a model whose slope is NaN if a column up to there adds no direction of its own.

    Then rounding chooses the direction, and the factors jump. Only a last column has nothing to pass that on to.
    """
    (height, width), fixed = a.shape, guidance.frozen(a)
    lengths = np.max(matrices.magnitude(fixed), 0, initial=0)
    own = np.sum(repeated.undefined(a), 0)
    lost, so_far, total = np.zeros(len(r)), np.float64(0), np.float64(0)
    for k in range(len(r)):
        if k < min(width, height - (a.dtype.kind != "c")):
            length, slope = core.element(lengths, (k,)), core.element(own, (k,))
            noise = either(k < width - 1, matrices.EPSILON**repeated.MARGIN * length, 0.0)
            so_far += slope
            total += either(abs(core.element(r, (k, k))) <= noise, either(length == 0, slope, so_far), 0.0)
        core.write(lost, (k,), total)
    return lost


@implements(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode in ("raw", "full", "economic"):
        core.refuse(f'the mode "{mode}" of `qr` is not supported', 'use "reduced", "complete" or "r"')
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    a = matrices.stack(a)
    (height, width), dtype = a.shape[-2:], matrices.inexact(a)
    wanted = height if mode == "complete" else min(height, width)
    q, r = matrices.batched(
        lambda one: _factors(one, wanted), (a,), ((height, wanted), dtype), ((wanted, width), dtype)
    )
    return r if mode == "r" else matrices.named_like(np.linalg.qr, q, r)
