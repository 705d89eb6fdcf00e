"""Finds the maps, scatters and reductions over one box that can share a loop, each point of one after that of the last.

    %r = map %i < %n: f(%u[%i])                   loop %i < %n
    %v = scatter %u for %i < %n: %r[%i] at %i       %x = f(%u[%i])
    %s = reduce maximum for %i < %n: %r[%i]         %u[%i] = %x, and %s = maximum(%s, %x)

That is so when no member touches an element that another one writes, except at the same point. A group runs
where its last member stood. An array that only the group reads is then never made.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from volte.analysis.accesses import Users, accesses, has_loops, taken_whole, users_in
from volte.analysis.cost import size
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.types import Shape, element_of, is_array, shape_of, variables_of
from volte.ir.values import FLOAT32, Var

MOST_OPS = 150
MOST_MEMBERS = 8


class _Place(NamedTuple):
    array: Var
    indices: Shape
    writes: bool
    is_certain: bool
    """Whether it is touched at every point."""


@dataclass
class Lockstep:
    members: list[nodes.Parallel] = field(default_factory=list)
    roots: dict[Var, Var] = field(default_factory=dict)
    """For each version of an array that the group writes: the first one."""
    early: dict[tuple[Var, Shape], None] = field(default_factory=dict)
    """Elements that a member wants as they were before another wrote them, in the indices of the first member."""

    @property
    def results(self) -> set[Var]:
        return {result for member in self.members for result in member.results}

    def places(self, op: nodes.Parallel) -> list[_Place]:
        """The op's accesses, in the indices of the first member."""
        first = (self.members or [op])[0]
        point = dict(zip(op.body.parameters, map(Index.of, first.body.parameters), strict=True))
        found = [_Place(a.array, a.indices, a.writes, not a.conditions) for a in accesses((op,))]
        if isinstance(op, nodes.Map):
            found += [_Place(result, op.point, True, True) for result in op.results]
        return [place._replace(indices=tuple(i.substitute(point) for i in place.indices)) for place in found]

    def admit(self, op: nodes.Parallel, users: Users) -> bool:
        members = [*self.members, op]
        if op.extents != members[0].extents or len(members) > MOST_MEMBERS:
            return False
        if sum(size(member.body) for member in members) > MOST_OPS:
            return False
        used = frozenset().union(*(member.uses for member in self.members), self.results)
        if self.members and (
            not any(map(is_array, op.uses & used)) or not all(map(is_array, op.uses & self.results))
        ):
            return False
        roots, early = dict(self.roots), dict(self.early)
        overwritten = {member.array for member in self.members if isinstance(member, nodes.Scatter)}
        if isinstance(op, nodes.Scatter):
            # Only the last version of an array is left when the loop ends.
            if op.array in overwritten or (op.array in self.results and users[op.array] - set(members)):
                return False
            roots[op.result] = roots.setdefault(op.array, op.array)
        elif isinstance(op, nodes.Map):
            roots.update({result: result for result in op.results})
        before = [place for member in self.members for place in self.places(member)]
        for array, indices, writes, is_certain in self.places(op):
            for other, theirs, other_writes, _ in before:
                if roots.get(array, array) is not roots.get(other, other) or not (writes or other_writes):
                    continue
                if indices != theirs and not _never_meet(indices, theirs):
                    return False
            if array in overwritten:
                is_direct = op.body.defined.isdisjoint(variables_of(indices))
                is_inside = shape_of(array) == op.extents and indices == tuple(
                    map(Index.of, members[0].body.parameters)
                )
                is_inside |= any(place[:2] == (array, indices) and place.is_certain for place in before)
                if roots[array] is not array or not (is_certain or is_inside) or not is_direct:
                    return False
                early[array, indices] = None
        self.members, self.roots, self.early = members, roots, early
        return True


def _never_meet(first: Shape, second: Shape) -> bool:
    """As the real and imaginary parts of an array do not."""
    return any(
        a.value is not None and b.value is not None and a != b for a, b in zip(first, second, strict=True)
    )


def find_locksteps(region: Region, busy: Collection[Op], exact: bool) -> list[Lockstep]:
    """Those of this region, and of the loops and branches in it, that leave the `busy` ops alone."""
    found: list[Lockstep] = []
    group, users = Lockstep(), users_in(region)
    for op in region.ops:
        if isinstance(op, nodes.Parallel) and op not in busy and _may_join(op, exact):
            if not group.admit(op, users):
                found.append(group)
                group = Lockstep()
                group.admit(op, users)
            continue
        if not isinstance(op, nodes.Parallel):
            found += [inner for part in op.regions for inner in find_locksteps(part, busy, exact)]
        # A stage of a pipeline runs later than it stands, and so may not be passed either.
        touched = taken_whole(op) | (op.uses if op in busy else set())
        if not op.uses.isdisjoint(group.results) or any(
            not touched.isdisjoint(member.uses) for member in group.members
        ):
            found.append(group)
            group = Lockstep()
    return [group for group in (*found, group) if len(group.members) > 1]


def _may_join(op: nodes.Parallel, exact: bool) -> bool:
    if op.can_fail or has_loops(op.body) or not op.extents:
        return False
    if isinstance(op, nodes.Reduce):
        # Long float32 sums have a loop of their own shape.
        return not exact and ("add", FLOAT32) not in zip(
            op.operators, map(element_of, op.results), strict=True
        )
    computed = op.body.defined.difference(op.body.parameters)
    return not isinstance(op, nodes.Scatter) or (op.unique and computed.isdisjoint(variables_of(op.indices)))
