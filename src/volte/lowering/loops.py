"""Lowers maps, reductions and scatters to nests of loops that are marked independent.

    %y = map %i < %n                    %y = independent loop %i < %n carrying %a = (empty %n)
      yield f(%i)                         yield True, (update %a[%i] = f(%i))

Every scatter here can work in place; `untangle_scatters` has seen to that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.analysis.accesses import accesses, guard_facts, taken_whole
from volte.analysis.reductions import REGROUPED
from volte.ir import nodes
from volte.ir.index import ZERO, Index, minimum, unravel
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Operand, Shape, as_indices, element_of
from volte.ir.values import FLOAT32, FLOAT64, Var
from volte.lowering.nests import Level, plan_nest
from volte.optimise.simplify import rebuild

SINGLE_PRECISION_RUN = 4096
"""How many float32 terms are summed before the subtotal moves into a float64. NumPy's pairwise sums are as accurate."""

Carries = Sequence[Operand]
Step = Callable[[Shape, Carries], Carries]
"""From a point and the carries to the next carries."""


def lower_to_loops(function: Function, exact: bool) -> Function:
    return rebuild(function, _Lowering(function, exact))


class _Lowering(Rewriter):
    def __init__(self, function: Function, exact: bool) -> None:
        super().__init__()
        self._exact = exact
        self._recycled = _recyclable(function.body)
        self._known = guard_facts(function)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        match op:
            case nodes.Map():
                return self._map(op)
            case nodes.Reduce():
                return self._reduce(op)
            case nodes.Scatter():
                return self._scatter(op)
        return super().rewrite(op)

    def _levels(self, op: nodes.Parallel, in_order: bool) -> list[Level]:
        levels = plan_nest(op, self._known, in_order)
        return [Level(level.axes, self.indices(level.extents), level.unrolled) for level in levels]

    def _nest(
        self, levels: Sequence[Level], point: Shape, carries: Carries, step: Step, schedule: Schedule
    ) -> Carries:
        if not levels:
            return step(point, carries)
        level, *inner = levels

        def body(index: Index, *current: Operand) -> Carries:
            return self._nest(inner, _placed(point, level, index), current, step, schedule)

        if not level.unrolled:
            return self.builder.loop(level.count, carries, body, schedule)
        for index in range(level.count.constant):
            carries = body(Index(index), *carries)
        return carries

    def _inline_over(self, body: Region, point: Shape, old: Var, current: Operand) -> Carries:
        """Inline a body whose reads of `old` go to the array that is being written in its place."""
        before, self.bound[old] = self.operand(old), current
        results = self.inline(body, point)
        self.bound[old] = before
        return results

    def _map(self, op: nodes.Map) -> Carries:
        builder, extents, old = self.builder, self.indices(op.extents), self._recycled.get(op)
        arrays = [
            self.operand(old) if old and k == 0 else builder.empty(element_of(result), extents)
            for k, result in enumerate(op.results)
        ]

        def step(point: Shape, current: Carries) -> Carries:
            values = (
                self._inline_over(op.body, point, old, current[0]) if old else self.inline(op.body, point)
            )
            return [builder.update(array, point, value) for array, value in zip(current, values, strict=True)]

        origin = (ZERO,) * len(extents)
        return self._nest(self._levels(op, False), origin, arrays, step, Schedule((None,) * len(arrays)))

    def _scatter(self, op: nodes.Scatter) -> Carries:
        builder = self.builder

        def step(point: Shape, current: Carries) -> Carries:
            (array,) = current
            enabled, value, *place = self._inline_over(op.body, point, op.array, array)
            indices = as_indices(place)

            def write() -> Carries:
                new = (
                    value
                    if op.operator is None
                    else self._combine(op.operator, builder.read(array, indices), value)
                )
                return (builder.update(array, indices, new),)

            return builder.branch(enabled, write, lambda: current)

        levels = self._levels(op, in_order=not op.unique and (op.operator is None or self._exact))
        schedule = Schedule((None,)) if op.unique else SEQUENTIAL
        return self._nest(levels, (ZERO,) * len(op.extents), [self.operand(op.array)], step, schedule)

    def _reduce(self, op: nodes.Reduce) -> Carries:
        builder, types = self.builder, list(map(element_of, op.results))
        pairs = list(zip(op.operators, types, strict=True))
        in_order = self._exact and any(type.is_float and operator in REGROUPED for operator, type in pairs)
        schedule = SEQUENTIAL if in_order else Schedule(op.operators)
        levels, origin = self._levels(op, in_order), (ZERO,) * len(op.extents)
        starts = [neutral(*pair) for pair in pairs]

        def step(point: Shape, totals: Carries) -> Carries:
            return list(map(self._combine, op.operators, totals, self.inline(op.body, point)))

        looped = [level for level in levels if not level.unrolled]
        is_short = all(level.count.within((0, SINGLE_PRECISION_RUN)) for level in looped) and len(looped) <= 1
        if in_order or is_short or ("add", FLOAT32) not in pairs:
            return self._nest(levels, origin, starts, step, schedule)

        wide = [FLOAT64 if pair == ("add", FLOAT32) else pair[1] for pair in pairs]
        *outer, last = looped

        def row(point: Shape, totals: Carries) -> Carries:
            def run(number: Index, *before: Operand) -> Carries:
                start = number * SINGLE_PRECISION_RUN

                def term(index: Index, *current: Operand) -> Carries:
                    inner = levels[len(looped) :]
                    return self._nest(inner, _placed(point, last, start + index), current, step, schedule)

                subtotals = builder.loop(
                    minimum(last.count - start, SINGLE_PRECISION_RUN), starts, term, schedule
                )
                return list(map(builder.apply, op.operators, before, map(builder.cast, subtotals, wide)))

            return builder.loop(
                (last.count + (SINGLE_PRECISION_RUN - 1)) // SINGLE_PRECISION_RUN, totals, run, schedule
            )

        totals = self._nest(outer, origin, list(map(builder.cast, starts, wide)), row, schedule)
        return list(map(builder.cast, totals, types))

    def _combine(self, operator: str, total: Operand, value: Operand) -> Operand:
        return self.builder.accumulate(operator, total, value, fused=not self._exact)


def _placed(point: Shape, level: Level, index: Index) -> Shape:
    placed = dict(zip(level.axes, unravel(index, level.extents), strict=True))
    return tuple(placed.get(axis, old) for axis, old in enumerate(point))


def _recyclable(region: Region) -> dict[Op, Var]:
    """For each map that can be written over a temporary which it is the last to read: that temporary."""
    found: dict[Op, Var] = {}
    live = set().union(*(result.variables for result in region.results))
    for op in reversed(region.ops):
        for inner in op.regions:
            found |= _recyclable(inner)
        if isinstance(op, nodes.Map) and op.results:
            dying = [var for var in (op.uses & region.defined) - live if var.type == op.results[0].type]
            candidates = sorted(
                (var for var in dying if _is_read_in_step(op, var)), key=lambda var: var.order
            )
            found |= {op: candidates[0]} if candidates else {}
        live |= op.uses
    return found


def _is_read_in_step(op: nodes.Map, array: Var) -> bool:
    point = tuple(ZERO if extent == 1 else Index.of(var) for var, extent in op.space)
    if not isinstance(array.definition, nodes.Map) or array in taken_whole(op):
        return False
    return all(access.indices == point for access in accesses(op.body.ops) if access.array is array)
