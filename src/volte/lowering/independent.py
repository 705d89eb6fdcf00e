"""Marks the loops whose iterations are proved independent, so that they may be vectorised and threaded.

A loop that only accumulates into an array counts too, wherever its writes land: they become `Accumulate` ops,
which vectors make lane by lane and threads make in copies of their own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from volte.analysis.accumulations import accumulations
from volte.analysis.independence import Reductions, independence
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import is_array, use
from volte.ir.values import Var


def mark_independent_loops(function: Function, exact: bool) -> Function:
    def region(inner: Region, facts: Facts) -> Region:
        return Region(inner.parameters, tuple(mark(op, facts) for op in inner.ops), inner.results)

    def mark(op: Op, facts: Facts) -> Op:
        if isinstance(op, nodes.Check):
            facts.assume(op.condition)
        if not op.regions:
            return op
        op = op.replace(regions=list(map(region, op.regions, _facts_within(op, facts))))
        if not isinstance(op, nodes.Loop) or op.independent or op.schedule.obstacle is not None:
            return op
        op, verdict = judge(op, facts, exact)
        if isinstance(verdict, str):
            return op.replace(schedule=dataclasses.replace(op.schedule, obstacle=verdict))
        return op.replace(schedule=dataclasses.replace(op.schedule, reductions=verdict))

    return Function(function.name, region(function.body, Facts()))


def judge(loop: nodes.Loop, facts: Facts, exact: bool) -> tuple[nodes.Loop, Reductions | str]:
    """The loop's independence, and the form of it which has that."""
    verdict = independence(loop, facts, exact)
    if isinstance(verdict, str) and not exact and (other := _accumulating(loop)) is not None:
        second = independence(other, facts, exact)
        if not isinstance(second, str):
            return other, second
    return loop, verdict


def _facts_within(op: Op, outside: Facts) -> Sequence[Facts]:
    inner = [outside.child() for _ in op.regions]
    if isinstance(op, nodes.Loop):
        inner[0].assume_below(op.index, op.count)
    elif isinstance(op, nodes.Branch):
        inner[0].assume(op.condition, True)
        inner[1].assume(op.condition, False)
    return inner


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
