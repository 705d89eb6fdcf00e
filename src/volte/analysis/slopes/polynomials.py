"""Ranges of polynomials, where the sum of the terms' ranges would be too wide.

`6*t - 6*t*t` on [0, 1] lies in [0, 1.5], not just in [-6, 6]. And `r - x*r*r` with `r = 1/(1 + x)` is `r*r`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from volte.analysis.intervals import INFINITY, NONNEGATIVE, ZERO, End, Exact, Span, exact, float_below, point
from volte.analysis.slopes.forms import ONE, Atom, Form, Monomial, ratio, without

MOST_TERMS = 48
MOST_REWRITES = 24
HIGHEST_DEGREE = 12


@functools.lru_cache(maxsize=256)
def polynomial_range(coefficients: tuple[Exact, ...], variable: Span) -> Span:
    """The coefficients start with the constant's, and the last is not zero."""
    cuts = sorted({cut for cut in _turning_points(coefficients) if variable.low < cut < variable.high})
    pieces = itertools.pairwise([variable.low, *cuts, variable.high])
    return functools.reduce(Span.__or__, (_piece_range(coefficients, *piece) for piece in pieces))


@functools.lru_cache(maxsize=256)
def _turning_points(coefficients: tuple[Exact, ...]) -> list[Exact]:
    """Good places to cut. They need not be accurate, since any cuts give a true bound."""
    degree = len(coefficients) - 1
    if degree == 2:
        return [ratio(-coefficients[1], 2 * coefficients[2])]
    centre = ratio(-coefficients[-2], degree * coefficients[-1])
    monic = [float_below(ratio(k * c, coefficients[-1])) for k, c in enumerate(coefficients)][:0:-1]
    if not all(abs(c) < 1e100 for c in monic):
        return [centre]
    roots = [exact(Fraction(root.real).limit_denominator(10**4)) for root in np.roots(monic)]
    return [centre, *roots, min(roots) - 1, max(roots) + 1]


def _piece_range(coefficients: Sequence[Exact], low: End, high: End) -> Span:
    if low == -INFINITY:
        mirrored = [-c if k % 2 else c for k, c in enumerate(coefficients)]
        return _piece_range(mirrored, -high, INFINITY)
    taylor, start = list(coefficients), exact(low)
    for done in range(len(taylor) - 1) if start else ():
        for k in range(len(taylor) - 2, done - 1, -1):
            taylor[k] += taylor[k + 1] * start
    if high == INFINITY:
        return sum((NONNEGATIVE.scale(c) for c in taylor[1:]), point(taylor[0]))
    # A polynomial stays between its least and its greatest Bernstein coefficient.
    degree, width = len(taylor) - 1, exact(high) - start
    scaled = [ratio(c * width**k, math.comb(degree, k)) for k, c in enumerate(taylor)]
    bernstein = [sum(math.comb(j, k) * scaled[k] for k in range(j + 1)) for j in range(degree + 1)]
    return Span(min(bernstein), max(bernstein))


def factored_range(form: Form, of_monomial: Callable[[Monomial], Span]) -> Span:
    """The sum of the terms' ranges, with terms that differ only in their power of one atom taken together."""
    total, rest = ZERO, form.terms
    for atom in sorted(form.atoms, key=lambda atom: -max(monomial.count(atom) for monomial in form.terms)):
        families: dict[Monomial, dict[int, Exact]] = {}
        for monomial, coefficient in rest.items():
            others = tuple(other for other in monomial if other is not atom)
            families.setdefault(others, {})[len(monomial) - len(others)] = coefficient
        for others, powers in families.items():
            if len(powers) > 1 and (others or max(powers) > 1) and max(powers) <= HIGHEST_DEGREE:
                values = of_monomial((atom,))
                if max(powers) == 1:
                    values = values.scale(powers[1]) + point(powers[0])
                else:
                    values = polynomial_range(tuple(powers.get(k, 0) for k in range(max(powers) + 1)), values)
                total += values * of_monomial(others)
                rest = {m: c for m, c in rest.items() if tuple(a for a in m if a is not atom) != others}
    return sum((of_monomial(monomial).scale(c) for monomial, c in rest.items()), total)


def respellings(form: Form, range_of: Callable[[Form], Span]) -> Iterator[tuple[Form, Form]]:
    """Pairs of factors whose product is the form, and in which terms may have cancelled."""
    if (expanded := _rewritten(form, lambda atom: _identity(atom, range_of, divides=False))) != form:
        yield expanded, ONE
    reciprocals = [atom for atom in expanded.atoms if atom.kind == "reciprocal"]
    if not reciprocals:
        return
    if (reduced := _rewritten(expanded, lambda atom: _identity(atom, range_of, divides=True))) != expanded:
        yield reduced, ONE
    atom = max(reciprocals, key=lambda atom: atom.serial)
    divisor, degree = atom.operands[0], max(monomial.count(atom) for monomial in expanded.terms)
    if 0 not in range_of(divisor) and len(divisor.terms) ** degree <= MOST_TERMS:
        numerator = Form({})
        for monomial, coefficient in expanded.terms.items():
            term = Form({without(monomial, (atom,) * degree): coefficient})
            numerator += math.prod([divisor] * (degree - monomial.count(atom)), start=term)
        numerator = _rewritten(numerator, lambda atom: _identity(atom, range_of, divides=False))
        yield numerator, Form({(atom,) * degree: 1})


def _identity(atom: Atom, range_of: Callable[[Form], Span], divides: bool) -> Form | None:
    """A form that is zero, and whose leading monomial is better replaced by the others."""
    this = Form.of(atom)
    if atom.kind == "group":
        return this - atom.operands[0]
    if atom.kind == "sqrt" and range_of(atom.operands[0]).low >= 0:
        return this * this - atom.operands[0]
    if atom.kind == "reciprocal" and divides and 0 not in range_of(divisor := atom.operands[0]):
        root = divisor.atom
        if root is not None and root.kind == "sqrt":
            return this * this * root.operands[0] - 1
        return this * divisor - 1
    return None


def _rewritten(form: Form, identity_of: Callable[[Atom], Form | None]) -> Form:
    identities: dict[Atom, Form | None] = {}
    for _ in range(MOST_REWRITES):
        identities.update((atom, identity_of(atom)) for atom in form.atoms if atom not in identities)
        for identity in filter(None, map(identities.get, form.atoms)):
            leading = identity.leading
            multiple = {
                rest: ratio(c, identity.terms[leading])
                for monomial, c in form.terms.items()
                if len(rest := without(monomial, leading)) + len(leading) == len(monomial)
            }
            if multiple and len(multiple) * len(identity.terms) + len(form.terms) <= 2 * MOST_TERMS:
                form -= Form(multiple) * identity
                break
        else:
            break
    return form
