"""Which values of a region differ between the lanes of a batch."""

from __future__ import annotations

from collections.abc import Iterable

from volte.ir import nodes
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, StackType, is_array, shape_of, variables_of
from volte.ir.values import Var


class Variance:
    """Looks inside the loops and branches that all lanes go through in step. Any other op varies as a whole."""

    def __init__(self, region: Region, has_lanes: bool) -> None:
        """The region's parameters vary. `has_lanes` says that the batch is not empty."""
        self._variables: set[Var] = set(region.parameters)
        self.ops: set[Op] = set()
        """Those that each lane must run for itself."""
        self.in_step: set[Op] = set()
        """Among those, the loops and branches over arrays in which all lanes go the same way."""
        self._survey(region, has_lanes)

    def varies(self, *operands: Operand) -> bool:
        return not self._variables.isdisjoint(variables_of(operands))

    def _goes_one_way(self, op: Op) -> bool:
        if not isinstance(op, nodes.Loop | nodes.Branch) or not any(map(is_array, op.results)):
            return False
        deciding = (op.count, op.proceed) if isinstance(op, nodes.Loop) else (op.condition,)
        return not self.varies(*deciding)

    def has_fixed_shape(self, value: Operand) -> bool:
        return not self.varies(*shape_of(value))

    def _mark(self, variables: Iterable[Var]) -> None:
        for var in variables:
            self._variables.update((var, *var.sizes))

    def _survey(self, region: Region, has_lanes: bool) -> None:
        is_pinned = False
        for op in region.ops:
            # A stack is used up by its one use, so no two lanes can share one.
            has_stack = any(isinstance(value.type, StackType) for value in (*op.operands, *op.results))
            is_movable = not is_pinned or is_harmless(op)
            if op.has_effect or has_stack or not is_movable:
                self._mark(op.results)
                self.in_step.discard(op)
            elif self._variables.isdisjoint(op.uses):
                continue
            else:
                self._spread(op, has_lanes)
            self.ops.add(op)
            # What follows a check may rely on it, even if nothing else ties it to the lanes.
            is_pinned |= op.has_effect or (establishes_facts(op) and not has_lanes)

    def _spread(self, op: Op, has_lanes: bool) -> None:
        before = -1
        while self._goes_one_way(op) and len(self._variables) > before:
            before = len(self._variables)
            for region in op.regions:
                self._survey(region, has_lanes)
            if isinstance(op, nodes.Loop):
                for carry, result, *values in zip(
                    op.carries, op.results, op.initial, op.following, strict=True
                ):
                    self._mark((carry, result) if self.varies(*values) else ())
            else:
                for result, *values in zip(op.results, *(arm.results for arm in op.regions), strict=True):
                    self._mark((result,) if self.varies(*values) else ())
        if self._goes_one_way(op):
            self.in_step.add(op)
        else:
            self.in_step.discard(op)
            self._mark(op.results)


def is_harmless(op: Op) -> bool:
    """Whether the op may run anywhere, whatever checks stood before it."""
    return isinstance(op, nodes.Apply | nodes.Table | nodes.Threads)


def establishes_facts(op: Op) -> bool:
    """Whether later ops may have been proved safe by the op's not having failed."""
    return isinstance(op, nodes.Check | nodes.Branch) and op.can_fail
