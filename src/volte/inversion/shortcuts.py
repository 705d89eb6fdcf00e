"""A call of a function that brings its own inverse, as one op. It exists only while a program is being inverted."""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, fresh, shape_of, use, variables_of


class Shortcut(Op):
    """`(*inputs, *captured)`: the results of `function`. `rule` takes those back to the inputs.

    The two regions are closed but for the captured variables, so other passes need not look inside.
    """

    def __init__(self, function: Region, rule: Region, inputs: Sequence[Operand], *more: Operand) -> None:
        free = function.free | rule.free | variables_of(more)
        typed = (*free, *function.parameters, *rule.parameters)
        self.captured = sorted(
            free | variables_of(size for var in typed for size in shape_of(var)), key=lambda var: var.order
        )
        super().__init__((*inputs, *map(use, self.captured)), [fresh(var.type) for var in rule.parameters])
        self.function = function
        self.rule = rule

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return self.operands[: len(self.function.parameters)]

    @property
    def others(self) -> tuple[Operand, ...]:
        return self.operands[len(self.function.parameters) :]

    def expand(self, outer: Rewriter) -> tuple[Operand, ...]:
        return self.run(outer, self.function, outer.operands(self.inputs))

    def undo(self, outer: Rewriter) -> tuple[Operand, ...]:
        return self.run(outer, self.rule, outer.operands(map(use, self.results)))

    def run(self, outer: Rewriter, region: Region, arguments: Sequence[Operand]) -> tuple[Operand, ...]:
        """Emit one of its regions."""
        bound, outer.bound = outer.bound, dict(zip(self.captured, outer.operands(self.others), strict=True))
        results = outer.inline(region, arguments)
        outer.bound = bound
        return results


class Linear(Shortcut):
    """A linear map of the library's. It is safe to run on any values, so no part of inversion looks inside."""

    def __init__(
        self, function: Region, rule: Region, inputs: Sequence[Operand], excess: int, stretch: Operand
    ) -> None:
        super().__init__(function, rule, inputs, stretch)
        self.excess = excess
        """The sign of the number of its results less that of its inputs."""
        self.stretch = Region((), (), (stretch,))
        """Where those are equal, the logarithm of the size of its determinant."""

    def run(self, outer: Rewriter, region: Region, arguments: Sequence[Operand]) -> tuple[Operand, ...]:
        plain = Rewriter(outer.builder)
        plain.bound = outer.bound
        return super().run(plain, region, arguments)
