"""Unknown terms that are added into known bins: each bin's total is shared out among its terms.

    np.add.at(totals, bins, g(x))           g(x[i]) is a slot, plus an equal part of what its bin then lacks

Integers do not divide, so the first term of a bin takes all that is lacking.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from volte.inversion import cells
from volte.inversion.backward import cells_of
from volte.inversion.choosers import Choice
from volte.inversion.dense import array, element
from volte.inversion.footprints import Footprint
from volte.inversion.plan import Stuck
from volte.inversion.reductions import Share
from volte.inversion.slots import Kind
from volte.inversion.state import State
from volte.inversion.terms import Term
from volte.ir import nodes
from volte.ir.index import Index, product, ravel
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, constant, shape_of
from volte.ir.values import TRUE

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter


@dataclass(frozen=True, eq=False)
class Bins(Share):
    op: nodes.Scatter
    places: Footprint

    @staticmethod
    def of(state: State, op: Op) -> Bins | None:
        if not isinstance(op, nodes.Scatter) or op.operator != "add" or op.enabled != TRUE:
            return None
        if op.array in state.unknown:
            return None
        try:
            places = cells_of(op, op.array, op.indices, state)
        except Stuck:
            return None
        share = Share.among(
            state, op, "add", Region(op.body.parameters, op.body.ops, (op.value,)), op.extents
        )
        if share is None:
            return None
        return Bins(op, share.block, "add", share.terms, share.slot, places, slots=share.slots)

    @property
    def text(self) -> str:
        return "the total of each bin is shared out among its terms"

    def solve(self, emitter: Emitter) -> None:
        emitter.refuse_to_measure("adding into bins loses dimensions")
        builder, forward = emitter.builder, emitter.forward
        before, after = forward.operands((self.op.array, self.op.result))
        extents, zero = forward.sizes(self.op.extents), Term(builder, constant(0, self.slot.element))
        wishes = emitter.slot_array(self.slot, extents, lambda *_: Choice(Kind.VALUE, zero))

        def binned(operator: str, start: Operand, value: Callable[..., Operand]) -> Operand:
            return forward.scatter(
                start,
                extents,
                lambda *at: (TRUE, value(*at), *forward.inline(self.places.places, at)),
                operator,
            )

        reached = binned("add", before, lambda *at: builder.read(wishes, at))
        counts = binned("add", builder.zeros_like(before), lambda *_: zero.like(1).operand)
        firsts = binned(
            "minimum", builder.full(shape_of(before), product(extents)), lambda *at: ravel(at, extents)
        )

        def term(*at: Index) -> Term:
            goal, got, count, first = (
                Term(builder, cells.read(forward, each, self.places, at))
                for each in (after, reached, counts, firsts)
            )
            wish, is_first = element(builder, wishes, *at), first.equals(Term(builder, ravel(at, extents)))
            return wish + ((goal - got) / count if zero.type.is_float else is_first.select(goal - got, 0))

        emitter.bind(self.terms.op.result, array(builder, extents, term))
        emitter.elementwise(self.terms)
