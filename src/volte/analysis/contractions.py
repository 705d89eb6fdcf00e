"""Finds matrix products, and all that is shaped like one.

    map %i, %j: reduce for %k: join(left(%i, %k), right(%k, %j), cell(%i, %j))

`left`, `right` and `cell` may be any computation, and `join` any scalar code. So squared distances, their
gradients and min-plus products qualify as well as `a @ b`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from volte.analysis.accesses import accesses
from volte.ir import nodes
from volte.ir.index import Index, product, unravel
from volte.ir.nodes import Op, Region
from volte.ir.table import OPERATIONS
from volte.ir.types import Operand, Shape, use, variable_of, variables_of

SHORTEST_SIDE = 8


@dataclass(frozen=True, slots=True)
class Contraction:
    host: nodes.Parallel
    reduction: nodes.Reduce
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int
    """Positions among the host's axes."""
    left: Region
    right: Region
    cell: Region
    """These take the host's indices and then the reduction's, and yield what `join` needs."""
    join: Region
    """Takes the values of `left`, `right` and `cell`, in that order, and yields the terms."""

    def point(self, shape: Shape, item: Shape, row: Index, column: Index) -> Shape:
        """The host's indices, where its extents are `shape`. All the axes of rows count as one."""
        rows = unravel(row, [shape[axis] for axis in self.rows])
        found = dict(zip((*self.batch, *self.rows, self.column), (*item, *rows, column), strict=True))
        return tuple(found[axis] for axis in range(len(shape)))

    def is_dense(self, side: Region, axis: int) -> bool:
        """Whether a side walks along its arrays' rows when this axis does. The reduction's follow the host's."""
        var = side.parameters[axis]
        return any(var in index.variables for read in accesses(side.ops) for index in read.indices[-1:])

    @property
    def is_symmetric(self) -> bool:
        """Whether it is a matrix's product with its own transpose, or the like."""
        parts = (*self.left.ops, *self.right.ops, *self.cell.ops, *self.join.ops)
        if (
            len(parts) != 3
            or len(self.rows) != 1
            or self.host.extents[self.rows[0]] != self.host.extents[self.column]
        ):
            return False
        left, right, join = parts
        if (
            not isinstance(left, nodes.Read)
            or not isinstance(right, nodes.Read)
            or not isinstance(join, nodes.Apply)
        ):
            return False
        row, column = (self.host.body.parameters[axis] for axis in (*self.rows, self.column))
        mirrored = tuple(index.substitute({row: Index.of(column)}) for index in left.indices)
        is_plain = set(join.operands) == {use(left.result), use(right.result)} and self.join.results == (
            use(join.result),
        )
        return (
            left.array is right.array
            and mirrored == right.indices
            and is_plain
            and OPERATIONS[join.name].commutative
        )


def as_contraction(host: Op, with_cells: bool = False) -> Contraction | None:
    if not isinstance(host, nodes.Map | nodes.Scatter) or len(host.extents) < 2:
        return None
    reductions = [op for op in host.body.ops if isinstance(op, nodes.Reduce)]
    if len(reductions) != 1 or not host.body.defined.isdisjoint(variables_of(reductions[0].extents)):
        return None
    (reduction,) = reductions
    before = host.body.ops[: host.body.ops.index(reduction)]
    parameters = host.body.parameters + reduction.body.parameters
    term = _slice(Region(parameters, before + reduction.body.ops, ()), reduction.body.results)
    if not all(isinstance(op, nodes.Apply | nodes.Read | nodes.Branch) for op in term.walk()):
        return None
    long = [axis for axis, extent in enumerate(host.extents) if extent.interval[1] >= SHORTEST_SIDE]
    forms = filter(None, (_split(host, reduction, term, column) for column in reversed(long)))
    return next((form for form in forms if with_cells or not form.cell.results), None)


def _slice(region: Region, results: Sequence[Operand]) -> Region:
    """The part of a region that computes these values, and its checks."""
    wanted, ops = set(variables_of(results)), []
    for op in reversed(region.ops):
        if op.can_fail or not wanted.isdisjoint(op.results):
            ops.append(op)
            wanted |= op.uses
    return Region(region.parameters, tuple(reversed(ops)), tuple(results))


def _split(host: nodes.Parallel, reduction: nodes.Reduce, term: Region, column: int) -> Contraction | None:
    depth = len(host.extents)
    axes = {var: frozenset((min(axis, depth),)) for axis, var in enumerate(term.parameters)}
    for op in term.ops:
        axes.update(dict.fromkeys(op.results, frozenset().union(*(axes.get(var, ()) for var in op.uses))))

    def axes_of(operand: Operand) -> frozenset[int]:
        return frozenset().union(*(axes.get(var, ()) for var in operand.variables))

    loaded = [axes_of(op.results[0]) for op in term.ops if op.results and not isinstance(op, nodes.Apply)]
    with_column = frozenset().union(*(found for found in loaded if {column, depth} <= found))
    rows = frozenset(range(depth)) - with_column
    if not with_column or product(host.extents[axis] for axis in rows).interval[1] < SHORTEST_SIDE:
        return None

    def side_of(operand: Operand) -> str:
        found = axes_of(operand)
        if column not in found:
            return "left"
        return "right" if rows.isdisjoint(found) else "join" if depth in found else "cell"

    joint = tuple(op for op in term.ops if any(side_of(use(result)) == "join" for result in op.results))
    made = {use(result) for op in joint for result in op.results}
    inputs = dict.fromkeys(
        operand
        for operand in (*(operand for op in joint for operand in op.operands), *term.results)
        if operand not in made and not term.defined.isdisjoint(operand.variables)
    )
    is_plain = all(map(variable_of, inputs))
    left, right, cell, others = (
        [value for value in inputs if side_of(value) == side] for side in ("left", "right", "cell", "join")
    )
    if not is_plain or others or not all(isinstance(op, nodes.Apply) for op in joint):
        return None
    if not joint or not left or not right:
        return None
    join = Region(tuple(next(iter(value.variables)) for value in (*left, *right, *cell)), joint, term.results)
    return Contraction(
        host,
        reduction,
        tuple(sorted(with_column - {column, depth})),
        tuple(sorted(rows)),
        column,
        _slice(term, left),
        _slice(term, right),
        _slice(term, cell),
        join,
    )
