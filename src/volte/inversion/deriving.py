"""Regions that planning makes from parts of the program, and then plans like any other.

    %a = map %i: sin %x[%i]                         %z = map %i
    %z = map %i: subtract %x[%i], %a[%i]                %e = read %x[%i];  yield (subtract %e, (sin %e))

Fusing the maps of a block, as here, lets the methods for scalars see a whole equation.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from volte.inversion.backward import elementwise
from volte.inversion.blocks import Block, stand_in
from volte.inversion.dependence import dependents
from volte.inversion.domains import narrow, spread
from volte.inversion.plan import Step, Stuck
from volte.inversion.preparation import expose_equations
from volte.inversion.state import State
from volte.inversion.sweeps import Sweep
from volte.inversion.totality import Cautious, Selection
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, fresh, shape_of, variables_of
from volte.ir.values import FALSE, TRUE, Var
from volte.optimise.dead_code import remove_dead_code


class Deriver(Rewriter):
    def __init__(self, state: State) -> None:
        super().__init__(Builder(state.facts))
        self.setting = state.setting

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Apply) and op.name in ("equal", "not_equal") and len(set(op.operands)) == 1:
            # NaN is no solution, so a test for it needs no case of its own.
            return (TRUE if op.name == "equal" else FALSE,)
        if isinstance(op, Selection):
            sides = zip(*map(self.inline, op.regions), strict=True)
            return [self.builder.select(self.operand(op.condition), *pair) for pair in sides]
        return super().rewrite(op)

    def derive(self, sources: Sequence[Var], body: Callable[..., Sequence[Operand]]) -> Region:
        """A region, ready for planning, whose parameters stand for these variables."""
        with self.builder.inside(self.builder.scope()) as scope:
            region = scope.close(body(*(scope.parameter(fresh(var.type)) for var in sources)))
        domains = self.setting.domains
        domains.update(
            {
                new: domains[old]
                for new, old in zip(region.parameters, sources, strict=False)
                if old in domains
            }
        )
        return self.adopt(region, region.parameters)

    def adopt(self, region: Region, unknowns: Sequence[Var]) -> Region:
        region = expose_equations(remove_dead_code(region), unknowns)
        self.setting.varying |= dependents(region.ops, unknowns)
        narrow(Builder(), region, region.free.difference(unknowns), self.setting.domains)
        spread(Builder(), region, region.free.difference(unknowns), self.setting.domains)
        return region

    def direction(self, block: Block) -> int:
        region = Cautious(self.builder, wary=False).localised(block.region)
        return self.setting.direction(region, self.setting.domains.get(block.sources[0]))


class _Fuser(Deriver):
    def __init__(self, state: State, block: Block) -> None:
        super().__init__(state)
        self._makers = {var: op for op in block.ops for var in op.results if var in state.unknown}

    def element(self, op: Op, point: Sequence[Index]) -> Sequence[Operand]:
        key = (op, self.builder.tidy(point))
        values: Sequence[Operand] = self.builder.recall(key) or self.inline(op.regions[0], point)
        self.builder.remember(key, values)
        return values

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Read) and op.array in self._makers:
            return (self._read(op.array, self.indices(op.indices)),)
        return super().rewrite(op)

    def _read(self, array: Var, cell: Sequence[Index]) -> Operand:
        builder, maker = self.builder, self._makers.get(array)
        if maker is None:
            return builder.read(array, cell)
        if isinstance(maker, nodes.Update):
            same = [builder.apply("equal", *pair) for pair in zip(cell, maker.indices, strict=True)]
            return builder.branch(
                builder.all(same), lambda: [maker.value], lambda: [self._read(maker.array, cell)]
            )[0]
        if not isinstance(maker, nodes.Scatter):
            return self.element(maker, cell)[maker.results.index(array)]
        point = [index - corner for index, corner in zip(cell, _corner(maker) or (), strict=True)]
        inside = [builder.apply("less_equal", ZERO, index) for index in point]
        inside += [builder.apply("less", *pair) for pair in zip(point, maker.extents, strict=True)]
        return builder.branch(
            builder.all(inside),
            lambda: self.element(maker, point)[1:2],
            lambda: [self._read(maker.array, cell)],
        )[0]


def _corner(op: nodes.Scatter) -> Sequence[Index] | None:
    """The first cell, if the op overwrites a plain box, as a concatenation or a padding does."""
    if op.operator or op.enabled != TRUE or len(op.indices) != len(op.extents):
        return None
    corner = [
        index if extent == 1 else index - Index.of(var)
        for index, (var, extent) in zip(op.indices, op.space, strict=True)
    ]
    return corner if op.body.defined.isdisjoint(variables_of(corner)) else None


def is_pointwise(block: Block) -> bool:
    """Whether each element of the block's results can be computed by itself."""

    def is_plain_write(op: Op) -> bool:
        if isinstance(op, nodes.Update):
            return block.region.defined.isdisjoint(variables_of(op.operands[1:]))
        return isinstance(op, nodes.Scatter) and _corner(op) is not None

    return all(
        isinstance(op, nodes.Map) or (is_plain_write(op) and op.result not in block.equations)
        for op in block.ops
    )


