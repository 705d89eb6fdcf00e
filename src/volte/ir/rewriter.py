"""Rebuilds IR through a builder, so that everything is simplified again in its new surroundings.

A pass subclasses `Rewriter` and overrides `rewrite` for the ops that it cares about. Variables that were
never bound stand for themselves, so a region can be inlined wherever its free variables are in scope.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import (
    ArrayType,
    Operand,
    Shape,
    Type,
    as_indices,
    element_of,
    fresh,
    open_axes,
    shape_of,
    use,
)
from volte.ir.values import FALSE, Var


class Rewriter:
    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.bound: dict[Var, Operand] = {}

    def operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Index):
            return operand.substitute(self.bound)
        return self.bound.get(operand, operand) if isinstance(operand, Var) else operand

    def operands(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(map(self.operand, operands))

    def indices(self, indices: Iterable[Index]) -> Shape:
        return tuple(index.substitute(self.bound) for index in indices)

    def type(self, type: Type) -> Type:
        return ArrayType(type.element, self.indices(type.shape)) if isinstance(type, ArrayType) else type

    def bind(self, variables: Sequence[Var], values: Sequence[Operand]) -> None:
        for var, value in zip(variables, values, strict=True):
            self.bound[var] = value
            for size, axis in zip(var.sizes, open_axes(var), strict=True):
                self.bound[size] = shape_of(value)[axis]

    def renew(self, var: Var) -> Var:
        """A new variable like this one, and bound to it."""
        new = fresh(self.type(var.type), open_axes(var))
        new.interval = var.interval
        self.bind((var,), (use(new),))
        return new

    def function(self, function: Function) -> Function:
        scope = self.builder.current
        arguments = [scope.parameter(self.renew(parameter)) for parameter in function.body.parameters]
        return Function(function.name, scope.close(self.inline(function.body, arguments)))

    def inline(self, region: Region, arguments: Sequence[Operand] = ()) -> tuple[Operand, ...]:
        """Emit the region's ops where the builder stands, and give its results."""
        self.bind(region.parameters, arguments)
        self.run(region.ops)
        return self.operands(region.results)

    def unroll(self, loop: nodes.Loop, count: int) -> tuple[Operand, ...]:
        """Emit so many iterations one after the other, and give the last carries. The loop must not exit early."""
        carries = self.operands(loop.initial)
        for index in range(count):
            carries = self.inline(loop.body, (Index(index), *carries))[1:]
        return carries

    def run(self, ops: Iterable[Op]) -> None:
        outer = self.builder.location
        for op in ops:
            self.builder.location = op.location or outer
            if (results := self.rewrite(op)) is not None:
                self.bind(op.results, results)
        self.builder.location = outer

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        """Emit what replaces the op, and give the new results; or None, if nothing will ask for them."""
        builder = self.builder
        match op:
            case nodes.Apply():
                return (builder.apply(op.name, *self.operands(op.operands), type=element_of(op.result)),)
            case nodes.Read():
                return (builder.read(self.operand(op.array), self.indices(op.indices)),)
            case nodes.Update():
                return (
                    builder.update(self.operand(op.array), self.indices(op.indices), self.operand(op.value)),
                )
            case nodes.Check():
                builder.check(self.operand(op.condition), op.failure, *self.operands(op.operands[1:]))
                return ()
            case nodes.Parallel():
                return self._parallel(op)
            case nodes.Loop():
                return self._loop(op)
            case nodes.Branch():
                return self._branch(op)
            case nodes.Empty():
                return (builder.empty(element_of(op.result), self.indices(as_indices(op.operands))),)
            case nodes.Pop():
                return builder.pop(self.operand(op.operands[0]), self.type(op.results[1].type))
        operands = self.operands(op.operands)
        return tuple(map(use, builder.emit(op.replace(operands, list(map(self.renew, op.results)))).results))

    def _parallel(self, op: nodes.Parallel) -> Sequence[Operand]:
        builder = self.builder
        extents = builder.tidy(self.indices(op.extents))
        if isinstance(op, nodes.Scatter) and 0 in extents:
            return (self.operand(op.array),)

        def element(*indices: Index) -> Sequence[Operand]:
            return self.inline(
                op.body, [ZERO if size == 1 else i for i, size in zip(indices, extents, strict=True)]
            )

        return self.emit_like(op, extents, element)

    def emit_like(
        self, op: nodes.Parallel, extents: Shape, element: Callable[..., Sequence[Operand]]
    ) -> Sequence[Operand]:
        """An op of the same kind, with these extents and with `element(*indices)` for its body."""
        builder = self.builder
        body = builder.parallel_body(extents, element)
        if isinstance(op, nodes.Reduce):
            return builder.emit_reduce(op.operators, extents, body)
        if isinstance(op, nodes.Scatter):
            return (builder.emit_scatter(self.operand(op.array), extents, body, op.operator, op.unique),)
        return builder.emit_map(extents, body)

    def _loop(self, op: nodes.Loop) -> Sequence[Operand]:
        builder = self.builder
        count = builder.facts.simplify(op.count.substitute(self.bound))
        results = list(self.operands(op.initial))
        if builder.facts.nonnegative(-count):
            return results
        if count == 1:
            return self.inline(op.body, (ZERO, *results))[1:]
        changing = [
            k for k, carry in enumerate(op.carries) if op.following[k] not in (use(carry), op.initial[k])
        ]
        with builder.inside(builder.scope((count,))) as scope:
            arguments = list(results)
            for k in changing:
                arguments[k] = scope.parameter(fresh(results[k].type, open_axes(op.carries[k])))
            proceed, *following = self.inline(op.body, (Index.of(scope.parameters[0]), *arguments))
            body = scope.close((proceed, *(following[k] for k in changing)))
        finals = builder.emit_loop(count, [results[k] for k in changing], body, op.schedule.keeping(changing))
        for k, final in zip(changing, finals, strict=True):
            results[k] = final
        return results

    def _branch(self, op: nodes.Branch) -> Sequence[Operand]:
        builder = self.builder
        condition = self.operand(op.condition)
        for side, region in enumerate(op.regions):
            first = region.ops[0] if region.ops else None
            if isinstance(first, nodes.Check) and first.condition == FALSE:
                # `if bad: raise` becomes a plain check, whose facts hold for all that follows.
                builder.location = first.location
                passed = condition if side else builder.apply("invert", condition)
                builder.check(passed, first.failure, *self.operands(first.operands[1:]))
                return self.inline(op.regions[1 - side])
        then, otherwise = op.regions
        return builder.branch(condition, lambda: self.inline(then), lambda: self.inline(otherwise))
