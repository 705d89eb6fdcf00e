"""A read of a known table at an unknown index: the index is where the table holds that value.

z = table[i]            i = the first j with table[j] == z; a slot, if there are more
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from volte.inversion import dense
from volte.inversion.blocks import Block
from volte.inversion.formulas import Formula, Site
from volte.inversion.slots import Kind
from volte.inversion.state import State, variable
from volte.inversion.terms import Term
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.types import shape_of, use
from volte.ir.values import INT64


def lookup(state: State, op: nodes.Read) -> Formula | None:
    axes = [axis for axis, index in enumerate(op.indices) if not state.knows(index)]
    if len(axes) != 1 or op.array in state.unknown or (source := variable(op.indices[axes[0]])) is None:
        return None

    def solver(site: Site) -> Sequence[Term]:
        forward, builder, equation = site.forward, site.forward.builder, site.equation()
        size = Term(builder, forward.sizes(shape_of(op.array))[axes[0]])

        def matches(index: Term) -> Term:
            inner = forward.fork()
            inner.bind((source,), (index.operand,))
            value = Term(builder, inner.load(inner.operand(use(op.array)), inner.indices(op.indices)))
            return equation.is_near(value, equation.z) & equation.admits(index)

        def place(index: Index) -> Term:
            return matches(Term(builder, index)).select(Term(builder, index), size)

        extents = forward.sizes(shape_of(op.array))[axes[0] :][:1]
        first = dense.total(builder, extents, place, "minimum")
        count = dense.total(builder, extents, lambda index: matches(Term(builder, index)).cast(INT64))
        within = replace(equation, domain=(size.like(0), size - 1))
        index = within.slot(Kind.VALUE, first, lambda x: x, live=count > 1)
        equation.require((index >= 0) & (index < size) & matches(index), "the table does not hold this value")
        return (index,)

    return Formula.of(Block((source,), (op,), op.results), solver, "looked up in the table")
