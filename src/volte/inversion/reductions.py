"""Reductions over unknowns: products with a known matrix, and sums that are shared out among their terms.

y = m @ x               x = solve(m, y); by least squares if m is tall; nearest to a slot if it is wide
z = sum(g(x))           each g(x[i]) is z / n, plus a slot less the mean of those slots
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from volte.inversion import dense
from volte.inversion.backward import elementwise
from volte.inversion.blocks import Block, stand_in
from volte.inversion.choosers import Choice
from volte.inversion.comparing import Options, compare, conform, largest_of
from volte.inversion.dense import array, element, total
from volte.inversion.parameters import record
from volte.inversion.plan import Elementwise, Method, Piece, Plan, Stuck
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import State
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Verdict
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import ONE, ZERO, Index, product, ravel
from volte.ir.nodes import Op, Region
from volte.ir.table import neutral
from volte.ir.types import ArrayType, Operand, Shape, constant, element_of, shape_of, use
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

MOST_GROWTH = 2.0**-10
"""Of rounding errors, to this share of the right-hand side, before a matrix is taken for singular."""
FEW_ROWS = 4


def _terms(op: Op) -> tuple[nodes.Reduce, Region, tuple[Index, ...]] | None:
    """For a reduction or a map of one: that, a region from the indices of both to a term, and their extents."""
    outer = op if isinstance(op, nodes.Map) else None
    inner = op.body.ops[-1] if isinstance(op, nodes.Map) and op.body.ops else op
    if not isinstance(inner, nodes.Reduce) or len(inner.results) != 1:
        return None
    if outer is None:
        return inner, inner.body, inner.extents
    if outer.body.results != (use(inner.result),) or any(
        e.variables & outer.body.defined for e in inner.extents
    ):
        return None
    parameters, ops = outer.body.parameters + inner.body.parameters, outer.body.ops[:-1] + inner.body.ops
    return inner, Region(parameters, ops, inner.body.results), outer.extents + inner.extents


@dataclass(frozen=True, eq=False)
class Product(Method):
    entry: Region
    """From a row and a column to the matrix's entry."""
    row_axis: int
    """Of the result."""
    axes: tuple[int | None, ...]
    """For each axis of the unknown, the result's axis that it stays, or None for the one that is summed over."""
    excess: int
    """The sign of the number of rows less that of the columns."""

    @staticmethod
    def of(state: State, op: Op, wide: bool) -> Product | None:
        found, sources = _terms(op), state.missing(op)
        if not found or not isinstance(op, nodes.Map) or len(sources) != 1 or not state.setting.host:
            return None
        (reduction, terms, extents), (x,) = found, sources
        if reduction.operators != ("add",) or len(reduction.extents) != 1 or x in state.partial:
            return None
        reads = [inner for inner in terms.ops if x in inner.uses]
        factors = list(applied(terms.results[0], "multiply") or ())
        if len(reads) != 1 or not isinstance(read := reads[0], nodes.Read) or read.result not in factors:
            return None
        factors.remove(read.result)
        *points, summed = terms.parameters
        kept, sizes = (
            [index.atom for index in read.indices],
            dict(zip(terms.parameters, extents, strict=True)),
        )
        rows = [var for var in points if var not in kept]
        if len(rows) != 1 or len(kept) != len(points) or set(kept) != {*points, summed} - {*rows}:
            return None
        entry = remove_dead_code(Region((*rows, summed), terms.ops, tuple(factors)))
        is_whole = state.facts.same_shape(shape_of(x), [sizes[var] for var in kept if isinstance(var, Var)])
        if not is_whole or not element_of(x).is_float or not entry.free.isdisjoint((x, *points)):
            return None
        excess = state.setting.compare(state.facts, sizes[rows[0]], sizes[summed])
        if excess is None or (excess < 0) != wide:
            return None
        axes = tuple(next((k for k, point in enumerate(points) if point is var), None) for var in kept)
        slots = {Slot(Kind.VALUE, element_of(x), op.location): shape_of(x)} if wide else {}
        return Product(
            op, Block((x,), (op,), op.results), entry, points.index(rows[0]), axes, excess, slots=slots
        )

    @property
    def text(self) -> str:
        ways = (
            "solved with the LU factors of the matrix",
            "solved by least squares",
            "solved, up to the matrix's null space",
        )
        return ways[self.excess]

    @property
    def overdetermined(self) -> bool:
        return self.excess > 0

    @property
    def chooses(self) -> bool:
        return self.excess < 0

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return forward.operands(self.block.sources)

    def solve(self, emitter: Emitter) -> None:
        builder, forward, (source,) = emitter.builder, emitter.forward, self.block.sources
        y, shape = forward.operand(self.op.result), forward.sizes(shape_of(source))
        summed, type = self.axes.index(None), element_of(source)
        columns = shape[summed]
        rows = shape_of(y)[self.row_axis] if self.excess else columns
        matrix = builder.map((rows, columns), lambda *at: forward.fork().inline(self.entry, at)[0])

        regularity: list[Operand] = []

        def at(value: Operand, *place: Index) -> Term:
            return element(builder, value, *place)

        def solved(square: Operand, width: Index, right: Callable[..., Term]) -> Operand:
            sides = array(builder, (shape_of(square)[0], width), right)
            found, is_regular = dense.solved(builder, emitter.host, square, sides)
            # Rounding seldom leaves a pivot that is exactly zero. The solution's size shows it instead.
            growth = (
                largest_of(builder, [found]) * largest_of(builder, [square]) * float(np.finfo(type.dtype).eps)
            )
            is_regular &= growth <= largest_of(builder, [sides]) * MOST_GROWTH
            regularity.append(is_regular.operand)
            host = emitter.host
            assert host is not None
            return builder.branch(
                is_regular.operand, lambda: (found,), lambda: host.run("basic_solution", square, sides)
            )[0]

        def applied_to(inverse: Callable[..., Term], values: Operand, *point: Index) -> Term:
            kept = {axis: index for axis, index in zip(self.axes, point, strict=True) if axis is not None}

            def term(i: Index) -> Term:
                return inverse(point[summed], i) * at(
                    values, *(kept.get(axis, i) for axis in range(len(point)))
                )

            return total(builder, (rows,), term)

        if self.excess == 0 and len(shape) == 1:
            found = solved(matrix, ONE, lambda i, _: at(y, i))
            x = array(builder, shape, lambda i: at(found, i, ZERO))
        elif self.excess == 0:
            found = solved(matrix, rows, lambda i, j: Term(builder, i).equals(Term(builder, j)).cast(type))
            x = array(builder, shape, lambda *point: applied_to(lambda *ij: at(found, *ij), y, *point))
        else:
            emitter.refuse_to_measure("the matrix is not square")
            flip = self.excess
            short, long = (columns, rows)[::flip]

            def tall(i: Index, j: Index) -> Term:
                return at(matrix, *(i, j)[::flip])

            gram = array(
                builder,
                (short, short),
                lambda i, j: total(builder, (long,), lambda k: tall(k, i) * tall(k, j)),
            )
            found, zero = solved(gram, long, lambda i, j: tall(j, i)), Term(builder, constant(0, type))
            choice = Choice(Kind.VALUE, zero, domain=emitter.domain(source))
            x = next(
                (emitter.slot_array(slot, shape, lambda *_: choice) for slot in self.slots), None
            ) or builder.full(shape, zero.operand)
            # The second round makes up for what the normal equations lose.
            for _ in range(2):
                (image,) = forward.fork().inline(self.block.region, (x,))
                miss = array(builder, shape_of(y), lambda *point: at(y, *point) - at(image, *point))
                x = array(
                    builder,
                    shape,
                    lambda *p: at(x, *p) + applied_to(lambda *ij: at(found, *ij[::flip]), miss, *p),
                )

        self._require_in_range(emitter, x, rows, builder.all(regularity))
        emitter.bind(source, x)
        if emitter.measures and emitter.host:
            copies = Term(builder, product(shape[:summed] + shape[summed + 1 :])).cast(type)
            emitter.stretched(Term(builder, emitter.host.log_determinant(matrix)) * copies, is_logarithm=True)

    def _require_in_range(self, emitter: Emitter, x: Operand, rows: Index, is_regular: Operand) -> None:
        """If the matrix is singular, only multiplying again shows whether `x` is a solution."""
        builder, forward, axis = emitter.builder, emitter.forward.fork(), self.row_axis
        y = forward.operand(self.op.result)

        def require(verdict: Verdict, image: Operand, target: Operand, scale: Operand) -> Sequence[Operand]:
            reason = "the matrix is singular, and this value is not in its range"
            compare(verdict, image, target, Options(), largest_of(builder, [scale]), reason)
            return ()

        def whole(verdict: Verdict) -> Sequence[Operand]:
            (image,) = forward.inline(self.block.region, (x,))
            return require(verdict, image, conform(verdict, y, shape_of(image)), y)

        def one(inner: Emitter, *point: Index) -> Sequence[Operand]:
            def guard(verdict: Verdict) -> Sequence[Operand]:
                forward.bind(self.block.sources, (x,))
                (image,) = forward.inline(self.op.regions[0], point)
                side = builder.map((rows,), lambda i: builder.read(y, (*point[:axis], i, *point[axis + 1 :])))
                return require(verdict, image, builder.read(y, point), side)

            return inner.verdict.branch(is_regular, lambda _: (), guard)

        if (
            len(shape_of(y)) > 1
            and not self.excess
            and builder.facts.resolve(rows).value in range(FEW_ROWS + 1)
        ):
            # A branch around the whole would need `x` and `y` stored, which costs more than so small a product.
            emitter.each(shape_of(y), False, one)
        else:
            emitter.verdict.branch(is_regular, lambda _: (), whole)


