"""Sums what the points of a nest contribute, and adds that to the adjoints.

    to %x[%j + 1], at each %i < %n, %j < %m: %c         %s = map %j < %m: reduce add for %i < %n: %c
                                                        %dx[1:%m + 1] += %s

A contribution is summed over the axes which its place does not depend on, so no two points add to one element
unless the index itself repeats. A place that is a box waits as a patch; any other is scattered at once.

Each contribution gets ops of its own, which fuse best, unless much of its work is also that of others.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from volte.analysis.cost import cost
from volte.autodiff.replay import Replay
from volte.autodiff.reverse.patches import Box, Patch, as_box
from volte.autodiff.reverse.points import Contribution
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, minimum, product, ravel, unravel
from volte.ir.nodes import Region
from volte.ir.types import Operand, Shape, as_indices, is_array, shape_of
from volte.ir.values import TRUE, Var
from volte.optimise.dead_code import remove_dead_code

WORTH_SHARING = 6
"""In additions that each contribution saves: about what it costs to go through memory."""

Space = dict[Var, Index]


def sum_up(
    builder: Builder, code: Region, space: Space, contributions: Sequence[Contribution]
) -> list[Deposit]:
    """`code` computes the contributions at one point of the space."""
    deposits = [Deposit(builder, code, space, contribution) for contribution in contributions]
    values = [contribution.value for contribution in contributions]
    is_mixed = len({deposit.kept == space for deposit in deposits}) == 2
    if is_mixed and _share_much(code, values):
        # Some are needed at every point anyway, so the others may as well be summed from memory.
        arrays = _sums(builder, code, values, list(space), tuple(space.values()), {})
        reader = Builder()
        values = [reader.read(array, tuple(map(Index.of, space))) for array in arrays]
        code = dataclasses.replace(code, ops=tuple(reader.current.ops))

    groups: dict[tuple[Var | None, ...], list[int]] = {}
    for k, deposit in enumerate(deposits):
        groups.setdefault(deposit.along, []).append(k)
    for along, members in groups.items():
        first = deposits[members[0]]
        for lot in [members] if _share_much(code, [values[k] for k in members]) else ([k] for k in members):
            sums = _sums(builder, code, [values[k] for k in lot], along, first.extents, first.summed)
            for k, total in zip(lot, sums, strict=True):
                deposits[k].source = total
    return deposits


def _computing(code: Region, values: Sequence[Operand]) -> Region:
    return remove_dead_code(Region((), code.ops, tuple(values)))


def _share_much(code: Region, values: Sequence[Operand]) -> bool:
    if len(values) < 2:
        return False
    together = _computing(code, values)
    apart = sum(cost(_computing(together, (value,))) for value in values)
    return apart - cost(together) > WORTH_SHARING * len(values)


def _sums(
    builder: Builder,
    code: Region,
    values: Sequence[Operand],
    along: Sequence[Var | None],
    extents: Shape,
    summed: Space,
) -> Sequence[Operand]:
    """For each value, an array with an axis for each of `along`, or a scalar if there are none."""
    region = _computing(code, values)
    if (
        along
        and not summed
        and len(region.ops) == len(values) == 1
        and isinstance(read := region.ops[0], nodes.Read)
    ):
        identity = tuple(ZERO if var is None else Index.of(var) for var in along)
        is_whole = read.indices == identity and builder.facts.same_shape(shape_of(read.array), extents)
        if is_whole and read.result is values[0]:
            return (read.array,)

    def element(*kept: Index) -> Sequence[Operand]:
        def terms(*point: Index) -> Sequence[Operand]:
            pairs = zip((*along, *summed), (*kept, *point), strict=True)
            return _inline(builder, region, {var: index for var, index in pairs if var})

        if not summed:
            return terms()
        inner = tuple(summed.values())
        return builder.emit_reduce(("add",) * len(values), inner, builder.parallel_body(inner, terms))

    return builder.emit_map(extents, builder.parallel_body(extents, element)) if along else element()


def _inline(builder: Builder, region: Region, point: Mapping[Var, Index]) -> tuple[Operand, ...]:
    replay = Replay(builder)
    replay.bound.update(point)
    return replay.inline(region)


class Deposit:
    """One contribution of all the points."""

    source: Operand
    """Their sums, with an axis for each of `along`."""

    def __init__(self, builder: Builder, code: Region, space: Space, contribution: Contribution) -> None:
        self._builder = builder
        self._contribution = contribution
        self._target = contribution.target
        self._place = _computing(code, (contribution.enabled, *contribution.indices))
        self.kept = {var: extent for var, extent in space.items() if var in self._place.free}
        self.summed = {var: extent for var, extent in space.items() if var not in self.kept}
        self.along: tuple[Var | None, ...] = tuple(self.kept)
        self._box: Box | None = None
        found = as_box(contribution.indices, self.kept, code.defined)
        if found and contribution.enabled == TRUE and self._is_in_bounds(found[0]):
            self._box = found[0]
            self.along = tuple(found[1]) if self.kept else ()
        self.extents = tuple(ONE if var is None else self.kept[var] for var in self.along)

    def add_to(self, sweep: Sweep) -> None:
        if not is_array(self._target):
            sweep.adjoints.add(self._target, self.source)
        elif self._box is not None:
            sweep.adjoints.add_patch(self._target, Patch(self._box, self.source))
        elif self._is_reshape():
            sweep.adjoints.add_patch(self._target, Patch(Box.whole(shape_of(self._target)), self._reshaped()))
        else:
            sweep.adjoints.add(self._target, self._scattered(sweep.adjoints.take(self._target)))

    def _is_reshape(self) -> bool:
        facts, shape = self._builder.facts, shape_of(self._target)
        in_order = facts.address(tuple(map(Index.of, self.kept)), self.extents)
        return (
            self._contribution.enabled == TRUE
            and facts.address(self._contribution.indices, shape) == in_order
            and facts.equal(product(shape), product(self.extents))
        )

    def _reshaped(self) -> Operand:
        shape = shape_of(self._target)
        return self._builder.map(shape, lambda *at: self._sum_at(unravel(ravel(at, shape), self.extents)))

    def _sum_at(self, point: Sequence[Index]) -> Operand:
        return self._builder.read(self.source, point) if self.along else self.source

    def _occupied(self) -> Index:
        """0 if the sums are empty, else 1. In the first case nothing was read, so no place is sure to exist."""
        least = ONE
        for extent in self.summed.values():
            least = least if self._builder.facts.nonnegative(extent - 1) else minimum(least, extent)
        return least

    def _is_in_bounds(self, box: Box) -> bool:
        facts = self._builder.facts
        return self._occupied() == 1 or all(
            facts.nonnegative(start) and facts.nonnegative(size - stop)
            for start, stop, size in zip(box.start, box.stop, shape_of(self._target), strict=True)
        )

    def _scattered(self, buffer: Operand) -> Operand:
        builder = self._builder
        first, *others = self.extents or (ONE,)
        extents = (first * self._occupied(), *others)

        def write(*indices: Index) -> Sequence[Operand]:
            point = indices[: len(self.kept)]
            enabled, *place = _inline(builder, self._place, dict(zip(self.kept, point, strict=True)))
            return enabled, self._sum_at(point), *as_indices(place)

        return builder.emit_scatter(buffer, extents, builder.parallel_body(extents, write), "add")
