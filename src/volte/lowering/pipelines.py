"""Finds the chains of maps that need not be stored whole, because each needs only nearby rows of the ones before.

    %a = map %y, %x: ...                                a stage, whose window is the rows from %y - 1 to %y + 1
    %b = map %y, %x: %a[%y - 1, %x] + %a[%y + 1, %x]    the sink

A *pipeline* ends in one map, scatter or reduction, its *sink*. A map joins as a *stage* if nothing outside
reads it, and every read has a footprint along the pipeline's axis. The axes before that one are a batch: all
members use them as they are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from volte.analysis.accesses import Takings, accesses, users_in
from volte.analysis.footprints import SAME_ROW, Footprint, footprint
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.nodes import Op, Region

FEWEST_ROWS = 32
"""An axis that is known to be shorter is not worth dividing."""
WIDEST_HALO = 48
"""In rows of the sink. Each strip computes this many again."""
MOST_RING_ROWS = 96
"""All the rings together should stay in the second-level cache."""


@dataclass(frozen=True, slots=True)
class Stage:
    op: nodes.Map
    window: Footprint
    """The rows that one row of the sink needs, directly or through other stages."""
    ring_rows: int
    """How many must be kept when every stage runs just far enough ahead."""


@dataclass(frozen=True, slots=True)
class Pipeline:
    sink: nodes.Parallel
    axis: int
    stages: tuple[Stage, ...]
    """In the order of the program."""

    @property
    def halo(self) -> int:
        """How many rows before its first a strip must start."""
        return max(
            math.floor((stage.window.high - stage.window.low) / stage.window.rate) for stage in self.stages
        )

    @property
    def slides(self) -> bool:
        """Whether it runs row by row through rings. Otherwise each strip is a tile, which every stage fills in turn."""
        rows = [
            member.extents[self.axis + 1 :] for member in (self.sink, *(stage.op for stage in self.stages))
        ]
        return self.halo > 0 and all(any(extent.interval[1] >= FEWEST_ROWS for extent in row) for row in rows)


def find_pipelines(region: Region, facts: Facts, exact: bool) -> list[Pipeline]:
    """Those of this region, and of the loops and branches in it. The inside of a parallel op has none."""
    finder, found, used = _Finder(region, facts), [], set[Op]()
    for op in reversed(region.ops):
        if not isinstance(op, nodes.Parallel):
            found += [pipeline for inner in op.regions for pipeline in find_pipelines(inner, facts, exact)]
        elif op not in used and _can_be_sink(op, exact) and (pipeline := finder.best(op)):
            found.append(pipeline)
            used.update(stage.op for stage in pipeline.stages)
    return found


def _can_be_sink(op: nodes.Parallel, exact: bool) -> bool:
    if isinstance(op, nodes.Scatter):
        return op.unique or (op.operator is not None and not exact)
    return isinstance(op, nodes.Map) or not exact


class _Finder:
    def __init__(self, region: Region, facts: Facts) -> None:
        self._facts = facts
        self._positions = {op: position for position, op in enumerate(region.ops)}
        self._users = users_in(region)
        self._taken = Takings(region)

    def best(self, sink: nodes.Parallel) -> Pipeline | None:
        """The most stages, along the innermost axis that still leaves whole rows to vectorise."""
        axes = [axis for axis in range(max(len(sink.extents) - 1, 1)) if sink.extents[axis:]]
        options = [self._along(sink, axis) for axis in axes if sink.extents[axis].interval[1] >= FEWEST_ROWS]
        best = max(options, key=lambda option: (len(option.stages), option.axis), default=None)
        return best if best and best.stages else None

    def _along(self, sink: nodes.Parallel, axis: int) -> Pipeline:
        windows: dict[Op, Footprint] = {sink: SAME_ROW}
        stages: list[Stage] = []
        pending = self._producers(sink)
        while pending:
            # Latest first, so that all the readers of a map have been considered before it.
            op = max(pending, key=self._positions.__getitem__)
            pending.remove(op)
            stage = self._as_stage(op, sink, axis, windows)
            if stage and stage.ring_rows + sum(other.ring_rows for other in stages) <= MOST_RING_ROWS:
                windows[op] = stage.window
                stages.append(stage)
                pending |= self._producers(op)
        return Pipeline(sink, axis, tuple(reversed(stages)))

    def _producers(self, op: Op) -> set[nodes.Map]:
        sources = (var.definition for var in op.uses)
        return {source for source in sources if isinstance(source, nodes.Map) and source in self._positions}

    def _can_wait(self, op: nodes.Map, sink: Op) -> bool:
        """Whether the map can run where the sink does, and only for the rows that are wanted."""
        if op.can_fail or any(result in self._taken for result in op.results):
            return False
        return all(
            self._taken.next_after(array, self._positions[op]) > self._positions[sink] for array in op.uses
        )

    def _as_stage(
        self, op: nodes.Map, sink: nodes.Parallel, axis: int, windows: dict[Op, Footprint]
    ) -> Stage | None:
        readers = set().union(*(self._users[result] for result in op.results))
        if len(op.extents) <= axis or op.extents[:axis] != sink.extents[:axis]:
            return None
        if not readers <= windows.keys() or not self._can_wait(op, sink):
            return None
        window: Footprint | None = None
        oldest: list[Fraction] = []
        for reader in readers:
            assert isinstance(reader, nodes.Parallel)
            for read in self._footprints(reader, op, axis):
                needed = None if read is None else windows[reader].then(read)
                window = needed if window is None or needed is None else window.union(needed)
                if read is None or window is None:
                    return None
                oldest.append(read.rate * windows[reader].high + read.low)
        if window is None or (window.high - window.low) / window.rate > WIDEST_HALO:
            return None
        return Stage(op, window, math.ceil(window.high + window.rate - min(oldest)))

    def _footprints(self, reader: nodes.Parallel, op: nodes.Map, axis: int) -> list[Footprint | None]:
        batch = reader.point[:axis]
        distinct = {
            access.indices[: axis + 1] + access.conditions: access
            for access in accesses((reader,))
            if access.array in op.results
        }
        return [
            footprint(access.indices[axis], reader.body.parameters[axis], access.facts(self._facts))
            if access.indices[:axis] == batch
            else None
            for access in distinct.values()
        ]
