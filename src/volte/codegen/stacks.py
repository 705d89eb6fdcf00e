"""Stacks: a block that doubles when it is full, its length, and its capacity. An array goes on as its pointer."""

from __future__ import annotations

from volte.codegen.emitter import Emitter
from volte.codegen.memory import allocated, byte_size, detached
from volte.codegen.text import Code, Value, Variable, element_name, word
from volte.ir import nodes
from volte.ir.types import TAPE, ArrayType, StackType, Type, as_var, is_array
from volte.ir.values import Scalar, Var

STACK = "{ptr, i64, i64}"
FIRST_CAPACITY = 32
FIRST_TAPE_CAPACITY = 16
"""In words. There is a tape for every call that a gradient goes through."""


def type_name(type: Type) -> str:
    if isinstance(type, Scalar):
        return element_name(type)
    assert isinstance(type, ArrayType | StackType), "code generation needs a flat signature"
    return STACK if isinstance(type, StackType) else "ptr"


def _units(stack: Type, item: Type) -> tuple[str, int, int]:
    """What the stack's length counts, the bytes in one of those, and how many the item takes."""
    size = item.bits // 8 if isinstance(item, Scalar) else 8 if isinstance(item, ArrayType) else 24
    return ("i64", 8, max(size // 8, 1)) if stack is TAPE else (type_name(item), size, 1)


def _fields(code: Code, stack: Value) -> list[Value]:
    return [
        code.assign(type, 1, f"extractvalue {stack}, {k}") for k, type in enumerate(("ptr", "i64", "i64"))
    ]


def _stack(code: Code, *fields: Value) -> Value:
    stack = Value(STACK, 1, "poison")
    for k, field in enumerate(fields):
        stack = code.like(stack, f"insertvalue {stack}, {field}, {k}")
    return stack


def emit_new_stack(emitter: Emitter, op: nodes.NewStack) -> None:
    emitter.values[op.result] = Value(STACK, 1, "zeroinitializer")


def emit_push(emitter: Emitter, op: nodes.Push) -> None:
    code, (stack, pushed) = emitter.code, op.operands
    item = detached(emitter, as_var(pushed)) if is_array(pushed) else emitter.operand(pushed)
    old, length, room = _fields(code, emitter.operand(stack))
    block, capacity = Variable(code, old), Variable(code, room)
    unit, unit_bytes, units = _units(stack.type, pushed.type)
    longer = code.binary("add", length, units)
    with code.when(code.binary("icmp ugt", longer, room), rarely=True):
        first = FIRST_TAPE_CAPACITY if stack.type is TAPE else FIRST_CAPACITY
        capacity.set(code.intrinsic("umax", code.binary("shl", room, 1), word(first)))
        block.set(allocated(code, "volte_resize", old, code.binary("mul", capacity.get(), unit_bytes)))
    tag = emitter.unit.module.alias_tag(STACK)
    code.line(f"store {item}, {code.offset(block.get(), unit, length)}{tag}")
    emitter.values[op.result] = _stack(code, block.get(), longer, capacity.get())


def emit_pop(emitter: Emitter, op: nodes.Pop) -> None:
    # Only across calls can a stack be left half read, and its adjoint so run out.
    (pop_or_zeros if emitter.unit.callees else _pop_last)(emitter, op)


def pop_or_zeros(emitter: Emitter, op: nodes.Pop) -> None:
    code, (rest, item), stack = emitter.code, op.results, emitter.operand(op.operands[0])
    found = [Variable(code, stack), Variable(code, Value(type_name(item.type), 1, "zeroinitializer"))]
    for has_item in code.either(code.binary("icmp ne", _fields(code, stack)[1], 0)):
        if has_item:
            _pop_last(emitter, op)
            for variable, var in zip(found, op.results, strict=True):
                variable.set(emitter.values[var])
        elif is_array(item):
            found[1].set(_zeros(emitter, item))
    emitter.values[rest], emitter.values[item] = (variable.get() for variable in found)


def _zeros(emitter: Emitter, array: Var) -> Value:
    code, size = emitter.code, byte_size(emitter, array)
    pointer = emitter.unit.heap.allocate(code, size)
    emitter.unit.heap.clear(code, pointer, size)
    return pointer


def _pop_last(emitter: Emitter, op: nodes.Pop) -> None:
    code, (rest, item) = emitter.code, op.results
    block, length, capacity = _fields(code, emitter.operand(op.operands[0]))
    unit, _, units = _units(op.operands[0].type, item.type)
    last, element = code.binary("sub", length, units), type_name(item.type)
    tag = emitter.unit.module.alias_tag(STACK)
    emitter.values[item] = code.assign(element, 1, f"load {element}, {code.offset(block, unit, last)}{tag}")
    emitter.values[rest] = _stack(code, block, last, capacity)
