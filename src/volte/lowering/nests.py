"""Chooses the loops for a parallel op: which axes merge, which is innermost, and which are unrolled.

map %i < %n, %j < %m: %x[%i, %j]                one loop of %n * %m steps
scatter for %i, %j: ... at %j, %i               %j outside, and %i inside
map %i < %n, %c < 3: %x[%i, 2 - %c]             a loop over %i, around three copies of the body
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from volte.analysis.accesses import Access, accesses, has_loops
from volte.analysis.cost import size, usual
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index, product, ravel
from volte.ir.types import Shape, variables_of
from volte.ir.values import Var

SHORT_AXIS = 4
MOST_UNROLLED_OPS = 200
STRIDED = 8
"""The price of an access that moves to another cache line at every step, where a dense one costs 1."""


@dataclass(frozen=True, slots=True)
class Level:
    """One loop, over one axis or over several that follow each other."""

    axes: tuple[int, ...]
    extents: Shape
    unrolled: bool = False

    @property
    def count(self) -> Index:
        return product(self.extents)


def plan_nest(op: nodes.Parallel, extents: Shape, facts: Facts, in_order: bool) -> list[Level]:
    """The levels for a box of the op's points, outermost first. Axes of extent 1 have none.

    `in_order` keeps the order of the points.
    """
    addresses = _addresses(op, facts)
    levels: list[Level] = []
    for axis, ((var, whole), extent) in enumerate(zip(op.space, extents, strict=True)):
        if extent == 1:
            continue
        if levels and _is_contiguous(op, op.body.parameters[levels[-1].axes[-1]], var, whole, addresses):
            levels[-1] = Level((*levels[-1].axes, axis), (*levels[-1].extents, extent))
        else:
            levels.append(Level((axis,), (extent,)))
    if in_order or not levels:
        return levels

    short = [
        level for level in levels if level.count.interval[1] <= SHORT_AXIS and level.count.value is not None
    ]
    long = [level for level in levels if level not in short]
    if long:
        innermost = min(
            reversed(long), key=lambda level: _price(op.body.parameters[level.axes[-1]], addresses)
        )
        levels = [*(level for level in levels if level is not innermost), innermost]
        long = [level for level in levels if level not in short]
    if has_loops(op.body):
        return levels
    # Even as loops they go inside: outside, they would cross memory several times and leave threads idle.
    unrolled = math.prod(level.count.constant for level in short) * size(op.body) <= MOST_UNROLLED_OPS
    return long + [Level(level.axes, level.extents, unrolled) for level in short]


def _addresses(op: nodes.Parallel, facts: Facts) -> list[tuple[Index, int]]:
    """Each address that the op reads or writes, with a weight."""
    found = [(access.address(facts), _weight(access)) for access in accesses(op.body.ops)]
    if isinstance(op, nodes.Map):
        found.append((facts.resolve(ravel(list(map(Index.of, op.body.parameters)), op.extents)), 2))
    elif isinstance(op, nodes.Scatter):
        found.append((Access(op, (), ()).address(facts), 2))
    return found


def _weight(access: Access) -> int:
    return math.prod(usual(extent) for _, extent in access.space)


def _is_contiguous(
    op: nodes.Parallel, outer: Var, inner: Var, extent: Index, addresses: Sequence[tuple[Index, int]]
) -> bool:
    """Whether the body sees the two indices only through `outer * extent + inner`."""
    for address, _ in addresses:
        slow, fast = address.slope(outer), address.slope(inner)
        if slow is None or fast is None or slow != fast * extent:
            return False
    elsewhere = variables_of(op.body.results[:2] if isinstance(op, nodes.Scatter) else op.body.results)
    for part in op.body.walk():
        if not isinstance(part, nodes.Read):
            elsewhere |= variables_of(part.operands).union(
                *(variables_of(region.results) for region in part.regions)
            )
    return elsewhere.isdisjoint((outer, inner))


def _price(var: Var, addresses: Sequence[tuple[Index, int]]) -> int:
    """Of the memory traffic of one step of this variable."""
    total = 0
    for address, weight in addresses:
        steps = [
            abs(coefficient) if len(monomial) == 1 else STRIDED
            for monomial, coefficient in address.terms
            if any(var in atom.variables for atom in monomial)
        ]
        total += weight * min(sum(steps), STRIDED)
    return total


def with_enough_to_share(levels: list[Level]) -> list[Level]:
    """Threads divide the outermost loop, and a batch of a few images would leave most of them idle."""
    if sum(not level.unrolled for level in levels) < 3:
        return levels
    first, second, *rest = levels
    return [Level(first.axes + second.axes, first.extents + second.extents), *rest]
