"""Turns a kernel's outputs into Python objects, and those into the function's result.

An output's block becomes the array's own data, under a NumPy memory handler (NEP 49) that returns it
to the heap. So the array is an ordinary one: it has no base, and can be resized. Functions here that
return an object give a new reference, or null with an error set.
"""

from __future__ import annotations

from volte.runtime.dialect import NULL, WORD, Words
from volte.runtime.native.allocator import disown_block
from volte.runtime.native.context import Call
from volte.runtime.native.cpython import (
    ALIGNED,
    C_CONTIGUOUS,
    KNOWN,
    OWNS_DATA,
    WRITABLE,
    Object,
    Tuple,
    call_with_tuple,
    decref,
    incref,
    new_array,
    new_bool,
    new_float,
    new_int,
    new_scalar,
    new_tuple,
)
from volte.runtime.native.heap import block_of, class_of, give_block, take_block
from volte.runtime.native.libc import memcpy, memset
from volte.runtime.native.matching import Frame, leaf_at
from volte.runtime.native.plan import BOOL, CALL, CONSTANT, FLOAT, INPUT, INT, OUTPUT, SCALAR, Plan, Step

NEW_ARRAY_FLAGS = C_CONTIGUOUS | ALIGNED | WRITABLE


def box_outputs(plan: Plan, block: Words, call: Call) -> Object:
    """A tuple of all the outputs."""
    outputs = new_tuple(plan.output_count)
    if not outputs:
        return outputs
    step = plan.outputs
    for index in range(plan.output_count):
        output = box(step, Words(block.address + step.slot * WORD), call)
        if not output:
            decref(outputs)
            return output
        outputs.items[index] = output.address
        step = step.next
    return outputs


def box(step: Step, slots: Words, call: Call) -> Object:
    if step.kind == FLOAT:
        return new_float(slots[0])
    if step.kind == INT:
        return new_int(slots[0])
    if step.kind == BOOL:
        return new_bool(slots[0] & 0xFF)
    if step.kind == SCALAR:
        return new_scalar(slots, step.object, NULL)
    data = slots[0]
    shape = slots.address + WORD
    incref(step.object)
    flags = NEW_ARRAY_FLAGS if data else 0
    array = new_array(KNOWN.ndarray, step.object, step.length, shape, NULL, data, flags, NULL)
    if array and data:
        disown_block(call, block_of(data))
        incref(KNOWN.memory_handler)
        array.memory_handler = KNOWN.memory_handler
        array.flags |= OWNS_DATA
    return array


def build(step: Step, outputs: Tuple, frame: Frame) -> Object:
    """Follows a recipe."""
    value = step.object
    if step.kind == OUTPUT:
        value = Object(outputs.items[step.number])
    elif step.kind == INPUT:
        value = leaf_at(frame, step.number).object
    elif step.kind != CONSTANT:
        parts = build_parts(step, outputs, frame)
        if step.kind != CALL or not parts:
            return parts
        value = call_with_tuple(step.object, parts)
        decref(parts)
        return value
    incref(value)
    return value


def build_parts(step: Step, outputs: Tuple, frame: Frame) -> Object:
    parts = new_tuple(step.length)
    if not parts:
        return parts
    part = step.parts
    for index in range(step.length):
        value = build(part, outputs, frame)
        if not value:
            decref(parts)
            return value
        parts.items[index] = value.address
        part = part.next
    return parts


def volte_array_malloc(handler: int, size: int) -> int:
    block = take_block(class_of(size))
    return block.data.address if block else 0


def volte_array_calloc(handler: int, count: int, item_size: int) -> int:
    data = volte_array_malloc(handler, count * item_size)
    return memset(data, 0, count * item_size) if data else 0


def volte_array_realloc(handler: int, data: int, size: int) -> int:
    moved = volte_array_malloc(handler, size)
    if moved and data:
        memcpy(moved, data, min(size, block_of(data).capacity))
        give_block(block_of(data))
    return moved


def volte_array_free(handler: int, data: int, size: int) -> None:
    if data:
        give_block(block_of(data))
