"""Which values and which ops depend on the unknowns.

    %t, %x' = loop carrying %t, %x ... yield %t + dt, %x * %t        %x' depends on %x, and %t does not

An op is dependent when its operands are, or when the unknowns decide whether it runs at all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from volte.ir import nodes
from volte.ir.builder import AnyOp
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, open_axes, shape_of, variables_of
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code

Dependents = set[Var | Op]


def dependents(ops: Iterable[Op], unknowns: Iterable[Var]) -> Dependents:
    """The unknowns, and every variable and op at any depth that depends on them."""
    edges: defaultdict[Var | Op, list[Var | Op]] = defaultdict(list)
    _survey(ops, None, edges)
    found: Dependents = set()
    pending: list[Var | Op] = list(unknowns)
    while pending:
        item = pending.pop()
        if item not in found:
            found.add(item)
            pending += edges.get(item, ())
    return found


def _survey(ops: Iterable[Op], parent: Op | None, edges: defaultdict[Var | Op, list[Var | Op]]) -> None:
    def flows(sources: Iterable[Operand], target: Var | Op) -> None:
        for var in variables_of(sources):
            edges[var].append(target)

    def merges(sources: list[Operand], target: Var) -> None:
        flows(sources, target)
        for size, axis in zip(target.sizes, open_axes(target), strict=True):
            flows((shape_of(source)[axis] for source in sources), size)
            edges[op].append(size)

    for op in ops:
        if parent is not None:
            edges[parent].append(op)
        edges[op] += op.results
        if isinstance(op, nodes.Loop):
            flows((op.count, op.proceed), op)
            edges[op] += op.body.parameters
            for carry, initial, following, result in zip(
                op.carries, op.initial, op.following, op.results, strict=True
            ):
                merges([initial, following], carry)
                merges([carry], result)
        elif isinstance(op, nodes.Scatter):
            flows(op.extents, op)
            flows((op.array, *op.body.results), op.result)
        else:
            flows(op.operands, op)
            for k, result in enumerate(op.results if op.regions else ()):
                merges([region.results[k] for region in op.regions], result)
        for region in op.regions:
            _survey(region.ops, op, edges)


def sliced(op: AnyOp, results: Iterable[Var]) -> AnyOp:
    """The op with only what these results need. Variables keep their identity."""
    (kept,) = remove_dead_code(Region((), (op,), tuple(results))).ops
    assert isinstance(kept, type(op))
    return kept
