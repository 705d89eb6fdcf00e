"""What each scalar operation of the IR is, as a form.

Floats are real numbers. Beside its form, each has the exact conditions under which it is NaN instead,
because a comparison with NaN is false whatever the form says. An infinity is a number beyond all floats.
Where x is an integer, one step may be as small as a rounding error, so there every rounding is an atom.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from volte.analysis import intervals
from volte.analysis.intervals import EVERYTHING, INFINITY, UNIT, Span
from volte.analysis.slopes import elementary
from volte.analysis.slopes.changes import Stretch
from volte.analysis.slopes.elementary import FUNCTIONS, QUARTER_TURN
from volte.analysis.slopes.forms import ONE, ZERO, Form, choice, node, number, order, product, select, symbol
from volte.ir.values import BOOL, Scalar

HIGHEST_POWER = 64


@dataclass(frozen=True, slots=True)
class Number:
    form: Form
    nan_if: frozenset[Form] = frozenset()
    """It is NaN if any of these is 1."""

    @property
    def is_nan(self) -> Form:
        result = ZERO
        for condition in sorted(self.nan_if, key=lambda form: order(form.leading), reverse=True):
            result = select(condition, ONE, result)
        return result

    @property
    def moves(self) -> bool:
        return self.form.moves or any(condition.moves for condition in self.nan_if)

    def nan_also_if(self, *conditions: Form) -> Number:
        return Number(self.form, self.nan_if | set(conditions) - {ZERO})


def choose(condition: Form, then: Number, otherwise: Number) -> Number:
    common = then.nan_if & otherwise.nan_if
    first, second = (Number(ZERO, side.nan_if - common).is_nan for side in (then, otherwise))
    result = Number(select(condition, then.form, otherwise.form), common)
    return result.nan_also_if(select(condition, first, second))


def limits(type: Scalar) -> Span:
    return EVERYTHING if type.is_float else Span(*type.range)


class Arithmetic:
    def __init__(self, stretch: Stretch) -> None:
        self.stretch = stretch
        self._unknowns: dict[Hashable, Number] = {}
        self._infinities = {
            kind: symbol(Span(2 * most, INFINITY)) for kind, most in elementary.LARGEST.items()
        }

    def constant(self, value: Any, type: Scalar) -> Number:
        if math.isfinite(value):
            return Number(number(value))
        if math.isnan(value):
            return Number(ZERO, frozenset({ONE}))
        return Number(self._infinities[type.dtype.name].scale(1 if value > 0 else -1))

    def unknown(self, type: Scalar, moves: bool, values: Span | None = None, key: Hashable = None) -> Number:
        """Any value of the type. The same `key` gives the same one."""
        if key is None or key not in self._unknowns:
            slope = EVERYTHING if moves else intervals.ZERO
            result = Number(symbol(values or limits(type), not type.is_float, slope))
            may_be_nan = type.is_float and values is None
            self._unknowns[key] = result.nan_also_if(symbol(UNIT, True, slope)) if may_be_nan else result
        return self._unknowns[key]

    def apply(self, name: str, operands: Sequence[Number], source: Scalar, target: Scalar) -> Number:
        """`source` is the type of the last operand. An operation without a rule is a function of its operands."""
        call = Call(self, name, tuple(operands), source, target)
        result = RULES.get(name, Call.unknown)(call)
        simplify = self.stretch.throughout.simplify
        return Number(simplify(result.form)).nan_also_if(*map(simplify, result.nan_if))


@dataclass(frozen=True, slots=True)
class Call:
    arithmetic: Arithmetic
    name: str
    operands: tuple[Number, ...]
    source: Scalar
    type: Scalar

    @property
    def forms(self) -> list[Form]:
        return [operand.form for operand in self.operands]

    @property
    def any_nan(self) -> Form:
        return self.plain(ZERO).is_nan

    def range(self, form: Form) -> Span:
        return self.arithmetic.stretch.throughout.range(form)

    def unknown(self, values: Span | None = None) -> Number:
        moves = any(operand.moves for operand in self.operands)
        return self.arithmetic.unknown(
            self.type, moves, values, (self.name, self.operands, self.type, values)
        )

    def plain(self, form: Form) -> Number:
        """A result that the type holds exactly, and that is NaN if an operand is."""
        return Number(form, frozenset().union(*(operand.nan_if for operand in self.operands)))

    def fitted(self, form: Form) -> Form:
        """Rounded or wrapped to the type."""
        if self.type.is_float:
            return node(self.type.dtype.name, form) if self.arithmetic.stretch.discrete else form
        return _wrapped(form, *self.type.range)

    def result(self, form: Form) -> Number:
        return self.plain(self.fitted(form))


Rule = Callable[[Call], Number]


def _exact(rule: Callable[..., Form]) -> Rule:
    return lambda call: call.plain(rule(*call.forms))


def _fitted(rule: Callable[..., Form]) -> Rule:
    return lambda call: call.result(rule(*call.forms))


# Comparisons and choices


def _less(left: Form, right: Form) -> Form:
    return choice(right - left, ONE, ZERO)


def _by_sign(form: Form, positive: Form, negative: Form, zero: Form) -> Form:
    return choice(form, positive, choice(-form, negative, zero))


def is_zero(form: Form) -> Form:
    return _by_sign(form, ZERO, ZERO, ONE)


def _inside(form: Form, span: Span, then: Form, otherwise: Form) -> Form:
    if span.high < INFINITY:
        then = choice(form - intervals.exact(span.high), otherwise, then)
    return choice(number(span.low) - form, otherwise, then) if span.low > -INFINITY else then


def _comparison(rule: Callable[[Form, Form], Form], with_nan: Form = ZERO) -> Rule:
    return lambda call: Number(select(call.any_nan, with_nan, rule(*call.forms)))


def _overflows(rule: Callable[[Form, Form], Form]) -> Rule:
    return lambda call: Number(_inside(rule(*call.forms), limits(call.source), ZERO, ONE))


def _absolute(form: Form) -> Form:
    return choice(form, form, -form)


def _python_extreme(sign: int) -> Rule:
    def rule(call: Call) -> Number:
        first, second = call.operands
        beats = choice((second.form - first.form).scale(sign), second.form, first.form)
        return Number(select(second.is_nan, first.form, beats), first.nan_if)

    return rule


def _copysign(call: Call) -> Number:
    size, sign = call.operands
    magnitude = _absolute(size.form)
    # The sign of a zero or of a NaN is not followed.
    either = choice(call.unknown(UNIT).form, magnitude, -magnitude)
    return Number(
        select(sign.is_nan, either, _by_sign(sign.form, magnitude, -magnitude, either)), size.nan_if
    )


def _cast(call: Call) -> Number:
    (value,) = call.forms
    if call.type is BOOL:
        return Number(select(call.any_nan, ONE, _by_sign(value, ONE, ONE, ZERO)))
    if call.type.is_float:
        return (
            call.plain(value)
            if call.source.is_float and call.type.bits >= call.source.bits
            else call.result(value)
        )
    if not call.source.is_float:
        return call.plain(value) if limits(call.source).within(limits(call.type)) else call.result(value)
    whole, other, (low, high) = _truncated(value), call.unknown().form, call.type.range
    # Spelled as the check before `int(value)` spells it, so that passing the check decides it.
    inside = choice(number(low) - whole, other, choice(number(high + 1) - whole, whole, other))
    return Number(select(call.any_nan, other, inside))


# Division


def _floor(form: Form) -> Form:
    return node("floor", form)


def _truncated(form: Form) -> Form:
    return choice(form, _floor(form), -_floor(-form))


def _over(left: Form, right: Form) -> Form:
    return product(left, node("reciprocal", right))


def _wrapped(form: Form, low: int, high: int) -> Form:
    count = high - low + 1
    return form - _floor(_over(form - low, number(count))).scale(count)


def floor_quotient(left: Form, right: Form) -> Form:
    """Of integers: 0 for a divisor of 0."""
    return _by_sign(right, _floor(_over(left, right)), _floor(_over(-left, -right)), ZERO)


def _dividing(rule: Callable[[Form], Form]) -> Rule:
    def divide(call: Call) -> Number:
        left, right = call.forms
        return call.result(rule(_over(left, right))).nan_also_if(select(is_zero(right), is_zero(left), ZERO))

    return divide


def _floor_divide(call: Call) -> Number:
    return _dividing(_floor)(call) if call.type.is_float else call.result(floor_quotient(*call.forms))


def _remainder(call: Call) -> Number:
    left, right = call.forms
    if not call.type.is_float:
        rest = left - product(right, floor_quotient(left, right))
        return Number(_by_sign(right, rest, rest, ZERO))
    whole = (_truncated if call.name == "fmod" else _floor)(_over(left, right))
    return call.result(left - product(right, whole)).nan_also_if(is_zero(right))


# Products and powers


def _scale(call: Call) -> Number:
    first, second = call.operands
    result = Number(call.fitted(product(*call.forms)), first.nan_if)
    return result.nan_also_if(select(is_zero(first.form), ZERO, second.is_nan))


def _whole_power(base: Form, exponent: int) -> Form:
    factor = node("group", base)
    return math.prod([factor] * exponent, start=ONE) if exponent != 1 else base


def _exponential(base: Form, exponent: Form) -> Form:
    return node("exp", product(exponent, node("log", base)))


def _power(call: Call) -> Number:
    base, exponent = call.forms
    fixed = exponent.value if not call.operands[1].nan_if else None
    if fixed is not None and (fixed == 0 or (fixed < 0 and not call.type.is_float)):
        return Number(ONE)
    if fixed is not None and -HIGHEST_POWER <= fixed <= HIGHEST_POWER:
        if isinstance(fixed, int):
            return call.result(_whole_power(base if fixed > 0 else node("reciprocal", base), abs(fixed)))
        size = max(fixed, -fixed)
        power = node("sqrt", base) if size == elementary.HALF else node("power", base, number(size))
        return call.result(power if fixed > 0 else node("reciprocal", power)).nan_also_if(_less(base, ZERO))
    power = _exponential(base, exponent)
    if not call.type.is_float:
        return choose(_less(ZERO, base), call.result(choice(exponent, _floor(power), ONE)), call.unknown())
    if not call.operands[0].nan_if and call.range(base).low > 0 and 1 not in call.range(base):
        return call.result(power)
    return choose(select(call.any_nan, ZERO, _less(ZERO, base)), Number(call.fitted(power)), call.unknown())


# Bits


def _bitwise(call: Call) -> Number:
    left, right = call.forms
    ranges = list(map(call.range, call.forms))
    if call.type is BOOL or all(span.within(UNIT) for span in ranges):
        sides = {"bitwise_and": (right, ZERO), "bitwise_or": (ONE, right)}
        return Number(select(left, *sides.get(call.name, (select(right, ZERO, ONE), right))))
    for value, mask in ((left, right.value), (right, left.value)) if call.name == "bitwise_and" else ():
        if isinstance(mask, int) and mask >= 0 and (mask + 1).bit_count() == 1:
            return Number(_wrapped(value, 0, mask))
        # The opposite of such a mask clears the low bits.
        if isinstance(mask, int) and (low := sum(call.type.range) - mask) >= 0 and (low + 1).bit_count() == 1:
            return Number(value - _wrapped(value, 0, low))
    ends = [int(span.clamp(limits(call.type)).high) for span in ranges if span.low >= 0]
    if call.name == "bitwise_and" and ends:
        return call.unknown(Span(0, min(ends)))
    return call.unknown(Span(0, 2 ** max(ends).bit_length() - 1) if len(ends) == 2 else None)


def _invert(call: Call) -> Number:
    (value,) = call.forms
    return Number(select(value, ZERO, ONE) if call.type is BOOL else number(sum(call.type.range)) - value)


def _shift(call: Call) -> Number:
    value, count = call.forms
    counts = Span(0, call.type.bits - 1)
    if isinstance(count.value, int):
        factor = number(2**count.value if count.value in counts else 1)
    else:
        factor = _floor(_exponential(number(2), count))
    if "left" in call.name:
        return Number(_inside(count, counts, call.fitted(product(value, factor)), ZERO))
    if call.name == "shift_right_logical":
        unsigned = _wrapped(value, 0, 2**call.type.bits - 1)
        return Number(_inside(count, counts, call.fitted(_floor(_over(unsigned, factor))), ZERO))
    return Number(_inside(count, counts, _floor(_over(value, factor)), -_less(value, ZERO)))


# Elementary functions


def _elementary(kind: str, before: int = 0, after: Callable[[Form], Form] = lambda form: form) -> Rule:
    """`after(kind(operand + before))`."""

    def rule(call: Call) -> Number:
        operand = call.forms[0] + before
        outside = _inside(operand, FUNCTIONS[kind].domain, ZERO, ONE)
        return call.result(after(node(kind, operand))).nan_also_if(outside)

    return rule


def _arctan2(call: Call) -> Number:
    rise, run = call.forms
    # On the negative axis, the sign of a zero decides.
    axis = call.unknown(Span(-4, 4)).form
    steep = node("arctan", _over(run, rise)), node("arctan", _over(-run, -rise))
    flat = node("arctan", _over(rise, run))
    if run.moves and not rise.moves:
        angle = _by_sign(rise, QUARTER_TURN - steep[0], -QUARTER_TURN - steep[1], choice(run, ZERO, axis))
    else:
        angle = choice(run, flat, _by_sign(rise, QUARTER_TURN - steep[0], -QUARTER_TURN - steep[1], axis))
    return call.result(angle)


RULES: dict[str, Rule] = {
    **{kind: _elementary(kind) for kind in FUNCTIONS},
    "add": _fitted(Form.__add__),
    "subtract": _fitted(Form.__sub__),
    "multiply": _fitted(product),
    "divide": _dividing(lambda quotient: quotient),
    "negative": lambda call: (_exact if call.type.is_float else _fitted)(Form.__neg__)(call),
    "absolute": lambda call: (_exact if call.type.is_float else _fitted)(_absolute)(call),
    "copysign": _copysign,
    "fma": lambda call: call.result(call.fitted(product(*call.forms[:2])) + call.forms[2]),
    "scale": _scale,
    "with_slope_of": lambda call: call.operands[0],
    "minimum": _exact(lambda a, b: choice(a - b, b, a)),
    "maximum": _exact(lambda a, b: choice(a - b, a, b)),
    "smaller": _python_extreme(-1),
    "larger": _python_extreme(1),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _remainder,
    "quotient": _fitted(lambda a, b: _by_sign(b, _truncated(_over(a, b)), _truncated(_over(-a, -b)), ZERO)),
    "power": _power,
    "less": _comparison(_less),
    "less_equal": _comparison(lambda a, b: choice(a - b, ZERO, ONE)),
    "equal": _comparison(lambda a, b: is_zero(a - b)),
    "not_equal": _comparison(lambda a, b: _by_sign(a - b, ONE, ONE, ZERO), with_nan=ONE),
    "add_overflows": _overflows(Form.__add__),
    "subtract_overflows": _overflows(Form.__sub__),
    "multiply_overflows": _overflows(product),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), _bitwise),
    "invert": _invert,
    **dict.fromkeys(("left_shift", "right_shift", "plain_left_shift", "plain_right_shift"), _shift),
    "shift_right_logical": _shift,
    "select": lambda call: choose(call.forms[0], *call.operands[1:]),
    "cast": _cast,
    "reinterpret": lambda call: call.unknown(),
    "floor": _exact(_floor),
    "ceil": _exact(lambda a: -_floor(-a)),
    "rint": _exact(lambda a: node("rint", a)),
    "trunc": _exact(_truncated),
    "arctan2": _arctan2,
    "hypot": _fitted(lambda a, b: node("sqrt", product(a, a) + product(b, b))),
    "exp2": _fitted(lambda a: _exponential(number(2), a)),
    "expm1": _elementary("exp", after=lambda form: form - 1),
    "log2": _elementary("log", after=lambda form: _over(form, node("log", number(2)))),
    "log10": _elementary("log", after=lambda form: _over(form, node("log", number(10)))),
    "log1p": _elementary("log", before=1),
    "arccos": _elementary("arcsin", after=lambda form: QUARTER_TURN - form),
    "erfc": _elementary("erf", after=lambda form: ONE - form),
}
