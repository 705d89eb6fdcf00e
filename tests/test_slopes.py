"""`slope_bounds` and `monotonicity` on functions whose answers are known."""

import math

import numpy as np
import pytest
from support import traced

import volte as vt
from volte.analysis.intervals import Span
from volte.analysis.slopes import Question, region_slope, strict_direction
from volte.analysis.slopes.operations import RULES
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.table import OPERATIONS
from volte.ir.values import FLOAT64, Var

inf = math.inf
CONSTANT, INCREASING, DECREASING, UNKNOWN = vt.Monotonicity
SQUARES = np.arange(10) ** 2


def cases(table):
    return [pytest.param(*row, id=f"line{row[0].__code__.co_firstlineno}") for row in table]


def clamp(value, low, high):
    return min(max(value, low), high)


def triangle(x, y):
    total = 0
    for i in range(x):
        total += i
    return total


def repeated(x, y):
    total = y
    for _ in range(100):
        total += 2 * x
    return total


def checked(x, y):
    if y < 0:
        raise ValueError("negative")
    return x * y


def collatz(x, y):
    steps = 0
    while x > 1:
        x, steps = x // 2 if x % 2 == 0 else 3 * x + 1, steps + 1
    return steps


INTEGERS = [
    (lambda x, y: 7, None, (0, 0)),
    (lambda x, y: 3 * x - y, None, (3, 3)),
    (lambda x, y: x - x // 2, None, (0, 1)),
    (lambda x, y: (x * 8) // -4, None, (-2, -2)),
    (lambda x, y: x % 4, None, (-3, 1)),
    (lambda x, y: x - x % 4, None, (0, 4)),
    (lambda x, y: x % 8, (8, 14), (1, 1)),
    (lambda x, y: x * x, (0, 9), (1, 19)),
    (lambda x, y: x * x, (3, 3), (7, 7)),
    (lambda x, y: x * (x - 1) // 2, (0, 9), (0, 9)),
    (lambda x, y: abs(x), None, (-1, 1)),
    (lambda x, y: abs(x) + x, None, (0, 2)),
    (lambda x, y: abs(x - y) - x, None, (-2, 0)),
    (lambda x, y: clamp(x - 1, 0, y - 1), None, (0, 1)),
    (lambda x, y: x if x > y else y, None, (0, 1)),
    (lambda x, y: x if x > y else y - 3, None, (0, 4)),
    (lambda x, y: x - 1 if x > 2 else x, None, (0, 1)),
    (lambda x, y: x - 2 if x > 2 else x, None, (-1, 1)),
    (lambda x, y: (1 if x > -x else 0) - x, None, (-1, 0)),
    (lambda x, y: x + 1 if x % 2 else x, None, (0, 2)),
    (lambda x, y: 0 if x < 0 else 2 * x if x < 10 else x + 10, None, (0, 2)),
    (lambda x, y: (x > 0) - (x < 0), None, (0, 1)),
    (lambda x, y: x > 3 and x >= y, None, (0, 1)),
    (lambda x, y: not (x > 3 or x > y), None, (-1, 0)),
    (lambda x, y: x == y, None, (-1, 1)),
    (lambda x, y: x * clamp(y, 1, 5), None, (1, 5)),
    (lambda x, y: x * (y % 3), None, (0, 2)),
    (lambda x, y: x // (abs(y) + 1), None, (0, 1)),
    (lambda x, y: x // y if y > 0 else x, None, (0, 1)),
    (lambda x, y: 100 // x, (1, 50), (-50, 0)),
    (lambda x, y: (x >> 2) + (x << 1), None, (2, 3)),
    (lambda x, y: x & -4, None, (0, 4)),
    (lambda x, y: ~x, None, (-1, -1)),
    (lambda x, y: x > 2.5, None, (0, 1)),
    (lambda x, y: int(x * 0.5), (0, 100), (0, 1)),
    (lambda x, y: SQUARES[x], (0, 8), (1, 17)),
    (lambda x, y: np.int64(x) + np.int64(1), (0, 9), (1, 1)),
    (repeated, None, (200, 200)),
]


@pytest.mark.parametrize(("f", "domain", "bounds"), cases(INTEGERS))
def test_integer_bounds(f, domain, bounds):
    assert vt.slope_bounds(f, 0, 0, domain=domain) == bounds
    low, high = domain or (-30, 30)
    steps = {int(f(x + 1, y)) - int(f(x, y)) for x in range(low, high + 1) for y in range(-5, 9)}
    assert (min(steps), max(steps)) == bounds


DIRECTIONS = [
    (lambda x, y: x**3, None, INCREASING),
    (lambda x, y: x**3 + y**5, None, INCREASING),
    (lambda x, y: x * abs(x), None, INCREASING),
    (lambda x, y: x * y * y, None, INCREASING),
    (lambda x, y: x * abs(y) + x * y, None, INCREASING),
    (lambda x, y: x * x if x > 2 else x, None, INCREASING),
    (lambda x, y: max(x, 0) * max(y, 0), None, INCREASING),
    (lambda x, y: x * y if y < 0 else -x, None, DECREASING),
    (lambda x, y: x - x % y if y > 0 else 0, None, INCREASING),
    (lambda x, y: 2**x, (0, 20), INCREASING),
    (lambda x, y: 1 << x, (0, 20), INCREASING),
    (lambda x, y: x / 3, None, INCREASING),
    (lambda x, y: math.floor(math.sqrt(x)), None, INCREASING),
    (lambda x, y: x * y, None, UNKNOWN),
    (lambda x, y: x // y, None, UNKNOWN),
    (lambda x, y: np.int64(x) + np.int64(y), None, UNKNOWN),
    (lambda x, y: x ^ 1, None, UNKNOWN),
    (lambda x, y: y ^ 1, None, CONSTANT),
    (triangle, None, INCREASING),
    (checked, None, INCREASING),
    (collatz, None, UNKNOWN),
    (lambda x, y: collatz(y, 0) - x, None, DECREASING),
]


@pytest.mark.parametrize(("f", "domain", "direction"), cases(DIRECTIONS))
def test_integer_directions(f, domain, direction):
    assert vt.monotonicity(f, 1, 1, domain=domain) is direction


def smoothstep(x, y):
    t = clamp(x, 0.0, 1.0)
    return t * t * (3 - 2 * t)


def smootherstep(x, y):
    if x <= 0:
        return 0.0
    if x >= 1:
        return 1.0
    return x**3 * (x * (6 * x - 15) + 10)


def huber(x, y):
    return 0.5 * x * x if abs(x) <= 1.5 else 1.5 * (abs(x) - 0.75)


REALS = [
    (lambda x, y: x + y, None, (1, 1)),
    (lambda x, y: x * x, (0, 9), (0, 18)),
    (lambda x, y: x * x, (2, 2), (4, 4)),
    (lambda x, y: x * x, None, (-inf, inf)),
    (lambda x, y: x**3, None, (0, inf)),
    (lambda x, y: (x - y) ** 3, None, (0, inf)),
    (lambda x, y: x**3 - 3 * x**2 + 3 * x, None, (0, inf)),
    (lambda x, y: x * (1 - x), (0, 0.5), (0, 1)),
    (lambda x, y: x - 0.3 * np.sin(x), None, (0.7, 1.3)),
    (lambda x, y: x + math.sin(x), None, (0, 2)),
    (lambda x, y: np.sin(x), (-1.5, 1.5), (math.cos(1.5), 1)),
    (lambda x, y: np.sin(x) * np.cos(x), (0, 0.7), (math.cos(1.4), 1)),
    (lambda x, y: np.exp(x) + x, None, (1, inf)),
    (lambda x, y: math.exp(x) - x, (0, inf), (0, inf)),
    (lambda x, y: x * np.exp(x), (0, 1), (1, 2 * math.e)),
    (lambda x, y: x * np.exp(-x), (0, 1), (0, 1)),
    (lambda x, y: np.tanh(x), None, (0, 1)),
    (lambda x, y: x - np.tanh(x), None, (0, 1)),
    (lambda x, y: np.arctan(x), None, (0, 1)),
    (lambda x, y: math.erf(x), None, (0, 2 / math.sqrt(math.pi))),
    (lambda x, y: np.sqrt(x), (1, 4), (0.25, 0.5)),
    (lambda x, y: np.sqrt(x), (0, 4), (0.25, inf)),
    (lambda x, y: math.sqrt(x), None, (0, inf)),
    (lambda x, y: math.log(x), None, (0, inf)),
    (lambda x, y: np.log(x), (0, 2), (0.5, inf)),
    (lambda x, y: np.log(x) / x, (1, 2), ((1 - math.log(2)) / 4, 1)),
    (lambda x, y: x**0.5, (1, 4), (0.25, 0.5)),
    (lambda x, y: x**2.2, (0, 1), (0, 2.2)),
    (lambda x, y: 2.0**x, (0, 1), (math.log(2), 2 * math.log(2))),
    (lambda x, y: 1 / x, (1, 2), (-1, -0.25)),
    (lambda x, y: np.log1p(np.exp(x)), None, (0, 1)),
    (lambda x, y: math.log(1 + math.exp(x)), None, (0, 1)),
    (lambda x, y: np.logaddexp(0, x), None, (0, 1)),
    (lambda x, y: max(x, 0) + np.log1p(np.exp(-abs(x))), None, (0, 1)),
    (lambda x, y: 1 / (1 + np.exp(-x)), None, (0, 0.25)),
    (lambda x, y: np.exp(x) / (1 + np.exp(x)), None, (0, 0.25)),
    (lambda x, y: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1), None, (0, 1)),
    (lambda x, y: x / (1 + abs(x)), None, (0, 1)),
    (lambda x, y: x / np.sqrt(1 + x * x), None, (0, 1)),
    (lambda x, y: x / (1 + x * x), None, (-0.125, 1)),
    (lambda x, y: x / y if y > 0 else x, None, (0, inf)),
    (lambda x, y: x / y if y < 0 else -x, None, (-inf, 0)),
    (lambda x, y: x * y if y > 0 else -x * y, None, (0, inf)),
    (lambda x, y: abs(x), None, (-1, 1)),
    (lambda x, y: x * abs(x), None, (0, inf)),
    (lambda x, y: np.clip(x, 0, np.inf), None, (0, 1)),
    (lambda x, y: clamp(2 * x, y, y + 1), None, (0, 2)),
    (lambda x, y: x if x > y else y, None, (0, 1)),
    (lambda x, y: x * (x > 0), None, (0, 1)),
    (lambda x, y: np.where(x > 0, x, 0.1 * x), None, (0.1, 1)),
    (lambda x, y: x if x > 0 else np.exp(x) - 1, None, (0, 1)),
    (lambda x, y: np.exp(x) if x < 1 else math.e * x, None, (0, math.e)),
    (lambda x, y: 0.1 * x if x < 3 else 0.3, None, (0, 0.1)),
    (lambda x, y: np.sign(x) * np.maximum(abs(x) - 1, 0), None, (0, 1)),
    (lambda x, y: math.copysign(x * x, x), None, (0, inf)),
    (lambda x, y: np.sqrt(x) if x > 0 else 0.0, None, (0, inf)),
    (lambda x, y: np.arctan2(x, 1.0), None, (0, 1)),
    (lambda x, y: np.hypot(x, 1.0), (0, 1), (0, 0.5**0.5)),
    (smoothstep, None, (0, 1.5)),
    (smootherstep, None, (0, 1.875)),
    (huber, None, (-1.5, 1.5)),
    # Jumps.
    (lambda x, y: x > y, None, (0, inf)),
    (lambda x, y: np.sign(x), None, (0, inf)),
    (lambda x, y: np.floor(x) + x, None, (1, inf)),
    (lambda x, y: int(x), None, (0, inf)),
    (lambda x, y: x % 1, None, (-inf, 1)),
    (lambda x, y: x % 1, (0.1, 0.9), (1, 1)),
    (lambda x, y: x if x < 0 else x - 1e-30, None, (-inf, 1)),
    (lambda x, y: 1.0 if x >= 0 else 0.0, (0, 9), (0, 0)),
    (lambda x, y: 1.0 if x > 0 else 0.0, (0, 9), (0, inf)),
    (lambda x, y: 1 / x, None, (-inf, inf)),
    (lambda x, y: np.tan(x), (0, 2), (-inf, inf)),
    # NaN.
    (lambda x, y: np.sqrt(x), None, (-inf, inf)),
    (lambda x, y: x + np.log(y), None, (1, 1)),
    (lambda x, y: x if y < 0 or y >= 0 else -x, None, (-1, 1)),
    (lambda x, y: x if np.sqrt(y) >= 0 else -x, None, (-1, 1)),
    (lambda x, y: -x if math.isinf(y) else x, None, (-1, 1)),
    (lambda x, y: np.sqrt(x) < 1, None, (-inf, inf)),
]


@pytest.mark.parametrize(("f", "domain", "truth"), cases(REALS))
def test_real_bounds_are_tight(f, domain, truth):
    low, high = vt.slope_bounds(f, 1.0, 1.0, domain=domain)
    assert low <= truth[0] + 1e-15 and high >= truth[1] - 1e-15
    assert (low, high) == pytest.approx(truth, abs=0.02)
    assert (low >= 0, high <= 0) == (truth[0] >= 0, truth[1] <= 0)


def test_a_sum_of_exponentials_is_never_zero():
    assert vt.monotonicity(lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x)), 0.0) is INCREASING


def test_narrow_types_wrap():
    f = lambda x: x + np.uint8(200)
    assert vt.slope_bounds(f, np.uint8(0)) == (-255, 1)
    assert vt.slope_bounds(f, np.uint8(0), domain=(0, 54)) == (1, 1)
    assert vt.slope_bounds(f, np.uint8(0), domain=(0, 55)) == (-255, 1)
    assert vt.slope_bounds(lambda x: np.int32(x) * 3, np.int8(0)) == (3, 3)
    assert vt.slope_bounds(lambda x: 5 if x else 2, False) == (3, 3)


def test_steps_of_an_integer_include_rounding():
    low, high = vt.slope_bounds(lambda x: x * 0.1, 0, domain=(0, 1000))
    assert (
        0.0999 < low <= min(np.diff(np.arange(1002) * 0.1))
        and max(np.diff(np.arange(1002) * 0.1)) <= high < 0.1001
    )


def test_other_arguments_may_move():
    assert vt.slope_bounds(lambda x, y: x + y, 0, 0, slopes={1: (0, 2)}) == (1, 3)
    assert vt.slope_bounds(lambda x, y: y - x, 0.0, 0.0, slopes={1: (1, inf)}) == (0, inf)
    assert vt.slope_bounds(lambda x, y: x < y, 0, 0, slopes={1: (1, 1)}) == (0, 0)
    assert vt.slope_bounds(lambda x, y: max(x, y), 0, 0, slopes={1: (-1, 3)}) == (-1, 3)
    assert vt.slope_bounds(lambda x, y: x - 2 * y, 0, 0, argnum=1) == (-2, -2)
    assert vt.slope_bounds(lambda x, y: x - 2 * y, 0, 0, argnum=-1, slopes={0: (2, 2)}) == (0, 0)


def test_arguments_give_only_types():
    assert vt.monotonicity(lambda x, n: x * (2 - n), 1, 1) is UNKNOWN
    assert vt.monotonicity(vt.jit(lambda x, n: x * n, static="n"), 1, 1) is UNKNOWN
    assert vt.monotonicity(lambda x, n: x * n, 1, 10**30) is UNKNOWN
    assert vt.monotonicity(lambda x, a: x * (3 - len(a)), 1.0, np.ones(2)) is UNKNOWN
    assert vt.monotonicity(lambda x, flag: (x, -x)[flag], 1.0, False) is UNKNOWN
    assert vt.monotonicity(lambda x, k: x * np.ones((2, 3)).sum(axis=k)[0] - 2.5 * x, 1.0, 1) is UNKNOWN


def test_captured_values_are_read_at_each_call():
    settings = {"gain": 3, "offsets": (1, 2)}
    f = lambda x: settings["gain"] * x + settings["offsets"][1] * x
    assert vt.slope_bounds(f, 0) == (5, 5)
    settings["gain"] = -4
    assert vt.slope_bounds(f, 0) == (-2, -2)


def test_arrays():
    a = np.ones(3)

    def weighted(x, a):
        total = 0.0
        for i in range(len(a)):
            total += abs(a[i]) * x
        return total

    def written(x, a):
        b = a.copy()
        b[0] = x
        b[1:] += 2 * x
        return b[0] + b[1]

    assert vt.monotonicity(weighted, 0.0, a) is INCREASING
    assert vt.monotonicity(written, 0.0, a) is INCREASING
    assert vt.monotonicity(lambda x, a: np.sum(np.exp(a - x)), 0.0, a) is DECREASING
    assert vt.monotonicity(lambda x, a: np.sum(a < x), 0.0, a) is INCREASING
    assert vt.monotonicity(lambda x, a: np.sum(a * x), 0.0, a) is UNKNOWN
    assert vt.slope_bounds(lambda x, a: np.max(a + x), 0.0, a) in ((0, 1), (1, 1))
    assert vt.monotonicity(lambda x, a: a[x], 0, a) is UNKNOWN
    assert vt.monotonicity(lambda x, a: np.sum(a[:x] > 0), 0, a, domain=(0, 99)) is INCREASING
    assert vt.slope_bounds(lambda x, a: x + a[0], 0, np.arange(3), domain=(0, 9))[1] == 1


def test_long_programs_stay_small():
    def f(x):
        for k in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10) * 10:
            x = max(np.tanh(x) + x, 0.5 * x - k)
        return x

    assert vt.monotonicity(f, 0.0) is INCREASING


@pytest.mark.parametrize(
    ("f", "args", "options", "error", "message"),
    [
        (abs, (0,), {"domain": (3, 2)}, ValueError, "is empty"),
        (abs, (0.0,), {"domain": (0, math.nan)}, ValueError, "is empty"),
        (abs, (0.0,), {"domain": (inf, inf)}, ValueError, "is empty"),
        (abs, (0,), {"domain": (0.2, 0.8)}, ValueError, "no int64"),
        (abs, (np.uint8(0),), {"domain": (300, 400)}, ValueError, "no uint8"),
        (abs, (0,), {"domain": 3}, TypeError, "pair"),
        (abs, (0,), {"domain": ("a", "b")}, TypeError, "pair"),
        (abs, (0,), {"argnum": 1}, ValueError, "argnum"),
        (abs, (0,), {"argnum": "x"}, TypeError, "argnum"),
        (abs, (), {}, ValueError, "example arguments is 0"),
        (abs, (np.ones(2),), {}, TypeError, "real number"),
        (abs, (1j,), {}, TypeError, "real number"),
        (3, (0,), {}, TypeError, "expected a function"),
        (max, (0, 0), {"slopes": {0: (0, 1)}}, ValueError, "x itself"),
        (max, (0, 0), {"slopes": {1: (1, 0)}}, ValueError, "is empty"),
        (max, (0, 0), {"slopes": {1: (0.2, 0.4)}}, ValueError, "no integer"),
        (max, (0, 0), {"slopes": {2: (0, 1)}}, ValueError, "key of `slopes`"),
        (max, (0, 0), {"slopes": [(0, 1)]}, TypeError, "dict"),
        (lambda x: (x, x), (0,), {}, TypeError, "one real number"),
        (lambda x: np.ones(2) * x, (0,), {}, TypeError, "one real number"),
        (lambda x: np.asarray(x * 1j), (0,), {}, TypeError, "one real number"),
        (lambda x: None, (0,), {}, TypeError, "one real number"),
        (lambda x, y: x, (0,), {}, TypeError, "always raises"),
        (lambda x: x // 0, (0,), {}, ValueError, "always raises ZeroDivisionError"),
    ],
)
def test_bad_input(f, args, options, error, message):
    with pytest.raises(error, match=message):
        vt.slope_bounds(f, *args, **options)


def test_every_operation_has_a_rule():
    assert RULES.keys() == OPERATIONS.keys()


def test_an_unfamiliar_op_may_do_anything():
    class Draw(nodes.Op):
        pass

    builder, x = Builder(), Var(FLOAT64)
    total = builder.apply("add", builder.current.parameter(x), builder.emit(Draw((), (Var(FLOAT64),))).result)
    assert region_slope(Question(builder.current.close((total,)), x)) == Span(-inf, inf)


@pytest.mark.parametrize(
    ("has_effect", "takes_x", "slope"),
    [(False, False, (1, 1)), (False, True, (-inf, inf)), (True, False, (-inf, inf))],
)
def test_only_a_pure_call_of_fixed_operands_is_fixed(has_effect, takes_x, slope):
    builder = Builder()
    x, y = (builder.current.parameter(Var(FLOAT64)) for _ in range(2))
    callee = nodes.Subroutine("g", (Var(FLOAT64),), (Var(FLOAT64),), {}, has_effect, can_fail=False)
    call = builder.emit(nodes.Call(callee, (x if takes_x else y,), (Var(FLOAT64),)))
    region = builder.current.close((builder.apply("add", x, call.result),))
    assert region_slope(Question(region, x)) == Span(*slope)


STRICT = [
    (lambda x: x - 0.3 * np.sin(x), None, 1),
    (lambda x: x - np.sin(x), None, 1),
    (lambda x: x**3, None, 1),
    (lambda x: -np.tanh(x), None, -1),
    (lambda x: x * abs(x), None, 1),
    (lambda x: x * x, (0, 9), 1),
    (lambda x: np.sqrt(x), (0, inf), 1),
    (lambda x: x if x > 0 else np.exp(x) - 1, None, 1),
    (lambda x: x + np.floor(x), None, 1),
    (lambda x: x * x, None, 0),
    (lambda x: max(x, 0.0), None, 0),
    (lambda x: np.floor(x), None, 0),
    (lambda x: x * 0.0, None, 0),
    (lambda x: x + np.sqrt(x * x), None, 0),
    (lambda x: smoothstep(x, 0), (0, 1), 1),
    (lambda x: smoothstep(x, 0), (0, 2), 0),
    (lambda x: x / math.sqrt(x * x - 1), None, 0),
]


@pytest.mark.parametrize(("f", "domain", "direction"), cases(STRICT))
def test_strict_monotonicity(f, domain, direction):
    region = traced(f, 1.0).body
    assert (
        strict_direction(Question(region, region.parameters[0], Span.of(*domain or (-inf, inf)))) == direction
    )
