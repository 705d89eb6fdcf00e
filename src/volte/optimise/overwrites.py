"""Turns a write to all or most of an array into a map, where that lets it fuse or saves a pass.

    %z = map %i < %n: 0.0                            %y = map %i < %n
    %y = scatter over %z for %i < %n - 2               yield f(%i - 1) if 1 <= %i < %n - 1 else 0.0
      yield f(%i) at %i + 1

That pays when the array is itself a map. `untangle_scatters` runs after fusion, when it is known what a
scatter reads: one that needs the old values of elements that it writes cannot work in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.buffers import Buffers
from volte.analysis.dependence import reads_ahead_of_writes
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
    return rebuild(function, _Overwrites(function, exact)) if _has_scatters(function) else function


def untangle_scatters(function: Function) -> Function:
    return rebuild(function, _Untangler()) if _has_scatters(function) else function


def _has_scatters(function: Function) -> bool:
    return any(isinstance(op, nodes.Scatter) for op in function.body.walk())


def _interleaves(op: nodes.Scatter) -> bool:
    """Whether it writes the results of one map side by side, as the parts of complex numbers lie."""
    if not op.unique or len(op.extents) < 2 or op.extents[-1] != 2 or op.array in op.body.free:
        return False
    sources = (var.definition for var in op.body.free)
    return any(isinstance(source, nodes.Map) and source.extents == op.extents[:-1] for source in sources)


def _summed_axes(op: nodes.Scatter) -> list[int]:
    placing = variables_of(op.indices)
    if op.operator is None or op.enabled != TRUE or not placing & op.body.defined <= set(op.body.parameters):
        return []
    return [axis for axis, (var, extent) in enumerate(op.space) if var not in placing and extent != 1]


class _ToMap(Rewriter):
    def _covered_from(self, op: nodes.Scatter) -> Shape | None:
        """Where the box starts that the scatter fills axis by axis, if it nearly covers the array."""
        if len(op.extents) != len(op.indices):
            return None
        starts = []
        for (var, extent), index, size in zip(op.space, op.indices, shape_of(op.array), strict=True):
            start = index if extent == 1 else index - Index.of(var)
            (spare,) = self.indices((extent + min(2 * WIDEST_MARGIN, size.interval[1] // 4) - size,))
            if start.value is None or not self.builder.facts.nonnegative(spare):
                return None
            starts.append(start)
        return tuple(starts)

    def _as_map(self, op: nodes.Scatter, starts: Shape) -> Var:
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


class _Overwrites(_ToMap):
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
            if (is_temporary or self._refills_scratch(op)) and (starts := self._covered_from(op)) is not None:
                return (self._as_map(op, starts),)
        return super().rewrite(op)


class _Untangler(_ToMap):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Scatter) and _interleaves(op):
            return (self._part_by_part(op),)
        if not isinstance(op, nodes.Scatter) or op.array not in op.body.free:
            return super().rewrite(op)
        builder = self.builder
        # Proofs need the new variables, which the facts speak of.
        with builder.inside(builder.scope()) as trial:
            super().rewrite(op)
        new = trial.ops[-1] if trial.ops else None
        if not isinstance(new, nodes.Scatter) or reads_ahead_of_writes(new, builder.facts):
            return super().rewrite(op)
        if (starts := self._covered_from(op)) is not None:
            return (self._as_map(op, starts),)
        return (self._through_temporaries(new),)

    def _part_by_part(self, op: nodes.Scatter) -> Operand:
        """A scatter for each part, which can then share the loop of the map that computes them."""
        builder, array, extents = self.builder, self.operand(op.array), self.indices(op.extents[:-1])
        for part in range(op.extents[-1].constant):
            body = builder.parallel_body(extents, lambda *point: self.inline(op.body, (*point, Index(part))))
            array = builder.emit_scatter(array, extents, body, op.operator, unique=True)
        return array

    def _through_temporaries(self, op: nodes.Scatter) -> Var:
        """First compute whatever the body computes, and only then write."""
        builder = self.builder
        computed = op.body.defined.difference(op.body.parameters)
        stored = [result for result in op.body.results if not computed.isdisjoint(result.variables)]
        body = nodes.Region(op.body.parameters, op.body.ops, tuple(stored))
        arrays = dict(zip(stored, builder.emit_map(op.extents, body), strict=True))

        def write(*point: Index) -> list[Operand]:
            rewriter = Rewriter(builder)
            rewriter.bind(op.body.parameters, point)
            return [
                builder.read(arrays[result], point) if result in arrays else rewriter.operand(result)
                for result in op.body.results
            ]

        region = builder.parallel_body(op.extents, write)
        return builder.emit_scatter(op.array, op.extents, region, op.operator, op.unique)
