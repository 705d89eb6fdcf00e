"""Checks that IR is well formed: scopes, types, ranks and the single use of stacks."""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.grouping import group
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.printer import text
from volte.ir.programs import subroutines
from volte.ir.table import CONVERSIONS, OPERATIONS, REDUCTIONS
from volte.ir.types import (
    TAPE,
    ArrayType,
    Operand,
    StackType,
    Type,
    element_of,
    is_array,
    shape_of,
    variables_of,
)
from volte.ir.values import BOOL, INT64, Scalar, Var


class MalformedIR(Exception):
    """A fault in the compiler."""


def verify(function: Function, culprit: str) -> None:
    """`culprit` names whatever made the function."""
    try:
        # The sizes of a leaf in one record may be leaves of another.
        body = group(function.body) if subroutines(function.body) else function.body
        _Verifier().region(body, set())
        for callee in subroutines(body):
            _Verifier().region(callee.body, set())
            _check_definition(callee)
    except MalformedIR as error:
        raise MalformedIR(f"after {culprit}: {error}\n{text(function)}") from None


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise MalformedIR(complaint)


def _agree(left: Type, right: Type) -> bool:
    """Sizes can be equal for reasons that the algebra cannot see, so they are not compared."""
    if isinstance(left, ArrayType) and isinstance(right, ArrayType):
        return left.element is right.element and len(left.shape) == len(right.shape)
    return left == right


def _all_agree(left: Sequence[Operand], right: Sequence[Operand]) -> bool:
    return len(left) == len(right) and all(_agree(a.type, b.type) for a, b in zip(left, right, strict=False))


def _check_definition(callee: nodes.Subroutine) -> None:
    body = callee.body
    _require(callee.has_effect or not any(op.has_effect for op in body.ops), "an effect is hidden")
    _require(_fits(callee, body.parameters, body.results), "a body breaks its signature")


def _fits(callee: nodes.Subroutine, parameters: Sequence[Operand], results: Sequence[Operand]) -> bool:
    return _all_agree(callee.parameters, parameters) and _all_agree(callee.results, results)


class _Verifier:
    def __init__(self) -> None:
        self._visible: set[Var] = set()
        self._seen: set[Var] = set()

    def region(self, region: Region, consumed: set[Var]) -> None:
        self._define(region.parameters)
        for op in region.ops:
            try:
                self._use(op.operands, consumed)
                self._regions(op, consumed)
                self._define(op.results)
                _check_types(op)
            except MalformedIR as error:
                raise MalformedIR(f"{error}, in {getattr(op, 'name', type(op).__name__)}") from None
        self._use(region.results, consumed)
        self._visible -= region.defined

    def _regions(self, op: Op, consumed: set[Var]) -> None:
        sides = [set(consumed) for _ in op.regions]
        for region, side in zip(op.regions, sides, strict=True):
            repeats = not isinstance(op, nodes.Branch)
            _require(
                not (repeats and any(isinstance(v.type, StackType) for v in region.free)), "a stack is reused"
            )
            self.region(region, side)
        consumed.update(*sides)

    def _define(self, variables: Sequence[Var]) -> None:
        for var in variables:
            _require(self._seen.isdisjoint((var, *var.sizes)), "a variable is defined twice")
            self._seen.update((var, *var.sizes))
            self._visible.update((var, *var.sizes))
            _require(variables_of(shape_of(var)) <= self._visible, "a size is out of scope")

    def _use(self, operands: Sequence[Operand], consumed: set[Var]) -> None:
        for operand in operands:
            _require(operand.variables <= self._visible, "an operand is out of scope")
            _require(isinstance(operand, Index) == (operand.type is INT64), "an int64 is not an Index")
            if isinstance(operand, Var) and isinstance(operand.type, StackType):
                _require(operand not in consumed, "a stack or a token is used twice")
                consumed.add(operand)


def _check_types(op: Op) -> None:
    match op:
        case nodes.Apply():
            _check_apply(op)
        case nodes.Check():
            _require(op.condition.type is BOOL, "the condition is not a bool")
        case nodes.Read():
            _check_access(op.array, op.operands[1:], op.result)
        case nodes.Update():
            _check_access(op.array, op.operands[2:], op.value)
        case nodes.Parallel():
            _check_parallel(op)
        case nodes.Loop():
            _require(op.operands[0].type is INT64 and op.proceed.type is BOOL, "bad count or condition")
            carries = (op.initial, op.following, op.results)
            _require(all(_all_agree(op.carries, values) for values in carries), "the carries disagree")
            reductions = op.schedule.reductions
            _require(reductions is None or len(reductions) == len(op.carries), "the schedule does not fit")
        case nodes.Branch():
            _require(op.condition.type is BOOL, "the condition is not a bool")
            _require(
                all(_all_agree(op.results, region.results) for region in op.regions), "the sides disagree"
            )
        case nodes.Call():
            _require(_fits(op.callee, op.operands, op.results), "a call breaks its signature")
        case nodes.Push() | nodes.Pop() if op.operands[0].type is not TAPE:
            stack, item = op.operands[0].type, op.operands[1] if isinstance(op, nodes.Push) else op.results[1]
            _require(stack == StackType(None if is_array(item) else item.type), "wrong item for the stack")  # type: ignore[arg-type]
        case nodes.Commit():
            _require(_agree(op.array.type, op.operands[1].type), "wrong value for the argument")


def _check_apply(op: nodes.Apply) -> None:
    operation = OPERATIONS[op.name]
    _require(len(op.operands) == operation.arity, "wrong number of operands")
    types = [operand.type for operand in op.operands]
    if op.name == "select":
        _require(types.pop(0) is BOOL, "the condition is not a bool")
    type = types[0]
    _require(all(other is type for other in types), f"the operands have types {types}")
    _require(isinstance(type, Scalar) and type.kind in operation.kinds, f"an operand has type {type}")
    _require(
        op.name in CONVERSIONS or op.result.type is (BOOL if operation.is_predicate else type),
        "wrong result type",
    )


def _check_access(array: Operand, indices: Sequence[Operand], value: Operand) -> None:
    _require(is_array(array) and len(indices) == len(shape_of(array)), "wrong number of indices")
    _require(all(index.type is INT64 for index in indices), "an index is not an int64")
    _require(value.type is element_of(array), "wrong element type")


def _check_parallel(op: nodes.Parallel) -> None:
    _require(len(op.body.parameters) == len(op.extents), "wrong number of indices")
    _require(all(isinstance(value.type, Scalar) for value in op.body.results), "an element is not a scalar")
    if isinstance(op, nodes.Scatter):
        _require(op.enabled.type is BOOL and op.operator in (None, *REDUCTIONS), "bad mask or operator")
        _check_access(op.array, op.body.results[2:], op.value)
        return
    _require(list(map(element_of, op.results)) == [value.type for value in op.body.results], "wrong results")
    if isinstance(op, nodes.Reduce):
        _require(
            len(op.operators) == len(op.results) and set(op.operators) <= set(REDUCTIONS), "bad operators"
        )
