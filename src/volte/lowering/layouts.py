"""Transposes a matrix for the time of a loop nest that walks down its columns again and again.

    for sweep in range(sweeps):             t = x.T.copy()
        for j in range(m):                  for sweep in range(sweeps):
            w[j] = x[:, j] @ r                  for j in range(m):
            r -= w[j] * x[:, j]                     w[j] = t[j] @ r ...

A column takes a cache line and a load for each element. A matrix that the nest writes is copied back after it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from volte.analysis.accesses import Access, accesses, facts_within, guard_facts, taken_whole
from volte.analysis.cost import USUAL_COUNT, usual
from volte.analysis.dependence import versions
from volte.analysis.independence import independence
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, is_array, shape_of
from volte.ir.values import Var
from volte.optimise.simplify import rebuild

LEAST_GAIN = USUAL_COUNT**3 // 2
"""In accesses that become dense: many for each element, since the copy itself walks the columns once."""

Families = dict[Var, set[Var]]
"""For each matrix as it enters a loop, its versions inside."""


def transpose_for_loops(function: Function, exact: bool) -> Function:
    facts = guard_facts(function)
    found = {
        loop: chosen for loop in _outermost(function.body) if (chosen := _to_transpose(loop, facts, exact))
    }
    return rebuild(function, _Transposing(found)) if found else function


def _outermost(region: Region) -> Iterator[nodes.Loop]:
    for op in region.ops:
        if isinstance(op, nodes.Loop):
            yield op
        elif isinstance(op, nodes.Branch):
            yield from (loop for arm in op.regions for loop in _outermost(arm))


def _to_transpose(loop: nodes.Loop, facts: Facts, exact: bool) -> Families:
    matrices = [var for var in loop.uses if is_array(var) and _is_large_matrix(var)]
    found = list(accesses((loop,))) if matrices else []
    if not any(len(access.space) > 2 for access in found):
        return {}
    parallel = {
        var for op in loop.body.walk() if isinstance(op, nodes.Parallel) for var in op.body.parameters
    }
    counters = {op.index for op in (loop, *loop.body.walk()) if isinstance(op, nodes.Loop)}

    def gain(family: set[Var], free: set[Var]) -> int:
        return sum(_gain(access, free, counters) for access in found if access.array in family)

    families = {var: _family(loop, var) for var in sorted(matrices, key=lambda var: var.order)}
    hopeful = {var: family for var, family in families.items() if gain(family, parallel) >= LEAST_GAIN}
    # Only now is it worth proving which loops could run in vectors across the columns.
    parallel.update(_independent(loop, facts, exact) if hopeful else ())
    return {var: family for var, family in hopeful.items() if gain(family, parallel) >= LEAST_GAIN}


def _is_large_matrix(array: Var) -> bool:
    return len(shape_of(array)) == 2 and all(usual(size) >= USUAL_COUNT for size in shape_of(array))


def _family(loop: nodes.Loop, array: Var) -> set[Var]:
    """Empty unless the loop only reads the matrix, or only works on it in place."""
    if array not in taken_whole(loop):
        return {array}
    if array in loop.body.free or loop.initial.count(array) != 1:
        return set()
    position = loop.initial.index(array)
    carry = loop.carries[position]
    return set() if carry.sizes else versions(loop.body, carry, loop.following[position]) or set()


def _gain(access: Access, parallel: set[Var], counters: set[Var]) -> int:
    """How many more of an access's executions could be dense in the transposed matrix."""
    moving = [var for var, extent in access.space if usual(extent) >= USUAL_COUNT]
    row, column = (
        any(
            index.slope(var) in (Index(1), Index(-1))
            for var in moving
            if var in parallel or var is moving[-1]
        )
        for index in access.indices
    )
    if row and not column and counters.isdisjoint(access.indices[1].variables):
        # A column that is fixed, or that data chooses, may be one of a few in a wide matrix.
        return 0
    return (row - column) * math.prod(usual(extent) for _, extent in access.space)


def _independent(op: Op, facts: Facts, exact: bool) -> Iterator[Var]:
    """The indices of the independent loops that make no arrays."""
    is_flat = isinstance(op, nodes.Loop) and not any(isinstance(inner, nodes.Map) for inner in op.body.walk())
    if is_flat and isinstance(op, nodes.Loop) and not isinstance(independence(op, facts, exact), str):
        yield op.index
    for region, within in zip(op.regions, facts_within(op, facts), strict=True):
        yield from (
            var for inner in region.ops if inner.regions for var in _independent(inner, within, exact)
        )


class _Transposing(Rewriter):
    def __init__(self, found: dict[nodes.Loop, Families]) -> None:
        super().__init__()
        self._found = found
        self._turned: set[Var] = set()

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Loop) and op in self._found:
            return self._around(op, self._found[op])
        if not isinstance(op, nodes.Read | nodes.Update | nodes.Scatter) or op.array not in self._turned:
            return super().rewrite(op)
        builder, array, place = self.builder, self.operand(op.array), op.indices[::-1]
        if isinstance(op, nodes.Read):
            return (builder.read(array, self.indices(place)),)
        if isinstance(op, nodes.Update):
            return (builder.update(array, self.indices(place), self.operand(op.value)),)
        body = Region(op.body.parameters, op.body.ops, (op.enabled, op.value, *place))
        return super().rewrite(op.replace(results=[Var(op.result.type)], regions=[body]))

    def _around(self, loop: nodes.Loop, families: Families) -> Sequence[Operand]:
        builder, originals = self.builder, {var: self.operand(var) for var in families}
        builder.note(loop.location, "a matrix whose columns it walks is transposed beforehand")
        for var, matrix in originals.items():
            shape = shape_of(matrix)[::-1]
            self.bound[var] = (
                builder.empty(element_of(var), shape)
                if isinstance(var.definition, nodes.Empty)
                else builder.map(shape, lambda j, i: builder.read(matrix, (i, j)))
            )
        self._turned = set().union(*families.values())
        results = list(super().rewrite(loop) or ())
        self._turned = set()
        self.bound.update(originals)
        for position, first in enumerate(loop.initial):
            if isinstance(first, Var) and first in originals:
                turned, matrix = results[position], originals[first]
                results[position] = builder.scatter(
                    matrix, shape_of(matrix), lambda i, j: ((i, j), builder.read(turned, (j, i))), unique=True
                )
        return results
