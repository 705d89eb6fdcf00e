"""Closed forms for blocks of scalars. Like a rule, a formula is written once and run in three ways."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from volte.inversion import dense
from volte.inversion.blocks import Block
from volte.inversion.choosers import Choice, Limits
from volte.inversion.equation import Equation, is_near
from volte.inversion.plan import Method
from volte.inversion.slots import Slot
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Reasons, Verdict
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.types import Operand, Shape, use
from volte.ir.values import Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter


@dataclass(frozen=True)
class Site:
    """What a formula works with."""

    block: Block
    forward: Cautious
    verdict: Verdict
    supplier: Callable[[Var, Choice], Term]
    domain: Callable[[Var], Limits | None] = lambda var: None

    @staticmethod
    def for_planning(block: Block) -> Site:
        """Known values stand for themselves, so constants fold. What is emitted is thrown away."""
        builder = Builder()
        return Site(block, Cautious(builder, False), Verdict(builder, Reasons()), lambda _, c: c.default)

    def known(self, operand: Operand) -> Term:
        return Term(self.forward.builder, self.forward.operand(operand))

    @property
    def given(self) -> list[Term]:
        return [self.known(use(var)) for var in self.block.equations]

    def run(self, *values: Term) -> list[Term]:
        """The block's results for these values of its unknowns."""
        results = self.forward.fork().inline(self.block.region, [value.operand for value in values])
        return [Term(self.forward.builder, result) for result in results]

    def confirmed(self, *values: Term) -> Sequence[Term]:
        for found, wanted in zip(self.run(*values), self.given, strict=True):
            distance = found - wanted if found.type.is_float else None
            self.verdict.require(is_near(found, wanted), "no input gives this value here", distance)
        return values

    def equation(self, position: int = 0, name: str = "", z: Term | None = None, *known: Term) -> Equation:
        """For one unknown x, the equation `z = name(x, *known)`. Without a name it serves only for its slots."""
        source = self.block.sources[position]
        op = nodes.Apply(name, (use(source), *(term.operand for term in known)), Var(source.type))
        z = self.given[0] if z is None else z
        return Equation(op, (0,), z, known, self.verdict, partial(self.supplier, source), self.domain(source))


Solver = Callable[[Site], Sequence[Term]]


@dataclass(frozen=True, eq=False)
class Formula(Method):
    solver: Solver
    description: str
    leaves_equations: bool = False

    @staticmethod
    def of(block: Block, solver: Solver, description: str, leaves_equations: bool = False) -> Formula:
        op, slots = block.ops[-1], dict[Slot, Shape]()

        def note(_: Var, choice: Choice) -> Term:
            slots[Slot(choice.kind, choice.default.type, op.location, choice.dormant)] = ()
            return choice.default

        site = Site.for_planning(block)
        solver(Site(block, site.forward, site.verdict, note))
        return Formula(op, block, solver, description, leaves_equations, slots=slots)

    @property
    def text(self) -> str:
        return self.description

    @property
    def overdetermined(self) -> bool:
        return self.leaves_equations

    def solve(self, emitter: Emitter) -> None:
        slots = iter(self.slots)

        def supply(_: Var, choice: Choice) -> Term:
            return emitter.slot(next(slots), choice)

        values = self.solver(Site(self.block, emitter.forward, emitter.verdict, supply, emitter.domain))
        for var, value in zip(self.block.sources, values, strict=True):
            emitter.bind(var, value.operand)
        dense.measure(emitter, self.block)

    def record(self, forward: Cautious) -> Sequence[Operand]:
        values = []

        def generate(source: Var, choice: Choice) -> Term:
            value = choice.generate(Term(forward.builder, forward.operand(use(source))))
            values.append(value.operand)
            return value

        self.solver(Site(self.block, forward, Verdict(forward.builder, Reasons()), generate))
        return values
