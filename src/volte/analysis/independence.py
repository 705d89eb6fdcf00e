"""Whether the iterations of a loop may run in any order, and if not, why."""

from __future__ import annotations

from typing import NamedTuple

from volte.analysis.accesses import accesses, has_loops
from volte.analysis.dependence import iterations_are_apart, reads_before_overwrites, versions
from volte.analysis.reductions import REGROUPED, reduction_operator
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.types import ArrayType
from volte.ir.values import Scalar, Var

Reductions = tuple[str | None, ...]


def independence(loop: nodes.Loop, facts: Facts, exact: bool) -> Reductions | str:
    """What the loop's `Schedule` may say of its carries, or else the obstacle in words."""
    if loop.has_effect:
        return "it prints, draws random numbers or calls C, which must happen in order"
    if loop.exits_early:
        return "it may stop early"
    operators = []
    for position in range(len(loop.carries)):
        operator, obstacle = carry_independence(loop, position, facts, exact)
        if obstacle:
            return obstacle
        operators.append(operator)
    return tuple(operators)


def in_step(loop: nodes.Loop, facts: Facts, exact: bool) -> Reductions | None:
    """What a loop's carries are, if its iterations may run in vectors that keep their order."""
    if loop.has_effect or loop.exits_early or has_loops(loop.body):
        return None
    operators = []
    for position, carry in enumerate(loop.carries):
        is_fixed = isinstance(carry.type, ArrayType) and not carry.sizes
        family = versions(loop.body, carry, loop.following[position]) if is_fixed else None
        is_clear = family is not None and reads_before_overwrites(loop, family, facts)
        operator, obstacle = Verdict() if is_clear else carry_independence(loop, position, facts, exact)
        if obstacle:
            return None
        operators.append(operator)
    return tuple(operators)


class Verdict(NamedTuple):
    operator: str | None = None
    obstacle: str = ""


def carry_independence(loop: nodes.Loop, position: int, facts: Facts, exact: bool) -> Verdict:
    carry = loop.carries[position]
    if isinstance(carry.type, Scalar):
        operator = reduction_operator(loop, position)
        if operator is None:
            return Verdict(obstacle="each iteration needs a number from the one before")
        if exact and carry.type.is_float and operator in REGROUPED:
            return Verdict(obstacle="`exact` keeps its sum in order")
        return Verdict(operator)
    if not isinstance(carry.type, ArrayType):
        return Verdict(obstacle="it grows a list or a tape")
    family = None if carry.sizes else versions(loop.body, carry, loop.following[position])
    if family is None:
        return Verdict(obstacle="each iteration needs an array from the one before")
    if iterations_are_apart(loop, family, facts):
        return Verdict()
    operator = _accumulated_by(loop, family)
    return Verdict(operator, "" if operator else "an iteration may touch an element that another one writes")


def _accumulated_by(loop: nodes.Loop, family: set[Var]) -> str | None:
    """The operator, if every access to the array is an `Accumulate` with the same one."""
    found = (access.op for access in accesses(loop.body.ops) if access.array in family)
    operators = {op.operator if isinstance(op, nodes.Accumulate) else None for op in found}
    return operators.pop() if len(operators) == 1 else None
