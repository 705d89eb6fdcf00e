"""Makes the derivative of a minimum or a maximum that of its winner, so that no loser is visited.

    %y = reduce minimum for %j < %k             %m = reduce minimum for %j < %k: read %d[%j]
      yield (read %d[%j])                       %w = the first %j at which %d[%j] is %m
                                                %y = with_slope_of %m, (the body of %d's map, at %w)

The maps that exist only to be searched are computed again at the winner, and so get no adjoints at all. A
reduction along an axis is left alone where that would save no inner loop: selects in vectors beat a scatter.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from volte.analysis.accesses import has_loops
from volte.analysis.cost import size
from volte.autodiff.activity import overwritten_arrays
from volte.autodiff.custom import with_slope_of
from volte.autodiff.nests import EXTREMES
from volte.autodiff.partials import wins
from volte.autodiff.replay import Replay, is_repeatable
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index, product, ravel, unravel
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_index, as_indices, constant, element_of, shape_of, variables_of
from volte.ir.values import Var
from volte.optimise.simplify import rebuild

MOST_COPIED_OPS = 200


def follow_winners(region: Region, facts: Facts, active: frozenset[Var]) -> Region:
    if not any(_is_contest(op, active) for op in region.walk()):
        return region
    return rebuild(Function("", region), _Winners(Builder(facts), region, active)).body


def _is_contest(op: Op, active: frozenset[Var]) -> bool:
    if isinstance(op, nodes.Reduce):
        is_extreme = len(op.operators) == 1 and op.operators[0] in EXTREMES
    else:
        is_extreme = isinstance(op, nodes.Scatter) and op.operator in EXTREMES
    return is_extreme and op.result in active and not op.has_effect


class _Winners(Rewriter):
    def __init__(self, builder: Builder, region: Region, active: frozenset[Var]) -> None:
        super().__init__(builder)
        self._active = active
        self._hosts: list[Op] = []
        self._private = set(_private_maps(region, active, overwritten_arrays(region)))

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if _is_contest(op, self._active):
            if isinstance(op, nodes.Reduce) and self._is_worth_it(op):
                return (self._reduce(op),)
            # This takes a pass over the destination, which a small scatter in a loop must not.
            if isinstance(op, nodes.Scatter) and all(isinstance(host, nodes.Branch) for host in self._hosts):
                return (self._scatter(op),)
        self._hosts.append(op)
        results = super().rewrite(op)
        self._hosts.pop()
        return results

    def _is_worth_it(self, op: nodes.Reduce) -> bool:
        return not any(isinstance(host, nodes.Parallel) for host in self._hosts) or self._hides_loops(op.body)

    def _hides_loops(self, body: Region) -> bool:
        sources = (var.definition for var in body.free if var.definition in self._private)
        return has_loops(body) or any(self._hides_loops(op.regions[0]) for op in sources if op)

    def _stable(self, op: nodes.Parallel, extents: Shape) -> Callable[[Shape], Sequence[Operand]]:
        """The body's results at a point, with the same bits each time, and its checks made the first time."""
        builder = self.builder
        if not all(map(is_repeatable, op.body.ops)) or any(part.can_fail for part in op.body.ops):
            arrays = builder.emit_map(
                extents, builder.parallel_body(extents, lambda *at: self.inline(op.body, at))
            )
            return lambda point: [builder.read(array, point) for array in arrays]
        return lambda point: self.inline(op.body, point)

    def _reduce(self, op: nodes.Reduce) -> Operand:
        builder, extents = self.builder, self.indices(op.extents)
        results, count = self._stable(op, extents), product(extents)
        extreme = builder.reduce(op.operators[0], extents, lambda *at: results(at)[0])

        def number(*at: Index) -> Operand:
            return builder.select(wins(builder, results(at)[0], extreme), ravel(at, extents), count)

        winner = as_index(builder.reduce("minimum", extents, number))
        zero = constant(0, element_of(extreme))
        return with_slope_of(builder, extreme, self._at_winner(op, op.body.results[0], winner, lambda: zero))

    def _scatter(self, op: nodes.Scatter) -> Operand:
        builder, extents, old = self.builder, self.indices(op.extents), self.operand(op.array)
        results, count = self._stable(op, extents), product(extents)
        body = builder.parallel_body(extents, lambda *at: results(at))
        extremes = builder.emit_scatter(old, extents, body, op.operator, op.unique)

        def claim(*at: Index) -> Sequence[Operand]:
            enabled, value, *place = results(at)
            (won,) = builder.branch(
                enabled,
                lambda: (wins(builder, value, builder.read(extremes, as_indices(place))),),
                lambda: (enabled,),
            )
            return won, ravel(at, extents), *place

        nobody = builder.full(shape_of(old), count)
        winners = builder.emit_scatter(nobody, extents, builder.parallel_body(extents, claim), "minimum")

        def model(*at: Index) -> Operand:
            winner = as_index(builder.read(winners, at))
            return self._at_winner(op, op.value, winner, lambda: builder.read(old, at))

        return with_slope_of(builder, extremes, builder.map(shape_of(old), model))

    def _at_winner(
        self, op: nodes.Parallel, value: Operand, winner: Index, otherwise: Callable[[], Operand]
    ) -> Operand:
        builder, extents = self.builder, self.indices(op.extents)
        hosts = (host for host in self._hosts if isinstance(host, nodes.Parallel))
        axes = [self.operand(Index.of(var)) for host in hosts for var in host.body.parameters]
        inliner = _Inliner(self, self._private, variables_of((winner, *axes)))
        exists = builder.all(
            [builder.apply("less_equal", ZERO, winner), builder.apply("less", winner, product(extents))]
        )
        body = Region(op.body.parameters, op.body.ops, (value,))
        return builder.branch(
            exists, lambda: inliner.inline(body, unravel(winner, extents)), lambda: (otherwise(),)
        )[0]


class _Inliner(Replay):
    """Computes the elements of private maps where they are read, if each is for one point of the search alone."""

    def __init__(self, outer: Rewriter, private: set[Op], axes: frozenset[Var]) -> None:
        super().__init__(outer.builder)
        self.bound = outer.bound
        self._private, self._axes, self._room = private, axes, MOST_COPIED_OPS

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        source = op.array.definition if isinstance(op, nodes.Read) else None
        if isinstance(op, nodes.Read) and isinstance(source, nodes.Map) and source in self._private:
            point = self.indices(op.indices)
            if self._axes <= variables_of(point) and size(source.body) <= self._room:
                self._room -= size(source.body)
                return self.inline(source.body, point)
        return super().rewrite(op)


def _private_maps(region: Region, active: frozenset[Var], overwritten: frozenset[Var]) -> Iterator[Op]:
    """Those whose adjoint comes from one op only, and whose elements can still be computed when that op runs."""
    users = Counter(var for op in region.ops if not active.isdisjoint(op.results) for var in op.uses)
    users.update(variables_of(region.results))
    for op in region.ops:
        is_plain = isinstance(op, nodes.Map) and len(op.results) == 1 and not op.has_effect
        if is_plain and op.result in active and users[op.result] == 1 and overwritten.isdisjoint(op.uses):
            yield op
        for inner in op.regions:
            yield from _private_maps(inner, active, overwritten)
