"""What differs between the lanes when the iterations of a loop run side by side in vectors."""

from __future__ import annotations

from collections.abc import Collection

from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.values import Scalar, Var


def varying_variables(loop: nodes.Loop) -> frozenset[Var]:
    """Arrays are the same memory for all lanes, and an inner loop's index is the same in all that still run it."""
    varying = {loop.index, *(carry for carry in loop.carries if isinstance(carry.type, Scalar))}
    before = 0
    while len(varying) > before:
        before = len(varying)
        _spread(loop.body, varying)
    return frozenset(varying)


def diverges(op: nodes.Loop | nodes.Branch, varying: Collection[Var]) -> bool:
    """Whether the lanes may take different ways through the op."""
    deciding = (
        op.count.variables | op.proceed.variables if isinstance(op, nodes.Loop) else op.condition.variables
    )
    return any(var in varying for var in deciding)


def lane_stride(address: Index, index: Var, varying: frozenset[Var]) -> Index | None:
    """How far apart the lanes' values are, if they are evenly spaced. `index` is that of the vector loop."""
    return address.slope(index) if address.variables & varying <= {index} else None


def _spread(region: Region, varying: set[Var]) -> None:
    for op in region.ops:
        if varying.isdisjoint(op.uses):
            continue
        if isinstance(op, nodes.Apply | nodes.Read):
            varying.add(op.result)
        elif isinstance(op, nodes.Branch):
            for arm in op.regions:
                _spread(arm, varying)
            for result, *values in zip(op.results, *(arm.results for arm in op.regions), strict=True):
                differs = diverges(op, varying) or any(not varying.isdisjoint(v.variables) for v in values)
                if differs and isinstance(result.type, Scalar):
                    varying.add(result)
        elif isinstance(op, nodes.Loop):
            _spread(op.body, varying)
            for carry, result, *values in zip(op.carries, op.results, op.initial, op.following, strict=True):
                differs = diverges(op, varying) or any(not varying.isdisjoint(v.variables) for v in values)
                if differs and isinstance(carry.type, Scalar):
                    varying.update((carry, result))
