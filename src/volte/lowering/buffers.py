"""Places buffers: decides, once, which writes happen in place, and when memory is given back.

Every array or stack in memory has one owner. An op that *takes* a value (an update, a loop's start, a push,
a region's yield) gets its memory. If the value is needed afterwards, or belongs to an outer region, the op
takes a `Copy` instead. A value that nothing takes gets a `Release` after its last use.

    %b = update %a[0] = 1.0             %c = copy %a
    %x = read %a[0]                     %b = update %c[0] = 1.0
                                        %x = read %a[0]
                                        release %a

The arguments that a function writes are owned by it too, and so are written in place. No pass that moves
or shares ops may follow this one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from volte.analysis.accesses import in_memory
from volte.ir import nodes
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import Operand, StackType, as_var, is_array, variables_of
from volte.ir.values import Scalar, Var


def place_buffers(function: Function) -> Function:
    body = function.body
    commits = [op for op in body.ops if isinstance(op, nodes.Commit)]
    # A commit takes its value as a yield does, and needs of its argument only the address.
    joined = Region(
        body.parameters,
        tuple(op for op in body.ops if op not in commits),
        body.results + tuple(op.operands[1] for op in commits),
    )
    placed = _place(joined, [*(op.array for op in commits), *(body.parameters[k] for k in function.given)])
    results, values = placed.results[: len(body.results)], placed.results[len(body.results) :]
    ending = tuple(op.replace((op.array, value)) for op, value in zip(commits, values, strict=True))
    return Function(function.name, Region(placed.parameters, placed.ops + ending, results))


def _place(region: Region, given: Collection[Var]) -> Region:
    """`given` are the values from outside, or parameters, that the region owns."""
    last_use: dict[Var, int] = {}
    for position, op in enumerate(region.ops):
        last_use.update(dict.fromkeys(op.uses, position))
    last_use.update(dict.fromkeys(in_memory(region.results), len(region.ops)))

    owned = dict.fromkeys(given)
    ops: list[Op] = []

    def release(candidates: Collection[Var], position: int) -> None:
        for var in sorted(candidates, key=lambda var: var.order):
            if var in owned and last_use.get(var, -1) <= position:
                del owned[var]
                ops.append(nodes.Release((var,), ()))

    def take(
        operands: Sequence[Operand], taken: Collection[int], position: int, op: Op | None
    ) -> list[Operand]:
        result = list(operands)
        needed_within = frozenset().union(*(inner.free for inner in op.regions)) if op else frozenset()
        if isinstance(op, nodes.Invocation):
            needed_within = variables_of(operand for k, operand in enumerate(operands) if k not in taken)
        for k in taken:
            var = as_var(result[k])
            if var in owned and last_use[var] == position and var not in needed_within:
                del owned[var]
            else:
                assert not isinstance(var.type, StackType), "a stack is used twice"
                ops.append(nodes.Copy((var,), (Var(var.type),)))
                ops[-1].location = op.location if op else None
                result[k] = ops[-1].result
        return result

    release(given, -1)
    for position, op in enumerate(region.ops):
        operands = take(op.operands, _taken_positions(op), position, op)
        if isinstance(op, nodes.Branch):
            moved = [var for var in op.uses if var in owned and last_use[var] == position]
            ops.append(op.replace(regions=[_place(arm, moved) for arm in op.regions]))
            for var in moved:
                del owned[var]
        elif isinstance(op, nodes.Loop):
            ops.append(op.replace(operands, regions=[_place(op.body, in_memory(op.carries))]))
        else:
            ops.append(op if operands == list(op.operands) else op.replace(operands))
        if not isinstance(op, nodes.Table):
            owned.update(dict.fromkeys(in_memory(op.results)))
        release({*op.uses, *op.results}, position)

    taken = [k for k, result in enumerate(region.results) if not isinstance(result.type, Scalar)]
    results = take(region.results, taken, len(region.ops), None)
    return Region(region.parameters, tuple(ops), tuple(results))


def _taken_positions(op: Op) -> list[int]:
    if isinstance(op, nodes.Update | nodes.Pop):
        return [0]
    if isinstance(op, nodes.Loop | nodes.Push):
        return [k for k, operand in enumerate(op.operands) if not isinstance(operand.type, Scalar)]
    if isinstance(op, nodes.Call):
        return list(op.callee.function.given)
    return list(range(sum(map(is_array, op.results)))) if isinstance(op, nodes.Foreign) else []
