"""Splits innermost loops into border and interior, so that the interior has no clamps, tests or checks.

    loop %j < %n                             loop %side < 2
      yield read %a[max(%j - 1, 0)]            loop over the left or the right border: the body as it was
                                               loop over the interior, after the left one: read %a[%j - 1]

A test whose slope along the loop is constant changes its answer at most once, at a place that is known before
the loop starts. The iterations keep their order and the borders keep their checks, so an error is raised
exactly when it would have been.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from volte.analysis.cost import size
from volte.analysis.dependence import defined_within
from volte.analysis.index_slopes import index_slope
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.folding import applied
from volte.ir.index import ZERO, Compound, Index, maximum, minimum
from volte.ir.nodes import IN_ORDER
from volte.ir.rewriter import Rewriter
from volte.ir.types import Carries, Operand, as_index
from volte.ir.values import INT64_RANGE, Var
from volte.optimise.reshaping import LoopReshaper

SHORTEST_SPLIT_LOOP = 65
LONGEST_INNER_LOOP = 16
WIDEST_BORDER = 32
MOST_OPS_IN_PIECES = 80
"""A body that is no larger is also split at a place that may be anywhere, with both pieces simplified."""


def _comparison(name: str, operands: Sequence[Operand]) -> Index | None:
    """What is not negative exactly when the comparison holds."""
    if name not in ("less", "less_equal") or not isinstance(operands[0], Index):
        return None
    return as_index(operands[1]) - operands[0] - (name == "less")


def _required(condition: Operand, truth: bool = True) -> Iterator[Index]:
    """Some of what must not be negative for a condition to have this truth."""
    op = condition.definition if isinstance(condition, Var) else None
    if inverted := applied(condition, "invert"):
        yield from _required(inverted[0], not truth)
    elif parts := applied(condition, "bitwise_and" if truth else "bitwise_or"):
        for part in parts:
            yield from _required(part, truth)
    elif isinstance(op, nodes.Apply) and (gap := _comparison(op.name, op.operands)) is not None:
        yield gap if truth else -gap - 1


def _tests(loop: nodes.Loop, facts: Facts) -> Iterator[Index]:
    """Expressions whose sign, if it were known, would simplify the body."""
    body = loop.body
    pending = [value for value in body.results if isinstance(value, Index)]
    for op in body.walk():
        values = (*op.operands, *(value for region in op.regions for value in region.results))
        pending += [value for value in values if isinstance(value, Index)]
        if isinstance(op, nodes.Apply) and (gap := _comparison(op.name, op.operands)) is not None:
            yield gap
        elif (
            isinstance(op, nodes.Apply)
            and op.name in ("equal", "not_equal")
            and isinstance(op.operands[0], Index)
        ):
            difference = op.operands[0] - as_index(op.operands[1])
            yield from (difference, -difference)
    seen: set[Compound] = set()
    while pending:
        for atom in pending.pop().atoms():
            if isinstance(atom, Compound) and atom not in seen:
                seen.add(atom)
                pending += (atom.left, atom.right)
                if atom.kind != "floor_divide":
                    yield atom.left - atom.right
                elif atom.right.terms and facts.resolve(loop.count - atom.right).value is not None:
                    # A remainder that wraps around at the ends of the loop, as that of a periodic neighbour does.
                    yield from (atom.left, atom.right - 1 - atom.left)


class _Cuts:
    """Where a loop can be split. Each goal is an expression that is not negative on one side of a place."""

    def __init__(self, loop: nodes.Loop, facts: Facts) -> None:
        self._loop, self._facts = loop, facts
        self._inner = defined_within(loop.body) - {loop.index}
        checks = (op for op in loop.body.ops if isinstance(op, nodes.Check))
        required = [
            goal for check in checks for goal in _required(check.condition) if self._is_monotone(goal)
        ]
        self.interior = dict.fromkeys(required)
        """The goals that hold in all but the first or last few iterations, or in all if no check fails."""
        self.anywhere: dict[Index, None] = {}
        tests = list(dict.fromkeys(_tests(loop, facts)))
        self._classify(tests)
        # Of two clamps around one index, the outer one shows its slope only when the inner one is decided.
        inside = facts.child()
        for goal in self.interior:
            inside.assume_nonnegative(goal)
        self._classify([inside.simplify(test) for test in tests if not self._is_monotone(test)])

    def _classify(self, tests: Sequence[Index]) -> None:
        for test in filter(self._is_monotone, tests):
            rising = test if self.step(test) > 0 else -test - 1
            place = self.place(rising)
            if test in self.interior or -test - 1 in self.interior:
                continue
            if self._facts.nonnegative(WIDEST_BORDER - place):
                self.interior[rising] = None
            elif self._facts.nonnegative(place - self._loop.count + WIDEST_BORDER):
                self.interior[-rising - 1] = None
            else:
                self.anywhere[rising] = None

    def _is_monotone(self, goal: Index) -> bool:
        index = self._loop.index
        if index not in goal.variables or not self._inner.isdisjoint(goal.variables):
            return False
        least, most = index_slope(goal, index, self._facts)
        # The place is computed from the goal's value in the first iteration, which must not wrap.
        return least == most != 0 and self._facts.within(goal.substitute({index: ZERO}), (-(2**62), 2**62))

    def step(self, goal: Index) -> int:
        return int(index_slope(goal, self._loop.index, self._facts)[0])

    def place(self, rising: Index) -> Index:
        """The first index at which a rising goal holds."""
        return -(rising.substitute({self._loop.index: ZERO}) // self.step(rising))


class Borders(LoopReshaper):
    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        return _may_split(loop) and any(loop.index in test.variables for test in _tests(loop, Facts()))

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        cuts = _Cuts(loop, self.builder.facts)
        is_small = len(cuts.anywhere) <= 2 and size(loop.body) <= MOST_OPS_IN_PIECES
        anywhere = list(cuts.anywhere) if is_small else []
        if not cuts.interior and not anywhere:
            return None
        self.builder.note(loop.location, "split, so that the interior has no tests of its indices")
        pieces = _Pieces(self, loop, cuts)
        if cuts.interior:
            return pieces.around_interior(anywhere)
        return pieces.at(anywhere, ZERO, pieces.count, [], loop.initial)


def _may_split(loop: nodes.Loop) -> bool:
    if loop.schedule.lanes > 1 or loop.schedule.is_border or loop.count.interval[1] < SHORTEST_SPLIT_LOOP:
        return False
    inner = (op for op in loop.body.walk() if isinstance(op, nodes.Loop))
    return all(op.count.interval[1] <= LONGEST_INNER_LOOP for op in inner) and not any(
        var.sizes for var in loop.carries
    )


class _Pieces:
    def __init__(self, rewriter: Rewriter, loop: nodes.Loop, cuts: _Cuts) -> None:
        self._builder, self._loop, self._cuts = rewriter.builder, loop, cuts
        self.count = self._builder.facts.simplify(maximum(loop.count, 0))

    def _run(self, start: Index, count: Index, known: Sequence[Index], carries: Carries) -> Carries:
        builder, loop = self._builder, self._loop

        def body(offset: Index, *current: Operand) -> Carries:
            index = start + offset
            for goal in (*known, Index.of(loop.index), loop.count - 1 - Index.of(loop.index)):
                builder.facts.assume_nonnegative(goal.substitute({loop.index: index}))
            return Rewriter(builder).inline(loop.body, (index, *current))[1:]

        return builder.loop(count, carries, body, dataclasses.replace(loop.schedule, is_border=not known))

    def at(
        self, rising: Sequence[Index], start: Index, stop: Index, known: Sequence[Index], carries: Carries
    ) -> Carries:
        if not rising:
            return self._run(start, stop - start, known, carries)
        goal, *rest = rising
        middle = self._builder.facts.simplify(minimum(maximum(self._cuts.place(goal), start), stop))
        carries = self.at(rest, start, middle, (*known, -goal - 1), carries)
        return self.at(rest, middle, stop, (*known, goal), carries)

    def around_interior(self, anywhere: Sequence[Index]) -> Carries:
        builder, cuts, count = self._builder, self._cuts, self.count
        starts = [cuts.place(goal) for goal in cuts.interior if cuts.step(goal) > 0]
        stops = [cuts.place(-goal - 1) for goal in cuts.interior if cuts.step(goal) < 0]
        start = builder.facts.simplify(functools.reduce(maximum, starts, ZERO))
        left = builder.facts.simplify(minimum(start, count))
        stop = builder.facts.simplify(functools.reduce(minimum, stops, count))
        # The first spelling shows that a narrow border is narrow, but could wrap for an endless loop.
        is_safe = (count - stop).within(INT64_RANGE)
        right = builder.facts.simplify(
            minimum(count - stop, count - left) if is_safe else count - maximum(stop, left)
        )

        def interior(length: Index, carries: Carries) -> Carries:
            return self.at(anywhere, start, start + length, list(cuts.interior), carries)

        if left == 0:
            return self._run(count - right, right, (), interior(stop - start, self._loop.initial))
        if right == 0:
            return interior(stop - start, self._run(ZERO, left, (), self._loop.initial))

        # One copy of the general body serves both borders.
        def side(number: Index, *carries: Operand) -> Carries:
            width = left + number * (right - left)
            widest = max(left.interval[1], right.interval[1])
            border = self._run(number * (count - right), minimum(width, widest), (), carries)
            return interior((stop - start) * (1 - number), border)

        return builder.loop(Index(2), self._loop.initial, side, IN_ORDER)
