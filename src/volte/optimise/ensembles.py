"""Turns a time loop inside out when its rows never meet: each tile of rows then takes all its steps alone.

    for t:                                      for each tile of rows, in parallel:
      v = v - np.sin(x)                           for t:
      x = x + v                                     v = v - np.sin(x), on the tile
      path[:, t] = x                                ...

Ensembles of particles and sweeps along one axis of a grid have this form. A tile stays in cache for all the
steps, and threads are handed work once instead of at every step.

An array that the loop only writes in place stays where it is. One that it makes anew is *local*: its tile is
copied in before the steps, and out after them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from volte.analysis.accesses import accesses, has_loops
from volte.analysis.buffers import Buffers
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index, ceiling, maximum, minimum, product
from volte.ir.nodes import Function, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_indices, is_array, shape_of
from volte.ir.values import Scalar, Var
from volte.optimise.simplify import rebuild

TILE_ELEMENTS = 512
STRIDED_TILE_ELEMENTS = 32
"""Where each element has a cache line to itself, which the next steps will want again."""
FEWEST_ROWS = 32


@dataclass(frozen=True, slots=True)
class _Ensemble:
    model: nodes.Parallel
    """One of the loop's ops. All have its first extent."""
    local: frozenset[Var]
    is_strided: bool


def tile_ensembles(function: Function) -> Function:
    found = dict(_ensembles(function.body))
    return rebuild(function, _Turning(found)) if found else function


def _ensembles(region: Region) -> Iterator[tuple[Op, _Ensemble]]:
    for op in region.ops:
        if isinstance(op, nodes.Loop) and (ensemble := _as_ensemble(op)) is not None:
            yield op, ensemble
        elif isinstance(op, nodes.Branch) or (isinstance(op, nodes.Loop) and not op.independent):
            yield from (pair for inner in op.regions for pair in _ensembles(inner))


def _steps(region: Region) -> Iterator[Op]:
    """The ops outside the bodies of parallel ops."""
    for op in region.ops:
        yield op
        for inner in () if isinstance(op, nodes.Parallel) else op.regions:
            yield from _steps(inner)


def _as_ensemble(loop: nodes.Loop) -> _Ensemble | None:
    whole = Region((), (loop,), ())
    steps = list(_steps(whole))
    sweeps = [op for op in steps if isinstance(op, nodes.Map | nodes.Scatter)]
    kinds = nodes.Map | nodes.Scatter | nodes.Apply | nodes.Read | nodes.Branch | nodes.Loop
    if loop.can_fail or loop.independent or not sweeps or not all(isinstance(op, kinds) for op in steps):
        return None
    model = sweeps[0]
    if not model.extents or not all(size.variables <= loop.uses for size in model.extents):
        return None
    if product(model.extents).interval[1] < FEWEST_ROWS or model.extents[0].interval[1] < FEWEST_ROWS:
        return None
    if any(op.extents[:1] != model.extents[:1] or has_loops(op.body) for op in sweeps):
        return None

    made = [var for op in steps for var in (*op.results, *(op.carries if isinstance(op, nodes.Loop) else ()))]
    arrays = [var for var in made if not isinstance(var.type, Scalar)]
    if not all(is_array(var) and not var.sizes for var in arrays):
        return None
    pool = Buffers(Function("", whole)).pool
    inside = {pool(var) for var in arrays}
    if any(pool(var) in inside for var in loop.body.free if is_array(var)):
        return None
    renewed = {pool(result) for op in sweeps if isinstance(op, nodes.Map) for result in op.results}
    local = frozenset(var for var in arrays if pool(var) in renewed)
    if any(shape_of(var)[:1] != model.extents[:1] for var in local):
        return None
    # Arrays that stay in place must not trade places, which each tile would do for itself.
    staying = [pool(carry) for carry in loop.carries if is_array(carry) and carry not in local]
    if len(set(staying)) < len(staying) or any(
        isinstance(op, nodes.Read) and pool(op.array) in inside for op in steps
    ):
        return None

    axes = {array: {0} for array in renewed}
    is_strided = False
    for op in sweeps:
        row = Index.of(op.body.parameters[0])
        for access in (access for access in accesses((op,)) if pool(access.array) in inside):
            along = {axis for axis, index in enumerate(access.indices) if index == row}
            axes[pool(access.array)] = axes.get(pool(access.array), along) & along
            is_strided |= op.body.defined.isdisjoint(access.indices[-1].variables)
    return _Ensemble(model, local, is_strided) if all(axes.values()) else None


