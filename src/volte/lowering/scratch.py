"""Lets an independent loop run in vectors though each iteration makes arrays of its own, such as tapes.

    loop %i < %n, independent                   loop %t < tiles, independent
      %tape = empty %m                            %tape = empty %m, 32
      loop %k < %m                                loop %lane < 32, independent
        %tape[%k] = ...                             loop %k < %m
                                                      %tape[%k, %lane] = ...

Where the sizes differ between iterations, a loop before the lanes finds the largest. Fewer lanes run at once if
their arrays would take much memory. A loop is left alone if one within it can be vectorised instead.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from volte.analysis.accesses import has_loops
from volte.analysis.dependence import defined_within, versions
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, ceiling, maximum, minimum, product
from volte.ir.nodes import Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.types import (
    Carries,
    Operand,
    Shape,
    as_indices,
    counter,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
)
from volte.ir.values import TRUE, Var
from volte.lowering.schedule import has_vector_form
from volte.optimise.dead_code import remove_dead_code

MOST_LANES = 32
MOST_BYTES = 8 << 20
"""For the arrays of all the lanes that run at once."""


def share_scratch_among_lanes(function: Function) -> Function:
    def region(inner: Region) -> Region:
        return Region(inner.parameters, tuple(new for op in inner.ops for new in visit(op)), inner.results)

    def visit(op: Op) -> Sequence[Op]:
        if isinstance(op, nodes.Loop) and (found := _Scratch.of(op)):
            return found.tiled()
        return (op.replace(regions=list(map(region, op.regions))) if op.regions else op,)

    return Function(function.name, region(function.body))


@dataclasses.dataclass(frozen=True)
class _Scratch:
    loop: nodes.Loop
    arrays: Mapping[Var, set[Var]]
    """Each new array of an iteration, with all its versions."""
    sizing: Region
    """From the index to the sizes that depend on it."""

    @staticmethod
    def of(loop: nodes.Loop) -> _Scratch | None:
        if not _is_held_back_by_arrays(loop):
            return None
        body = _out_of_branches(loop.body)
        loop, empties = (
            loop.replace(regions=[body]),
            [op for op in body.walk() if isinstance(op, nodes.Empty)],
        )
        if not all(op in body.ops for op in empties):
            return None
        arrays = {}
        for op in empties:
            last = _last_version(body, op.result)
            if (family := versions(Region((), body.ops, (last,)), op.result, last)) is None:
                return None
            arrays[op.result] = family
        local = defined_within(body)
        ragged = dict.fromkeys(size for var in arrays for size in shape_of(var) if size.variables & local)
        sizing = _slice(body, tuple(ragged), (loop.index,))
        is_apart = sizing.free.isdisjoint(loop.carries) and not any(op in empties for op in sizing.ops)
        stay_inside = all(family.isdisjoint(loop.following) for family in arrays.values())
        return _Scratch(loop, arrays, sizing) if is_apart and stay_inside else None

    def tiled(self) -> Sequence[Op]:
        builder, loop, ragged = Builder(), self.loop, as_indices(self.sizing.results)
        builder.location = loop.location
        width = self._width(builder, dict.fromkeys(ragged, ONE))

        def tile(first: Index, count: Index, carries: Carries) -> Carries:
            if not ragged:
                return self._lanes(builder, first, count, width, {}, carries)
            sizes = dict(zip(ragged, self._largest(builder, first, count), strict=True))
            fewer = self._width(builder, sizes)

            def group(start: Index, lanes: Index, inner: Carries) -> Carries:
                return self._lanes(builder, first + start, lanes, fewer, sizes, inner)

            return _in_pieces(builder, count, fewer, carries, group, nodes.IN_ORDER)

        _in_pieces(builder, maximum(loop.count, 0), width, loop.initial, tile, loop.schedule)
        *prologue, tiles = builder.current.ops
        return *prologue, tiles.replace(results=loop.results)

    def _shapes(self, sizes: Mapping[Index, Index]) -> list[Shape]:
        return [tuple(sizes.get(size, size) for size in shape_of(array)) for array in self.arrays]

    def _width(self, builder: Builder, sizes: Mapping[Index, Index]) -> Index:
        pairs = zip(self.arrays, self._shapes(sizes), strict=True)
        each = sum((product(shape) * element_of(array).dtype.itemsize for array, shape in pairs), ZERO)
        return builder.name(minimum(Index(MOST_BYTES) // builder.name(each, least=1), MOST_LANES), least=1)

    def _largest(self, builder: Builder, first: Index, count: Index) -> Shape:
        def step(lane: Index, *largest: Operand) -> Carries:
            sizes = Rewriter(builder).inline(self.sizing, (first + lane,))
            return [builder.apply("maximum", *pair) for pair in zip(largest, sizes, strict=True)]

        operators = ("maximum",) * len(self.sizing.results)
        found = builder.loop(count, [ZERO for _ in operators], step, Schedule(operators))
        return tuple(builder.name(maximum(size, 0)) for size in as_indices(found))

    def _lanes(
        self,
        builder: Builder,
        first: Index,
        count: Index,
        width: Index,
        sizes: Mapping[Index, Index],
        carries: Carries,
    ) -> Carries:
        loop, lane = self.loop, counter()
        lane.interval = (0, MOST_LANES - 1)
        pairs = zip(self.arrays, self._shapes(sizes), strict=True)
        # A size may be negative here, since the check that rejects it comes later, in the lanes.
        shared = [
            builder.empty(element_of(array), (*map(builder.name, shape), width)) for array, shape in pairs
        ]
        wide = {
            var: fresh(array.type)
            for array, family in zip(shared, self.arrays.values(), strict=True)
            for var in sorted(family, key=lambda var: var.order)
        }
        body = Region(
            (lane, *loop.carries, *self.arrays),
            tuple(op for op in loop.body.ops if not isinstance(op, nodes.Empty)),
            (TRUE, *loop.following, *(_last_version(loop.body, array) for array in self.arrays)),
        )
        body = _substituted(body, wide, {loop.index: first + Index.of(lane)}, (Index.of(lane),))
        schedule = Schedule((*(loop.schedule.reductions or ()), *(None for _ in shared)))
        return builder.emit_loop(count, (*carries, *shared), remove_dead_code(body), schedule)[: len(carries)]


def _is_held_back_by_arrays(loop: nodes.Loop) -> bool:
    if not loop.independent or loop.count.interval[1] <= 4 or not has_loops(loop.body):
        return False
    ops = list(loop.body.walk())
    if any(isinstance(op, nodes.Loop) and op.independent for op in ops):
        return False
    return {type(op) for op in ops if not has_vector_form(op)} == {nodes.Empty}


def _out_of_branches(region: Region) -> Region:
    """The arrays that the sides of a branch make are made before it, where that is possible."""
    builder, sizes = Builder(), dict[Var, Operand]()
    for op in region.ops:
        if isinstance(op, nodes.Branch):
            op = op.replace(regions=list(map(_out_of_branches, op.regions)))
            for empty in [part for arm in op.regions for part in arm.ops if isinstance(part, nodes.Empty)]:
                op = _made_before(builder, op, empty.result, sizes)
        builder.current.ops.append(op)
    return _substituted(Region(region.parameters, tuple(builder.current.ops), region.results), {}, sizes)


def _made_before(
    builder: Builder, branch: nodes.Branch, array: Var, sizes: dict[Var, Operand]
) -> nodes.Branch:
    """If the array leaves the branch, so does a new one of the other side. `sizes` learns the result's open sizes."""
    made: list[dict[Operand, Var]] = [
        {_last_version(arm, op.result): op.result for op in arm.ops if isinstance(op, nodes.Empty)}
        for arm in branch.regions
    ]
    sides = [
        [own.get(result) for result in arm.results] for own, arm in zip(made, branch.regions, strict=True)
    ]
    pairs = list(zip(*sides, strict=True))
    position = next((k for k, pair in enumerate(pairs) if array in pair), None)
    arrays = (
        [array if array in own.values() else None for own in made] if position is None else pairs[position]
    )
    if not any(arrays) or (position is not None and not all(arrays)):
        return branch
    shapes = [shape_of(var) if var else (ZERO,) * len(shape_of(array)) for var in arrays]
    then, otherwise = map(_slice, branch.regions, shapes)
    if any(is_array(var) for part in (then, otherwise) for op in part.walk() for var in op.results):
        return branch
    copier = Rewriter(builder)
    shape = builder.branch(branch.condition, lambda: copier.inline(then), lambda: copier.inline(otherwise))
    new = builder.empty(element_of(array), [builder.name(maximum(size, 0)) for size in as_indices(shape)])
    arms = []
    for arm, var in zip(branch.regions, arrays, strict=True):
        handed_on = () if position is not None else (_last_version(arm, var) if var else new,)
        rest = Region((), tuple(op for op in arm.ops if var not in op.results), (*arm.results, *handed_on))
        arms.append(_substituted(rest, {var: new} if var else {}, {}))
    if position is None:
        return branch.replace(None, (*branch.results, fresh(new.type)), arms)
    result = branch.results[position]
    sizes.update(
        (size, shape_of(new)[axis]) for size, axis in zip(result.sizes, open_axes(result), strict=True)
    )
    return branch.replace(regions=arms)


