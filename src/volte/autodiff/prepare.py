"""Readies a region for a derivative: turns into parallel ops what can be, and into loops those without a rule.

    %p = reduce multiply for %i < %n            %p = loop %i < %n carrying %a = 1.0
      yield (read %x[%i])                         yield True, (multiply %a, (read %x[%i]))

Where it helps, an op is first taken apart: a scatter's values become a map, and so does a map's inner
reduction. Only active ops change. A loop visits the points in C order, the order in which colliding writes win.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from volte.analysis.accesses import has_loops
from volte.autodiff.activity import active_variables, refuse_bit_views
from volte.autodiff.nests import inner_reduction
from volte.autodiff.regrouping import Regrouper, computed_first, regroupable
from volte.autodiff.settings import Settings
from volte.autodiff.winners import follow_winners
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Operand, Shape, as_indices, element_of, use
from volte.ir.values import Var
from volte.optimise.independent_loops import parallelise_loops
from volte.optimise.simplify import rebuild, simplify_region
from volte.optimise.small_arrays import scalarise_small_arrays

Step = Callable[[Shape, Sequence[Operand]], Sequence[Operand]]
"""From a point and the carries to the next carries."""


def prepare(
    region: Region,
    facts: Facts,
    inputs: Collection[int],
    outputs: Collection[int],
    settings: Settings,
    lacks_rule: Callable[[nodes.Parallel, frozenset[Var]], bool],
) -> tuple[Region, frozenset[Var]]:
    """The new region and its active variables. Inputs and outputs are given by position."""
    refuse_bit_views(region, (region.parameters[k] for k in inputs), (region.results[k] for k in outputs))
    function = Function("", simplify_region(region, facts))
    region = parallelise_loops(
        scalarise_small_arrays(function, settings.exact, facts), settings.exact, facts
    ).body

    def activity(region: Region) -> frozenset[Var]:
        return active_variables(
            region, (region.parameters[k] for k in inputs), (region.results[k] for k in outputs)
        )

    region = follow_winners(region, facts, activity(region))
    may_regroup = True
    while True:
        active = activity(region)
        chosen = {
            op
            for op in region.walk()
            if isinstance(op, nodes.Parallel) and not active.isdisjoint(op.results) and lacks_rule(op, active)
        }
        if not chosen:
            return region, active
        if may_regroup and (found := regroupable(region, chosen, settings.exact)):
            rewriter: Rewriter = Regrouper(Builder(facts), found)
        else:
            rewriter = _ToLoops(Builder(facts), chosen, active, settings.exact)
        region, may_regroup = rebuild(Function("", region), rewriter).body, False


class _ToLoops(Rewriter):
    def __init__(self, builder: Builder, chosen: Collection[Op], active: frozenset[Var], exact: bool) -> None:
        super().__init__(builder)
        self._chosen = chosen
        self._active = active
        self._exact = exact

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._chosen:
            match op:
                case nodes.Map() if not op.has_effect and (found := inner_reduction(op, self._active)):
                    return self._reduction_first(op, found[0])
                case nodes.Scatter() if op.array in op.body.free or has_loops(op.body):
                    return self._values_first(op)
                case nodes.Map():
                    return self._map(op)
                case nodes.Reduce():
                    return self._reduce(op)
                case nodes.Scatter():
                    return self._scatter(op)
        return super().rewrite(op)

    def _reduction_first(self, op: nodes.Map, position: int) -> Sequence[Operand]:
        builder, extents, ops = self.builder, self.indices(op.extents), op.body.ops
        inner = ops[position]
        head = Region(op.body.parameters, ops[: position + 1], tuple(map(use, inner.results)))
        arrays = builder.emit_map(extents, builder.parallel_body(extents, lambda *at: self.inline(head, at)))
        rest = Region(op.body.parameters, ops[:position] + ops[position + 1 :], op.body.results)

        def element(*at: Index) -> Sequence[Operand]:
            self.bind(inner.results, [builder.read(array, at) for array in arrays])
            return self.inline(rest, at)

        return builder.emit_map(extents, builder.parallel_body(extents, element))

    def _values_first(self, op: nodes.Scatter) -> Sequence[Operand]:
        """As a loop, it could not both write the array in place and read it as it was."""
        builder, extents = self.builder, self.indices(op.extents)
        body = builder.parallel_body(extents, computed_first(self, op))
        return (builder.emit_scatter(self.operand(op.array), extents, body, op.operator, op.unique),)

    def _map(self, op: nodes.Map) -> Sequence[Operand]:
        def step(point: Shape, arrays: Sequence[Operand]) -> Sequence[Operand]:
            pairs = zip(arrays, self.inline(op.body, point), strict=True)
            return [self.builder.update(array, point, value) for array, value in pairs]

        extents = self.indices(op.extents)
        arrays = [self.builder.empty(element_of(var), extents) for var in op.results]
        return self._loops(extents, arrays, step, Schedule((None,) * len(arrays)))

    def _reduce(self, op: nodes.Reduce) -> Sequence[Operand]:
        def step(point: Shape, totals: Sequence[Operand]) -> Sequence[Operand]:
            return list(map(self.builder.apply, op.operators, totals, self.inline(op.body, point)))

        initial = list(map(neutral, op.operators, map(element_of, op.results)))
        return self._loops(
            self.indices(op.extents), initial, step, SEQUENTIAL if self._exact else Schedule(op.operators)
        )

    def _scatter(self, op: nodes.Scatter) -> Sequence[Operand]:
        builder = self.builder

        def step(point: Shape, arrays: Sequence[Operand]) -> Sequence[Operand]:
            (array,) = arrays
            enabled, value, *place = self.inline(op.body, point)
            indices = as_indices(place)

            def write() -> Sequence[Operand]:
                if op.operator is None:
                    return (builder.update(array, indices, value),)
                combined = builder.apply(op.operator, builder.read(array, indices), value)
                return (builder.update(array, indices, combined),)

            return builder.branch(enabled, write, lambda: arrays)

        schedule = Schedule((None,)) if op.unique else SEQUENTIAL
        return self._loops(self.indices(op.extents), [self.operand(op.array)], step, schedule)

    def _loops(
        self, extents: Shape, carries: Sequence[Operand], step: Step, schedule: Schedule, point: Shape = ()
    ) -> Sequence[Operand]:
        if len(point) == len(extents):
            return step(point, carries)

        def body(index: Index, *inner: Operand) -> Sequence[Operand]:
            return self._loops(extents, inner, step, schedule, (*point, index))

        return self.builder.loop(extents[len(point)], carries, body, schedule)
