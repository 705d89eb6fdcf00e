"""Makes a reduction down the columns of a matrix walk along its rows, a band of them at a time.

    %y = map %j < %n                        %y = scatter add over zeros for %band, %j < %n
      reduce add for %i < %m                  yield (reduce add for %i in the band: ...) at %j
        %x[%i] * %a[%i, %j]

Memory is then read in order, and threads share out rows, as they do for a product with a vector on the other
side. That product can even be a stage of this scatter's pipeline, so `(a @ x) @ a` reads its matrix once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.analysis.accesses import accesses, has_loops
from volte.ir import nodes
from volte.ir.index import ZERO, Index, ceiling, minimum
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import neutral
from volte.ir.types import Operand, Shape, element_of, variables_of
from volte.ir.values import FLOAT32, FLOAT64
from volte.optimise.simplify import rebuild

BAND_ROWS = 16
SHORTEST_SIDE = 4 * BAND_ROWS


def sum_columns_in_bands(function: Function, exact: bool) -> Function:
    found = {} if exact else dict(_column_sums(function.body))
    return rebuild(function, _Banding(found)) if found else function


def _column_sums(region: Region) -> Iterator[tuple[Op, nodes.Reduce]]:
    for op in region.ops:
        if isinstance(op, nodes.Map | nodes.Scatter) and (reduction := _down_columns(op)):
            yield op, reduction
        elif isinstance(op, nodes.Branch) or (isinstance(op, nodes.Loop) and not op.independent):
            yield from (pair for inner in op.regions for pair in _column_sums(inner))


def _down_columns(host: nodes.Parallel) -> nodes.Reduce | None:
    long = [(var, extent) for var, extent in host.space if extent != 1]
    reductions = [op for op in host.body.ops if isinstance(op, nodes.Reduce)]
    if host.can_fail or len(long) != 1 or len(reductions) != 1:
        return None
    (column, columns), (reduction,) = long[0], reductions
    if len(reduction.extents) != 1 or len(reduction.results) != 1 or has_loops(reduction.body):
        return None
    before = host.body.ops[: host.body.ops.index(reduction)]
    if any(op.regions for op in before) or not host.body.defined.isdisjoint(variables_of(reduction.extents)):
        return None
    ((row, rows),) = reduction.space
    if min(rows.interval[1], columns.interval[1]) < SHORTEST_SIDE:
        return None
    reads = [
        read.indices for read in accesses(reduction.body.ops) if {row, column} <= variables_of(read.indices)
    ]
    is_by_columns = all(
        indices[-1].slope(column) == 1 and row not in indices[-1].variables for indices in reads
    )
    return reduction if reads and is_by_columns else None


class _Banding(Rewriter):
    def __init__(self, sums: dict[Op, nodes.Reduce]) -> None:
        super().__init__()
        self._sums = sums
        self._computed: dict[Op, tuple[Operand, Index]] = {}

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        builder = self.builder
        if op in self._computed:
            totals, column = self._computed[op]
            return (builder.cast(builder.read(totals, self.indices((column,))), element_of(op.result)),)
        if op in self._sums:
            assert isinstance(op, nodes.Parallel)
            builder.note(op.location, f"its columns are reduced in bands of {BAND_ROWS} rows")
            (axis,) = (axis for axis, extent in enumerate(op.extents) if extent != 1)
            totals = self._in_bands(op, self._sums[op], axis)
            self._computed[self._sums[op]] = (totals, Index.of(op.body.parameters[axis]))
        return super().rewrite(op)

    def _in_bands(self, host: nodes.Parallel, reduction: nodes.Reduce, axis: int) -> Operand:
        builder, (operator,), type = self.builder, reduction.operators, element_of(reduction.result)
        rows, columns = self.indices((*reduction.extents, host.extents[axis]))
        # Long float32 sums are kept in float64 between bands, as they are elsewhere.
        wide = FLOAT64 if (operator, type) == ("add", FLOAT32) else type

        def band(number: Index, column: Index) -> tuple[Shape, Operand]:
            self.bind(host.body.parameters, [column if k == axis else ZERO for k in range(len(host.extents))])
            self.run(host.body.ops[: host.body.ops.index(reduction)])
            first = number * BAND_ROWS
            total = builder.reduce(
                operator,
                (minimum(rows - first, BAND_ROWS),),
                lambda row: self.inline(reduction.body, (first + row,))[0],
            )
            return (column,), builder.cast(total, wide)

        starts = builder.full((columns,), neutral(operator, wide))
        return builder.scatter(starts, (ceiling(rows, BAND_ROWS), columns), band, operator)
