"""Finds the reads and writes in a region, each with the loops around it, and what else happens to arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import Operand, Shape, as_var, is_array, shape_of
from volte.ir.values import Scalar, Var

Space = tuple[tuple[Var, Index], ...]
"""Index variables with their extents, outermost first."""


@dataclass(frozen=True, slots=True)
class Access:
    op: nodes.Read | nodes.Update | nodes.Scatter
    space: Space
    """The loops between the region and the access."""
    conditions: tuple[tuple[Operand, bool], ...]
    """The branches between them."""

    @property
    def array(self) -> Var:
        return self.op.array

    @property
    def indices(self) -> Shape:
        return self.op.indices

    @property
    def writes(self) -> bool:
        return not isinstance(self.op, nodes.Read)

    def address(self, facts: Facts) -> Index:
        return facts.address(self.indices, shape_of(self.array))

    def facts(self, outside: Facts) -> Facts:
        """What holds wherever the access is made."""
        facts = outside.child()
        for var, extent in self.space:
            facts.assume_below(var, extent)
        for condition, truth in self.conditions:
            facts.assume(condition, truth)
        return facts


def space_of(op: Op) -> Space:
    if isinstance(op, nodes.Parallel):
        return op.space
    return ((op.index, op.count),) if isinstance(op, nodes.Loop) else ()


def accesses(
    ops: Iterable[Op], space: Space = (), conditions: tuple[tuple[Operand, bool], ...] = ()
) -> Iterator[Access]:
    for op in ops:
        inner = space + space_of(op)
        for side, region in enumerate(op.regions):
            taken = ((op.condition, side == 0),) if isinstance(op, nodes.Branch) else ()
            yield from accesses(region.ops, inner, conditions + taken)
        if isinstance(op, nodes.Read | nodes.Update | nodes.Scatter):
            yield Access(op, inner, conditions)


def in_memory(operands: Iterable[Operand]) -> list[Var]:
    """The arrays and stacks among the operands."""
    return [as_var(operand) for operand in operands if not isinstance(operand.type, Scalar)]


def taken_whole(op: Op) -> set[Var]:
    """The arrays from outside the op of which it needs more than single elements."""
    whole = set() if isinstance(op, nodes.Read) else set(filter(is_array, in_memory(op.operands)))
    for region in op.regions:
        inner = set(in_memory(region.results)).union(*map(taken_whole, region.ops))
        whole |= inner & region.free
    return whole


def guard_facts(function: Function) -> Facts:
    """What the guards at the start of a function establish for all the rest of it."""
    facts = Facts()
    for op in function.body.ops:
        if isinstance(op, nodes.Check) and op.is_guard:
            facts.assume(op.condition)
    return facts


def has_loops(region: Region) -> bool:
    return any(isinstance(op, nodes.Parallel | nodes.Loop) for op in region.walk())
