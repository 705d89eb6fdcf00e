"""Linear maps of complex arrays that are their own transposes, and so their own derivatives in both modes."""

from __future__ import annotations

from collections.abc import Sequence

from volte.autodiff.custom import apply_symmetric
from volte.autodiff.linear_maps import LinearMap
from volte.frontend.context import Context
from volte.frontend.staging import flatten, stage
from volte.frontend.values import Array, Value
from volte.ir.types import Operand, use
from volte.library.core import primitive


@primitive
def symmetric(context: Context, function: Value, array: Array) -> Value:
    """`function(array)`, of the same shape and dtype. No derivative looks inside the function."""
    parts, tree = flatten(context, array)

    def run(parameters: Sequence[Operand]) -> Value:
        return context.call(function, tree.rebuild(iter(parameters)))

    rule = LinearMap.of(stage(context, parts, run)[0])
    return tree.rebuild(iter(apply_symmetric(context.builder, rule, list(map(use, rule.captured)), parts)))
