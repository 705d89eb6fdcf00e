"""Guesses at sizes that are only known at run time, for choosing what to save."""

from __future__ import annotations

from collections.abc import Collection

from volte.ir.index import Index
from volte.ir.values import Var

# The sizes of overwritten arrays count for much more than others, so that several short slices of one stay
# cheaper than the whole.
LONG, ORDINARY, SHORTEST = 10_000, 100, 8


def guess(size: Index, long: Collection[Var] = ()) -> int:
    values = {var: LONG if var in long else ORDINARY for var in size.variables}
    return max(size.evaluate(values), SHORTEST if size.terms else 1)
