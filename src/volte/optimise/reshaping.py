"""The frame of the passes that replace a loop by other loops."""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index, minimum
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Carries, Operand
from volte.ir.values import SIZE_RANGE
from volte.optimise.simplify import rebuild


class LoopReshaper(Rewriter):
    """Offers each loop to `reshape` once it has been rebuilt, so that the builder's facts speak of its variables."""

    takes_early_exits = False

    def __init__(self, exact: bool, builder: Builder | None = None) -> None:
        super().__init__(builder)
        self.exact = exact

    @classmethod
    def apply(cls, function: Function, exact: bool) -> Function:
        loops = (op for op in function.body.walk() if isinstance(op, nodes.Loop))
        return rebuild(function, cls(exact)) if any(map(cls.may_suit, loops)) else function

    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        """A quick test, which spares most programs the pass."""
        raise NotImplementedError

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        """Emit what takes the loop's place and give its results, or emit nothing and give None."""
        raise NotImplementedError

    def iterations(self, loop: nodes.Loop) -> Index:
        """The loop's count, brought into a range in which arithmetic on it cannot wrap. No loop gets further."""
        return self.builder.name(minimum(loop.count, SIZE_RANGE[1]))

    def copier(self) -> Rewriter:
        return Rewriter(self.builder)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        ops, before = self.builder.current.ops, len(self.builder.current.ops)
        results = super().rewrite(op)
        loop = ops[-1] if len(ops) > before else None
        if not isinstance(op, nodes.Loop) or not isinstance(loop, nodes.Loop) or not results:
            return results
        if (loop.exits_early and not self.takes_early_exits) or not self.may_suit(loop):
            return results
        ops.pop()
        finals = self.reshape(loop)
        if finals is None:
            ops.append(loop)
            return results
        renamed = self.copier()
        renamed.bind(loop.results, finals)
        return renamed.operands(results)


class OutermostReshaper(LoopReshaper):
    depth = 0
    """How many independent loops are around. Running one of those in vectors is better still."""

    def is_independent(self, loop: nodes.Loop) -> bool:
        return loop.independent

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        is_independent = isinstance(op, nodes.Loop) and self.is_independent(op)
        self.depth += is_independent
        results = super().rewrite(op)
        self.depth -= is_independent
        return results
