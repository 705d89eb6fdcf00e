"""Skews a table recurrence into wavefronts, so that several rows advance together.

    for i: for j: t[i, j] = f(t[i - 1, j], t[i, j - 1])       for a band of rows: for step:
                                                                for each row l of the band, independently:
                                                                  the cell (l, step - l)

Cell by cell, each waits for the whole of the one before. Along a wavefront none waits for another, so they
overlap in the processor, or run in vectors.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.accesses import has_loops
from volte.analysis.dependence import may_be_skewed, versions
from volte.analysis.independence import independence
from volte.analysis.reductions import REGROUPED, reduction_operator
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index, ceiling, minimum
from volte.ir.nodes import IN_ORDER, Op, Schedule
from volte.ir.types import Carries, Operand, element_of, is_array, use
from volte.ir.values import Scalar
from volte.optimise.reshaping import LoopReshaper

BAND_ROWS = 16
SKEWS = (1, 2)
"""By how many columns each row trails the one before. A cell that reads its upper right neighbour needs 2."""
FEWEST_FLOAT_OPERATIONS = 4
"""A shorter chain is over before the wavefront's scattered accesses would be."""


class Wavefronts(LoopReshaper):
    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        inner = loop.body.ops[-1] if loop.body.ops else None
        return isinstance(inner, nodes.Loop) and not loop.independent and _is_table_nest(loop, inner)

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        inner = loop.body.ops[-1]
        assert isinstance(inner, nodes.Loop)
        operators = [
            None if is_array(carry) else reduction_operator(loop, k) for k, carry in enumerate(loop.carries)
        ]
        for operator, carry in zip(operators, loop.carries, strict=True):
            if not is_array(carry) and (operator is None or (self.exact and operator in REGROUPED)):
                return None
        facts = self.builder.facts
        within = facts.child()
        within.assume_below(loop.index, loop.count)
        if not all(
            isinstance(independence(*pair, self.exact), str) for pair in ((inner, within), (loop, facts))
        ):
            return None
        skew = next((skew for skew in SKEWS if _allows(loop, inner, skew, facts)), None)
        if skew is None:
            return None
        self.builder.note(loop.location, f"skewed into wavefronts of {BAND_ROWS} rows")
        return self._emit(loop, inner, skew, Schedule(tuple(operators)))

    def _emit(self, loop: nodes.Loop, inner: nodes.Loop, skew: int, schedule: Schedule) -> Carries:
        builder, height, width = self.builder, self.iterations(loop), self.iterations(inner)

        def band(number: Index, *before_band: Operand) -> Carries:
            rows = builder.name(minimum(height - number * BAND_ROWS, BAND_ROWS))

            def front(step: Index, *before_step: Operand) -> Carries:
                first = builder.name(ceiling(step - width + 1, skew))

                def cell(offset: Index, *carries: Operand) -> Carries:
                    row, copier = first + offset, self.copier()
                    copier.bind(loop.body.parameters, (number * BAND_ROWS + row, *carries))
                    copier.run(loop.body.ops[:-1])
                    return copier.inline(inner.body, (step - skew * row, *carries))[1:]

                return builder.loop(
                    builder.name(minimum(rows, step // skew + 1) - first), before_step, cell, schedule
                )

            return builder.loop(width + skew * (rows - 1), before_band, front, IN_ORDER)

        return builder.loop(ceiling(height, BAND_ROWS), loop.initial, band, IN_ORDER)


def _is_table_nest(loop: nodes.Loop, inner: nodes.Loop) -> bool:
    if (
        inner.exits_early
        or inner.independent
        or inner.schedule.obstacle is not None
        or inner.has_effect
        or has_loops(inner.body)
    ):
        return False
    if inner.initial != tuple(map(use, loop.carries)) or loop.following != tuple(map(use, inner.results)):
        return False
    if not loop.body.defined.isdisjoint(inner.count.variables) or not set(loop.carries).isdisjoint(
        inner.body.free
    ):
        return False
    if min(loop.count.interval[1], inner.count.interval[1]) < BAND_ROWS:
        return False
    before: Sequence[Op] = loop.body.ops[:-1]
    if not all(
        isinstance(op, nodes.Apply | nodes.Read) and op.uses.isdisjoint(loop.carries) for op in before
    ):
        return False
    is_plain = all(
        isinstance(carry.type, Scalar) or (is_array(carry) and not carry.sizes) for carry in loop.carries
    )
    floats = sum(isinstance(op, nodes.Apply) and element_of(op.result).is_float for op in inner.body.walk())
    return is_plain and floats >= FEWEST_FLOAT_OPERATIONS


def _allows(loop: nodes.Loop, inner: nodes.Loop, skew: int, facts: Facts) -> bool:
    families = [
        versions(inner.body, carry, last)
        for carry, last in zip(inner.carries, inner.following, strict=True)
        if is_array(carry)
    ]
    return bool(families) and all(
        family and may_be_skewed(loop, inner, family, skew, facts) for family in families
    )
