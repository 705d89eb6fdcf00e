"""Stacks: a block that doubles when it is full, its length, and its capacity. An array goes on as its pointer."""

from __future__ import annotations

from volte.codegen.emitter import Emitter
from volte.codegen.memory import allocated, detached
from volte.codegen.text import Code, Value, Variable, element_name, word
from volte.ir import nodes
from volte.ir.types import ArrayType, StackType, Type, as_var, is_array
from volte.ir.values import Scalar

STACK = "{ptr, i64, i64}"
FIRST_CAPACITY = 32


def type_name(type: Type) -> str:
    if isinstance(type, Scalar):
        return element_name(type)
    assert isinstance(type, ArrayType | StackType), "code generation needs a flat signature"
    return STACK if isinstance(type, StackType) else "ptr"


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
    with code.when(code.binary("icmp eq", length, room), rarely=True):
        capacity.set(code.intrinsic("umax", code.binary("shl", room, 1), word(FIRST_CAPACITY)))
        item_bytes = (
            pushed.type.bits // 8 if isinstance(pushed.type, Scalar) else 8 if is_array(pushed) else 24
        )
        block.set(allocated(code, "volte_resize", old, code.binary("mul", capacity.get(), item_bytes)))
    tag = emitter.unit.module.alias_tag(STACK)
    code.line(f"store {item}, {code.offset(block.get(), item.element, length)}{tag}")
    emitter.values[op.result] = _stack(code, block.get(), code.binary("add", length, 1), capacity.get())


def emit_pop(emitter: Emitter, op: nodes.Pop) -> None:
    code, (rest, item) = emitter.code, op.results
    block, length, capacity = _fields(code, emitter.operand(op.operands[0]))
    last, element = code.binary("sub", length, 1), type_name(item.type)
    tag = emitter.unit.module.alias_tag(STACK)
    emitter.values[item] = code.assign(
        element, 1, f"load {element}, {code.offset(block, element, last)}{tag}"
    )
    emitter.values[rest] = _stack(code, block, last, capacity)
