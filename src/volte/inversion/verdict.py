"""Guards: conditions that a solution must meet, whose failure is recorded instead of raised.

    require %z >= 0, off by %d          %code = select %holds, FINE, 3
                                        %loss = add %loss, (select %holds, 0.0, %d * %d)

A verdict is two scalars that travel through regions as ordinary values: the code of the first guard that
failed, and the loss. The loss is 0 exactly when the code is `FINE`, and is never NaN.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from volte.errors import Location
from volte.inversion.terms import Term
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.ir.values import FLOAT64, INT32, TRUE, Constant

FINE = Constant(2**31 - 1, INT32)
"""Above every code, so that `minimum` finds the earliest failure among elements."""
NO_LOSS = Constant(0.0, FLOAT64)


@dataclass(frozen=True, slots=True)
class Reason:
    text: str
    location: Location | None


@dataclass(slots=True)
class Reasons:
    """What each code stands for."""

    codes: dict[Reason, int] = field(default_factory=dict)

    def code(self, text: str, location: Location | None) -> Constant:
        return Constant(self.codes.setdefault(Reason(text, location), len(self.codes)), INT32)


@dataclass(slots=True)
class Verdict:
    """The guards so far in one region."""

    builder: Builder
    reasons: Reasons
    code: Operand = FINE
    loss: Operand = NO_LOSS

    @property
    def ok(self) -> Operand:
        return self.builder.apply("equal", self.code, FINE)

    @property
    def values(self) -> tuple[Operand, Operand]:
        return self.code, self.loss

    def nested(self) -> Verdict:
        """An empty verdict, for a region within."""
        return Verdict(self.builder, self.reasons)

    def require(self, holds: Term, reason: str, distance: Term | None = None) -> None:
        """A guard without a distance is discrete, and costs 1."""
        if holds.operand == TRUE:
            return
        cost = holds.like(1.0, FLOAT64)
        if distance is not None:
            # Masked before it is squared, so that an infinite distance where all is well has no derivative.
            distance = (~holds & distance.equals(distance)).select(distance, 1).cast(FLOAT64)
            cost = (distance * distance).apply("maximum", sys.float_info.min)
        code = self.builder.select(holds.operand, FINE, self.reasons.code(reason, self.builder.location))
        self.include(code, self.builder.select(holds.operand, NO_LOSS, cost.operand))

    def include(self, code: Operand, loss: Operand) -> None:
        """Add the verdict of what came next."""
        if code == FINE:
            return
        self.loss = loss if self.code == FINE else self.builder.apply("add", self.loss, loss)
        self.code = self.builder.select(self.ok, code, self.code)

    def include_all(self, extents: Sequence[Index], body: Region) -> None:
        """Add the verdicts of all points of a box, which are the last two results of `body`."""
        if body.results[-2] != FINE:
            guards = self.builder.parallel_body(
                extents, lambda *point: Rewriter(self.builder).inline(body, point)[-2:]
            )
            self.include(*self.builder.emit_reduce(("minimum", "add"), extents, guards))
