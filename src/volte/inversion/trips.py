"""A `while` loop whose condition depends on the unknowns: a `for` loop, with its number of steps as one more unknown.

    while n != 1:                       for _ in range(trips):
        n, steps = f(n), steps + 1          require n != 1;  n = f(n)
                                        require n == 1;  steps = steps + trips

A counter gives the number of steps as here. Without one it is a slot. The last condition may tell the final state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from volte.inversion.blocks import Block
from volte.inversion.dependence import dependents
from volte.inversion.deriving import Deriver
from volte.inversion.parameters import record
from volte.inversion.plan import Method, Plan, Stuck
from volte.inversion.state import State, variable
from volte.inversion.terms import Term
from volte.inversion.totality import CONDITION, MOST_STEPS, Cautious
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, as_index, counter, element_of, fresh, is_array, use
from volte.ir.values import FALSE, INT64, TRUE, Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter


class _Step(Deriver):
    """The body of the loop, where its condition is known."""

    def __init__(self, state: State, loop: nodes.Loop) -> None:
        super().__init__(state)
        self._while = loop

    def outcome(
        self, truth: bool, index: Index, carries: Sequence[Operand]
    ) -> tuple[Operand, Sequence[Operand]]:
        """The condition, and the next carries."""
        loop, condition = self._while, None
        self.bind(loop.body.parameters, (index, *carries))
        for op in loop.body.ops:
            self.run((op,))
            if loop.proceed in op.results:
                condition, self.bound[op.results[op.results.index(loop.proceed)]] = (
                    self.operand(loop.proceed),
                    TRUE if truth else FALSE,
                )
        assert condition is not None
        return condition, self.operands(loop.following)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Branch) and (condition := self.operand(op.condition)) in (TRUE, FALSE):
            return self.inline(op.regions[condition == FALSE])
        return super().rewrite(op)

    def require(self, condition: Operand) -> None:
        op = nodes.Check(CONDITION, (condition,))
        op.location = self._while.location
        # Past the builder, which would simplify all that follows on the strength of it.
        self.builder.current.ops.append(op)


def _increments(state: State, loop: nodes.Loop) -> dict[int, Operand] | None:
    """What each counter grows by. None unless the test comes first, so that the last iteration changes nothing."""
    step, carries = _Step(state, loop), [use(fresh(carry.type)) for carry in loop.carries]
    index = Index.of(counter())
    with step.builder.inside(step.builder.scope()):
        if any(a != b for a, b in zip(step.outcome(False, index, carries)[1], carries, strict=True)):
            # A carry that is known to equal a constant at the end has been replaced by it.
            kept = zip(step.operands(loop.following), carries, strict=True)
            if any(a != b and a.variables for a, b in kept):
                return None
    found = {}
    for k, following in enumerate(step.outcome(True, index, carries)[1]):
        terms = list(applied(following, "add") or ())
        if isinstance(following, Index) and not terms:
            terms = [carries[k], following - as_index(carries[k])]
        if not is_array(following) and carries[k] in terms:
            terms.remove(carries[k])
            if terms[0].variables <= loop.body.free and state.knows(terms[0]) and terms[0] != ZERO:
                found[k] = terms[0]
    return found


@dataclass(frozen=True, eq=False)
class While(Method):
    op: nodes.Loop
    body: Plan
    """Its last target is the number of steps."""
    checks_slots = True

    @staticmethod
    def of(state: State, op: nodes.Loop, equations: Sequence[Var]) -> While | None:
        sources = tuple(state.missing(op))
        is_plain = op.count == nodes.FOREVER and variable(op.proceed) in op.body.defined.difference(
            op.carries
        )
        if not is_plain or not op.body.free.isdisjoint(sources) or any(var.sizes for var in op.carries):
            return None
        if op not in dependents((op,), sources) or (increments := _increments(state, op)) is None:
            return None
        step, trips = _Step(state, op), Var(INT64, (0, MOST_STEPS))
        builder = step.builder

        def body(*arguments: Operand) -> Sequence[Operand]:
            step.bind(sources, arguments)
            count, initial = as_index(builder.current.parameter(trips)), step.operands(op.initial)
            exact = {
                k: v
                for k, v in increments.items()
                if not element_of(v).is_float and state.knows(op.initial[k])
            }

            def counted(steps: Index, carries: Sequence[Operand]) -> list[Operand]:
                done = Term(builder, steps)
                return [
                    (
                        done.cast(element_of(carry)) * Term(builder, exact[k]) + Term(builder, initial[k])
                    ).operand
                    if k in exact
                    else carry
                    for k, carry in enumerate(carries)
                ]

            def advance(index: Index, *carries: Operand) -> Sequence[Operand]:
                condition, following = step.outcome(True, index, counted(index, carries))
                step.require(condition)
                return following

            builder.location = op.location
            finals = counted(count, builder.loop(count, initial, advance))
            step.require(builder.apply("invert", step.outcome(False, count, finals)[0]))
            return [finals[op.results.index(var)] for var in equations]

        state.setting.counts.add(trips)
        region = step.derive(sources, body)
        try:
            planned = state.setting.plan(region, region.parameters, state.facts)
        except Stuck:
            return None
        return While(op, Block(sources, (op,), tuple(equations)), planned, slots=planned.slots)

    @property
    def text(self) -> str:
        return "the loop is run backwards, under its condition"

    @property
    def plans(self) -> tuple[Plan, ...]:
        return (self.body,)

    @property
    def chooses(self) -> bool:
        return False

    def record(self, forward: Cautious) -> Sequence[Operand]:
        op, last, trips = self.op, Var(INT64), Var(INT64, (0, 2**53))
        body = Region((*op.body.parameters, last), op.body.ops, (*op.body.results, Index.of(op.index)))
        counting = nodes.Loop(
            nodes.SEQUENTIAL, (*op.operands, ZERO), (*(fresh(v.type) for v in op.results), trips), body
        )
        (count,) = forward.fork().inline(Region((), (counting,), (use(trips),)))
        forward.inline(self.body.region, (*forward.operands(map(use, self.block.sources)), count))
        return record(forward, self.body)

    def solve(self, emitter: Emitter) -> None:
        # The shapes of the slots are checked within, where the number of steps is known.
        inner = replace(emitter, domains=dict(emitter.domains), started=set(), exactly=[])
        inner.lend_domains(self.body.region, self.block.sources)
        given = emitter.forward.operands(map(use, self.block.equations))
        for var, value in zip(self.block.sources, inner.run(self.body, given.__getitem__), strict=False):
            emitter.bind(var, value)
