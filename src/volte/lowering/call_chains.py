"""Tells each subroutine how it was reached, so that its errors name the lines that called it.

    call f %x                           call f %x, 1
    subroutine f(%x)                    subroutine f(%x, %trail)
      check %c                            check %c, %trail
      call g %x                           call g %x, 4 * %trail + 2

A subroutine is compiled once for all its callers, so its own locations end at its definition. The trail is a
numeral with one digit for each call. It wraps, which forgets the outermost calls of a very deep chain.
"""

from __future__ import annotations

from volte.errors import MOST_REPORTED_VALUES, FailureInCall
from volte.ir import nodes
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.programs import calls_in, subroutines
from volte.ir.values import INT64, Var


def record_call_chains(function: Function) -> Function:
    callees = subroutines(function.body)
    if not any(callee.can_fail for callee in callees):
        return function
    bodies = (function.body, *(callee.body for callee in callees))
    lines = tuple(dict.fromkeys(call.location for body in bodies for call in calls_in(body)))
    digits = {line: digit for digit, line in enumerate(lines, 1)}
    base = 1 << len(lines).bit_length()
    renewed = {old: old.but(parameters=(*old.parameters, Var(INT64))) for old in callees}

    def region(inner: Region, trail: Index, *added: Var) -> Region:
        return Region((*inner.parameters, *added), tuple(visit(op, trail) for op in inner.ops), inner.results)

    def visit(op: Op, trail: Index) -> Op:
        if isinstance(op, nodes.Call):
            return op.replace((*op.operands, base * trail + digits[op.location]), callee=renewed[op.callee])
        if isinstance(op, nodes.Check) and trail != ZERO and not op.is_guard:
            failure = FailureInCall(op.failure.error, op.failure.message, op.failure, lines)
            return op.replace((*op.operands[:MOST_REPORTED_VALUES], trail), failure=failure)
        return op.replace(regions=[region(inner, trail) for inner in op.regions]) if op.regions else op

    for old, new in renewed.items():
        trail = Var(INT64)
        new.body = region(old.body, Index.of(trail), trail)
    return Function(function.name, region(function.body, ZERO))
