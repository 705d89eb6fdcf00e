"""Threads one token through every effect, so that their order is a dependence like any other.

    loop %i < %n                        %u = loop %i < %n carrying %t = %s
      print %i                            yield True, (print %t, %i)

Until here, effects are ordered by where they stand: the front end emits them in Python's order, and neither
`simplify` nor a transform moves an op. From here on passes do move ops, and a token, which like a stack is
used exactly once, stops them. Since this pass makes all tokens, there are never two to join, and each comes
first among its neighbours. Only what has effects gets one.

At run time the token is the context, which every native function takes first. `erase_tokens` makes that so.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TypeVar

from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region, Subroutine
from volte.ir.programs import subroutines
from volte.ir.types import TOKEN, Operand
from volte.ir.values import Var

Value = TypeVar("Value", bound=Operand)


def thread_tokens(function: Function) -> Function:
    body = function.body
    if not any(op.has_effect for op in body.ops) or any(map(_mentions_token, body.ops)):
        return function
    renewed = {old: _with_token(old) if old.has_effect else old.but() for old in subroutines(body)}
    threader = _Threader(renewed)
    for old, new in renewed.items():
        if old.has_effect:
            token = Var(TOKEN)
            ops, last = threader.run(old.body.ops, token)
            new.body = Region((token, *old.body.parameters), ops, (last, *old.body.results))
        else:
            new.body = old.body
    start = nodes.NewStack((), (Var(TOKEN),))
    ops, _ = threader.run(body.ops, start.result)
    first = next(k for k, op in enumerate(ops) if op.has_effect)
    return Function(function.name, Region(body.parameters, (*ops[:first], start, *ops[first:]), body.results))


def _mentions_token(op: Op) -> bool:
    return any(var.type is TOKEN for var in op.uses)


def _with_token(old: Subroutine) -> Subroutine:
    return old.but(
        parameters=(Var(TOKEN), *old.parameters),
        results=(Var(TOKEN), *old.results),
        in_place={result + 1: parameter + 1 for result, parameter in old.in_place.items()},
    )


class _Threader:
    def __init__(self, renewed: dict[Subroutine, Subroutine]) -> None:
        self._renewed = renewed

    def run(self, ops: Iterable[Op], token: Var) -> tuple[tuple[Op, ...], Var]:
        threaded = []
        for op in ops:
            threaded.append(self._op(op, token) if op.has_effect else op)
            token = threaded[-1].results[0] if op.has_effect else token
        return tuple(threaded), token

    def _op(self, op: Op, token: Var) -> Op:
        results = (Var(TOKEN), *op.results)
        match op:
            case nodes.Call():
                return op.replace((token, *op.operands), results, callee=self._renewed[op.callee])
            case nodes.Foreign():
                return op.replace((token, *op.operands), results)
            case nodes.Branch():
                sides = [(*self.run(arm.ops, token), arm.results) for arm in op.regions]
                return op.replace(
                    None, results, [Region((), ops, (last, *rest)) for ops, last, rest in sides]
                )
            case nodes.Loop():
                carry = Var(TOKEN)
                ops, last = self.run(op.body.ops, carry)
                body = Region((op.index, carry, *op.carries), ops, (op.proceed, last, *op.following))
                operands = (op.count, token, *op.initial)
                return op.replace(operands, results, [body], schedule=SEQUENTIAL)
        raise CompileError(
            "this prints, draws random numbers or calls C in a function that runs for all elements at once",
            "use a `for` loop",
            next(inner for inner in op.regions[0].ops if inner.has_effect).location,
        )


def erase_tokens(function: Function) -> Function:
    """No pass that moves ops may follow."""
    if not any(op.has_effect for op in function.body.ops):
        return function
    renewed = {old: _without_token(old) for old in subroutines(function.body)}
    erase = functools.partial(_erased, renewed)
    for old, new in renewed.items():
        new.body = erase(old.body)
    return Function(function.name, erase(function.body))


def _without_token(old: Subroutine) -> Subroutine:
    if not old.parameters or old.parameters[0].type is not TOKEN:
        return old.but()
    return old.but(
        parameters=old.parameters[1:],
        results=old.results[1:],
        in_place={result - 1: parameter - 1 for result, parameter in old.in_place.items()},
    )


def _others(values: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(value for value in values if value.type is not TOKEN)


def _erased(renewed: dict[Subroutine, Subroutine], region: Region) -> Region:
    ops = []
    for op in region.ops:
        if not (isinstance(op, nodes.NewStack) and op.result.type is TOKEN):
            regions = [_erased(renewed, inner) for inner in op.regions]
            callee = {"callee": renewed[op.callee]} if isinstance(op, nodes.Call) else {}
            ops.append(op.replace(_others(op.operands), _others(op.results), regions, **callee))
    return Region(_others(region.parameters), tuple(ops), _others(region.results))
