"""Calls of subroutines and of C functions, and both ends of a subroutine's definition.

A subroutine is `i32 @symbol(ptr %context, ptr %results, leaves...)`, and returns a status as a kernel does.
With very many leaves, it gets a pointer to one block of them instead. An array that it writes stays in the
caller's memory; any other array that it gives is new, and belongs to the caller.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence

from volte.codegen import memory, polling, scalars
from volte.codegen.emitter import Emitter
from volte.codegen.kernel import STACK_FLOOR_SLOT
from volte.codegen.stacks import STACK, type_name
from volte.codegen.text import CONTEXT, Code, Value, element_name, literal, stored_name, word
from volte.errors import Failure
from volte.ir import nodes
from volte.ir.nodes import Subroutine
from volte.ir.types import Operand, as_var, element_of, is_array
from volte.ir.values import BOOL, Scalar, Var

MOST_LOOSE_LEAVES = 64
RESULTS, BLOCK = Value("ptr", 1, "%results"), Value("ptr", 1, "%block")
TOO_DEEP = Failure(RecursionError, "maximum recursion depth exceeded: the stack of this thread is full")


def _slot_types(variables: Sequence[Var]) -> list[str]:
    return [type_name(var.type) for var in variables] + ["i64" for var in variables for _ in var.sizes]


def _starts(types: Sequence[str]) -> list[int]:
    """In words, and then the end. One struct type would be spelled out at every access, in quadratic space."""
    return [0, *itertools.accumulate(3 if type == STACK else 1 for type in types)]


def _fields(code: Code, types: Sequence[str], block: Value) -> list[Value]:
    return [code.offset(block, "i64", word(start)) for start in _starts(types)[:-1]]


def _reserve(code: Code, types: Sequence[str]) -> Value:
    return code.reserve(f"[{_starts(types)[-1]} x i64]")


def _manner(leaves: Sequence[object]) -> str:
    """LLVM would take long over reordering and merging hundreds of accesses, and gain nothing."""
    return "volatile " if len(leaves) > MOST_LOOSE_LEAVES else ""


def _store(code: Code, values: Sequence[Value], block: Value) -> None:
    for value, field in zip(values, _fields(code, [value.type for value in values], block), strict=True):
        code.line(f"store {_manner(values)}{value}, {field}")


def _load(code: Code, types: Sequence[str], block: Value) -> list[Value]:
    fields = zip(types, _fields(code, types, block), strict=True)
    return [code.assign(type, 1, f"load {_manner(types)}{type}, {field}") for type, field in fields]


def emit_call(emitter: Emitter, op: nodes.Call) -> None:
    code, callee = emitter.code, op.callee
    arguments, types = emitter.parts(callee.parameters, op.operands), _slot_types(op.results)
    for k in callee.function.taken_over:
        arguments[k] = memory.detached(emitter, as_var(op.operands[k]))
    if len(arguments) > MOST_LOOSE_LEAVES:
        block = _reserve(code, _slot_types(callee.parameters))
        _store(code, arguments, block)
        arguments = [block]
    results = _reserve(code, types)
    code.pass_on_failure(
        code.call(emitter.unit.callees[callee], literal(0, "i32"), CONTEXT, results, *arguments)
    )
    emitter.bind(op.results, _load(code, types, results))
    emitter.values.update((result, emitter.values[array]) for result, array in op.handovers)


def enter(emitter: Emitter, callee: Subroutine, is_recursive: bool) -> str:
    """Bind the parameters, and give the heading of the definition."""
    types = _slot_types(callee.parameters)
    declared = [Value(type, 1, f"%leaf{k}") for k, type in enumerate(types)]
    if len(types) > MOST_LOOSE_LEAVES:
        declared = [BLOCK]
    emitter.bind(callee.body.parameters, _load(emitter.code, types, BLOCK) if BLOCK in declared else declared)
    if is_recursive:
        _check_stack(emitter)
    polling.spend(emitter.code, word(polling.weight(callee.body)))
    parameters = ", ".join(map(str, (CONTEXT, RESULTS, *declared)))
    # As a loop, runaway recursion would never end.
    return f'internal i32 @{emitter.unit.symbol}({parameters}) noinline "disable-tail-calls"="true"'


def _check_stack(emitter: Emitter) -> None:
    code = emitter.code
    here = code.call(code.declare("llvm.stacksave.p0", "ptr", ()), memory.POINTER)
    height = code.convert("ptrtoint", here, "i64")
    floor = code.load("i64", code.offset(CONTEXT, "i64", word(STACK_FLOOR_SLOT)))
    # Until the floor has been looked for it is zero, which this makes the highest of all.
    with code.when(code.binary("icmp ule", height, code.binary("sub", floor, 1)), rarely=True):
        floor = code.call(code.declare("volte_find_stack_floor", "i64", ("ptr",)), word(0), CONTEXT)
        _require(emitter, code.binary("icmp uge", height, floor), TOO_DEEP)


def _require(emitter: Emitter, condition: Value, failure: Failure) -> None:
    var = Var(BOOL)
    emitter.values[var] = condition
    scalars.emit_check(emitter, nodes.Check(failure, (var,)))


def leave(emitter: Emitter, callee: Subroutine) -> None:
    code, body = emitter.code, callee.body
    values = emitter.parts(callee.results, body.results)
    homes = {k: body.parameters[position] for k, position in callee.in_place.items()}
    for k, result in enumerate(body.results):
        if is_array(result):
            values[k] = memory.detached(emitter, as_var(result), but=homes.get(k))
    for k, home in homes.items():
        with code.when(code.binary("icmp ne", values[k], emitter.values[home])):
            memory.copy_bytes(code, emitter.values[home], values[k], memory.byte_size(emitter, home))
            code.call("volte_release", None, CONTEXT, values[k])
    _store(code, values, RESULTS)


def _widening(type: Scalar) -> str:
    """C passes narrow integers in whole registers."""
    return "" if type.bits >= 32 else "signext " if type.kind == "i" else "zeroext "


def emit_foreign(emitter: Emitter, op: nodes.Foreign) -> None:
    code = emitter.code

    def argument(value: Operand, array: Var | None) -> tuple[str, str]:
        if array is None:
            type = element_of(value)
            return element_name(type), _widening(type) + emitter.operand(value).text
        return "ptr", code.offset(
            emitter.values[array], stored_name(element_of(array)), emitter.operand(value)
        ).text

    arguments = [argument(*pair) for pair in op.arguments]
    if op.keepsake:
        arguments.insert(0, ("ptr", memory.allocated(code, "volte_allocate", word(op.keepsake)).text))
    result = element_name(element_of(op.returned)) if op.returned else "i32" if op.failure else "void"
    address = ctypes.cast(op.function, ctypes.c_void_p).value
    # With every argument named, a call of this type suits functions with and without `...` alike.
    prototype = ", ".join((*(type for type, _ in arguments), "..."))
    text = (
        f"call {result} ({prototype}) inttoptr (i64 {address} to ptr)({', '.join(map(' '.join, arguments))})"
    )
    if result == "void":
        code.line(text)
    elif op.returned:
        emitter.values[op.returned] = code.assign(result, 1, text)
    elif op.failure:
        _require(emitter, code.binary("icmp eq", code.assign(result, 1, text), 0), op.failure)
    emitter.values.update((new, emitter.values[old]) for new, old in op.handovers)
