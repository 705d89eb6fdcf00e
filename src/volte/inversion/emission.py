"""Turns a plan into the inverse: ordinary IR, which is optimised, differentiated and compiled like any other.

    loop %i < %n carrying %x                 loop %j < %n carrying %y
        yield (add %x, (sin %i))                 yield (subtract %y, (sin (%n - 1 - %j)))

Each forward variable is bound to its value in the inverse. An array that is known in part is bound to one that
is right on those cells; pieces are written into it as they are solved.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.autodiff.partials import times_partial
from volte.errors import CompileError, Failure
from volte.inversion import cells, plan
from volte.inversion.choosers import Choice, Chooser, Given
from volte.inversion.dependence import sliced
from volte.inversion.domains import Domain, aim, narrow, spread
from volte.inversion.equation import SLACK, Equation
from volte.inversion.footprints import Footprint
from volte.inversion.plan import Plan, Step
from volte.inversion.setting import Host
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import variable
from volte.inversion.terms import Term, clamp, comparison
from volte.inversion.totality import CONDITION, Cautious
from volte.inversion.verdict import OTHERS_MAY_WORK, Measuring, Searching, Verdict
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.folding import applied
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import OPERATIONS
from volte.ir.types import (
    Operand,
    Shape,
    StackType,
    as_index,
    constant,
    element_of,
    is_array,
    shape_of,
    use,
)
from volte.ir.values import INT64, INT64_RANGE, SIZE_RANGE, TRUE, Var
from volte.optimise.dead_code import remove_dead_code

WRONG_PARAMETERS = Failure(
    ValueError,
    "a parameter has {} elements along an axis where this call needs {}: take `params` from `.params()`",
)


@dataclass(frozen=True)
class Emitter:
    """Emits the plan of one region."""

    forward: Cautious
    verdict: Verdict
    chooser: Chooser
    domains: dict[Var, Domain]
    host: Host | None
    position: Shape | None = None
    """The forward indices of the maps and loops around the region, which address its slots. None at the top."""
    started: set[Var] = dataclasses.field(default_factory=set)
    """The arrays that have a value, be it only in part."""
    exactly: list[Operand] = dataclasses.field(default_factory=list)
    """The conditions that were required with some allowance for rounding, without that."""
    deferred: list[tuple[Shape, Region]] | None = None
    """Guards over a box that wait for a later map over the same box. A pass of their own would need their operands
    stored whole."""
    is_in_loop: bool = False

    @property
    def builder(self) -> Builder:
        return self.forward.builder

    def run(self, planned: Plan, given: Callable[[int], Operand]) -> tuple[Operand, ...]:
        """The values of the targets. `given` supplies a result of the region, once its shape can be computed."""
        outer, plausible = self.builder.location, self.forward.plausible
        ahead = list(itertools.takewhile(lambda step: isinstance(step, plan.Forward), planned.steps))
        computed = (var for step in ahead if isinstance(step, plan.Forward) for var in step.results)
        known = planned.region.free.difference(planned.targets).union(computed)
        earlier, settled = (
            self.verdict.extra,
            {*known, *planned.region.parameters}.difference(planned.targets),
        )
        for number, step in enumerate(planned.steps):
            if number == len(ahead):
                self._bound_domains(planned, known)
            self.builder.location = (step.op and step.op.location) or outer
            if isinstance(step.op, nodes.Loop) and any(slot.kind is Kind.BIT for slot in step.slots):
                # Each guard in the loop follows the choices of the step before.
                self.verdict.reasons.doubt = OTHERS_MAY_WORK
            if self.position is None:
                self._check_parameters(step)
            if isinstance(step, plan.Given):
                self.bind(step.var, given(step.position))
                settled.add(step.var)
            elif isinstance(step, plan.Require):
                self._require(step.op, planned.targets)
            else:
                if self.forward.wary:
                    self.forward.plausible = self.builder.all((plausible, self.verdict.ok))
                before = self.verdict.extra
                self._step(step, settled)
                if isinstance(self.verdict, Searching) and _repeats_alike(planned.steps[number - 1], step):
                    # More steps would go through the same states, and fail at the same one.
                    self.verdict.give_up_on_failure(earlier)
                earlier = before
        while self.deferred:
            self.verdict.include_all(*self.deferred.pop(0))
        self.builder.location, self.forward.plausible = outer, plausible
        return self.forward.operands(map(use, planned.targets))

    def within(self, verdict: Verdict, *point: Index) -> Emitter:
        """For a region inside this one."""
        position = (*(self.position or ()), *point)
        return Emitter(
            self.forward,
            verdict,
            self.chooser,
            dict(self.domains),
            self.host,
            position,
            is_in_loop=self.is_in_loop,
        )

    def lend_domains(self, region: Region, sources: Sequence[Var]) -> None:
        """The parameters of a region that planning derived stand for these variables."""
        pairs = zip(region.parameters, sources, strict=False)
        self.domains.update({new: self.domains[old] for new, old in pairs if old in self.domains})

    def _bound_domains(self, planned: Plan, known: frozenset[Var]) -> None:
        narrow(self.builder, planned.region, known, self.domains, self.forward.operand)
        spread(self.builder, planned.region, known, self.domains, self.forward.operand)

    @property
    def measures(self) -> bool:
        return isinstance(self.verdict, Measuring)

    def stretched(self, slope: Term, is_logarithm: bool = False) -> None:
        """Count a forward step with this slope or determinant towards the log-determinant."""
        assert isinstance(self.verdict, Measuring)
        self.verdict.shrink(slope if is_logarithm else _log_of_size(slope))

    def refuse_to_measure(self, what: str) -> None:
        if self.measures:
            remedy = "keep the map one-to-one in its floats, or return what it loses as well"
            raise CompileError(f"there is no log-determinant: {what}", remedy, self.builder.location)

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, self.forward.operand(operand))

    def bind(self, var: Var, value: Operand) -> None:
        if var.type is INT64 and var.interval != INT64_RANGE:
            # The forward program's index expressions rely on this range.
            inside = self.builder.facts.simplify(
                minimum(maximum(as_index(value), var.interval[0]), var.interval[1])
            )
            same = Term(self.builder, self.builder.apply("equal", inside, value))
            self.verdict.require(same, "an integer is outside the range that the function can give it")
            value = inside
        self.forward.bind((var,), (value,))
        self.started.add(var)

    def _step(self, step: Step, settled: set[Var]) -> None:
        """`settled` gathers variables that have their values."""
        forward = self.forward
        match step:
            case plan.Forward():
                values = dict(zip(step.op.results, forward.rewrite(step.op) or (), strict=True))
                forward.bind(step.results, [values[var] for var in step.results])
                settled.update(step.results)
            case plan.Solve():
                self._solve(step, settled)
                settled.add(step.unknown)
            case plan.Unread():
                value = forward.operand(use(step.piece.value))
                self.place(step.piece.array, step.piece.cells, lambda: value)
            case plan.Unwrite():
                self.bind(
                    step.unknown,
                    forward.load(forward.operand(step.op.result), forward.indices(step.op.indices)),
                )
            case plan.Inherit():
                self.bind(
                    step.op.array, self._keeping(step.op.array, step.pieces, forward.operand(step.op.result))
                )
            case plan.Retract():
                self._retract(step.op)
            case plan.Elementwise():
                self.elementwise(step)
            case plan.Rewind():
                self._rewind(step)
            case plan.Fork():
                self._fork(step)
            case plan.Presume():
                cells.require_permutation(forward, self.verdict, forward.operand(step.array), step.pieces)
            case plan.Choose():
                self._choose(step)
            case plan.Assume():
                self.bind(step.var, TRUE)
            case plan.Confirm():
                self._confirm(step)
            case plan.Method():
                step.solve(self)

    # Conditions

    def _confirm(self, step: plan.Confirm) -> None:
        values = dict(zip(step.op.results, self.forward.fork().rewrite(step.op) or (), strict=True))
        for var in step.results:
            same = Term(self.builder, values[var]).equals(self.term(use(var)))
            self.verdict.require(same, "this does not give the value that is needed here")

    def _require(self, check: nodes.Check, targets: Sequence[Var]) -> None:
        """A float that rounding has put just outside the closed side of a comparison counts as on its edge."""
        holds, distance = self.term(check.condition), None
        self.exactly.append(holds.operand)
        compared = comparison(check.condition)
        if compared and element_of(compared[0]).is_float:
            low, high = map(self.term, compared[:2])
            distance = low - high
            if compared[2]:
                near = (
                    distance <= (abs(low).apply("minimum", abs(high)) + 1) * SLACK[low.type.bits]
                ) & ~holds
                for operand, edge in ((compared[0], high), (compared[1], low)):
                    if (var := variable(operand)) in targets and var is not None:
                        x = self.term(operand)
                        self.bind(var, near.select(edge, x).apply("with_slope_of", x).operand)
                        break
                holds = holds | near
        self.verdict.require(holds, CONDITION.message, distance)

    # Slots

    def _check_parameters(self, step: Step) -> None:
        if not isinstance(self.chooser, Given) or (isinstance(step, plan.Method) and step.checks_slots):
            return
        for slot, shape in step.slots.items():
            given = shape_of(self.chooser.parameters[slot])
            for size, needed in zip(given, self.forward.sizes(shape), strict=True):
                self.builder.check(self.builder.apply("equal", size, needed), WRONG_PARAMETERS, size, needed)

    def slot(self, slot: Slot, choice: Choice, *point: Index) -> Term:
        return self.chooser.read(slot, choice, (*(self.position or ()), *point), self.verdict)

    def slot_array(self, slot: Slot, shape: Shape, choice: Callable[..., Choice]) -> Operand:
        """The values of a slot with axes of its own, or the one value of a slot without."""
        if not shape:
            return self.slot(slot, choice()).operand
        (values,) = self.each(shape, True, lambda inner, *at: [inner.slot(slot, choice(*at)).operand])
        return self.builder.map(shape, values)

    def each(
        self, extents: Shape, reads_slots: bool, body: Callable[..., Sequence[Operand]]
    ) -> list[Callable[..., Operand]]:
        """Run `body(emitter, *point)` over a box. Gives, for each of its results, its value at a point."""
        builder, searching = self.builder, isinstance(self.verdict, Searching)
        if searching and reads_slots:
            return [_reader(builder, array) for array in self._in_turn(extents, body)]
        count, joining = 0, [entry for entry in self.deferred or () if entry[0] == extents]

        def element(*point: Index) -> Sequence[Operand]:
            nonlocal count
            inner = self.within(self.verdict.plain() if searching else self.verdict.nested(), *point)
            for _, guards in joining:
                inner.verdict.include(*Rewriter(builder).inline(guards, point))
            count = len(values := body(inner, *point))
            return *values, *inner.verdict.values

        region = builder.parallel_body(extents, element)
        is_costly = bool(extents and count) and _is_costly(region, region.results[count])
        if is_costly:
            # The guards and each result would all run the body for themselves.
            stored = builder.emit_map(extents, region)
            pairs = list(zip(stored, region.results, strict=True))
            region = builder.parallel_body(
                extents, lambda *at: [builder.read(a, at) if v.variables else v for a, v in pairs]
            )
        if self.deferred is not None:
            self.deferred[:] = [entry for entry in self.deferred if entry not in joining]
        if self.deferred is None or is_costly or not extents:
            self.verdict.include_all(extents, region, count)
        else:
            self.deferred.append(
                (extents, remove_dead_code(Region(region.parameters, region.ops, region.results[count:])))
            )

        def result(position: int) -> Callable[..., Operand]:
            return lambda *at: Rewriter(builder).inline(region, at)[position]

        return list(map(result, range(count)))

    def _in_turn(self, extents: Shape, body: Callable[..., Sequence[Operand]]) -> Sequence[Operand]:
        """A search takes its digits one after another, so its maps are loops."""
        builder = self.builder
        trial = builder.parallel_body(extents, lambda *at: body(self.within(self.verdict.nested(), *at), *at))

        def level(verdict: Verdict, point: Shape, arrays: Sequence[Operand]) -> Sequence[Operand]:
            if len(point) == len(extents):
                values = zip(arrays, body(self.within(verdict, *point), *point), strict=True)
                return [builder.update(array, point, value) for array, value in values]
            return verdict.loop(
                extents[len(point)], arrays, lambda index, inner, *held: level(inner, (*point, index), held)
            )

        return level(self.verdict, (), [builder.empty(element_of(value), extents) for value in trial.results])

    def domain(self, var: Var) -> tuple[Term, Term] | None:
        limits = self.domains.get(var)
        return limits and (Term(self.builder, limits[0]), Term(self.builder, limits[1]))

    def _solve(self, step: plan.Solve, settled: set[Var]) -> None:
        slots = iter(step.slots)

        def supply(choice: Choice) -> Term:
            return self.slot(next(slots), choice)

        known = [self.term(value) for k, value in enumerate(step.op.operands) if k not in step.positions]
        z, domain = self.term(use(step.op.result)), self.domain(step.unknown)
        equation = Equation(step.op, step.positions, z, known, self.verdict, supply, domain)
        if known:
            equation.aim = aim(step.op, step.unknown, settled, self.domains, self.term, self.is_in_loop)
        self.bind(step.unknown, step.rule(equation).operand)
        if self.measures and element_of(step.unknown).is_float:
            if any(slot.is_continuous for slot in step.slots):
                self.refuse_to_measure(f"`{step.op.name}` is flat over a range of its operand")
            if step.op.name == "reinterpret":
                self.refuse_to_measure("the bits of a float have no slope")
            self.stretched(self._slope(step))

    def _slope(self, step: plan.Solve) -> Term:
        op, z = step.op, self.term(use(step.op.result))
        one, operands = constant(1, element_of(step.unknown)), self.forward.operands(op.operands)
        if op.name == "with_slope_of":
            return z.like(1)
        first, *others = (
            Term(self.builder, times_partial(self.builder, op.name, k, one, z.operand, operands))
            for k in step.positions
        )
        return sum(others, first)

    def _choose(self, step: plan.Choose) -> None:
        default = Term(self.builder, constant(step.default, element_of(step.var)))
        if domain := self.domain(step.var):
            default = clamp(default, *domain)
        choice = Choice(step.kind, default, domain=domain)
        if not is_array(step.var):
            self.bind(step.var, self.slot(next(iter(step.slots)), choice).operand)
            return
        array = self.forward.operand(step.var) if step.var in self.started else None
        shape = self.forward.sizes(shape_of(step.var))
        for slot, hole in zip(step.slots, step.holes, strict=True):
            values = self.slot_array(slot, self.forward.sizes(hole.extents), lambda *_: choice)
            array = cells.write(self.forward, array, shape, hole, _reader(self.builder, values))
        assert array is not None
        self.bind(step.var, self._keeping(step.var, step.pieces, array))

    # Arrays

    def place(self, array: Var, place: Footprint, value: Callable[..., Operand]) -> None:
        current = self.forward.operand(array) if array in self.started else None
        self.bind(
            array, cells.write(self.forward, current, self.forward.sizes(shape_of(array)), place, value)
        )

    def _keeping(self, array: Var, pieces: Sequence[Footprint], value: Operand) -> Operand:
        """`value`, with the pieces that the array has so far."""
        current = self.forward.operand(array)
        for piece in pieces:
            value = cells.write(
                self.forward,
                value,
                shape_of(value),
                piece,
                lambda *at: cells.read(self.forward, current, piece, at),
            )
        return value

    def _retract(self, op: nodes.Scatter) -> None:
        def write(*point: Index) -> Sequence[Operand]:
            enabled, value, *indices = self.forward.inline(op.body, point)
            return enabled, self.builder.apply("negative", value) if op.operator == "add" else value, *indices

        after, extents = self.forward.operand(op.result), self.forward.sizes(op.extents)
        self.bind(op.array, self.forward.scatter(after, extents, write, op.operator, op.unique))

    def elementwise(self, step: plan.Elementwise) -> None:
        op, forward, builder = step.op, self.forward, self.builder
        extents, results = forward.sizes(op.extents), forward.operands(op.results)

        def element(inner: Emitter, *point: Index) -> Sequence[Operand]:
            def given(position: int) -> Operand:
                if step.written is None:
                    return builder.read(results[position], point)
                return cells.read(forward, results[0], step.written, point)

            forward.bind(op.body.parameters, point)
            inner.domains.update(
                {p.value: self.domains[p.array] for p in step.pieces if p.array in self.domains}
            )
            return inner.run(step.body, given)

        if step.written is not None and not step.written.distinct:
            cells.require_distinct(forward, self.verdict, shape_of(results[0]), [step.written])
        for piece, value in zip(step.pieces, self.each(extents, bool(step.slots), element), strict=True):
            self.place(piece.array, piece.cells, value)

    # Control flow

    def _fork(self, step: plan.Fork) -> None:
        results = self.forward.operands(map(use, step.op.results))
        values = self.verdict.branch(
            self.forward.operand(step.op.condition),
            lambda verdict: self.within(verdict).run(step.arms[0], results.__getitem__),
            lambda verdict: self.within(verdict).run(step.arms[1], results.__getitem__),
        )
        for var, value in zip(step.arms[0].targets, values, strict=True):
            self.bind(var, value)

    def _rewind(self, step: plan.Rewind) -> None:
        op, forward, builder = step.op, self.forward, self.builder
        needed = Region((), step.body.region.ops, ()).free
        known = [carry for carry in op.carries if carry in needed and carry not in step.body.targets]
        count, stacks = self._history(op, known)

        def back(steps_done: Index, verdict: Verdict, *carries: Operand) -> Sequence[Operand]:
            index = count - 1 - steps_done
            popped = [
                builder.pop(stack, forward.type(var.type)) for stack, var in zip(carries, known, strict=False)
            ]
            forward.bind((op.index, *known), (index, *(item for _, item in popped)))
            inner = dataclasses.replace(self.within(verdict, index), is_in_loop=True)
            earlier = inner.run(step.body, carries[len(known) :].__getitem__)
            return *(rest for rest, _ in popped), *earlier

        finals = forward.operands(use(op.results[k]) for k in step.unknown)
        carries = self.verdict.loop(count, (*stacks, *finals), back)
        for var, value in zip(step.initial, carries[len(known) :], strict=True):
            if var is not None:
                self.bind(var, value)

    def _history(self, op: nodes.Loop, known: Sequence[Var]) -> tuple[Index, Sequence[Operand]]:
        """The number of steps, and a stack of the values that each of these carries had, from a forward run."""
        forward, builder = self.forward, self.builder
        count = builder.facts.simplify(as_index(forward.operand(op.count)))
        if not known and not op.exits_early:
            return count, ()
        steps = Var(INT64, SIZE_RANGE)
        empty = [
            builder.new_stack(StackType(None if is_array(carry) else element_of(carry))) for carry in known
        ]
        stacks = [Var(stack.type) for stack in empty]
        pushes = [
            nodes.Push((stack, use(carry)), (Var(stack.type),))
            for stack, carry in zip(stacks, known, strict=True)
        ]
        body = Region(
            (*op.body.parameters, steps, *stacks),
            (*pushes, *op.body.ops),
            (*op.body.results, Index.of(op.index) + 1, *(push.result for push in pushes)),
        )
        results = [Var(INT64, SIZE_RANGE), *(Var(stack.type) for stack in stacks)]
        loop = op.replace(
            (*op.operands, ZERO, *empty), (*op.results, *results), [body], schedule=nodes.SEQUENTIAL
        )
        taken, *history = (forward.rewrite(sliced(loop, results)) or ())[-len(results) :]
        return as_index(taken) if op.exits_early else count, history


def _repeats_alike(choice: Step, step: Step) -> bool:
    """Whether a number of steps is chosen, and then a loop is run backwards that often with nothing else to go by."""
    if not (isinstance(choice, plan.Choose) and isinstance(step, plan.Rewind)) or step.slots:
        return False
    others = {choice.var, *step.op.body.parameters}.difference(step.body.targets)
    return step.op.count == use(choice.var) and others.isdisjoint(Region((), step.body.region.ops, ()).free)


def _is_costly(body: Region, code: Operand) -> bool:
    """Whether the guards alone cost more than it does to store them."""
    guards = remove_dead_code(Region(body.parameters, body.ops, (code,)))
    return any(
        op.regions or (isinstance(op, nodes.Apply) and OPERATIONS[op.name].cost > 20) for op in guards.ops
    )


def _reader(builder: Builder, value: Operand) -> Callable[..., Operand]:
    return lambda *at: builder.read(value, at) if is_array(value) else value


def _log_of_size(slope: Term) -> Term:
    """A scale that the program made with `exp` is not sent through `log` again."""
    if power := applied(slope.operand, "exp"):
        return Term(slope.builder, power[0])
    return abs(slope).apply("log")
