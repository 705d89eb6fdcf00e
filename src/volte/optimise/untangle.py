"""Leaves only scatters that can work in place, in any order: none reads an element that another point writes.

    %b = scatter over %a for %i < %n            %t = map %i < %n: %a[%i + 1]
      yield %a[%i + 1] at %i                    %b = scatter over %a for %i < %n: yield %t[%i] at %i

One that nearly covers its array becomes a map instead. This runs after fusion, when it is known what each reads.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.dependence import reads_ahead_of_writes
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.ir.values import Var
from volte.optimise.overwrites import ScattersToMaps, has_scatters
from volte.optimise.simplify import rebuild


def untangle_scatters(function: Function) -> Function:
    return rebuild(function, _Untangler()) if has_scatters(function) else function


def _interleaves(op: nodes.Scatter) -> bool:
    """Whether it writes the results of one map side by side, as the parts of complex numbers lie."""
    if not op.unique or len(op.extents) < 2 or op.extents[-1] != 2 or op.array in op.body.free:
        return False
    sources = (var.definition for var in op.body.free)
    return any(isinstance(source, nodes.Map) and source.extents == op.extents[:-1] for source in sources)


class _Untangler(ScattersToMaps):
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
        if (starts := self.covered_from(op)) is not None:
            return (self.as_map(op, starts),)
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
