"""Builds IR, simplifying as it goes: constants fold, proved checks vanish, repeated values are shared.

    total = builder.reduce("add", shape_of(x), lambda i: builder.apply("sin", builder.read(x, (i,))))

Methods with a callback cover most needs. For a region that is built in several steps, make a `scope`,
work `inside` it, `close` it, and pass the region to an `emit_` method.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from volte.errors import Failure, Location
from volte.ir import folding, nodes, notes
from volte.ir.facts import Facts
from volte.ir.index import Index, maximum
from volte.ir.nodes import SEQUENTIAL, Op, Region, Schedule
from volte.ir.table import OPERATIONS, neutral
from volte.ir.types import (
    ArrayType,
    Operand,
    RecordType,
    Shape,
    StackType,
    Type,
    as_indices,
    as_var,
    constant,
    counter,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
    use,
)
from volte.ir.values import BOOL, FALSE, INT64, SIZE_RANGE, TRUE, Scalar, Var, scalar_type

AnyOp = TypeVar("AnyOp", bound=Op)


def _is_trivial(side: Region) -> bool:
    """Whether computing a side of a branch costs less than deciding not to."""
    costs = [OPERATIONS[op.name].cost if isinstance(op, nodes.Apply) else math.inf for op in side.ops]
    return sum(costs) <= 4


def declared_results(callee: nodes.Subroutine, arguments: Sequence[Operand]) -> list[Var]:
    """New variables for the leaves that a call gives, with their sizes in the caller's terms."""
    values: dict[Var, Operand] = {}

    def bind(var: Var, value: Operand) -> None:
        values[var] = value
        values.update(zip(var.sizes, (shape_of(value)[axis] for axis in open_axes(var)), strict=True))

    for parameter, argument in zip(callee.parameters, arguments, strict=True):
        bind(parameter, argument)
    results = []
    for k, var in enumerate(callee.results):
        if k in callee.in_place:
            results.append(Var(arguments[callee.in_place[k]].type))
        elif isinstance(var.type, ArrayType):
            shape = tuple(size.substitute(values) for size in var.type.shape)
            results.append(fresh(ArrayType(var.type.element, shape), open_axes(var)))
        else:
            results.append(Var(var.type, var.interval))
        bind(var, use(results[-1]))
    return results


class Scope:
    """A region under construction."""

    def __init__(self, parent: Scope | None, facts: Facts) -> None:
        self.parent = parent
        self.facts = facts
        self.parameters: list[Var] = []
        self.ops: list[Op] = []
        self.shared: dict[Hashable, Any] = {}

    def parameter(self, var: Var) -> Operand:
        self.parameters.append(var)
        return use(var)

    @property
    def indices(self) -> Shape:
        """The parameters of the body of a parallel op."""
        return tuple(map(Index.of, self.parameters))

    def close(self, results: Sequence[Operand]) -> Region:
        results = [self.facts.simplify(value) if isinstance(value, Index) else value for value in results]
        return Region(tuple(self.parameters), tuple(self.ops), tuple(results))


