"""The transposes of maps, reductions and scatters, which are maps, reductions and scatters again.

    %y = map %i < %n                            %c = map %j < %m
      reduce add for %j < %m                      reduce add for %i < %n
        multiply %a[%i, %j], %x[%j + 1]             multiply %dy[%i], %a[%i, %j]
                                                %dx[1:%m + 1] += %c

Each read of an active array gives one contribution (`points.py`), which `deposits.py` sums over the points.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from volte.autodiff.nests import EXTREMES, Nest, Outlet, as_nest, matrix_factors
from volte.autodiff.partials import share, wins
from volte.autodiff.replay import Replay
from volte.autodiff.reverse.deposits import sum_up
from volte.autodiff.reverse.patches import as_box
from volte.autodiff.reverse.points import Contribution, Point
from volte.autodiff.reverse.routes import Routes
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, Shape, as_var, constant, element_of, is_array, shape_of
from volte.ir.values import INT64, TRUE


def transpose(sweep: Sweep, op: nodes.Parallel) -> Sequence[Op]:
    builder, routes = sweep.builder, sweep.routes_within(op)
    nest = as_nest(op, sweep.active)
    assert nest is not None, "`prepare` turns every other parallel op into loops"
    seeds = {
        outlet: _per_winner(builder, routes, nest, outlet, sweep.adjoints.take(outlet.result))
        for outlet in nest.outlets
        if outlet.result in sweep.adjoints
    }

    with builder.inside(builder.scope(nest.extents)) as scope:
        contributions = _contributions(sweep, routes, nest, seeds, _point(scope.indices, nest.extents))
    space = {var: extent for var, extent in zip(scope.parameters, nest.extents, strict=True) if extent != 1}
    code = Region(tuple(scope.parameters), tuple(scope.ops), ())
    deposits = sum_up(builder, code, space, contributions)

    # Every read of the seed is emitted by now, so its buffer is free to become the destination's.
    if isinstance(op, nodes.Scatter):
        _hand_on(sweep, routes, op, *seeds.values())
    for deposit in deposits:
        deposit.add_to(sweep)
    return routes.around((op,))


def _point(indices: Sequence[Index], extents: Shape) -> Shape:
    return tuple(ZERO if extent == 1 else index for index, extent in zip(indices, extents, strict=True))


def _replayed(builder: Builder, routes: Routes, nest: Nest, point: Sequence[Index]) -> Replay:
    replay = Replay(builder, routes.find)
    replay.inline(Region(nest.parameters, nest.ops, ()), point)
    return replay


def _element(builder: Builder, value: Operand, point: Sequence[Index]) -> Operand:
    """Of a result of the nest, or of its adjoint, the scalar that this point goes into."""
    return builder.read(value, point[: len(shape_of(value))]) if is_array(value) else value


def _per_winner(builder: Builder, routes: Routes, nest: Nest, outlet: Outlet, seed: Operand) -> Operand:
    """The seed of a minimum or a maximum, divided among its tied winners. Any other, as it is."""
    if outlet.operator not in EXTREMES:
        return seed
    rank = len(shape_of(outlet.result))

    def count(*outer: Index) -> Operand:
        def won(*inner: Index) -> Operand:
            value = _replayed(builder, routes, nest, outer + inner).operand(outlet.value)
            return builder.cast(wins(builder, value, _element(builder, outlet.result, outer)), INT64)

        return builder.reduce("add", nest.extents[rank:], won)

    if not is_array(seed):
        return share(builder, seed, count())
    shape = nest.extents[:rank]
    counts = builder.map(shape, count)
    return builder.map(shape, lambda *at: share(builder, builder.read(seed, at), builder.read(counts, at)))


def _contributions(
    sweep: Sweep, routes: Routes, nest: Nest, seeds: Mapping[Outlet, Operand], point: Shape
) -> list[Contribution]:
    builder = sweep.builder
    replay = _replayed(builder, routes, nest, point)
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
        if outlet.operator != "add" or (factors := matrix_factors(nest.ops, outlet.value)) is None:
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


def _hand_on(sweep: Sweep, routes: Routes, op: nodes.Scatter, seed: Operand) -> None:
    """The destination gets the result's adjoint, except where it was overwritten."""
    builder = sweep.builder
    if op.operator is not None or op.array not in sweep.active or op in sweep.first_writes:
        sweep.adjoints.add(op.array, seed)
        return
    space = {var: extent for var, extent in op.space if extent != 1}
    if op.enabled == TRUE and (found := as_box(op.indices, space, op.body.defined)):
        sweep.adjoints.add_except(op.array, seed, found[0])
        return
    zeros = Region(op.body.parameters, op.body.ops, (op.enabled, constant(0, element_of(seed)), *op.indices))
    body = builder.parallel_body(op.extents, lambda *point: Replay(builder, routes.find).inline(zeros, point))
    sweep.adjoints.add(op.array, builder.emit_scatter(seed, op.extents, body, None, unique=True))
