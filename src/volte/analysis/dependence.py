"""Whether the iterations of a loop, or the points of a scatter, keep out of each other's way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from volte.analysis.accesses import Access, Space, accesses, space_of, taken_whole
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index, ravel
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, Shape, is_array, shape_of, variables_of
from volte.ir.values import INT64, Var

MOST_PAIRS = 400
"""Of distinct writes and accesses to compare, per array."""


def defined_within(region: Region) -> frozenset[Var]:
    """The variables of a region and of all those inside it."""
    return region.defined.union(*(inner.defined for op in region.walk() for inner in op.regions))


def dependents(region: Region, sources: Iterable[Var]) -> set[Var]:
    """The sources, and the variables at any depth of the region that may be computed from them."""
    found = set(sources)
    for op in region.walk():
        if not found.isdisjoint(op.uses):
            found.update(op.results, op.carries if isinstance(op, nodes.Loop) else ())
    return found


def versions(region: Region, first: Var, last: Operand) -> set[Var] | None:
    """Every value that an array goes through, if the region turns `first` into `last` by writes in place."""
    found, current = {first}, first
    for op in region.ops:
        if op.uses.isdisjoint(found):
            continue
        if not op.uses.isdisjoint(found - {current}):
            return None
        if current in taken_whole(op):
            inner = _versions_within(op, current)
            if inner is None:
                return None
            current = inner[0]
            found |= {current, *inner[1]}
    return found if current is last and sum(result in found for result in region.results) == 1 else None


def _versions_within(op: Op, array: Var) -> tuple[Var, set[Var]] | None:
    """What the op makes of an array that it writes, and the values on the way."""
    if isinstance(op, nodes.Update | nodes.Scatter) and op.array is array:
        return op.result, set()
    if isinstance(op, nodes.Loop) and op.initial.count(array) == 1 and array not in op.body.free:
        k = op.initial.index(array)
        inner = None if op.carries[k].sizes else versions(op.body, op.carries[k], op.following[k])
        return None if inner is None else (op.results[k], inner)
    if isinstance(op, nodes.Branch):
        for k, result in enumerate(op.results):
            if is_array(result):
                then, otherwise = (versions(arm, array, arm.results[k]) for arm in op.regions)
                if then is not None and otherwise is not None:
                    return result, then | otherwise
    return None


def iterations_are_apart(loop: nodes.Loop, family: set[Var], facts: Facts) -> bool:
    """Whether no iteration touches an element of these versions of an array that another one writes."""
    pairs, local = _pairs(loop, family), defined_within(loop.body)
    if pairs is None or any(
        loop.index not in variables_of(write.indices) and not write.space for write, _ in pairs
    ):
        return False
    return all(_apart_in_loop(loop, write, other, local, facts) for write, other in pairs)


def may_be_skewed(loop: nodes.Loop, inner: nodes.Loop, family: set[Var], skew: int, facts: Facts) -> bool:
    """Whether a nest means the same if each row runs `skew` columns behind the one before, and no further."""
    pairs, local = _pairs(loop, family), defined_within(loop.body)
    for earlier, later in (*(pairs or ()), *(pair[::-1] for pair in pairs or ())):
        both = facts.child()
        before, after = (_instance(access, space_of(loop), local, both) for access in (earlier, later))
        rows_apart = after[loop.index] - before[loop.index]
        both.assume_nonnegative(rows_apart - 1)
        both.assume_nonnegative(before[inner.index] - after[inner.index] - rows_apart * skew)
        if not _differ(_at(earlier, before), _at(later, after), shape_of(earlier.array), both):
            return False
    return pairs is not None


def _pairs(loop: nodes.Loop, family: set[Var]) -> list[tuple[Access, Access]] | None:
    """Each write with each access, or None if they are too many to compare."""
    found = [access for access in accesses(loop.body.ops) if access.array in family]
    distinct = list({(access.indices, access.space, access.writes): access for access in found}.values())
    writes = [access for access in distinct if access.writes]
    return list(itertools.product(writes, distinct)) if len(writes) * len(distinct) <= MOST_PAIRS else None


def _apart_in_loop(
    loop: nodes.Loop, first: Access, second: Access, local: frozenset[Var], facts: Facts
) -> bool:
    inner = local - {loop.index}
    for mine, theirs in zip(first.indices, second.indices, strict=True):
        slope = mine.slope(loop.index)
        if mine == theirs and inner.isdisjoint(mine.variables) and slope is not None and slope.value:
            return True
    return all(_keeps_clear(loop, *pair, local, facts) for pair in ((first, second), (second, first)))


def _keeps_clear(
    loop: nodes.Loop, earlier: Access, later: Access, local: frozenset[Var], facts: Facts
) -> bool:
    """Whether the second access never touches what the first did in an earlier iteration."""
    both = facts.child()
    before, after = (_instance(access, space_of(loop), local, both) for access in (earlier, later))
    both.assume_nonnegative(after[loop.index] - before[loop.index] - 1)
    return _differ(_at(earlier, before), _at(later, after), shape_of(earlier.array), both)


def never_meets(access: Access, place: Shape, outer: Space, local: frozenset[Var], facts: Facts) -> bool:
    """Whether an access inside these loops keeps away from a fixed element."""
    within = facts.child()
    return _differ(
        _at(access, _instance(access, outer, local, within)), place, shape_of(access.array), within
    )


def reads_before_overwrites(loop: nodes.Loop, family: set[Var], facts: Facts) -> bool:
    """Whether iterations meet only where one reads what a later one writes, further down a body without loops.

    Neighbouring iterations may then run in step, as the lanes of a vector do, but not in any order.
    """
    found = [access for access in accesses(loop.body.ops) if access.array in family]
    if len(found) ** 2 > MOST_PAIRS or any(access.space for access in found):
        return False
    local = defined_within(loop.body)
    return all(
        _keeps_clear(loop, earlier, later, local, facts)
        for (first, earlier), (second, later) in itertools.product(enumerate(found), repeat=2)
        if earlier.writes or (later.writes and second < first)
    )


def reads_ahead_of_writes(op: nodes.Scatter, facts: Facts) -> bool:
    """Whether the scatter can work in place in any order: no point reads what another one writes."""
    write = Access(op, (), ())
    local = defined_within(op.body)
    for read in accesses(op.body.ops):
        if read.array is not op.array or (op.unique and read.indices == op.indices):
            continue
        both = facts.child()
        places = [_at(access, _instance(access, op.space, local, both)) for access in (write, read)]
        if not _differ(places[0], places[1], shape_of(op.array), both):
            return False
    return all(op.array not in taken_whole(inner) for inner in op.body.ops)


def _instance(
    access: Access, outer: Iterable[tuple[Var, Index]], local: frozenset[Var], facts: Facts
) -> dict[Var, Index]:
    """New variables for one execution of an access. What is known of them is added to the facts."""
    space = (*outer, *access.space)
    mentioned = frozenset().union(*(index.variables for index in access.indices))
    mentioned = mentioned.union(*(extent.variables | {var} for var, extent in space))
    ordered = sorted(mentioned & local, key=lambda var: var.order)
    renamed = {var: Var(INT64, var.interval) for var in ordered}
    names = {var: Index.of(new) for var, new in renamed.items()}
    for var, extent in space:
        facts.assume_below(renamed[var], extent.substitute(names))
    return names


def _at(access: Access, names: dict[Var, Index]) -> Shape:
    return tuple(index.substitute(names) for index in access.indices)


def _differ(first: Sequence[Index], second: Sequence[Index], shape: Shape, facts: Facts) -> bool:
    pairs = [*zip(first, second, strict=True), (ravel(first, shape), ravel(second, shape))]
    if any(_never_divides(a - b) or facts.differ(a, b) for a, b in pairs):
        return True
    if len(first) < 2:
        return False
    # Where the first indices are equal, that may be what tells the others apart.
    same_row = facts.child()
    same_row.assume_equal(first[0], second[0])
    return any(_never_divides(same_row.resolve(a - b)) or same_row.differ(a, b) for a, b in pairs[1:-1])


def _never_divides(difference: Index) -> bool:
    """`2 * i - 2 * j + 1` is odd, and so not zero."""
    divisor = math.gcd(*(coefficient for _, coefficient in difference.terms))
    return divisor > 1 and difference.constant % divisor != 0
