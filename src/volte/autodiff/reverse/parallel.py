"""The transposes of maps, reductions and scatters, which are maps, reductions and scatters again.

    %y = map %i < %n                            %c = map %j < %m
      reduce add for %j < %m                      reduce add for %i < %n
        multiply %a[%i, %j], %x[%j + 1]             multiply %dy[%i], %a[%i, %j]
                                                %dx[1:%m + 1] += %c

Each read of an active array gives one contribution. That is summed over the axes which its place does not
depend on, so no two points add to one element unless the index itself repeats. A place that is a box waits
as a patch; any other is scattered at once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from volte.autodiff.nests import EXTREMES, Nest, Outlet, as_nest
from volte.autodiff.partials import share, wins
from volte.autodiff.replay import Replay
from volte.autodiff.reverse.patches import Box, Patch, as_box
from volte.autodiff.reverse.points import Contribution, Point
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, minimum, product, ravel, unravel
from volte.ir.nodes import Region
from volte.ir.types import Operand, Shape, as_indices, as_var, constant, element_of, is_array, shape_of
from volte.ir.values import INT64, TRUE, Var
from volte.optimise.dead_code import remove_dead_code


def transpose(sweep: Sweep, op: nodes.Parallel) -> None:
    builder = sweep.builder
    nest = as_nest(op, sweep.active)
    assert nest is not None, "`prepare` turns every other parallel op into loops"
    seeds = {
        outlet: _per_winner(builder, nest, outlet, sweep.adjoints.take(outlet.result))
        for outlet in nest.outlets
        if outlet.result in sweep.adjoints
    }

    with builder.inside(builder.scope(nest.extents)) as scope:
        contributions = _contributions(sweep, nest, seeds, _point(scope.indices, nest.extents))
    space = {var: extent for var, extent in zip(scope.parameters, nest.extents, strict=True) if extent != 1}
    code = Region(tuple(scope.parameters), tuple(scope.ops), ())
    deposits = [_Deposit(builder, code, space, contribution) for contribution in contributions]

    # Every read of the seed is emitted by now, so its buffer is free to become the destination's.
    if isinstance(op, nodes.Scatter):
        _hand_on(sweep, op, *seeds.values())
    for deposit in deposits:
        deposit.add_to(sweep)


def _point(indices: Sequence[Index], extents: Shape) -> Shape:
    return tuple(ZERO if extent == 1 else index for index, extent in zip(indices, extents, strict=True))


def _replayed(builder: Builder, nest: Nest, point: Sequence[Index]) -> Replay:
    replay = Replay(builder)
    replay.inline(Region(nest.parameters, nest.ops, ()), point)
    return replay


def _element(builder: Builder, value: Operand, point: Sequence[Index]) -> Operand:
    """Of a result of the nest, or of its adjoint, the scalar that this point goes into."""
    return builder.read(value, point[: len(shape_of(value))]) if is_array(value) else value


def _per_winner(builder: Builder, nest: Nest, outlet: Outlet, seed: Operand) -> Operand:
    """The seed of a minimum or a maximum, divided among its tied winners. Any other, as it is."""
    if outlet.operator not in EXTREMES:
        return seed
    rank = len(shape_of(outlet.result))

    def count(*outer: Index) -> Operand:
        def won(*inner: Index) -> Operand:
            value = _replayed(builder, nest, outer + inner).operand(outlet.value)
            return builder.cast(wins(builder, value, _element(builder, outlet.result, outer)), INT64)

        return builder.reduce("add", nest.extents[rank:], won)

    if not is_array(seed):
        return share(builder, seed, count())
    shape = nest.extents[:rank]
    counts = builder.map(shape, count)
    return builder.map(shape, lambda *at: share(builder, builder.read(seed, at), builder.read(counts, at)))


def _contributions(
    sweep: Sweep, nest: Nest, seeds: Mapping[Outlet, Operand], point: Shape
) -> list[Contribution]:
    builder = sweep.builder
    replay = _replayed(builder, nest, point)
    backward = Point(replay, sweep.active)
    for outlet, whole in seeds.items():
        if isinstance(nest.op, nodes.Scatter):
            backward.add(outlet.value, _written(replay, nest.op, whole))
            continue
        seed = _element(builder, whole, point)
        if outlet.operator in EXTREMES:
            won = wins(builder, replay.operand(outlet.value), _element(builder, outlet.result, point))
            seed = builder.select(won, seed, constant(0, element_of(seed)))
        elif outlet.operator is None and _is_computed(nest, outlet.value):
            # Whether to keep the result or to compute it again is for fusion and for the tape to decide.
            replay.bound[as_var(outlet.value)] = builder.read(outlet.result, point)
        if (factors := _matrix_factors(nest, outlet)) is None:
            backward.add(outlet.value, seed)
        else:
            for factor, other in (factors, factors[::-1]):
                backward.add(factor, builder.apply("multiply", seed, replay.operand(other)))
    return backward.transpose(nest.ops)


def _written(replay: Replay, op: nodes.Scatter, seed: Operand) -> Operand:
    """The adjoint of the value that one point writes."""
    builder, zero = replay.builder, constant(0, element_of(seed))
    indices = replay.indices(op.indices)
    return builder.branch(
        replay.operand(op.enabled), lambda: (builder.read(seed, indices),), lambda: (zero,)
    )[0]


def _is_computed(nest: Nest, value: Operand) -> bool:
    return any(isinstance(op, nodes.Apply) and op.result is value for op in nest.ops)


def _matrix_factors(nest: Nest, outlet: Outlet) -> tuple[Operand, ...] | None:
    """The factors of a sum of products of reads. Its transposes use plain products, to be such sums again."""
    op = outlet.value.definition if isinstance(outlet.value, Var) else None
    if outlet.operator != "add" or not isinstance(op, nodes.Apply) or op.name != "multiply":
        return None
    reads = [part.result for part in nest.ops if isinstance(part, nodes.Read)]
    return op.operands if all(factor in reads for factor in op.operands) else None


def _hand_on(sweep: Sweep, op: nodes.Scatter, seed: Operand) -> None:
    """The destination gets the result's adjoint, except where it was overwritten."""
    builder = sweep.builder
    if op.operator is not None or op.array not in sweep.active:
        sweep.adjoints.add(op.array, seed)
        return
    space = {var: extent for var, extent in op.space if extent != 1}
    if op.enabled == TRUE and (found := as_box(op.indices, space, op.body.defined)):
        sweep.adjoints.add_except(op.array, seed, found[0])
        return
    zeros = Region(op.body.parameters, op.body.ops, (op.enabled, constant(0, element_of(seed)), *op.indices))
    body = builder.parallel_body(op.extents, lambda *point: Replay(builder).inline(zeros, point))
    sweep.adjoints.add(op.array, builder.emit_scatter(seed, op.extents, body, None, unique=True))


