"""Runs code again that has already run once.

    %i = read %order[%k]
    check %i < %n                       %j = read %order[%k]
    %v = read %x[%i]                    %w = read %x[%j]

Its checks have passed, so they are left out. Scalar and elementwise code gives the same bits again; a float
reduction may not, since it can be grouped differently each time. Code that repeats one, or that has never
run at all, goes through `Rerun`, whose checks no later replay leaves out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from volte.errors import Failure
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape
from volte.ir.values import Var
from volte.optimise.silencing import silenced_op

_ELEMENTWISE = (
    nodes.Apply | nodes.Read | nodes.Update | nodes.Check | nodes.Empty | nodes.Table | nodes.Map | nodes.Name
)


class _Unproved(Failure):
    """Of a check that no earlier run vouches for."""


@dataclass(frozen=True, slots=True)
class Route:
    """Another place that holds what a read gave."""

    array: Var
    indices: Shape


class Replay(Rewriter):
    def __init__(self, builder: Builder, routes: Callable[[Op], Route | None] = lambda read: None) -> None:
        super().__init__(builder)
        self._routes = routes

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Invocation) and op.has_effect:
            silent = silenced_op(op, "this derivative would have to run the line again")
            return super().rewrite(silent) if silent else ()
        if isinstance(op, nodes.Check) and not isinstance(op.failure, _Unproved):
            return ()
        if isinstance(op, nodes.Read) and (route := self._routes(op)) is not None:
            return (self.builder.read(self.operand(route.array), self.indices(route.indices)),)
        return super().rewrite(op)

    def _branch(self, op: nodes.Branch) -> Sequence[Operand]:
        # The inherited method would turn an arm that always fails into a check.
        then, otherwise = op.regions
        condition = self.operand(op.condition)
        return self.builder.branch(condition, lambda: self.inline(then), lambda: self.inline(otherwise))


class Rerun(Replay):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Check):
            op = op.replace(failure=_Unproved(op.failure.error, op.failure.message))
        return super().rewrite(op)


def can_rerun(op: Op) -> bool:
    """Whether running it again is sure to give the same results, up to rounding. A replay prints nothing."""
    return not any(
        part.has_effect and not part.regions and not isinstance(part, nodes.Print) for part in _parts(op)
    )


def is_repeatable(op: Op) -> bool:
    """Whether a replay gives the same bits, for work in proportion to what it produces."""
    return all(map(_repeats, _parts(op)))


def _repeats(op: Op) -> bool:
    if isinstance(op, nodes.Apply) and op.name == "with_slope_of":
        # To compute it again, its model might have to be saved, and a model must never have to run.
        return not op.operands[1].variables
    return isinstance(op, _ELEMENTWISE | nodes.Branch) or (isinstance(op, nodes.Scatter) and op.unique)


def _parts(op: Op) -> Iterator[Op]:
    yield op
    for region in op.regions:
        yield from region.walk()
