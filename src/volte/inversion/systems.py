"""Equations in several floats that have no closed form: Newton's method, damped as by Levenberg and Marquardt.

The unknowns and the equations are each laid out as one vector, so the Jacobian is a band or dense. With more equations
than unknowns the search is for least squares, and with fewer for a solution near the seed. As for a single
root, the derivatives are those of Newton steps from the solution.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from volte.autodiff.custom import with_slope_of
from volte.inversion import bands, dense
from volte.inversion.blocks import Block
from volte.inversion.choosers import Choice
from volte.inversion.dense import array, element, total
from volte.inversion.equation import TOLERANCE
from volte.inversion.plan import Method
from volte.inversion.setting import Host
from volte.inversion.slots import Kind, Slot
from volte.inversion.terms import Term, clamp, repeat
from volte.inversion.totality import Cautious
from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, ravel
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, constant, element_of, is_array, shape_of, use
from volte.ir.values import BOOL, FLOAT64, INT64

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

MOST_STEPS = 400
STEPS_PER_START = 80
"""Without parameters, a search that gets nowhere starts again from another point."""
LEAST_DAMPING, FIRST_DAMPING, MOST_DAMPING = 1e-13, 1e-4, 1e8
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class System(Method):
    excess: int | None
    """The sign of the number of equations less that of the unknowns, if that is known."""
    is_linear: bool

    @staticmethod
    def of(block: Block, excess: int | None) -> System:
        op, is_linear = block.ops[-1], dense.is_affine(block.region)
        dormant = is_linear and excess in (0, 1)
        slots = {
            Slot(Kind.SEED, element_of(var), op.location, dormant): shape_of(var) for var in block.sources
        }
        return System(op, block, excess, is_linear, slots=slots)

    @property
    def text(self) -> str:
        how = "as a linear system" if self.is_linear else "numerically"
        return f"solved {how}, with a dense or banded Jacobian"

    @property
    def is_numeric(self) -> bool:
        return True

    @property
    def overdetermined(self) -> bool:
        return self.excess in (1, None)

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return forward.operands(self.block.sources)

    def solve(self, emitter: Emitter) -> None:
        builder, forward, sources = emitter.builder, emitter.forward, self.block.sources
        region = forward.localised(self.block.region)
        seeds, lows, highs, start = list[Operand](), list[Operand](), list[Operand](), ZERO
        for var, model, slot in zip(sources, region.parameters, self.slots, strict=True):
            like, shape = Term(builder, constant(0, element_of(var))), shape_of(model)
            low, high = emitter.domain(var) or (like.like(-math.inf), like.like(math.inf))

            def choice(*at: Index) -> Choice:
                number = Term(builder, start + ravel(at, shape))
                default = clamp(like, low, high) if self.is_linear else _scattered(number, 0, low, high)
                return Choice(Kind.SEED, default, domain=(low, high))

            seeds.append(emitter.slot_array(slot, shape, choice))
            seeds[-1] = builder.full((), seeds[-1]) if is_array(model) and not shape else seeds[-1]
            for ends, end in ((lows, low), (highs, high)):
                ends.append(builder.full(shape, end.operand) if shape else end.operand)
            start += math.prod(shape)
        given = forward.operands(map(use, self.block.equations))
        bits = min(element_of(var).bits for var in (*sources, *self.block.equations))
        vectors = (dense.joined(builder, values) for values in (given, lows, highs))
        search = _Search(
            builder, emitter.host, dense.on_vectors(builder, region), self.excess, bits, *vectors
        )
        seed = dense.joined(builder, seeds)
        x, miss = search.run(seed, restarts=not (self.is_linear or emitter.chooser.has_preferences))
        emitter.verdict.require(miss.equals(0), "the numerical search did not converge", miss)
        for var, value in zip(
            sources, dense.parted(builder, search.with_slopes(x, seed), region.parameters), strict=True
        ):
            emitter.bind(var, value)
        dense.measure(emitter, self.block)


def _scattered(number: Term, attempt: Term | int, low: Term, high: Term) -> Term:
    """A start for this unknown. A regular pattern, such as all zeros, is often where the Jacobian is singular."""
    round = number.like(attempt).cast(FLOAT64)
    phase = (number.cast(FLOAT64) + 1) * GOLDEN * (round * math.sqrt(2) + 1)
    share = phase - phase.apply("floor")
    free = round.equals(0).select(share * 0.5 + 0.25, (share - 0.5) * (round * 4)).cast(low.type)
    inward = (free <= low).select(low + abs(free), (free >= high).select(high - abs(free), free))
    share = round.equals(0).select(share * 0.2 + 0.4, share).cast(low.type)
    return (high - low < math.inf).select(low + (high - low) * share, inward)


@dataclass(frozen=True)
class _Search:
    builder: Builder
    host: Host | None
    function: Region
    excess: int | None
    bits: int
    target: Operand
    low: Operand
    high: Operand

    @property
    def _rows(self) -> Shape:
        return shape_of(self.target)

    @property
    def _columns(self) -> Shape:
        return shape_of(self.low)

    def _at(self, value: Operand, *at: Index) -> Term:
        return element(self.builder, value, *at)

    def _confined(self, value: Term, j: Index) -> Term:
        return clamp(value, self._at(self.low, j), self._at(self.high, j))

    def _errors(self, values: Operand) -> Operand:
        return array(self.builder, self._rows, lambda i: self._at(values, i) - self._at(self.target, i))

    def _cost(self, x: Operand) -> Term:
        errors = self._errors(Rewriter(self.builder).inline(self.function, (x,))[0])
        cost = total(self.builder, self._rows, lambda i: self._at(errors, i) * self._at(errors, i))
        return cost.equals(cost).select(cost, math.inf)

    def _correction(self, x: Operand, damping: Term) -> Operand:
        """What to take off x. Without damping it is Newton's step, or Gauss's."""
        builder = self.builder
        if not self.host or not bands.is_worthwhile(self.host, *self._columns):
            return self._dense_correction(x, damping)
        # Among many solutions, the least damping picks the nearest.
        problem = self._errors, damping.apply("maximum", LEAST_DAMPING**1.25 if self.excess == -1 else 0)
        change, _, fits = bands.factored(builder, self.host, self.function, x, self.bits, problem)
        return builder.branch(
            fits.operand, lambda: (change.operand,), lambda: (self._dense_correction(x, damping),)
        )[0]

    def _dense_correction(self, x: Operand, damping: Term) -> Operand:
        builder, at, is_wide = self.builder, self._at, self.excess == -1
        values, slopes = dense.linearised(builder, self.function, x, is_wide)
        errors = self._errors(values)
        (side,), inner = (self._rows, self._columns) if is_wide else (self._columns, self._rows)

        def entry(k: Index, j: Index) -> Term:
            return at(slopes, j, k) if is_wide else at(slopes, k, j)

        def normal_equations() -> Sequence[Operand]:
            def damped(i: Index, j: Index) -> Term:
                value = total(builder, inner, lambda k: entry(k, i) * entry(k, j))
                raised = value * (damping.apply("maximum", LEAST_DAMPING) + 1) + 1e-200
                return Term(builder, i).equals(Term(builder, j)).select(raised, value)

            def right(i: Index, _: Index) -> Term:
                return (
                    at(errors, i) if is_wide else total(builder, inner, lambda k: entry(k, i) * at(errors, k))
                )

            return array(builder, (side, side), damped), array(builder, (side, ONE), right)

        def plain_equations() -> Sequence[Operand]:
            return array(builder, (side, side), entry), array(
                builder, (side, ONE), lambda i, _: at(errors, i)
            )

        is_plain = damping.equals(0) if self.excess == 0 else damping.like(False, BOOL)
        found, _ = dense.solved(
            builder, self.host, *builder.branch(is_plain.operand, plain_equations, normal_equations)
        )
        if is_wide:
            return array(
                builder,
                self._columns,
                lambda j: total(builder, (side,), lambda i: entry(j, i) * at(found, i, ZERO)),
            )
        return array(builder, self._columns, lambda j: at(found, j, ZERO))

    def run(self, seed: Operand, restarts: bool) -> tuple[Operand, Term]:
        """The best point, and 0 if it is a solution or else by how much it misses."""
        builder, at = self.builder, self._at
        size = total(builder, self._rows, lambda i: at(self.target, i) * at(self.target, i))
        size = (size < math.inf).select(size, 0)
        floor = size * float(np.finfo(f"f{self.bits // 8}").eps) ** 2
        enough = (size + 1) * TOLERANCE[self.bits] ** 2

        def step(_: Term, x: Term, cost: Term, damping: Term, age: Term, attempt: Term) -> Sequence[Term]:
            def corrected() -> Sequence[Operand]:
                change = self._correction(x.operand, damping)
                return (
                    array(
                        builder, self._columns, lambda j: self._confined(at(x.operand, j) - at(change, j), j)
                    ),
                )

            def fresh_start() -> Sequence[Operand]:
                def start(j: Index) -> Term:
                    value = _scattered(Term(builder, j), attempt, at(self.low, j), at(self.high, j))
                    return self._confined(attempt.equals(0).select(at(seed, j), value), j)

                return (array(builder, self._columns, start),)

            is_new = age.equals(0)
            (trial,) = builder.branch(is_new.operand, fresh_start, corrected)
            trial_cost = self._cost(trial)
            better = is_new | (trial_cost < cost)
            kept = array(builder, self._columns, lambda j: better.select(at(trial, j), at(x.operand, j)))
            # Near a solution, a step that gains little has met rounding error.
            done = ((cost <= enough) & ~is_new & ~(trial_cost < cost * 0.9)) | (trial_cost <= floor)
            cost = better.select(trial_cost, cost)
            eased = (is_new | (damping <= FIRST_DAMPING * 1e-3)).select(damping.like(0), damping * 0.2)
            damping = better.select(eased, damping.equals(0).select(damping.like(FIRST_DAMPING), damping * 8))
            lost = ((damping > MOST_DAMPING) | cost.equals(math.inf)) & (cost > enough)
            if restarts:
                lost = lost | ((age >= STEPS_PER_START) & (cost > enough))
            proceed = ~done if restarts else ~done & ~lost
            return (
                proceed,
                Term(builder, kept),
                cost,
                damping,
                lost.select(age.like(0), age + 1),
                attempt + lost.cast(INT64),
            )

        zero = Term(builder, ZERO)
        x, cost, *_ = repeat(
            MOST_STEPS, (Term(builder, seed), size.like(math.inf), size.like(0), zero, zero), step
        )
        miss = (cost <= enough).select(cost.like(0), cost.apply("sqrt"))
        return x.operand, miss.apply("with_slope_of", 0)

    def with_slopes(self, x: Operand, seed: Operand) -> Operand:
        """Among many solutions, the derivative is that of the one nearest to x as it moves with the seed."""
        builder, zero = self.builder, constant(0, FLOAT64)
        if not (steps := dense.newton_steps(self.host)):
            return x
        model = with_slope_of(builder, x, seed if self.excess == -1 else zero)
        for _ in range(steps):
            change = self._correction(model, Term(builder, zero))
            moved = array(builder, self._columns, lambda j: self._at(model, j) - self._at(change, j))
            model = with_slope_of(builder, x, moved)
        return model
