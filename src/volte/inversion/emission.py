"""Turns a plan into the inverse: ordinary IR, which is optimised, differentiated and compiled like any other.

    loop %i < %n carrying %x                 loop %j < %n carrying %y
        yield (add %x, (sin %i))                 yield (subtract %y, (sin (%n - 1 - %j)))

Each forward variable is bound to its value in the inverse. An array that is known in part is bound to one that
is right on those cells; pieces are written into it as they are solved.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from volte.errors import Failure
from volte.inversion import cells, plan
from volte.inversion.dependence import sliced
from volte.inversion.domains import Domain
from volte.inversion.equation import Equation, Generator, clamp
from volte.inversion.footprints import Footprint
from volte.inversion.plan import Plan, Step
from volte.inversion.slots import Kind, Slot
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import FINE, NO_LOSS, Verdict
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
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
from volte.ir.values import INT64, INT64_RANGE, SIZE_RANGE, Var

WRONG_PARAMETERS = Failure(
    ValueError,
    "a parameter has {} elements along an axis where this call needs {}: take `params` from `.params()`",
)


@dataclass(frozen=True)
class Emitter:
    """Emits the plan of one region."""

    forward: Cautious
    verdict: Verdict
    parameters: Mapping[Slot, Operand] | None
    domains: Mapping[Var, Domain]
    position: Shape | None = None
    """The forward indices of the maps and loops around the region, which address its slots. None at the top."""
    started: set[Var] = dataclasses.field(default_factory=set)
    """The arrays that have a value, be it only in part."""

    @property
    def builder(self) -> Builder:
        return self.forward.builder

    def run(self, planned: Plan, given: Callable[[int], Operand]) -> tuple[Operand, ...]:
        """The values of the targets. `given` supplies a result of the region, once its shape can be computed."""
        outer, plausible = self.builder.location, self.forward.plausible
        for step in planned.steps:
            self.builder.location = (step.op and step.op.location) or outer
            if self.position is None:
                self._check_parameters(step)
            if isinstance(step, plan.Given):
                self._bind(step.var, given(step.position))
            else:
                if self.forward.wary:
                    self.forward.plausible = self.builder.all((plausible, self.verdict.ok))
                self._step(step)
        self.builder.location, self.forward.plausible = outer, plausible
        return self.forward.operands(map(use, planned.targets))

    def _within(self, *point: Index) -> Emitter:
        position = (*(self.position or ()), *point)
        return dataclasses.replace(self, verdict=self.verdict.nested(), position=position, started=set())

    def _term(self, operand: Operand) -> Term:
        return Term(self.builder, self.forward.operand(operand))

    def _bind(self, var: Var, value: Operand) -> None:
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

    def _step(self, step: Step) -> None:
        forward = self.forward
        match step:
            case plan.Forward():
                values = dict(zip(step.op.results, forward.rewrite(step.op) or (), strict=True))
                forward.bind(step.results, [values[var] for var in step.results])
            case plan.Solve():
                self._solve(step)
            case plan.Unread():
                value = forward.operand(use(step.piece.value))
                self._place(step.piece.array, step.piece.cells, lambda: value)
            case plan.Unwrite():
                self._bind(
                    step.unknown,
                    forward.load(forward.operand(step.op.result), forward.indices(step.op.indices)),
                )
            case plan.Inherit():
                self._bind(
                    step.op.array, self._keeping(step.op.array, step.pieces, forward.operand(step.op.result))
                )
            case plan.Retract():
                self._retract(step.op)
            case plan.Elementwise():
                self._elementwise(step)
            case plan.Rewind():
                self._rewind(step)
            case plan.Fork():
                self._fork(step)
            case plan.Presume():
                cells.require_permutation(forward, self.verdict, forward.operand(step.array), step.pieces)
            case plan.Choose():
                self._choose(step)

    # Slots

    def _check_parameters(self, step: Step) -> None:
        for slot, shape in step.slots.items() if self.parameters else ():
            assert self.parameters is not None
            for size, needed in zip(shape_of(self.parameters[slot]), self.forward.sizes(shape), strict=True):
                self.builder.check(self.builder.apply("equal", size, needed), WRONG_PARAMETERS, size, needed)

    def _slot(self, slot: Slot, default: Operand, *point: Index) -> Operand:
        if self.parameters is None:
            return default
        value = self.parameters[slot]
        return self.builder.read(value, (*(self.position or ()), *point)) if is_array(value) else value

    def _domain(self, var: Var) -> tuple[Term, Term] | None:
        limits = self.domains.get(var)
        return limits and (Term(self.builder, limits[0]), Term(self.builder, limits[1]))

    def _solve(self, step: plan.Solve) -> None:
        slots = iter(step.slots)

        def supply(_kind: Kind, default: Term, _generate: Generator, _dormant: bool) -> Term:
            return Term(self.builder, self._slot(next(slots), default.operand))

        known = [self._term(value) for k, value in enumerate(step.op.operands) if k not in step.positions]
        z, domain = self._term(use(step.op.result)), self._domain(step.unknown)
        equation = Equation(step.op, step.positions, z, known, self.verdict, supply, domain)
        self._bind(step.unknown, step.rule(equation).operand)

    def _choose(self, step: plan.Choose) -> None:
        default = Term(self.builder, constant(step.default, element_of(step.var)))
        if domain := self._domain(step.var):
            default = clamp(default, *domain)
        if not is_array(step.var):
            self._bind(step.var, self._slot(next(iter(step.slots)), default.operand))
            return
        array = self.forward.operand(step.var) if step.var in self.started else None
        shape = self.forward.sizes(shape_of(step.var))
        for slot, hole in zip(step.slots, step.holes, strict=True):
            array = cells.write(
                self.forward, array, shape, hole, lambda *at: self._slot(slot, default.operand, *at)
            )
        assert array is not None
        self._bind(step.var, self._keeping(step.var, step.pieces, array))

    # Arrays

    def _place(self, array: Var, place: Footprint, value: Callable[..., Operand]) -> None:
        current = self.forward.operand(array) if array in self.started else None
        self._bind(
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
        self._bind(op.array, self.forward.scatter(after, extents, write, op.operator, op.unique))

    def _elementwise(self, step: plan.Elementwise) -> None:
        op, forward, builder = step.op, self.forward, self.builder
        extents, results = forward.sizes(op.extents), forward.operands(op.results)

        def element(*point: Index) -> Sequence[Operand]:
            def given(position: int) -> Operand:
                if step.written is None:
                    return builder.read(results[position], point)
                return cells.read(forward, results[0], step.written, point)

            inner = self._within(*point)
            forward.bind(op.body.parameters, point)
            return *inner.run(step.body, given), *inner.verdict.values

        if step.written is not None and not step.written.distinct:
            cells.require_distinct(forward, self.verdict, shape_of(results[0]), [step.written])
        body = builder.parallel_body(extents, element)
        self.verdict.include_all(extents, body)
        for position, piece in enumerate(step.pieces):
            self._place(piece.array, piece.cells, lambda *at: Rewriter(builder).inline(body, at)[position])

    # Control flow

    def _fork(self, step: plan.Fork) -> None:
        results = self.forward.operands(map(use, step.op.results))

        def arm(planned: Plan) -> Sequence[Operand]:
            inner = self._within()
            return *inner.run(planned, results.__getitem__), *inner.verdict.values

        condition = self.forward.operand(step.op.condition)
        *values, code, loss = self.builder.branch(
            condition, lambda: arm(step.arms[0]), lambda: arm(step.arms[1])
        )
        self.verdict.include(code, loss)
        for var, value in zip(step.arms[0].targets, values, strict=True):
            self._bind(var, value)

    def _rewind(self, step: plan.Rewind) -> None:
        op, forward, builder = step.op, self.forward, self.builder
        needed = Region((), step.body.region.ops, ()).free
        known = [carry for carry in op.carries if carry in needed and carry not in step.body.targets]
        count, stacks = self._history(op, known)

        def back(steps_done: Index, code: Operand, loss: Operand, *carries: Operand) -> Sequence[Operand]:
            index = count - 1 - steps_done
            popped = [
                builder.pop(stack, forward.type(var.type)) for stack, var in zip(carries, known, strict=False)
            ]
            forward.bind((op.index, *known), (index, *(item for _, item in popped)))
            inner = self._within(index)
            earlier = inner.run(step.body, carries[len(known) :].__getitem__)
            verdict = Verdict(builder, self.verdict.reasons, code, loss)
            verdict.include(*inner.verdict.values)
            guarded.append(inner.verdict.code != FINE)
            return *verdict.values, *(rest for rest, _ in popped), *earlier

        guarded: list[bool] = []
        finals = forward.operands(use(op.results[k]) for k in step.unknown)
        code, loss, *carries = builder.loop(count, (FINE, NO_LOSS, *stacks, *finals), back)
        if any(guarded):
            self.verdict.include(code, loss)
        for var, value in zip(step.initial, carries[len(known) :], strict=True):
            if var is not None:
                self._bind(var, value)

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
