"""`vmap`: runs a region once for each index of a batch, in whichever of two forms suits the back end.

Straight-line array code is distributed, so that it is what NumPy's broadcasting would have spelled: it fuses, and
a product with a shared matrix becomes one product of matrices. All other code runs lane by lane, which keeps small
arrays in registers and large temporaries in cache. Either way, what does not vary is computed once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.analysis.accesses import accesses, taken_whole
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, is_array, shape_of
from volte.optimise.small_arrays import LONGEST_AXIS
from volte.parallel.distribution import can_distribute, distribute
from volte.parallel.lanes import repeated, stacked
from volte.parallel.variance import Variance, establishes_facts, is_harmless


def batch(
    builder: Builder, count: Index, region: Region, is_transformed: bool = False
) -> list[tuple[Operand, bool]]:
    """Each result of a region that takes the index, and whether it has a batch axis. If not, all lanes share it.

    If the code `is_transformed`, small arrays and loops get a batch axis too, since an inverse needs that form.
    """
    variance = Variance(region, builder.facts.nonnegative(count - 1))
    ops = list(_varying_ops(region, variance))
    location = builder.location or next((op.location for op in ops if op.location), None)
    if (
        any(is_array(var) for op in ops for var in op.results)
        and can_distribute(region, variance)
        and _gains_by_distribution(region, ops, variance, builder.facts, is_transformed)
    ):
        builder.note(location, "`vmap` gives each operation a batch axis")
        results = distribute(builder, count, region, variance)
        return list(zip(results, map(variance.varies, region.results), strict=True))
    builder.note(location, "`vmap` runs the whole function once for each index")
    return _lane_by_lane(builder, count, region, variance)


def batch_products(builder: Builder, count: Index, region: Region) -> list[Operand] | None:
    """Each result with a batch axis, if that turns products with a shared matrix into products of matrices."""
    variance = Variance(region, builder.facts.nonnegative(count - 1))
    ops = list(_varying_ops(region, variance))
    gains = any(_multiplies_shared_matrix(op, variance, builder.facts) for op in ops)
    # A lane with matrices of its own has such products already, and a batch of them might not fit in memory.
    has_matrices = any(_rank(var, builder.facts) > 1 for op in ops for var in op.results)
    if not gains or has_matrices or not can_distribute(region, variance):
        return None
    pairs = zip(distribute(builder, count, region, variance), region.results, strict=True)
    return [value if variance.varies(result) else repeated(builder, count, value) for value, result in pairs]


def _rank(value: Operand, facts: Facts) -> int:
    return sum(facts.resolve(size).interval[1] > LONGEST_AXIS for size in shape_of(value))


def _multiplies_shared_matrix(op: Op, variance: Variance, facts: Facts) -> bool:
    reads = accesses(op.body.ops) if isinstance(op, nodes.Map) else ()
    return any(
        read.space and _rank(read.array, facts) > 1 and not variance.varies(read.array, *read.indices)
        for read in reads
    )


def _varying_ops(region: Region, variance: Variance) -> Iterator[Op]:
    for op in region.ops:
        if op in variance.ops:
            yield op
            for inner in op.regions if op in variance.in_step else ():
                yield from _varying_ops(inner, variance)


def _gains_by_distribution(
    region: Region, ops: Sequence[Op], variance: Variance, facts: Facts, is_transformed: bool
) -> bool:
    def rank(value: Operand) -> int:
        return _rank(value, facts)

    if any(_multiplies_shared_matrix(op, variance, facts) for op in ops):
        return True
    inputs = [op for op in ops if region.parameters[0] in op.uses]
    made = [var for op in ops if op not in inputs for var in op.results if is_array(var)]
    is_small, has_loop = made and not any(map(rank, made)), any(isinstance(op, nodes.Loop) for op in ops)
    if (is_small or has_loop) and not (is_transformed and any(map(is_array, region.results))):
        return False
    # An intermediate with more axes than all that comes in or goes out could dwarf them, if a batch of it were stored.
    highest = max((1, *map(rank, region.results), *(rank(var) for op in inputs for var in op.results)))
    return all(sum(var in op.uses for op in ops) < 2 for var in made if rank(var) > highest)


def _lane_by_lane(
    builder: Builder, count: Index, region: Region, variance: Variance
) -> list[tuple[Operand, bool]]:
    own = set(region.parameters)
    shared, inside, is_pinned = Rewriter(builder), [], False
    written = set().union(*(taken_whole(op) for op in region.ops if op in variance.ops))
    for op in region.ops:
        if op in variance.ops or not own.isdisjoint(op.uses) or (is_pinned and not is_harmless(op)):
            inside.append(op)
            own.update(size for var in op.results for size in (var, *var.sizes))
            is_pinned |= establishes_facts(op)
        else:
            shared.run((op,))
            # A lane that writes to an array makes its own sooner than it would copy one.
            inside += [op] if _is_blank(op) and not written.isdisjoint(op.results) else []

    is_own = [not own.isdisjoint(result.variables) for result in region.results]
    results = tuple(result for result, flag in zip(region.results, is_own, strict=True) if flag)
    code = Region(region.parameters, tuple(inside), results)

    def lane(index: Index) -> Sequence[Operand]:
        rewriter = Rewriter(builder)
        rewriter.bound.update(shared.bound)
        return rewriter.inline(code, (index,))

    batches = iter(stacked(builder, count, lane))
    return [
        (next(batches) if flag else shared.operand(result), flag)
        for result, flag in zip(region.results, is_own, strict=True)
    ]


def _is_blank(op: Op) -> bool:
    return isinstance(op, nodes.Empty) or (isinstance(op, nodes.Map) and not any(map(is_array, op.uses)))