class Builder:
    def __init__(self, facts: Facts | None = None) -> None:
        self.current = Scope(None, facts.child() if facts else Facts())
        self.location: Location | None = None
        """Given to every op that is emitted."""

    @property
    def facts(self) -> Facts:
        return self.current.facts

    # Regions

    def scope(self, extents: Sequence[Index] = ()) -> Scope:
        """A region within the current one, with an index parameter for each extent."""
        scope = Scope(self.current, self.facts.child())
        for extent in extents:
            index = counter()
            if extent.interval[1] <= index.interval[1]:
                index.interval = (0, max(extent.interval[1] - 1, 0))
            scope.parameter(index)
            scope.facts.assume_below(index, extent)
        return scope

    def arm(self, condition: Operand, truth: bool) -> Scope:
        """A region for one side of a branch."""
        scope = self.scope()
        scope.facts.assume(condition, truth)
        return scope

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.current = self.current, scope
        try:
            yield scope
        finally:
            self.current = outer

    def emit(self, op: AnyOp) -> AnyOp:
        op.location = op.location or self.location
        self.current.ops.append(op)
        if isinstance(op, nodes.Check):
            self.facts.assume(op.condition)
        return op

    def note(self, location: Location | None, text: str) -> None:
        """Tell `explain` something about a line."""
        notes.note(location, text)

    def recall(self, key: Hashable) -> Any:
        """What was remembered under this key in a region that is still open, else None."""
        scope: Scope | None = self.current
        while scope is not None:
            if (found := scope.shared.get(key)) is not None:
                return found
            scope = scope.parent
        return None

    def remember(self, key: Hashable, value: Any) -> None:
        self.current.shared[key] = value

    def tidy(self, indices: Sequence[Index]) -> Shape:
        return tuple(map(self.facts.simplify, indices))

    # Scalars

    def apply(self, name: str, *operands: Operand, type: Scalar | None = None) -> Operand:
        operation = OPERATIONS[name]
        type = type or (BOOL if operation.is_predicate else element_of(operands[-1]))
        operands = tuple(
            self.facts.simplify(value) if isinstance(value, Index) else value for value in operands
        )
        if (folded := folding.fold(self, name, operands, type)) is not None:
            return folded
        key = (name, frozenset(operands) if operation.commutative else operands, type)
        result: Operand | None = self.recall(key)
        if result is None:
            var = Var(type, folding.result_interval(name, operands)) if type is INT64 else Var(type)
            result = use(self.emit(nodes.Apply(name, operands, var)).result)
            self.remember(key, result)
        elif type is BOOL and (truth := self.facts.truth(result)) is not None:
            return TRUE if truth else FALSE
        return result

    def cast(self, value: Operand, type: Scalar) -> Operand:
        return self.apply("cast", value, type=type)

    def select(self, condition: Operand, first: Operand, second: Operand) -> Operand:
        return self.apply("select", condition, first, second)

    def accumulate(self, operator: str, total: Operand, value: Operand, fused: bool) -> Operand:
        """One step of a reduction. With `fused`, adding a product of floats rounds once."""
        factors = folding.applied(value, "multiply")
        if fused and factors and operator == "add" and element_of(value).is_float:
            return self.apply("fma", *factors, total)
        return self.apply(operator, total, value)

    def all(self, conditions: Sequence[Operand]) -> Operand:
        result: Operand = TRUE
        for condition in conditions:
            result = self.apply("bitwise_and", result, condition)
        return result

    def check(self, condition: Operand, failure: Failure, *values: Operand) -> None:
        if not self.facts.truth(condition):
            self.emit(nodes.Check(failure, (condition, *values)))

    # Arrays

    def read(self, array: Operand, indices: Sequence[Index]) -> Operand:
        array, indices = as_var(array), self.tidy(indices)
        element, source = element_of(array), array.definition
        if isinstance(source, nodes.Table) and all(index.value is not None for index in indices):
            position = tuple(index.constant for index in indices)
            # A read that is out of bounds can only stand behind a check that always fails.
            if all(0 <= at < size for at, size in zip(position, source.values.shape, strict=True)):
                return constant(source.values[position], element)
        result: Operand | None = self.recall((array, indices))
        if result is None:
            result = use(self.emit(nodes.Read((array, *indices), (Var(element),))).result)
            self.remember((array, indices), result)
        return result

    def update(self, array: Operand, indices: Sequence[Index], value: Operand) -> Var:
        indices = self.tidy(indices)
        result = self.emit(nodes.Update((array, value, *indices), (Var(array.type),))).result
        self.remember((result, indices), value)
        return result

    def empty(self, element: Scalar, shape: Sequence[Index]) -> Var:
        shape = self.tidy(shape)
        return self.emit(nodes.Empty(shape, (Var(ArrayType(element, shape)),))).result

    def full(self, shape: Sequence[Index], value: Operand) -> Var:
        return self.map(shape, lambda *_: value)

    def table(self, values: np.ndarray[Any, Any]) -> Var:
        type = ArrayType(scalar_type(values.dtype), tuple(map(Index, values.shape)))
        return self.emit(nodes.Table(values, Var(type))).result

    def zeros_like(self, value: Operand) -> Operand:
        """Zero, an array of zeros, or an empty stack."""
        if isinstance(value.type, StackType):
            return self.new_stack(value.type)
        zero = constant(0, element_of(value))
        return self.full(shape_of(value), zero) if is_array(value) else zero

    def parallel_body(self, extents: Sequence[Index], body: Callable[..., Sequence[Operand]]) -> Region:
        with self.inside(self.scope(extents)) as scope:
            return scope.close(body(*scope.indices))

    def map(self, extents: Sequence[Index], body: Callable[..., Operand]) -> Var:
        return self.emit_map(extents, self.parallel_body(extents, lambda *indices: (body(*indices),)))[0]

    def emit_map(self, extents: Sequence[Index], body: Region) -> tuple[Var, ...]:
        extents = self.tidy(extents)
        results = [Var(ArrayType(element_of(value), extents)) for value in body.results]
        return self.emit(nodes.Map(extents, results, body)).results

    def reduce(self, operator: str, extents: Sequence[Index], body: Callable[..., Operand]) -> Operand:
        region = self.parallel_body(extents, lambda *indices: (body(*indices),))
        return self.emit_reduce((operator,), extents, region)[0]

    def emit_reduce(
        self, operators: Sequence[str], extents: Sequence[Index], body: Region
    ) -> tuple[Operand, ...]:
        extents = self.tidy(extents)
        types = [element_of(value) for value in body.results]
        if 0 in extents:
            return tuple(map(neutral, operators, types))
        op = self.emit(nodes.Reduce(operators, extents, [Var(type) for type in types], body))
        return tuple(map(use, op.results))

    def scatter(
        self,
        array: Operand,
        extents: Sequence[Index],
        body: Callable[..., tuple[Sequence[Index], Operand]],
        operator: str | None = None,
        unique: bool = False,
    ) -> Var:
        """`body` gives the place and the value of each write."""

        def write(*point: Index) -> tuple[Operand, ...]:
            indices, value = body(*point)
            return TRUE, value, *indices

        return self.emit_scatter(array, extents, self.parallel_body(extents, write), operator, unique)

    def emit_scatter(
        self,
        array: Operand,
        extents: Sequence[Index],
        body: Region,
        operator: str | None,
        unique: bool = False,
    ) -> Var:
        """Finds out itself that writes are `unique`, where the indices show it."""
        extents, indices = self.tidy(extents), as_indices(body.results[2:])
        computed = body.defined.difference(body.parameters)
        if not unique and all(computed.isdisjoint(index.variables) for index in indices):
            unique = self.facts.injective(
                indices, shape_of(array), list(zip(body.parameters, extents, strict=True))
            )
        return self.emit(nodes.Scatter(operator, unique, (array, *extents), Var(array.type), body)).result

    # Control flow

    def loop(
        self,
        count: Index,
        initial: Sequence[Operand],
        body: Callable[..., Sequence[Operand]],
        schedule: Schedule = SEQUENTIAL,
    ) -> tuple[Operand, ...]:
        """A loop that runs to its end and keeps its shapes: `body(index, *carries)` gives the next carries."""
        return self.stoppable_loop(count, initial, lambda *values: (TRUE, *body(*values)), schedule)

    def stoppable_loop(
        self,
        count: Index,
        initial: Sequence[Operand],
        body: Callable[..., Sequence[Operand]],
        schedule: Schedule = SEQUENTIAL,
    ) -> tuple[Operand, ...]:
        """As `loop`, for a body that first gives whether to proceed."""
        with self.inside(self.scope((count,))) as scope:
            (index,) = scope.indices
            carries = [scope.parameter(fresh(value.type)) for value in initial]
            region = scope.close(body(index, *carries))
        return self.emit_loop(count, initial, region, schedule)

    def emit_loop(
        self, count: Index, initial: Sequence[Operand], body: Region, schedule: Schedule = SEQUENTIAL
    ) -> tuple[Operand, ...]:
        results = [fresh(carry.type, open_axes(carry)) for carry in body.parameters[1:]]
        op = self.emit(nodes.Loop(schedule, (self.facts.simplify(count), *initial), results, body))
        return tuple(map(use, op.results))

    def branch(
        self,
        condition: Operand,
        then: Callable[[], Sequence[Operand]],
        otherwise: Callable[[], Sequence[Operand]],
    ) -> tuple[Operand, ...]:
        if (truth := self.facts.truth(condition)) is not None:
            return tuple(then() if truth else otherwise())
        regions = []
        for side, build in ((True, then), (False, otherwise)):
            with self.inside(self.arm(condition, side)) as scope:
                regions.append(scope.close(build()))
        return self.emit_branch(condition, *regions)

    def emit_branch(self, condition: Operand, then: Region, otherwise: Region) -> tuple[Operand, ...]:
        """An array result is open along the axes on which the two sides may differ."""
        if _is_trivial(then) and _is_trivial(otherwise):
            self.current.ops += then.ops + otherwise.ops
            then, otherwise = Region((), (), then.results), Region((), (), otherwise.results)
        local = then.defined | otherwise.defined
        results: list[Operand] = []
        merged: dict[tuple[Operand, Operand], Var] = {}
        for first, second in zip(then.results, otherwise.results, strict=True):
            outside = local.isdisjoint(first.variables | second.variables)
            if outside and isinstance(first.type, Scalar):
                results.append(self.select(condition, first, second))
            elif outside and first is second:
                results.append(first)
            else:
                if (first, second) not in merged:
                    merged[first, second] = self._merged(first, second, local)
                results.append(use(merged[first, second]))
        if merged or any(op.can_fail for op in then.ops + otherwise.ops):
            sides = (
                Region((), region.ops, tuple(pair[side] for pair in merged))
                for side, region in enumerate((then, otherwise))
            )
            self.emit(nodes.Branch((condition,), list(merged.values()), *sides))
        return tuple(results)

    def _merged(self, first: Operand, second: Operand, local: frozenset[Var]) -> Var:
        if isinstance(first, Index) and isinstance(second, Index):
            return Var(INT64, folding.result_interval("select", (first, second)))
        differing = [
            axis
            for axis, (left, right) in enumerate(zip(shape_of(first), shape_of(second), strict=True))
            if not (local.isdisjoint(left.variables | right.variables) and self.facts.equal(left, right))
        ]
        return fresh(first.type, differing)

    def name(self, index: Index, least: int = 0) -> Index:
        """A variable for a size or a position, raised to `least` if need be. It keeps expressions small."""
        index = self.facts.simplify(maximum(index, least))
        if all(isinstance(atom, Var) for atom in index.atoms()):
            return index
        interval = (max(index.interval[0], least), max(min(index.interval[1], SIZE_RANGE[1]), least))
        return Index.of(self.emit(nodes.Name((index,), (Var(INT64, interval),))).result)

    def threads(self) -> Index:
        return Index.of(self.emit(nodes.Threads((), (Var(INT64, (1, SIZE_RANGE[1])),))).result)

    def call(self, callee: nodes.Subroutine, arguments: Sequence[Operand]) -> tuple[Operand, ...]:
        """The callee's leaves must not be nested."""
        results = declared_results(callee, arguments)
        return tuple(map(use, self.emit(nodes.Call(callee, arguments, results)).results))

    # Stacks and records

    def new_stack(self, type: StackType) -> Var:
        return self.emit(nodes.NewStack((), (Var(type),))).result

    def push(self, stack: Operand, item: Operand) -> Var:
        return self.emit(nodes.Push((stack, item), (Var(stack.type),))).result

    def pop(self, stack: Operand, type: Type) -> tuple[Var, Operand]:
        """The rest of the stack, and its last item, which has this type."""
        shape = type.shape if isinstance(type, ArrayType) else ()
        rest, item = self.emit(nodes.Pop((stack, *shape), (Var(stack.type), Var(type)))).results
        return rest, use(item)

    def pack(self, fields: Sequence[Operand]) -> Var:
        return self.emit(nodes.Pack(fields, (Var(RecordType(len(fields))),))).result
