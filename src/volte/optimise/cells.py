"""Holds in a scalar the one element of an array that a loop writes again and again.

    for k in range(j):                      s = a[i, j]
        a[i, j] -= a[i, k] * a[k, j]        for k in range(j): s -= a[i, k] * a[k, j]
                                            a[i, j] = s

That needs a proof that no other read of the array meets the element. The loop is then often a reduction.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.accesses import accesses, space_of
from volte.analysis.dependence import defined_within, never_meets, versions
from volte.analysis.independence import carry_independence
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ZERO
from volte.ir.nodes import Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, is_array, shape_of, variables_of
from volte.ir.values import Var

Cell = tuple[Shape, set[Var]]
"""Where the element is, and the versions of its array."""


def rewritten_cells(loop: nodes.Loop, facts: Facts, is_shared: bool) -> dict[int, Cell]:
    """By the position of the carry. A loop that another array keeps in order has none, since it would gain nothing.

    Inside a loop over `prange` the array `is_shared`: an element that is not surely written may be another iteration's.
    """
    found = {k: _cell(loop, k, facts, is_shared) for k, carry in enumerate(loop.carries) if is_array(carry)}
    cells = {k: cell for k, cell in found.items() if cell is not None}
    others = (carry_independence(loop, k, facts, exact=False) for k in found if k not in cells)
    return cells if cells and not any(verdict.obstacle for verdict in others) else {}


def _cell(loop: nodes.Loop, position: int, facts: Facts, is_shared: bool) -> Cell | None:
    carry = loop.carries[position]
    family = None if carry.sizes else versions(loop.body, carry, loop.following[position])
    if family is None:
        return None
    touching = [access for access in accesses(loop.body.ops) if access.array in family]
    writes = [access for access in touching if access.writes]
    if not writes or any(isinstance(write.op, nodes.Scatter) for write in writes):
        return None
    if is_shared and all(write.conditions or write.space for write in writes):
        return None
    place, local = writes[0].indices, defined_within(loop.body)
    if not local.isdisjoint(variables_of(place)) or any(write.indices != place for write in writes):
        return None
    running = facts.child()
    running.assume_nonnegative(loop.count - 1)
    if not all(map(running.inside, place, shape_of(carry))):
        return None
    others = (access for access in touching if access.indices != place)
    is_alone = all(never_meets(access, place, space_of(loop), local, facts) for access in others)
    return (place, family) if is_alone else None


def in_scalars(loop: nodes.Loop, cells: dict[int, Cell], then: Rewriter) -> Sequence[Operand]:
    """Emit the loop with the cells as its carries, through a rewriter that may do more to it."""
    builder = then.builder

    def run() -> Sequence[Operand]:
        holding, starts = _Holding(builder, loop, cells), list(loop.initial)
        for k, (place, _) in cells.items():
            starts[k] = builder.read(loop.initial[k], place)
        with builder.inside(builder.scope()) as draft:
            held = holding.rewrite(
                loop.replace((loop.count, *starts), [Var(var.type) for var in loop.results])
            )
        finals = list(then.inline(draft.close(held or ())))
        for k, (place, _) in cells.items():
            finals[k] = builder.update(loop.initial[k], place, finals[k])
        return finals

    # A loop that never runs need not have its cell in bounds.
    return builder.branch(builder.apply("less", ZERO, loop.count), run, lambda: loop.initial)


class _Holding(Rewriter):
    """Each version of the array stands for its cell."""

    def __init__(self, builder: Builder, loop: nodes.Loop, cells: dict[int, Cell]) -> None:
        super().__init__(builder)
        self._homes = {
            var: (loop.initial[k], place) for k, (place, family) in cells.items() for var in family
        }

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Read | nodes.Update) or op.array not in self._homes:
            return super().rewrite(op)
        if isinstance(op, nodes.Update):
            return (self.operand(op.value),)
        array, place = self._homes[op.array]
        return (
            self.operand(op.array)
            if op.indices == place
            else self.builder.read(array, self.indices(op.indices)),
        )
