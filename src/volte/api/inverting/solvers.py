"""The compiled functions of an inverse. Each poses the same question, and asks something else of its plan.

The last four serve `searches.py`. They take arguments of their own first, and see the unknowns as one vector too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volte.api.compiled import Compiled
from volte.api.inverting.problems import Posed, Question
from volte.api.inverting.trees import (
    parameters_of,
)
from volte.autodiff import vjp
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.staging import Tree, flatten, stage
from volte.frontend.values import Container, Value, number
from volte.inversion import dense
from volte.inversion.blocks import total_size
from volte.inversion.choosers import Chooser, Tape
from volte.inversion.comparing import conform
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.inversion.verdict import Reasons, Verdict
from volte.ir.types import Operand, constant, element_of, shape_of
from volte.ir.values import FLOAT64, scalar_type


class Solver(Compiled):
    _leading: tuple[str, ...] = ()

    def __init__(self, function: Callable[..., Any], question: Question) -> None:
        super().__init__(function)
        self._question = question
        # Positions have moved, so the function's static arguments go by name.
        names = dict(enumerate(question.names))
        static = (names.get(item, "") if isinstance(item, int) else item for item in self._static)
        self._static = (
            frozenset(static)
            .intersection(question.taken)
            .union(set(self._static) - {*names, *names.values()})
        )
        vars(self).pop("__wrapped__", None)

    def _parameter_names(self) -> list[str]:
        return [*self._leading, *self._question.taken]

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        keywords, count = dict(keywords), len(self._leading)
        given = keywords.pop("params", None)
        posed = self._question.pose(context, arguments[count:], keywords)
        own = arguments[:count] or [
            given is not None and posed.inversion.given(parameters_of(context, posed.inversion, given))
        ]
        return self._answer(context, posed, *own)

    _answer: Callable[..., Value]


class Attempt(Solver):
    def _answer(self, context: Context, posed: Posed, chooser: Chooser | None) -> Value:
        solution = posed.inversion.solve(posed.targets, chooser)
        return posed.answer(solution.values), number(solution.verdict.ok), number(solution.verdict.loss)


class LogDeterminant(Solver):
    def _answer(self, context: Context, posed: Posed, chooser: Chooser | None) -> Value:
        solution, logarithm = posed.inversion.measure(posed.targets, chooser)
        solution.insist()
        type = scalar_type(
            np.result_type(*(element_of(value).dtype for value in solution.values), np.float32)
        )
        # Adding zero turns the empty sum's -0.0 into 0.0.
        return number((Term(context.builder, logarithm) + 0.0).cast(type).operand)


class Parameters(Solver):
    def _parameter_names(self) -> list[str]:
        return list(self._question.names)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        recorded = self._question.record(context, arguments, keywords)
        return Container(dict, {address: _value(value) for address, value in recorded.items()})


def _value(operand: Operand) -> Value:
    return Tree(None).rebuild(iter([operand]))


def _candidate(context: Context, posed: Posed, values: Sequence[Operand], ok: Operand) -> Value:
    """The answer, whether it is a solution, and the unknowns as a vector if they can be moved smoothly."""
    is_real = values and all(element_of(value).is_float for value in values)
    return (
        posed.answer(values),
        number(ok),
        _value(dense.joined(context.builder, values)) if is_real else None,
    )


class Explore(Solver):
    _leading = ("<tape>",)

    def _answer(self, context: Context, posed: Posed, tape: Value) -> Value:
        """The candidate; the digit to raise next; whether the tape leaves something open, here and anywhere; and
        whether a digit may be a number of steps."""
        inversion = posed.inversion
        solution = inversion.solve(posed.targets, Tape(flatten(context, tape)[0][0]))
        _, pivot, endless = map(number, solution.verdict.extra)
        is_open = inversion.plan.chooses or any(
            s.kind is Kind.SEED and not s.dormant for s in inversion.slots.values()
        )
        counts = any(slot.kind is Kind.STEPS for slot in inversion.slots.values())
        return (
            _candidate(context, posed, solution.values, solution.verdict.ok),
            pivot,
            endless,
            is_open,
            counts,
        )


class Draw(Solver):
    _leading = ("<seed>", "<boldness>")

    def _answer(self, context: Context, posed: Posed, seed: Value, boldness: Value) -> Value:
        solution = posed.inversion.solve(
            posed.targets, posed.inversion.random(*flatten(context, (seed, boldness))[0])
        )
        return _candidate(context, posed, solution.values, solution.verdict.ok), bool(posed.inversion.slots)


def _unknowns(context: Context, posed: Posed, vector: Value) -> list[Operand]:
    models, (operand,) = posed.inversion.unknowns, flatten(context, vector)[0]
    arrays.check_equal(context, shape_of(operand)[0], total_size(models), "the vector has the wrong length")
    return dense.parted(context.builder, operand, models)


class Verify(Solver):
    _leading = ("<guess>", "<vector>")

    def _answer(self, context: Context, posed: Posed, guess: Value, vector: Value) -> Value:
        values = posed.start(guess) if vector is None else _unknowns(context, posed, vector)
        solution = posed.inversion.verify(posed.targets, values)
        return _candidate(context, posed, solution.values, solution.verdict.ok)


class Linearise(Solver):
    _leading = ("<objective>", "<vector>")

    def _answer(self, context: Context, posed: Posed, objective: Value, vector: Value) -> Value:
        """The misses and their Jacobian, the objective and its gradient, and the ends of the domain."""
        builder, inversion = context.builder, posed.inversion
        values = _unknowns(context, posed, vector)
        x = dense.joined(builder, values)
        real = [k for k, target in enumerate(posed.targets) if element_of(target).is_float]

        def misses(parameters: Sequence[Operand]) -> Value:
            image = inversion.image(dense.parted(builder, parameters[0], values))
            got = dense.joined(builder, [image[k] for k in real])
            wanted = conform(
                Verdict(builder, Reasons()),
                dense.joined(builder, [posed.targets[k] for k in real]),
                shape_of(got),
            )
            return _value(
                dense.array(
                    builder,
                    shape_of(got),
                    lambda i: dense.element(builder, got, i) - dense.element(builder, wanted, i),
                )
            )

        def cost(parameters: Sequence[Operand]) -> Value:
            answer = posed.answer(dense.parted(builder, parameters[0], values))
            return context.call(np.float64, 0.0 if objective is None else context.call(objective, answer))

        (value,), pullback = vjp(builder, stage(context, (x,), cost)[0], (x,))
        gradient = pullback((constant(1, FLOAT64),))[0] or builder.zeros_like(x)
        ends = (
            [
                builder.full(shape_of(v), domain[side] if domain else constant(end, FLOAT64))
                for v, domain in zip(values, inversion.domains, strict=True)
            ]
            for side, end in enumerate((-math.inf, math.inf))
        )
        linear = dense.linearised(builder, stage(context, (x,), misses)[0], x)
        return tuple(map(_value, (*linear, value, gradient, *(dense.joined(builder, end) for end in ends))))
