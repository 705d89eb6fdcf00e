"""A function that gives the leaves of another's result, for callers that know no trees.

return {"a": (x, 2.0), "mode": "wrap"}      return (x.copy(), 2.0), and `result` is the pattern of the dict
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.api.compiled import Compiled
from volte.errors import CompileError
from volte.frontend.context import Context, Raised
from volte.frontend.staging import Static, Tree, flatten
from volte.frontend.values import Array, Value, parts_of, python_type, type_of
from volte.ir.types import Operand
from volte.signature import (
    COMPLEX_NUMBERS,
    ArrayLeaf,
    Call,
    Fixed,
    Node,
    NumberLeaf,
    Output,
    Pattern,
    Recipe,
)


class Flattened(Compiled):
    """Gives the leaves of a function's result, each in memory of its own: C has no views, and no counts of owners."""

    def __init__(self, function: Compiled) -> None:
        super().__init__(function)
        self._inner = function
        self.result: Pattern = Fixed(None)

    def _parameter_names(self) -> list[str]:
        return self._inner._parameter_names()

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        try:
            operands, tree = flatten(context, self._inner._evaluate(context, arguments, keywords))
        except Raised as raised:
            error, message = raised.failure.error.__name__, raised.failure.message
            raise CompileError(
                f"with arguments like these the function always raises {error}: {message}",
                "give examples that it accepts",
            ) from None
        # An array made from a list keeps its dtype even when it is empty, since the caller was told one.
        context.untyped.difference_update(operands)
        found: list[Value] = []
        self.result = _pattern(tree, iter(operands), found)
        return tuple(found)


def leaf_recipes(result: Recipe) -> list[Output | Fixed]:
    """For each leaf that a `Flattened` gives: which output of the kernel it is, or its constant value."""
    if isinstance(result, Fixed):
        return list(map(Fixed, result.value))
    assert isinstance(result, Call)
    parts = [part for part in result.parts if isinstance(part, Output | Fixed)]
    assert len(parts) == len(result.parts), "a leaf needs Python to make it"
    return parts


def _pattern(tree: Tree | Static, operands: Iterator[Operand], found: list[Value]) -> Pattern:
    """Adds the values of the leaves to `found`."""
    if isinstance(tree, Static):
        return Fixed(tree.value)
    if tree.kind is not None and tree.kind not in COMPLEX_NUMBERS:
        return Node(tree.kind, tree.keys, tuple(_pattern(child, operands, found) for child in tree.children))
    value = tree.rebuild(operands)
    if isinstance(value, Array):
        found.append(value)
        return ArrayLeaf(value.element.dtype, len(value.shape))
    if tree.kind is None:
        found.append(value)
        return NumberLeaf(type_of(value).dtype.type)
    parts = iter(parts_of(value))
    return Node(python_type(value), tree.keys, tuple(_pattern(part, parts, found) for part in tree.children))
