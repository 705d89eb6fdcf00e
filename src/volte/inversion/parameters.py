"""The parameter generating function: the forward program, recording what each slot stands for.

    %y = map %i: absolute %x[%i]             %bits = map %i: less %x[%i], 0.0

An op with slots inside runs once more, to yield them. What no slot needs is dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from volte.inversion import cells, plan
from volte.inversion.choosers import Choice
from volte.inversion.equation import Equation
from volte.inversion.plan import Plan, Step
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Reasons, Verdict
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.types import Operand, as_index, constant, is_array, shape_of, use


def record(forward: Cautious, planned: Plan) -> list[Operand]:
    """The values of the plan's slots, in order. The variables of its region are bound to their true values."""
    return [value for step in planned.steps if step.slots for value in _record(forward, step)]


def _record(forward: Cautious, step: Step) -> Sequence[Operand]:
    builder = forward.builder
    match step:
        case plan.Solve():
            return _rule(forward, step)
        case plan.Method():
            return step.record(forward)
        case plan.Choose():
            value = forward.operand(use(step.var))
            if not is_array(value):
                return (value,)
            return [
                builder.map(
                    forward.sizes(hole.extents), lambda *point: cells.read(forward, value, hole, point)
                )
                if hole.extents
                else cells.read(forward, value, hole, ())
                for hole in step.holes
            ]
        case plan.Elementwise():

            def element(*point: Index) -> Sequence[Operand]:
                forward.inline(step.op.body, point)
                return record(forward, step.body)

            def entry(position: int, *point: Index) -> Operand:
                value = element(*point[: len(extents)])[position]
                return builder.read(value, point[len(extents) :]) if is_array(value) else value

            extents = forward.sizes(step.op.extents)
            if any(step.body.slots.values()):
                shapes = map(forward.sizes, step.slots.values())
                return [builder.map(shape, partial(entry, k)) for k, shape in enumerate(shapes)]
            return (
                builder.emit_map(extents, builder.parallel_body(extents, element)) if extents else element()
            )
        case plan.Rewind():
            return record_loop(forward, step.op, step, lambda: record(forward, step.body))
    assert isinstance(step, plan.Fork)
    return record_arms(forward, step, forward.operand(step.op.condition))


def _rule(forward: Cautious, step: plan.Solve) -> Sequence[Operand]:
    builder, values = forward.builder, []
    operands = [Term(builder, value) for value in forward.operands(step.op.operands)]

    def generate(choice: Choice) -> Term:
        value = choice.generate(operands[step.positions[0]])
        values.append(value.operand)
        return value

    known = [term for k, term in enumerate(operands) if k not in step.positions]
    z = Term(builder, forward.operand(use(step.op.result)))
    step.rule(Equation(step.op, step.positions, z, known, Verdict(builder, Reasons()), generate))
    return values


def record_loop(
    forward: Cautious, op: nodes.Loop, step: Step, recorded: Callable[[], Sequence[Operand]]
) -> Sequence[Operand]:
    """`recorded` gives the slots of one iteration, after that has run."""
    builder = forward.builder

    def advance(index: Index, *carries: Operand) -> Sequence[Operand]:
        following = forward.inline(op.body, (index, *carries[: len(op.carries)]))[1:]
        rows = zip(carries[len(op.carries) :], recorded(), strict=True)
        return *following, *(store(table, index, row) for table, row in rows)

    def store(table: Operand, index: Index, row: Operand) -> Operand:
        if not is_array(row):
            return builder.update(table, (index,), row)
        return builder.scatter(table, shape_of(row), lambda *at: ((index, *at), builder.read(row, at)))

    tables = [builder.empty(slot.element, forward.sizes(shape)) for slot, shape in step.slots.items()]
    count = as_index(forward.operand(op.count))
    return builder.loop(count, (*forward.operands(op.initial), *tables), advance)[len(op.carries) :]


def record_arms(
    forward: Cautious, step: Step, condition: Operand, arguments: Sequence[Operand] = ()
) -> Sequence[Operand]:
    """The slots of the arm that is taken, and zeros for all others."""
    builder = forward.builder

    def arm(planned: Plan) -> Sequence[Operand]:
        forward.inline(planned.region, arguments)
        recorded = dict(zip(planned.slots, record(forward, planned), strict=True))
        values: list[Operand] = []
        for slot, shape in step.slots.items():
            value = recorded.get(slot, constant(0, slot.element))
            if shape:
                # Both arms must spell the shape alike, or the branch would leave it open.
                value = builder.map(
                    sizes[slot], lambda *at: builder.read(value, at) if is_array(value) else value
                )
            values.append(value)
        return values

    sizes = {slot: forward.sizes(shape) for slot, shape in step.slots.items()}
    return builder.branch(condition, lambda: arm(step.plans[0]), lambda: arm(step.plans[1]))
