"""The partial derivatives of the scalar operations, for both modes.

A rule multiplies a seed by one partial derivative. The seed is an operand's tangent in forward mode and
the result's adjoint in reverse mode; a product of scalars is its own transpose, so one rule serves both.

    %y = sqrt %a        scale %seed, (divide 0.5, %y)

Two invariants hold at every order:
- A zero seed gives zero, whatever the partial is. Hence `scale`, and not `multiply`.
- An operand that was not selected gets zero, whatever the seed is. Hence `select`, and not a weight of 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.ir.builder import Builder
from volte.ir.types import Operand, constant, element_of, value_of


@dataclass(frozen=True, slots=True)
class Term:
    """A scalar with arithmetic, so that rules read as formulas."""

    builder: Builder
    operand: Operand

    def like(self, value: Term | float) -> Term:
        if isinstance(value, Term):
            return value
        return Term(self.builder, constant(value, element_of(self.operand)))

    def apply(self, name: str, *others: Term | float) -> Term:
        operands = (self.like(other).operand for other in others)
        return Term(self.builder, self.builder.apply(name, self.operand, *operands))

    def choose(self, first: Term | float, second: Term) -> Term:
        return self.apply("select", second.like(first), second)

    def equals(self, other: Term | float) -> Term:
        return self.apply("equal", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("less", other)

    def __or__(self, other: Term) -> Term:
        return self.apply("bitwise_or", other)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self


Rule = Callable[..., Term]
"""Takes the seed, the result and the operands."""


def _scale(seed: Term, partial: Term | float) -> Term:
    return seed.apply("scale", partial)


def _zero_wins(seed: Term, factor: Term) -> Term:
    """A product that is zero if either factor is. Where both are finite it has the product's derivative."""
    if (known := value_of(factor.operand)) is not None:
        return _scale(seed, factor) if known else factor
    finite = seed.apply("absolute") < math.inf
    return _scale(finite.choose(seed, factor.equals(0).choose(0, seed)), factor)


def _is_nan(value: Term) -> Term:
    return value.apply("not_equal", value)


def _contest(second_wins: Callable[[Term, Term], Term]) -> tuple[Rule, Rule]:
    """The rules of a minimum or a maximum. A tie is shared evenly."""

    def first(seed: Term, y: Term, a: Term, b: Term) -> Term:
        return a.equals(b).choose(seed * 0.5, second_wins(a, b).choose(0, seed))

    def second(seed: Term, y: Term, a: Term, b: Term) -> Term:
        return a.equals(b).choose(seed * 0.5, second_wins(a, b).choose(seed, seed.like(0)))

    return first, second


def _absolute(seed: Term, y: Term, a: Term) -> Term:
    return a.equals(0).choose(0, (a < 0).choose(-seed, seed))


def _copysign(seed: Term, y: Term, a: Term, b: Term) -> Term:
    return a.equals(0).choose(0, y.equals(a).choose(seed, -seed))


def _power_base(seed: Term, y: Term, base: Term, exponent: Term) -> Term:
    lowered = base * base if value_of(exponent.operand) == 3 else base.apply("power", exponent - 1)
    return _scale(_zero_wins(seed, exponent), lowered)


def _logarithm(base: float) -> tuple[Rule]:
    def rule(seed: Term, y: Term, a: Term) -> Term:
        # The reciprocal of a subnormal overflows, and yet `p * log(p)` has a finite slope there.
        boost = (a < 2.0**-126).choose(2.0**64, a.like(1))
        return _scale(seed * boost, (1 / math.log(base)) / (a * boost))

    return (rule,)


def _leg(seed: Term, length: Term, leg: Term) -> Term:
    """Like `abs`, `hypot` has slope 0 at the origin."""
    return _scale(seed, leg / length.equals(0).choose(1, length))


def _over_squared_length(value: Term, a: Term, b: Term) -> Term:
    length = a.apply("hypot", b)  # The sum of the squares could overflow.
    return value / length / length


def _bell(a: Term) -> Term:
    return (-(a * a)).apply("exp") * (2 / math.sqrt(math.pi))


def _one_minus_square(a: Term) -> Term:
    return (1 - a) * (a + 1)  # Accurate near 1, where `1 - a * a` cancels.


def _same(seed: Term, *_: Term) -> Term:
    return seed


def _negated(seed: Term, *_: Term) -> Term:
    return -seed


def _times_first(seed: Term, y: Term, a: Term, *_: Term) -> Term:
    return _scale(seed, a)


def _times_second(seed: Term, y: Term, a: Term, b: Term, *_: Term) -> Term:
    return _scale(seed, b)


