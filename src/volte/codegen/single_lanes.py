"""Computes loaded indices once more for each lane, as scalars, where the processor has no fast gather.

Taking the lanes out of a vector costs more than `x[index[i]]` does in all, and the integer units are idle. LLVM
drops whichever of the two forms is not used.
"""

from __future__ import annotations

from volte.analysis.accesses import accesses
from volte.codegen import operations
from volte.codegen.emitter import Emitter
from volte.codegen.text import Value, stored_name
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.types import Operand, element_of, shape_of
from volte.ir.values import Var

_CHEAP = frozenset({"cast", "add", "subtract", "less", "less_equal", "select", "bitwise_and"})


def loaded_integers(emitter: Emitter, loop: nodes.Loop, varying: frozenset[Var]) -> frozenset[Var]:
    """Those that can be had again anywhere in the body: from arrays that it does not write, by cheap steps."""
    if emitter.unit.module.target.has_avx512:
        return frozenset()
    pool = emitter.unit.buffers.pool
    written = {pool(access.array) for access in accesses(loop.body.ops) if access.writes}
    found: set[Var] = set()

    def is_repeatable(op: nodes.Op) -> bool:
        if isinstance(op, nodes.Read):
            return op.result in varying and element_of(op.result).is_integer and pool(op.array) not in written
        is_cheap = isinstance(op, nodes.Apply) and op.name in _CHEAP and not element_of(op.result).is_float
        return is_cheap and not found.isdisjoint(op.uses)

    for op in loop.body.ops:
        if is_repeatable(op) and (op.uses & varying) - {loop.index} <= found:
            found.update(op.results)
    return frozenset(found)


def single_lanes(emitter: Emitter, operand: Operand) -> list[Value] | None:
    """The operand in each lane, if it comes from loaded integers."""
    lanes = emitter.lanes
    varying = (operand.variables & lanes.varying) - {lanes.index}
    if not varying or not varying <= lanes.loaded:
        return None
    return [_Lane(emitter, number).operand(operand) for number in range(lanes.count)]


class _Lane:
    def __init__(self, emitter: Emitter, number: int) -> None:
        self._emitter = emitter
        self._number = number

    def operand(self, operand: Operand) -> Value:
        emitter, code = self._emitter, self._emitter.code
        if not emitter.varies(operand):
            return emitter.operand(operand)
        key = (operand, "lane", self._number)
        return code.recall(key) or code.remember(key, self._compute(operand))

    def _compute(self, operand: Operand) -> Value:
        emitter, code = self._emitter, self._emitter.code
        var = operand.atom if isinstance(operand, Index) else operand
        if not isinstance(var, Var):
            assert isinstance(operand, Index)
            return emitter.polynomial(operand, self.operand)
        if var is emitter.lanes.index:
            return code.binary("add", emitter.values[var], self._number)
        op = var.definition
        if isinstance(op, nodes.Read):
            element = stored_name(element_of(var))
            steps = self.operand(emitter.unit.facts.address(op.indices, shape_of(op.array)))
            place = code.offset(emitter.values[op.array], element, steps)
            return code.assign(element, 1, f"load {element}, {place}{emitter.alias_tag(op.array)}")
        assert isinstance(op, nodes.Apply)
        if (tested := operations.range_test(op)) is not None:
            return code.binary("icmp ult", *map(self.operand, tested))
        operands, type = list(map(self.operand, op.operands)), element_of(op.operands[-1])
        if op.name == "cast":
            return operations.cast(code, operands[0], type, element_of(var))
        return operations.apply(code, op.name, type, *operands)
