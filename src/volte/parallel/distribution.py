"""Distributes a batch over the ops of a region: each gets one more axis, in front.

    %x = map %k: read %xs[%i, %k]                   %y = map %i < %n, %j
    %y = map %j                                       reduce add for %k
      reduce add for %k: %w[%j, %k] * %x[%k]            %w[%j, %k] * %xs[%i, %k]

What is the same in all lanes runs once. Neighbouring scalar ops share one map. A loop or a branch that all
lanes go through in step stays outside, and carries whole batches. Ops keep their order, and so do checks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from volte.analysis.accesses import taken_whole
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, fresh, is_array, shape_of, use, variable_of, variables_of
from volte.ir.values import TRUE, Scalar, Var
from volte.optimise.dead_code import remove_dead_code
from volte.parallel.lanes import read_row, repeated
from volte.parallel.variance import Variance, establishes_facts


def can_distribute(region: Region, variance: Variance) -> bool:
    def fits(op: Op) -> bool:
        if op.has_effect or not all(map(variance.has_fixed_shape, op.results)):
            return False
        if _is_scalar(op):
            return True
        if op in variance.in_step:
            is_plain = all(is_array(var) or isinstance(var.type, Scalar) for var in op.results)
            is_closed = not any(var.sizes for var in op.results)
            return is_plain and is_closed and all(can_distribute(inner, variance) for inner in op.regions)
        if isinstance(op, nodes.Scatter):
            return not variance.varies(*op.extents)
        return isinstance(op, nodes.Map | nodes.Update | nodes.Empty)

    return all(fits(op) for op in region.ops if op in variance.ops)


def distribute(builder: Builder, count: Index, region: Region, variance: Variance) -> list[Operand]:
    """The region's results: with a batch axis if they vary, and else as they are."""
    distributor = _Distributor(builder, count, region.parameters[0], variance)
    return distributor.region(region, [variance.varies(result) for result in region.results])


def _is_scalar(op: Op) -> bool:
    return all(isinstance(result.type, Scalar) for result in op.results)