@dataclass(frozen=True, eq=False)
class Share(Method):
    """Chooses the terms of a reduction so that they give its result, and solves each term."""

    operator: str
    terms: Elementwise
    slot: Slot

    @staticmethod
    def of(state: State, op: Op) -> Share | None:
        if (found := _terms(op)) is None:
            return None
        reduction, body, extents = found
        return Share.among(state, op, reduction.operators[0], body, extents)

    @staticmethod
    def among(state: State, op: Op, operator: str, body: Region, extents: Shape) -> Share | None:
        """`body` gives a term, from a point of the extents."""
        type = element_of(op.result)
        if operator == "multiply" and not type.is_float:
            return None
        terms = Var(ArrayType(type, extents))
        try:
            step = elementwise(stand_in((), lambda: nodes.Map(extents, (terms,), body), op), state)
        except Stuck:
            return None
        assert isinstance(step, Elementwise)
        slot, block = Slot(Kind.VALUE, type, op.location), Block(tuple(state.missing(op)), (op,), op.results)
        return Share(op, block, operator, step, slot, slots={slot: extents} | step.slots)

    @property
    def text(self) -> str:
        return "the result is shared out among the terms"

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.terms.plans

    @property
    def learned(self) -> Sequence[Var | Piece]:
        return self.terms.pieces

    @property
    def chooses(self) -> bool:
        return True

    @property
    def needs_replay(self) -> bool:
        """Nothing else notices that there are no terms, or that none of them is the extreme."""
        return True

    def record(self, forward: Cautious) -> Sequence[Operand]:
        terms = forward.rewrite(self.terms.op) or ()
        return *terms, *record(forward, Plan(self.terms.op.body, (self.terms,), (), False, False))

    def solve(self, emitter: Emitter) -> None:
        emitter.refuse_to_measure("a reduction loses dimensions")
        builder, z = emitter.builder, emitter.forward.operand(use(self.op.result))
        extents, outer = emitter.forward.sizes(self.terms.op.extents), len(shape_of(z))
        inner, is_float = extents[outer:], element_of(z).is_float
        count = Term(builder, product(inner)).apply("maximum", 1).cast(element_of(z))

        def choice(*at: Index) -> Choice:
            result = element(builder, z, *at[:outer])
            if self.operator == "add":
                return Choice(Kind.VALUE, result / count if is_float else result // count)
            keeps = self.operator not in ("multiply", "bitwise_xor")
            return Choice(Kind.VALUE, result if keeps else Term(builder, neutral(self.operator, result.type)))

        wishes = emitter.slot_array(self.slot, extents, choice)

        def reached(*point: Index) -> Term:
            return total(builder, inner, lambda *at: element(builder, wishes, *point, *at), self.operator)

        totals = array(builder, extents[:outer], reached) if outer else reached().operand

        def term(*at: Index) -> Term:
            wish = element(builder, wishes, *at)
            goal, got = element(builder, z, *at[:outer]), element(builder, totals, *at[:outer])
            is_first = Term(builder, ravel(at[outer:], inner)).equals(0)
            match self.operator:
                case "add" if is_float:
                    return wish + (goal - got) / count
                case "add":
                    return is_first.select(wish + (goal - got), wish)
                case "bitwise_xor":
                    return is_first.select(wish ^ goal ^ got, wish)
                case "multiply":
                    return (is_first & got.differs(0)).select(wish * (goal / got), wish)
                case "minimum" | "maximum" if is_float:
                    return wish - got + goal
            return wish

        emitter.bind(self.terms.op.result, array(builder, extents, term))
        emitter.elementwise(self.terms)
