"""A nest of loops that only fills arrays becomes one map and plain writes, so that each point is solved by itself.

    for i in range(n):                      a, b = map i < n: hypot(p[i, 0], p[i, 1]), arctan2(p[i, 1], p[i, 0])
        out[i, 0] = hypot(...)              out[:, 0] = a
        out[i, 1] = arctan2(...)            out[:, 1] = b

One loop with one write for each array stays as it is, since a sweep can also solve it where its steps share inputs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from volte.inversion.dependence import dependents
from volte.inversion.footprints import disjoint, footprint
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index, maximum
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, use, variables_of
from volte.ir.values import Var


def updates_behind(array: Operand, region: Region) -> tuple[Operand, list[nodes.Update]]:
    """What an array was before the region's last writes of single elements to it, and those writes in order."""
    makers = {op.result: op for op in region.ops if isinstance(op, nodes.Update)}
    chain: list[nodes.Update] = []
    while isinstance(array, Var) and array in makers:
        chain.insert(0, makers[array])
        array = chain[0].array
    return array, chain


def _nest(loop: nodes.Loop) -> list[nodes.Loop]:
    """The loop, and those within it that do all of its writing."""
    inner = loop.body.ops[-1] if loop.body.ops else None
    if not isinstance(inner, nodes.Loop) or inner.initial != tuple(map(use, loop.carries)):
        return [loop]
    return [loop, *_nest(inner)] if loop.following == tuple(map(use, inner.results)) else [loop]


class NestsAsMaps(Rewriter):
    def __init__(self, builder: Builder, region: Region) -> None:
        super().__init__(builder)
        self._varying = dependents(region.ops, region.parameters)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Loop) and op not in self._varying and self._varying.intersection(op.results):
            return self._as_map(_nest(op)) or super().rewrite(op)
        return super().rewrite(op)

    def _as_map(self, loops: Sequence[nodes.Loop]) -> Sequence[Operand] | None:
        builder, last = self.builder, loops[-1]
        bases, chains = zip(*(updates_behind(array, last.body) for array in last.following), strict=True)
        writes: list[nodes.Update] = list(itertools.chain(*chains))
        if bases != last.carries or not all(chains) or (len(loops) == 1 and len(writes) == len(chains)):
            return None
        ops = tuple(op for loop in loops for op in loop.body.ops if op not in loops and op not in writes)
        body = Region(tuple(loop.index for loop in loops), ops, tuple(write.value for write in writes))
        inside = frozenset().union(*(loop.body.defined for loop in loops))
        counts = [loop.count for loop in loops]
        if any(loop.exits_early for loop in loops) or inside & (body.free | variables_of(counts)):
            return None
        # What stands before an inner loop must raise even where that has no steps.
        if any(op.can_fail for loop in loops[:-1] for op in loop.body.ops[:-1]):
            return None
        if not all(self._are_apart(chain, body, counts, inside) for chain in chains):
            return None
        extents = builder.tidy([maximum(count, 0) for count in self.indices(counts)])
        values = iter(
            builder.emit_map(extents, builder.parallel_body(extents, lambda *at: self.inline(body, at)))
        )

        def written(array: Operand, write: nodes.Update, source: Operand) -> Operand:
            def cell(*point: Index) -> tuple[Sequence[Index], Operand]:
                self.bind(body.parameters, point)
                return self.indices(write.indices), builder.read(source, point)

            return builder.scatter(array, extents, cell, unique=True)

        arrays = list(self.operands(loops[0].initial))
        for k, chain in enumerate(chains):
            for write in chain:
                arrays[k] = written(arrays[k], write, next(values))
        return arrays

    def _are_apart(
        self, chain: Sequence[nodes.Update], body: Region, counts: Sequence[Index], inside: frozenset[Var]
    ) -> bool:
        """Whether no cell is written twice, and the places depend on nothing that the steps compute."""
        computed = inside.difference(body.parameters) | self._varying
        if not computed.isdisjoint(variables_of(index for write in chain for index in write.indices)):
            return False
        facts, space = self.builder.facts, list(zip(body.parameters, counts, strict=True))
        cells = [footprint(facts, write.array, space, write.indices) for write in chain]
        return all(each.distinct for each in cells) and all(
            disjoint(facts, *pair) for pair in itertools.combinations(cells, 2)
        )
