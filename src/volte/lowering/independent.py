"""Marks the loops whose iterations are proved independent, so that they may be vectorised and threaded.

    loop %i < %n carrying %h                        loop %i < %n carrying %h, independent
      %h[%at[%i]] = add %h[%at[%i]], 1                accumulate add %h[%at[%i]], 1

A loop that only accumulates into an array counts too, wherever its writes land: they become `Accumulate` ops,
which vectors make lane by lane and threads make in copies of their own.
"""

from __future__ import annotations

import dataclasses

from volte.analysis.accesses import facts_within
from volte.analysis.accumulations import accumulations
from volte.analysis.independence import Reductions, in_step, independence
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import is_array, use
from volte.ir.values import Var


def mark_independent_loops(function: Function, exact: bool, around: Facts | None = None) -> Function:
    """The function's body may have free variables; `around` are the facts that hold there."""

    def region(inner: Region, facts: Facts) -> Region:
        return Region(inner.parameters, tuple(mark(op, facts) for op in inner.ops), inner.results)

    def mark(op: Op, facts: Facts) -> Op:
        if isinstance(op, nodes.Check):
            facts.assume(op.condition)
        if not op.regions:
            return op
        op = op.replace(regions=list(map(region, op.regions, facts_within(op, facts))))
        if not isinstance(op, nodes.Loop) or op.independent or op.schedule.obstacle is not None:
            return op
        op, verdict = judge(op, facts, exact)
        if isinstance(verdict, str):
            schedule = dataclasses.replace(op.schedule, obstacle=verdict, in_step=in_step(op, facts, exact))
            return op.replace(schedule=schedule)
        return op.replace(schedule=dataclasses.replace(op.schedule, reductions=verdict))

    return Function(function.name, region(function.body, Facts(around)))


def judge(loop: nodes.Loop, facts: Facts, exact: bool) -> tuple[nodes.Loop, Reductions | str]:
    """The loop's independence, and the form of it which has that."""
    verdict = independence(loop, facts, exact)
    if isinstance(verdict, str) and not exact and (other := _accumulating(loop)) is not None:
        second = independence(other, facts, exact)
        if not isinstance(second, str):
            return other, second
    return loop, verdict


def _accumulating(loop: nodes.Loop) -> nodes.Loop | None:
    """The loop with every accumulation in it made an op of its own, if there are any."""
    count = 0

    def convert(region: Region) -> Region:
        nonlocal count
        found = accumulations(region)
        count += len(found)
        dropped = {op for accumulation in found.values() for op in (accumulation.read, accumulation.combine)}
        ops: list[Op] = []
        for op in region.ops:
            if isinstance(op, nodes.Update) and op in found:
                name, operands = found[op].term
                value = operands[0]
                if name is not None:
                    ops.append(nodes.Apply(name, operands, Var(op.value.type)))
                    value = use(ops[-1].result)
                ops.append(nodes.Accumulate(found[op].operator, (op.array, value, *op.indices), op.result))
                ops[-1].location = op.location
            elif op not in dropped:
                ops.append(op.replace(regions=list(map(convert, op.regions))) if op.regions else op)
        return Region(region.parameters, tuple(ops), region.results)

    if loop.exits_early or not any(map(is_array, loop.carries)):
        return None
    body = convert(loop.body)
    return loop.replace(regions=[body]) if count else None
