"""Inverse rules for float operations with one unknown operand.

    z = exp x           x = log z, under the guard z > 0
    z = x * x           x = sqrt z or its negative, by a bit, under the guard z >= 0

A guard moves its operand into the domain before the partial operation sees it, so that a failure leaves
no NaN in the solution or in its derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from volte.inversion.equation import Equation, Rule, Rules, cannot_underflow, is_nonzero
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir.types import value_of
from volte.ir.values import INT64

# Products and powers


def quotient(equation: Equation, z: Term, factor: Term, is_safe: bool) -> Term:
    """The x for which `x * factor` is z."""
    zero = factor.equals(0)
    x = z / zero.select(z.like(1), factor)
    if is_safe:
        equation.require(~zero, "a factor is too small to be divided out")
        return x
    equation.require(~zero | equation.is_near(z, z.like(0)), "a product with zero is always zero", z)
    return zero.select(equation.any_value(0, zero, dormant=True), x)


def _divided_out(equation: Equation, z: Term) -> Term:
    if cannot_underflow(equation.forward_b):
        return z / equation.b
    return quotient(equation, z, equation.b, is_nonzero(equation.forward_b))


def _factor(equation: Equation) -> Term:
    return _divided_out(equation, equation.z)


def _fused_factor(equation: Equation) -> Term:
    return _divided_out(equation, equation.z - equation.known[1])


def _numerator(equation: Equation) -> Term:
    equation.require(equation.b.differs(0), "the divisor is zero")
    return equation.z * equation.b


def _divisor(equation: Equation) -> Term:
    z, b = equation.z, equation.b
    zero = z.equals(0)
    equation.require(zero.equals(b.equals(0)), "a quotient is zero exactly when its numerator is", z + b)
    x = b / zero.select(z.like(1), z)
    return x if is_nonzero(equation.forward_b) else zero.select(equation.any_value(1, zero, dormant=True), x)


def _square_root(equation: Equation, z: Term) -> Term:
    return equation.with_either_sign(equation.within(z, 0, None, "a square is never negative").apply("sqrt"))


def _base(equation: Equation) -> Term:
    z, b, exponent = equation.z, equation.b, value_of(equation.forward_b)
    whole = b.apply("floor").equals(b)
    odd = whole & (b * 0.5).apply("floor").differs(b * 0.5)
    magnitude = equation.within(odd.select(abs(z), z), 0, None, "this power is never negative")
    pole = (b < 0) & magnitude.equals(0)
    equation.require(~pole, "a negative power is never zero")
    flat = b.equals(0)
    root = pole.select(z.like(1), magnitude).apply("power", z.like(1) / flat.select(z.like(1), b))
    x = (odd & (z < 0)).select(-root, root)
    if exponent is None or (exponent and exponent % 2 == 0):
        x = (whole & ~odd).select(equation.with_either_sign(root, exponent is None, whole & ~odd), x)
    if not exponent:
        equation.require(~flat | equation.is_near(z, z.like(1)), "the zeroth power is always 1", z - 1)
        x = flat.select(equation.any_value(1, flat, dormant=True), x)
    return x


def _exponent(equation: Equation) -> Term:
    base = equation.strictly_within(equation.b, 0, math.inf, "the base of an unknown power must be positive")
    z = equation.strictly_within(equation.z, 0, math.inf, "a power of a positive base is positive")
    return quotient(
        equation, z.apply("log"), base.apply("log"), value_of(equation.forward_b) not in (None, 1)
    )


def _leg(equation: Equation) -> Term:
    other = abs(equation.b)
    z = equation.within(equation.z, other, None, "`hypot` is never less than an operand")
    return equation.with_either_sign(((z - other) * (z + other)).apply("sqrt"))


# Functions of one operand


def _partner(name: str) -> Rule:
    return lambda equation: equation.z.apply(name)


def _in_range(equation: Equation, low: float, high: float) -> Term:
    if high == math.inf:
        return equation.within(equation.z, low, None, f"`{equation.op.name}` is never less than {low:g}")
    return equation.within(equation.z, low, high, f"`{equation.op.name}` lies from {low:.4g} to {high:.4g}")


def _closed(name: str, low: float, high: float) -> Rule:
    return lambda equation: _in_range(equation, low, high).apply(name)


def _open(name: str, low: float, high: float) -> Rule:
    limits = (
        f"is always above {low:g}" if high == math.inf else f"lies strictly between {low:.4g} and {high:.4g}"
    )

    def rule(equation: Equation) -> Term:
        return equation.strictly_within(equation.z, low, high, f"`{equation.op.name}` {limits}").apply(name)

    return rule


def _square(equation: Equation) -> Term:
    z = _in_range(equation, 0, math.inf)
    return z * z


def periodic(equation: Equation, preimage: Callable[[Term], Term], number: Callable[[Term], Term]) -> Term:
    """`preimage(n)` is the solution on the function's nth monotone piece, and `number(x)` the piece of x."""
    default = equation.number(0, INT64)
    if equation.domain is not None:
        nearest = number(equation.into_domain(preimage(equation.number(0))))
        default = nearest
        for candidate in (nearest - 1, nearest + 1, nearest):
            default = equation.admits(preimage(candidate)).select(candidate, default)
        default = _as_integer(default)
    return preimage(
        equation.slot(Kind.INTEGER, default, lambda x: _as_integer(number(x))).cast(equation.type)
    )


