"""What the scheduler knows at one moment about the variables of one region.

A variable is known, unknown, or (an array) known in part. Knowledge only grows. Every value is defined once:
a second equation for it is *surplus*, and is left to the replay.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from volte.inversion.footprints import Footprint, Knowledge, Space, footprint, whole
from volte.inversion.totality import is_condition
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, shape_of, variables_of
from volte.ir.values import Var

if TYPE_CHECKING:
    from volte.inversion.setting import Setting


def variable(operand: Operand) -> Var | None:
    """The variable that an operand is, if it is nothing more."""
    atom = operand.atom if isinstance(operand, Index) else operand
    return atom if isinstance(atom, Var) else None


class State:
    def __init__(self, region: Region, targets: Sequence[Var], facts: Facts, setting: Setting) -> None:
        self.setting = setting
        self.position = {op: k for k, op in enumerate(region.ops)}
        self.definition = {var: op for op in region.ops for var in op.results}
        self._parameters = {var: k for k, var in enumerate(targets)}
        self.facts = facts.child()
        # The checks that remain do not depend on the unknowns, so they all run before any backward step.
        for op in region.ops:
            if isinstance(op, nodes.Check) and not is_condition(op):
                self.facts.assume(op.condition)
        self.unknown: set[Var] = {*targets, *region.defined.difference(region.parameters)}
        """Those that are known in part too."""
        self.partial: dict[Var, Knowledge] = {}

    def rank(self, var: Var) -> tuple[int, int]:
        """Sorts by source order, which is the same whenever the program is planned."""
        op = self.definition.get(var)
        return (self.position[op], op.results.index(var)) if op else (-1, self._parameters.get(var, 0))

    def knows(self, *operands: Operand) -> bool:
        return self.unknown.isdisjoint(variables_of(operands))

    def knowledge(self, array: Var) -> Knowledge:
        shape = shape_of(array)
        return self.partial.get(array) or Knowledge(shape, (whole(shape),) if array in self.unknown else ())

    def knows_cells(self, array: Var, cells: Footprint) -> bool:
        return array not in self.unknown or (
            array in self.partial and self.partial[array].includes(self.facts, cells)
        )

    def missing(self, op: Op) -> list[Var]:
        """What the op needs and is not known, in the order of definition."""
        unknown = sorted(op.uses & self.unknown, key=lambda var: var.order)
        return [var for var in unknown if var not in self.partial or not self._knows_reads(op, var)]

    def _knows_reads(self, op: Op, array: Var) -> bool:
        return all(
            cells is not None and self.partial[array].includes(self.facts, cells)
            for cells in self._reads(op, array, (), frozenset())
        )

    def _reads(self, op: Op, array: Var, space: Space, local: frozenset[Var]) -> Iterator[Footprint | None]:
        """The cells of each read of the array within the op, or None where they cannot be told."""
        if isinstance(op, nodes.Read):
            mentioned = variables_of((*op.indices, *(extent for _, extent in space)))
            computed = mentioned & local.difference(var for var, _ in space)
            yield None if computed else footprint(self.facts, array, space, op.indices)
        elif array in op.operands or any(array in region.results for region in op.regions):
            yield None
        if isinstance(op, nodes.Parallel):
            space = (*space, *op.space)
        elif isinstance(op, nodes.Loop):
            space = (*space, (op.index, op.count))
        for region in op.regions:
            for inner in region.ops:
                if array in inner.uses:
                    yield from self._reads(inner, array, space, local | region.defined)
