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

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from volte.errors import CompileError, Failure, NoSolution
from volte.inversion import totality
from volte.inversion.dependence import dependents
from volte.inversion.domains import Domain, spread
from volte.inversion.emission import Emitter
from volte.inversion.equation import clamp, slack
from volte.inversion.parameters import record
from volte.inversion.plan import Stuck
from volte.inversion.preparation import expose_equations, normalise
from volte.inversion.scheduler import schedule
from volte.inversion.slots import Slot, addresses
from volte.inversion.state import variable
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import FINE, Reasons, Verdict
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, element_of, is_array, shape_of
from volte.ir.values import FLOAT64, INT32, Constant, Scalar
from volte.optimise.dead_code import remove_dead_code

DEFAULT_TOLERANCE = {32: 1e-4, 64: 1e-9}
"""By float width, both relative and absolute."""


@dataclass(frozen=True, slots=True)
class Options:
    check: bool = True
    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True, slots=True)
class Solution:
    values: tuple[Operand, ...]
    verdict: Verdict
    has_choices: bool

    def insist(self) -> None:
        """Raise `NoSolution`, at the line of the first guard that failed."""
        builder, code = self.verdict.builder, self.verdict.code
        outer = builder.location
        heading = "no solution with these parameters" if self.has_choices else "no solution"
        for reason, number in self.verdict.reasons.codes.items() if code != FINE else ():
            builder.location = where = reason.location or outer
            line = f' (line {where.line} of "{where.file}": {where.text})' if where else ""
            message = f"{heading}: {reason.text}{line}".replace("{", "{{").replace("}", "}}")
            builder.check(
                builder.apply("not_equal", code, Constant(number, INT32)), Failure(NoSolution, message)
            )
        builder.location = outer


class Inversion:
    def __init__(self, builder: Builder, region: Region) -> None:
        self._builder = builder
        self._region = normalise(region, builder.facts)
        self._varying = dependents(self._region.ops, self._region.parameters)
        self._wary = totality.needs_caution(self._region, self._varying)
        equations = expose_equations(
            remove_dead_code(totality.without_soft_checks(self._region, self._varying))
        )
        try:
            self._plan = schedule(equations, equations.parameters, builder.facts)
        except Stuck as stuck:
            cause, remedy, location = stuck.args
            raise CompileError(cause, remedy, location or builder.location) from None
        self.shapes = [shape_of(result) for result in self._region.results]
        self.slots: dict[str, Slot] = addresses(self._plan.slots)
        self.ranks = {address: len(self._plan.slots[slot]) for address, slot in self.slots.items()}

    def record(self, arguments: Sequence[Operand]) -> dict[str, Operand]:
        """The parameters with which `solve` gives these arguments. Raises what the region would."""
        Rewriter(self._builder).inline(self._region, arguments)
        forward = Cautious(self._builder, wary=False)
        if self.slots:
            forward.inline(self._plan.region, arguments)
        return dict(zip(self.slots, record(forward, self._plan), strict=True))

    def solve(
        self,
        targets: Sequence[Operand],
        parameters: Mapping[str, Operand] | None,
        domains: Sequence[Domain | None],
        options: Options,
    ) -> Solution:
        """`targets` have the ranks of the region's results, and `parameters` the types and ranks of the slots.

        Each unknown may have a domain: inclusive limits, of its element type.
        """
        builder = self._builder
        forward, verdict = Cautious(builder, self._wary, self._varying), Verdict(builder, Reasons())
        supplied = (
            None if parameters is None else {slot: parameters[name] for name, slot in self.slots.items()}
        )
        conformed: dict[int, Operand] = {}
        targets = [
            _convert(verdict, v, element_of(like))
            for v, like in zip(targets, self._region.results, strict=True)
        ]

        def given(position: int) -> Operand:
            shape = forward.sizes(shape_of(self._plan.region.results[position]))
            conformed[position] = _conform(verdict, targets[position], shape)
            return conformed[position]

        values = Emitter(forward, verdict, supplied, spread(builder, self._plan.region, domains)).run(
            self._plan, given
        )
        values = tuple(
            _confine(verdict, value, domain) if domain else value
            for value, domain in zip(values, domains, strict=True)
        )
        targets = [conformed.get(position, target) for position, target in enumerate(targets)]
        self._replay(verdict, values, targets, options)
        return Solution(values, verdict, any(not slot.dormant for slot in self.slots.values()))

    def _replay(
        self, verdict: Verdict, values: Sequence[Operand], targets: Sequence[Operand], options: Options
    ) -> None:
        """Run the region on the solution. Even unchecked, that is what tests its checks and surplus equations."""
        builder, compare = self._builder, options.check or self._plan.overdetermined
        if not compare and not any(totality.has_soft_checks(op, self._varying) for op in self._region.ops):
            return
        forward = Cautious(builder, self._wary, self._varying)
        forward.plausible = verdict.ok
        *results, code = forward.inline(
            totality.with_failure_code(self._region, self._varying, verdict.reasons), values
        )
        verdict.include(code, builder.cast(builder.apply("not_equal", code, FINE), FLOAT64))
        outer = builder.location
        for source, result, target in (
            zip(self._region.results, results, targets, strict=True) if compare else ()
        ):
            var = variable(source)
            builder.location = (var and var.definition and var.definition.location) or outer
            _compare(verdict, result, _conform(verdict, target, shape_of(result)), options)
        builder.location = outer