def _as_integer(whole: Term) -> Term:
    return (abs(whole) < 2.0**62).select(whole, 0).cast(INT64)


def _is_odd(whole: Term) -> Term:
    return (whole * 0.5).apply("floor").differs(whole * 0.5)


def _sine(equation: Equation) -> Term:
    angle = _in_range(equation, -1, 1).apply("arcsin")
    return periodic(
        equation,
        lambda n: n * math.pi + _is_odd(n).select(-angle, angle),
        lambda x: (x / math.pi).apply("rint"),
    )


def _cosine(equation: Equation) -> Term:
    angle = _in_range(equation, -1, 1).apply("arccos")
    return periodic(
        equation,
        lambda n: _is_odd(n).select((n + 1) * math.pi - angle, n * math.pi + angle),
        lambda x: (x / math.pi).apply("floor"),
    )


def _tangent(equation: Equation) -> Term:
    angle = equation.z.apply("arctan")
    return periodic(equation, lambda n: n * math.pi + angle, lambda x: (x / math.pi).apply("rint"))


def _side(equation: Equation) -> Term:
    """Either operand of `arctan2`."""
    sine, cosine = equation.z.apply("sin"), equation.z.apply("cos")
    wanted, other = (sine, cosine) if equation.positions == (0,) else (cosine, sine)
    on_axis = equation.b.equals(0)
    radius = equation.b / other.equals(0).select(other.like(1), other)
    if not is_nonzero(equation.forward_b):
        radius = on_axis.select(
            equation.slot(Kind.GAP, other.like(1), abs, dormant=True, live=on_axis), radius
        )
    return equation.confirmed(radius * wanted)


# Flat pieces and jumps


def _extreme(direction: int) -> Rule:
    def rule(equation: Equation) -> Term:
        b = equation.b
        low, high = (b, None) if direction > 0 else (None, b)
        side = "less" if direction > 0 else "more"
        z = equation.within(equation.z, low, high, f"the result is never {side} than the other operand")
        tied = equation.is_near(z, b)
        gap = equation.slot(Kind.GAP, abs(equation.into_domain(z) - z), lambda x: abs(z - x), live=tied)
        gap = equation.within(tied.select(gap, 0), 0, None, "a parameter for a distance is negative")
        return z - gap * direction

    return rule


def _whole(equation: Equation) -> Term:
    z = equation.z.apply("rint")
    equation.require(equation.is_near(equation.z, z), "the result is always a whole number", equation.z - z)
    return z


def with_offset(equation: Equation, principal: Term, z: Term) -> Term:
    """A point of the flat piece around `principal`."""
    zero, one = principal.like(0), principal.like(1)
    ends = {"floor": (zero, one), "ceil": (-one, zero), "rint": (one * -0.5, one * 0.5)}
    span = ends.get(
        equation.op.name, (zero, equation.b if equation.known else one.apply("copysign", principal))
    )
    default = equation.into_domain(principal) - principal
    offset = equation.slot(Kind.OFFSET, default, lambda x: x - principal, span=span)
    return equation.confirmed(principal + offset, z)


