"""Linear algebra for blocks: their Jacobians, and the solutions and determinants of those.

A few scalars are eliminated in scalars, which fold where they are constants and vectorise within a map.
Anything else is laid out as one vector, and goes to the library's LU factorisation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from volte.autodiff import jacobian, jvp
from volte.autodiff.settings import PLAIN
from volte.errors import Failure
from volte.inversion import bands
from volte.inversion.blocks import Block, total_size
from volte.inversion.dependence import dependents
from volte.inversion.setting import Host
from volte.inversion.shortcuts import Linear
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious, with_failure_code
from volte.inversion.verdict import FINE, Reasons
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, product, ravel
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, constant, element_of, fresh, is_array, shape_of, use
from volte.ir.values import FLOAT64

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

LONGEST_SIDE = 2**13
TOO_LARGE = Failure(
    MemoryError,
    "this needs a dense Jacobian of {} equations in {} unknowns, which is too large: "
    "`vmap` the inverse over independent parts, or give this step a `custom_inverse`",
)


def is_affine(region: Region) -> bool:
    varying = dependents(region.ops, region.parameters)

    def moves(operand: Operand) -> bool:
        return not varying.isdisjoint(operand.variables)

    def keeps(op: nodes.Op) -> bool:
        match op:
            case nodes.Apply(name="multiply" | "scale" | "fma"):
                return not all(map(moves, op.operands[:2]))
            case nodes.Apply(name="divide"):
                return not moves(op.operands[1])
            case nodes.Apply():
                return op.name in ("add", "subtract", "negative", "cast", "select", "with_slope_of")
            case nodes.Reduce():
                return set(op.operators) == {"add"}
            case nodes.Scatter():
                return op.operator in (None, "add")
            case Linear():
                return not any(map(moves, op.others))
        return isinstance(op, nodes.Read | nodes.Update | nodes.Map | nodes.Loop | nodes.Branch)

    moving = (op for op in region.walk() if not varying.isdisjoint(op.results))
    return all(
        keeps(op) and all(element_of(var).is_float for var in op.results if var in varying) for op in moving
    )


def _is_elementwise(region: Region) -> bool:
    """Whether each element of the one result depends only on that element of the one parameter."""
    varying = dependents(region.ops, region.parameters)

    def keeps(op: nodes.Op) -> bool:
        if not isinstance(op, nodes.Map) or op.extents != shape_of(region.parameters[0]):
            return False
        here, outside = tuple(map(Index.of, op.body.parameters)), op.body.free & varying
        users = (inner for inner in op.body.walk() if not inner.regions and inner.uses & outside)
        return all(isinstance(inner, nodes.Read) and inner.indices == here for inner in users)

    is_single = len(region.parameters) == len(region.results) == 1
    return is_single and all(keeps(op) for op in region.ops if not varying.isdisjoint(op.results))


# In scalars


def small_jacobian(region: Region, point: Sequence[Term]) -> tuple[list[Term], list[list[Term]]]:
    """The values of a function of scalars, and the rows of its Jacobian."""
    builder, columns = point[0].builder, []
    for k, x in enumerate(point):
        seeds = [x.like(1).operand if j == k else None for j in range(len(point))]
        values, slopes = jvp(builder, region, [x.operand for x in point], seeds)
        columns.append(
            [Term(builder, s or builder.zeros_like(v)) for v, s in zip(values, slopes, strict=True)]
        )
    return [Term(builder, value) for value in values], list(map(list, zip(*columns, strict=True)))


def eliminate(matrix: Sequence[Sequence[Term]], right: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """The solution and the pivots. Where a pivot is zero the solution is arbitrary."""
    if not matrix:
        return [], []
    top, *others = ([*row, value] for row, value in zip(matrix, right, strict=True))
    for k, other in enumerate(others):
        swap = abs(other[0]) > abs(top[0])
        top, others[k] = list(map(swap.select, other, top)), list(map(swap.select, top, other))
    pivot = top[0].equals(0).select(top[0].like(1), top[0])
    rest = [[a - row[0] / pivot * b for a, b in zip(row[1:], top[1:], strict=True)] for row in others]
    later, pivots = eliminate([row[:-1] for row in rest], [row[-1] for row in rest])
    total = top[-1]
    for factor, value in zip(top[1:], later, strict=False):
        total = total - factor * value
    return [total / pivot, *later], [top[0], *pivots]


# In arrays


def element(builder: Builder, value: Operand, *at: Index) -> Term:
    return Term(builder, builder.read(value, at) if is_array(value) else value)


def array(builder: Builder, shape: Sequence[Index], body: Callable[..., Term]) -> Operand:
    return builder.map(shape, lambda *at: body(*at).operand)


def total(builder: Builder, shape: Sequence[Index], body: Callable[..., Term], operator: str = "add") -> Term:
    return Term(builder, builder.reduce(operator, shape, lambda *at: body(*at).operand)) if shape else body()


def joined(builder: Builder, values: Sequence[Operand]) -> Operand:
    """All elements as one vector of float64."""
    vector, start = builder.empty(FLOAT64, (total_size(values),)), ZERO
    for value in values:
        shape = shape_of(value)

        def write(*at: Index) -> tuple[Sequence[Index], Operand]:
            return (start + ravel(at, shape),), element(builder, value, *at).cast(FLOAT64).operand

        vector = (
            builder.scatter(vector, shape, write, unique=True) if shape else builder.update(vector, *write())
        )
        start += product(shape)
    return vector


def parted(builder: Builder, vector: Operand, models: Sequence[Operand]) -> list[Operand]:
    """The inverse of `joined`."""
    values, start = [], ZERO
    for model in models:
        shape = shape_of(model)

        def read(*at: Index) -> Term:
            return element(builder, vector, start + ravel(at, shape)).cast(element_of(model))

        values.append(array(builder, shape, read) if is_array(model) else read().operand)
        start += product(shape)
    return values


def on_vectors(builder: Builder, region: Region) -> Region:
    """The same function, from one vector to one vector."""
    with builder.inside(builder.scope()) as scope:
        vector = scope.parameter(fresh(joined(Builder(), region.parameters).type))
        results = Rewriter(builder).inline(region, parted(builder, vector, region.parameters))
        return scope.close((joined(builder, results),))


def linearised(
    builder: Builder, function: Region, x: Operand, is_wide: bool = False
) -> tuple[Operand, Operand]:
    """The value and the Jacobian of a function on vectors."""
    (rows,), (columns,) = shape_of(function.results[0]), shape_of(x)
    if not (rows.variables | columns.variables) & function.defined:
        size = Term(builder, rows).cast(FLOAT64) * Term(builder, columns).cast(FLOAT64)
        builder.check((size <= LONGEST_SIDE**2).operand, TOO_LARGE, rows, columns)
    (value,), ((matrix,),) = jacobian(builder, function, (x,), (0,), not is_wide, PLAIN)
    return value, matrix


def solved(builder: Builder, host: Host | None, matrix: Operand, columns: Operand) -> tuple[Operand, Term]:
    """The solutions, and whether the matrix is regular."""
    assert host is not None
    region = host.solution(matrix, columns)
    region = with_failure_code(region, dependents(region.ops, region.parameters), Reasons())
    solutions, code = Cautious(builder, wary=False).inline(region, (matrix, columns))
    return solutions, Term(builder, code).equals(Term(builder, FINE))


def measure(emitter: Emitter, block: Block) -> None:
    """Count a block that has been solved towards the log-determinant."""
    if not emitter.measures or block.is_discrete:
        return
    builder, region = emitter.builder, emitter.forward.localised(block.region)
    point = emitter.forward.operands(map(use, block.sources))
    if not (block.is_real and builder.facts.equal(total_size(point), total_size(region.results))):
        emitter.refuse_to_measure("the numbers of floats before and after this step differ")
    if block.is_scalar:
        rows = small_jacobian(region, [Term(builder, x) for x in point])[1]
        rows = [[slope.cast(FLOAT64) for slope in row] for row in rows]
        for pivot in eliminate(rows, rows[0])[1]:
            emitter.stretched(pivot)
    else:
        emitter.stretched(log_determinant(builder, emitter.host, region, point), is_logarithm=True)


def log_determinant(builder: Builder, host: Host | None, region: Region, point: Sequence[Operand]) -> Term:
    if _is_elementwise(region):
        shape = shape_of(point[0])
        (slopes,) = jvp(builder, region, point, [builder.full(shape, constant(1, element_of(point[0])))])[1]
        if slopes is not None:
            return total(builder, shape, lambda *at: abs(element(builder, slopes, *at)).apply("log"))
    assert host is not None
    function, x = on_vectors(builder, region), joined(builder, point)
    (side,) = shape_of(x)

    def in_full() -> Sequence[Operand]:
        _, matrix = linearised(builder, function, x)
        return (
            host.log_determinant(array(builder, (side, side), lambda *at: element(builder, matrix, *at))),
        )

    if not bands.is_worthwhile(host, side):
        return Term(builder, in_full()[0])
    _, logarithm, fits = bands.factored(builder, host, function, x, min(element_of(v).bits for v in point))
    return Term(builder, builder.branch(fits.operand, lambda: (logarithm.operand,), in_full)[0])


def newton_steps(host: Host | None) -> int:
    """How many steps from a root give the derivatives that may be asked for. Each doubles the order."""
    return (host.order if host else 1).bit_length()
