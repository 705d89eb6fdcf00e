"""Blocks with a branch whose condition depends on the unknowns: solve for either outcome, keep what is consistent.

    z = 2 * x if x < 0.5 else 2 - 2 * x             x = z / 2,        if that is below 0.5
                                                    x = 1 - z / 2,    if that is not

A bit chooses where both are. It is dropped if the block is proved monotone. Within a block, `abs`, `min`, `max` and
a mask that is used as a number count as branches too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from volte.inversion import dense
from volte.inversion.backward import lifted
from volte.inversion.blocks import Block
from volte.inversion.choosers import Choice
from volte.inversion.comparing import for_each
from volte.inversion.deriving import Deriver
from volte.inversion.equation import is_near
from volte.inversion.parameters import record_arms
from volte.inversion.plan import Method, Plan, Stuck
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import State
from volte.inversion.terms import Term, clamp
from volte.inversion.totality import CONDITION, Cautious, is_condition
from volte.inversion.verdict import OTHERS_MAY_WORK, Searching, Verdict
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, constant, element_of, is_array, shape_of, use
from volte.ir.values import BOOL, FALSE, TRUE, Var
from volte.optimise.dead_code import remove_dead_code

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

MOST_SPLITS = 48
"""Within one outermost split, since their number can double with each condition."""
_EXTREMES = ("maximum", "larger", "minimum", "smaller")


def _split(rewriter: Rewriter, op: Op) -> tuple[Operand, Sequence[Operand]] | None:
    """If the op is a choice: its condition, and unless it has regions its two values."""
    if isinstance(op, nodes.Branch):
        return rewriter.operand(op.condition), ()
    if not isinstance(op, nodes.Apply):
        return None
    a, *others = (Term(rewriter.builder, value) for value in rewriter.operands(op.operands))
    type = element_of(op.result)
    if op.name == "select":
        return a.operand, [term.operand for term in others]
    if op.name == "cast" and a.type is BOOL:
        return a.operand, (constant(1, type), constant(0, type))
    if op.name == "absolute" and type.kind != "u":
        return (a < 0).operand, ((-a).operand, a.operand)
    if op.name == "copysign":
        return (others[0] < 0).operand, ((-abs(a)).operand, abs(a).operand)
    if op.name in _EXTREMES:
        low, high = (a, others[0]) if op.name in _EXTREMES[:2] else (others[0], a)
        return (low < high).operand, (others[0].operand, a.operand)
    return None


class _Specialiser(Deriver):
    """Takes one outcome of the first condition that depends on the unknowns, and checks it at the end."""

    def __init__(self, state: State, block: Block, truth: bool) -> None:
        super().__init__(state)
        self._block, self._truth = block, truth
        self._candidates = set(block.region.ops)
        self._outside = block.region.free
        self.condition: Operand | None = None

    def region(self) -> Region | None:
        def body(*arguments: Operand) -> Sequence[Operand]:
            results = self.inline(self._block.region, arguments)
            if self.condition is not None:
                holds = self.condition if self._truth else self.builder.apply("invert", self.condition)
                self.builder.emit(nodes.Check(CONDITION, (holds,))).location = self._block.ops[-1].location
            return results

        region = self.derive(self._block.sources, body)
        return None if self.condition is None else region

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        condition, values = _split(self, op) or (TRUE, ())
        if condition in (TRUE, FALSE):
            return super().rewrite(op)
        if self.condition is None and op in self._candidates and not condition.variables <= self._outside:
            self.condition = condition
        if condition is not self.condition:
            return super().rewrite(op)
        side = 0 if self._truth else 1
        return (values[side],) if values else self.inline(op.regions[side])


@dataclass(frozen=True, eq=False)
class Cases(Method):
    arms: tuple[Plan, ...]
    bit: Slot

    @staticmethod
    def of(state: State, block: Block, most_searches: float = math.inf) -> Cases | None:
        """An arm may need no more numerical searches than `most_searches`."""
        setting, outer, arms = state.setting, state.setting.splits, []
        if outer >= MOST_SPLITS or not state.partial.keys().isdisjoint(block.sources):
            return None
        setting.splits += 1
        try:
            for truth in (True, False):
                if (region := _Specialiser(state, block, truth).region()) is None:
                    return None
                arms.append(setting.plan(region, region.parameters, state.facts))
                if sum(step.is_numeric and not step.plans for step in arms[-1].walk()) > most_searches:
                    return None
            slots = lifted(block.ops[-1], arms, (), state)
        except Stuck:
            return None
        finally:
            setting.splits = setting.splits if outer else 0
        bit = Slot(Kind.BIT, BOOL, block.ops[-1].location, dormant=True)
        is_unique = (
            block.is_single
            and not any(arm.chooses for arm in arms)
            and (setting.monotone or (not outer and Deriver(state).direction(block)))
        )
        return Cases(block.ops[-1], block, tuple(arms), bit, slots=({} if is_unique else {bit: ()}) | slots)

    @property
    def text(self) -> str:
        return "both branches are solved, and the consistent one is kept"

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.arms

    @property
    def chooses(self) -> bool:
        return all(arm.chooses for arm in self.arms)

    @property
    def overdetermined(self) -> bool:
        """An arm's surplus equations are tested here, since they decide between the arms."""
        return False

    def record(self, forward: Cautious) -> Sequence[Operand]:
        arguments, region = forward.operands(map(use, self.block.sources)), self.arms[0].region
        check = next(op for op in reversed(region.ops) if is_condition(op))
        ops = tuple(op for op in region.ops if not is_condition(op))
        (condition,) = forward.fork().inline(
            remove_dead_code(Region(region.parameters, ops, check.operands)), arguments
        )
        values = record_arms(forward, self, condition, arguments)
        return [
            condition if slot is self.bit else value for slot, value in zip(self.slots, values, strict=True)
        ]

    def solve(self, emitter: Emitter) -> None:
        builder = emitter.builder
        if isinstance(emitter.verdict, Searching):
            first = emitter.slot(self.bit, Choice(Kind.BIT, Term(builder, TRUE)))
            values = emitter.verdict.branch(
                first.operand,
                lambda verdict: self._arm(emitter.within(verdict), self.arms[0]),
                lambda verdict: self._arm(emitter.within(verdict), self.arms[1]),
            )
        else:
            inner = [emitter.within(emitter.verdict.nested()) for _ in self.arms]
            found = list(map(self._arm, inner, self.arms))
            first = self._prefers_first(emitter, inner, found)
            kept = builder.branch(
                first.operand,
                lambda: (*found[0], *inner[0].verdict.values),
                lambda: (*found[1], *inner[1].verdict.values),
            )
            values = kept[: len(found[0])]
            emitter.verdict.include(*kept[len(values) :])
        for var, value in zip(self.block.sources, values, strict=True):
            emitter.bind(var, value)
        if self.bit in self.slots:
            emitter.verdict.reasons.doubt = OTHERS_MAY_WORK

    def _arm(self, emitter: Emitter, arm: Plan) -> Sequence[Operand]:
        builder, forward = emitter.builder, emitter.forward
        given = forward.operands(map(use, self.block.equations))
        emitter.lend_domains(arm.region, self.block.sources)
        if arm.overdetermined or arm.chooses:
            emitter.refuse_to_measure("a branch here is flat")
        values = emitter.run(arm, given.__getitem__)
        if arm.overdetermined:
            for pair in zip(forward.fork().inline(arm.region, values), given, strict=True):
                for_each(emitter.verdict, pair, _reproduces)
        # Both arms must spell a shape alike.
        return [
            builder.map(forward.sizes(shape_of(var)), lambda *at: builder.read(value, at))
            if is_array(var)
            else value
            for var, value in zip(self.block.sources, values, strict=True)
        ]

    def _prefers_first(
        self, emitter: Emitter, inner: Sequence[Emitter], found: Sequence[Sequence[Operand]]
    ) -> Term:
        """An arm that holds beats one that does not. Then comes the bit, or else the better fit."""
        builder = emitter.builder
        first, second = (
            Term(
                builder,
                builder.all(
                    [arm.verdict.ok, *map(_is_admitted, [emitter] * len(values), self.block.sources, values)]
                ),
            )
            for arm, values in zip(inner, found, strict=True)
        )
        exact = [Term(builder, builder.all(arm.exactly)) for arm in inner]
        flat = self.arms[0].chooses and not self.arms[1].chooses
        preferred = (exact[0] & ~exact[1]) if flat else (exact[0] | ~exact[1])
        if self.block.is_single and element_of(self.block.sources[0]).is_integer:
            # As for an index, which may count from either end.
            preferred = (Term(builder, found[0][0]) >= 0) | (Term(builder, found[1][0]) < 0)
        if self.bit in self.slots:
            preferred = emitter.slot(self.bit, Choice(Kind.BIT, preferred))
        return first & (preferred | ~second) | (
            ~first & ~second & Term(builder, builder.all(inner[0].exactly))
        )


def _reproduces(verdict: Verdict, got: Term, wanted: Term) -> None:
    distance = got - wanted if got.type.is_float else None
    verdict.require(is_near(got, wanted), "no branch gives this value", distance)


def _is_admitted(emitter: Emitter, var: Var, value: Operand) -> Operand:
    if (domain := emitter.domain(var)) is None:
        return TRUE

    def inside(*at: Index) -> Term:
        x = dense.element(emitter.builder, value, *at)
        return is_near(x, clamp(x, *domain))

    return dense.total(emitter.builder, shape_of(value), inside, "bitwise_and").operand
