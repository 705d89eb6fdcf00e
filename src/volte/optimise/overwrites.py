"""Turns a write to all or most of an array into a map, where that lets it fuse or saves a pass.

    %z = map %i < %n: 0.0                            %y = map %i < %n
    %y = scatter over %z for %i < %n - 2               yield f(%i - 1) if 1 <= %i < %n - 1 else 0.0
      yield f(%i) at %i + 1

That pays when the array is itself a map, or a work array that is filled anew. In the same pass, the axes of a
scatter that only add up terms for one place become a reduction.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.buffers import Buffers
from volte.ir import nodes
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, shape_of, variables_of
from volte.ir.values import TRUE, Var
from volte.optimise.simplify import rebuild

WIDEST_MARGIN = 8
"""How many elements a write may leave out at an edge, and still count as covering the array."""


def overwrites_to_maps(function: Function, exact: bool) -> Function:
    return rebuild(function, _Overwrites(function, exact)) if has_scatters(function) else function


def has_scatters(function: Function) -> bool:
    return any(isinstance(op, nodes.Scatter) for op in function.body.walk())


def _summed_axes(op: nodes.Scatter) -> list[int]:
    placing = variables_of(op.indices)
    if op.operator is None or op.enabled != TRUE or not placing & op.body.defined <= set(op.body.parameters):
        return []
    return [axis for axis, (var, extent) in enumerate(op.space) if var not in placing and extent != 1]


class ScattersToMaps(Rewriter):
    def covered_from(self, op: nodes.Scatter) -> Shape | None:
        """Where the box starts that the scatter fills axis by axis, if it nearly covers the array."""
        if len(op.extents) != len(op.indices):
            return None
        starts = []
        for (var, extent), index, size in zip(op.space, op.indices, shape_of(op.array), strict=True):
            start = index if extent == 1 else index - Index.of(var)
            (spare,) = self.indices((extent + min(2 * WIDEST_MARGIN, size.interval[1] // 4) - size,))
            if start.value is None or not self.builder.facts.nonnegative(spare):
                return None
            # A map would not reach the points that run off the array, and those must fail their checks.
            if op.can_fail and not self._stays_inside(start, extent, size):
                return None
            starts.append(start)
        return tuple(starts)

    def _stays_inside(self, start: Index, extent: Index, size: Index) -> bool:
        running = self.builder.facts.child()
        last, first, room = self.indices((extent - 1, start, size - start - extent))
        running.assume_nonnegative(last)
        return running.nonnegative(first) and running.nonnegative(room)

    def as_map(self, op: nodes.Scatter, starts: Shape) -> Var:
        builder, array, extents = self.builder, self.operand(op.array), self.indices(op.extents)

        def element(*place: Index) -> Operand:
            point = [index - start for index, start in zip(place, starts, strict=True)]
            inside = [builder.apply("less_equal", ZERO, index) for index in point]
            inside += [
                builder.apply("less", index, extent) for index, extent in zip(point, extents, strict=True)
            ]

            def old() -> tuple[Operand]:
                return (builder.read(array, place),)

            def new() -> tuple[Operand]:
                enabled, value, *_ = self.inline(op.body, point)
                value = value if op.operator is None else builder.apply(op.operator, *old(), value)
                return (value if enabled == TRUE else builder.select(enabled, value, *old()),)

            return builder.branch(builder.all(inside), new, old)[0]

        return builder.map(shape_of(array), element)


class _Overwrites(ScattersToMaps):
    def __init__(self, function: Function, exact: bool) -> None:
        super().__init__()
        self._buffers = Buffers(function)
        self._exact = exact

    def _refills_scratch(self, op: nodes.Scatter) -> bool:
        """Whether all of a work array is replaced. As a map, that no longer ties an iteration to the one before."""
        if op.operator is not None or op.enabled != TRUE or op.array in op.body.free:
            return False
        shape, extents = self.indices(shape_of(op.array)), self.indices(op.extents)
        return not self._buffers.arguments(op.array) and self.builder.facts.same_shape(shape, extents)

    def _reduce_first(self, op: nodes.Scatter, summed: Sequence[int]) -> Sequence[Operand]:
        """The axes that do not move the place of a write become a reduction: `c[i, j] += a[i, k] * b[k, j]`."""
        builder, array, extents = self.builder, self.operand(op.array), self.indices(op.extents)
        kept = [axis for axis in range(len(extents)) if axis not in summed]
        assert op.operator is not None
        operator = op.operator

        def write(*outer: Index) -> tuple[Shape, Operand]:
            def term(*inner: Index) -> Operand:
                point = dict(zip((*kept, *summed), (*outer, *inner), strict=True))
                return self.inline(op.body, [point[axis] for axis in range(len(extents))])[1]

            total = builder.reduce(operator, [extents[axis] for axis in summed], term)
            return self.indices(op.indices), total

        # Where there are no terms, the places need not be in bounds.
        any_terms = builder.all([builder.apply("less", ZERO, extents[axis]) for axis in summed])
        return builder.branch(
            any_terms,
            lambda: (builder.scatter(array, [extents[axis] for axis in kept], write, operator),),
            lambda: (array,),
        )

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Scatter):
            if not self._exact and (summed := _summed_axes(op)):
                return self._reduce_first(op, summed)
            array = self.operand(op.array)
            is_temporary = isinstance(array, Var) and isinstance(array.definition, nodes.Map | nodes.Empty)
            if (is_temporary or self._refills_scratch(op)) and (starts := self.covered_from(op)) is not None:
                return (self.as_map(op, starts),)
        return super().rewrite(op)
