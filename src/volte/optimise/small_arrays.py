"""Turns small arrays of constant shape into scalars, and unrolls the loops over them.

    %d = map %k < 2: subtract %p[%i, %k], %q[%k]         %d0 = subtract %p[%i, 0], %q[0]
    %s = reduce add for %k < 2: %d[%k] * %d[%k]          %d1 = subtract %p[%i, 1], %q[1]
                                                         %s = fma %d1, %d1, (multiply %d0, %d0)

Each such array is still built in memory, but its elements are remembered, and a read at a constant index gets
the scalar. The memory is then dead code, unless something reads it at a run-time index or needs it whole.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from volte.analysis.accesses import accesses, guard_facts, has_loops, space_of
from volte.analysis.buffers import Buffers
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index, ravel
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import (
    Operand,
    Shape,
    as_indices,
    constant,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
)
from volte.ir.values import Scalar, Var
from volte.optimise.simplify import rebuild

MOST_ELEMENTS = 64
LONGEST_AXIS = 6
"""Longer ones are better off in vectors, unless the whole array is no larger than `FEW_ELEMENTS`."""
FEW_ELEMENTS = 9
MOST_UNROLLED_OPS = 1000
MOST_COPIES_OF_A_LOOP = 4

Sizes = tuple[int, ...]


def scalarise_small_arrays(function: Function, exact: bool, facts: Facts | None = None) -> Function:
    """The function's body may have free variables; `facts` are those that hold around it."""
    rewriter = _Scalarising(function, exact, facts)
    return rebuild(function, rewriter) if rewriter.has_work else function


def _points(sizes: Sizes) -> Iterator[Shape]:
    return (tuple(map(Index, point)) for point in itertools.product(*map(range, sizes)))


