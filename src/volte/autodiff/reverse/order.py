"""Which accesses to a carried array may follow which on the same element, within one loop.

    for k in range(n):
        for i in range(k + 1, n):
            a[i, j] -= f * a[k, j]          no later write reaches row k, so `a[k, j]` is still there at the end

An access follows another in a later iteration of a loop around both, or later in the same iteration of all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from volte.analysis.accesses import Access, accesses, space_of
from volte.analysis.dependence import defined_within, versions
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Op
from volte.ir.values import INT64, Var

MOST_WRITES = 48
"""Of one array, for the proofs to be tried."""


class Order:
    """The accesses to one carry of a loop. There are none unless the loop updates it in place."""

    def __init__(self, loop: nodes.Loop, position: int, facts: Facts) -> None:
        carry = loop.carries[position]
        family = None if carry.sizes else versions(loop.body, carry, loop.following[position])
        found = [
            access for access in accesses(loop.body.ops, space_of(loop)) if access.array in (family or ())
        ]
        self.writes = [access for access in found if access.writes]
        self.reads = [access for access in found if not access.writes]
        self.is_in_place = family is not None
        self._facts = facts
        self._positions = {access.op: number for number, access in enumerate(found)}
        self._loops = {op.index: op for op in (loop, *loop.body.walk()) if isinstance(op, nodes.Loop)}
        self._locals: dict[Op, frozenset[Var]] = {}

    def is_last(self, access: Access) -> bool:
        """Whether no write to its element follows."""
        return len(self.writes) <= MOST_WRITES and not any(self._may_follow(access, w) for w in self.writes)

    def is_first(self, access: Access) -> bool:
        """Whether no write to its element comes before."""
        return len(self.writes) <= MOST_WRITES and not any(self._may_follow(w, access) for w in self.writes)

    def _may_follow(self, first: Access, second: Access) -> bool:
        for owner, index in self._ways(first, second):
            facts = first.facts(self._facts)
            names = self._renamed(second, owner)
            for var, extent in second.space:
                counter = names.get(var, Index.of(var)).atom
                assert isinstance(counter, Var)
                facts.assume_below(counter, extent.substitute(names))
            if index is not None:
                facts.assume_nonnegative(names[index] - Index.of(index) - 1)
            pairs = zip(first.indices, second.indices, strict=True)
            if not any(facts.differ(mine, theirs.substitute(names)) for mine, theirs in pairs):
                return True
        return False

    def _ways(self, first: Access, second: Access) -> Iterator[tuple[Op, Var | None]]:
        """For each way to come later: the op whose variables then have other values, and the index that is larger."""
        if self._positions[second.op] > self._positions[first.op]:
            yield second.op, None
        for (mine, _), (theirs, _) in zip(first.space, second.space, strict=False):
            if mine is theirs and mine in self._loops:
                yield self._loops[mine], mine

    def _renamed(self, access: Access, owner: Op) -> dict[Var, Index]:
        if owner not in self._locals:
            self._locals[owner] = frozenset().union(*map(defined_within, owner.regions))
        expressions = (*access.indices, *(extent for _, extent in access.space))
        mentioned = {var for var, _ in access.space}.union(*(index.variables for index in expressions))
        local = sorted(mentioned & self._locals[owner], key=lambda var: var.order)
        return {var: Index.of(Var(INT64, var.interval)) for var in local}


def first_writes(ops: Iterable[Op], active: frozenset[Var], facts: Facts) -> Iterator[Op]:
    """The writes that fill new parts of an array without a derivative, as those of a concatenation do."""
    earlier: dict[Var, tuple[Access, ...]] = {}
    for op in ops:
        if not isinstance(op, nodes.Update | nodes.Scatter) or op.result not in active:
            continue
        before = earlier.get(op.array) if op.array in active else ()
        if before is None or len(before) >= MOST_WRITES:
            continue
        write = Access(op, space_of(op), ())
        earlier[op.result] = (*before, write)
        if all(_are_apart(write, other, facts) for other in before):
            yield op


def _are_apart(first: Access, second: Access, outside: Facts) -> bool:
    facts = second.facts(first.facts(outside))
    return any(map(facts.differ, first.indices, second.indices))
