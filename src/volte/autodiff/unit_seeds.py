"""Applies a derivative to a seed with a single 1 in it, and skips the terms of sums that its zeros wipe out.

    %e = map %j: 1.0 if %j == %k else 0.0
    %y = map %i                                         %y = map %i
      reduce add for %j: %a[%i, %j] * %e[%j]              %a[%i, %k] * %e[%k]

A map that only scales the seed has its zeros too.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.autodiff.replay import Rerun
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Op
from volte.ir.types import Operand, Shape, shape_of
from volte.ir.values import Var

_ZERO_WITH = {"scale": (0,), "multiply": (0, 1), "negative": (0,), "cast": (0,)}
"""The operands whose zero makes the result zero."""


class WithUnitSeed(Rerun):
    def __init__(self, builder: Builder, seed: Var, place: Shape) -> None:
        """`seed` is the parameter that is zero except at `place`."""
        super().__init__(builder)
        self._places = {seed: place}

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Map | nodes.Reduce) and len(op.results) == 1 and not op.can_fail:
            fixed = self._support(op, op.body.results[0])
            if isinstance(op, nodes.Reduce) and op.operators == ("add",) and fixed:
                return (self._sum(op, fixed),)
            if isinstance(op, nodes.Map) and len(fixed) == len(op.extents):
                self._places[op.result] = tuple(fixed[var] for var in op.body.parameters)
        return super().rewrite(op)

    def _support(self, op: nodes.Parallel, value: Operand) -> dict[Var, Index]:
        """Indices of the op, each with the only place at which the value may be other than zero."""
        source = value.definition if isinstance(value, Var) else None
        if isinstance(source, nodes.Apply):
            found = (self._support(op, source.operands[k]) for k in _ZERO_WITH.get(source.name, ()))
            return max(found, key=len, default={})
        if not isinstance(source, nodes.Read) or source.array not in self._places:
            return {}
        axes = list(
            zip(source.indices, self.indices(shape_of(source.array)), self._places[source.array], strict=True)
        )
        return {
            var: at
            for var, extent in zip(op.body.parameters, self.indices(op.extents), strict=True)
            for index, size, at in axes
            if index == Index.of(var) and self.builder.facts.equal(size, extent)
        }

    def _sum(self, op: nodes.Reduce, fixed: dict[Var, Index]) -> Operand:
        rest = self.indices(extent for var, extent in op.space if var not in fixed)

        def term(*point: Index) -> Operand:
            others = iter(point)
            return self.inline(
                op.body, [fixed[var] if var in fixed else next(others) for var in op.body.parameters]
            )[0]

        return self.builder.reduce("add", rest, term) if rest else term()
