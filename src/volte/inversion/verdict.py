"""Guards: conditions that a solution must meet, whose failure is recorded instead of raised.

    require %z >= 0, off by %d          %code = select %holds, FINE, 3
                                        %loss = add %loss, (select %holds, 0.0, %d * %d)

A verdict is two scalars that travel through regions as ordinary values: the code of the first guard that
failed, and the loss. The loss is 0 exactly when the code is `FINE`, and is never NaN. Two kinds of verdict carry
more along: the log-determinant, or the progress of a search.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from volte.errors import Location
from volte.inversion.terms import Term
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.ir.values import FALSE, FLOAT64, INT32, TRUE, Constant

FINE = Constant(2**31 - 1, INT32)
"""Above every code, so that `minimum` finds the earliest failure among elements."""
NOT_FOUND, OTHERS_MAY_WORK = " found", " with these parameters"
NO_LOSS = Constant(0.0, FLOAT64)
NOTHING = Constant(-0.0, FLOAT64)
"""The zero that sums drop."""


@dataclass(frozen=True, slots=True)
class Reason:
    text: str
    location: Location | None
    doubt: str
    """Words that follow "no solution", unless the failure shows that there is none."""


@dataclass(slots=True)
class Reasons:
    """What each code stands for."""

    codes: dict[Reason, int] = field(default_factory=dict)
    doubt: str = ""
    """For the guards from here on: a step before them may have passed over a preimage that they would accept."""

    def code(self, text: str, location: Location | None) -> Constant:
        return Constant(self.codes.setdefault(Reason(text, location, self.doubt), len(self.codes)), INT32)


@dataclass
class Verdict:
    """The guards so far in one region."""

    builder: Builder
    reasons: Reasons
    code: Operand = FINE
    loss: Operand = NO_LOSS
    extra: tuple[Operand, ...] = ()

    @property
    def ok(self) -> Operand:
        return self.builder.apply("equal", self.code, FINE)

    @property
    def values(self) -> tuple[Operand, ...]:
        return self.code, self.loss, *self.extra

    def nested(self) -> Verdict:
        """An empty verdict of the same kind, for a region within."""
        return self.plain()

    def plain(self) -> Verdict:
        """An empty verdict for guards alone."""
        return Verdict(self.builder, self.reasons)

    def _extend(self, extra: Sequence[Operand]) -> None:
        raise NotImplementedError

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

    def include(self, code: Operand, loss: Operand, *extra: Operand) -> None:
        """Add the verdict of what came next."""
        if extra:
            self._extend(extra)
        if code == FINE:
            return
        self.loss = loss if self.code == FINE else self.builder.apply("add", self.loss, loss)
        self.code = self.builder.select(self.ok, code, self.code)

    def include_all(self, extents: Sequence[Index], body: Region, first: int = 0) -> None:
        """Add the verdicts of all points of a box, which are the results of `body` from `first` on."""
        code, _, *sums = body.results[first:]
        if code != FINE or any(value != NOTHING for value in sums):
            guards = self.builder.parallel_body(
                extents, lambda *point: Rewriter(self.builder).inline(body, point)[first:]
            )
            found = self.builder.emit_reduce(("minimum", *["add"] * (1 + len(sums))), extents, guards)
            self.include(FINE if code == FINE else found[0], *found[1:])

    def branch(self, condition: Operand, *arms: Callable[[Verdict], Sequence[Operand]]) -> Sequence[Operand]:
        """A branch whose arms each add to a verdict."""

        def arm(side: int) -> Sequence[Operand]:
            inner = self.nested()
            values = arms[side](inner)
            return *inner.values, *values

        found, count = self.builder.branch(condition, lambda: arm(0), lambda: arm(1)), len(self.values)
        self.include(*found[:count])
        return found[count:]

    def loop(
        self, count: Index, initial: Sequence[Operand], body: Callable[..., Sequence[Operand]]
    ) -> Sequence[Operand]:
        """A loop in which `body(index, verdict, *carries)` adds to the verdict."""
        start, guarded = self.nested(), []
        size = len(start.values)

        def step(index: Index, *carries: Operand) -> Sequence[Operand]:
            verdict = type(start)(self.builder, self.reasons, carries[0], carries[1], carries[2:size])
            following = body(index, verdict, *carries[size:])
            guarded.append(verdict.code is not carries[0])
            return *verdict.values, *following

        found = self.builder.loop(count, (*start.values, *initial), step)
        self.include(found[0] if any(guarded) else FINE, *found[1:size])
        return found[size:]


class Measuring(Verdict):
    """`extra` is the log-determinant of the steps so far."""

    def nested(self) -> Verdict:
        return Measuring(self.builder, self.reasons, extra=(NOTHING,))

    def _extend(self, extra: Sequence[Operand]) -> None:
        self.extra = (self.builder.apply("add", self.extra[0], extra[0]),)

    def shrink(self, logarithm: Term) -> None:
        """A forward step stretched volumes by the exponential of this."""
        self._extend(((-logarithm.cast(FLOAT64)).operand,))


class Searching(Verdict):
    """`extra` is the position on the tape; the last position before any failure whose digit is not yet
    the highest, or -1; and whether a continuous slot was read."""

    def nested(self) -> Verdict:
        return Searching(self.builder, self.reasons, extra=(self.extra[0], Index(-1), FALSE))

    def _extend(self, extra: Sequence[Operand]) -> None:
        pivot, endless = (Term(self.builder, value) for value in self.extra[1:])
        later, also = (Term(self.builder, value) for value in extra[1:])
        counts = Term(self.builder, self.ok) & (later >= 0)
        self.extra = extra[0], counts.select(later, pivot).operand, (endless | also).operand

    def give_up_on_failure(self, earlier: Sequence[Operand]) -> None:
        """If a guard has failed, no digit that was read since `extra` had these values need be raised."""
        self.extra = self.extra[0], self.builder.select(self.ok, self.extra[1], earlier[1]), self.extra[2]