def _slope(partial: Callable[[Term, Term], Term]) -> tuple[Rule]:
    """The rule of a function of one operand, from its slope in terms of the result and the operand."""
    return (lambda seed, y, a: _scale(seed, partial(y, a)),)


PARTIALS: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "negative": (_negated,),
    "cast": (_same,),
    "with_slope_of": (None, _same),
    "multiply": (_times_second, _times_first),
    "fma": (_times_second, _times_first, _same),
    "scale": (_times_second, lambda seed, y, a, b: _zero_wins(seed, a)),
    "divide": (
        lambda seed, y, a, b: _scale(seed, 1 / b),
        lambda seed, y, a, b: -_scale(_scale(seed, 1 / b), y),
    ),
    "power": (_power_base, lambda seed, y, a, b: _scale(seed, _scale(y, a.apply("log")))),
    "remainder": (_same, lambda seed, y, a, b: -_scale(seed, a.apply("floor_divide", b))),
    "fmod": (_same, lambda seed, y, a, b: _scale(seed, ((y - a) / b).apply("rint"))),
    "absolute": (_absolute,),
    "copysign": (_copysign, None),
    "minimum": _contest(lambda a, b: (b < a) | _is_nan(b)),
    "maximum": _contest(lambda a, b: (a < b) | _is_nan(b)),
    "smaller": _contest(lambda a, b: b < a),
    "larger": _contest(lambda a, b: a < b),
    "select": (
        None,
        lambda seed, y, condition, a, b: condition.choose(seed, seed.like(0)),
        lambda seed, y, condition, a, b: condition.choose(0, seed),
    ),
    "hypot": (lambda seed, y, a, b: _leg(seed, y, a), lambda seed, y, a, b: _leg(seed, y, b)),
    "arctan2": (
        lambda seed, y, a, b: _scale(seed, _over_squared_length(b, a, b)),
        lambda seed, y, a, b: _scale(seed, _over_squared_length(-a, a, b)),
    ),
    "sqrt": _slope(lambda y, a: 0.5 / y),
    "cbrt": _slope(lambda y, a: (1 / 3) / (y * y)),
    "exp": _slope(lambda y, a: y),
    "exp2": _slope(lambda y, a: y * math.log(2)),
    "expm1": _slope(lambda y, a: a.apply("exp")),  # `y + 1` would cancel for a negative operand.
    "log": _logarithm(math.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": _slope(lambda y, a: 1 / (a + 1)),
    "sin": _slope(lambda y, a: a.apply("cos")),
    "cos": _slope(lambda y, a: -a.apply("sin")),
    "tan": _slope(lambda y, a: y * y + 1),
    "arcsin": _slope(lambda y, a: 1 / _one_minus_square(a).apply("sqrt")),
    "arccos": _slope(lambda y, a: -1 / _one_minus_square(a).apply("sqrt")),
    "arctan": _slope(lambda y, a: 1 / (a * a + 1)),
    "sinh": _slope(lambda y, a: a.apply("cosh")),
    "cosh": _slope(lambda y, a: a.apply("sinh")),
    "tanh": _slope(lambda y, a: _one_minus_square(y)),
    "arcsinh": _slope(lambda y, a: 1 / a.apply("hypot", 1)),
    "arccosh": _slope(lambda y, a: 1 / ((a - 1).apply("sqrt") * (a + 1).apply("sqrt"))),
    "arctanh": _slope(lambda y, a: 1 / _one_minus_square(a)),
    "erf": _slope(lambda y, a: _bell(a)),
    "erfc": _slope(lambda y, a: -_bell(a)),
    "floor_divide": (None, None),
    **dict.fromkeys(("floor", "ceil", "rint", "trunc", "reinterpret"), (None,)),
}
"""For every operation that gives a float, one rule per operand; None where the derivative is always zero."""


def times_partial(
    builder: Builder, name: str, position: int, seed: Operand, result: Operand, operands: Sequence[Operand]
) -> Operand:
    """The seed times the derivative by the operand at `position`. It has the seed's type, even for a cast."""
    rule = PARTIALS[name][position]
    assert rule is not None
    return rule(*(Term(builder, value) for value in (seed, result, *operands))).operand


def wins(builder: Builder, value: Operand, extreme: Operand) -> Operand:
    """Whether this value is one of those that a minimum or a maximum returned."""
    term = Term(builder, value)
    return (term.equals(Term(builder, extreme)) | _is_nan(term)).operand


def share(builder: Builder, seed: Operand, winners: Operand) -> Operand:
    """The part of the seed that falls to each of so many tied winners. An empty reduction has none."""
    count = Term(builder, winners).apply("maximum", 1).operand
    return builder.apply("divide", seed, builder.cast(count, element_of(seed)))
