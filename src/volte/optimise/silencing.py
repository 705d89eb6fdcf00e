"""Drops the prints of code that a transform runs again, so that each is seen once.

    print %x                            %y = call (f without its prints) %x
    %y = call f %x

Other effects cannot be left out or repeated, and are refused.
"""

from __future__ import annotations

from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.nodes import Op, Region, Subroutine

_SILENT = "silent"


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
