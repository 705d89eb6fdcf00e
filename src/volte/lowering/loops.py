"""Lowers maps, reductions and scatters to nests of loops that are marked independent.

    %y = map %i < %n                    %y = independent loop %i < %n carrying %a = (empty %n)
      yield f(%i)                         yield True, (update %a[%i] = f(%i))

Every scatter here can work in place; `untangle_scatters` has seen to that. An op is lowered in three steps
(`start`, `traverse`, `finish`), so that `strips.py` can traverse it a few rows at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from volte.analysis.accesses import accesses, guard_facts, taken_whole
from volte.analysis.reductions import REGROUPED
from volte.ir import nodes
from volte.ir.index import ZERO, Index, ceiling, minimum, product, unravel
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Carries, Operand, Shape, as_indices, element_of
from volte.ir.values import FLOAT32, FLOAT64, Scalar, Var
from volte.lowering.lockstep import Lockstep
from volte.lowering.nests import Level, plan_nest, with_enough_to_share

SINGLE_PRECISION_RUN = 4096
"""How many float32 terms are summed before the subtotal moves into a float64, to be as accurate as NumPy's pairs."""

Step = Callable[[Shape, Carries], Carries]
"""From a point and the carries to the next carries."""


@dataclass(frozen=True, slots=True)
class Box:
    start: Shape
    extents: Shape


class Lowering(Rewriter):
    def __init__(self, function: Function, exact: bool, moved: Collection[Op] = ()) -> None:
        """`moved` are the ops that will not run as a whole where they stand."""
        super().__init__()
        self._exact = exact
        self._known = guard_facts(function)
        self._recycled = _recyclable(function.body, moved)
        hosts = (
            op
            for op in function.body.walk()
            if isinstance(op, nodes.Parallel) or (isinstance(op, nodes.Loop) and op.independent)
        )
        self._nested = {inner for op in hosts for inner in op.regions[0].walk()}.union(moved)
        """The ops that threads will not share out themselves."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Parallel):
            return super().rewrite(op)
        whole = Box((ZERO,) * len(op.extents), self.builder.tidy(self.indices(op.extents)))
        return self.finish(op, self.traverse(op, whole, self.start(op)))

    def in_lockstep(self, group: Lockstep) -> None:
        """Lower the members as one nest, and bind their results."""
        builder, first = self.builder, group.members[0]
        extents = builder.tidy(self.indices(first.extents))
        levels = max((plan_nest(member, extents, self._known, False) for member in group.members), key=len)
        levels = with_enough_to_share(levels)
        # One carry for each array, however many members write it, and one for each total.
        carried: dict[Var, Operand] = {}
        for member in group.members:
            for result, start in zip(member.results, self.start(member), strict=True):
                carried.setdefault(group.roots.get(result, result), start)
        operators = {
            result: operator
            for member in group.members
            if isinstance(member, nodes.Reduce)
            for result, operator in zip(member.results, member.operators, strict=True)
        }
        outside = {root: self.operand(root) for root in carried}

        def step(point: Shape, carries: Carries) -> Carries:
            current = dict(zip(carried, carries, strict=True))
            self.bound.update(current)
            self.bind(first.body.parameters, point)
            for array, indices in group.early:
                # The builder remembers the element, for the member that asks for it after it is overwritten.
                builder.read(current[array], self.indices(indices))
            for member in group.members:
                keys = [group.roots.get(result, result) for result in member.results]
                after = self._step(member, tuple)(point, [current[key] for key in keys])
                current.update(zip(keys, after, strict=True))
                self.bind(member.results, after)
            return list(current.values())

        schedule = Schedule(tuple(map(operators.get, carried)))
        finals = self._nest(levels, (ZERO,) * len(extents), list(carried.values()), step, schedule)
        self.bound.update(outside)
        by_root = dict(zip(carried, finals, strict=True))
        self.bound.update({result: by_root[group.roots.get(result, result)] for result in group.results})

    def start(self, op: nodes.Parallel) -> Carries:
        if isinstance(op, nodes.Scatter):
            return [self.operand(op.array)]
        if isinstance(op, nodes.Reduce):
            return list(map(neutral, op.operators, self._total_types(op)))
        old, extents = self._recycled.get(op), self.indices(op.extents)
        return [
            self.operand(old) if old and k == 0 else self.builder.empty(element_of(result), extents)
            for k, result in enumerate(op.results)
        ]

    def finish(self, op: nodes.Parallel, carries: Carries) -> Carries:
        if isinstance(op, nodes.Reduce):
            return list(map(self.builder.cast, carries, map(element_of, op.results)))
        return carries

    def schedule(self, op: nodes.Parallel) -> Schedule:
        if isinstance(op, nodes.Reduce):
            return SEQUENTIAL if self._keeps_order(op) else Schedule(op.operators)
        return (
            SEQUENTIAL
            if isinstance(op, nodes.Scatter) and not op.unique
            else Schedule((None,) * len(op.results))
        )

    def _keeps_order(self, op: nodes.Parallel) -> bool:
        if isinstance(op, nodes.Scatter):
            return not op.unique and (op.operator is None or self._exact)
        if not isinstance(op, nodes.Reduce) or not self._exact:
            return False
        pairs = zip(op.operators, op.results, strict=True)
        return any(operator in REGROUPED and element_of(result).is_float for operator, result in pairs)

    def _total_types(self, op: nodes.Reduce) -> list[Scalar]:
        is_long = not self._exact and not product(op.extents).within((0, SINGLE_PRECISION_RUN))
        pairs = zip(op.operators, map(element_of, op.results), strict=True)
        return [FLOAT64 if is_long and pair == ("add", FLOAT32) else pair[1] for pair in pairs]

    def traverse(
        self,
        op: nodes.Parallel,
        box: Box,
        carries: Carries,
        place: Callable[[Shape], Shape] = tuple,
    ) -> Carries:
        """Run the op's points in a box. A map puts each element at `place(point)`."""
        levels = plan_nest(op, box.extents, self._known, self._keeps_order(op))
        levels = levels if op in self._nested else with_enough_to_share(levels)
        schedule = self.schedule(op)
        if isinstance(op, nodes.Reduce):
            return self._reduce(op, levels, box.start, carries, schedule)
        return self._nest(levels, box.start, carries, self._step(op, place), schedule)

    def _step(self, op: nodes.Parallel, place: Callable[[Shape], Shape]) -> Step:
        if isinstance(op, nodes.Reduce):
            return lambda point, totals: list(
                map(self._combine, op.operators, totals, self.inline(op.body, point))
            )
        return self._scatter_step(op) if isinstance(op, nodes.Scatter) else self._map_step(op, place)

    def _nest(
        self, levels: Sequence[Level], point: Shape, carries: Carries, step: Step, schedule: Schedule
    ) -> Carries:
        if not levels:
            return step(point, carries)
        level, *inner = levels

        def body(index: Index, *current: Operand) -> Carries:
            return self._nest(inner, _moved(point, level, index), current, step, schedule)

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

    def _map_step(self, op: nodes.Parallel, place: Callable[[Shape], Shape]) -> Step:
        def step(point: Shape, arrays: Carries) -> Carries:
            old = self._recycled.get(op)
            values = self._inline_over(op.body, point, old, arrays[0]) if old else self.inline(op.body, point)
            return [
                self.builder.update(array, place(point), value)
                for array, value in zip(arrays, values, strict=True)
            ]

        return step

    def _scatter_step(self, op: nodes.Scatter) -> Step:
        builder = self.builder

        def step(point: Shape, arrays: Carries) -> Carries:
            (array,) = arrays
            enabled, value, *place = self._inline_over(op.body, point, op.array, array)
            indices = as_indices(place)

            def write() -> Carries:
                new = (
                    value
                    if op.operator is None
                    else self._combine(op.operator, builder.read(array, indices), value)
                )
                return (builder.update(array, indices, new),)

            return builder.branch(enabled, write, lambda: arrays)

        return step

    def _reduce(
        self, op: nodes.Reduce, levels: list[Level], origin: Shape, totals: Carries, schedule: Schedule
    ) -> Carries:
        builder, types, wide = self.builder, list(map(element_of, op.results)), self._total_types(op)

        step = self._step(op, tuple)
        if types == wide:
            return self._nest(levels, origin, totals, step, schedule)
        depth = max((k for k, level in enumerate(levels) if not level.unrolled), default=0)
        last, *inner = levels[depth:] or [Level((), ())]

        def row(point: Shape, before_row: Carries) -> Carries:
            def run(number: Index, *before: Operand) -> Carries:
                first = number * SINGLE_PRECISION_RUN

                def term(index: Index, *current: Operand) -> Carries:
                    return self._nest(inner, _moved(point, last, first + index), current, step, schedule)

                count = minimum(last.count - first, SINGLE_PRECISION_RUN)
                subtotals = builder.loop(count, list(map(neutral, op.operators, types)), term, schedule)
                return list(map(builder.apply, op.operators, before, map(builder.cast, subtotals, wide)))

            runs = ceiling(last.count, SINGLE_PRECISION_RUN)
            return builder.loop(runs, before_row, run, schedule)

        return self._nest(levels[:depth], origin, totals, row, schedule)

    def _combine(self, operator: str, total: Operand, value: Operand) -> Operand:
        return self.builder.accumulate(operator, total, value, fused=not self._exact)


