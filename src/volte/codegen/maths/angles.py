"""Inverse trigonometric functions: a multiple of pi/4, plus an odd polynomial of at most one half."""

from __future__ import annotations

import math
from collections.abc import Sequence

from volte.codegen.maths.arithmetic import accurate_polynomial, multiply_add, split_constant
from volte.codegen.maths.coefficients import ARCSIN, ARCTAN, PI
from volte.codegen.maths.values import Real


def _angle(eighth_turns: Real, head: Real, square: Real, coefficients: Sequence[float]) -> Real:
    """eighth_turns * pi/4 + head + head * square * P(square)."""
    precision = head.format.fraction_bits + 1
    # Two spare bits make the product with a count of up to four exact.
    high, low = split_constant(PI / 4, precision - 2, precision)
    tail = multiply_add(head * square, accurate_polynomial(square, coefficients), eighth_turns * low)
    return multiply_add(eighth_turns, high, head) + tail


def arcsin(x: Real) -> Real:
    """Beyond one half, arcsin(x) = pi/2 - 2 arcsin(sqrt((1 - x) / 2))."""
    size = abs(x)
    outer = size > 0.5
    gap = multiply_add(size, -0.5, 0.5)
    head = size.where(outer, -2.0 * gap.sqrt())
    eighth_turns = x.like(0.0).where(outer, 2.0)
    return _angle(eighth_turns, head, (x * x).where(outer, gap), ARCSIN[x.format.bits]).with_sign_of(x)


def arccos(x: Real) -> Real:
    """pi/2 - arcsin(x), and beyond one half 2 arcsin(sqrt((1 - |x|) / 2)) or pi less that."""
    outer = abs(x) > 0.5
    gap = multiply_add(abs(x), -0.5, 0.5)
    head = (-x).where(outer, (2.0 * gap.sqrt()).with_sign_of(x))
    eighth_turns = x.like(2.0).where(x > 0.5, 0.0).where(x < -0.5, 4.0)
    return _angle(eighth_turns, head, (x * x).where(outer, gap), ARCSIN[x.format.bits])


def _first_quadrant(y: Real, x: Real) -> tuple[Real, Real]:
    """(n, t) with |t| <= 1/2, such that the point, which is not the origin, has angle n pi/4 + arctan(t)."""
    steep = y > 2.0 * x
    diagonal = 2.0 * y > x
    numerator = y.where(diagonal, y - x).where(steep, -x)
    denominator = x.where(diagonal, y + x).where(steep, y)
    return x.like(0.0).where(diagonal, 1.0).where(steep, 2.0), numerator / denominator


def arctan(x: Real) -> Real:
    eighth_turns, t = _first_quadrant(abs(x), x.like(1.0))
    return _angle(eighth_turns, t, t * t, ARCTAN[x.format.bits]).with_sign_of(x)


def arctan2(y: Real, x: Real) -> Real:
    height, width = abs(y), abs(x)
    both_infinite = height.equals(math.inf) & width.equals(math.inf)
    # Keeps their sum finite. If the smaller loses bits by this, the ratio underflows anyway.
    factor = x.like(1.0).where(height + width > 2.0**x.format.bias, 0.25)
    eighth_turns, t = _first_quadrant(
        (height * factor).where(both_infinite, 1.0),
        (width * factor).where(both_infinite | (height + width).equals(0.0), 1.0),
    )
    leftwards = x.encoding().is_negative()
    eighth_turns, t = eighth_turns.where(leftwards, 4.0 - eighth_turns), t.where(leftwards, -t)
    return _angle(eighth_turns, t, t * t, ARCTAN[x.format.bits]).with_sign_of(y)
