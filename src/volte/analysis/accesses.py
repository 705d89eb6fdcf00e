"""Finds the reads and writes in a region, each with the loops around it, and what else happens to arrays."""

from __future__ import annotations

import bisect
import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import Operand, Shape, as_var, is_array, shape_of, use, variables_of
from volte.ir.values import Scalar, Var

Space = tuple[tuple[Var, Index], ...]
"""Index variables with their extents, outermost first."""

Users = defaultdict[Var, set[Op | None]]
"""The ops of a region that mention each variable. None stands for the region's own results."""

_taken_by_region: weakref.WeakKeyDictionary[Region, frozenset[Var]] = weakref.WeakKeyDictionary()
"""Passes ask at every level of a nest, and a long chain of `elif` is a deep one."""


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
        if region not in _taken_by_region:
            inner = set(in_memory(region.results)).union(*[taken_whole(part) for part in region.ops])
            _taken_by_region[region] = region.free & inner
        whole |= _taken_by_region[region]
    return whole


class Takings:
    """The positions in a region at which each array is needed whole, and so may be overwritten."""

    def __init__(self, region: Region) -> None:
        self._positions: dict[Var, list[int]] = {}
        for position, arrays in enumerate((*map(taken_whole, region.ops), in_memory(region.results))):
            for array in arrays:
                self._positions.setdefault(array, []).append(position)

    def __contains__(self, array: Var) -> bool:
        return array in self._positions

    def next_after(self, array: Var, position: int) -> float:
        """Infinity if there is none."""
        positions = self._positions.get(array, ())
        following = bisect.bisect_right(positions, position)
        return positions[following] if following < len(positions) else math.inf


def copied_array(op: Op) -> Var | None:
    """The array, if the op is a map that does nothing but copy all of one."""
    read = op.body.ops[0] if isinstance(op, nodes.Map) and len(op.body.ops) == 1 else None
    if not isinstance(op, nodes.Map) or not isinstance(read, nodes.Read):
        return None
    is_whole = read.indices == tuple(map(Index.of, op.body.parameters)) and op.extents == shape_of(read.array)
    return read.array if is_whole and op.body.results == (use(read.result),) else None


def users_in(region: Region) -> Users:
    users = Users(set)
    for op in region.ops:
        for var in op.uses:
            users[var].add(op)
    for var in variables_of(region.results):
        users[var].add(None)
    return users


def guard_facts(function: Function) -> Facts:
    """What the guards at the start of a function establish for all the rest of it."""
    facts = Facts()
    for op in function.body.ops:
        if isinstance(op, nodes.Check) and op.is_guard:
            facts.assume(op.condition)
    return facts


def facts_within(op: Op, outside: Facts) -> list[Facts]:
    """What holds at the start of each of the op's regions."""
    inner = [outside.child() for _ in op.regions]
    for var, extent in space_of(op):
        inner[0].assume_below(var, extent)
    if isinstance(op, nodes.Branch):
        inner[0].assume(op.condition, True)
        inner[1].assume(op.condition, False)
    return inner


def has_loops(region: Region) -> bool:
    return any(isinstance(op, nodes.Parallel | nodes.Loop) for op in region.walk())
