"""Checkpoints for a recursion that branches, whose tape would grow exponentially with its depth.

    %y = call f %x                      %y = branch (%level is 4, 8, ... and the arrays are small)
                                          call f %x, which saves only its arguments and runs again backwards
                                        else
                                          call f %x

Then only a few levels are on tape at a time. Each checkpoint above a call costs it one more plain run, so they
thin out with depth. A recursion over large arrays is left alone: its tape is in proportion to them.
"""

from __future__ import annotations

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, product
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.programs import calls_in, subroutines
from volte.ir.types import Operand, StackType, fresh, is_array, shape_of, use, variables_of
from volte.ir.values import FALSE

LEVELS = (4, 8, 12, 16, 24, 32)
MOST_ELEMENTS = 1024


def with_checkpoints(region: Region, owner: Subroutine, level: Index) -> tuple[Region, frozenset[Op]]:
    """The owner's body, whose own calls are at this level; and the calls that are to run again."""
    recursive = {call for call in calls_in(region) if owner in subroutines(call.callee.body)}
    loops = (op for op in region.walk() if isinstance(op, nodes.Loop))
    if len(recursive) < 2 and all(recursive.isdisjoint(calls_in(loop.body)) for loop in loops):
        return region, frozenset()
    again: set[Op] = set()

    def visit(inner: Region) -> Region:
        builder = Builder()
        for op in inner.ops:
            if isinstance(op, nodes.Call) and op in recursive and _can_run_twice(op):
                again.add(_either_way(builder, op, level))
            else:
                builder.emit(op.replace(regions=list(map(visit, op.regions))) if op.regions else op)
        return Region(inner.parameters, tuple(builder.current.ops), inner.results)

    return visit(region), frozenset(again)


def _can_run_twice(call: nodes.Call) -> bool:
    has_stacks = any(isinstance(value.type, StackType) for value in (*call.operands, *call.results))
    sizes = variables_of(size for result in call.results for size in shape_of(result))
    # A branch cannot pass on that one of its results is the size of another.
    makes_sizes = any(result.sizes or result in sizes for result in call.results)
    return not (call.has_effect or has_stacks or makes_sizes)


def _either_way(builder: Builder, call: nodes.Call, level: Index) -> Op:
    """Emit the branch, and give the call on its first side."""
    builder.location = call.location
    is_chosen: Operand = FALSE
    for chosen in LEVELS:
        is_chosen = builder.apply("bitwise_or", is_chosen, builder.apply("equal", level, Index(chosen)))
    elements = sum((product(shape_of(value)) for value in call.operands if is_array(value)), ZERO)
    condition = builder.all([is_chosen, builder.apply("less_equal", elements, Index(MOST_ELEMENTS))])
    twins = [call.replace(results=[fresh(result.type) for result in call.results]) for _ in range(2)]
    arms = (Region((), (twin,), tuple(map(use, twin.results))) for twin in twins)
    builder.emit(nodes.Branch((condition,), call.results, *arms))
    return twins[0]