class _Scalarising(Rewriter):
    def __init__(self, function: Function, exact: bool, facts: Facts | None) -> None:
        super().__init__(Builder(facts))
        self._exact = exact
        self._facts = facts or guard_facts(function)
        self._families = Buffers(function)
        self._elements: dict[Operand, tuple[Operand, ...]] = {}
        self._unrolled: dict[Op, Sizes] = {}
        self._choose(function.body)
        self._constant = {var for op in self._unrolled for var, _ in space_of(op)}
        self.has_work = bool(self._unrolled) or any(
            is_array(var) and self._small(shape_of(var)) for op in function.body.walk() for var in op.results
        )

    def _small(self, shape: Iterable[Index]) -> Sizes | None:
        sizes = tuple(self._facts.resolve(size).value or 0 for size in shape)
        elements = math.prod(sizes)
        fits = elements <= FEW_ELEMENTS or (elements <= MOST_ELEMENTS and max(sizes) <= LONGEST_AXIS)
        return sizes if fits and all(size > 0 for size in sizes) else None

    def _choose(self, region: Region) -> int:
        """Decide what to unroll, and give the number of ops that the region will then have."""
        total = 0
        for op in region.ops:
            ops = 1 + sum(map(self._choose, op.regions))
            sizes = self._small(extent for _, extent in space_of(op)) if self._may_unroll(op) else None
            if sizes is not None and math.prod(sizes) * ops <= MOST_UNROLLED_OPS:
                rolled = any(
                    space_of(inner) and inner not in self._unrolled for inner in op.regions[0].walk()
                )
                if math.prod(sizes) <= (MOST_COPIES_OF_A_LOOP if rolled else MOST_ELEMENTS):
                    self._unrolled[op] = sizes
                    ops *= math.prod(sizes)
            total += ops
        return total

    def _may_unroll(self, op: Op) -> bool:
        if isinstance(op, nodes.Loop) and has_loops(op.body):
            # Copies of a large body pay only if they make indices constant.
            indexed = (
                access
                for access in accesses(op.body.ops)
                if any(op.index in i.variables for i in access.indices)
            )
            return not op.exits_early and any(self._small(shape_of(access.array)) for access in indexed)
        return isinstance(op, nodes.Parallel) or (isinstance(op, nodes.Loop) and not op.exits_early)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._unrolled:
            return self._unroll(op, self._unrolled[op])
        match op:
            case nodes.Read():
                return (self._read(self.operand(op.array), self.indices(op.indices)),)
            case nodes.Update():
                return (
                    self._update(self.operand(op.array), self.indices(op.indices), self.operand(op.value)),
                )
            case nodes.Empty() if (sizes := self._small(shape_of(op.result))) is not None:
                (array,) = super().rewrite(op) or ()
                self._elements[array] = (constant(0, element_of(array)),) * math.prod(sizes)
                return (array,)
            case nodes.Loop() | nodes.Branch() if split := self._split_results(op):
                return self._with_scalars(op, split)
        return super().rewrite(op)

    # Elements

    def _position(self, array: Operand, indices: Shape) -> int | None:
        if array not in self._elements:
            return None
        position = self.builder.facts.simplify(ravel(indices, shape_of(array))).value
        # What is out of bounds stands behind a check that fails.
        return position if position in range(len(self._elements[array])) else None

    def _read(self, array: Operand, indices: Shape) -> Operand:
        position = self._position(array, indices)
        return self.builder.read(array, indices) if position is None else self._elements[array][position]

    def _update(self, array: Operand, indices: Shape, value: Operand) -> Var:
        result, position = self.builder.update(array, indices, value), self._position(array, indices)
        if position is not None:
            old = self._elements[array]
            self._elements[result] = (*old[:position], value, *old[position + 1 :])
        return result

    def _build(self, sizes: Sizes, element: Scalar, elements: Iterable[Operand]) -> Operand:
        array, values = self.builder.empty(element, tuple(map(Index, sizes))), tuple(elements)
        for point, value in zip(_points(sizes), values, strict=True):
            array = self.builder.update(array, point, value)
        self._elements[array] = values
        return array

    # Unrolling

    def _unroll(self, op: Op, sizes: Sizes) -> Sequence[Operand]:
        if isinstance(op, nodes.Loop):
            return self.unroll(op, sizes[0])
        rows = [self.inline(op.regions[0], point) for point in _points(sizes)]
        if isinstance(op, nodes.Scatter):
            return (
                functools.reduce(functools.partial(self._write, op.operator), rows, self.operand(op.array)),
            )
        columns = list(zip(*rows, strict=True))
        if isinstance(op, nodes.Reduce):
            return [
                functools.reduce(functools.partial(self._combine, operator), column)
                for operator, column in zip(op.operators, columns, strict=True)
            ]
        return [self._build(sizes, element_of(column[0]), column) for column in columns]

    def _combine(self, operator: str, total: Operand, value: Operand) -> Operand:
        return self.builder.accumulate(operator, total, value, fused=not self._exact)

    def _write(self, operator: str | None, array: Operand, row: Sequence[Operand]) -> Operand:
        builder, (enabled, value, *place) = self.builder, row
        indices = as_indices(place)

        def new() -> Operand:
            return value if operator is None else self._combine(operator, self._read(array, indices), value)

        if self._position(array, indices) is not None:
            return self._update(array, indices, builder.select(enabled, new(), self._read(array, indices)))
        return builder.branch(enabled, lambda: (self._update(array, indices, new()),), lambda: (array,))[0]

    # Carries and the results of branches

    def _split_results(self, op: nodes.Loop | nodes.Branch) -> dict[int, Sizes]:
        """The results to hold as scalars: small arrays that the op never indexes at run time."""
        small = {
            position: sizes
            for position, var in enumerate(op.results)
            if is_array(var) and not var.sizes and (sizes := self._small(shape_of(var))) is not None
        }
        pool = self._families.pool
        indexed = {
            pool(access.array)
            for access in (accesses((op,)) if small else ())
            if not all(index.variables <= self._constant for index in access.indices)
        }
        return {
            position: sizes for position, sizes in small.items() if pool(op.results[position]) not in indexed
        }

    def _flat(self, values: Sequence[Operand], split: dict[int, Sizes]) -> list[Operand]:
        return [
            part
            for position, value in enumerate(values)
            for part in (
                [self._read(value, point) for point in _points(split[position])]
                if position in split
                else [value]
            )
        ]

    def _nested(
        self, parts: Iterable[Operand], like: Sequence[Var], split: dict[int, Sizes]
    ) -> list[Operand]:
        rest = iter(parts)
        return [
            self._build(split[k], element_of(var), itertools.islice(rest, math.prod(split[k])))
            if k in split
            else next(rest)
            for k, var in enumerate(like)
        ]

    def _with_scalars(self, op: nodes.Loop | nodes.Branch, split: dict[int, Sizes]) -> Sequence[Operand]:
        builder = self.builder
        if isinstance(op, nodes.Branch):
            then, otherwise = (
                functools.partial(lambda arm: self._flat(self.inline(arm), split), arm) for arm in op.regions
            )
            return self._nested(
                builder.branch(self.operand(op.condition), then, otherwise), op.results, split
            )
        (count,), initial = self.indices((op.count,)), self._flat(self.operands(op.initial), split)
        axes = [
            open_axes(carry) for k, carry in enumerate(op.carries) for _ in range(math.prod(split.get(k, ())))
        ]
        with builder.inside(builder.scope((count,))) as scope:
            (index,) = scope.indices
            parts = [
                scope.parameter(fresh(value.type, free)) for value, free in zip(initial, axes, strict=True)
            ]
            proceed, *following = self.inline(op.body, (index, *self._nested(parts, op.carries, split)))
            body = scope.close((proceed, *self._flat(following, split)))
        return self._nested(builder.emit_loop(count, initial, body), op.results, split)
