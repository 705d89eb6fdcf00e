"""Inlines calls, for the transforms and back ends that must see through them.

    %y = call square %x                 %y = multiply %x, %x

The ops keep the location of their caller, so errors still name the chain of calls.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.errors import Location
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.nodes import Op, Region
from volte.ir.programs import calls_in, is_recursive
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.optimise.dead_code import remove_dead_code


def inline_calls(region: Region, facts: Facts | None = None) -> Region:
    """Only recursive calls remain, and the parameters keep their identity. The signatures must be grouped."""
    if not any(calls_in(region)):
        return region
    inliner = _Inliner(Builder(facts), None)
    inliner.run(region.ops)
    inlined = inliner.builder.current.close(inliner.operands(region.results))
    return remove_dead_code(Region(region.parameters, inlined.ops, inlined.results))


class _Inliner(Rewriter):
    def __init__(self, builder: Builder, call: nodes.Call | None) -> None:
        super().__init__(builder)
        self._is_inside = call is not None
        self._caller: Location | None = builder.location

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if self._is_inside:
            self.builder.location = op.location.called_from(self._caller) if op.location else self._caller
            if isinstance(op, nodes.Check) and op.is_guard:
                # The caller has proved it.
                self.builder.facts.assume(self.operand(op.condition))
                return ()
        if isinstance(op, nodes.Call) and not is_recursive(op.callee):
            return _Inliner(self.builder, op).inline(op.callee.body, self.operands(op.operands))
        return super().rewrite(op)
