"""Whole arrays: making, copying and releasing them. An array is the pointer to its first element.

An argument that the function writes is worked on in place, so its memory can travel through carries like
any other. Wherever that is possible, pointers are compared before memory is released or handed on.
"""

from __future__ import annotations

import math

from volte.codegen import polling
from volte.codegen.emitter import Emitter
from volte.codegen.kernel import FAILED
from volte.codegen.text import CONTEXT, Code, Value, Variable, literal, word
from volte.ir import nodes
from volte.ir.types import StackType, as_var, element_of, shape_of
from volte.ir.values import Var

POINTER = Value("ptr", 1, "null")


def byte_size(emitter: Emitter, array: Var) -> Value:
    """A size that overflows becomes one that no allocation can have."""
    code, shape = emitter.code, shape_of(array)
    size, largest = word(element_of(array).bits // 8), element_of(array).bits // 8
    for extent in shape:
        largest *= max(extent.interval[1], 1)
        if largest < 2**63:
            size = code.binary("mul", size, emitter.index(extent))
        else:
            size = code.intrinsic("umul.fix.sat", size, emitter.index(extent), flags=[literal(0, "i32")])
    return size


def allocated(code: Code, symbol: str, *arguments: Value) -> Value:
    pointer = code.call(symbol, POINTER, CONTEXT, *arguments)
    with code.when(code.binary("icmp eq", pointer, POINTER), rarely=True):
        code.give_up(literal(FAILED, "i32"))
    return pointer


def copy_bytes(code: Code, target: Value, source: Value, size: Value) -> None:
    symbol = code.declare("llvm.memcpy.p0.p0.i64", "void", ("ptr", "ptr", "i64", "i1"))
    code.call(symbol, None, target, source, size, literal(False, "i1"))
    if size.text.startswith("%"):
        polling.spend(code, code.binary("lshr", size, 4))


class Heap:
    """Where arrays live: here, in the memory of the processor that runs the code."""

    largest_in_frame = 4096
    """Bytes."""

    def allocate(self, code: Code, size: Value) -> Value:
        return allocated(code, "volte_allocate", size)

    def release(self, code: Code, array: Value) -> None:
        code.call("volte_release", None, CONTEXT, array)

    def copy(self, code: Code, target: Value, source: Value, size: Value) -> None:
        copy_bytes(code, target, source, size)

    def clear(self, code: Code, array: Value, size: Value) -> None:
        symbol = code.declare("llvm.memset.p0.i64", "void", ("ptr", "i8", "i64", "i1"))
        code.call(symbol, None, array, "i8 0", size, "i1 false")


def _frame_bytes(emitter: Emitter, array: Var) -> int | None:
    """The size of a new array that lives in the function's frame, if this one does."""
    sizes = [emitter.unit.facts.resolve(extent).interval[1] for extent in shape_of(array)]
    most = math.prod(max(size, 0) for size in sizes) * element_of(array).bits // 8
    fits = most <= emitter.unit.heap.largest_in_frame
    return most if fits and emitter.unit.buffers.is_confined(array) else None


def emit_empty(emitter: Emitter, op: nodes.Empty | nodes.Copy) -> None:
    code, most = emitter.code, _frame_bytes(emitter, op.result)
    if most is None:
        emitter.values[op.result] = emitter.unit.heap.allocate(code, byte_size(emitter, op.result))
    else:
        emitter.values[op.result] = code.reserve(f"[{max(most, 1)} x i8]", alignment=64 if most >= 64 else 8)


def emit_copy(emitter: Emitter, op: nodes.Copy) -> None:
    emit_empty(emitter, op)
    emitter.unit.heap.copy(
        emitter.code, emitter.values[op.result], emitter.values[op.array], byte_size(emitter, op.array)
    )


def emit_table(emitter: Emitter, op: nodes.Table) -> None:
    module, data = emitter.unit.module, op.values.tobytes()
    symbol = f"table.{len(module.globals)}"
    text = "\\" + data.hex("\\") if data else ""
    module.globals[symbol] = (
        f'@{symbol} = private unnamed_addr constant [{len(data)} x i8] c"{text}", align 64'
    )
    emitter.values[op.result] = Value("ptr", 1, f"@{symbol}")


def is_callers(emitter: Emitter, array: Var, but: Var | None = None) -> Value:
    """Whether the array is in the memory of one of the arguments."""
    found = literal(False, "i1")
    for argument in emitter.unit.buffers.arguments(array):
        if argument is not but:
            same = emitter.code.binary("icmp eq", emitter.values[array], emitter.values[argument])
            found = emitter.code.binary("or", found, same)
    return found


def emit_release(emitter: Emitter, op: nodes.Release) -> None:
    code, var = emitter.code, as_var(op.operands[0])
    if isinstance(var.type, StackType):
        # Whatever is still on it goes when the call ends.
        code.call(
            "volte_release", None, CONTEXT, code.assign("ptr", 1, f"extractvalue {emitter.values[var]}, 0")
        )
        return
    sources = emitter.unit.buffers.sources(var)
    if (
        isinstance(sources[0].definition, nodes.Empty | nodes.Copy)
        and _frame_bytes(emitter, sources[0]) is not None
    ):
        return
    with code.when(code.binary("xor", is_callers(emitter, var), 1)):
        emitter.unit.heap.release(code, emitter.values[var])


def detached(emitter: Emitter, array: Var, but: Var | None = None) -> Value:
    """The array, copied if it is in the memory of an argument other than `but`."""
    code = emitter.code
    if all(argument is but for argument in emitter.unit.buffers.arguments(array)):
        return emitter.values[array]
    pointer = Variable(code, emitter.values[array])
    with code.when(is_callers(emitter, array, but)):
        size = byte_size(emitter, array)
        pointer.set(emitter.unit.heap.allocate(code, size))
        emitter.unit.heap.copy(code, pointer.get(), emitter.values[array], size)
    return pointer.get()