def _moved(point: Shape, level: Level, index: Index) -> Shape:
    steps = dict(zip(level.axes, unravel(index, level.extents), strict=True))
    return tuple(old + steps.get(axis, 0) for axis, old in enumerate(point))


def _recyclable(region: Region, moved: Collection[Op]) -> dict[Op, Var]:
    """For each map that can be written over a temporary which it is the last to read: that temporary."""
    found: dict[Op, Var] = {}
    live = set().union(
        *(result.variables for result in region.results), *(op.uses for op in region.ops if op in moved)
    )
    for op in reversed(region.ops):
        for inner in op.regions:
            found |= _recyclable(inner, moved)
        if isinstance(op, nodes.Map) and op.results and op not in moved:
            dying = [var for var in (op.uses & region.defined) - live if var.type == op.results[0].type]
            candidates = sorted(
                (var for var in dying if _is_read_in_step(op, var)), key=lambda var: var.order
            )
            found |= {op: candidates[0]} if candidates else {}
        live |= op.uses
    return found


def _is_read_in_step(op: nodes.Map, array: Var) -> bool:
    """An argument's memory, which a carry may be, is never used for anything else."""
    source = array.definition
    is_new = isinstance(source, nodes.Map) or (
        isinstance(source, nodes.Loop) and _fills_new_array(source, array)
    )
    if not is_new or array in taken_whole(op):
        return False
    return all(access.indices == op.point for access in accesses(op.body.ops) if access.array is array)


def _fills_new_array(loop: nodes.Loop, result: Var) -> bool:
    first = loop.initial[loop.results.index(result)]
    return loop.independent and isinstance(first, Var) and isinstance(first.definition, nodes.Empty)
