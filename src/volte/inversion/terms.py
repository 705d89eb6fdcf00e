"""Scalars with Python's operators, so that rules read as formulas.

    (z - 1.0).apply("log") / 2          %a = subtract %z, 1.0;  %b = log %a;  multiply %b, 0.5

A Python number takes the type of the term beside it. `==` keeps its Python meaning: use `equals`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.ir.builder import Builder
from volte.ir.folding import applied
from volte.ir.index import Index
from volte.ir.types import Operand, constant, element_of, fresh
from volte.ir.values import BOOL, Scalar


@dataclass(frozen=True, slots=True)
class Term:
    builder: Builder
    operand: Operand

    @property
    def type(self) -> Scalar:
        return element_of(self.operand)

    def like(self, value: Term | float, type: Scalar | None = None) -> Term:
        """A number as a term of this one's type."""
        return value if isinstance(value, Term) else Term(self.builder, constant(value, type or self.type))

    def apply(self, name: str, *others: Term | float) -> Term:
        operands = (self.like(other).operand for other in others)
        return Term(self.builder, self.builder.apply(name, self.operand, *operands))

    def cast(self, type: Scalar) -> Term:
        return Term(self.builder, self.builder.cast(self.operand, type))

    def select(self, first: Term, second: Term | float) -> Term:
        return self.apply("select", first, first.like(second))

    def equals(self, other: Term | float) -> Term:
        return self.apply("equal", other)

    def differs(self, other: Term | float) -> Term:
        return self.apply("not_equal", other)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __floordiv__(self, other: Term | float) -> Term:
        return self.apply("floor_divide", other)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __abs__(self) -> Term:
        return self.apply("absolute")

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("less", other)

    def __le__(self, other: Term | float) -> Term:
        return self.apply("less_equal", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.like(other) < self

    def __ge__(self, other: Term | float) -> Term:
        return self.like(other) <= self

    def __and__(self, other: Term | int) -> Term:
        return self.apply("bitwise_and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply("bitwise_or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply("bitwise_xor", other)

    def __invert__(self) -> Term:
        return self.apply("invert")

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the program runs")


def clamp(value: Term, low: Term, high: Term) -> Term:
    """NaN goes to `low`. Selects, unlike `maximum`, leave the whole derivative with a value on the edge."""
    if value.type is BOOL:
        return (value | low) & high
    raised = (value >= low).select(value, low)
    return (raised <= high).select(raised, high)


def comparison(condition: Operand, truth: bool = True) -> tuple[Operand, Operand, bool] | None:
    """`(low, high, closed)`, if the condition having this truth says `low < high` or, if closed, `low <= high`."""
    if inverted := applied(condition, "invert"):
        return comparison(inverted[0], not truth)
    for name in ("less", "less_equal"):
        if operands := applied(condition, name):
            left, right = operands if truth else reversed(operands)
            return left, right, truth == (name == "less_equal")
    return None


def repeat(most: int, initial: Sequence[Term], step: Callable[..., Sequence[Term]]) -> list[Term]:
    """A loop in which `step(number, *carries)` gives whether to go on, and the next carries."""
    builder = initial[0].builder
    with builder.inside(builder.scope((Index(most),))) as scope:
        (number,) = scope.indices
        carries = [Term(builder, scope.parameter(fresh(term.operand.type))) for term in initial]
        body = scope.close([term.operand for term in step(Term(builder, number), *carries)])
    return [
        Term(builder, value)
        for value in builder.emit_loop(Index(most), [term.operand for term in initial], body)
    ]
