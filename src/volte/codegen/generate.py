"""Code generation: a flat, demoted function of loops with placed buffers in; a kernel out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from volte.analysis.accesses import guard_facts
from volte.analysis.buffers import Buffers
from volte.codegen import calls, control, elements, memory, scalars, stacks, tasks
from volte.codegen.emitter import Emitter, Rule, Unit
from volte.codegen.kernel import Kernel, Target
from volte.codegen.text import CONTEXT, Module, Value, word
from volte.ir import nodes
from volte.ir.nodes import Function, Op, Subroutine
from volte.ir.programs import is_recursive, subroutines
from volte.ir.types import Operand, RecordType, as_var, is_array, shape_of
from volte.ir.values import BOOL, Var
from volte.ir.verifier import MalformedIR

RULES: dict[type[Op], Rule] = {
    nodes.Apply: scalars.emit_apply,
    nodes.Check: scalars.emit_check,
    nodes.Name: scalars.emit_name,
    nodes.Threads: scalars.emit_threads,
    nodes.Read: elements.emit_read,
    nodes.Update: elements.emit_update,
    nodes.Accumulate: elements.emit_accumulate,
    nodes.Empty: memory.emit_empty,
    nodes.Copy: memory.emit_copy,
    nodes.Table: memory.emit_table,
    nodes.Release: memory.emit_release,
    nodes.Loop: tasks.emit_loop,
    nodes.Branch: control.emit_branch,
    nodes.Call: calls.emit_call,
    nodes.Foreign: calls.emit_foreign,
    nodes.Print: calls.emit_foreign,
    nodes.NewStack: stacks.emit_new_stack,
    nodes.Push: stacks.emit_push,
    nodes.Pop: stacks.emit_pop,
    # Commits happen together, once the results are safe from them.
    nodes.Commit: lambda emitter, op: None,
}
PARAMETERS, OUTPUTS = Value("ptr", 1, "%parameters"), Value("ptr", 1, "%outputs")


def generate(function: Function, target: Target) -> Kernel:
    body = function.body
    callees = {callee: f"call.{k}.{hint(callee.name)}" for k, callee in enumerate(subroutines(body))}
    is_nested = any(isinstance(value.type, RecordType) for value in (*body.parameters, *body.results))
    if is_nested or any(callee.is_nested for callee in callees):
        raise MalformedIR("code generation needs a flat signature")
    symbol, module = f"kernel.{hint(function.name)}", Module(target)
    _define_subroutines(module, callees)
    define_entry(_emitter(module, symbol, function, callees), body)
    ops = (op for region in (body, *(callee.body for callee in callees)) for op in region.walk())
    foreign = tuple(op.function for op in ops if isinstance(op, nodes.Foreign))
    return Kernel(symbol, module.text(), tuple(module.sites), foreign)


def define_entry(emitter: Emitter, body: nodes.Region) -> None:
    code, symbol = emitter.code, emitter.unit.symbol
    _load_parameters(emitter, body.parameters)
    emitter.run(body)
    outputs = [value for result in body.results for value in _output_slots(emitter, result)]
    _commit(emitter, [op for op in body.ops if isinstance(op, nodes.Commit)])
    for slot, value in enumerate(outputs):
        code.line(f"store {value}, {code.offset(OUTPUTS, 'i64', word(slot))}")
    code.module.globals[symbol] = code.finish(f"i32 @{symbol}({CONTEXT}, {PARAMETERS}, {OUTPUTS})")


def hint(name: str) -> str:
    """The user's name is only a hint to readers: it never becomes LLVM syntax."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:80]


def _emitter(module: Module, symbol: str, function: Function, callees: Mapping[Subroutine, str]) -> Emitter:
    return Emitter(
        Unit(module, symbol, RULES, guard_facts(function), Buffers(function), callees, memory.Heap())
    )


def _define_subroutines(module: Module, callees: Mapping[Subroutine, str]) -> None:
    for callee, symbol in callees.items():
        emitter = _emitter(module, symbol, callee.function, callees)
        heading = calls.enter(emitter, callee, is_recursive(callee))
        emitter.run(callee.body)
        calls.leave(emitter, callee)
        module.globals[symbol] = emitter.code.finish(heading)
    if callees:
        # Otherwise LLVM may move a callee's loads into its callers, where their alias tags would be wrong.
        listed = ", ".join(f"ptr @{symbol}" for symbol in callees.values())
        module.globals["llvm.compiler.used"] = (
            f'@llvm.compiler.used = appending global [{len(callees)} x ptr] [{listed}], section "llvm.metadata"'
        )


def _load_parameters(emitter: Emitter, parameters: Sequence[Var]) -> None:
    code = emitter.code
    for slot, var in enumerate(part for parameter in parameters for part in (parameter, *parameter.sizes)):
        place = code.offset(PARAMETERS, "i64", word(slot))
        if var.type is BOOL:
            emitter.values[var] = code.binary("icmp ne", code.load("i8", place), 0)
        else:
            emitter.values[var] = code.load(stacks.type_name(var.type), place)


def _output_slots(emitter: Emitter, result: Operand) -> Iterator[Value]:
    if is_array(result):
        yield memory.detached(emitter, as_var(result))
        yield from map(emitter.index, shape_of(result))
    elif result.type is BOOL:
        yield emitter.code.convert("zext", emitter.operand(result), "i8")
    else:
        yield emitter.operand(result)


def _commit(emitter: Emitter, commits: Sequence[nodes.Commit]) -> None:
    """Most values are already where they belong. One that lies in another argument is rescued first."""
    code = emitter.code
    sources = [memory.detached(emitter, as_var(op.operands[1]), but=op.array) for op in commits]
    for op, source in zip(commits, sources, strict=True):
        target = emitter.values[op.array]
        with code.when(code.binary("icmp ne", source, target)):
            emitter.unit.heap.copy(code, target, source, memory.byte_size(emitter, op.array))