class _Deposit:
    """One contribution of all the points: summed when this is made, and added to its target later."""

    def __init__(
        self, builder: Builder, code: Region, space: dict[Var, Index], contribution: Contribution
    ) -> None:
        self._builder = builder
        self._target = contribution.target
        self._value = remove_dead_code(Region((), code.ops, (contribution.value,)))
        self._place = remove_dead_code(Region((), code.ops, (contribution.enabled, *contribution.indices)))
        self._kept = {var: extent for var, extent in space.items() if var in self._place.free}
        self._summed = {var: extent for var, extent in space.items() if var not in self._kept}

        self._box: Box | None = None
        found = as_box(contribution.indices, self._kept, code.defined)
        if found and contribution.enabled == TRUE and self._is_in_bounds(found[0]):
            self._box, along = found
            self._source = self._sum(along, self._box.extents) if self._kept else self._sum_at({})
            return
        self._source = self._sum(list(self._kept), tuple(self._kept.values()))
        if contribution.enabled == TRUE and self._is_reshape(contribution.indices):
            self._box, self._source = Box.whole(shape_of(self._target)), self._reshaped(self._source)

    def _is_reshape(self, indices: Shape) -> bool:
        facts, shape, extents = self._builder.facts, shape_of(self._target), tuple(self._kept.values())
        in_order = facts.address(indices, shape) == facts.address(tuple(map(Index.of, self._kept)), extents)
        return in_order and facts.equal(product(shape), product(extents))

    def _reshaped(self, source: Operand) -> Operand:
        builder, shape = self._builder, shape_of(self._target)
        return builder.map(
            shape, lambda *at: builder.read(source, unravel(ravel(at, shape), shape_of(source)))
        )

    def _occupied(self) -> Index:
        """0 if the sums are empty, else 1. In the first case nothing was read, so no place is sure to exist."""
        least = ONE
        for extent in self._summed.values():
            least = least if self._builder.facts.nonnegative(extent - 1) else minimum(least, extent)
        return least

    def _is_in_bounds(self, box: Box) -> bool:
        facts = self._builder.facts
        return self._occupied() == 1 or all(
            facts.nonnegative(start) and facts.nonnegative(size - stop)
            for start, stop, size in zip(box.start, box.stop, shape_of(self._target), strict=True)
        )

    def _sum(self, along: Sequence[Var | None], extents: Shape) -> Operand:
        if (
            not self._summed
            and len(self._value.ops) == 1
            and isinstance(read := self._value.ops[0], nodes.Read)
        ):
            identity = tuple(ZERO if var is None else Index.of(var) for var in along)
            if read.indices == identity and self._builder.facts.same_shape(shape_of(read.array), extents):
                return read.array

        def element(*point: Index) -> Operand:
            return self._sum_at({var: index for var, index in zip(along, point, strict=True) if var})

        return self._builder.map(extents, element)

    def _sum_at(self, kept: Mapping[Var, Index]) -> Operand:
        def term(*point: Index) -> Operand:
            return self._inline(self._value, {**kept, **dict(zip(self._summed, point, strict=True))})[0]

        return self._builder.reduce("add", tuple(self._summed.values()), term) if self._summed else term()

    def _inline(self, region: Region, point: Mapping[Var, Index]) -> tuple[Operand, ...]:
        replay = Replay(self._builder)
        replay.bound.update(point)
        return replay.inline(region)

    def add_to(self, sweep: Sweep) -> None:
        if not is_array(self._target):
            sweep.adjoints.add(self._target, self._source)
        elif self._box is not None:
            sweep.adjoints.add_patch(self._target, Patch(self._box, self._source))
        else:
            sweep.adjoints.add(self._target, self._scattered(sweep.adjoints.take(self._target)))

    def _scattered(self, buffer: Operand) -> Operand:
        builder = self._builder
        first, *others = list(self._kept.values()) or [ONE]
        extents = (first * self._occupied(), *others)

        def write(*indices: Index) -> Sequence[Operand]:
            point = indices[: len(self._kept)]
            enabled, *place = self._inline(self._place, dict(zip(self._kept, point, strict=True)))
            return enabled, builder.read(self._source, point), *as_indices(place)

        return builder.emit_scatter(buffer, extents, builder.parallel_body(extents, write), "add")
