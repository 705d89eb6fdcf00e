"""Values that are chosen although an equation still holds them, and inverses that a user or the library supplies.

    y = e / e.sum()                 any sum will do, if y adds up to 1
    y = x[np.argsort(x)]            any order will do, if y is sorted

The replay tests those conditions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING

from volte.inversion import dense
from volte.inversion.blocks import Block, ancestors
from volte.inversion.choosers import Choice, Chooser, Picker
from volte.inversion.comparing import conform
from volte.inversion.plan import Method
from volte.inversion.shortcuts import Linear, Shortcut
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import State, variable
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Verdict
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import Index, product, unravel
from volte.ir.nodes import Op
from volte.ir.types import Operand, as_index, constant, element_of, is_array, shape_of, use
from volte.ir.values import INT64, Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter


@dataclass(frozen=True, eq=False)
class Guess(Method):
    """Its block has one source and no equation."""

    @property
    def overdetermined(self) -> bool:
        return True

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return forward.operands(self.block.sources)


@dataclass(frozen=True, eq=False)
class Normaliser(Guess):
    default: int

    @staticmethod
    def of(state: State, op: Op) -> Normaliser | None:
        """For a map that divides by a reduction of the same unknowns, or takes one off."""
        missing = state.missing(op)
        if not isinstance(op, nodes.Map) or len(op.results) != 1 or len(missing) != 2:
            return None
        ratio = applied(op.body.results[0], "divide")
        operands = ratio or applied(op.body.results[0], "subtract")
        if not operands or not isinstance(var := operands[1], Var) or not element_of(var).is_float:
            return None
        if var not in missing:
            read = var.definition
            if not isinstance(read, nodes.Read) or all(read.uses & {point} for point in op.body.parameters):
                return None
            var = read.array
        if var not in missing or var in state.partial or var not in state.definition:
            return None
        (other,) = (each for each in missing if each is not var)
        earlier = ancestors(state, [var])
        makers = nodes.Region(
            (),
            tuple(state.definition[v] for v in earlier - ancestors(state, [other]) if v in state.definition),
            (),
        )
        if earlier.isdisjoint(ancestors(state, [other])) or not any(
            isinstance(inner, nodes.Reduce) for inner in makers.walk()
        ):
            return None
        slots = {Slot(Kind.VALUE, element_of(var), op.location): shape_of(var)}
        return Normaliser(op, Block((var,), (op,), ()), 1 if ratio else 0, slots=slots)

    @property
    def text(self) -> str:
        return "what normalises the values is a parameter"

    def solve(self, emitter: Emitter) -> None:
        (var,), (slot,), builder = self.block.sources, self.slots, emitter.builder
        default = Term(builder, constant(self.default, element_of(var)))
        choice = Choice(Kind.VALUE, default, span=(default * 0.25, default * 4) if self.default else None)
        value = emitter.slot_array(slot, emitter.forward.sizes(shape_of(var)), lambda *_: choice)
        emitter.bind(var, builder.full((), value) if is_array(var) and not is_array(value) else value)


@dataclass(frozen=True, eq=False)
class Order(Guess):
    axis: int

    @staticmethod
    def of(state: State, op: Op) -> Order | None:
        """For a map that rearranges an unknown along one axis, by an order that was computed from it."""
        if not isinstance(op, nodes.Map) or not isinstance(
            read := (variable(op.body.results[0]) or Var(INT64)).definition, nodes.Read
        ):
            return None
        here = tuple(map(Index.of, op.body.parameters))
        orders = [inner for inner in op.body.ops if isinstance(inner, nodes.Read) and inner is not read]
        moved = [
            axis
            for axis, (index, point) in enumerate(zip(read.indices, here, strict=False))
            if index != point
        ]
        if (
            len(orders) != 1
            or len(moved) != 1
            or not state.facts.same_shape(shape_of(read.array), op.extents)
        ):
            return None
        order = orders[0].array
        is_whole = (
            order in state.unknown
            and order not in state.partial
            and state.facts.same_shape(shape_of(order), op.extents)
        )
        if (
            not is_whole
            or element_of(order) is not INT64
            or ancestors(state, [order]).isdisjoint(ancestors(state, [read.array]))
        ):
            return None
        return Order(
            op,
            Block((order,), (op,), ()),
            moved[0],
            slots={Slot(Kind.PERMUTATION, INT64, op.location): op.extents},
        )

    @property
    def text(self) -> str:
        return "the order before sorting is a parameter"

    def solve(self, emitter: Emitter) -> None:
        (var,), (slot,), builder, axis = self.block.sources, self.slots, emitter.builder, self.axis
        shape, picker = emitter.forward.sizes(shape_of(var)), emitter.chooser
        if not isinstance(picker, Picker):
            emitter.bind(
                var, emitter.slot_array(slot, shape, lambda *at: Choice(slot.kind, Term(builder, at[axis])))
            )
            return

        def exchange(number: Index, verdict: Verdict, order: Operand) -> Sequence[Operand]:
            """One step of Fisher and Yates's shuffle."""
            here = unravel(number, shape)
            rest = Term(builder, shape[axis] - here[axis])
            offset = picker.pick(slot, rest, (*(emitter.position or ()), number), verdict)
            there = (*here[:axis], here[axis] + as_index(offset.operand), *here[axis + 1 :])
            first, second = builder.read(order, here), builder.read(order, there)
            return (builder.update(builder.update(order, here, second), there, first),)

        emitter.bind(
            var,
            emitter.verdict.loop(product(shape), (builder.map(shape, lambda *at: at[axis]),), exchange)[0],
        )


