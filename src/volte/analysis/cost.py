"""Estimates of work, in additions.

They never depend on the sizes of the call that happened to come first, so neither does the code.
"""

from __future__ import annotations

from volte.ir import nodes
from volte.ir.index import ZERO, Index, maximum, product
from volte.ir.nodes import Op, Region
from volte.ir.table import OPERATIONS
from volte.ir.types import as_index, shape_of
from volte.ir.values import BOOL, Var

USUAL_COUNT = 64
"""Stands for a size or a trip count that is only known at run time."""
CALL_COST = 200
"""What stays a call is mostly large or recursive, and never runs in vectors."""


def usual(count: Index) -> int:
    """How often a loop is taken to run."""
    if count == nodes.FOREVER:
        return USUAL_COUNT
    return max(count.constant if count.value is not None else min(count.interval[1], USUAL_COUNT), 0)


def counts_of(op: Op) -> tuple[Index, ...]:
    """The factors of how often the op's regions run."""
    if isinstance(op, nodes.Parallel):
        return op.extents
    return (op.count,) if isinstance(op, nodes.Loop) else ()


def own_cost(op: Op) -> int:
    """Of the op without its regions. Tests of indices are free, since loops are split to be rid of them."""
    if isinstance(op, nodes.Apply):
        is_test = op.result.type is BOOL and all(
            isinstance(operand, Index) or operand.type is BOOL for operand in op.operands
        )
        return 0 if is_test else OPERATIONS[op.name].cost
    if isinstance(op, nodes.Invocation):
        return CALL_COST
    return 0 if isinstance(op, nodes.Branch | nodes.Map) else 1


def cost(region: Region) -> int:
    """Of running the region once, with the usual sizes."""
    total = 0
    for op in region.ops:
        each = own_cost(op) + max(map(cost, op.regions), default=0)
        for count in counts_of(op):
            each *= usual(count)
        total += each
    return total


def size(region: Region) -> int:
    """How many ops there are to compile."""
    return sum(1 for _ in region.walk())


def work(op: Op, known: frozenset[Var]) -> Index:
    """The cost of an op at run time, as far as the `known` variables tell it."""
    total = Index(own_cost(op))
    if isinstance(op, nodes.Copy):
        return total * _count(shape_of(op.array), known)
    for region in op.regions:
        for inner in region.ops:
            total += work(inner, known)
    return total * _count(counts_of(op), known)


def iterations(op: Op, known: frozenset[Var]) -> Index:
    """How often the innermost loops of an op run in all, estimated in the same way."""
    inner = [iterations(part, known) for region in op.regions for part in region.ops if part.regions]
    within = sum(inner, ZERO)
    return _count(counts_of(op), known) * (within if within != 0 or not counts_of(op) else 1)


def _count(counts: tuple[Index, ...], known: frozenset[Var]) -> Index:
    estimates = [None if count == nodes.FOREVER else _estimate(count, known) for count in counts]
    return product(
        Index(usual(count)) if estimate is None else maximum(estimate, 0)
        for count, estimate in zip(counts, estimates, strict=True)
    )


def _estimate(count: Index, known: frozenset[Var]) -> Index | None:
    """The count in the first iteration of the loops around it. None if that tells nothing."""
    if count.variables <= known:
        return count
    first = _at_first(count, known)
    return (
        first if first is not None and (first.terms or first.constant > 1 or count.interval[1] <= 1) else None
    )


def _at_first(index: Index, known: frozenset[Var]) -> Index | None:
    values = {}
    for var in index.variables - known:
        source = var.definition
        value = _at_first(as_index(source.operands[0]), known) if isinstance(source, nodes.Name) else ZERO
        if value is None or not (source is None or isinstance(source, nodes.Name)):
            return None
        values[var] = value
    return index.substitute(values)