def _in_pieces(
    builder: Builder,
    count: Index,
    length: Index,
    carries: Carries,
    piece: Callable[[Index, Index, Carries], Carries],
    schedule: Schedule,
) -> Carries:
    def step(number: Index, *current: Operand) -> Carries:
        return piece(number * length, minimum(length, count - number * length), current)

    return builder.loop(ceiling(count, length), carries, step, schedule)


def _last_version(body: Region, array: Var) -> Var:
    for op in body.ops:
        if array in op.uses:
            written = (var for var in op.results if is_array(var))
            array = next((var for var in written if versions(Region((), (op,), (var,)), array, var)), array)
    return array


def _slice(region: Region, sizes: Shape, parameters: tuple[Var, ...] = ()) -> Region:
    """What computes the sizes, behind the checks that come before it."""
    needed = frozenset().union(*(size.variables for size in sizes))
    ends = (k + 1 for k, op in enumerate(region.ops) if not needed.isdisjoint(op.results))
    return remove_dead_code(Region(parameters, region.ops[: max(ends, default=0)], sizes))


def _substituted(
    region: Region, arrays: Mapping[Var, Var], indices: Mapping[Var, Operand], lane: Shape = ()
) -> Region:
    """Accesses to the new arrays get `lane` as further indices. A `Rewriter` would not know `Accumulate`."""

    def operand(value: Operand) -> Operand:
        if isinstance(value, Index):
            return value.substitute(indices)
        return arrays.get(value, value) if isinstance(value, Var) else value

    def changed(op: Op) -> Op:
        is_access = isinstance(op, nodes.Read | nodes.Update) and op.array in arrays
        return op.replace(
            (*map(operand, op.operands), *lane * is_access),
            [arrays.get(var, var) for var in op.results],
            [_substituted(inner, arrays, indices, lane) for inner in op.regions],
        )

    parameters = tuple(arrays.get(var, var) for var in region.parameters)
    return Region(parameters, tuple(map(changed, region.ops)), tuple(map(operand, region.results)))
