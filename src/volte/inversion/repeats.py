"""A map that reads each unknown element several times: it is solved over a box that reads each once.

    y[i] = x[i % n]                                 x[j] = y[j]; the replay tests the other copies
    y[i] = x[i // 4] >> 8 * (i % 4) & 255           four equations for each x[j], from y[4 * j] to y[4 * j + 3]

Copies are left out only where the one that is kept says all: no slot may be needed to solve it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from volte.inversion.backward import elementwise
from volte.inversion.blocks import Block, stand_in
from volte.inversion.deriving import Deriver
from volte.inversion.parameters import record
from volte.inversion.plan import Elementwise, Method, Piece, Plan, Stuck
from volte.inversion.state import State
from volte.inversion.totality import Cautious
from volte.ir import nodes
from volte.ir.index import ONE, Compound, Index
from volte.ir.types import ArrayType, Operand, Shape, element_of
from volte.ir.values import Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

MOST_EQUATIONS = 64
"""For one element."""


@dataclass(frozen=True)
class _Axis:
    """Its point j stands for the map's points from `stride * j` on, of which `equations` are used."""

    extent: Index
    stride: Index = ONE
    equations: int = 1


def _axis(state: State, var: Var, extent: Index, places: Sequence[Index], is_discrete: bool) -> _Axis | None:
    here, facts, host = Index.of(var), state.facts, state.setting.host

    def at_least(size: Index, least: Index) -> bool:
        return facts.nonnegative(size - least) or bool(host and host.require(size - least))

    def grouped(count: Index, size: Index) -> _Axis | None:
        is_short = is_discrete and size.value is not None and size.constant <= MOST_EQUATIONS
        return _Axis(count, size, size.constant if is_short else 1) if at_least(size, ONE) else None

    moving = {place for place in places if var in place.variables}
    if not moving:
        return grouped(ONE, extent)
    quotients = (atom for place in moving for atom in place.atoms() if isinstance(atom, Compound))
    for size in {atom.right for atom in quotients if atom.kind == "floor_divide" and atom.left == here}:
        count = facts.simplify(extent // size)
        if moving == {here // size} and facts.equal(count * size, extent):
            return grouped(count, size)
        if moving == {here % size} and at_least(extent, size):
            return _Axis(size)
    return _Axis(extent)


def _points(axes: Sequence[_Axis], point: Shape) -> list[Shape]:
    """Those of the map that one point of the smaller box stands for."""
    offsets = itertools.product(*(range(axis.equations) for axis in axes))
    return [tuple(axis.stride * j + k for axis, j, k in zip(axes, point, ks, strict=True)) for ks in offsets]


@dataclass(frozen=True, eq=False)
class Repeats(Method):
    axes: tuple[_Axis, ...]
    step: Elementwise
    leaves_equations: bool

    @staticmethod
    def of(state: State, op: nodes.Op) -> Repeats | None:
        if not isinstance(op, nodes.Map) or len(op.results) != 1:
            return None
        reads = [read for read in op.body.ops if isinstance(read, nodes.Read) and read.array in state.unknown]
        places, type = [index for read in reads for index in read.indices], element_of(op.result)
        found = (_axis(state, var, extent, places, not type.is_float) for var, extent in op.space)
        axes = tuple(filter(None, found))
        extents, count = tuple(axis.extent for axis in axes), math.prod(axis.equations for axis in axes)
        if not reads or len(axes) < len(op.extents) or extents == op.extents or count > MOST_EQUATIONS:
            return None
        deriver = Deriver(state)
        body = deriver.builder.parallel_body(
            extents, lambda *point: [deriver.inline(op.body, at)[0] for at in _points(axes, point)]
        )
        body, results = (
            deriver.adopt(body, state.missing(op)),
            [Var(ArrayType(type, extents)) for _ in range(count)],
        )
        try:
            step = elementwise(stand_in((), lambda: nodes.Map(extents, results, body), op), state)
        except Stuck:
            return None
        assert isinstance(step, Elementwise)
        pairs = zip(axes, op.extents, strict=True)
        leaves = not all(state.facts.equal(axis.extent * axis.equations, extent) for axis, extent in pairs)
        if step.is_numeric or (leaves and step.slots):
            return None
        return Repeats(
            op, Block(tuple(state.missing(op)), (op,), op.results), axes, step, leaves, slots=step.slots
        )

    @property
    def text(self) -> str:
        return (
            "each element is solved from one of its copies" if self.leaves_equations else "solved in groups"
        )

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.step.plans

    @property
    def learned(self) -> Sequence[Var | Piece]:
        return self.step.pieces

    @property
    def overdetermined(self) -> bool:
        return self.leaves_equations or self.step.overdetermined

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return record(forward, Plan(self.step.op.body, (self.step,), (), False, False))

    def solve(self, emitter: Emitter) -> None:
        forward, op = emitter.forward, self.step.op
        y, extents = forward.operand(self.op.result), forward.sizes(op.extents)
        for k, var in enumerate(op.results):
            given = emitter.builder.map(
                extents, lambda *at: forward.load(y, forward.indices(_points(self.axes, at)[k]))
            )
            emitter.bind(var, given)
        emitter.elementwise(self.step)
