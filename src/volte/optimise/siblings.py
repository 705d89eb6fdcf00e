"""Merges maps, or reductions, that run over the same box and have an array in common, so that they share a loop.

    %a = map %i < %n: f(read %x[%i])            %a, %b = map %i < %n
    %b = map %i < %n: g(read %x[%i], %a[%i])      yield f(%v), g(%v, f(%v))

A group runs where its last member stood, so it closes as soon as anything else needs one of its results or
may overwrite what it reads. Merged maps are one stage of a pipeline, and reach a GPU as one kernel; `lockstep.py`
later joins what is left, across kinds of op.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.accesses import accesses, has_loops, taken_whole
from volte.analysis.cost import size
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, is_array
from volte.ir.values import Var
from volte.optimise.simplify import rebuild

MOST_OPS = 150
MOST_RESULTS = 8
"""More streams of stores, or more accumulators, than this gain nothing."""
MOST_OPEN_GROUPS = 16

Group = list[nodes.Map | nodes.Reduce]


def merge_siblings(function: Function) -> Function:
    groups: dict[Op, Group] = {
        op: group for group in _groups(function.body) if len(group) > 1 for op in group
    }
    return rebuild(function, _Merging(groups)) if groups else function


def _groups(region: Region) -> list[Group]:
    found: list[Group] = []
    still_open: list[Group] = []
    for op in region.ops:
        for inner in op.regions:
            found += _groups(inner)
        mergeable = isinstance(op, nodes.Map | nodes.Reduce) and not has_loops(op.body) and not op.can_fail
        suited = [group for group in still_open if mergeable and _suits(group, op)]
        joined = suited.pop() if suited else None
        # An op that suits two groups ties them together.
        if joined and suited and _is_small([*suited[-1], *joined, op]):
            joined[:0] = suited[-1]
            suited[-1].clear()
        taken = taken_whole(op)
        still_open = [
            group for group in still_open if group is joined or (group and not _closes(group, op, taken))
        ]
        if isinstance(op, nodes.Map | nodes.Reduce) and mergeable:
            if joined is None:
                found.append(joined := [])
                still_open = [*still_open, joined][-MOST_OPEN_GROUPS:]
            joined.append(op)
    return found


def _results(group: Group) -> set[Var]:
    return {result for member in group for result in member.results}


def _closes(group: Group, op: Op, taken: set[Var]) -> bool:
    return not op.uses.isdisjoint(_results(group)) or any(
        not taken.isdisjoint(member.uses) for member in group
    )


def _is_small(ops: Sequence[Op]) -> bool:
    return (
        sum(len(op.results) for op in ops) <= MOST_RESULTS
        and sum(size(op.regions[0]) for op in ops) <= MOST_OPS
    )


def _suits(group: Group, op: Op) -> bool:
    if type(op) is not type(group[0]) or not isinstance(op, nodes.Parallel) or op.extents != group[0].extents:
        return False
    results = _results(group)
    if not _is_small([*group, op]):
        return False
    arrays = set(filter(is_array, op.uses))
    if arrays.isdisjoint(results.union(*(member.uses for member in group))):
        return False
    if isinstance(op, nodes.Reduce):
        return op.uses.isdisjoint(results)
    in_step = all(access.indices == op.point for access in accesses(op.body.ops) if access.array in results)
    return in_step and taken_whole(op).isdisjoint(results)


class _Merging(Rewriter):
    def __init__(self, groups: dict[Op, Group]) -> None:
        super().__init__()
        self._groups = groups
        self._current: dict[Var, Operand] = {}
        """The element at hand of each array that the group is making."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Read) and op.array in self._current:
            return (self._current[op.array],)
        group = self._groups.get(op)
        if group is None:
            return super().rewrite(op)
        if op is not group[-1]:
            return None
        builder, extents = self.builder, self.indices(group[0].extents)
        results = [result for member in group for result in member.results]

        def element(*point: Index) -> list[Operand]:
            for member in group:
                self._current.update(zip(member.results, self.inline(member.body, point), strict=True))
            return [self._current.pop(result) for result in results]

        body = builder.parallel_body(extents, element)
        operators = [
            operator for member in group if isinstance(member, nodes.Reduce) for operator in member.operators
        ]
        is_map = isinstance(op, nodes.Map)
        self.bind(
            results,
            builder.emit_map(extents, body) if is_map else builder.emit_reduce(operators, extents, body),
        )
        return None
