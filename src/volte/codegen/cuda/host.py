"""The host's side of a program for a GPU. Its arrays are addresses on the device, which it only passes on."""

from __future__ import annotations

from volte.analysis.accesses import guard_facts
from volte.analysis.buffers import Buffers
from volte.codegen import calls, memory, stacks
from volte.codegen.cuda import services
from volte.codegen.cuda.kernels import KernelWriter, service, setting
from volte.codegen.cuda.threads import DeviceModule
from volte.codegen.emitter import Emitter, Rule, Unit
from volte.codegen.generate import RULES, define_entry, hint
from volte.codegen.kernel import DeviceCode, Kernel, Target
from volte.codegen.text import CONTEXT, Code, Module, Value, stored_name, word
from volte.ir import nodes
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import as_var, element_of, is_array, shape_of
from volte.ir.values import BOOL
from volte.lowering.cuda.nodes import Launch

_FAILING = (nodes.Check, nodes.Empty, nodes.Copy, nodes.Push, nodes.Pop)


class _HostModule(Module):
    services = Module.services + services.DECLARATIONS


class _DeviceHeap(memory.Heap):
    largest_in_frame = -1

    def allocate(self, code: Code, size: Value) -> Value:
        return memory.allocated(code, "volte_device_allocate", size)

    def release(self, code: Code, array: Value) -> None:
        code.call("volte_device_release", None, CONTEXT, array)

    def copy(self, code: Code, target: Value, source: Value, size: Value) -> None:
        service(code, "copy", target, source, size)

    def clear(self, code: Code, array: Value, size: Value) -> None:
        service(code, "clear", array, size)


def generate(function: Function, target: Target) -> Kernel:
    symbol, module = f"kernel.{hint(function.name)}", _HostModule(target)
    program = _Program(function, DeviceModule(module.sites))
    rules: dict[type[Op], Rule] = {
        **RULES,
        Launch: program.emit_launch,
        nodes.Table: program.emit_table,
        nodes.Read: _emit_read,
        nodes.Print: _emit_print,
        nodes.Pop: stacks.pop_or_zeros,
        nodes.Threads: lambda host, op: host.bind(
            op.results, [setting(host.code, services.RESIDENT_THREADS)]
        ),
    }
    del rules[nodes.Update], rules[nodes.Accumulate]
    define_entry(
        Emitter(Unit(module, symbol, rules, guard_facts(function), Buffers(function), {}, _DeviceHeap())),
        function.body,
    )
    foreign = tuple(op.function for op in function.body.walk() if isinstance(op, nodes.Foreign))
    device = DeviceCode(
        program.module.text(), tuple(program.entries), tuple(program.tables), program.needs_scratch
    )
    return Kernel(symbol, module.text(), tuple(module.sites), foreign, device)


class _Program:
    """What goes to the device."""

    def __init__(self, function: Function, module: DeviceModule) -> None:
        self.module = module
        self.entries: list[str] = []
        self.tables: list[bytes] = []
        self.needs_scratch = False
        self._name = hint(function.name)
        bodies: list[Region] = [op.body for op in function.body.walk() if isinstance(op, Launch)]
        self._can_fail = any(type(op) in _FAILING for body in bodies for op in body.walk())

    def emit_launch(self, host: Emitter, op: Launch) -> None:
        line = f"_line_{op.location.line}" if op.location else ""
        self.entries.append(f"volte_{self._name}_{len(self.entries)}{line}")
        writer = KernelWriter(host, op, self.module, self._can_fail)
        self.needs_scratch |= writer.write(self.entries[-1], len(self.entries) - 1)
        host.bind(op.results, list(map(host.operand, op.initial)))

    def emit_table(self, host: Emitter, op: nodes.Table) -> None:
        code, addresses = host.code, setting(host.code, services.TABLES, "ptr")
        host.values[op.result] = code.load("ptr", code.offset(addresses, "i64", word(len(self.tables))))
        self.tables.append(op.values.tobytes())


def _emit_read(host: Emitter, op: nodes.Read) -> None:
    code, type = host.code, element_of(op.array)
    position = host.index(host.unit.facts.address(op.indices, shape_of(op.array)))
    source, slot = code.offset(host.values[op.array], stored_name(type), position), code.reserve("i64")
    service(code, "download", slot, source, word(type.bits // 8))
    value = code.load(stored_name(type), slot)
    host.values[op.result] = code.binary("icmp ne", value, 0) if type is BOOL else value


def _emit_print(host: Emitter, op: nodes.Print) -> None:
    """Nothing is printed after a failure, and Python sees copies of the arrays."""
    code, on_device = (
        host.code,
        {as_var(array): host.operand(array) for array in op.operands if is_array(array)},
    )
    service(code, "wait")
    for array, source in on_device.items():
        size = memory.byte_size(host, array)
        host.values[array] = memory.allocated(code, "volte_allocate", size)
        service(code, "download", host.values[array], source, size)
    calls.emit_foreign(host, op)
    for array in on_device:
        code.call("volte_release", None, CONTEXT, host.values[array])
    host.values.update(on_device)
