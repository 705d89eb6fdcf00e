"""Runs code again that has already run once.

    %i = read %order[%k]
    check %i < %n                       %j = read %order[%k]
    %v = read %x[%i]                    %w = read %x[%j]

Its checks have passed, so they are left out. Scalar and elementwise code gives the same bits again; a float
reduction may not, since it can be grouped differently each time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.ir import nodes
from volte.ir.nodes import Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand

_ELEMENTWISE = nodes.Apply | nodes.Read | nodes.Update | nodes.Check | nodes.Empty | nodes.Table | nodes.Map


class Replay(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        return () if isinstance(op, nodes.Check) else super().rewrite(op)

    def _branch(self, op: nodes.Branch) -> Sequence[Operand]:
        # The inherited method would turn an arm that always fails into a check.
        then, otherwise = op.regions
        condition = self.operand(op.condition)
        return self.builder.branch(condition, lambda: self.inline(then), lambda: self.inline(otherwise))


def is_repeatable(op: Op) -> bool:
    """Whether a replay gives the same bits, for work in proportion to what it produces."""
    return all(
        isinstance(part, _ELEMENTWISE | nodes.Branch) or (isinstance(part, nodes.Scatter) and part.unique)
        for part in _parts(op)
    )


def _parts(op: Op) -> Iterator[Op]:
    yield op
    for region in op.regions:
        yield from region.walk()
