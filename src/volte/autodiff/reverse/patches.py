"""Adds the adjoints of slices and elements into an array, in as few passes over it as possible.

The transpose of a stencil is many shifted slices that add into one array. Together they are a stencil too:

    %d[0:%n - 2] += %u                  map %i < %n
    %d[2:%n] += %v                        add (%u[%i] if %i < %n - 2), (%v[%i - 2] if 2 <= %i)

The work stays in proportion to the patches: a whole array is built only where they nearly cover it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ONE, ZERO, Index
from volte.ir.types import Operand, Shape, as_var, constant, element_of, is_array, shape_of
from volte.ir.values import Var

WIDEST_MARGIN = 8
"""By how many elements the edges of two boxes may differ, for one pass to serve both."""


@dataclass(frozen=True, slots=True)
class Box:
    """A rectangular part of an array. If it is empty, it may lie out of bounds."""

    start: Shape
    extents: Shape

    @staticmethod
    def whole(shape: Shape) -> Box:
        return Box((ZERO,) * len(shape), shape)

    @staticmethod
    def element(indices: Shape) -> Box:
        return Box(indices, (ONE,) * len(indices))

    @property
    def stop(self) -> Shape:
        return self.shifted(self.extents)

    def shifted(self, point: Sequence[Index]) -> Shape:
        """Where a point of the box lies in the array."""
        return tuple(start + index for start, index in zip(self.start, point, strict=True))

    def same(self, other: Box, facts: Facts) -> bool:
        return facts.same_shape(self.start + self.extents, other.start + other.extents)

    def near(self, other: Box, facts: Facts) -> bool:
        edges = zip(self.start + self.stop, other.start + other.stop, strict=True)
        gaps = (facts.resolve(mine - theirs).value for mine, theirs in edges)
        return all(gap is not None and abs(gap) <= WIDEST_MARGIN for gap in gaps)


@dataclass(frozen=True, slots=True)
class Patch:
    box: Box
    source: Operand
    """An array of the box's extents, or a scalar for one element."""

    def copies(self, array: Operand) -> bool:
        """Whether the source is just this box of that array."""
        op = self.source.definition if isinstance(self.source, Var) else None
        if isinstance(op, nodes.Read):
            return op.array is array and op.indices == self.box.start
        if not isinstance(op, nodes.Map) or not isinstance(value := op.body.results[0], Var):
            return False
        point = list(op.point)
        return len(op.results) == 1 and Patch(Box.element(self.box.shifted(point)), value).copies(array)


def as_box(
    indices: Shape, space: dict[Var, Index], local: frozenset[Var]
) -> tuple[Box, list[Var | None]] | None:
    """The box that these indices run through once, and per axis the variable of `space` that runs along it."""
    along: list[Var | None] = []
    start = []
    for index in indices:
        var = next(iter(index.variables & space.keys()), None)
        along.append(var)
        start.append(index if var is None else index - Index.of(var))
    used = [var for var in along if var is not None]
    if not len(used) == len(set(used)) == len(space) or any(index.variables & local for index in start):
        return None
    return Box(tuple(start), tuple(ONE if var is None else space[var] for var in along)), along


def add_patches(builder: Builder, like: Var, base: Operand | None, patches: Sequence[Patch]) -> Operand:
    """`base` plus the patches, as an array of the type of `like`. No base means zeros."""
    facts, whole = builder.facts, Box.whole(shape_of(like))
    slices = [patch for patch in patches if is_array(patch.source)]
    if base is None or isinstance(as_var(base).definition, nodes.Map):
        # Nothing is in memory yet, and a map can still be fused into its readers.
        covering = [patch for patch in slices if patch.box.near(whole, facts)]
        slices = [patch for patch in slices if not patch.box.near(whole, facts)]
        if covering:
            base = _sum(builder, whole, covering if base is None else [Patch(whole, base), *covering])
    base = base or builder.zeros_like(like)
    for box, group in _groups(facts, slices, whole):
        base = write(builder, base, box, group, "add")
    elements: dict[Box, list[Patch]] = {}
    for patch in patches:
        if not is_array(patch.source):
            elements.setdefault(patch.box, []).append(patch)
    for box, group in elements.items():
        base = write(builder, base, box, group, "add")
    return base


def write(builder: Builder, array: Operand, box: Box, patches: Sequence[Patch], operator: str | None) -> Var:
    """Store the sum of the patches in this box of the array, or add it there."""
    zero = constant(0, element_of(array))

    def value(point: Sequence[Index]) -> Operand:
        return _sum_at(builder, box, patches, point) if patches else zero

    if any(extent != 1 for extent in box.extents):
        return builder.scatter(array, box.extents, lambda *at: (box.shifted(at), value(at)), operator, True)
    total = value((ZERO,) * len(box.start))
    if operator is not None:
        total = builder.apply(operator, builder.read(array, box.start), total)
    return builder.update(array, box.start, total)


def _sum(builder: Builder, box: Box, patches: Sequence[Patch]) -> Operand:
    if len(patches) == 1 and patches[0].box.same(box, builder.facts):
        return patches[0].source
    return builder.map(box.extents, lambda *point: _sum_at(builder, box, patches, point))


def _sum_at(builder: Builder, box: Box, patches: Sequence[Patch], point: Sequence[Index]) -> Operand:
    terms = [_value_at(builder, box, patch, point) for patch in patches]
    return functools.reduce(functools.partial(builder.apply, "add"), terms)


def _value_at(builder: Builder, box: Box, patch: Patch, point: Sequence[Index]) -> Operand:
    """What the patch holds at this point of the box: zero where it does not reach."""
    if not is_array(patch.source):
        return patch.source
    if patch.box.same(box, builder.facts):
        return builder.read(patch.source, point)
    within = [index - start for index, start in zip(box.shifted(point), patch.box.start, strict=True)]
    conditions = []
    for index, extent in zip(within, patch.box.extents, strict=True):
        conditions += [builder.apply("less_equal", ZERO, index), builder.apply("less", index, extent)]
    zero = constant(0, element_of(patch.source))
    inside = builder.all(conditions)
    return builder.branch(inside, lambda: (builder.read(patch.source, within),), lambda: (zero,))[0]


def _groups(facts: Facts, patches: Sequence[Patch], whole: Box) -> list[tuple[Box, list[Patch]]]:
    """Patches that are worth adding in one pass, each lot with the box around it."""
    groups: list[tuple[Box, list[Patch]]] = []
    for patch in patches:
        for k, (box, members) in enumerate(groups):
            if (around := _around(facts, box, patch.box, whole)) is not None:
                groups[k] = around, [*members, patch]
                break
        else:
            groups.append((patch.box, [patch]))
    return groups


def _around(facts: Facts, first: Box, second: Box, whole: Box) -> Box | None:
    if first.same(second, facts):
        return first
    if not first.near(second, facts):
        return None
    start, extents = [], []
    for axis, size in enumerate(whole.extents):
        starts, stops = (first.start[axis], second.start[axis]), (first.stop[axis], second.stop[axis])
        low = starts[facts.resolve(starts[1] - starts[0]).constant < 0]
        high = stops[facts.resolve(stops[1] - stops[0]).constant > 0]
        # Two rows have nothing to share, and the box around two empty ones need not be empty.
        apart = (high - low).value is not None and starts[0] != starts[1]
        if apart or not (facts.nonnegative(low) and facts.nonnegative(size - high)):
            return None
        start.append(low)
        extents.append(high - low)
    return Box(tuple(start), tuple(extents))
