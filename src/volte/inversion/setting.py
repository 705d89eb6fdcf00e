"""What planning and emission need to know besides the program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from volte.analysis.intervals import EVERYTHING, Span
from volte.analysis.slopes import Effort, Question, strict_direction
from volte.inversion.dependence import Dependents
from volte.inversion.domains import Domain
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.types import Operand, value_of
from volte.ir.values import Var

if TYPE_CHECKING:
    from volte.inversion.plan import Plan


MOST_KNOWNS, MOST_OPS = 4, 40
"""Of a function for which a proof of monotonicity is tried. Beyond these it is slow, and hardly ever succeeds."""


class Host(Protocol):
    """The front end's services: its library of linear algebra, and its guards on sizes."""

    order: int
    """The highest derivative that may be taken of what is emitted."""

    def solution(self, matrix: Operand, columns: Operand) -> Region:
        """A region from a square matrix and right-hand sides to the solutions. It raises if that is singular."""

    def log_determinant(self, matrix: Operand) -> Operand: ...

    def run(self, name: str, *operands: Operand) -> Sequence[Operand]:
        """Emit a function of `api/inverting/matrices.py`, and give the leaves of its result."""

    def fixed(self, index: Index) -> int | None:
        """The value in this call, if a guard can make it the value in every call."""

    def require(self, goal: Index) -> bool:
        """Whether `goal >= 0` is known, or has been made so by a guard."""


@dataclass
class Setting:
    schedule: Callable[[Region, Sequence[Var], Facts, Setting, bool], Plan]
    """Plans a region for its targets. The flag says whether it may turn values into slots."""
    host: Host | None = None
    monotone: bool = False
    """The user's promise that each equation in one unknown has at most one root."""
    domains: dict[Var, Domain] = field(default_factory=dict)
    varying: Dependents = field(default_factory=set)
    """Grows with the regions that planning derives."""
    counts: set[Var] = field(default_factory=set)
    """The numbers of steps of `while` loops."""
    splits: int = 0
    """How many case distinctions have been planned within the outermost one."""

    def plan(self, region: Region, targets: Sequence[Var], facts: Facts, may_choose: bool = True) -> Plan:
        return self.schedule(region, targets, facts, self, may_choose)

    def compare(self, facts: Facts, left: Index, right: Index) -> int | None:
        """The sign of `left - right`, if it can be told."""
        gap = facts.simplify(left - right)
        cases = ((0, (gap, -gap)), (1, (gap - 1,)), (-1, (-gap - 1,)))
        for holds in (facts.nonnegative, *([self.host.require] if self.host else [])):
            for sign, goals in cases:
                if all(map(holds, goals)):
                    return sign
        return None

    def direction(self, region: Region, domain: Domain | None) -> int:
        """1 or -1 if a function of one scalar is proved to rise or to fall strictly over its domain, else 0."""
        (x,) = region.parameters
        if len(region.free) > MOST_KNOWNS or sum(1 for _ in region.walk()) > MOST_OPS:
            return 0
        ends = [value_of(end) for end in domain or ()]
        is_usable = ends and None not in ends and ends[0] <= ends[1]
        return strict_direction(
            Question(region, x, Span.of(*ends) if is_usable else EVERYTHING, effort=Effort(40, 40))
        )
