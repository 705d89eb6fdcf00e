"""When a value is the same for a whole array and for the array with one end cut off.

Picture two runs of a function: on the whole axis, and on the axis less `d` cells at one end. An integer's *drift*
is how many times `d` it is greater in the first run: 1 for the axis's size, 0 for a constant, and for a position
along the axis 1 if the start is cut and 0 if the end is. Values agree under conditions called *margins*:

    min(i + 1, n - 1)       with the end cut, is i + 1 in both runs wherever n - 2 - i >= 0

A margin `g >= k` is *covered* at a write, `t` cells from the cut, by a reach `r` if `g - k >= drift(g) * (t - r)`
is proved. Then whichever run makes that write further than `r` from the cut, the margin holds in both.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from volte.errors import Location
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.values import Var

FURTHEST = 1 << 16
"""Of one read from its write. Every integer is bounded by something, so a limit tells stencils from the rest."""

NEVER = Index(-1)


@dataclass(frozen=True)
class Margin:
    index: Index
    drift: int
    """Of the index, and positive."""
    facts: Facts
    """What holds wherever the margin matters."""
    cause: str
    """What to tell the user if nothing covers it."""
    location: Location | None
    has_position: bool
    """Whether the facts speak of a position along the axis."""
    stale: frozenset[Var] = frozenset()
    """The variables that had the values of an earlier iteration when this was made."""


Margins = Mapping[Margin, int]
"""With the least value that each index must have."""


def merged(*parts: Margins) -> Margins:
    found: dict[Margin, int] = {}
    for part in parts:
        for margin, least in part.items():
            found[margin] = max(least, found.get(margin, least))
    return found


def carried(margins: Margins, variables: frozenset[Var]) -> Margins:
    """As they are in the next iteration of the loop that defines these variables."""
    return merged(*({replace(key, stale=key.stale | variables): least} for key, least in margins.items()))


@dataclass(frozen=True)
class Agreement:
    """How far a value is the same in both runs."""

    margins: Margins = field(default_factory=dict)
    reach: int = 0
    """For an array that lies along the axis, how many cells next to the cut may differ even so."""

    def __or__(self, other: Agreement) -> Agreement:
        return Agreement(merged(self.margins, other.margins), max(self.reach, other.reach))


class Prover:
    """Remembers its answers, since each step of a loop asks the same again."""

    def __init__(self) -> None:
        self._slacks: dict[tuple[Facts, Index], int | None] = {}

    def reach(self, margin: Margin, least: int, distance: Index, facts: Facts) -> int | None:
        """The least that is found to cover the margin at a write, where `facts` hold."""
        goal = margin.index - distance * margin.drift
        usable = [margin.facts] if margin.stale.isdisjoint(distance.variables) else []
        usable += [facts] if margin.stale.isdisjoint(margin.index.variables) else []
        slacks = [slack for known in usable if (slack := self._slack(known, goal)) is not None]
        return max(0, -((-least - min(slacks)) // margin.drift)) if slacks else None

    def _slack(self, facts: Facts, goal: Index) -> int | None:
        """What must be added to the goal for it not to be negative."""
        if (facts, goal) not in self._slacks:
            slack = None
            if facts.nonnegative(goal + FURTHEST):
                # Proofs need not be monotone, but bisection ends on a value that it saw proved, or on the last.
                choices = range(-FURTHEST, FURTHEST)
                slack = bisect.bisect(choices, False, key=lambda k: facts.nonnegative(goal + k)) - FURTHEST
            self._slacks[facts, goal] = slack
        return self._slacks[facts, goal]
