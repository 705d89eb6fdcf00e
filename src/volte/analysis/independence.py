"""Whether the iterations of a loop may run in any order, and if not, why."""

from __future__ import annotations

from volte.analysis.dependence import iterations_are_apart, versions
from volte.analysis.reductions import REGROUPED, reduction_operator
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.types import ArrayType
from volte.ir.values import Scalar

Reductions = tuple[str | None, ...]


def independence(loop: nodes.Loop, facts: Facts, exact: bool) -> Reductions | str:
    """What the loop's `Schedule` may say of its carries, or else the obstacle in words."""
    if loop.has_effect:
        return "it prints, draws random numbers or calls C, which must happen in order"
    if loop.exits_early:
        return "it may stop early"
    operators: list[str | None] = []
    for position, carry in enumerate(loop.carries):
        if isinstance(carry.type, Scalar):
            operator = reduction_operator(loop, position)
            if operator is None:
                return "each iteration needs a number from the one before"
            if exact and carry.type.is_float and operator in REGROUPED:
                return "`exact` keeps its sum in order"
            operators.append(operator)
        elif isinstance(carry.type, ArrayType):
            family = None if carry.sizes else versions(loop.body, carry, loop.following[position])
            if family is None:
                return "each iteration needs an array from the one before"
            if not iterations_are_apart(loop, family, facts):
                return "an iteration may touch an element that another one writes"
            operators.append(None)
        else:
            return "it grows a list or a tape"
    return tuple(operators)
