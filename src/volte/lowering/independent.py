"""Marks the loops whose iterations are proved independent, so that they may be vectorised and threaded."""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.independence import independence
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.nodes import Function, Op, Region, Schedule


def mark_independent_loops(function: Function, exact: bool) -> Function:
    def region(inner: Region, facts: Facts) -> Region:
        return Region(inner.parameters, tuple(mark(op, facts) for op in inner.ops), inner.results)

    def mark(op: Op, facts: Facts) -> Op:
        if isinstance(op, nodes.Check):
            facts.assume(op.condition)
        if not op.regions:
            return op
        op = op.replace(regions=list(map(region, op.regions, _facts_within(op, facts))))
        if isinstance(op, nodes.Loop) and not op.independent:
            verdict = independence(op, facts, exact)
            schedule = Schedule(obstacle=verdict) if isinstance(verdict, str) else Schedule(verdict)
            return op.replace(schedule=schedule)
        return op

    return Function(function.name, region(function.body, Facts()))


def _facts_within(op: Op, outside: Facts) -> Sequence[Facts]:
    inner = [outside.child() for _ in op.regions]
    if isinstance(op, nodes.Loop):
        inner[0].assume_below(op.index, op.count)
    elif isinstance(op, nodes.Branch):
        inner[0].assume(op.condition, True)
        inner[1].assume(op.condition, False)
    return inner