def fused(state: State, block: Block) -> Step | None:
    """The block as one map, solved point by point."""
    shape = shape_of(block.equations[0])
    if len(block.ops) < 2 or not is_pointwise(block):
        return None
    if not all(state.facts.same_shape(shape_of(var), shape) for var in block.equations):
        return None
    fuser, last = _Fuser(state, block), [state.definition[var] for var in block.equations]

    def element(*point: Index) -> Sequence[Operand]:
        return [
            fuser.element(op, point)[op.results.index(var)]
            for op, var in zip(last, block.equations, strict=True)
        ]

    body = fuser.builder.parallel_body(shape, element)
    if not body.free.isdisjoint(var for op in block.ops for var in op.results if var in state.unknown):
        return None
    body = fuser.adopt(body, block.sources)
    op = stand_in(block.equations, lambda: nodes.Map(shape, block.equations, body), block.ops[-1])
    try:
        return elementwise(op, state)
    except Stuck:
        ways = itertools.product(range(len(shape)), (False, True))
        sweeps = (Sweep.of(state, _as_loop(state, op, *way), block.equations) for way in ways)
        return next(filter(None, sweeps), None)


def _as_loop(state: State, op: nodes.Map, axis: int, backwards: bool) -> nodes.Loop:
    """A map that reads an unknown at several offsets, such as a difference, can be solved one slice after another."""
    deriver, count, others = Deriver(state), op.extents[axis], op.extents[:axis] + op.extents[axis + 1 :]
    builder, computed = deriver.builder, op.body.defined.difference(op.body.parameters)
    reads = [
        read
        for read in op.body.ops
        if isinstance(read, nodes.Read) and read.array in state.unknown and computed.isdisjoint(read.uses)
    ]
    with builder.inside(builder.scope((count,))) as scope:
        place = count - 1 - scope.indices[0] if backwards else scope.indices[0]
        carries = [scope.parameter(fresh(var.type)) for var in op.results]

        def point(at: Shape) -> Shape:
            return *at[:axis], place, *at[axis:]

        def cell(read: nodes.Read, at: Shape) -> Shape:
            deriver.bind(op.body.parameters, point(at))
            return builder.tidy(deriver.indices(read.indices))

        def element(*at: Index) -> Sequence[Operand]:
            for read, row in zip(reads, rows, strict=True):
                builder.remember((read.array, cell(read, at)), builder.read(row, at))
            return deriver.inline(op.body, point(at))

        if others:
            # A sweep looks for its input among whole slices.
            rows = [
                builder.map(others, lambda *at: builder.read(read.array, cell(read, at))) for read in reads
            ]
            writes = [
                builder.scatter(carry, others, lambda *at: (point(at), builder.read(row, at)))
                for carry, row in zip(
                    carries, builder.emit_map(others, builder.parallel_body(others, element)), strict=True
                )
            ]
        else:
            pairs = zip(carries, deriver.inline(op.body, (place,)), strict=True)
            writes = [builder.update(carry, (place,), value) for carry, value in pairs]
        body = deriver.adopt(scope.close((TRUE, *writes)), state.missing(op))
    return stand_in(
        op.results, lambda: nodes.Loop(nodes.SEQUENTIAL, (count, *op.results), op.results, body), op
    )
