"""Sets of cells of an array, and what is known of an array that is only partly solved.

    x[1::2]                 one run: from 1 in steps of 2, n // 2 cells
    x[order]                no runs, since the cells depend on data

Every question is answered by proof, so "no" means only "not proved". Accesses are in bounds.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from volte.ir.facts import Facts
from volte.ir.index import ONE, ZERO, Index, product
from volte.ir.nodes import Op, Region
from volte.ir.types import Shape, as_indices, counter, shape_of, variables_of
from volte.ir.values import Var

Space = Sequence[tuple[Var, Index]]


@dataclass(frozen=True, slots=True)
class Run:
    """Evenly spaced positions along one axis. The step is positive, or 0 for a single position."""

    first: Index
    step: int
    count: Index

    @property
    def last(self) -> Index:
        return self.first + (self.count - 1) * self.step

    @property
    def position(self) -> int | None:
        """If it is a single constant one."""
        return self.first.value if self.count == 1 else None


@dataclass(frozen=True, eq=False)
class Footprint:
    extents: Shape
    places: Region
    """From a point of the extents to the indices of its cell."""
    runs: tuple[Run, ...] | None
    """Per axis, if the cells are exactly a product of runs."""
    distinct: bool
    """Whether no two points name the same cell."""
    computed: bool = False
    """Whether the cells depend on data."""

    @cached_property
    def cell(self) -> tuple[int | None, ...] | None:
        """If it is a single constant one. Unrolled code has hundreds, and they are compared without a proof."""
        positions = tuple(run.position for run in self.runs or ())
        return positions if positions and None not in positions else None

    @property
    def size(self) -> Index:
        return product(self.extents)


def whole(shape: Shape) -> Footprint:
    point = tuple(counter() for _ in shape)
    places = Region(point, (), tuple(map(Index.of, point)))
    return Footprint(shape, places, tuple(Run(ZERO, 1, size) for size in shape), True)


def footprint(facts: Facts, array: Var, space: Space, indices: Shape, ops: Sequence[Op] = ()) -> Footprint:
    """The cells at `indices` over all of `space`. `ops` compute, per point, what the indices mention."""
    places = Region(tuple(var for var, _ in space), tuple(ops), indices)
    extents = tuple(extent for _, extent in space)
    if not variables_of(indices).isdisjoint(places.defined.difference(places.parameters)):
        return Footprint(extents, places, None, False, computed=True)
    indices = as_indices(map(facts.simplify, indices))
    distinct = facts.injective(indices, shape_of(array), space)
    runs = _runs(facts, indices, {var: facts.simplify(extent) for var, extent in space})
    if runs is None and distinct and facts.equal(product(extents), product(shape_of(array))):
        runs = whole(shape_of(array)).runs
    return Footprint(extents, places, runs, distinct)


def _runs(facts: Facts, indices: Shape, extents: dict[Var, Index]) -> tuple[Run, ...] | None:
    moving = [[var for var in extents if var in index.variables] for index in indices]
    if sum(map(len, moving)) != len({var for axis in moving for var in axis}):
        return None
    if not variables_of(extents.values()).isdisjoint(extents):
        return None
    runs = []
    for index, variables in zip(indices, moving, strict=True):
        run = Run(index.substitute(dict.fromkeys(variables, ZERO)), 0, ONE)
        # The last variable moves fastest in a reshape, and each earlier one must carry on where it ends.
        for var in reversed(variables):
            slope, extent = index.slope(var), extents[var]
            if slope is None or not slope.variables.isdisjoint(extents):
                return None
            if extent == 1:
                continue
            if run.step == 0 and slope.value:
                first = run.first + (slope * (extent - 1) if slope.constant < 0 else 0)
                run = Run(first, abs(slope.constant), extent)
            elif facts.equal(slope, run.count * run.step):
                run = Run(run.first, run.step, run.count * extent)
            else:
                return None
        runs.append(run)
    return tuple(runs)


def _not_empty(facts: Facts, *runs: Run) -> Facts:
    inner = facts.child()
    for run in runs:
        inner.assume_nonnegative(run.count - 1)
    return inner


def disjoint(facts: Facts, left: Footprint, right: Footprint) -> bool:
    if left.runs is None or right.runs is None:
        return False
    if left.cell and right.cell:
        return left.cell != right.cell
    facts = _not_empty(facts, *left.runs, *right.runs)
    for a, b in zip(left.runs, right.runs, strict=True):
        step, gap = math.gcd(a.step, b.step), facts.simplify(a.first - b.first)
        if step > 1 and (gap % step).value:
            return True
        if facts.nonnegative(b.first - a.last - 1) or facts.nonnegative(a.first - b.last - 1):
            return True
    return False


def contains(facts: Facts, shape: Shape, outer: Footprint, inner: Footprint) -> bool:
    if outer is inner:
        return True
    if outer.runs is None:
        return False
    if outer.cell and inner.cell:
        return outer.cell == inner.cell
    if inner.runs is not None:
        facts = _not_empty(facts, *inner.runs)
    for axis, a in enumerate(outer.runs):
        if facts.equal(a.count, shape[axis]):
            continue
        if inner.runs is None:
            return False
        b = inner.runs[axis]
        before, after = facts.simplify(b.first - a.first), facts.simplify(a.last - b.last)
        aligned = a.step <= 1 or (b.step % a.step == 0 and before % a.step == 0)
        if not (aligned and facts.nonnegative(before) and facts.nonnegative(after)):
            return False
    return True


def covered(facts: Facts, shape: Shape, area: Footprint, pieces: Sequence[Footprint]) -> bool:
    if any(contains(facts, shape, piece, area) for piece in pieces):
        return True
    if area.cell and all(piece.cell for piece in pieces):
        return False
    inside = [piece for piece in pieces if piece.distinct and contains(facts, shape, area, piece)]
    return facts.nonnegative(sum((piece.size for piece in inside), ZERO) - area.size) and all(
        disjoint(facts, *pair) for pair in itertools.combinations(inside, 2)
    )


@dataclass(frozen=True, slots=True)
class Knowledge:
    """An array is known outside its holes, and on its pieces."""

    shape: Shape
    holes: tuple[Footprint, ...]
    pieces: tuple[Footprint, ...] = ()

    def includes(self, facts: Facts, area: Footprint) -> bool:
        return all(disjoint(facts, area, hole) for hole in self.holes) or (
            bool(self.pieces) and covered(facts, self.shape, area, self.pieces)
        )

    def excludes(self, facts: Facts, area: Footprint) -> bool:
        """Whether none of these cells is known yet."""
        return any(contains(facts, self.shape, hole, area) for hole in self.holes) and all(
            disjoint(facts, area, piece) for piece in self.pieces
        )

    def open_holes(self, facts: Facts) -> tuple[Footprint, ...]:
        return tuple(hole for hole in self.holes if not covered(facts, self.shape, hole, self.pieces))
