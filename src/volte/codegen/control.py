"""Branches and loops. Where the lanes of a vector loop part ways, both ways run under masks."""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.accesses import accesses
from volte.analysis.cost import cost
from volte.analysis.lanes import diverges, varying_variables
from volte.codegen import operations, polling
from volte.codegen.emitter import Emitter, Lanes
from volte.codegen.single_lanes import loaded_integers
from volte.codegen.stacks import type_name
from volte.codegen.text import Code, Value, Variable, literal, sequence, word
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import Compound, Index
from volte.ir.values import Scalar, Var

MOST_OPS_TWICE = 24
MOST_UNSKIPPED_COST = 16


def _variables(code: Code, initial: Sequence[Value]) -> list[Variable]:
    return [Variable(code, value) for value in initial]


def _current(variables: Sequence[Variable]) -> list[Value]:
    return [variable.get() for variable in variables]


def _assign(code: Code, variables: Sequence[Variable], values: Sequence[Value], mask: Value | None) -> None:
    """Arrays are never blended: all lanes write in place, so every way gives the same pointer."""
    for variable, value in zip(variables, values, strict=True):
        variable.set(value if mask is None or value.lanes == 1 else code.select(mask, value, variable.get()))


def emit_branch(emitter: Emitter, op: nodes.Branch) -> None:
    code, condition = emitter.code, emitter.operand(op.condition)
    blanks = [Value(type_name(var.type), emitter.width_of(var), "zeroinitializer") for var in op.results]
    results = _variables(code, blanks + [word(0) for var in op.results for _ in var.sizes])
    if diverges(op, emitter.lanes.varying):
        for arm, taken in zip(op.regions, (condition, code.binary("xor", condition, 1)), strict=True):
            mask = emitter.within_mask(taken)
            with (
                code.when(code.any(mask) if _is_skipped_if_idle(arm) else literal(True, "i1")),
                emitter.running(emitter.masked(mask)),
            ):
                emitter.run(arm)
                _assign(code, results, emitter.parts(op.results, arm.results), mask)
    else:
        is_known = condition.text in ("true", "false")
        for side in [condition.text == "true"] if is_known else code.either(condition):
            arm = op.regions[0 if side else 1]
            emitter.run(arm)
            _assign(code, results, emitter.parts(op.results, arm.results), None)
    emitter.bind(op.results, _current(results))


def _is_skipped_if_idle(arm: nodes.Region) -> bool:
    """Whether to jump over an arm that no lane takes. A little arithmetic costs less than a mispredicted jump."""
    is_harmless = all(isinstance(op, nodes.Apply) and op.name != "quotient" for op in arm.ops)
    return not is_harmless or cost(arm) > MOST_UNSKIPPED_COST


def run_range(
    emitter: Emitter, op: nodes.Loop, start: Value, stop: Value, initial: Sequence[Value]
) -> list[Value]:
    """Run the iterations from `start` up to `stop`, and give the last carries."""
    _hoist_quotients(emitter, op)
    if op.schedule.lanes > 1:
        return _vector_loop(emitter, op, start, stop, initial)
    if diverges(op, emitter.lanes.varying):
        return _divergent_loop(emitter, op, stop, initial)
    return _plain_loop(emitter, op, start, stop, initial)


def _hoist_quotients(emitter: Emitter, op: nodes.Loop) -> None:
    """LLVM leaves a division where it is, even in an inner loop that does not change it."""
    pending = [index for access in accesses(op.body.ops) for index in access.indices]
    while pending:
        for atom in pending.pop().atoms():
            if not isinstance(atom, Compound):
                continue
            if not atom.variables <= op.body.free:
                pending += (atom.left, atom.right)
            elif atom.kind == "floor_divide" and atom.right.terms and not emitter.varies(Index.of(atom)):
                emitter.first_lane(emitter.unit.facts.resolve(Index.of(atom)))


def _iterate(
    emitter: Emitter, op: nodes.Loop, index: Value, carries: Sequence[Variable], mask: Value | None
) -> None:
    emitter.values[op.index] = index
    emitter.bind(op.carries, _current(carries))
    emitter.run(op.body)
    _assign(emitter.code, carries, emitter.parts(op.carries, op.following), mask)


def _plain_loop(
    emitter: Emitter, op: nodes.Loop, start: Value, stop: Value, initial: Sequence[Value]
) -> list[Value]:
    code = emitter.code
    carries = _variables(code, initial)
    with polling.counting(code, op, Variable(code, start), stop) as (index, after):
        if op.exits_early:
            _iterate_or_leave(emitter, op, index, carries, after)
        else:
            _iterate(emitter, op, index, carries, None)
    return _current(carries)


