"""Forward mode: beside each active value, its tangent.

    %y = map %i: sin (read %x[%i])          %y = map %i: sin (read %x[%i])
                                            %dy = map %i: scale (read %dx[%i]), (cos (read %x[%i]))

Loops and branches carry tangents as further values. A parallel op gets a twin that replays its body, since
ops with one result fuse best; what the twin does not need is dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from volte.autodiff import calls
from volte.autodiff.custom import CustomRule
from volte.autodiff.nests import matrix_factors, needs_order
from volte.autodiff.partials import PARTIALS, share, times_partial, wins
from volte.autodiff.prepare import prepare
from volte.autodiff.replay import Replay
from volte.autodiff.settings import PLAIN, Settings
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import SEQUENTIAL, Op, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, constant, element_of, fresh, open_axes
from volte.ir.values import INT64, Var


def jvp(
    builder: Builder,
    region: Region,
    primals: Sequence[Operand],
    tangents: Sequence[Operand | None],
    outputs: Sequence[int] | None = None,
    settings: Settings = PLAIN,
) -> tuple[tuple[Operand, ...], tuple[Operand | None, ...]]:
    """Emit the region and its derivative along `tangents`. Gives its results, and their tangents.

    `outputs` are the positions of the results whose tangents are wanted; by default, all.
    """
    outputs = range(len(region.results)) if outputs is None else outputs
    inputs = [k for k, tangent in enumerate(tangents) if tangent is not None]
    region, active = prepare(region, builder.facts, inputs, outputs, settings, needs_order)
    forward = _Forward(Rewriter(builder), active, settings)
    forward.tangents.update(zip(region.parameters, tangents, strict=True))
    return forward.inline(region, primals), tuple(map(forward.tangents.get, region.results))


class _Forward(Rewriter):
    def __init__(self, primal: Rewriter, active: frozenset[Var], settings: Settings) -> None:
        """`primal` emits the ops of the original program."""
        super().__init__(primal.builder)
        self.bound = primal.bound
        self.tangents: dict[Operand, Operand | None] = {}
        self._primal = primal
        self._active = active
        self._settings = settings

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if self._active.isdisjoint(op.results):
            return self._primal.rewrite(op)
        if isinstance(op, nodes.Loop):
            return self._paired_loop(op)
        if isinstance(op, nodes.Branch):
            return self._paired_branch(op)
        if isinstance(op, nodes.Call):
            return self._paired_call(op)
        if isinstance(op, nodes.Foreign):
            raise calls.refusal(op)
        results = self._primal.rewrite(op)
        assert results is not None
        self.tangents.update(zip(op.results, self._derivative(op, results), strict=True))
        return results

    def _tangent(self, operand: Operand) -> Operand:
        """With zeros spelled out."""
        return self.tangents.get(operand) or self.builder.zeros_like(self.operand(operand))

    def _derivative(self, op: Op, results: Sequence[Operand]) -> Sequence[Operand | None]:
        builder = self.builder
        match op:
            case nodes.Apply():
                return (self._apply(op, results[0]),)
            case nodes.Read():
                return (builder.read(self._tangent(op.array), self.indices(op.indices)),)
            case nodes.Update():
                array, value = self._tangent(op.array), self._tangent(op.value)
                return (builder.update(array, self.indices(op.indices), value),)
            case nodes.Scatter():
                return (self._scatter(op),)
            case nodes.Map() | nodes.Reduce():
                return [
                    self._twin(op, k, result) if op.results[k] in self._active else None
                    for k, result in enumerate(results)
                ]
            case nodes.NewStack():
                return (builder.zeros_like(results[0]),)
            case nodes.Push():
                return (builder.push(*map(self._tangent, op.operands)),)
            case nodes.Pop():
                return builder.pop(self._tangent(op.operands[0]), results[1].type)
            case CustomRule():
                op.require_complete(self._active)
                seeds = list(map(self._tangent, op.inputs))
                return op.derivative(builder, True, self.operands(op.residuals), seeds, results)
        raise NotImplementedError(f"{type(op).__name__} has no forward rule")

    def _apply(self, op: nodes.Apply, result: Operand) -> Operand:
        operands = self.operands(op.operands)
        terms = [
            times_partial(self.builder, op.name, k, tangent, result, operands)
            for k, tangent in enumerate(map(self.tangents.get, op.operands))
            if tangent is not None and PARTIALS[op.name][k]
        ]
        total = functools.reduce(functools.partial(self.builder.apply, "add"), terms)
        if op.name in ("exp", "exp2"):
            # These are flat at minus infinity, where a tangent is often infinite too: think of `exp(-inf / t)`.
            zero = constant(0, element_of(result))
            total = self.builder.select(self.builder.apply("equal", result, zero), zero, total)
        return self.builder.cast(total, element_of(result))

    def _replayed(self, op: nodes.Parallel, point: Sequence[Index]) -> tuple[Operand, ...]:
        """The body once more, this time with tangents."""
        outer, self._primal = self._primal, Replay(self.builder)
        self._primal.bound = self.bound
        results = self.inline(op.body, point)
        self._primal = outer
        return results

    def _twin(self, op: nodes.Map | nodes.Reduce, position: int, result: Operand) -> Operand:
        builder, extents = self.builder, self.indices(op.extents)

        def tangent(*point: Index) -> Operand:
            self._replayed(op, point)
            return self._tangent(op.body.results[position])

        def winner(*point: Index) -> Sequence[Operand]:
            slope = tangent(*point)
            won = wins(builder, self.operand(op.body.results[position]), result)
            return builder.select(won, slope, constant(0, element_of(slope))), builder.cast(won, INT64)

        if isinstance(op, nodes.Map):
            return builder.map(extents, tangent)
        if op.operators[position] == "add":
            is_in_map = isinstance(self._primal, Replay)
            factors = matrix_factors(op.body.ops, op.body.results[position]) if is_in_map else None
            return self._product_rule(op, factors) if factors else builder.reduce("add", extents, tangent)
        total, winners = builder.emit_reduce(("add", "add"), extents, builder.parallel_body(extents, winner))
        return share(builder, total, winners)

    def _product_rule(self, op: nodes.Reduce, factors: Sequence[Operand]) -> Operand:
        builder = self.builder

        def term(*point: Index) -> Operand:
            self._replayed(op, point)
            products = [
                builder.apply("multiply", tangent, self.operand(other))
                for factor, other in (factors, factors[::-1])
                if (tangent := self.tangents.get(factor))
            ]
            return functools.reduce(functools.partial(builder.apply, "add"), products)

        return builder.reduce("add", self.indices(op.extents), term)

    def _scatter(self, op: nodes.Scatter) -> Operand:
        array, extents = self._tangent(op.array), self.indices(op.extents)
        if op.operator == "add" and op.value not in self._active:
            return array

        def write(*point: Index) -> Sequence[Operand]:
            enabled, _, *indices = self._replayed(op, point)
            return enabled, self._tangent(op.value), *indices

        body = self.builder.parallel_body(extents, write)
        return self.builder.emit_scatter(array, extents, body, op.operator, op.unique)

    def _paired_loop(self, op: nodes.Loop) -> Sequence[Operand]:
        builder, count = self.builder, op.count.substitute(self.bound)
        moving = [k for k, carry in enumerate(op.carries) if carry in self._active]
        initial = [*self.operands(op.initial), *(self._tangent(op.initial[k]) for k in moving)]
        models = [*op.carries, *(op.carries[k] for k in moving)]
        with builder.inside(builder.scope((count,))) as scope:
            (index,) = scope.indices
            carries = [
                scope.parameter(fresh(value.type, open_axes(model)))
                for value, model in zip(initial, models, strict=True)
            ]
            primals = self._split(op.carries, moving, carries)
            results = self.inline(op.body, (index, *primals))
            body = scope.close((*results, *(self._tangent(op.following[k]) for k in moving)))
        operators, schedule = op.schedule.reductions, SEQUENTIAL
        # The tangent of a product or an extreme looks at the running value.
        if operators is not None and all(operators[k] in (None, "add") for k in moving):
            schedule = Schedule(operators + tuple(operators[k] for k in moving))
        return self._split(op.results, moving, builder.emit_loop(count, initial, body, schedule))

    def _paired_branch(self, op: nodes.Branch) -> Sequence[Operand]:
        moving = [k for k, result in enumerate(op.results) if result in self._active]

        def side(arm: Region) -> Sequence[Operand]:
            return (*self.inline(arm), *(self._tangent(arm.results[k]) for k in moving))

        then, otherwise = op.regions
        values = self.builder.branch(self.operand(op.condition), lambda: side(then), lambda: side(otherwise))
        return self._split(op.results, moving, values)

    def _paired_call(self, op: nodes.Call) -> Sequence[Operand]:
        inputs, moving = calls.active_leaves(op, self._active)
        callee = calls.with_tangents(op.callee, inputs, moving, self._settings, jvp)
        arguments = (*self.operands(op.operands), *(self._tangent(op.operands[k]) for k in inputs))
        return self._split(op.results, moving, self.builder.call(callee, arguments))

    def _split(
        self, variables: Sequence[Var], moving: Sequence[int], values: Sequence[Operand]
    ) -> Sequence[Operand]:
        """Of values followed by the tangents of those that move, note the tangents and give the values."""
        self.tangents.update(zip((variables[k] for k in moving), values[len(variables) :], strict=True))
        return values[: len(variables)]
