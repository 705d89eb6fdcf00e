"""Boolean masks: the positions that one selects, and doing without them.

`a[mask]` is a gather through the mask's positions, so its length depends on the data. A write or a reduction over
that length is then *spread* over the whole mask, if all that it reads can be traced back to the positions:

    t = map k < count: sqrt(a[positions[k]])          scatter i < n: if mask[i]: a[i] = sqrt(a[i])
    scatter k < count: a[positions[k]] = t[k]

Nothing is left to use the positions or the temporaries, and they go as dead code.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from volte.frontend.context import Compaction, Context
from volte.frontend.values import AXES
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index, maximum, minimum, product
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_index, as_indices, as_var, counter, shape_of
from volte.ir.values import INT64, TRUE, Var

DEEPEST_COMPARISON = 6
"""How many array operations deep two masks are compared."""


def compact(context: Context, mask: Var) -> Compaction:
    """Equal masks share one compaction, so that what they select is known to have one length."""
    builder, shape = context.builder, shape_of(mask)
    key = ("compaction", _structure(mask, DEEPEST_COMPARISON))
    found: Compaction | None = builder.recall(key)
    if found is not None:
        return found

    def selected(*at: Index) -> Operand:
        return builder.cast(builder.read(mask, at), INT64)

    def visit(at: Shape, carries: Sequence[Operand]) -> Sequence[Operand]:
        if len(at) < len(shape):
            return builder.loop(shape[len(at)], carries, lambda index, *inner: visit((*at, index), inner))
        # Every position is written, and kept only if it counts: that needs no branch, but one cell to spare.
        filled = as_index(carries[0])
        lists = [builder.update(old, (filled,), index) for old, index in zip(carries[1:], at, strict=True)]
        return filled + as_index(selected(*at)), *lists

    total = as_index(builder.reduce("add", shape, selected))
    count = minimum(maximum(total, 0), product(shape))
    _, *positions = visit((), [Index(0), *(builder.empty(INT64, (count + 1,)) for _ in shape)])
    found = Compaction(mask, count, tuple(map(as_var, positions)))
    context.compactions.update(dict.fromkeys(total.variables, found))
    builder.remember(key, found)
    return found


def _structure(array: Var, depth: int) -> Hashable:
    """Equal for arrays that are computed alike from the same values."""
    op = array.definition
    if not depth or not isinstance(op, nodes.Map) or any(inner.regions for inner in op.body.ops):
        return array
    names: dict[Var, object] = dict(zip(op.body.parameters, map(Index.of, AXES), strict=False))
    computed: dict[Operand, int] = {}

    def describe(operand: Operand) -> Hashable:
        if operand in computed:
            return "step", computed[operand]
        if isinstance(operand, Index):
            return operand.substitute(names)
        return _structure(operand, depth - 1) if isinstance(operand, Var) and shape_of(operand) else operand

    steps = []
    for inner in op.body.ops:
        if not isinstance(inner, nodes.Apply | nodes.Read):
            return array
        steps.append((getattr(inner, "name", ""), inner.result.type, *map(describe, inner.operands)))
        computed[Index.of(inner.result) if inner.result.type is INT64 else inner.result] = len(steps)
    return op.extents, tuple(steps), describe(op.body.results[op.results.index(array)])


def spread(
    context: Context, extents: Sequence[Index], body: Region, idle: Sequence[Operand]
) -> tuple[Sequence[Index], Region]:
    """A box and a body that do the same, without compaction if possible. Unselected points yield `idle`."""
    builder = context.builder
    for axis, extent in enumerate(extents):
        for var in extent.variables:
            compaction = context.compactions.get(var)
            if compaction is not None and builder.facts.equal(extent, compaction.count):
                box = (*extents[:axis], *shape_of(compaction.mask), *extents[axis + 1 :])
                if (region := _spread(builder, compaction, axis, box, body, idle)) is not None:
                    return box, region
    return extents, body


def _spread(
    builder: Builder, compaction: Compaction, axis: int, box: Shape, body: Region, idle: Sequence[Operand]
) -> Region | None:
    rank, end = counter(), axis + len(compaction.positions)

    def masked(*at: Index) -> Sequence[Operand]:
        selected = builder.read(compaction.mask, at[axis:end])
        positions = dict(zip(compaction.positions, at[axis:end], strict=True))
        with builder.inside(builder.arm(selected, True)) as arm:
            results = _Tracing(builder, rank, positions).inline(body, (*at[:axis], Index.of(rank), *at[end:]))
        then = arm.close(results)
        # The indices of a write mean nothing where it is disabled, so those that are affine stay so.
        defaults = [
            *idle,
            *(Index(0) if value.variables & then.defined else value for value in results[len(idle) :]),
        ]
        return builder.emit_branch(selected, then, Region((), (), tuple(defaults)))

    region = builder.parallel_body(box, masked)
    return None if rank in region.free else region


class _Tracing(Rewriter):
    """Replaces the reads at `rank`, the index among the selected elements, by what they would give."""

    def __init__(self, builder: Builder, rank: Var, positions: dict[Var, Index]) -> None:
        super().__init__(builder)
        self._rank = rank
        self._positions = positions

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Read):
            return super().rewrite(op)
        array, indices = as_var(self.operand(op.array)), self.indices(op.indices)
        if Index.of(self._rank) not in indices:
            return super().rewrite(op)
        if array in self._positions:
            return (self._positions[array],)
        if (found := _elementwise(array)) is None:
            return super().rewrite(op)
        body, position = found
        results: Sequence[Operand] | None = self.builder.recall((body, indices))
        if results is None:
            results = _Tracing(self.builder, self._rank, self._positions).inline(body, indices)
            self.builder.remember((body, indices), results)
        return (results[position],)


def _elementwise(array: Var) -> tuple[Region, int] | None:
    """A body without loops that gives each element of the array, and which of its results does."""
    op = array.definition
    if not isinstance(op, nodes.Map | nodes.Scatter):
        return None
    if any(isinstance(inner, nodes.Loop | nodes.Parallel) for inner in op.body.walk()):
        return None
    if isinstance(op, nodes.Map):
        return op.body, op.results.index(array)
    everywhere = op.extents == shape_of(array) and op.indices == as_indices(map(Index.of, op.body.parameters))
    return (op.body, 1) if everywhere and op.enabled == TRUE and op.operator is None else None
