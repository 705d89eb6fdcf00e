"""Gives a loop a second version for when none of its indices counts from the end.

    for k in range(start, stop):            if 0 <= start and stop <= len(x):
        total += x[k]                           total += sum(x[start:stop]), with no tests
                                            else: the loop as it was

An index that may be negative hides its slope, so its accesses are gathers and nothing can be proved about them.
One that moves by a constant step is in bounds throughout if it is at both ends.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from volte.analysis.accesses import accesses, has_loops
from volte.analysis.cost import size
from volte.analysis.dependence import defined_within
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import ZERO, Index
from volte.ir.types import Carries, Operand, as_index, variables_of
from volte.ir.values import SIZE_RANGE, Var
from volte.optimise.reshaping import LoopReshaper

MOST_OPS = 100
MOST_INDICES = 8
SHORTEST_LOOP = 65
MODEST = (-SIZE_RANGE[1], SIZE_RANGE[1])

Wrapped = dict[Var, tuple[Index, Index]]
"""For each index with a constant slope that is moved if it is negative: its value before that, and the size."""


class Versions(LoopReshaper):
    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        if loop.count.interval[1] < SHORTEST_LOOP or has_loops(loop.body) or size(loop.body) > MOST_OPS:
            return False
        indices = {index for index, _ in _wrapped(loop).values()}
        is_moving = any(loop.index in index.variables for index in indices)
        return is_moving and len(indices) <= MOST_INDICES and not any(carry.sizes for carry in loop.carries)

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        builder, wrapped = self.builder, _wrapped(loop)
        goals = [goal for index, size in wrapped.values() for goal in (index, size - 1 - index)]
        goals += _leads(loop, wrapped)
        ends = dict.fromkeys(
            goal.substitute({loop.index: at}) for goal in goals for at in (ZERO, loop.count - 1)
        )
        if any(builder.facts.nonnegative(-1 - end) for end in ends):
            return None
        # Nothing here may wrap around, which modest values of the variables make sure of.
        variables = sorted(variables_of(ends), key=lambda var: var.order)
        modest = {
            var: Index.of(Var(var.type, MODEST)) for var in variables if not Index.of(var).within(MODEST)
        }
        if not all(end.substitute(modest).within((-(2**62), 2**62)) for end in ends):
            return None
        builder.note(loop.location, "it has a version for indices that do not count from the end")
        limits = [
            pair
            for var in modest
            for pair in ((Index(MODEST[0]), Index.of(var)), (Index.of(var), Index(MODEST[1])))
        ]
        is_usual = builder.all(
            [builder.apply("less_equal", *pair) for pair in (*limits, *((ZERO, end) for end in ends))]
        )

        def version(known: Sequence[Index]) -> Carries:
            def body(index: Index, *carries: Operand) -> Carries:
                for goal in known:
                    builder.facts.assume_nonnegative(goal.substitute({loop.index: index}))
                return self.copier().inline(loop.body, (index, *carries))[1:]

            schedule = dataclasses.replace(loop.schedule, is_border=not known)
            return builder.loop(loop.count, loop.initial, body, schedule)

        return builder.branch(is_usual, lambda: version(goals), lambda: version(()))


def _wrapped(loop: nodes.Loop) -> Wrapped:
    local = defined_within(loop.body) - {loop.index}
    found: Wrapped = {}
    for op in loop.body.ops:
        match op.operands if isinstance(op, nodes.Apply) and op.name == "select" else ():
            case (condition, Index() as moved, Index() as spelled) if applied(condition, "less") == (
                spelled,
                ZERO,
            ):
                index, size = _unwrapped(spelled, local), moved - spelled
                is_direct = (
                    local.isdisjoint(size.variables | index.variables) and loop.index not in size.variables
                )
                if is_direct and _step(index, loop) is not None:
                    found[op.result] = (index, size)
    return found


def _unwrapped(index: Index, local: frozenset[Var]) -> Index:
    """Sums that might wrap around are not part of the algebra. Those of modest numbers cannot."""
    values = {}
    for var in index.variables & local:
        for name, sign in (("add", 1), ("subtract", -1)):
            if parts := applied(Index.of(var), name):
                left, right = (_unwrapped(as_index(part), local) for part in parts)
                values[var] = left + right * sign
    return index.substitute(values)


def _step(index: Index, loop: nodes.Loop) -> int | None:
    slope = index.slope(loop.index)
    return None if slope is None else slope.value


def _leads(loop: nodes.Loop, wrapped: Wrapped) -> Iterator[Index]:
    """By how much the reads of a vector are ahead of its writes, where that is not known."""
    local, plain = (
        defined_within(loop.body) - {loop.index},
        {var: index for var, (index, _) in wrapped.items()},
    )
    found = [
        access
        for access in accesses(loop.body.ops)
        if len(access.indices) == 1 and access.array in loop.carries
    ]
    for write, read in itertools.product(found, repeat=2):
        if write.writes and not read.writes and write.array is read.array:
            written, wanted = (access.indices[0].substitute(plain) for access in (write, read))
            lead = (wanted - written) * (_step(written, loop) or 0)
            if lead.terms and local.isdisjoint(lead.variables) and loop.index not in lead.variables:
                yield lead
