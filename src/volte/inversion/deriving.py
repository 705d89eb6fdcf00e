"""Regions that planning makes from parts of the program, and then plans like any other.

    %a = map %i: sin %x[%i]                         %z = map %i
    %z = map %i: subtract %x[%i], %a[%i]                %e = read %x[%i];  yield (subtract %e, (sin %e))

Fusing the maps of a block, as here, lets the methods for scalars see a whole equation.
"""

from __future__ import annotations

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
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, fresh, shape_of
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
        if isinstance(op, nodes.Read) and (maker := self._makers.get(op.array)):
            return (self.element(maker, self.indices(op.indices))[maker.results.index(op.array)],)
        return super().rewrite(op)


def fused(state: State, block: Block) -> Step | None:
    """The block as one map, solved point by point."""
    shape = shape_of(block.equations[0])
    if len(block.ops) < 2 or not all(isinstance(op, nodes.Map) for op in block.ops):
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
        return Sweep.of(state, _as_loop(op), block.equations) if len(shape) == 1 else None


def _as_loop(op: nodes.Map) -> nodes.Loop:
    """A map that reads an unknown at several offsets, such as a difference, can be solved one element after another."""
    (index,), carries = op.body.parameters, [fresh(var.type) for var in op.results]
    writes = [
        nodes.Update((carry, value, Index.of(index)), (fresh(carry.type),))
        for carry, value in zip(carries, op.body.results, strict=True)
    ]
    body = Region((index, *carries), (*op.body.ops, *writes), (TRUE, *(write.result for write in writes)))
    return stand_in(
        op.results, lambda: nodes.Loop(nodes.SEQUENTIAL, (*op.extents, *op.results), op.results, body), op
    )
