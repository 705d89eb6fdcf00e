"""A program: a function, and all the subroutines that it calls, directly or not."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from volte.ir import nodes
from volte.ir.nodes import Function, Op, Region, Subroutine


def calls_in(region: Region) -> Iterator[nodes.Call]:
    return (op for op in region.walk() if isinstance(op, nodes.Call))


def subroutines(region: Region) -> list[Subroutine]:
    """All that the region can reach, each once."""
    found: dict[Subroutine, None] = {}
    pending = [region]
    for body in pending:
        for call in calls_in(body):
            if call.callee not in found:
                found[call.callee] = None
                pending.append(call.callee.body)
    return list(found)


def is_recursive(subroutine: Subroutine) -> bool:
    return subroutine in subroutines(subroutine.body)


def with_calls(region: Region, change: Callable[[nodes.Call], Op]) -> Region:
    """The region with each call replaced. Variables keep their identity."""

    def visit(op: Op) -> Op:
        if isinstance(op, nodes.Call):
            return change(op)
        regions = tuple(with_calls(inner, change) for inner in op.regions)
        return op if regions == op.regions else op.replace(regions=regions)

    ops = tuple(map(visit, region.ops))
    return region if ops == region.ops else Region(region.parameters, ops, region.results)


def on_every_function(run: Callable[[Function], Function], function: Function) -> Function:
    """Apply a pass that keeps signatures. The program that was given stays as it is."""
    renewed = {old: old.but() for old in subroutines(function.body)}
    if not renewed:
        return run(function)

    def rewritten(old: Function) -> Region:
        return with_calls(run(old).body, lambda call: call.replace(callee=renewed[call.callee]))

    for old, new in renewed.items():
        new.body = rewritten(old.function)
    return Function(function.name, rewritten(function))
