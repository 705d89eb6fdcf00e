"""The ops that only the GPU's passes make. No rewriter meets them, and all but `Barrier` mean what their base does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from volte.analysis.dependence import defined_within, versions
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Op, Region, Schedule
from volte.ir.types import Carries, StackType, as_var, is_array, use
from volte.ir.values import Var

BLOCK = 256
"""Threads. It is the same for all kernels, so that offsets within a block are constants."""
WARP = 32

AnyLoop = TypeVar("AnyLoop", bound=nodes.Loop)


class Grid(nodes.Loop):
    """An independent loop whose iterations are spread over the threads, with those of the loops nested directly in it.

    Consecutive threads take consecutive iterations of the innermost of them.
    """

    @property
    def levels(self) -> list[nodes.Loop]:
        levels: list[nodes.Loop] = [self]
        local, written = defined_within(self.body), set(self.carries)
        while (inner := _only_loop(levels[-1], written)) and local.isdisjoint(inner.count.variables):
            levels.append(inner)
            written.update(inner.carries)
        return levels


class Team(nodes.Loop):
    """A reduction with one iteration for each of a few neighbouring threads: a power of two, up to a warp.

    It stands in the innermost level of a grid, among ops that only compute and store its results.
    """


class Launch(nodes.Loop):
    """A kernel, as a loop of one iteration that carries the arrays which it writes in place.

    If the body holds a `Grid`, every thread runs the ops before that, and the last to finish runs those after it.
    Otherwise one thread runs it all. A kernel is a scope of its own, so its variables keep their names outside.
    """


class Shared(nodes.Empty):
    """An array of constant shape that is the same memory for all threads of a block."""


class Barrier(Op):
    """Waits for all threads of the block, and makes their writes visible."""

    def _fails_itself(self) -> bool:
        """Like a check, it stays although it gives nothing."""
        return True


def as_kind(kind: type[AnyLoop], loop: Op) -> AnyLoop:
    assert isinstance(loop, nodes.Loop)
    marked = kind(loop.schedule, loop.operands, loop.results, loop.body)
    marked.location = loop.location
    return marked


def grid(
    builder: Builder,
    extents: Sequence[Index],
    arrays: Carries,
    body: Callable[[tuple[Index, ...], Carries], Carries],
    operator: str | None = None,
) -> Carries:
    """`body(point, arrays)` for each point of a box. With an operator, it may only accumulate into the arrays."""

    def nest(point: tuple[Index, ...], current: Carries) -> Carries:
        if len(point) == len(extents):
            return body(point, current)
        schedule = Schedule((operator,) * len(arrays))
        return builder.loop(
            extents[len(point)], current, lambda i, *inner: nest((*point, i), inner), schedule
        )

    results = nest((), arrays)
    builder.current.ops[-1] = as_kind(Grid, builder.current.ops[-1])
    return results


def _only_loop(outer: nodes.Loop, written: set[Var]) -> nodes.Loop | None:
    """The independent loop that is all of a body, but for a few numbers that each of its iterations can compute."""
    *before, inner = outer.body.ops or (None,)
    if (
        type(inner) is not nodes.Loop
        or inner.schedule.reductions is None
        or outer.schedule.reductions is None
    ):
        return None
    if inner.initial != tuple(map(use, outer.carries)) or outer.following != tuple(map(use, inner.results)):
        return None
    pairs = zip(outer.carries, outer.schedule.reductions, inner.schedule.reductions, strict=True)
    if any(first != second for carry, first, second in pairs if not is_array(carry)):
        return None
    is_light = all(isinstance(op, nodes.Apply | nodes.Read | nodes.Name) for op in before)
    return (
        inner if is_light and written.isdisjoint(Region((), tuple(filter(None, before)), ()).free) else None
    )


def writes_in_place(op: Op) -> list[tuple[Var, Var]] | None:
    """Each array that the op takes, with what it makes of it. None if a kernel cannot run the op.

    A kernel keeps no memory that it has allocated, and can swap none that the host has.
    """
    if op.has_effect or any(isinstance(var.type, StackType) for var in (*op.uses, *op.results)):
        return None
    pairs = []
    for position, result in enumerate(op.results):
        if is_array(result):
            if result.sizes or (source := _source(op, position)) is None:
                return None
            pairs.append((source, result))
    return pairs


def _source(op: Op, position: int) -> Var | None:
    if isinstance(op, nodes.Update):
        return op.array
    if isinstance(op, nodes.Loop):
        family = versions(op.body, op.carries[position], op.following[position])
        return None if family is None else as_var(op.initial[position])
    candidates = filter(is_array, op.uses) if isinstance(op, nodes.Branch) else ()
    return next(
        (
            array
            for array in candidates
            if all(versions(arm, array, arm.results[position]) for arm in op.regions)
        ),
        None,
    )
