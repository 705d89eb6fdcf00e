"""Lowers to loops, running each pipeline in parallel strips of rows, with its stages in small buffers.

    for strip, in parallel                          for strip, in parallel
      rings = empty                                   for stage: tile = the rows that the strip needs
      for y from before the strip to its end          the sink's rows of the strip
        for stage: ring[row % height] = new row
        the sink's row y

The left form slides a window, and so computes each row once per strip. The right one serves pipelines with
no halo, or with no whole rows to vectorise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from volte.analysis.accesses import guard_facts, has_loops, in_memory
from volte.ir import nodes
from volte.ir.index import ONE, ZERO, Index, ceiling, maximum, minimum, product, unravel
from volte.ir.nodes import IN_ORDER, Function, Op
from volte.ir.types import Carries, Operand, Shape, element_of, variables_of
from volte.ir.values import Var
from volte.lowering.lockstep import Lockstep, find_locksteps
from volte.lowering.loops import Box, Lowering
from volte.lowering.pipelines import FEWEST_ROWS, Pipeline, Stage, find_pipelines
from volte.optimise.simplify import rebuild

TILE_ELEMENTS = 4096
"""Of all the stages together, so that a tile stays in the first-level cache."""
MOST_REDUCED_ELEMENTS = 32768
"""Per tile, for the second-level cache."""
MOST_SINK_ELEMENTS = 32768
STRIPS_PER_THREAD = 4
ROWS_PER_HALO_ROW = 16
"""Strips are made taller, and so fewer, to keep what is computed twice to this share."""
ROW_ALIGNMENT = 16


def lower_to_loops(function: Function, exact: bool) -> Function:
    pipelines = find_pipelines(function.body, guard_facts(function), exact)
    return rebuild(function, _Strips(function, exact, pipelines))


def _floor_of_line(rate: Fraction, row: Index, offset: Fraction) -> Index:
    scale = math.lcm(rate.denominator, offset.denominator)
    return (row * int(rate * scale) + int(offset * scale)) // scale


class _Strips(Lowering):
    def __init__(self, function: Function, exact: bool, pipelines: Sequence[Pipeline]) -> None:
        self._pipelines: dict[Op, Pipeline] = {pipeline.sink: pipeline for pipeline in pipelines}
        self._stages: set[Op] = {stage.op for pipeline in pipelines for stage in pipeline.stages}
        busy = self._stages | self._pipelines.keys()
        groups = find_locksteps(function.body, busy, exact)
        self._locksteps: dict[Op, Lockstep] = {op: group for group in groups for op in group.members}
        super().__init__(function, exact, moved=busy | self._locksteps.keys())
        regions = (function.body, *(region for op in function.body.walk() for region in op.regions))
        self._wanted_whole = {array for region in regions for array in in_memory(region.results)}
        self._wanted_whole.update(
            *(in_memory(op.operands) for op in function.body.walk() if not isinstance(op, nodes.Read))
        )
        self._buffers: dict[Var, tuple[Operand, Callable[[Shape], Shape]]] = {}
        """Where each stage's elements are now: the array, and the way from their indices to its own."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._stages:
            return None
        if (group := self._locksteps.get(op)) is not None:
            self.builder.note(op.location, "shares one loop with its neighbours")
            if op is group.members[-1]:
                self.in_lockstep(group)
            return None
        if isinstance(op, nodes.Map) and op.results and self._wanted_whole.isdisjoint(op.results):
            self.builder.note(
                op.location, "it is kept whole: its readers do not move through it a few rows at a time"
            )
        if isinstance(op, nodes.Read) and op.array in self._buffers:
            array, place = self._buffers[op.array]
            return (self.builder.read(array, place(self.indices(op.indices))),)
        return self._pipeline(self._pipelines[op]) if op in self._pipelines else super().rewrite(op)

    def _pipeline(self, pipeline: Pipeline) -> Carries:
        sink, extents = pipeline.sink, self.indices(pipeline.sink.extents)
        batch, rows = extents[: pipeline.axis], extents[pipeline.axis]
        height = self._ring_strip_height(pipeline) if pipeline.slides else self._tile_height(pipeline)
        strips = self.builder.name(ceiling(rows, height))

        def strip(number: Index, *carries: Operand) -> Carries:
            *item, position = map(self.builder.name, unravel(number, (*batch, strips)))
            first = position * height
            run = self._slide if pipeline.slides else self._tile
            return run(
                pipeline,
                tuple(item),
                first,
                first + self.builder.name(minimum(height, rows - first)),
                carries,
            )

        carries = self.builder.loop(product(batch) * strips, self.start(sink), strip, self.schedule(sink))
        return self.finish(sink, carries)

    def _ring_strip_height(self, pipeline: Pipeline) -> Index:
        extents = self.indices(pipeline.sink.extents)
        rows, items = extents[pipeline.axis], self.builder.name(product(extents[: pipeline.axis]), 1)
        threads = self.builder.threads()
        tall = self.builder.name(rows // (threads * (ROWS_PER_HALO_ROW * pipeline.halo)), 1)
        strips = self.builder.name(ceiling(threads * minimum(tall, STRIPS_PER_THREAD), items), 1)
        return self.builder.name(ceiling(rows, strips), 2 * pipeline.halo)

    def _tile_height(self, pipeline: Pipeline) -> Index:
        name, axis = self.builder.name, pipeline.axis
        row = ZERO
        for stage in pipeline.stages:
            elements = product(self.indices(stage.op.extents[axis + 1 :]))
            row += elements * (len(stage.op.results) * math.ceil(stage.window.rate))
        # Where a stage has one number per row, the rows of a tile are what it vectorises.
        rates = [(pipeline.sink, Fraction(1)), *((stage.op, stage.window.rate) for stage in pipeline.stages)]
        unit = max(
            (math.ceil(ROW_ALIGNMENT / rate) for op, rate in rates if len(op.extents) == axis + 1), default=1
        )
        wanted = Index(TILE_ELEMENTS) // maximum(row * unit, 1)
        # Narrow stages of a wide sink would give a few huge tiles, which threads cannot share evenly.
        width = name(product(self.indices(pipeline.sink.extents[axis + 1 :])), 1)
        wanted = minimum(wanted, Index(MOST_SINK_ELEMENTS // unit) // width)
        if any(has_loops(op.body) for op, _ in rates):
            # What the members reduce should still be in cache for the next one, and be shared out evenly.
            reduced = name(sum((self._reduced(op, axis) * math.ceil(rate) for op, rate in rates), ZERO), 1)
            *batch, rows = self.indices(pipeline.sink.extents[: axis + 1])
            units, threads = (
                name(ceiling(rows, unit)),
                name(ceiling(self.builder.threads(), name(product(batch), 1)), 1),
            )
            most = name(minimum(wanted, Index(MOST_REDUCED_ELEMENTS // unit) // reduced), 1)
            wanted = ceiling(units, name(name(ceiling(units, most * threads)) * threads, 1))
        return name(wanted, max(math.ceil(4 * pipeline.halo / unit), 1)) * unit

    def _reduced(self, op: nodes.Parallel, axis: int) -> Index:
        """How many terms a member reduces for each of its rows, where that is known beforehand."""
        inner = [part.extents for part in op.body.ops if isinstance(part, nodes.Reduce)]
        counts = (product(extents) for extents in inner if op.body.defined.isdisjoint(variables_of(extents)))
        terms = self.indices((sum(counts, ZERO), product(op.extents[axis + 1 :])))
        return product(self.builder.name(minimum(count, MOST_REDUCED_ELEMENTS)) for count in terms)

    def _first_row(self, stage: Stage, first: Index) -> Index:
        """The first of the stage's rows that the sink's rows from `first` on need."""
        return self.builder.name(-_floor_of_line(-stage.window.rate, first, -stage.window.low))

    def _box(self, op: nodes.Parallel, item: Shape, first: Index, rows: Index) -> Box:
        rest = self.indices(op.extents[len(item) + 1 :])
        return Box((*item, first, *(ZERO for _ in rest)), (*(ONE for _ in item), rows, *rest))

    def _fill(
        self, stage: Stage, box: Box, arrays: Carries, place: Callable[[Shape], Shape], kept: str
    ) -> Carries:
        outer, self.builder.location = self.builder.location, stage.op.location or self.builder.location
        self.builder.note(stage.op.location, kept)
        filled = self.traverse(stage.op, box, arrays, place)
        self.builder.location = outer
        self._buffers.update(
            {result: (array, place) for result, array in zip(stage.op.results, filled, strict=True)}
        )
        return filled

    def _tile(self, pipeline: Pipeline, item: Shape, first: Index, stop: Index, carries: Carries) -> Carries:
        axis = pipeline.axis
        for stage in pipeline.stages:
            window, (rows,) = stage.window, self.indices((stage.op.extents[axis],))
            low, high = self._first_row(stage, first), _floor_of_line(window.rate, stop - 1, window.high) + 1
            box = self._box(stage.op, item, low, self.builder.name(minimum(high, rows) - low))
            tiles = [
                self.builder.empty(element_of(result), box.extents[axis:]) for result in stage.op.results
            ]
            self._fill(stage, box, tiles, _shifted(axis, low), "it is kept one tile at a time")
        return self.traverse(pipeline.sink, self._box(pipeline.sink, item, first, stop - first), carries)

    def _slide(self, pipeline: Pipeline, item: Shape, first: Index, stop: Index, carries: Carries) -> Carries:
        builder, axis = self.builder, pipeline.axis
        rings = [
            builder.empty(
                element_of(result),
                (Index(stage.ring_rows), *_aligned(self.indices(stage.op.extents[axis + 1 :]))),
            )
            for stage in pipeline.stages
            for result in stage.op.results
        ]

        def step(count: Index, *current: Operand) -> Carries:
            row, arrays, filled = (
                first - pipeline.halo + count,
                iter(current[len(carries) :]),
                list[Operand](),
            )
            for stage in pipeline.stages:
                (rows,) = self.indices((stage.op.extents[axis],))
                done, due = (
                    _floor_of_line(stage.window.rate, y, stage.window.high) + 1 for y in (row - 1, row)
                )
                start = builder.name(maximum(done, self._first_row(stage, first)))
                new = builder.name(minimum(minimum(due, rows) - start, math.ceil(stage.window.rate)))
                filled += self._each_row(
                    stage, item, start, new, [next(arrays) for _ in stage.op.results], axis
                )
            sink, outputs = pipeline.sink, current[: len(carries)]
            has_begun = builder.apply("less_equal", Index(pipeline.halo), count)
            box = self._box(sink, item, row, ONE)
            return (
                *builder.branch(has_begun, lambda: self.traverse(sink, box, outputs), lambda: outputs),
                *filled,
            )

        return builder.loop(stop - first + pipeline.halo, [*carries, *rings], step, IN_ORDER)[: len(carries)]

    def _each_row(
        self, stage: Stage, item: Shape, start: Index, count: Index, rings: Carries, axis: int
    ) -> Carries:
        place, kept = (
            _wrapped(axis, stage.ring_rows),
            f"it is kept in a ring buffer of {stage.ring_rows} row{'s' * (stage.ring_rows > 1)}",
        )

        def row(offset: Index, *arrays: Operand) -> Carries:
            return self._fill(stage, self._box(stage.op, item, start + offset, ONE), arrays, place, kept)

        filled = self.builder.loop(count, rings, row, IN_ORDER)
        self._buffers.update(
            {result: (ring, place) for result, ring in zip(stage.op.results, filled, strict=True)}
        )
        return filled


def _shifted(axis: int, first: Index) -> Callable[[Shape], Shape]:
    return lambda point: (point[axis] - first, *point[axis + 1 :])


def _wrapped(axis: int, rows: int) -> Callable[[Shape], Shape]:
    return lambda point: (point[axis] % rows, *point[axis + 1 :])


def _aligned(row: Shape) -> Shape:
    """Rows that start on cache lines are stored to without straddling any."""
    if len(row) != 1 or row[0].interval[1] < FEWEST_ROWS:
        return row
    return (ceiling(row[0], ROW_ALIGNMENT) * ROW_ALIGNMENT,)