def _unrounded(equation: Equation) -> Term:
    z = _whole(equation)
    return with_offset(equation, z, z)


def _dividend(equation: Equation) -> Term:
    z, b = _whole(equation), equation.b
    # The rounded product can fall just short of its piece.
    return with_offset(equation, ((z * b) // b).equals(z).select(z * b, (z + 0.5) * b), z)


def _unwrapped(equation: Equation) -> Term:
    z, b = equation.z, equation.b
    x = periodic(equation, lambda n: z + n * b, lambda x: ((x - z) / b).apply("rint"))
    equation.confirmed(z)
    if equation.op.name == "fmod":
        equation.require(x * z >= 0, "`fmod` has the sign of its first operand")
    # Rounding must not carry x over a jump; its other errors grow with x, and are forgiven.
    equation.require(
        abs(x.apply(equation.op.name, b) - z) < abs(b) * 0.5, "the preimage is not representable"
    )
    return x


def _sign_source(equation: Equation) -> Term:
    size = abs(equation.slot(Kind.GAP, equation.number(1), abs))
    return equation.confirmed(size.apply("copysign", equation.z))


def _absolute(equation: Equation) -> Term:
    return equation.with_either_sign(_in_range(equation, 0, math.inf))


FLOAT_RULES: Rules = {
    **{(name, (side,)): _factor for name in ("multiply", "scale") for side in (0, 1)},
    ("with_slope_of", (0,)): lambda equation: equation.z,
    ("add", (0, 1)): lambda equation: equation.z * 0.5,
    ("multiply", (0, 1)): lambda equation: _square_root(equation, equation.z),
    ("fma", (0,)): _fused_factor,
    ("fma", (1,)): _fused_factor,
    ("fma", (2,)): lambda equation: (-equation.b).apply("fma", equation.known[1], equation.z),
    ("fma", (0, 1)): lambda equation: _square_root(equation, equation.z - equation.b),
    ("divide", (0,)): _numerator,
    ("divide", (1,)): _divisor,
    ("power", (0,)): _base,
    ("power", (1,)): _exponent,
    **{("hypot", (side,)): _leg for side in (0, 1)},
    **{("arctan2", (side,)): _side for side in (0, 1)},
    **{(name, (side,)): _extreme(1) for name in ("maximum", "larger") for side in (0, 1)},
    **{(name, (side,)): _extreme(-1) for name in ("minimum", "smaller") for side in (0, 1)},
    ("copysign", (0,)): lambda equation: equation.confirmed(equation.with_either_sign(abs(equation.z))),
    ("copysign", (1,)): _sign_source,
    ("floor_divide", (0,)): _dividend,
    ("remainder", (0,)): _unwrapped,
    ("fmod", (0,)): _unwrapped,
    **{(name, (0,)): _unrounded for name in ("floor", "ceil", "rint", "trunc")},
    ("absolute", (0,)): _absolute,
    ("sqrt", (0,)): _square,
    ("cbrt", (0,)): lambda equation: equation.z * equation.z * equation.z,
    ("exp", (0,)): _open("log", 0, math.inf),
    ("exp2", (0,)): _open("log2", 0, math.inf),
    ("expm1", (0,)): _open("log1p", -1, math.inf),
    ("log", (0,)): _partner("exp"),
    ("log2", (0,)): _partner("exp2"),
    ("log10", (0,)): lambda equation: equation.number(10).apply("power", equation.z),
    ("log1p", (0,)): _partner("expm1"),
    ("sin", (0,)): _sine,
    ("cos", (0,)): _cosine,
    ("tan", (0,)): _tangent,
    ("arcsin", (0,)): _closed("sin", -math.pi / 2, math.pi / 2),
    ("arccos", (0,)): _closed("cos", 0, math.pi),
    ("arctan", (0,)): _open("tan", -math.pi / 2, math.pi / 2),
    ("sinh", (0,)): _partner("arcsinh"),
    ("cosh", (0,)): lambda equation: equation.with_either_sign(_closed("arccosh", 1, math.inf)(equation)),
    ("tanh", (0,)): _open("arctanh", -1, 1),
    ("arcsinh", (0,)): _partner("sinh"),
    ("arccosh", (0,)): _closed("cosh", 0, math.inf),
    ("arctanh", (0,)): _partner("tanh"),
}
