"""Flattens a function's signature: trees of arguments and results become lists of their leaves.

    function f(%r: record of 2)                 function f(%x: f64[%n], %k: i64)
      %x: f64[%n], %k: i64 = unpack %r            ...
      ...                                         yield %y, %z
      yield (pack %y, %z)

Leaves are listed depth first, which is the order of the layout record and so of the kernel's slots. Unused
ones stay. Code generation refuses records.
"""

from __future__ import annotations

from collections.abc import Iterator

from volte.ir import nodes
from volte.ir.nodes import Function, Region
from volte.ir.types import Operand
from volte.ir.values import Var


def flatten_signature(function: Function) -> Function:
    body = function.body
    fields = {op.operands[0]: op.results for op in body.ops if isinstance(op, nodes.Unpack)}

    def parameters(var: Var) -> Iterator[Var]:
        if var not in fields:
            yield var
        for field in fields.get(var, ()):
            yield from parameters(field)

    def results(operand: Operand) -> Iterator[Operand]:
        if isinstance(operand, Var) and isinstance(operand.definition, nodes.Pack):
            for field in operand.definition.operands:
                yield from results(field)
        else:
            yield operand

    flat = Region(
        tuple(leaf for parameter in body.parameters for leaf in parameters(parameter)),
        tuple(op for op in body.ops if not isinstance(op, nodes.Pack | nodes.Unpack)),
        tuple(leaf for result in body.results for leaf in results(result)),
    )
    return Function(function.name, flat)
