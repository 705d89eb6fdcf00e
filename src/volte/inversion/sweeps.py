"""A loop that turns its inputs into outputs one step at a time, such as a filter: solved in its own direction.

    for i in range(n):                      for i in range(n):
        s = a * s + x[i]                        x[i] = y[i] - a * s
        y[i] = s                                s = y[i]

The state is known at the start, each step's output is known, and that gives the step's input. The body may also
read the inputs of earlier steps. An unknown scalar that all steps share is taken from the first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from volte.inversion import cells
from volte.inversion.backward import lifted
from volte.inversion.blocks import Block, stand_in
from volte.inversion.footprints import Footprint, Knowledge, Space, covered, footprint, whole
from volte.inversion.parameters import record, record_loop
from volte.inversion.plan import Method, Piece, Plan, Stuck
from volte.inversion.state import State
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Verdict
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import ONE, Index, minimum
from volte.ir.nodes import Op, Region
from volte.ir.types import (
    Operand,
    Shape,
    as_indices,
    constant,
    element_of,
    is_array,
    shape_of,
    use,
    variables_of,
)
from volte.ir.values import TRUE, Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter


@dataclass(frozen=True)
class _Access:
    """Of one element or one row, in each step."""

    value: Operand
    array: Var
    space: Space
    indices: Shape

    def cells(self, facts: Facts, loop: nodes.Loop) -> Footprint | None:
        """Over all steps, if they are distinct and depend on nothing that the body computes."""
        mentioned = variables_of((*self.indices, *(extent for _, extent in self.space)))
        if mentioned & loop.body.defined != {loop.index} or any(
            loop.index in e.variables for _, e in self.space
        ):
            return None
        found = footprint(facts, self.array, ((loop.index, loop.count), *self.space), self.indices)
        return found if found.distinct else None


def _only_read(op: nodes.Parallel, value: Operand) -> nodes.Read | None:
    read = op.body.ops[0] if len(op.body.ops) == 1 else None
    return read if isinstance(read, nodes.Read) and use(read.result) == value else None


def _output(loop: nodes.Loop, position: int) -> _Access | None:
    following = loop.following[position]
    op = next((op for op in loop.body.ops if following in op.results), None)
    if not isinstance(op, nodes.Update | nodes.Scatter) or op.array is not loop.carries[position]:
        return None
    if isinstance(op, nodes.Update):
        return _Access(op.value, loop.results[position], (), op.indices)
    read = _only_read(op, op.value)
    if (
        op.operator
        or op.enabled != TRUE
        or not read
        or read.indices != tuple(map(Index.of, op.body.parameters))
    ):
        return None
    return (
        _Access(read.array, loop.results[position], op.space, op.indices)
        if shape_of(read.array) == op.extents
        else None
    )


def _input(op: Op) -> _Access | None:
    if isinstance(op, nodes.Read):
        return _Access(use(op.result), op.array, (), op.indices)
    if isinstance(op, nodes.Map) and len(op.results) == 1 and (read := _only_read(op, op.body.results[0])):
        return _Access(op.result, read.array, op.space, read.indices)
    return None


def _outputs(
    loop: nodes.Loop, known: Sequence[Var], state: State
) -> Iterator[tuple[int, _Access, Footprint]]:
    if (
        not loop.exits_early
        and state.knows(loop.count)
        and not loop.body.free.isdisjoint(state.missing(loop))
    ):
        for position in map(loop.results.index, known):
            if (access := _output(loop, position)) and (written := access.cells(state.facts, loop)):
                yield position, access, written


def fills(loop: nodes.Loop, known: Sequence[Var], state: State) -> Iterator[tuple[nodes.Update, Footprint]]:
    """For each array that the loop fills, one write that stands for all of its own, and their cells."""
    for position, access, written in _outputs(loop, known, state):
        operands, results = (loop.initial[position], access.value), (access.array,)
        yield stand_in(results, lambda: nodes.Update(operands, results), loop), written


def _reads_behind(op: Op, newest: _Access, index: Var, facts: Facts) -> bool:
    """Whether all that the op reads of the array was an input of an earlier step."""
    if newest.array not in op.uses:
        return True
    if isinstance(op, nodes.Read):
        slopes = [place.slope(index) for place in newest.indices]
        return any(
            slope in (1, -1) and slope is not None and facts.nonnegative((place - other) * slope - 1)
            for slope, place, other in zip(slopes, newest.indices, op.indices, strict=True)
        )
    if newest.array in op.operands or any(newest.array in region.results for region in op.regions):
        return False
    facts = facts.child()
    for var, extent in (
        op.space
        if isinstance(op, nodes.Parallel)
        else [(op.index, op.count)]
        if isinstance(op, nodes.Loop)
        else ()
    ):
        facts.assume_below(var, extent)
    return all(_reads_behind(inner, newest, index, facts) for region in op.regions for inner in region.ops)


def _newest_input(loop: nodes.Loop, array: Var, state: State, facts: Facts) -> tuple[Op, Piece] | None:
    known = state.knowledge(array)
    for op in loop.body.ops:
        access = _input(op)
        if access and access.array is array and (read := access.cells(state.facts, loop)):
            others = [other for other in loop.body.ops if other is not op and array in other.uses]
            complete = not Knowledge(known.shape, known.holes, (*known.pieces, read)).open_holes(state.facts)
            if not others or (
                complete and all(_reads_behind(other, access, loop.index, facts) for other in others)
            ):
                return op, Piece(op.result, array, read)
    return None


@dataclass(frozen=True, eq=False)
class Sweep(Method):
    op: nodes.Loop
    body: Plan
    pieces: tuple[Piece, ...]
    outputs: tuple[tuple[Var, Footprint], ...]
    is_exact: bool
    """Whether the sweep uses every equation."""
    echoes: tuple[tuple[int, int], ...]
    """Each carry that is the last step's output, with that output. Read from there, it ties no step to the last."""

    @staticmethod
    def of(state: State, op: nodes.Loop, equations: Sequence[Var]) -> Sweep | None:
        outputs, sources = list(_outputs(op, equations, state)), tuple(state.missing(op))
        if not outputs or not state.knows(*op.initial) or any(var.sizes for var in op.carries):
            return None
        facts, scalars = state.facts.child(), [var for var in sources if not is_array(var)]
        facts.assume_below(op.index, op.count)
        inputs = [_newest_input(op, var, state, facts) for var in sources if is_array(var)]
        if None in inputs or (inputs and scalars):
            return None
        reads = dict(filter(None, inputs))
        values = tuple(access.value for _, access, _ in outputs)
        region = Region((), tuple(inner for inner in op.body.ops if inner not in reads), values)
        loop = (
            stand_in(op.results, lambda: op.replace((minimum(op.count, 1), *op.initial)), op)
            if scalars
            else op
        )
        try:
            body = state.setting.plan(
                region, scalars or [piece.value for piece in reads.values()], facts, False
            )
            slots = lifted(op, [body], (loop.count,), state)
        except Stuck:
            return None
        arrays = tuple((access.array, written) for _, access, written in outputs)
        is_exact = not scalars and len(outputs) == len(equations)
        return Sweep(
            loop,
            Block(sources, (op,), tuple(equations)),
            body,
            tuple(reads.values()),
            arrays,
            is_exact,
            tuple((k, values.index(value)) for k, value in enumerate(op.following) if value in values),
            slots=slots,
        )

    @property
    def text(self) -> str:
        return (
            "swept forwards: each step's input is solved from its output"
            if self.pieces
            else "solved from the first step"
        )

    @property
    def plans(self) -> tuple[Plan, ...]:
        return (self.body,)

    @property
    def learned(self) -> Sequence[Var | Piece]:
        return self.pieces or self.block.sources

    @property
    def overdetermined(self) -> bool:
        return self.body.overdetermined or not self.is_exact

    @property
    def needs_replay(self) -> bool:
        """Nothing else tests the cells that the loop leaves alone."""
        return not all(
            covered(Facts(), shape_of(a), whole(shape_of(a)), [written]) for a, written in self.outputs
        )

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return record_loop(forward, self.op, self, lambda: record(forward, self.body))

    def solve(self, emitter: Emitter) -> None:
        op, forward, builder, sources = self.op, emitter.forward, emitter.builder, self.block.sources
        finals = [forward.operand(array) for array, _ in self.outputs]

        def start(var: Var) -> Operand:
            zero = constant(0, element_of(var))
            if var in emitter.started:
                return forward.operand(var)
            return builder.full(forward.sizes(shape_of(var)), zero) if is_array(var) else zero

        def advance(index: Index, verdict: Verdict, *carries: Operand) -> Sequence[Operand]:
            def given(position: int, step: Index = index) -> Operand:
                written = self.outputs[position][1]

                def element(*at: Index) -> Operand:
                    return cells.read(forward.fork(), finals[position], written, (step, *at))

                return (
                    builder.map(forward.sizes(written.extents[1:]), element)
                    if written.extents[1:]
                    else element()
                )

            forward.bind((op.index, *sources, *op.carries), (index, *carries))
            for k, position in self.echoes:
                first = forward.operand(op.initial[k])
                is_first = builder.apply("less", index, ONE)
                (state,) = builder.branch(is_first, lambda: [first], lambda: [given(position, index - 1)])
                forward.bind((op.carries[k],), (state,))
            inner = emitter.within(verdict, index)
            inner.domains.update(
                {p.value: inner.domains[p.array] for p in self.pieces if p.array in inner.domains}
            )
            found = inner.run(self.body, given)
            stored = [
                _stored(forward, piece, index, value)
                for piece, value in zip(self.pieces, found, strict=False)
            ]
            return *(stored or found), *forward.operands(op.following)

        initial = (*map(start, sources), *forward.operands(op.initial))
        for var, value in zip(
            sources, emitter.verdict.loop(forward.indices((op.count,))[0], initial, advance), strict=False
        ):
            emitter.bind(var, value)


def _stored(forward: Cautious, piece: Piece, index: Index, value: Operand) -> Operand:
    array, builder = forward.operand(piece.array), forward.builder

    def place(*at: Index) -> Shape:
        return as_indices(forward.fork().inline(piece.cells.places, (index, *at)))

    if not is_array(value):
        return forward.store(array, place(), value)
    return forward.scatter(
        array, shape_of(value), lambda *at: (TRUE, builder.read(value, at), *place(*at)), unique=True
    )
