"""Which rows of an array a map needs for each of its own: the footprint that sliding windows rest on.

    max(y - 1, 0)           y - 1  <=  row  <=  y
    (y + 3) // 2            y/2 + 1  <=  row  <=  y/2 + 3/2

The slope of the index must be bounded and never negative, so that a row which the window has left behind is
not wanted again. The lines around it are guessed from its form, and then proved from the facts.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from volte.analysis.index_slopes import index_slope
from volte.ir.facts import Facts
from volte.ir.index import Atom, Index
from volte.ir.values import Var

WIDEST_CLAMP = 16
"""How many rows a clamp may move an index from where it would have been."""
STEEPEST = 16


@dataclass(frozen=True, slots=True)
class Footprint:
    """For row `y`, the rows from `rate * y + low` to `rate * y + high`."""

    rate: Fraction
    low: Fraction
    high: Fraction

    def then(self, inner: Footprint) -> Footprint:
        """Of the rows that these rows need in turn."""
        return Footprint(
            self.rate * inner.rate, inner.rate * self.low + inner.low, inner.rate * self.high + inner.high
        )

    def union(self, other: Footprint) -> Footprint | None:
        if self.rate != other.rate:
            return None
        return Footprint(self.rate, min(self.low, other.low), max(self.high, other.high))


SAME_ROW = Footprint(Fraction(1), Fraction(0), Fraction(0))


def footprint(index: Index, row: Var, facts: Facts) -> Footprint | None:
    """`facts` are those that hold where the index is used."""
    least, most = index_slope(index, row, facts)
    guess = _guess(index, row) if least >= 0 and most <= STEEPEST else None
    if guess is None or guess.rate <= 0:
        return None
    scale = math.lcm(guess.rate.denominator, guess.low.denominator, guess.high.denominator)
    excess = index * scale - Index.of(row) * int(guess.rate * scale)
    low, high = int(guess.low * scale), int(guess.high * scale)
    widths = range(0, (WIDEST_CLAMP + 1) * scale, scale)
    below = next((low - width for width in widths if facts.nonnegative(excess - (low - width))), None)
    above = next((high + width for width in widths if facts.nonnegative(high + width - excess)), None)
    if below is None or above is None:
        return None
    return Footprint(guess.rate, Fraction(below, scale), Fraction(above, scale))


def _guess(index: Index, row: Var) -> Footprint | None:
    """Right if no clamp ever bites."""
    rate, low, high = Fraction(0), Fraction(index.constant), Fraction(index.constant)
    for monomial, coefficient in index.terms:
        part = _guess_atom(monomial[0], row) if len(monomial) == 1 else None
        if part is None:
            return None
        ends = sorted((coefficient * part.low, coefficient * part.high))
        rate, low, high = rate + coefficient * part.rate, low + ends[0], high + ends[1]
    return Footprint(rate, low, high)


def _guess_atom(atom: Atom, row: Var) -> Footprint | None:
    if atom is row:
        return SAME_ROW
    if isinstance(atom, Var) or row not in atom.variables:
        low, high = atom.interval
        return (
            Footprint(Fraction(0), Fraction(low), Fraction(high)) if high - low <= 4 * WIDEST_CLAMP else None
        )
    if atom.kind != "floor_divide":
        return _guess(atom.left if row in atom.left.variables else atom.right, row)
    inner, divisor = _guess(atom.left, row), atom.right.value
    if inner is None or not divisor:
        return None
    return Footprint(inner.rate / divisor, (inner.low - divisor + 1) / divisor, inner.high / divisor)
