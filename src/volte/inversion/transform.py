"""Inversion as a transform: from a region to IR that solves it for its parameters.

    inversion = Inversion(builder, region)              # plans, or raises CompileError
    solution = inversion.solve(targets, ...)            # emits the inverse where the builder stands
    parameters = inversion.record(arguments)            # emits the function that gives its parameters

The region's free variables are known. The laws, where `ok` is that the solution's code is `FINE`:
- Sound: if ok, the values lie in their domains and the region takes them to the targets, within the tolerance.
  The replay shows that; without it, the guards do, in real arithmetic.
- Complete: with the parameters recorded for some arguments, the solution is those arguments.
- Total: whatever the targets hold, nothing is raised and no access is out of bounds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from volte.errors import CompileError, Failure, NoSolution
from volte.inversion import dense, plan, totality
from volte.inversion.blocks import total_size
from volte.inversion.choosers import Chooser, Given, Random, Tape
from volte.inversion.comparing import Options, compare, confine, conform, convert, largest_of
from volte.inversion.dependence import dependents
from volte.inversion.domains import Domain, spread
from volte.inversion.emission import Emitter
from volte.inversion.guesses import Spectrum
from volte.inversion.parameters import record
from volte.inversion.plan import Stuck
from volte.inversion.preparation import expose_equations, normalise, with_loops_over_bits_unrolled
from volte.inversion.reductions import Product
from volte.inversion.remarks import note_steps
from volte.inversion.scheduler import schedule
from volte.inversion.setting import Host, Setting
from volte.inversion.shortcuts import Linear, Shortcut
from volte.inversion.slots import Slot, addresses
from volte.inversion.state import variable
from volte.inversion.systems import System
from volte.inversion.totality import Cautious
from volte.inversion.verdict import (
    FINE,
    NOT_FOUND,
    NOTHING,
    OTHERS_MAY_WORK,
    Measuring,
    Reasons,
    Searching,
    Verdict,
)
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Apply, Function, Loop, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, shape_of
from volte.ir.values import FALSE, FLOAT64, INT32, Constant, Var
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.derivative_hints import simplify_for_running

__all__ = ["Inversion", "Options", "Solution"]


@dataclass(frozen=True, slots=True)
class Solution:
    values: tuple[Operand, ...]
    verdict: Verdict
    doubt: str = ""
    """Tells a target that has no preimage from one for which none was found."""

    def insist(self) -> None:
        """Raise `NoSolution`, at the line of the first guard that failed."""
        builder, code = self.verdict.builder, self.verdict.code
        outer = builder.location
        for reason, number in self.verdict.reasons.codes.items() if code != FINE else ():
            builder.location = where = reason.location or outer
            line = f' (line {where.line} of "{where.file}": {where.text})' if where else ""
            message = f"no solution{self.doubt or reason.doubt}: {reason.text}{line}".replace(
                "{", "{{"
            ).replace("}", "}}")
            builder.check(
                builder.apply("not_equal", code, Constant(number, INT32)), Failure(NoSolution, message)
            )
        builder.location = outer


class _Opener(Cautious):
    """The replay must see the checks within a user's function that has a rule."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        return Rewriter.rewrite(self, op) if isinstance(op, Linear) else super().rewrite(op)


