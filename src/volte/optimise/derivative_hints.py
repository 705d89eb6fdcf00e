"""Drops what only told derivatives where to look, now that none is left to take."""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild


def simplify_for_running(function: Function) -> Function:
    return rebuild(Function(function.name, remove_dead_code(function.body)), _WithoutHints())


class _WithoutHints(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Apply) and op.name == "with_slope_of":
            return (self.operand(op.operands[0]),)
        return super().rewrite(op)
