"""Python integers that outgrow 64 bits only to be masked, as in `(h * 0x9E3779B1 + k) & 0xFFFFFFFF`.

The low bits of sums, products and left shifts depend only on those of their operands, so these may wrap.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from volte.frontend.context import Context
from volte.frontend.values import Number, Value, is_huge, is_number, number, operand_of, python_type
from volte.ir.index import ZERO, Index
from volte.ir.types import Operand, as_index

_WRAPPING = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.LShift: "left_shift",
    ast.BitXor: "bitwise_xor",
    ast.BitOr: "bitwise_or",
}
LEAST_MASK = 2**16
"""Code with smaller masks and moduli is about indices, whose algebra needs exact operations."""


def may_outgrow(node: ast.expr) -> bool:
    if not (isinstance(node, ast.BinOp) and type(node.op) in _WRAPPING):
        return False
    return isinstance(node.op, ast.Mult | ast.LShift) or may_outgrow(node.left) or may_outgrow(node.right)


def leaves(node: ast.expr) -> list[ast.expr]:
    """The operands of a tree of such operations, in order. The count of a shift is one, since it must be exact."""
    if not (isinstance(node, ast.BinOp) and type(node.op) in _WRAPPING):
        return [node]
    return leaves(node.left) + ([node.right] if isinstance(node.op, ast.LShift) else leaves(node.right))


def folded(
    node: ast.expr, values: Iterator[Value], combine: Callable[[ast.BinOp, Value, Value], Value]
) -> Value:
    if not (isinstance(node, ast.BinOp) and type(node.op) in _WRAPPING):
        return next(values)
    left = folded(node.left, values, combine)
    return combine(
        node, left, next(values) if isinstance(node.op, ast.LShift) else folded(node.right, values, combine)
    )


def masked(context: Context, node: ast.BinOp, values: list[Value], right: Value) -> Value | None:
    """`node.left & right`, or `%` by a power of two, if the left side can be computed by wrapping."""
    if any(not is_number(value) or python_type(value) is not int for value in (*values, right)) or is_huge(
        right
    ):
        return None
    given = as_index(operand_of(right))
    example = context.example(given)
    if example is None or example < LEAST_MASK or not any(isinstance(value, Number) for value in values):
        return None
    if isinstance(node.op, ast.Mod):
        if example.bit_count() != 1 or not context.require_equal(given, Index(example)):
            return None
        given = Index(example - 1)
    elif not context.require(given):
        return None
    builder = context.builder

    def combine(inner: ast.BinOp, left: Operand, right: Operand) -> Operand:
        if isinstance(inner.op, ast.LShift):
            context.check(builder.apply("less_equal", ZERO, right), ValueError, "negative shift count")
        return builder.apply(_WRAPPING[type(inner.op)], left, right)

    operands = (
        Index((value + 2**63) % 2**64 - 2**63) if is_huge(value) else operand_of(value) for value in values
    )
    return number(builder.apply("bitwise_and", folded(node.left, operands, combine), given), weak=True)
