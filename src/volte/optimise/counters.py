"""Drops the overflow checks of Python integers that only count, so that `found += 1` is a plain sum.

    loop carrying %found = 0                        loop carrying %found = 0
      check not (add_overflows %found, 1)             yield (add %found, 1)
      yield (add %found, 1)

A count starts small and moves by small steps. No machine takes enough steps for one to leave 64 bits.
"""

from __future__ import annotations

from collections.abc import Iterator

from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand
from volte.ir.values import Var

STEPS = (-256, 256)
STARTS = (-(2**60), 2**60)


def needless_overflow_tests(region: Region) -> set[Op]:
    loops = {carry: op for op in region.walk() if isinstance(op, nodes.Loop) for carry in op.carries}
    counts: set[Var] = set()
    found: set[Op] = set()
    for op in region.walk():
        if isinstance(op, nodes.Apply) and op.name in ("add_overflows", "subtract_overflows"):
            stepped = _stepped(op)
            if stepped is not None and _is_count(stepped, loops, counts):
                found.add(op)
    return found


def _stepped(op: nodes.Apply) -> Operand | None:
    """The operand that an addition or subtraction moves by a small step."""
    left, right = op.operands
    if isinstance(right, Index) and right.within(STEPS):
        return left
    return right if op.name.startswith("add") and isinstance(left, Index) and left.within(STEPS) else None


def _is_count(start: Operand, loops: dict[Var, nodes.Loop], counts: set[Var]) -> bool:
    seen: set[Var] = set()
    pending: list[Operand | None] = [start]
    while pending:
        index = pending.pop()
        if not isinstance(index, Index):
            return False
        if index.within(STARTS):
            continue
        var = next((var for var in index.variables if (index - Index.of(var)).within(STEPS)), None)
        if var is None:
            return False
        if var not in seen and var not in counts:
            seen.add(var)
            pending += list(_origins(var, loops)) or [None]
    counts |= seen
    return True


def _origins(var: Var, loops: dict[Var, nodes.Loop]) -> Iterator[Operand | None]:
    op = loops.get(var) or var.definition
    if isinstance(op, nodes.Loop):
        position = op.carries.index(var) if var in loops else op.results.index(var)
        yield from (op.initial[position], op.following[position])
    elif isinstance(op, nodes.Branch):
        yield from (arm.results[op.results.index(var)] for arm in op.regions)
    elif isinstance(op, nodes.Apply) and op.name == "select":
        yield from op.operands[1:]
    elif isinstance(op, nodes.Apply) and op.name in ("add", "subtract"):
        yield _stepped(op)
