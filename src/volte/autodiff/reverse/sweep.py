"""One backward walk over the ops of one region.

    forward:  %a = ...; %b = ...; %c = ...          backward: transpose %c; transpose %b; transpose %a

An op is passed over if none of its results has an adjoint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from volte.autodiff.reverse.adjoints import Adjoints
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Op
from volte.ir.types import StackType
from volte.ir.values import Var


class Sweep:
    def __init__(
        self,
        builder: Builder,
        active: frozenset[Var],
        overwritten: frozenset[Var],
        transpose: Callable[[Sweep, Op], Sequence[Op]],
    ) -> None:
        """`transpose` emits an op's backward code, and gives the ops that take its place going forwards."""
        self.builder = builder
        self.active = active
        self.overwritten = overwritten
        self.adjoints = Adjoints(builder, active)
        self._transpose = transpose

    def inner(self) -> Sweep:
        """For a region within this one. It starts with no adjoints."""
        return Sweep(self.builder, self.active, self.overwritten, self._transpose)

    def active_among(self, variables: Iterable[Var]) -> list[Var]:
        return sorted(self.active.intersection(variables), key=lambda var: var.order)

    def run(self, ops: Sequence[Op]) -> tuple[Op, ...]:
        """Emit the backward code, and give the forward ops that go with it."""
        for op in ops:
            if isinstance(op, nodes.Check):
                self.builder.facts.assume(op.condition)
        outer = self.builder.location
        forward: list[Op] = []
        for op in reversed(ops):
            self.builder.location = op.location or outer
            forward += reversed(self._transpose(self, op)) if self._matters(op) else (op,)
        self.builder.location = outer
        return tuple(reversed(forward))

    def _matters(self, op: Op) -> bool:
        # An adjoint stack needs an item for every pop, even where that item is zero.
        return any(result in self.adjoints for result in op.results) or any(
            isinstance(var.type, StackType) and var in self.active for var in op.uses
        )
