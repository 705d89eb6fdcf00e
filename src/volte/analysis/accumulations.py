"""Finds the updates that only combine an element with something else, as `a[i] += x` does."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from volte.analysis.reductions import ACCUMULATING
from volte.ir import nodes
from volte.ir.nodes import Region
from volte.ir.table import REDUCTIONS
from volte.ir.types import Operand, variable_of
from volte.ir.values import Var


@dataclass(frozen=True, slots=True)
class Accumulation:
    read: nodes.Read
    combine: nodes.Apply
    operator: str

    @property
    def term(self) -> tuple[str | None, tuple[Operand, ...]]:
        """What is combined with the element: an operation (or None for the operand itself) and its operands."""
        others = tuple(
            operand for operand in self.combine.operands if self.read.result not in operand.variables
        )
        return {"fma": "multiply", "subtract": "negative"}.get(self.combine.name), others


def accumulations(region: Region) -> dict[nodes.Update, Accumulation]:
    """Those among the region's own ops in which neither the old element nor the new one is seen by anything else."""
    uses = Counter(var for op in region.ops for var in op.uses)
    uses.update(var for result in region.results for var in result.variables)
    found = {}
    for op in region.ops:
        combine = _only_use(op.value, uses, region) if isinstance(op, nodes.Update) else None
        if not isinstance(op, nodes.Update) or not isinstance(combine, nodes.Apply):
            continue
        operator, positions = ACCUMULATING.get(combine.name, ("", ()))
        for position in positions if operator in REDUCTIONS else ():
            read = _only_use(combine.operands[position], uses, region)
            if not isinstance(read, nodes.Read) or read.array is not op.array or read.indices != op.indices:
                continue
            mentions = [
                operand for operand in (*combine.operands, *op.indices) if read.result in operand.variables
            ]
            if len(mentions) == 1 and not any(combine.result in index.variables for index in op.indices):
                found[op] = Accumulation(read, combine, operator)
    return found


def _only_use(operand: Operand, uses: Counter[Var], region: Region) -> nodes.Op | None:
    var = variable_of(operand)
    return var.definition if var and uses[var] == 1 and var in region.defined else None
