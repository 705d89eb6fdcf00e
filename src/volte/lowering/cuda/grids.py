"""Lowers parallel ops to loops, and decides which of those are spread over the GPU's threads.

    loop %t < %steps carrying %u                loop %t < %steps carrying %u         on the host
      %v = map %i < %n, %j < %m                   %v = grid %i < %n                  a thread for each point
        %w = map %k < 9 ...                         independent loop %j < %m
                                                      loop %k < 9 ...                inside that thread

Going inwards, the first loop whose iterations are independent becomes a `Grid`, and all that is in it runs inside
its threads, lowered just as for a CPU. Two kinds of nested parallelism are kept. A reduction for each point gets
a kernel of its own (`teams.py`, `tiles.py`). For any other there are two versions, and the sizes choose at run time:
many short iterations get a thread each, and a few long ones run in turn on the host, which launches their parts.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from volte.analysis.accesses import has_loops
from volte.analysis.contractions import as_contraction
from volte.analysis.cost import work
from volte.analysis.reductions import REGROUPED
from volte.ir import nodes
from volte.ir.index import ONE, ZERO, Index, maximum, product, ravel
from volte.ir.nodes import Function, Op, Region, Schedule
from volte.ir.types import Carries, Operand, Shape, as_indices, element_of, shape_of, use, variables_of
from volte.ir.values import INT64, Scalar, Var
from volte.lowering.cuda import scans, teams, tiles
from volte.lowering.cuda.nodes import WARP, Grid, as_kind, grid, writes_in_place
from volte.lowering.independent import mark_independent_loops
from volte.lowering.lockstep import Lockstep, find_locksteps
from volte.lowering.loops import Lowering, Step
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild

FEWEST_THREADS = 9
"""One thread does less than this sooner than another kernel would start."""
WORK_PER_LAUNCH = 1500
"""In additions: what one thread gets done in the few microseconds that a launch takes."""


def lower_to_grids(function: Function, exact: bool) -> Function:
    return rebuild(function, _Grids(function, exact))


class _Grids(Lowering):
    def __init__(self, function: Function, exact: bool) -> None:
        groups = find_locksteps(function.body, (), exact)
        self._locksteps: dict[Op, Lockstep] = {op: group for group in groups for op in group.members}
        super().__init__(function, exact, moved=self._locksteps.keys())
        self._is_in_thread = False
        self._outermost: Op | None = None
        """The op whose points are the threads."""
        self._totals: dict[Op, tuple[nodes.Parallel, Carries]] = {}
        """For a reduction that has had its own kernel: the op around it, and its results for all points."""

    @contextmanager
    def _in_threads(self, outermost: Op | None = None) -> Iterator[None]:
        self._is_in_thread, self._outermost = True, outermost
        yield
        self._is_in_thread, self._outermost = False, None

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._totals:
            host, arrays = self._totals[op]
            point = self.indices(map(Index.of, host.body.parameters))
            return [self.builder.read(array, point) for array in arrays]
        if (group := self._locksteps.get(op)) is not None:
            self.builder.note(op.location, "shares one kernel with its neighbours")
            if op is group.members[-1]:
                self._lockstep(op)
            return None
        if self._is_in_thread:
            return (ONE,) if isinstance(op, nodes.Threads) else super().rewrite(op)
        if isinstance(op, nodes.Parallel):
            return self._parallel_op(op)
        return self._host_loop(op) if isinstance(op, nodes.Loop) else super().rewrite(op)

    def _lockstep(self, op: Op) -> None:
        ops, before = self.builder.current.ops, len(self.builder.current.ops)
        self.in_lockstep(self._locksteps[op])
        loop = ops[-1] if len(ops) > before else None
        if not self._is_in_thread and isinstance(loop, nodes.Loop):
            ops[-1] = as_kind(Grid, loop)

    def _parallel_op(self, op: nodes.Parallel) -> Sequence[Operand] | None:
        points = product(self.builder.tidy(self.indices(op.extents))).interval[1]
        in_turn = functools.partial(Lowering.rewrite, self, op)
        if points <= 1 or (points < FEWEST_THREADS and not has_loops(op.body)):
            return in_turn()
        if isinstance(op, nodes.Scatter) and not op.unique and op.operator is None:
            return self._last_wins(op)
        if self.schedule(op).reductions is None:
            self.builder.note(op.location, "runs in order, because `exact` keeps its sum in order")
            return in_turn()
        separated = [
            inner for inner in op.body.ops if isinstance(inner, nodes.Reduce) and self._separate(op, inner)
        ]
        if isinstance(op, nodes.Map) and _only_gathers(op, separated):
            results: Sequence[Operand] | None = self._totals[separated[0]][1]
        else:
            results = self._spread(self._in_one_scope(op), in_turn)
        for inner in separated:
            del self._totals[inner]
        return results

    def _in_one_scope(self, op: Op) -> Region:
        """The op as threads would run it, in a region that may yet be dropped."""
        builder = self.builder
        with builder.inside(builder.scope()) as scope, self._in_threads(op):
            region = remove_dead_code(scope.close(Lowering.rewrite(self, op) or ()))
        return mark_independent_loops(Function("", region), self._exact, builder.facts).body

    def _host_loop(self, op: nodes.Loop) -> Sequence[Operand] | None:
        in_turn = functools.partial(Lowering.rewrite, self, op)
        (count,) = self.builder.tidy(self.indices((op.count,)))
        is_brief = count.interval[1] < (2 if has_loops(op.body) else FEWEST_THREADS)
        if is_brief or op.exits_early or op.has_effect:
            return in_turn()
        region = self._in_one_scope(op)
        loop = region.ops[-1] if region.ops else None
        if not isinstance(loop, nodes.Loop):
            return in_turn()
        if loop.independent and writes_in_place(loop) is not None:
            return self._spread(region, in_turn)
        if (scan := scans.as_scan(op, self._known, self._exact)) is not None:
            self.builder.note(op.location, "its running totals are a parallel scan")
            with self._in_threads():
                return scans.emit(self, scan)
        results, ops = in_turn(), self.builder.current.ops
        if ops and isinstance(ops[-1], nodes.Loop) and type(ops[-1]) is nodes.Loop:
            schedule = dataclasses.replace(ops[-1].schedule, obstacle=loop.schedule.obstacle)
            ops[-1] = ops[-1].replace(schedule=schedule)
        return results

    def _spread(self, region: Region, in_turn: Callable[[], Sequence[Operand] | None]) -> Sequence[Operand]:
        """Make a grid of the region's loop, unless at run time there is far more parallelism inside its iterations."""
        builder = self.builder
        ops = tuple(as_kind(Grid, op) if isinstance(op, nodes.Loop) else op for op in region.ops)
        spread = next((op for op in ops if isinstance(op, Grid)), None)
        levels, widest = spread.levels if spread else [], ZERO
        for op in levels[-1].body.walk() if levels else ():
            if isinstance(op, nodes.Loop) and op.independent:
                widest = maximum(widest, work(op, levels[0].uses - region.defined))
        points = product(maximum(level.count, 1) for level in levels)
        is_few = builder.apply("less", points * WORK_PER_LAUNCH, widest)
        if builder.facts.truth(is_few) is False:
            builder.current.ops += ops
            return region.results
        builder.note(
            builder.location, "if its iterations are few and long, they run in turn, each on many threads"
        )
        with builder.inside(builder.scope()) as scope:
            few = scope.close(in_turn() or ())
        return builder.emit_branch(is_few, few, Region((), ops, region.results))

    def _separate(self, op: nodes.Parallel, reduction: nodes.Reduce) -> bool:
        """Give the reduction a kernel of its own, if its results take no more room than the op's own."""
        is_roomy = (
            len(op.extents) == 1 or isinstance(op, nodes.Map) or (isinstance(op, nodes.Scatter) and op.unique)
        )
        if not is_roomy or self._keeps_order(reduction) or not reduction.results:
            return False
        is_ragged = not op.body.defined.isdisjoint(variables_of(reduction.extents))
        if is_ragged or product(self.indices(reduction.extents)).interval[1] <= WARP:
            return False
        before = op.body.ops[: op.body.ops.index(reduction)]
        needed = remove_dead_code(Region((), (*before, reduction), tuple(map(use, reduction.results)))).ops[
            :-1
        ]
        known = {result for inner in self._totals for result in inner.results}
        for inner in needed:
            is_loop = has_loops(Region((), (inner,), ())) and not (
                inner.results and known >= set(inner.results)
            )
            if is_loop or not all(isinstance(result.type, Scalar) for result in inner.results):
                return False
        wanted = {result for inner in needed for result in inner.results}
        kept = tuple(inner for inner in before if inner.can_fail or not wanted.isdisjoint(inner.results))
        term = Region(
            op.body.parameters + reduction.body.parameters, kept + reduction.body.ops, reduction.body.results
        )
        form = None if self._exact else as_contraction(op, with_cells=True)
        with self._in_threads():
            by_teams = functools.partial(teams.emit, self, op, reduction, term, self._known, self._exact)
            arrays = tiles.emit(self, form, by_teams) if form else by_teams()
        self._totals[reduction] = (op, arrays)
        return True

    def _last_wins(self, op: nodes.Scatter) -> Sequence[Operand]:
        """Each element that is written first learns the number of its last writer. The others are never touched."""
        builder, array, extents = self.builder, self.operand(op.array), self.indices(op.extents)

        def each_write(
            target: Operand,
            write: Callable[[Operand, Shape, Operand, Index], Operand],
            operator: str | None = None,
        ) -> Operand:
            def body(point: Shape, current: Carries) -> Carries:
                source = current[0] if target is array else array
                enabled, value, *place = self._inline_over(op.body, point, op.array, source)
                return builder.branch(
                    enabled,
                    lambda: (write(current[0], as_indices(place), value, ravel(point, extents)),),
                    lambda: current,
                )

            return grid(builder, extents, (target,), body, operator)[0]

        def if_last(current: Operand, place: Shape, value: Operand, number: Index) -> Operand:
            is_last = builder.apply("equal", builder.read(last, place), number)
            return builder.branch(
                is_last, lambda: (builder.update(current, place, value),), lambda: (current,)
            )[0]

        with self._in_threads():
            last: Operand = builder.empty(INT64, shape_of(array))
            last = each_write(last, lambda current, place, *_: builder.update(current, place, ZERO))
            last = each_write(
                last, lambda now, place, _, k: self._accumulate("maximum", now, place, k), "maximum"
            )
            return (each_write(array, if_last),)

    # What differs from a CPU within the loops

    def _total_types(self, op: nodes.Reduce) -> list[Scalar]:
        """Spread over many threads, a float32 sum has no long runs."""
        return list(map(element_of, op.results)) if op is self._outermost else super()._total_types(op)

    def _collides(self, op: nodes.Parallel) -> str | None:
        """The operator of a scatter whose writes may meet, and may come in any order."""
        if not isinstance(op, nodes.Scatter) or op.unique:
            return None
        is_ordered = self._exact and op.operator in REGROUPED and element_of(op.array).is_float
        return None if is_ordered else op.operator

    def schedule(self, op: nodes.Parallel) -> Schedule:
        return Schedule((operator,)) if (operator := self._collides(op)) else super().schedule(op)

    def _scatter_step(self, op: nodes.Scatter) -> Step:
        if (operator := self._collides(op)) is None:
            return super()._scatter_step(op)

        def step(point: Shape, arrays: Carries) -> Carries:
            enabled, value, *place = self._inline_over(op.body, point, op.array, arrays[0])
            return self.builder.branch(
                enabled,
                lambda: (self._accumulate(operator, arrays[0], as_indices(place), value),),
                lambda: arrays,
            )

        return step

    def _accumulate(self, operator: str, array: Operand, place: Shape, value: Operand) -> Operand:
        operands = (array, value, *self.builder.tidy(place))
        return self.builder.emit(nodes.Accumulate(operator, operands, Var(array.type))).result


def _only_gathers(op: nodes.Map, reductions: Sequence[nodes.Reduce]) -> bool:
    """Whether the map does nothing but give the results of one reduction."""
    if len(reductions) != 1 or any(inner.can_fail for inner in op.body.ops if inner is not reductions[0]):
        return False
    return op.body.results == tuple(map(use, reductions[0].results))