class Inversion:
    def __init__(
        self,
        builder: Builder,
        region: Region,
        domains: Sequence[Domain | None] = (),
        options: Options | None = None,
        host: Host | None = None,
    ) -> None:
        """Each unknown may have a domain: inclusive limits, of its element type."""
        self._builder, self._options, self._host = builder, options or Options(), host
        self.domains = domains or [None] * len(region.parameters)
        self._region = region = normalise(region, builder.facts)
        if any(type(op) is Shortcut for op in region.walk()):
            self._region = normalise(_Opener(builder, wary=False).localised(region), builder.facts)
        self._varying = dependents(
            (*region.ops, *self._region.ops), (*region.parameters, *self._region.parameters)
        )
        self._wary = totality.needs_caution(self._region, self._varying)
        self.plan = self._planned(region)
        if (self.plan.is_numeric or self.plan.chooses) and any(map(self._hints_at_slope, region.walk())):
            # A value that takes its derivative from elsewhere looks like one with two unknown operands.
            plain = self._planned(simplify_for_running(Function("", region)).body)
            self.plan = self.plan if plain.is_numeric or plain.chooses else plain
        if self.plan.slots and (unrolled := with_loops_over_bits_unrolled(region, builder.facts)):
            with contextlib.suppress(CompileError):
                flat = self._planned(unrolled)
                self.plan = self.plan if flat.slots or flat.is_numeric else flat
        self.unknowns = self._region.parameters
        self.slots: dict[str, Slot] = addresses(self.plan.slots, builder.location)
        self.ranks = {address: len(self.plan.slots[slot]) for address, slot in self.slots.items()}

    def _hints_at_slope(self, op: Op) -> bool:
        return isinstance(op, Apply) and op.name == "with_slope_of" and op in self._varying

    def _planned(self, region: Region) -> plan.Plan:
        self._varying |= dependents(region.ops, region.parameters)
        equations = remove_dead_code(totality.without_soft_checks(region, self._varying))
        equations = expose_equations(equations, equations.parameters)
        self._varying |= dependents(equations.ops, equations.parameters)
        setting = Setting(
            schedule, self._host, self._options.monotone, self._domains_of(equations), self._varying
        )
        spread(Builder(), equations, equations.free, setting.domains)
        try:
            return setting.plan(equations, equations.parameters, self._builder.facts)
        except Stuck as stuck:
            cause, remedy, location = stuck.args
            raise CompileError(cause, remedy, location or self._builder.location) from None

    def _domains_of(self, region: Region) -> dict[Var, Domain]:
        return {var: domain for var, domain in zip(region.parameters, self.domains, strict=True) if domain}

    def record(self, arguments: Sequence[Operand]) -> dict[str, Operand]:
        """The parameters with which `solve` gives these arguments. Raises what the region would."""
        Cautious(self._builder, wary=False).inline(self._region, arguments)
        forward = Cautious(self._builder, wary=False)
        if self.slots:
            forward.inline(self.plan.region, arguments)
        return dict(zip(self.slots, record(forward, self.plan), strict=True))

    def given(self, parameters: Mapping[str, Operand]) -> Chooser:
        """`parameters` have the types and ranks of the slots."""
        return Given({slot: parameters[name] for name, slot in self.slots.items()})

    def random(self, seed: Operand, boldness: Operand) -> Chooser:
        return Random(seed, boldness, {slot: number for number, slot in enumerate(self.slots.values())})

    def solve(self, targets: Sequence[Operand], chooser: Chooser | None = None) -> Solution:
        """`targets` have the ranks of the region's results."""
        verdict = Verdict(self._builder, Reasons())
        if isinstance(chooser, Tape):
            verdict = Searching(self._builder, verdict.reasons, extra=(ZERO, Index(-1), FALSE))
        return self._solve(targets, chooser or Chooser(), verdict)

    def measure(self, targets: Sequence[Operand], chooser: Chooser | None = None) -> tuple[Solution, Operand]:
        """The solution, and the logarithm of the size of the determinant of its Jacobian."""
        builder, region = self._builder, self._region
        remedy = "leave out the results that repeat what others say, or that are no floats"
        if not all(element_of(value).is_float for value in (*region.parameters, *region.results)):
            raise CompileError("there is no log-determinant: the unknowns and results must be floats", remedy)
        if not self.plan.overdetermined:
            verdict = Measuring(builder, Reasons(), extra=(NOTHING,))
            return self._solve(targets, chooser or Chooser(), verdict), verdict.extra[0]
        # An equation may only seem to be left over, since what the scheduler cannot prove it leaves to the replay.
        is_square = builder.facts.equal(total_size(region.parameters), total_size(region.results))
        if not is_square or any(slot.is_continuous for slot in self.slots.values()):
            raise CompileError("there is no log-determinant: the map is over-determined", remedy)
        solution, forward = self.solve(targets, chooser), Cautious(builder, self._wary, self._varying)
        total = forward.localised(totality.without_soft_checks(region, self._varying))
        return solution, (
            -dense.log_determinant(builder, self._host, total, solution.values).cast(FLOAT64)
        ).operand

    def verify(self, targets: Sequence[Operand], values: Sequence[Operand]) -> Solution:
        """Test values that were found in some other way."""
        verdict = Verdict(self._builder, Reasons())
        values = self._confined(verdict, values)
        self._replay(verdict, values, self._converted(verdict, targets), True)
        return Solution(values, verdict)

    def image(self, values: Sequence[Operand], region: Region | None = None) -> tuple[Operand, ...]:
        """The results of the region, or of another on the same unknowns, for values that it may not accept."""
        region = region or self._region
        varying = dependents(region.ops, region.parameters)
        forward = Cautious(self._builder, totality.needs_caution(region, varying), varying)
        return forward.inline(totality.without_soft_checks(region, varying), values)

    def _converted(self, verdict: Verdict, targets: Sequence[Operand]) -> list[Operand]:
        pairs = zip(targets, self._region.results, strict=True)
        return [convert(verdict, target, element_of(like)) for target, like in pairs]

    def _confined(self, verdict: Verdict, values: Sequence[Operand]) -> tuple[Operand, ...]:
        pairs = zip(values, self.domains, strict=True)
        return tuple(confine(verdict, value, domain) if domain else value for value, domain in pairs)

    def _solve(self, targets: Sequence[Operand], chooser: Chooser, verdict: Verdict) -> Solution:
        builder, planned = self._builder, self.plan
        note_steps(builder, planned)
        forward, targets = Cautious(builder, self._wary, self._varying), self._converted(verdict, targets)

        def given(position: int) -> Operand:
            shape = forward.sizes(shape_of(planned.region.results[position]))
            targets[position] = conform(verdict, targets[position], shape)
            return targets[position]

        emitter = Emitter(forward, verdict, chooser, self._domains_of(planned.region), self._host)
        if type(verdict) is Verdict and not any(isinstance(op, Loop) for op in planned.region.walk()):
            # A loop would need to know whether the guards before it hold.
            emitter = replace(emitter, deferred=[])
        values = self._confined(verdict, emitter.run(planned, given))
        unproved = any(step.needs_replay for step in planned.walk() if isinstance(step, plan.Method))
        self._replay(verdict, values, targets, self._options.check or planned.overdetermined or unproved)
        has_parameters = any(not slot.dormant for slot in self.slots.values())
        return Solution(values, verdict, NOT_FOUND * planned.is_numeric + OTHERS_MAY_WORK * has_parameters)

    def _replay(
        self, verdict: Verdict, values: Sequence[Operand], targets: Sequence[Operand], compares: bool
    ) -> None:
        """Run the region on the solution. Even unchecked, that is what tests its checks and surplus equations."""
        builder = self._builder
        if not compares and not any(totality.has_soft_checks(op, self._varying) for op in self._region.ops):
            return
        forward = Cautious(builder, self._wary, self._varying)
        forward.plausible = verdict.ok
        *results, code = forward.inline(
            totality.with_failure_code(self._region, self._varying, verdict.reasons), values
        )
        verdict.include(code, builder.cast(builder.apply("not_equal", code, FINE), FLOAT64))
        if not compares:
            return
        outer = builder.location
        mixes = any(isinstance(step, Product | Spectrum | System | plan.Rewind) for step in self.plan.walk())
        largest = largest_of(builder, targets if mixes else ())
        for source, result, target in zip(self._region.results, results, targets, strict=True):
            var = variable(source)
            builder.location = (var and var.definition and var.definition.location) or outer
            compare(verdict, result, conform(verdict, target, shape_of(result)), self._options, largest)
        builder.location = outer
