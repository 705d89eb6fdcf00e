"""Derivatives where eigenvalues or singular values repeat, to within rounding.

Two vectors turn into each other at a rate of `coupling / gap`. Where the gap is noise, so is that rate, and a
function that is smooth there would get a finite wrong slope. So such turns are NaN, with two exceptions in reverse
mode, which can see what the vectors are used for:

- The adjoints of both vectors are so small that the noise does not matter, as in `(u * s) @ vh` at a low rank.
- The values are not used, and the turn changes nothing, as in a projector or in `u @ vh`.

Arrays of pairs have a leading axis, for the kinds of turn.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core, guidance
from volte.library.linalg.matrices import EPSILON, adjoint, magnitude
from volte.library.rules import ruled

MARGIN = 0.75
"""A difference counts as noise below this power of the precision. Above it, a quarter of the digits is left."""


def are_close(gaps: Any, values: Any, precision: Any) -> Any:
    """For each pair of different values, whether their gap is noise. `precision` is that of the caller's dtype."""
    sizes = abs(values)
    noise = max(2 * precision, EPSILON**MARGIN) * np.max(sizes, initial=0) + precision**MARGIN * np.maximum(
        sizes, sizes[:, None]
    )
    return (abs(gaps) <= noise) & (np.eye(len(values)) == 0)


def undefined(a: Any) -> Any:
    """Real numbers whose slopes by `a` are NaN. A tangent or an adjoint that is zero stays so."""
    return a.real * np.nan + a.imag * np.nan if a.dtype.kind == "c" else a * np.nan


def _scaled(a: Any, factors: Any) -> Any:
    """A product that is zero wherever `a` is."""
    if a.dtype.kind == "c":
        real, imaginary = _scaled(a.real, factors), _scaled(a.imag, factors)
        return core.build(
            a.shape, lambda *at: core.make_complex(*[core.element(x, at) for x in (real, imaginary)])
        )
    spread = core.broadcast_to(factors, a.shape)
    return core.build(a.shape, lambda *at: core.apply("scale", core.element(a, at), core.element(spread, at)))


def within_clusters(
    a: Any, values: Any, couplings: Any, gaps: Any, close: Any, vanishes: Any, precision: Any
) -> Any:
    """The values, and the turns of the `close` pairs, which are zero but for their derivatives.

    Neither has a second derivative by `a` there. `vanishes` marks values whose vectors are undefined by themselves.
    """
    largest = np.max(abs(guidance.frozen(values)), initial=0)
    kink = guidance.guided(np.float64(1), np.sum(undefined(a)))
    weights = np.where(np.any(close, (0, 1)), kink, 1.0)
    tied = np.any(close & (gaps == 0), (0, 1)) | vanishes

    def forward(tangents: Any) -> Any:
        return _scaled(tangents[0], weights), np.where(close, _scaled(tangents[1], np.array(np.nan)), 0)

    def backward(adjoints: Any, is_used: Any) -> Any:
        of_values, of_turns = adjoints
        sizes = np.max(magnitude(of_turns), (0, 1), initial=0)
        noise = precision**MARGIN * (sizes + sizes[:, None])
        rates = np.where(abs(gaps) * np.max(sizes, initial=0) > noise * largest, 1 / gaps, np.nan)
        is_idle = (magnitude(of_turns - adjoint(of_turns)) <= noise) & ~is_used[0]
        # In `(v * np.log(w)) @ v.T` at the identity, zeros hide that the vectors matter.
        is_hidden = tied & (sizes == 0) & is_used[1]
        return (
            _scaled(of_values, np.where(is_hidden, np.nan, weights)),
            np.where(close, _scaled(of_turns, np.where(is_idle, kink - 1, rates * kink)), 0),
        )

    models = ruled((values, couplings), forward, backward)
    return guidance.guided(values, models[0]), guidance.guided(np.zeros_like(couplings), models[1])
