"""The grouped form of signatures: one list of leaves goes into a function, and one comes out.

    function f(%r: record of 2)                 function f(%x: f64[%n], %k: i64)
      %x: f64[%n], %k: i64 = unpack %r            %y, %z = call g %x, %k
      %s = call g (pack %x, (pack %k))            yield %y, %z
      yield %s

The front end nests records as the user nests tuples and objects. Transforms work on the grouped form, so their
rules never see that nesting. Leaves are listed depth first, which is the order of the layout record.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from volte.ir import nodes
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.types import Operand, as_var
from volte.ir.values import Var

GROUPED = "grouped"


def group(region: Region) -> Region:
    """The region and all that it calls, without records. Variables keep their identity."""
    fields = {op.operands[0]: op.results for op in region.ops if isinstance(op, nodes.Unpack)}
    packed = {op.result: op.operands for op in region.ops if isinstance(op, nodes.Pack)}
    contents: dict[Operand, tuple[Operand, ...]] = {**fields, **packed}  # type: ignore[dict-item]

    def leaves(operands: Iterable[Operand]) -> Iterator[Operand]:
        for operand in operands:
            yield from leaves(contents[operand]) if operand in contents else (operand,)

    def variables(nested: Iterable[Var]) -> tuple[Var, ...]:
        return tuple(map(as_var, leaves(nested)))

    def visit(op: Op) -> Op:
        if isinstance(op, nodes.Call):
            return op.replace(list(leaves(op.operands)), variables(op.results), callee=_grouped(op.callee))
        regions = tuple(map(group, op.regions))
        return op if regions == op.regions else op.replace(regions=regions)

    ops = tuple(visit(op) for op in region.ops if not isinstance(op, nodes.Pack | nodes.Unpack))
    if ops == region.ops:
        return region
    return Region(variables(region.parameters), ops, tuple(leaves(region.results)))


def _grouped(callee: Subroutine) -> Subroutine:
    if callee.is_nested and GROUPED not in callee.derived:
        grouped = callee.derived[GROUPED] = callee.but(is_nested=False)
        grouped.body = group(callee.body)
    found: Subroutine = callee.derived.get(GROUPED, callee)
    return found
