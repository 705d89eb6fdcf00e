"""Whether a loop only accumulates into a scalar carry, and by which operator."""

from __future__ import annotations

from volte.ir import nodes
from volte.ir.index import Compound, Index
from volte.ir.nodes import Op, Region
from volte.ir.table import REDUCTIONS
from volte.ir.types import Operand
from volte.ir.values import Var

ACCUMULATING = {
    **{name: (name, (0, 1)) for name in REDUCTIONS},
    "subtract": ("add", (0,)),
    "fma": ("add", (2,)),
    # These two ignore a NaN that comes second, but keep one that comes first.
    "smaller": ("smaller", (0,)),
    "larger": ("larger", (0,)),
}
"""Per operation: the operator that it amounts to, and where the running total may stand."""

REGROUPED = ("add", "multiply")
"""The operators whose float results depend on the order."""


class _Observed(Exception):
    """Something other than the accumulation depends on the running total."""


def reduction_operator(loop: nodes.Loop, position: int) -> str | None:
    totals = _Totals()
    try:
        totals.loop(loop, position)
    except _Observed:
        return None
    return next(iter(totals.operators)) if len(totals.operators) == 1 else None


class _Totals:
    def __init__(self) -> None:
        self._totals: set[Var] = set()
        self.operators: set[str] = set()

    def loop(self, loop: nodes.Loop, position: int) -> None:
        self._totals.add(loop.carries[position])
        if self._region(loop.body) != [position + 1]:
            raise _Observed

    def _region(self, region: Region) -> list[int]:
        """The positions of the results that are running totals."""
        for op in region.ops:
            if not self._totals.isdisjoint(op.uses):
                self._totals.update(self._op(op))
        return self._positions(region.results)

    def _op(self, op: Op) -> list[Var]:
        positions = self._positions(op.operands)
        if isinstance(op, nodes.Apply):
            operator, allowed = ACCUMULATING.get(op.name, ("", ()))
            if len(positions) == 1 and positions[0] in allowed:
                self.operators.add(operator)
                return [op.result]
            if op.name == "select" and positions == [1, 2]:
                return [op.result]
        elif isinstance(op, nodes.Branch) and not positions:
            then, otherwise = map(self._region, op.regions)
            if then == otherwise:
                return [op.results[k] for k in then]
        elif isinstance(op, nodes.Loop) and len(positions) == 1:
            carry = positions[0] - 1
            if carry >= 0 and self._totals.isdisjoint(op.body.free):
                self.loop(op, carry)
                return [op.results[carry]]
        raise _Observed

    def _positions(self, operands: tuple[Operand, ...]) -> list[int]:
        return [k for k, operand in enumerate(operands) if self._is_total(operand)]

    def _is_total(self, operand: Operand) -> bool:
        found = operand.variables & self._totals
        if not found or not isinstance(operand, Index):
            return bool(found)
        if len(found) == 1 and operand.slope(*found) == 1:
            self.operators.update(["add"] if operand.atom is None else [])
            return True
        atom = operand.atom
        if not isinstance(atom, Compound) or atom.kind == "floor_divide":
            raise _Observed
        if len(self._positions((atom.left, atom.right))) != 1:
            raise _Observed
        self.operators.add(atom.kind)
        return True