class _Distributor:
    def __init__(self, builder: Builder, count: Index, index: Var, variance: Variance) -> None:
        self.builder, self.count, self.index, self.variance = builder, count, index, variance
        self.shared = Rewriter(builder)
        """Emits what is the same in all lanes."""
        self.batches: dict[Var, Operand] = {}
        """For each variable that varies, the array with its value in each lane."""

    def region(self, region: Region, wants_batch: Sequence[bool]) -> list[Operand]:
        last_uses = {var: position for position, op in enumerate(region.ops) for var in op.uses}
        last_uses |= dict.fromkeys(variables_of(region.results), len(region.ops))
        outer, position = self.builder.location, 0
        for joins, group in itertools.groupby(region.ops, self._joins_neighbours):
            for ops in [tuple(group)] if joins else zip(group):
                position += len(ops)
                self.builder.location = ops[-1].location or outer
                if ops[0] not in self.variance.ops:
                    self.shared.run(ops)
                elif _is_scalar(ops[0]) and (joins or not isinstance(ops[0], nodes.Map)):
                    needed = [var for op in ops for var in op.results if last_uses.get(var, -1) >= position]
                    self._scalars(ops, needed)
                else:
                    self._array_op(ops[0])
        self.builder.location = outer
        return list(map(self._value, region.results, wants_batch))

    def _joins_neighbours(self, op: Op) -> bool:
        """A reduction gets a map of its own, which is the form that products and derivatives look for."""
        return op in self.variance.ops and _is_scalar(op) and not isinstance(op, nodes.Parallel)

    def _value(self, value: Operand, wants_batch: bool = True) -> Operand:
        if not self.variance.varies(value):
            shared = self.shared.operand(value)
            if wants_batch and isinstance(shared, Var) and isinstance(shared.definition, nodes.Empty):
                return self.builder.empty(element_of(shared), (self.count, *shape_of(shared)))
            return repeated(self.builder, self.count, shared) if wants_batch else shared
        if (var := variable_of(value)) and var in self.batches:
            return self.batches[var]
        return self.builder.map((self.count,), lambda index: _Lane(self, index, (), [value]).operand(value))

    def _scalars(self, ops: Sequence[Op], needed: Sequence[Var]) -> None:
        def body(ops: Sequence[Op], results: Sequence[Var]) -> Region:
            code = Region((), tuple(ops), tuple(map(use, results)))
            return self._body((), lambda index: _Lane(self, index, ops).inline(code))

        if any(map(establishes_facts, ops)):
            # Fusion may move a map that has results past ops which rely on its checks.
            self.builder.emit_map((self.count,), body(ops, ()))
            ops = [op for op in ops if not isinstance(op, nodes.Check)]
        self.batches.update(zip(needed, self.builder.emit_map((self.count,), body(ops, needed)), strict=True))

    def _body(self, extents: Sequence[Index], build: Callable[..., Sequence[Operand]]) -> Region:
        return remove_dead_code(self.builder.parallel_body((self.count, *extents), build))

    def _array_op(self, op: Op) -> None:
        builder = self.builder
        match op:
            case nodes.Map():
                results = self._map(op)
            case nodes.Update() | nodes.Scatter():
                results = [self._write(op)]
            case nodes.Loop():
                results = self._loop(op)
            case nodes.Branch():
                wanted = [self.variance.varies(var) for var in op.results]
                then, otherwise = op.regions
                results = builder.branch(
                    self.shared.operand(op.condition),
                    lambda: self.region(then, wanted),
                    lambda: self.region(otherwise, wanted),
                )
            case _:
                shape = self.shared.indices(shape_of(op.result))
                results = [builder.empty(element_of(op.result), (self.count, *shape))]
        self._bind(op.results, results)

    def _bind(self, variables: Sequence[Var], values: Sequence[Operand]) -> None:
        for var, value in zip(variables, values, strict=True):
            if self.variance.varies(var):
                self.batches[var] = value
            else:
                self.shared.bind((var,), (value,))

    def _map(self, op: nodes.Map) -> Sequence[Operand]:
        if self.variance.varies(*op.extents):
            self._scalars((op,), ())  # It only makes checks.
            return ()
        extents = (self.count, *self.shared.indices(op.extents))
        body = self._body(extents[1:], lambda index, *at: _Lane(self, index, (op,)).inline(op.body, at))
        if len(body.ops) == 1 and isinstance(read := body.ops[0], nodes.Read):
            is_copy = read.indices == tuple(map(use, body.parameters)) and body.results == (use(read.result),)
            if is_copy and self.builder.facts.same_shape(shape_of(read.array), extents):
                return (read.array,)
        return self.builder.emit_map(extents, body)

    def _write(self, op: nodes.Update | nodes.Scatter) -> Operand:
        if isinstance(op, nodes.Scatter):
            code, extents, operator, unique = op.body, self.shared.indices(op.extents), op.operator, op.unique
        else:
            code, extents, operator, unique = Region((), (), (TRUE, op.value, *op.indices)), (), None, True

        def write(index: Index, *at: Index) -> Sequence[Operand]:
            enabled, value, *place = _Lane(self, index, code.ops, code.results).inline(code, at)
            return enabled, value, index, *place

        array = self._value(op.array)
        return self.builder.emit_scatter(
            array, (self.count, *extents), self._body(extents, write), operator, unique
        )

    def _loop(self, op: nodes.Loop) -> Sequence[Operand]:
        builder, wanted = self.builder, [self.variance.varies(carry) for carry in op.carries]
        (count,), initial = self.shared.indices((op.count,)), list(map(self._value, op.initial, wanted))
        with builder.inside(builder.scope((count,))) as scope:
            self.shared.bind((op.index,), scope.indices)
            self._bind(op.carries, [scope.parameter(fresh(value.type)) for value in initial])
            body = scope.close(self.region(op.body, [False, *wanted]))
        return builder.emit_loop(count, initial, body)


class _Lane(Rewriter):
    """Emits code for one lane, in the body of a parallel op. It reads what varies from the batches."""

    def __init__(
        self, distributor: _Distributor, index: Index, ops: Sequence[Op], results: Iterable[Operand] = ()
    ) -> None:
        super().__init__(distributor.builder)
        self._index = index
        self._batches: dict[Var, Operand] = {}
        whole = set().union(*map(taken_whole, ops))
        used = variables_of(results).union(*(op.uses for op in ops))
        used = used.union(*(variables_of(shape_of(var)) for var in used))
        for var in sorted(used, key=lambda var: var.order):
            if (batch := distributor.batches.get(var)) is None:
                self.bound[var] = index if var is distributor.index else distributor.shared.operand(use(var))
            elif not is_array(var):
                self.bound[var] = self.builder.read(batch, (index,))
            elif var in whole:
                self.bound[var] = self._row(batch)
            else:
                self._batches[var] = batch

    def _row(self, batch: Operand) -> Operand:
        row = read_row(self.builder, batch, self._index)
        return row if is_array(row) else self.builder.full((), row)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Read) and op.array in self._batches:
            return (self.builder.read(self._batches[op.array], (self._index, *self.indices(op.indices))),)
        return super().rewrite(op)
