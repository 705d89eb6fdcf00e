"""Random functions of `x` and `y` as Python source, and a brute-force check of their slope bounds."""

import dataclasses
import itertools
import linecache
import math
import random
from fractions import Fraction

import numpy as np

import volte as vt
from volte.analysis.intervals import float_above, float_below
from volte.analysis.slopes import Effort, region_slope
from volte.api.slopes import _question

COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
COMMON = [
    *["{a} + {b}", "{a} - {b}", "{a} * {k}", "{a} + {k}"] * 3,
    *["{a} if {c} else {b}"] * 4,
    *["{a} * {b}", "min({a}, {b})", "max({a}, {b})"] * 2,
    *["-{a}", "abs({a})", "{a} ** 2", "{a} * {c}", "{a} // {k}", "{a} % {k}", "{a} // {b}", "{a} % {b}"],
]
WHOLE = COMMON + [
    *["{a} // {k}", "{a} % {k}"] * 2,
    *["{a} >> {n}", "{a} << {n}", "{a} & {k}", "{a} & {b}", "{a} | {b}", "{a} ^ {k}", "~{a}", "{a} ** 3"],
    *["{a} >> ({b} & 3)", "{a} << ({b} & 3)", "{a} * ({c} - {c})"],
]
ROUNDED = ["int({a} * 0.3)", "round({a} / 2)", "math.floor({a} / 3 + {b} * 0.1)", "int(math.sqrt(abs({a})))"]
# A value whose type differs between paths is promoted when compiled, so these keep to one type.
NARROW = [
    "int(np.int8({a}) + np.int8({b}))",
    "int(np.uint8({a}) * np.uint8(3))",
    "int(np.int32({a}) - np.int16({b}))",
]
FUNCTIONS = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh tanh "
    "arcsinh arccosh arctanh floor ceil rint trunc sign"
)
REAL = COMMON * 2 + [
    *(f"np.{name}({{a}})" for name in FUNCTIONS.split()),
    *(f"math.{name}({{a}})" for name in ("exp", "log", "sqrt", "erf", "erfc", "tanh")),
    *(f"np.{name}({{a}}, {{b}})" for name in ("minimum", "maximum", "hypot", "arctan2", "copysign", "fmod")),
    *["{a} / {b}", "{a} / {k}", "{a} ** 3", "np.power({a}, 1.5)", "np.power({a}, -2.0)", "2.0 ** {a}"],
    *["np.power({a}, {b})", "float(int({a}))", "{a} / (1 + abs({b}))"],
]
STATEMENTS = [
    "for i in range({n}):\n        s = {a}",
    "for i in range(20):\n        s = s + min(max({a}, -9), 9)",
    "for i in range(int(min(max({b}, 0), 6))):\n        s = s + {a}",
    "for i in range(int(min(abs(y), 5))):\n        s = {a}",
    "for i in range(18):\n        if {c}:\n            break\n        s = min(max({a}, -99), 99)",
    "if {c}:\n        raise ValueError",
    "if {c}:\n        assert {c}\n        s = {a}",
    "if {c}:\n        return {a}",
    "t = np.arange(4) * s\n    t[int(min(abs({a}), 3))] = {b}\n    s = t[{n}]",
    "s = np.sum(np.maximum(np.arange(int(min(abs({a}), 4))), {b}))",
    "t = np.arange(20) + s\n    t[2:] += {a}\n    s = t.max() if {c} else t[{n}]",
]


class Generator:
    def __init__(self, rng, templates, constants):
        self.rng, self.templates, self.constants = rng, templates, constants
        self.names = ["x", "x", "x", "y"]

    def fill(self, template, depth):
        rng = self.rng
        parts = {
            "a": lambda: self.expression(depth),
            "b": lambda: self.expression(rng.randint(0, depth)),
            "c": lambda: self.condition(depth),
            "k": lambda: f"({rng.choice(self.constants)})",
            "n": lambda: rng.randrange(4),
        }
        first, *rest = template.split("{")
        return first + "".join(f"{parts[piece[0]]()}{piece[2:]}" for piece in rest)

    def expression(self, depth):
        if depth == 0:
            return self.fill("{k}", 0) if self.rng.random() < 0.2 else self.rng.choice(self.names)
        return f"({self.fill(self.rng.choice(self.templates), depth - 1)})"

    def condition(self, depth):
        if depth and self.rng.random() < 0.2:
            return self.fill(self.rng.choice(["({c} and {c})", "({c} or {c})", "(not {c})"]), depth - 1)
        template = f"({{b}} {self.rng.choice(COMPARISONS)} {self.rng.choice(['{k}', '{b}'])})"
        return self.fill(template, min(depth, 1))


@dataclasses.dataclass
class Case:
    source: str
    type: type
    domain: tuple | None
    y_slope: tuple | None

    def function(self):
        name = "<random function>"
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        names = {"np": np, "math": math}
        exec(compile(self.source, name, "exec"), names)
        return names["f"]


