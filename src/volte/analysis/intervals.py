"""Closed intervals of real numbers, with exact arithmetic.

A finite end is an `int` or a `Fraction`. The only floats are the infinities, which mean "no bound": the
numbers inside are finite, so zero times any span is zero.
"""

from __future__ import annotations

import math
import sys
from fractions import Fraction

Exact = int | Fraction
End = int | Fraction | float
INFINITY = math.inf
LONGEST_END = 256
"""In bits. Longer ends are rounded outward, or repeated products would grow without limit."""


class Impossible(Exception):
    """No number meets all that is known, so the case being looked at cannot occur."""


class Span:
    """Never empty."""

    __slots__ = ("high", "low")

    def __init__(self, low: End, high: End) -> None:
        self.low = low
        self.high = high

    @staticmethod
    def of(low: End, high: End) -> Span:
        """From ends that may be finite floats."""
        return Span(_end(low, -1), _end(high, 1))

    def __repr__(self) -> str:
        return f"[{self.low}, {self.high}]"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and self.low == other.low and self.high == other.high

    def __hash__(self) -> int:
        return hash((self.low, self.high))

    def __contains__(self, value: End) -> bool:
        return self.low <= value <= self.high

    def within(self, other: Span) -> bool:
        return other.low <= self.low and self.high <= other.high

    @property
    def value(self) -> Exact | None:
        """The number, if there is only one."""
        low = self.low
        return low if not isinstance(low, float) and low == self.high else None

    @property
    def magnitude(self) -> End:
        return max(-self.low, self.high)

    @property
    def signs(self) -> Span:
        """Zero, and all numbers of each sign that occurs."""
        return Span(-INFINITY if self.low < 0 else 0, INFINITY if self.high > 0 else 0)

    def __add__(self, other: Span) -> Span:
        return Span(_plus(self.low, other.low), _plus(self.high, other.high))

    def __neg__(self) -> Span:
        return Span(-self.high, -self.low)

    def __sub__(self, other: Span) -> Span:
        return self + -other

    def __mul__(self, other: Span) -> Span:
        if self.low >= 0 and other.low >= 0:
            return Span(_times(self.low, other.low), _times(self.high, other.high))
        ends = [_times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return Span(min(ends), max(ends))

    def scale(self, factor: Exact) -> Span:
        if factor == 1:
            return self
        low, high = _times(self.low, factor), _times(self.high, factor)
        return Span(high, low) if factor < 0 else Span(low, high)

    def __pow__(self, exponent: int) -> Span:
        if exponent == 1:
            return self
        low, high = self.low**exponent, self.high**exponent
        if exponent % 2:
            return Span(low, high)
        return Span(0 if 0 in self else min(low, high), max(low, high))

    def reciprocal(self) -> Span:
        """Of the numbers other than zero."""
        if self.low >= 0 and self.high > 0:
            low, high = (
                0 if isinstance(end, float) else 1 / Fraction(end or 1) for end in (self.high, self.low)
            )
            return Span(low, high if self.low else INFINITY)
        return -(-self).reciprocal() if self.low < 0 and self.high <= 0 else EVERYTHING

    def __or__(self, other: Span) -> Span:
        return Span(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: Span) -> Span:
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:
            raise Impossible
        return Span(low, high)

    def clamp(self, limits: Span) -> Span:
        return Span(min(max(self.low, limits.low), limits.high), max(min(self.high, limits.high), limits.low))

    def integers(self) -> Span:
        """The span of the integers inside."""
        low, high = ceil(self.low), floor(self.high)
        if low > high:
            raise Impossible
        return Span(low, high)

    def shortened(self) -> Span:
        if _is_long(self.low) or _is_long(self.high):
            return Span.of(float_below(self.low), float_above(self.high))
        return self


ZERO, UNIT = Span(0, 0), Span(0, 1)
EVERYTHING, NONNEGATIVE, NONPOSITIVE = Span(-INFINITY, INFINITY), Span(0, INFINITY), Span(-INFINITY, 0)


def point(value: Exact) -> Span:
    return Span(value, value)


def exact(value: End) -> Exact:
    """A finite number, as an `int` if it is whole, since those are much faster."""
    if isinstance(value, int):
        return int(value)
    fraction = Fraction(value) if isinstance(value, float) else value
    return fraction.numerator if fraction.denominator == 1 else fraction


def absolute(end: End) -> End:
    return max(end, -end)


def floor(end: End) -> End:
    return end if isinstance(end, float) else math.floor(end)


def ceil(end: End) -> End:
    return end if isinstance(end, float) else math.ceil(end)


def float_below(end: End) -> float:
    """The greatest float that is not above."""
    try:
        nearest = float(end)
    except OverflowError:
        return sys.float_info.max if end > 0 else -INFINITY
    return math.nextafter(nearest, -INFINITY) if nearest > end else nearest


def float_above(end: End) -> float:
    return 0.0 - float_below(-end)


def _end(value: End, outward: int) -> End:
    if not isinstance(value, float) or math.isfinite(value):
        return exact(value)
    return value if value * outward > 0 else -outward * int(sys.float_info.max)


def _is_long(end: End) -> bool:
    return not isinstance(end, float) and (abs(end.numerator) | end.denominator).bit_length() > LONGEST_END


def _plus(left: End, right: End) -> End:
    if isinstance(left, float):
        return left
    return right if isinstance(right, float) else left + right


def _times(left: End, right: End) -> End:
    if not left or not right:
        return 0
    if isinstance(left, float) or isinstance(right, float):
        return INFINITY if (left > 0) == (right > 0) else -INFINITY
    return left * right