def _iterate_or_leave(
    emitter: Emitter, op: nodes.Loop, index: Value, carries: Sequence[Variable], after: str
) -> None:
    """Forks as soon as it is known whether the loop goes on, or else the next iteration would wait for the test."""
    code, ops = emitter.code, op.body.ops
    test, going_on = (
        (inverted[0], False) if (inverted := applied(op.proceed, "invert")) else (op.proceed, True)
    )
    known = next((k + 1 for k, part in enumerate(ops) if test in part.results), len(ops))
    twice = [part for part in ops[known:] if not isinstance(part, nodes.Branch) or part.condition is not test]
    if len(twice) > MOST_OPS_TWICE or any(part.regions for part in twice):
        known = len(ops)
    emitter.values[op.index] = index
    emitter.bind(op.carries, _current(carries))
    emitter.run(nodes.Region((), ops[:known], ()))
    for side in code.either(emitter.operand(test)):
        if isinstance(test, Var) and test in op.body.defined:
            emitter.values[test] = literal(side, "i1")
        emitter.run(nodes.Region((), ops[known:], ()))
        _assign(code, carries, emitter.parts(op.carries, op.following), None)
        code.leave_unless(literal(side == going_on, "i1"), after)


def _divergent_loop(emitter: Emitter, op: nodes.Loop, stop: Value, initial: Sequence[Value]) -> list[Value]:
    """It runs until the last lane is done."""
    code = emitter.code
    carries, counter = _variables(code, initial), Variable(code, word(0))
    unfinished = Variable(code, emitter.within_mask(literal(True, "i1")))
    with polling.counting(code, op, counter, word(nodes.FOREVER.constant)) as (index, after):
        mask = code.binary("and", unfinished.get(), code.binary("icmp slt", index, stop))
        code.leave_unless(code.any(mask), after)
        with emitter.running(emitter.masked(mask)):
            _iterate(emitter, op, index, carries, mask)
            unfinished.set(code.binary("and", mask, emitter.operand(op.proceed)))
    return _current(carries)


def _vector_loop(
    emitter: Emitter, op: nodes.Loop, start: Value, stop: Value, initial: Sequence[Value]
) -> list[Value]:
    """Whole vectors first, and then the rest, in narrower vectors under a mask or one by one."""
    code, varying = emitter.code, varying_variables(op)
    lanes, tail_lanes = op.schedule.lanes, op.schedule.tail_lanes
    totals = Totals(code, op)
    counter, carries = Variable(code, start), _variables(code, totals.starting(initial, lanes))
    stop = code.intrinsic("smax", stop, start)
    if op.count.interval[1] >= lanes:
        loaded = loaded_integers(emitter, op, varying)
        with (
            polling.counting(code, op, counter, code.binary("sub nsw", stop, lanes - 1), lanes) as (index, _),
            emitter.running(Lanes(lanes, op.index, varying, None, op.schedule.prefetch, loaded)),
        ):
            _iterate(emitter, op, index, carries, None)
    is_whole = op.count.value is not None and op.count.value % lanes == 0
    if tail_lanes > 1 and not is_whole:
        carries = _variables(code, totals.folded(_current(carries), tail_lanes))
        with code.counting(counter, stop, tail_lanes) as (index, _):
            left = code.convert("trunc", code.binary("sub", stop, index), "i32")
            mask = code.binary("icmp slt", sequence(range(tail_lanes), "i32"), left)
            with emitter.running(Lanes(tail_lanes, op.index, varying, mask)):
                _iterate(emitter, op, index, carries, mask)
    finals = totals.combined(initial, totals.folded(_current(carries), 1))
    return finals if tail_lanes > 1 or is_whole else _plain_loop(emitter, op, counter.get(), stop, finals)


class Totals:
    """Splits the reductions of an independent loop into partial ones, and joins them. Arrays pass through."""

    def __init__(self, code: Code, loop: nodes.Loop) -> None:
        operators = loop.schedule.reductions if loop.independent else loop.schedule.in_step
        assert operators is not None
        self._code = code
        self.kinds: dict[int, tuple[str, Scalar]] = {
            k: (operator, carry.type)
            for k, (operator, carry) in enumerate(zip(operators, loop.carries, strict=True))
            if operator and isinstance(carry.type, Scalar)
        }

    def starting(self, initial: Sequence[Value], lanes: int) -> list[Value]:
        return [
            operations.identity(*self.kinds[k], lanes) if k in self.kinds else value
            for k, value in enumerate(initial)
        ]

    def combined(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        values = list(first)
        for k, (operator, type) in self.kinds.items():
            values[k] = operations.apply(self._code, operator, type, first[k], second[k])
        return values

    def folded(self, partial: Sequence[Value], lanes: int) -> list[Value]:
        return [
            operations.fold(self._code, *self.kinds[k], value, lanes) if k in self.kinds else value
            for k, value in enumerate(partial)
        ]