def random_case(seed):
    rng = random.Random(seed)
    type = rng.choices([int, float, np.int8, np.uint8], [10, 8, 1, 1])[0]
    if type is float:
        generator = Generator(rng, REAL, [-2.0, -1.0, -0.5, 0.0, 0.25, 1.0, 2.0, 3.0])
    elif type is int:
        templates = WHOLE + rng.choices([[], ROUNDED, NARROW], [8, 1, 1])[0] * 2
        generator = Generator(rng, templates, [-4, -3, -1, 0, 1, 2, 3, 4, 7])
    else:
        generator = Generator(rng, WHOLE, [f"np.{type.__name__}({k})" for k in (0, 1, 2, 3, 4, 7, 100)])
    lines = []
    if type in (int, float) and rng.random() < 0.1:
        lines.append(f"s = {generator.expression(1)}")
        generator.names += ["s", "s", "s"]
        lines.append(generator.fill(rng.choice(STATEMENTS), 1))
    lines.append(f"return {generator.expression(1 if lines else rng.choice([1, 2, 2, 2, 3]))}")
    low = rng.randint(0 if type is np.uint8 else -6, 4)
    domain = rng.choice([None, (low, low + rng.randint(0, 9)), (low, math.inf)])
    slopes = [(1, 1), (0, 2), (-1, 0), (-2, 1)]
    y_slope = rng.choice(slopes) if type in (int, float) and rng.random() < 0.1 else None
    return Case("\n    ".join(["def f(x, y):", *lines]) + "\n", type, domain, y_slope)


def value(f, x, y):
    """None where the input does not count."""
    try:
        result = f(x, y)
    except (ArithmeticError, ValueError, AssertionError, TypeError):
        return None
    return result.item() if isinstance(result, np.generic) else result


def difference(first, second):
    return second - first if type(first) is type(second) is int else Fraction(second) - Fraction(first)


def wrong_step(case, f, low, high):
    least, most = case.domain or (-math.inf, math.inf)
    limits = np.iinfo(case.type)
    xs = [*range(-14, 15), -128, -127, -64, 63, 99, 126, 127, 254, -1000, 1000]
    xs = [x for x in xs if max(least, limits.min) <= x <= min(most, limits.max - 1)]
    steps = range(case.y_slope[0], case.y_slope[1] + 1) if case.y_slope else [0]
    ys = [y for y in (-100, -7, -2, -1, 0, 1, 2, 3, 5, 12, 127) if y >= limits.min]
    for x, y, step in itertools.product(xs, ys, steps):
        pair = value(f, case.type(x), case.type(y)), value(f, case.type(x + 1), case.type(y + step))
        # Beyond 64 bits the compiled function raises.
        if None not in pair and all(abs(end) < 2**63 for end in pair):
            if not low <= difference(*pair) <= high:
                return f"at x={x}, y={y} moving by {step}: from {pair[0]} to {pair[1]}"
    return None


def wrong_secant(case, f, low, high):
    """A secant's slope lies between the bounds on the derivative, so jumps are caught too."""
    least, most = case.domain or (-math.inf, math.inf)
    # Dyadic points meet the joints exactly, and keep most arithmetic free of rounding.
    grid = {k / 4 + offset for k in range(-26, 27) for offset in (0, 1 / 256)}
    xs = sorted(x for x in grid if least <= x <= most)
    for y in (-3.0, -0.5, 0.0, 1.0, 2.25, math.nan):
        for rate in case.y_slope or [0]:
            points = [(x, y + rate * x) for x in xs]
            values = [value(f, *point) for point in points]
            for (start, first), (end, second) in itertools.pairwise(zip(points, values)):
                if None in (first, second) or not (abs(first) < 1e9 and abs(second) < 1e9):
                    continue
                run, noise = end[0] - start[0], 1e-7 * (1 + abs(first) + abs(second))
                if not low * run - noise <= second - first <= high * run + noise:
                    return f"from f{start} = {first} to f{end} = {second}"
    return None


def bounds(case, f, bisect):
    examples, slopes = [case.type(1)] * 2, case.y_slope and {1: case.y_slope}
    if bisect:
        return vt.slope_bounds(f, *examples, domain=case.domain, slopes=slopes)
    question = _question(f, examples, 0, case.domain, slopes)
    slope = region_slope(dataclasses.replace(question, effort=Effort(splits=12, bisections=0)))
    return float_below(slope.low), float_above(slope.high)


def check(seed, bisect=True):
    """`(outcome, report)`, where the outcome is "decided", "unknown", "refused" or "unsound"."""
    case = random_case(seed)
    f = case.function()
    try:
        low, high = bounds(case, f, bisect)
    except (vt.CompileError, TypeError, ValueError) as error:
        if not isinstance(error, vt.CompileError) and "always raises" not in str(error):
            raise
        return "refused", ""
    fault = None
    if (low, high) != (-math.inf, math.inf):
        with np.errstate(all="ignore"):
            fault = (wrong_secant if case.type is float else wrong_step)(case, f, low, high)
    if fault:
        return "unsound", f"seed {seed}: {case}\nclaimed {low, high}, but {fault}"
    return "decided" if low >= 0 or high <= 0 else "unknown", ""
