"""Moves the checks of a map that does nothing else into the op that follows it over the same box.

    map %i < %n: check 0 <= %at[%i] < %m            scatter add %a for %i < %n
    scatter add %a for %i < %n: ... at %at[%i]        check 0 <= %at[%i] < %m
                                                      ... at %at[%i]

That saves a pass over the indices. NumPy checks them all before it writes, but an argument may be left partly
written after an error.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from volte.analysis.accesses import accesses
from volte.analysis.dependence import defined_within
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, counter, is_array, shape_of, variables_of
from volte.ir.values import Var
from volte.optimise.simplify import rebuild


def join_checks(function: Function) -> Function:
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    joined = {
        host: op for region in regions for op, host in itertools.pairwise(region.ops) if _can_join(op, host)
    }
    return rebuild(function, _Joining(joined)) if joined else function


def _can_join(checks: Op, host: Op) -> bool:
    if not isinstance(checks, nodes.Map) or checks.results or not isinstance(host, nodes.Parallel):
        return False
    if checks.extents != host.extents or not host.results or checks.has_effect or host.has_effect:
        return False
    # The host may rely on a check only at the point where it is made, so both must read the same elements,
    # and those must tell that point.
    shared = set(filter(is_array, checks.uses))
    places = _places(checks, shared)
    return len(places) == len(shared) and _places(host, shared) <= places and _is_told_by_elements(checks)


def _is_told_by_elements(checks: nodes.Map) -> bool:
    """Whether two points that read the same elements make the same checks."""
    others = (op for op in checks.body.walk() if not isinstance(op, nodes.Read))
    direct = variables_of(
        value
        for op in others
        for values in (op.operands, *(r.results for r in op.regions))
        for value in values
    )
    computed = defined_within(checks.body).difference(checks.body.parameters)
    return direct.isdisjoint(checks.body.parameters) or any(
        computed.isdisjoint(variables_of(read.indices))
        and Facts().injective(read.indices, shape_of(read.array), checks.space)
        for read in accesses(checks.body.ops)
    )


def _places(op: nodes.Parallel, arrays: set[Var]) -> set[tuple[Operand, ...]]:
    """The elements of these arrays that the op reads, with its axes numbered."""
    axes = {var: Index.of(axis) for var, axis in zip(op.body.parameters, _AXES, strict=False)}
    found = (access for access in accesses(op.body.ops) if access.array in arrays)
    return {(access.array, *(index.substitute(axes) for index in access.indices)) for access in found}


_AXES = tuple(counter() for _ in range(64))


class _Joining(Rewriter):
    def __init__(self, joined: dict[Op, Op]) -> None:
        super().__init__()
        self._joined = joined
        self._moved = set(joined.values())

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._moved:
            return None
        if op not in self._joined:
            return super().rewrite(op)
        assert isinstance(op, nodes.Parallel)
        checks, extents = self._joined[op].regions[0], self.indices(op.extents)

        def point(*indices: Index) -> Sequence[Operand]:
            self.inline(checks, indices)
            return self.inline(op.body, indices)

        return self.emit_like(op, extents, point)
