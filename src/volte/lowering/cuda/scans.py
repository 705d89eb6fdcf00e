"""Spreads a loop that is tied together only by running totals, as `np.cumsum` and `x[mask]` are.

loop %i < %n carrying %s, %y            grid %c: the total of each chunk of iterations
  %t = add %s, f(%i)                    the total before each chunk: a shorter loop of this same kind
  yield %t, (update %y[%i] = %t)        grid %c: the loop itself over each chunk, from that total
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.analysis.accesses import accesses, has_loops
from volte.analysis.dependence import versions
from volte.analysis.independence import carry_independence
from volte.analysis.reductions import REGROUPED, reduction_operator
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index, ceiling, minimum
from volte.ir.nodes import IN_ORDER, SEQUENTIAL, Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import REDUCTIONS, exact_identity
from volte.ir.types import Carries, Operand, element_of, is_array
from volte.ir.values import TRUE, Scalar, Var
from volte.lowering.cuda.nodes import grid, writes_in_place
from volte.optimise.dead_code import remove_dead_code
from volte.parallel.blocks import WIDE_LENGTHS

SHORTEST = 256

Step = Callable[[Index, Carries, Carries], tuple[Carries, Carries]]
"""From an index, the totals and the arrays to the next totals and arrays."""


@dataclass(frozen=True, slots=True)
class Scan:
    loop: nodes.Loop
    operators: dict[int, str]
    """By the position of each total among the carries."""
    advance: Region
    """Takes the index and the totals, and yields True and the next totals."""


def as_scan(loop: nodes.Loop, facts: Facts, exact: bool) -> Scan | None:
    positions = [k for k, carry in enumerate(loop.carries) if isinstance(carry.type, Scalar)]
    if (
        not positions
        or loop.count.interval[1] < SHORTEST
        or has_loops(loop.body)
        or writes_in_place(loop) is None
    ):
        return None
    totals, operators = [loop.carries[k] for k in positions], {}
    advance = _slice(loop, positions)
    if not advance.free.isdisjoint(loop.carries):
        return None
    alone = nodes.Loop(SEQUENTIAL, (loop.count, *(loop.initial[k] for k in positions)), (), advance)
    for number, (k, total) in enumerate(zip(positions, totals, strict=True)):
        operator = reduction_operator(alone, number)
        if operator is None or operator not in REDUCTIONS:
            return None
        if exact and operator in REGROUPED and element_of(total).is_float:
            return None
        operators[k] = operator
    for k, carry in enumerate(loop.carries):
        if is_array(carry) and any(carry_independence(loop, k, facts, exact)):
            if (guarded := _appending(loop, k)) is None:
                return None
            loop = guarded
    return Scan(loop, operators, advance)


def _slice(loop: nodes.Loop, positions: Sequence[int]) -> Region:
    """What the totals need. Checks on a total are left to the pass that knows its value."""
    tainted, ops = set(loop.carries), []
    for op in loop.body.ops:
        is_tainted = not tainted.isdisjoint(op.uses)
        tainted.update(op.results if is_tainted else ())
        if not (is_tainted and isinstance(op, nodes.Check)):
            ops.append(_without_checks(op) if is_tainted and isinstance(op, nodes.Branch) else op)
    parameters = (loop.index, *(loop.carries[k] for k in positions))
    return remove_dead_code(Region(parameters, tuple(ops), (TRUE, *(loop.following[k] for k in positions))))


def _without_checks(op: nodes.Branch) -> nodes.Op:
    """Where no read in the branch could rely on them."""
    if any(isinstance(inner, nodes.Read) for arm in op.regions for inner in arm.walk()):
        return op
    arms = [
        Region((), tuple(inner for inner in arm.ops if not isinstance(inner, nodes.Check)), arm.results)
        for arm in op.regions
    ]
    return op.replace(regions=arms)


def _appending(loop: nodes.Loop, position: int) -> nodes.Loop | None:
    """The loop with no two writes to one element, if it only writes to this array at a count that it keeps."""
    family = versions(loop.body, loop.carries[position], loop.following[position]) or set()
    found = [access for access in accesses(loop.body.ops) if access.array in family]
    write = found[0].op if len(found) == 1 else None
    if type(write) is not nodes.Update or not write.indices or write.indices[0].atom not in loop.carries:
        return None
    count = write.indices[0]
    following = loop.following[loop.carries.index(count.atom)]
    assert isinstance(following, Index)
    if write in loop.body.ops:
        return _only_when_counted(loop, write, following - count) if len(write.indices) == 1 else None
    branch = following.atom.definition if isinstance(following.atom, Var) else None
    if isinstance(branch, nodes.Branch) and branch in loop.body.ops:
        sides = [
            (write in arm.ops, arm.results[branch.results.index(following.atom)]) for arm in branch.regions
        ]
    elif isinstance(branch, nodes.Apply) and branch.name == "select" and len(found[0].conditions) == 1:
        ((condition, truth),) = found[0].conditions
        sides = [(truth, branch.operands[1]), (not truth, branch.operands[2])] * (
            condition is branch.operands[0]
        )
    else:
        return None
    return loop if set(sides) == {(True, count + 1), (False, count)} else None


def _only_when_counted(loop: nodes.Loop, write: nodes.Update, step: Index) -> nodes.Loop | None:
    """A write after which the count stays is overwritten by the next one, unless it is the last."""
    if not step.within((0, 1)) or write.result not in loop.following:
        return None
    builder = Builder()
    is_kept = builder.apply(
        "less", ZERO, step + Index.of(loop.index) + 1 - minimum(Index.of(loop.index) + 1, loop.count - 1)
    )
    (array,) = builder.branch(
        is_kept, lambda: (builder.update(write.array, write.indices, write.value),), lambda: (write.array,)
    )
    ops = (*(op for op in loop.body.ops if op is not write), *builder.current.ops)
    results = tuple(array if result is write.result else result for result in loop.body.results)
    return loop.replace(regions=[Region(loop.body.parameters, ops, results)])


def emit(rewriter: Rewriter, scan: Scan) -> Carries:
    loop, initial = scan.loop, rewriter.operands(scan.loop.initial)
    order = [*scan.operators, *(k for k in range(len(initial)) if k not in scan.operators)]
    many = len(scan.operators)

    def restored(totals: Carries, arrays: Carries) -> Carries:
        found = dict(zip(order, (*totals, *arrays), strict=True))
        return [found[k] for k in range(len(order))]

    def advance(index: Index, totals: Carries) -> Carries:
        return rewriter.inline(scan.advance, (index, *totals))[1:]

    def step(index: Index, totals: Carries, arrays: Carries) -> tuple[Carries, Carries]:
        following = rewriter.inline(loop.body, (index, *restored(totals, arrays)))[1:]
        return [following[k] for k in order[:many]], [following[k] for k in order[many:]]

    chunked = _Chunked(rewriter.builder, list(scan.operators.values()))
    count = rewriter.builder.name(rewriter.indices((loop.count,))[0])
    starts, arrays = [initial[k] for k in order[:many]], [initial[k] for k in order[many:]]
    return restored(*chunked.run(count, starts, arrays, advance, step, WIDE_LENGTHS))


@dataclass(frozen=True, slots=True)
class _Chunked:
    builder: Builder
    operators: list[str]

    def _in_turn(
        self, first: Index, count: Index, totals: Carries, arrays: Carries, step: Step
    ) -> tuple[Carries, Carries]:
        def body(index: Index, *carries: Operand) -> Carries:
            following, written = step(first + index, carries[: len(totals)], carries[len(totals) :])
            return *following, *written

        results = self.builder.loop(count, (*totals, *arrays), body, IN_ORDER)
        return results[: len(totals)], results[len(totals) :]

    def run(
        self,
        count: Index,
        totals: Carries,
        arrays: Carries,
        advance: Callable[[Index, Carries], Carries],
        step: Step,
        lengths: Sequence[int],
    ) -> tuple[Carries, Carries]:
        if not lengths:
            return self._in_turn(ZERO, count, totals, arrays, step)
        builder, length, types = self.builder, lengths[0], list(map(element_of, totals))
        chunks = builder.name(ceiling(count, length))
        idle = list(map(exact_identity, self.operators, types))

        def over(chunk: Index, starts: Carries, current: Carries, each: Step) -> tuple[Carries, Carries]:
            return self._in_turn(
                chunk * length, minimum(count - chunk * length, length), starts, current, each
            )

        def stored(chunk: Index, tables: Carries, values: Carries) -> Carries:
            return [
                builder.update(table, (chunk,), value) for table, value in zip(tables, values, strict=True)
            ]

        def sum_up(point: tuple[Index, ...], tables: Carries) -> Carries:
            found, _ = over(point[0], idle, (), lambda index, before, _: (advance(index, before), ()))
            return stored(point[0], tables, found)

        def joined(chunk: Index, before: Carries) -> Carries:
            return list(
                map(builder.apply, self.operators, before, (builder.read(table, (chunk,)) for table in sums))
            )

        def note_start(chunk: Index, before: Carries, tables: Carries) -> tuple[Carries, Carries]:
            return joined(chunk, before), stored(chunk, tables, before)

        def finish(point: tuple[Index, ...], current: Carries) -> Carries:
            return over(point[0], [builder.read(table, point) for table in starts], current, step)[1]

        sums = grid(builder, (chunks,), [builder.empty(type, (chunks,)) for type in types], sum_up)
        blanks = [builder.empty(type, (chunks,)) for type in types]
        finals, starts = self.run(chunks, totals, blanks, joined, note_start, lengths[1:])
        return finals, grid(builder, (chunks,), arrays, finish)
