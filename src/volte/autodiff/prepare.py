"""Readies a region for a derivative: simplifies it, and turns the parallel ops without a rule into loops.

    %p = reduce multiply for %i < %n            %p = loop %i < %n carrying %a = 1.0
      yield (read %x[%i])                         yield True, (multiply %a, (read %x[%i]))

Only active ops change. A loop visits the points in C order, which is the order in which colliding writes win.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from volte.autodiff.activity import active_variables
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Operand, Shape, as_indices, element_of
from volte.ir.values import Var
from volte.optimise.simplify import rebuild, simplify_region

Step = Callable[[Shape, Sequence[Operand]], Sequence[Operand]]
"""From a point and the carries to the next carries."""


def prepare(
    region: Region,
    facts: Facts,
    inputs: Collection[int],
    outputs: Collection[int],
    lacks_rule: Callable[[nodes.Parallel, frozenset[Var]], bool],
) -> tuple[Region, frozenset[Var]]:
    """The new region and its active variables. Inputs and outputs are given by position."""
    region = simplify_region(region, facts)
    while True:
        active = active_variables(
            region, (region.parameters[k] for k in inputs), (region.results[k] for k in outputs)
        )
        chosen = {
            op
            for op in region.walk()
            if isinstance(op, nodes.Parallel) and not active.isdisjoint(op.results) and lacks_rule(op, active)
        }
        if not chosen:
            return region, active
        region = rebuild(Function("", region), _ToLoops(Builder(facts), chosen)).body


class _ToLoops(Rewriter):
    def __init__(self, builder: Builder, chosen: Collection[Op]) -> None:
        super().__init__(builder)
        self._chosen = chosen

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._chosen:
            match op:
                case nodes.Map():
                    return self._map(op)
                case nodes.Reduce():
                    return self._reduce(op)
                case nodes.Scatter():
                    return self._scatter(op)
        return super().rewrite(op)

    def _map(self, op: nodes.Map) -> Sequence[Operand]:
        def step(point: Shape, arrays: Sequence[Operand]) -> Sequence[Operand]:
            pairs = zip(arrays, self.inline(op.body, point), strict=True)
            return [self.builder.update(array, point, value) for array, value in pairs]

        extents = self.indices(op.extents)
        return self._loops(
            extents, [self.builder.empty(element_of(var), extents) for var in op.results], step
        )

    def _reduce(self, op: nodes.Reduce) -> Sequence[Operand]:
        def step(point: Shape, totals: Sequence[Operand]) -> Sequence[Operand]:
            return list(map(self.builder.apply, op.operators, totals, self.inline(op.body, point)))

        initial = list(map(neutral, op.operators, map(element_of, op.results)))
        return self._loops(self.indices(op.extents), initial, step)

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

        return self._loops(self.indices(op.extents), [self.operand(op.array)], step)

    def _loops(
        self, extents: Shape, carries: Sequence[Operand], step: Step, point: Shape = ()
    ) -> Sequence[Operand]:
        if len(point) == len(extents):
            return step(point, carries)

        def body(index: Index, *inner: Operand) -> Sequence[Operand]:
            return self._loops(extents, inner, step, (*point, index))

        return self.builder.loop(extents[len(point)], carries, body)