class _Turning(Rewriter):
    def __init__(self, ensembles: dict[Op, _Ensemble]) -> None:
        super().__init__()
        self._ensembles = ensembles

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op not in self._ensembles:
            return super().rewrite(op)
        assert isinstance(op, nodes.Loop)
        builder, ensemble = self.builder, self._ensembles[op]
        builder.note(op.location, "each tile of rows takes all the steps by itself")
        rows, *rest = self.indices(ensemble.model.extents)
        elements = STRIDED_TILE_ELEMENTS if ensemble.is_strided else TILE_ELEMENTS
        height = builder.name(Index(elements) // maximum(product(rest), 1), 1)
        # Numbers are the same in every tile. They come from the loop as it was, of which nothing else is left alive.
        results = list(super().rewrite(op) or ())
        arrays = [k for k, carry in enumerate(op.carries) if is_array(carry)]

        def tile(number: Index, *whole: Operand) -> Sequence[Operand]:
            first = number * height
            on_tile = _OnTile(builder, ensemble.local, first, builder.name(minimum(height, rows - first)))
            on_tile.bound = dict(self.bound)
            return on_tile.steps(op, dict(zip(arrays, whole, strict=True)))

        initial = [self.operand(op.initial[k]) for k in arrays]
        finals = builder.loop(ceiling(rows, height), initial, tile, Schedule((None,) * len(arrays)))
        for k, final in zip(arrays, finals, strict=True):
            results[k] = final
        return results


class _OnTile(Rewriter):
    def __init__(self, builder: Builder, local: frozenset[Var], first: Index, rows: Index) -> None:
        super().__init__(builder)
        self._local, self._first, self._rows = local, first, rows

    def steps(self, loop: nodes.Loop, whole: dict[int, Operand]) -> Sequence[Operand]:
        builder = self.builder
        starts = list(self.operands(loop.initial))
        for k, array in whole.items():
            extents = (self._rows, *shape_of(array)[1:])
            is_local = loop.carries[k] in self._local
            starts[k] = (
                builder.map(extents, lambda *at: builder.read(array, self._outward(at)))
                if is_local
                else array
            )
        finals = super().rewrite(loop.replace((loop.count, *starts), [Var(var.type) for var in loop.results]))
        assert finals is not None
        return [
            self._written_back(array, finals[k]) if loop.carries[k] in self._local else finals[k]
            for k, array in whole.items()
        ]

    def _outward(self, point: Sequence[Index]) -> Shape:
        return (self._first + point[0], *point[1:])

    def _written_back(self, array: Operand, tile: Operand) -> Operand:
        builder = self.builder
        return builder.scatter(
            array, shape_of(tile), lambda *at: (self._outward(at), builder.read(tile, at)), unique=True
        )

    def _place(self, array: Var, indices: Shape) -> Shape:
        return (indices[0] - self._first, *indices[1:]) if array in self._local else indices

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        builder = self.builder
        if isinstance(op, nodes.Read):
            return (builder.read(self.operand(op.array), self._place(op.array, self.indices(op.indices))),)
        if not isinstance(op, nodes.Map | nodes.Scatter):
            return super().rewrite(op)

        def point(*at: Index) -> Sequence[Operand]:
            values = self.inline(op.body, self._outward(at))
            return (
                (*values[:2], *self._place(op.array, as_indices(values[2:])))
                if isinstance(op, nodes.Scatter)
                else values
            )

        return self.emit_like(op, (self._rows, *self.indices(op.extents[1:])), point)
