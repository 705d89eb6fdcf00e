"""One backward walk over the ops of one region.

    forward:  %a = ...; %b = ...; %c = ...          backward: transpose %c; transpose %b; transpose %a

An op is passed over if none of its results has an adjoint.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence

from volte.autodiff.activity import overwritten_arrays
from volte.autodiff.reverse.adjoints import Adjoints
from volte.autodiff.reverse.order import first_writes
from volte.autodiff.reverse.routes import Routes, RoutesWithin
from volte.autodiff.settings import Settings
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region
from volte.ir.types import StackType
from volte.ir.values import Var


class Sweep:
    def __init__(
        self,
        builder: Builder,
        region: Region,
        active: frozenset[Var],
        settings: Settings,
        transpose: Callable[[Sweep, Op], Sequence[Op]],
        overwritten_later: Iterable[Var] = (),
    ) -> None:
        """`transpose` emits an op's backward code, and gives the ops that take its place going forwards."""
        self.builder = builder
        self.active = active
        self.settings = settings
        self.adjoints = Adjoints(builder, active)
        self.routes = Routes()
        self.is_in_loop = False
        self.is_in_lanes = False
        """Whether the nearest loop around has independent iterations."""
        self.level = ZERO
        """How many recursive calls are open."""
        self.calls_to_repeat: frozenset[Op] = frozenset()
        self.first_writes: frozenset[Op] = frozenset()
        """The writes whose transposes need not clear anything, since nobody asks for the old element's adjoint."""
        self.stack_bytes: dict[Var, Index] = {}
        """Estimates, for the tapes that are stacks."""
        self._overwritten = overwritten_arrays(region).union(overwritten_later)
        self._transpose = transpose
        self._new_arrays: set[Var] = set()

    def inner(self, routes: Routes | None = None) -> Sweep:
        """For a region within this one: a loop's body, if it has routes. It starts with no adjoints."""
        inner = copy.copy(self)
        inner.adjoints = Adjoints(self.builder, self.active)
        inner.routes, inner.is_in_loop = routes or self.routes, self.is_in_loop or routes is not None
        return inner

    def routes_within(self, op: Op) -> RoutesWithin:
        cheap = self._new_arrays if self.is_in_loop else None
        return RoutesWithin(self.routes, op, self.builder.facts, self._overwritten, cheap)

    def is_overwritten(self, var: Var) -> bool:
        """Whether to need this array backwards is to need a copy of it."""
        return var in self._overwritten and not self.routes.keeps(var)

    def active_among(self, variables: Iterable[Var]) -> list[Var]:
        return sorted(self.active.intersection(variables), key=lambda var: var.order)

    def run(self, ops: Sequence[Op]) -> tuple[Op, ...]:
        """Emit the backward code, and give the forward ops that go with it."""
        self._new_arrays = _new_arrays(ops)
        for op in ops:
            if isinstance(op, nodes.Check):
                self.builder.facts.assume(op.condition)
        self.first_writes |= frozenset(first_writes(ops, self.active, self.builder.facts))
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


def _new_arrays(ops: Iterable[Op]) -> set[Var]:
    """The arrays whose memory these very ops make."""
    found: set[Var] = set()
    for op in ops:
        if isinstance(op, nodes.Map | nodes.Empty) or (
            isinstance(op, nodes.Update | nodes.Scatter) and op.array in found
        ):
            found.update(op.results)
        elif isinstance(op, nodes.Loop):
            found.update(
                result for result, first in zip(op.results, op.initial, strict=True) if first in found
            )
    return found
