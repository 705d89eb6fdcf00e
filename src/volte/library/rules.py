"""Lets a library function give a derivative for each mode, where neither is the transpose of the other."""

from __future__ import annotations

from collections.abc import Sequence

from volte.autodiff.custom import RuleForEachMode
from volte.autodiff.linear_maps import LinearMap
from volte.frontend.context import Context
from volte.frontend.staging import flatten, stage
from volte.frontend.values import Array, Value, number
from volte.ir.types import Operand
from volte.ir.values import TRUE
from volte.library.core import primitive


@primitive
def ruled(context: Context, arrays: tuple[Array, ...], forward: Value, backward: Value) -> Value:
    """Models for `guided` that are shaped like the arrays. They have slopes, and no values.

    `forward(tangents)` gives their tangents. `backward(adjoints, is_used)` gives the adjoints of the arrays, and
    learns for each model whether any code differentiates it at all.
    """
    leaves, tree = flatten(context, arrays)
    firsts = [sum(len(array.parts) for array in arrays[:k]) for k in range(len(arrays))]

    def ahead(parameters: Sequence[Operand]) -> Value:
        return context.call(forward, tree.rebuild(iter(parameters)))

    def back(parameters: Sequence[Operand]) -> Value:
        flags = tuple(number(parameters[len(leaves) + k]) for k in firsts)
        return context.call(backward, tree.rebuild(iter(parameters)), flags)

    rules = stage(context, leaves, ahead)[0], stage(context, leaves + [TRUE] * len(leaves), back)[0]
    op = RuleForEachMode(LinearMap.of(rules[0]), LinearMap.of(rules[1]), leaves)
    return tree.rebuild(iter(context.builder.emit(op).results))
