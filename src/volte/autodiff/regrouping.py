"""Restates products and colliding writes as ops whose derivatives are parallel.

    %p = reduce multiply for %i < %n            %q = map %j < %n // 8: the product of 8 factors, %n // 8 apart
      yield (read %x[%i])                       %p = the product of %q, likewise, and of the factors left over

    %b = scatter over %a for %i < %n            %last = scatter for %i < %n: %i at %place[%i]
      %v[%i] at %place[%i]                      %b = unique scatter over %a: the same, if %last[%place[%i]] is %i

Nothing is divided, so every order of derivative is right at zeros and after an underflow. Both forms allocate, so an
op within a loop or another parallel op stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index, product, ravel, unravel
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, as_indices, shape_of
from volte.ir.values import INT64, Var

FAN = 8
LEVELS = 2
"""What is left after these is multiplied in turn."""


def regroupable(region: Region, candidates: Collection[Op], exact: bool) -> set[Op]:
    """The candidates are the ops that have no rule as they stand."""

    def suits(op: Op) -> bool:
        if isinstance(op, nodes.Scatter):
            return op.operator is None and not op.unique
        return isinstance(op, nodes.Reduce) and not exact and "multiply" in op.operators

    found = (op for op in _outermost(region) if op in candidates and isinstance(op, nodes.Parallel))
    return {op for op in found if suits(op) and not op.has_effect and not _is_short(product(op.extents))}


def computed_first(rewriter: Rewriter, op: nodes.Parallel) -> Callable[..., Sequence[Operand]]:
    """Emit a map of all that the body computes. Gives the body's results at a point, as reads of that."""
    builder, extents = rewriter.builder, rewriter.indices(op.extents)
    computed = op.body.defined.difference(op.body.parameters)
    stored = [result for result in op.body.results if not computed.isdisjoint(result.variables)]
    head = Region(op.body.parameters, op.body.ops, tuple(stored))
    body = builder.parallel_body(extents, lambda *at: rewriter.inline(head, at))
    arrays = dict(zip(stored, builder.emit_map(extents, body), strict=True))

    def results(*at: Index) -> Sequence[Operand]:
        rewriter.bind(op.body.parameters, at)
        return [builder.read(arrays[x], at) if x in arrays else rewriter.operand(x) for x in op.body.results]

    return results


def _is_short(count: Index) -> bool:
    return count.interval[1] < int(FAN**LEVELS)


def _outermost(region: Region) -> list[Op]:
    arms = (arm for op in region.ops if isinstance(op, nodes.Branch) for arm in op.regions)
    return [*region.ops, *(op for arm in arms for op in _outermost(arm))]


class Regrouper(Rewriter):
    def __init__(self, builder: Builder, chosen: set[Op]) -> None:
        super().__init__(builder)
        self._chosen = chosen

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._chosen and isinstance(op, nodes.Reduce):
            return self._reductions(op)
        if op in self._chosen and isinstance(op, nodes.Scatter):
            return (self._last_writes(op),)
        return super().rewrite(op)

    def _reductions(self, op: nodes.Reduce) -> Sequence[Operand]:
        builder, extents = self.builder, self.indices(op.extents)
        values = computed_first(self, op)

        def reduced(position: int, operator: str) -> Operand:
            if operator != "multiply":
                return builder.reduce(operator, extents, lambda *at: values(*at)[position])
            flat = builder.map((product(extents),), lambda k: values(*unravel(k, extents))[position])
            return self._product(flat, LEVELS)

        return [reduced(*pair) for pair in enumerate(op.operators)]

    def _product(self, factors: Var, levels: int) -> Operand:
        builder, (count,) = self.builder, shape_of(factors)
        if not levels:
            return builder.reduce("multiply", (count,), lambda k: builder.read(factors, (k,)))
        length = count // FAN

        def group(at: Index, first: int = 0, size: int = FAN) -> Operand:
            if size == 1:
                return builder.read(factors, (first * length + at,))
            half = size // 2
            return builder.apply("multiply", group(at, first, half), group(at, first + half, half))

        whole = FAN * length
        rest = builder.reduce("multiply", (count - whole,), lambda k: builder.read(factors, (whole + k,)))
        return builder.apply("multiply", self._product(builder.map((length,), group), levels - 1), rest)

    def _last_writes(self, op: nodes.Scatter) -> Operand:
        builder, extents, old = self.builder, self.indices(op.extents), self.operand(op.array)
        write = computed_first(self, op)

        def claim(*at: Index) -> Sequence[Operand]:
            enabled, _, *place = write(*at)
            return enabled, ravel(at, extents), *place

        # Only what is written is read, so the work does not depend on the size of the destination.
        last = builder.emit_scatter(
            builder.empty(INT64, shape_of(old)), extents, builder.parallel_body(extents, claim), None
        )

        def unless_overwritten(*at: Index) -> Sequence[Operand]:
            enabled, value, *place = write(*at)
            (stays,) = builder.branch(
                enabled,
                lambda: (builder.apply("equal", builder.read(last, as_indices(place)), ravel(at, extents)),),
                lambda: (enabled,),
            )
            return stays, value, *place

        return builder.emit_scatter(
            old, extents, builder.parallel_body(extents, unless_overwritten), None, True
        )
