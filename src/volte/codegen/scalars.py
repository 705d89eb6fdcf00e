"""Scalar operations and checks."""

from __future__ import annotations

from functools import partial, reduce

from volte.codegen import operations
from volte.codegen.emitter import Emitter
from volte.codegen.kernel import FAILED, GUARD_FAILED, MOST_REPORTED_VALUES, FailureSite
from volte.codegen.single_lanes import single_lanes
from volte.codegen.text import CONTEXT, Value, element_name, literal, sequence, word
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.types import element_of
from volte.ir.values import BOOL, FLOAT64, INT64, SIZE_RANGE, UINT64, Var

EXACT_IN_FLOAT64 = (-SIZE_RANGE[1] - 2**32, SIZE_RANGE[1] + 2**32)
"""A counter plus a modest offset. No counter comes near the top of its range."""


def emit_apply(emitter: Emitter, op: nodes.Apply) -> None:
    code, type = emitter.code, element_of(op.operands[-1])
    if op.name == "cast":
        value = _cast(emitter, op)
    elif op.name == "reinterpret":
        value = code.convert("bitcast", emitter.operand(op.operands[0]), element_name(element_of(op.result)))
    elif (tested := operations.range_test(op)) is not None:
        value = code.binary("icmp ult", *map(emitter.index, tested))
    else:
        operands = list(map(emitter.operand, op.operands))
        if op.name == "quotient" and emitter.lanes.mask is not None and emitter.varies(op.operands[1]):
            operands[1] = code.select(emitter.lanes.mask, operands[1], literal(1, operands[1].element))
        value = operations.apply(code, op.name, type, *operands)
    emitter.values[op.result] = code.splat(value, emitter.width_of(op.result))


def _cast(emitter: Emitter, op: nodes.Apply) -> Value:
    code, (operand,), target = emitter.code, op.operands, element_of(op.result)
    if isinstance(operand, Index) and emitter.varies(operand) and target.is_float:
        stride = emitter.stride(operand)
        if stride is not None and stride.value is not None and operand.within(EXACT_IN_FLOAT64):
            # Few processors convert vectors of int64.
            first = operations.cast(code, emitter.first_lane(operand), INT64, FLOAT64)
            steps = sequence((float(stride.value * lane) for lane in range(emitter.lanes.count)), "double")
            exact = code.binary("fadd", first, steps)
            return exact if target is FLOAT64 else operations.cast(code, exact, FLOAT64, target)
    return operations.cast(code, emitter.operand(operand), element_of(operand), target)


def _any_index_outside(emitter: Emitter, op: nodes.Check) -> Value | None:
    """For the check of a loaded index, which the access then takes from single lanes too."""
    test = op.condition.definition if isinstance(op.condition, Var) else None
    if emitter.lanes.mask is not None or not isinstance(test, nodes.Apply) or not operations.range_test(test):
        return None
    code, passing = emitter.code, single_lanes(emitter, op.condition)
    return code.binary("xor", reduce(partial(code.binary, "and"), passing), 1) if passing else None


def emit_check(emitter: Emitter, op: nodes.Check) -> None:
    code, module = emitter.code, emitter.unit.module
    failing = code.binary("xor", emitter.operand(op.condition), 1)
    if failing.lanes > 1 or any(map(emitter.varies, op.operands[1:])):
        failing = emitter.within_mask(failing)
    with code.when(_any_index_outside(emitter, op) or code.any(failing), rarely=True):
        if op.is_guard:
            code.give_up(literal(GUARD_FAILED, "i32"))
            return
        reported = op.operands[1 : 1 + MOST_REPORTED_VALUES]
        slots = code.reserve(f"[{len(reported)} x i64]")
        lane = code.intrinsic("cttz", code.bits(failing), flags=[literal(True, "i1")])
        for number, operand in enumerate(reported):
            value = code.lane(emitter.operand(operand), lane)
            value = operations.cast(code, value, BOOL, UINT64) if operand.type is BOOL else value
            code.line(f"store {value}, {code.offset(slots, 'i64', word(number))}")
        site = FailureSite(op.failure, tuple(element_of(operand).dtype for operand in reported), op.location)
        module.sites.append(site)
        code.call("volte_fail", None, CONTEXT, word(len(module.sites) - 1), slots, word(len(reported)))
        code.give_up(literal(FAILED, "i32"))


def emit_name(emitter: Emitter, op: nodes.Name) -> None:
    emitter.values[op.result] = emitter.operand(op.operands[0])


def emit_threads(emitter: Emitter, op: nodes.Threads) -> None:
    emitter.values[op.result] = emitter.code.call("volte_threads", word(0), CONTEXT)
