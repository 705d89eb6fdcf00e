"""For transforms that must see through calls, or must not repeat what a program prints."""

from __future__ import annotations

from collections.abc import Sequence

from volte.errors import CompileError, Location
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.programs import calls_in, is_recursive
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.optimise.dead_code import remove_dead_code

_SILENT = "silent"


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


def silenced(region: Region, refusal: str) -> Region:
    """Without its prints. Any other effect is refused, for the reason given."""
    ops = tuple(filter(None, (silenced_op(op, refusal) for op in region.ops)))
    return region if ops == region.ops else Region(region.parameters, ops, region.results)


def silenced_op(op: Op, refusal: str) -> Op | None:
    if not op.has_effect:
        return op
    if isinstance(op, nodes.Print):
        return None
    if isinstance(op, nodes.Foreign):
        cause = f"this draws random numbers or calls C, but {refusal}"
        raise CompileError(cause, "do that first, and pass the results in", op.location)
    if isinstance(op, nodes.Call):
        return op.replace(callee=_silent(op.callee, refusal))
    return op.replace(regions=[silenced(inner, refusal) for inner in op.regions])


def _silent(callee: Subroutine, refusal: str) -> Subroutine:
    if _SILENT not in callee.derived:
        callee.derived[_SILENT] = callee.but(has_effect=False)
        callee.derived[_SILENT].body = silenced(callee.body, refusal)
    found: Subroutine = callee.derived[_SILENT]
    return found
