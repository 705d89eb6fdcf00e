"""Lends the front end's services to `volte.inversion`, which lies below it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from volte.api.inverting import matrices
from volte.frontend.context import Context
from volte.frontend.staging import Tree, stage
from volte.frontend.values import Value
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand
from volte.library.linalg import elimination


class Services:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.order = context.stagings

    def solution(self, matrix: Operand, columns: Operand) -> Region:
        return self._staged(elimination.solution, matrix, columns)

    def log_determinant(self, matrix: Operand) -> Operand:
        return Rewriter(self._context.builder).inline(self._staged(np.linalg.slogdet, matrix), (matrix,))[1]

    def run(self, name: str, *operands: Operand) -> Sequence[Operand]:
        return Rewriter(self._context.builder).inline(
            self._staged(getattr(matrices, name), *operands), operands
        )

    def fixed(self, index: Index) -> int | None:
        example = self._context.example(self._context.builder.facts.resolve(index))
        return example if example is not None and self._context.require_equal(index, Index(example)) else None

    def require(self, goal: Index) -> bool:
        example = self._context.example(self._context.builder.facts.resolve(goal))
        return example is not None and example >= 0 and self._context.require(goal)

    def _staged(self, function: Value, *inputs: Operand) -> Region:
        context = self._context

        def run(parameters: Sequence[Operand]) -> Value:
            # Staging counts as a transform, but this region is only inlined.
            context.stagings -= 1
            try:
                return context.call(function, *(Tree(None).rebuild(iter([value])) for value in parameters))
            finally:
                context.stagings += 1

        return stage(context, inputs, run)[0]
