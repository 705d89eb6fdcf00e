"""Calls of functions with a `custom_inverse`, while compiling."""

from __future__ import annotations

from collections.abc import Sequence

from volte.api.inverting.trees import Example
from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.staging import Tree, flatten, stage
from volte.frontend.values import Value
from volte.inversion.shortcuts import Shortcut
from volte.ir.types import Operand, shape_of, use, variables_of
from volte.library.inverting import is_staged_to_invert


def call(
    context: Context, function: Value, rule: Value, arguments: Sequence[Value], keywords: dict[str, Value]
) -> Value:
    """Under any other transform, and under none, this is a plain call."""
    if not is_staged_to_invert(context) or not arguments:
        return context.call(function, *arguments, **keywords)
    first, *known = arguments
    (inputs, tree), example = flatten(context, first), Example.of_value(context, first)

    def forward(parameters: Sequence[Operand]) -> Value:
        result = context.call(function, own := tree.rebuild(iter(parameters)), *known, **keywords)
        if flatten(context, own)[0] != list(parameters) or context.paths[-1].before:
            cause = "a function with a `custom_inverse` writes to an array that its caller can see"
            raise CompileError(cause, "write to a `.copy()`, and return that")
        return result

    def backward(parameters: Sequence[Operand]) -> Value:
        found = context.call(rule, result.rebuild(iter(parameters)), *known, **keywords)
        return tuple(
            Tree(None).rebuild(iter([leaf])) for leaf in example.conformed(context, found, "rule(...)")
        )

    region, result = stage(context, inputs, forward)
    if not variables_of(size for value in region.results for size in shape_of(value)).isdisjoint(
        region.defined
    ):
        cause = "the size of what a function with a `custom_inverse` returns is not known beforehand"
        raise CompileError(cause, "give its result a shape that follows from those of its arguments")
    op = context.builder.emit(Shortcut(region, stage(context, region.results, backward)[0], inputs))
    op.location = op.location or context.last_location
    return result.rebuild(iter(map(use, op.results)))