def _for_each(verdict: Verdict, values: Sequence[Operand], guard: Callable[..., None]) -> None:
    """Apply `guard(verdict, *elements)` to scalars, or to all elements of arrays of one shape."""
    builder, shape = verdict.builder, shape_of(values[0])
    if not is_array(values[0]):
        guard(verdict, *(Term(builder, value) for value in values))
        return

    def element(*point: Index) -> Sequence[Operand]:
        inner = verdict.nested()
        guard(inner, *(Term(builder, builder.read(value, point)) for value in values))
        return inner.values

    verdict.include_all(shape, builder.parallel_body(shape, element))


def _each(builder: Builder, value: Operand, function: Callable[[Term], Term]) -> Operand:
    if not is_array(value):
        return function(Term(builder, value)).operand
    return builder.map(shape_of(value), lambda *at: function(Term(builder, builder.read(value, at))).operand)


def _convert(verdict: Verdict, target: Operand, type: Scalar) -> Operand:
    """The target in the type that the region gives. If no integer of that type equals it, the guard fails."""
    if element_of(target) is type:
        return target

    def guard(verdict: Verdict, y: Term) -> None:
        kept = y.cast(type)
        holds = kept.cast(y.type).equals(y) & (kept.cast(FLOAT64) < 0).equals(y.cast(FLOAT64) < 0)
        verdict.require(holds, f"the function's result is of type {type.dtype}, which cannot hold the target")

    if not type.is_float:
        _for_each(verdict, [target], guard)
    return _each(verdict.builder, target, lambda y: y.cast(type))


def _conform(verdict: Verdict, target: Operand, shape: Shape) -> Operand:
    """The target in the shape that the region gives. If it has another, the guard fails."""
    builder = verdict.builder
    if builder.facts.same_shape(shape_of(target), shape):
        return target
    equal = [builder.apply("equal", *sizes) for sizes in zip(shape_of(target), shape, strict=True)]
    verdict.require(
        Term(builder, builder.all(equal)), "the function's result has another shape than the target"
    )
    reader = Cautious(builder, wary=True)
    return builder.map(shape, lambda *point: reader.load(target, point))


def _confine(verdict: Verdict, value: Operand, domain: Domain) -> Operand:
    builder = verdict.builder
    low, high = (Term(builder, limit) for limit in domain)

    def guard(verdict: Verdict, x: Term) -> None:
        inside = clamp(x, low, high)
        holds, distance = x.equals(inside), None
        if x.type.is_float:
            holds, distance = holds | (abs(x - inside) <= slack(inside)), x - inside
        verdict.require(holds, "the preimage lies outside `domain`", distance)

    _for_each(verdict, [value], guard)
    return _each(builder, value, lambda x: clamp(x, low, high))


def _compare(verdict: Verdict, result: Operand, target: Operand, options: Options) -> None:
    type = element_of(result)

    def guard(verdict: Verdict, got: Term, wanted: Term) -> None:
        holds, distance = got.equals(wanted), None
        if type.is_float:
            rtol, atol = (
                DEFAULT_TOLERANCE[type.bits] if v is None else v for v in (options.rtol, options.atol)
            )
            distance = got - wanted
            # An infinite target would make the tolerance infinite too.
            holds = holds | ((abs(distance) <= abs(wanted) * rtol + atol) & (abs(wanted) < float("inf")))
        verdict.require(holds, "the candidate does not reproduce the target", distance)

    _for_each(verdict, [result, target], guard)
