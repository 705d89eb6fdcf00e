"""The first simplification once no derivative is left to take, which frees it from keeping slopes."""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild


def simplify_for_running(function: Function) -> Function:
    return rebuild(Function(function.name, remove_dead_code(function.body)), _WithoutHints())


class _WithoutHints(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Apply) and op.name == "with_slope_of":
            return (self.operand(op.operands[0]),)
        if isinstance(op, nodes.Apply) and op.name == "select" and (extreme := _as_extreme(op)):
            return (self.builder.apply(extreme, *self.operands(reversed(op.operands[1:]))),)
        return super().rewrite(op)


def _as_extreme(select: nodes.Apply) -> str | None:
    """`if x > best: best = x` is a running maximum, though its derivative treats a tie differently."""
    condition, new, old = select.operands
    larger, smaller = ("larger", "smaller") if element_of(new).is_float else ("maximum", "minimum")
    compared = applied(condition, "less")
    return larger if compared == (old, new) else smaller if compared == (new, old) else None
