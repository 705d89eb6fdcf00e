"""The guards at the edge of an inverse: on the target's type and shape, on the domain, and on the replay."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from volte.inversion.domains import Domain
from volte.inversion.equation import TOLERANCE, slack
from volte.inversion.terms import Term, clamp
from volte.inversion.totality import Cautious
from volte.inversion.verdict import Verdict
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.types import Operand, Shape, constant, element_of, is_array, shape_of
from volte.ir.values import FLOAT64, Scalar

ROUNDINGS = 64
"""Where elements mix, any of them may be off by this many units in the last place of the largest."""


@dataclass(frozen=True, slots=True)
class Options:
    check: bool = True
    rtol: float | None = None
    atol: float | None = None
    monotone: bool = False

    def __post_init__(self) -> None:
        if not all(limit is None or limit >= 0 for limit in (self.rtol, self.atol)):
            raise ValueError("`rtol` and `atol` must not be negative")


def for_each(verdict: Verdict, values: Sequence[Operand], guard: Callable[..., None]) -> None:
    """Apply `guard(verdict, *elements)` to scalars, or to all elements of arrays of one shape."""
    builder, shape = verdict.builder, shape_of(values[0])
    if not is_array(values[0]):
        guard(verdict, *(Term(builder, value) for value in values))
        return

    def element(*point: Index) -> Sequence[Operand]:
        inner = verdict.plain()
        guard(inner, *(Term(builder, builder.read(value, point)) for value in values))
        return inner.values

    verdict.include_all(shape, builder.parallel_body(shape, element))


def _each(builder: Builder, value: Operand, function: Callable[[Term], Term]) -> Operand:
    if not is_array(value):
        return function(Term(builder, value)).operand
    return builder.map(shape_of(value), lambda *at: function(Term(builder, builder.read(value, at))).operand)


def convert(verdict: Verdict, target: Operand, type: Scalar) -> Operand:
    """The target in the type that the region gives. If no integer of that type equals it, the guard fails."""
    if element_of(target) is type:
        return target

    def guard(verdict: Verdict, y: Term) -> None:
        kept = y.cast(type)
        holds = kept.cast(y.type).equals(y) & (kept.cast(FLOAT64) < 0).equals(y.cast(FLOAT64) < 0)
        verdict.require(holds, f"the function's result is of type {type.dtype}, which cannot hold the target")

    if not type.is_float:
        for_each(verdict, [target], guard)
    return _each(verdict.builder, target, lambda y: y.cast(type))


def conform(verdict: Verdict, target: Operand, shape: Shape) -> Operand:
    """The target in the shape that the region gives. If it has another, the guard fails."""
    builder = verdict.builder
    if builder.facts.same_shape(shape_of(target), shape):
        return target
    equal = [builder.apply("equal", *sizes) for sizes in zip(shape_of(target), shape, strict=True)]
    verdict.require(
        Term(builder, builder.all(equal)), "the function's result has another shape than the target"
    )
    reader = Cautious(builder, wary=True)
    return builder.map(shape, lambda *point: reader.load(target, point))


def confine(verdict: Verdict, value: Operand, domain: Domain) -> Operand:
    builder = verdict.builder
    low, high = (Term(builder, limit) for limit in domain)

    def guard(verdict: Verdict, x: Term) -> None:
        inside = clamp(x, low, high)
        holds, distance = x.equals(inside), None
        if x.type.is_float:
            holds, distance = holds | (abs(x - inside) <= slack(inside)), x - inside
        verdict.require(holds, "the preimage lies outside `domain`", distance)

    for_each(verdict, [value], guard)
    return _each(builder, value, lambda x: clamp(x, low, high))


def compare(
    verdict: Verdict,
    result: Operand,
    target: Operand,
    options: Options,
    largest: Term,
    reason: str = "the candidate does not reproduce the target",
) -> None:
    type = element_of(result)

    def guard(verdict: Verdict, got: Term, wanted: Term) -> None:
        holds, distance = got.equals(wanted), None
        if type.is_float:
            rtol, atol = (TOLERANCE[type.bits] if v is None else v for v in (options.rtol, options.atol))
            distance, floor = got - wanted, largest.cast(type) * (ROUNDINGS * float(np.finfo(type.dtype).eps))
            limit = abs(wanted) * rtol + (floor + atol if options.atol is None else atol)
            # An infinite target would make the tolerance infinite too.
            holds = holds | ((abs(distance) <= limit) & (abs(wanted) < math.inf))
        verdict.require(holds, reason, distance)

    for_each(verdict, [result, target], guard)


def largest_of(builder: Builder, values: Sequence[Operand]) -> Term:
    """The greatest size of a finite float among them, or 0."""
    largest = Term(builder, constant(0, FLOAT64))
    for value in (value for value in values if element_of(value).is_float):

        def size(*at: Index) -> Operand:
            x = abs(Term(builder, builder.read(value, at) if is_array(value) else value)).cast(FLOAT64)
            return (x < math.inf).select(x, 0).operand

        found = builder.reduce("maximum", shape_of(value), size) if shape_of(value) else size()
        largest = largest.apply("maximum", Term(builder, found))
    return largest.apply("with_slope_of", 0)