@dataclass(frozen=True, eq=False)
class Custom(Method):
    op: Shortcut

    @staticmethod
    def of(state: State, op: Shortcut) -> Custom | None:
        sources = tuple(var for var in map(variable, op.inputs) if var is not None and var in state.unknown)
        if not state.knows(*op.others, *map(use, op.results)) or len(set(sources)) < len(sources):
            return None
        if set(state.missing(op)) != set(sources):
            return None
        return Custom(op, Block(sources, (op,), op.results))

    @property
    def text(self) -> str:
        return "solved by its `custom_inverse` rule"

    @property
    def overdetermined(self) -> bool:
        return len(self.block.sources) < len(self.op.inputs)

    def solve(self, emitter: Emitter) -> None:
        self._bind(emitter, self.op.undo(emitter.forward))
        dense.measure(emitter, self.block)

    def _bind(self, emitter: Emitter, inputs: Sequence[Operand]) -> None:
        for operand, value in zip(self.op.inputs, inputs, strict=True):
            if (var := variable(operand)) is not None and var in self.block.sources:
                emitter.bind(var, conform(emitter.verdict, value, emitter.forward.sizes(shape_of(var))))


@dataclass(frozen=True, eq=False)
class Spectrum(Custom):
    """A linear map of the library's. What nothing tells of its results, or it loses of its inputs, is a seed."""

    op: Linear
    dropped: tuple[Var, ...] = ()
    """The results that nothing uses, such as the imaginary part of a transform that is known to be real."""

    @staticmethod
    def of(state: State, op: Shortcut) -> Spectrum | None:
        assert isinstance(op, Linear)
        sources, dropped = tuple(state.missing(op)), tuple(var for var in op.results if var in state.unknown)
        if not state.knows(*op.others) or any(not other.uses.isdisjoint(dropped) for other in state.position):
            return None
        seeded = (*dropped, *(op.inputs if op.excess < 0 else ()))
        slots = {Slot(Kind.SEED, element_of(value), op.location): shape_of(value) for value in seeded}
        equations = tuple(var for var in op.results if var not in dropped)
        return Spectrum(op, Block(sources, (op,), equations), dropped, slots=slots)

    @property
    def text(self) -> str:
        return "undone by the opposite transform"

    @property
    def overdetermined(self) -> bool:
        return self.op.excess > 0 or super().overdetermined

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return forward.operands((*self.dropped, *self.op.inputs))[: len(self.slots)]

    def solve(self, emitter: Emitter) -> None:
        op, forward, builder = self.op, emitter.forward, emitter.builder

        def seed(slot: Slot) -> Operand:
            choice = Choice(Kind.SEED, Term(builder, constant(0, slot.element)))
            return emitter.slot_array(slot, forward.sizes(self.slots[slot]), lambda *_: choice)

        def combined(name: str, left: Operand, right: Operand) -> Operand:
            return builder.map(
                shape_of(left),
                lambda *at: builder.apply(name, builder.read(left, at), builder.read(right, at)),
            )

        seeds = list(map(seed, self.slots))
        forward.bind(self.dropped, seeds[: len(self.dropped)])
        results, start = forward.operands(op.results), seeds[len(self.dropped) :]
        if start and type(emitter.chooser) is not Chooser:
            # The seed is corrected by a preimage of what it misses.
            misses = map(combined, repeat("subtract"), results, op.run(forward, op.function, start))
            values = list(map(combined, repeat("add"), start, op.run(forward, op.rule, list(misses))))
        else:
            values = list(op.undo(forward))
        self._bind(emitter, values)
        if self.slots or op.excess:
            emitter.refuse_to_measure("this transform loses a part of its input")
        if emitter.measures:
            emitter.stretched(Term(builder, op.run(forward, op.stretch, ())[0]), is_logarithm=True)
