"""Where the backward code finds the elements that an op read from arrays which are overwritten afterwards.

    loop %i carrying %a                         %row = map %j: read %b[%k, %j]         after the loop, from its result
      loop %j                                   backwards:
        %x = read %a[%k, %j]                      %x = read %row[%j]

If an element is the same when the op ends, it need not go on a tape. It is read from the whole array where
keeping that costs no more than making it did; or else from a snapshot, which has an axis only for the loops
that its place depends on. A snapshot is an ordinary map, so the region around it may still prefer to save the
whole array. The outermost op that has a route for a read decides.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from volte.analysis.accesses import Access, accesses, space_of, taken_whole
from volte.analysis.dependence import defined_within
from volte.autodiff.replay import Route
from volte.autodiff.reverse.order import Order
from volte.autodiff.reverse.sizes import guess
from volte.autodiff.reverse.tapes import is_counted
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import FOREVER, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, constant, element_of, is_array, shape_of, variables_of
from volte.ir.values import Var

SMALLEST_SHARE = 4
"""An array is kept whole for an op that makes at least one read for this many of its elements."""


class Routes:
    """Those for the top level: none."""

    def find(self, read: Op) -> Route | None:
        return None

    def keeps(self, array: Var) -> bool:
        """Whether some read has been routed to the whole array, so that it is there for all."""
        return False

    def uses(self, op: Op) -> frozenset[Var]:
        """What a replay of the op needs."""
        needed = set(op.uses)
        direct = taken_whole(op)
        for access in accesses((op,)):
            if access.array not in op.uses:
                continue
            if access.writes or (route := self.find(access.op)) is None:
                direct.add(access.array)
            else:
                needed.discard(access.array)
                needed.add(route.array)
        return frozenset(needed | direct)


class RoutesWithin(Routes):
    """Those for a loop or a parallel op, which are worked out when they are asked for."""

    def __init__(
        self, outer: Routes, op: Op, facts: Facts, overwritten: Collection[Var], cheap: Collection[Var] | None
    ) -> None:
        """`cheap` are the arrays that may as well be kept whole. None means all."""
        self._before, self._after = Builder(), Builder()
        self._before.location = self._after.location = op.location
        self.orders: dict[int, Order] = {}
        self._outer, self._op, self._cheap = outer, op, cheap
        self._kept: set[Var] = set()
        self._routes: dict[Op, Route | None] = {}
        self._local = defined_within(op.regions[0])
        self._candidates: dict[Op, tuple[Access, int | None]] = {
            access.op: (access, None)
            for access in accesses(op.regions[0].ops, space_of(op))
            if not access.writes and access.array in overwritten and access.array not in self._local
        }
        self._endless = {index for inner in (op, *op.regions[0].walk()) if (index := _endless_index(inner))}
        if isinstance(op, nodes.Loop):
            self.orders = {k: Order(op, k, facts) for k, carry in enumerate(op.carries) if is_array(carry)}
        for k, order in self.orders.items():
            self._candidates.update((access.op, (access, k)) for access in order.reads)

    def find(self, read: Op) -> Route | None:
        if read not in self._routes:
            self._routes[read] = self._outer.find(read) or self._own(read)
        return self._routes[read]

    def keeps(self, array: Var) -> bool:
        return array in self._kept or self._outer.keeps(array)

    def around(self, ops: Sequence[Op]) -> Sequence[Op]:
        """What takes the op's place, with the snapshots that have been asked for."""
        return (*self._before.current.ops, *ops, *self._after.current.ops)

    def _own(self, read: Op) -> Route | None:
        if read not in self._candidates:
            return None
        access, position = self._candidates[read]
        array, builder = access.array, self._before
        if position is not None:
            if not self.orders[position].is_last(access):
                return None
            array, builder = self._op.results[position], self._after
        if self._cheap is not None and array not in self._cheap and not self._outer.keeps(array):
            if (route := self._snapshot(builder, access, array)) is not None:
                return route
            if not _covers(access):
                return None
        self._kept.add(array)
        return Route(array, access.indices)

    def _snapshot(self, builder: Builder, access: Access, array: Var) -> Route | None:
        space = dict(access.space)
        ops, axes = self._ingredients(variables_of(access.indices), space.keys())
        extents = [maximum(space[var], 0) for var in axes]
        if (
            ops is None
            or not self._local.isdisjoint(variables_of(extents))
            or not self._endless.isdisjoint(axes)
        ):
            return None

        def element(*point: Index) -> Operand:
            cautious = _Cautious(builder)
            cautious.bind(axes, point)
            cautious.run(ops)
            return cautious.read(array, cautious.indices(access.indices))

        key = ("snapshot", array, access.indices)
        if builder.recall(key) is None:
            builder.remember(key, builder.map(extents, element))
        return Route(builder.recall(key), tuple(map(Index.of, axes)))

    def _ingredients(
        self, place: frozenset[Var], space: Collection[Var]
    ) -> tuple[list[Op] | None, list[Var]]:
        """The scalar ops that give a place, if nothing else is needed, and the indices that they depend on."""
        found: set[Var] = set()
        pending = list(place & self._local)
        while pending:
            if (var := pending.pop()) in found:
                continue
            found.add(var)
            if var in space:
                continue
            if not isinstance(var.definition, nodes.Apply | nodes.Read):
                return None, []
            pending += var.definition.uses & self._local
        ordered = sorted(found.difference(space), key=lambda var: var.order)
        return [var.definition for var in ordered if var.definition], [var for var in space if var in found]


def _endless_index(op: Op) -> Var | None:
    """The index of a loop whose count does not say how far it gets."""
    return op.index if isinstance(op, nodes.Loop) and not is_counted(op) else None


def _covers(access: Access) -> bool:
    shape = shape_of(access.array)
    long = variables_of(shape)
    reads = math.prod(1 if extent == FOREVER else guess(extent, long) for _, extent in access.space)
    return SMALLEST_SHARE * reads >= math.prod(guess(size, long) for size in shape)


class _Cautious(Rewriter):
    """Takes reads away from the checks and branches that kept them in bounds."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Read):
            return (self.read(op.array, self.indices(op.indices)),)
        return super().rewrite(op)

    def read(self, array: Var, indices: Sequence[Index]) -> Operand:
        builder, conditions = self.builder, []
        for index, size in zip(indices, shape_of(array), strict=True):
            conditions += [builder.apply("less_equal", ZERO, index), builder.apply("less", index, size)]
        zero = constant(0, element_of(array))
        return builder.branch(
            builder.all(conditions), lambda: (builder.read(array, indices),), lambda: (zero,)
        )[0]
