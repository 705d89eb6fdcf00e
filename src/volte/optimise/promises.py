"""Marks the loops over `prange` as independent, without proof that their iterations touch different elements.

    loop %i < %n, promised                          loop %i < %n, independent, adding to %s
      %y[%at[%i]] = ..., %s = add %s, ...

All else is still checked. A number that passes between iterations must be a reduction, or the loop is refused.
One that is merely unfit to run in any order, because it prints, say, or adds to a whole array, runs in order.
"""

from __future__ import annotations

from volte.analysis.accesses import accesses
from volte.analysis.dependence import dependents, versions
from volte.analysis.reductions import REGROUPED, reduction_operator
from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region, Schedule
from volte.ir.types import is_array
from volte.ir.values import Scalar, Var


def keep_promises(function: Function, exact: bool) -> Function:
    def region(inner: Region) -> Region:
        ops = tuple(map(visit, inner.ops))
        return inner if ops == inner.ops else Region(inner.parameters, ops, inner.results)

    def visit(op: Op) -> Op:
        regions = tuple(map(region, op.regions))
        op = op if regions == op.regions else op.replace(regions=regions)
        is_promised = isinstance(op, nodes.Loop) and op.schedule.promised
        return op.replace(schedule=_schedule(op, exact)) if is_promised else op  # type: ignore[arg-type]

    return Function(function.name, region(function.body))


def _schedule(loop: nodes.Loop, exact: bool) -> Schedule:
    if loop.exits_early:
        raise CompileError(
            "a loop over `prange` cannot stop early", "use `range`, or `continue`", loop.location
        )
    operators: list[str | None] = []
    is_fit = True
    for position, carry in enumerate(loop.carries):
        operator = reduction_operator(loop, position) if isinstance(carry.type, Scalar) else None
        if isinstance(carry.type, Scalar) and operator is None and not _may_overflow(loop, carry):
            raise CompileError(
                "in this loop over `prange`, an iteration needs a number from the one before, or leaves one behind",
                "only combine it by `+`, `*`, `min` or `max`, and read it after the loop; or use `range`",
                loop.location,
            )
        regroups = exact and operator in REGROUPED and isinstance(carry.type, Scalar) and carry.type.is_float
        is_fit &= _is_shared_out(loop, position) if is_array(carry) else operator is not None and not regroups
        operators.append(operator)
    return Schedule(tuple(operators)) if is_fit else SEQUENTIAL


def _may_overflow(loop: nodes.Loop, carry: Var) -> bool:
    """A total of Python integers is tested at each step, which hides that it is a reduction."""
    totals = dependents(loop.body, (carry,))
    tests = (op for op in loop.body.walk() if isinstance(op, nodes.Apply) and op.name.endswith("_overflows"))
    return any(not totals.isdisjoint(op.uses) for op in tests)


def _is_shared_out(loop: nodes.Loop, position: int) -> bool:
    """Whether the array is written in place, and nowhere at an element that is the same for all iterations."""
    carry = loop.carries[position]
    family = None if carry.sizes else versions(loop.body, carry, loop.following[position])
    if family is None:
        return False
    varying = dependents(loop.body, (loop.index,))
    writes = (access for access in accesses(loop.body.ops) if access.writes and access.array in family)
    return all(any(not varying.isdisjoint(index.variables) for index in write.indices) for write in writes)
