"""A reduction for each point of a box, such as `a.sum(axis)`, with as many threads for each as the sizes call for.

    grid %part, %i                              a few long reductions are cut into parts
      %total = team %member < %width            neighbours read neighbouring terms, and then exchange totals
        loop %k: term(%i, first + %k * %width + %member)
      store %total
    grid %i                                     only if there are several parts
      combine the parts

Where the terms of neighbouring points lie side by side instead, as in a sum of rows, a team is one thread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.analysis.accesses import accesses
from volte.analysis.cost import cost
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ONE, ZERO, Index, ceiling, maximum, minimum, product, unravel
from volte.ir.nodes import IN_ORDER, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Carries, Operand, Shape, as_index, element_of
from volte.ir.values import FLOAT32, Var
from volte.lowering.cuda.nodes import WARP, Team, as_kind, grid
from volte.lowering.loops import SINGLE_PRECISION_RUN

TERMS_PER_MEMBER = 4
"""At least, so that exchanging totals does not cost more than adding them up."""
TERMS_PER_PART = 16
"""Likewise for each thread of a reduction that is cut."""
MOST_PARTS = 1024
MOST_UNROLLED_COST = 12


def dense_reads(region: Region, var: Var, facts: Facts, moving_with: Var) -> int:
    """How many of the reads that depend on one variable go to the next element as another one grows."""
    addresses = [access.address(facts) for access in accesses(region.ops)]
    slopes = [address.slope(var) for address in addresses if moving_with in address.variables]
    return sum(slope is not None and slope.value in (1, -1) for slope in slopes)


class Parts:
    """The results of reductions that are cut into parts. The first part goes straight to where the total will be."""

    def __init__(self, builder: Builder, reduction: nodes.Reduce, shape: Shape, count: Index) -> None:
        self._builder, self._operators, self._shape = builder, reduction.operators, shape
        self._types = list(map(element_of, reduction.results))
        self.count = builder.name(count, 1)
        self.arrays = [builder.empty(type, shape) for type in self._types]
        self.arrays += [builder.empty(type, (self.count - 1, *shape)) for type in self._types]

    def store(self, arrays: Carries, part: Index, point: Shape, totals: Carries) -> Carries:
        builder, first, later = self._builder, arrays[: len(totals)], arrays[len(totals) :]

        def written(targets: Carries, place: Shape) -> list[Operand]:
            return [builder.update(array, place, total) for array, total in zip(targets, totals, strict=True)]

        return builder.branch(
            builder.apply("less", part, ONE),
            lambda: (*written(first, point), *later),
            lambda: (*first, *written(later, (part - 1, *point))),
        )

    def combined(self, arrays: Carries) -> Carries:
        builder, first, later = self._builder, arrays[: len(self._types)], arrays[len(self._types) :]
        others = self.count - 1

        def merge() -> Carries:
            team = _Team(builder, others, product(self._shape), is_dense=False)

            def body(point: Shape, current: Carries) -> Carries:
                def terms(part: Index) -> Carries:
                    return [builder.read(array, (part, *point)) for array in later]

                starts = list(map(neutral, self._operators, self._types))
                totals = team.reduce(self._operators, starts, others, terms, fused=False)
                return [
                    builder.update(array, point, builder.apply(operator, builder.read(array, point), total))
                    for array, operator, total in zip(current, self._operators, totals, strict=True)
                ]

            return grid(builder, self._shape, first, body)

        return builder.branch(builder.apply("less", ZERO, others), merge, lambda: first)


class _Team:
    def __init__(self, builder: Builder, length: Index, points: Index, is_dense: bool) -> None:
        self._builder = builder
        if not is_dense:
            length = as_index(builder.select(builder.apply("less", points, Index(WARP)), length, ZERO))
        self._shift = ZERO
        for shift in range(1, WARP.bit_length()):
            is_long = builder.apply("less_equal", Index(TERMS_PER_MEMBER << shift), length)
            self._shift = as_index(builder.select(is_long, Index(shift), self._shift))
        self.width = builder.name(as_index(builder.apply("plain_left_shift", ONE, self._shift)), 1)

    def reduce(
        self,
        operators: Sequence[str],
        starts: Carries,
        count: Index,
        terms: Callable[[Index], Carries],
        fused: bool,
        at_once: int = 1,
    ) -> Carries:
        """So many terms are loaded `at_once`, and so wait for memory together."""
        builder = self._builder

        def share(member: Index, *before: Operand) -> Carries:
            def steps(first: Index, rounds: Index, each: int, starts: Carries) -> Carries:
                def step(number: Index, *totals: Operand) -> Carries:
                    positions = ((first + number * each + k) * self.width + member for k in range(each))
                    for found in [terms(position) for position in positions]:
                        parts = zip(operators, totals, found, strict=True)
                        totals = tuple(builder.accumulate(*part, fused=fused) for part in parts)
                    return totals

                return builder.loop(rounds, starts, step, IN_ORDER)

            own = builder.name(
                as_index(builder.apply("plain_right_shift", count - member + self.width - 1, self._shift))
            )
            if at_once == 1:
                return steps(ZERO, own, 1, before)
            return steps(
                own // at_once * at_once, own % at_once, 1, steps(ZERO, own // at_once, at_once, before)
            )

        totals = builder.loop(self.width, starts, share, Schedule(tuple(operators)))
        builder.current.ops[-1] = as_kind(Team, builder.current.ops[-1])
        return totals


def emit(
    rewriter: Rewriter, host: nodes.Parallel, reduction: nodes.Reduce, term: Region, facts: Facts, exact: bool
) -> Carries:
    """The reduction's results for all the host's points. `term` takes the indices of both."""
    builder, types = rewriter.builder, list(map(element_of, reduction.results))
    builder.note(
        reduction.location, "each of these reductions is shared among threads, as far as its length pays"
    )
    shape, depth = builder.tidy(rewriter.indices(host.extents)), rewriter.indices(reduction.extents)
    length, points = product(depth), product(shape)
    across, along = (_last_long_axis(op) for op in (host, reduction))
    is_dense = dense_reads(term, along, facts, along) >= max(dense_reads(term, across, facts, along), 1)
    team = _Team(builder, length, points, is_dense)
    idle = builder.threads() // builder.name(points * team.width, 1)
    count = minimum(minimum(idle, length // (team.width * TERMS_PER_PART)), MOST_PARTS)
    if ("add", FLOAT32) in zip(reduction.operators, types, strict=True):
        count = maximum(count, ceiling(length, team.width * SINGLE_PRECISION_RUN))
    parts = Parts(builder, reduction, shape, count)
    span = builder.name(ceiling(length, parts.count))
    at_once = TERMS_PER_MEMBER if cost(term) <= MOST_UNROLLED_COST else 1

    def body(indices: Shape, arrays: Carries) -> Carries:
        part, point = indices[0], indices[1:]

        def terms(step: Index) -> Carries:
            return rewriter.inline(term, (*point, *unravel(part * span + step, depth)))

        starts = list(map(neutral, reduction.operators, types))
        totals = team.reduce(
            reduction.operators, starts, minimum(span, length - part * span), terms, not exact, at_once
        )
        return parts.store(arrays, part, point, totals)

    return parts.combined(grid(builder, (parts.count, *shape), parts.arrays, body))


def _last_long_axis(op: nodes.Parallel) -> Var:
    return next((var for var, extent in reversed(op.space) if extent != 1), op.body.parameters[-1])
