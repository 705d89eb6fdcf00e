"""Statements, expressions, functions and objects, against CPython."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator

import numpy as np
import pytest
from support import agrees, interpreted, normal

import volte as vt

PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


@program
def assignments(x):
    a = b = x[0]
    (c, d), *rest, e = x[:2], a, b, 4
    x[0], x[1] = x[1], x[0]
    c += (w := d * 2)
    return a, b, c, rest, e, w


@program
def conditions(x):
    return (
        0 < x[0] < x[1] <= 9,
        x[0] and x[1],
        len(x) > 50 and x[50] > 0,
        not x[2],
        x[0] if x[1] > 0 else 2.0,
    )


@program
def loops_with_else(x):
    total = 0
    for i in range(len(x) - 1, -1, -2):
        k = 0
        while k < i:
            k += 1
            if x[k] > 1:
                break
            if x[k] < 0:
                continue
            total += k
        else:
            total += 100
            continue
        if total > 200:
            break
    else:
        total = -total
    return total, i, k


@program
def steps_of_either_sign(x):
    step = 2 if x[0] > 0 else -3
    return x[::step], x[1:-2:step], sum(range(0, 9 * step, step))


@program
def doubling(x):
    width, level = 1, 0
    while width < len(x):
        x[width :: 2 * width] += 2**level
        width, level = 2 * width, level + 1
    return 3**level


@program
def powers_of_either_sign(x):
    exponent = int(x[0] * 3)
    return 2**exponent, 10**exponent + 1, x * 2**exponent, x[2 ** abs(exponent) % 3]


@program
def optional_results(x):
    found = None
    for i, v in enumerate(x):
        if v > 1:
            found = i
            break
    if found is None:
        return None
    return x[found], found + 1


@program
def using_none_raises(x):
    best = None
    for v in x:
        if v > 1 and (best is None or v > best):
            best = v
    return best * 2


@program
def a_status(x):
    status, function = "running", np.sin if x[0] > 0 else np.exp
    while status == "running":
        x = x / 2
        if abs(x).max() < 0.1:
            status = "converged"
        elif x[1] > 0.3:
            status = "stuck"
    return function(x), len(status)


@program
def a_first_iteration_that_differs(x):
    total, previous, count = 0, None, np.arange(len(x))
    for _ in range(300):
        total = total + x
    while previous is None or abs(count - previous).max() > 0.5:
        previous, count = count, count / 2
    return total, count


@program
def shapes_that_change(x):
    while len(x) > 1:
        x = x[::2] * 2 if x[0] > 0 else np.concatenate([x[2:], x[:1] + 1])
    return x


@program
def closures(x):
    count = 0

    def add(value, *more, scale=2, **named):
        nonlocal count
        count += 1
        return (value + sum(more) + sum(named.values())) * scale

    late = [lambda: i for i in range(3)]
    return add(x, *x[:2], other=1), functools.partial(add, scale=3)(x[0]), count, late[0]()


class Shape:
    SIDES = 0

    def __init__(self, size):
        self.size = size

    @property
    def area(self):
        return self.size**2

    @staticmethod
    def half(value):
        return value / 2

    @classmethod
    def unit(cls):
        return cls(1.0)

    def __add__(self, other):
        return type(self)(self.size + other.size)


class Square(Shape):
    SIDES = 4

    def __init__(self, size):
        super().__init__(2 * size)
        self.grown = 0

    def grow(self, amount):
        self.size += amount
        self.grown += 1


@program
def objects(x):
    square = Square(x[0]) + Square.unit()
    for v in x:
        square.grow(v)
    return (
        square.half(square.area) * square.SIDES,
        square.grown,
        hasattr(square, "size"),
        getattr(square, "no", 3),
    )


@dataclasses.dataclass
class State:
    position: np.ndarray
    time: float = 0.0


Pair = collections.namedtuple("Pair", "left right")


class Axis(enum.IntEnum):
    X, Y = 0, 1


@program
def records(x):
    state, pair, table = State(x), Pair(x[Axis.Y], 2), {"a": 1.0, **dict(b=x)}
    for v in x:
        state = dataclasses.replace(state, time=state.time + v)
        pair = pair._replace(right=pair.right + Axis.Y)
        table["a"] += v
    table.update(c=table.pop("a"))
    return state, pair._asdict(), table, copy.copy(x), pair.index(pair.right), len(x) in {1, 9}


@program
def iterators(x):
    grid = np.outer(x[:3], x)
    total = sum(grid[i, j] * i for i, j in itertools.product(range(3), range(len(x))))
    for at, v in np.ndenumerate(grid):
        total += v * at[1]
    for k in itertools.count(1):
        if k * k > len(x):
            break
    gaps = [x[j] - x[i] for i, j in itertools.combinations(range(len(x)), 2)]
    return total, k, gaps, functools.reduce(operator.mul, x), [b - a for a, b in itertools.pairwise(x)]


@program
def flat(x):
    grid = np.outer(x, x).T
    grid.flat[:: len(x) + 1] = 7
    grid[1:].flat = [1, 2, 3]
    return grid, grid.flat[5], sum(grid.flat), np.array(grid.flat)


@program
def setting_a_shape(x):
    grid = np.outer(x, x[:2])
    held, other = [grid], grid
    grid.shape = -1
    other[3] = 0
    x.shape = (1, len(x))
    return held, other, x


@program
def quiet(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.add(np.log(abs(x)), 1, out=np.zeros(len(x), int), casting="unsafe")


@pytest.mark.parametrize("f", PROGRAMS)
def test_programs(f):
    for x in (normal(9), -normal(9), normal(3) / 9):
        agrees(f, x, compiler=interpreted)


def test_programs_natively():
    agrees(
        lambda x: [f(x.copy()) for f in (loops_with_else, doubling, optional_results, a_status, flat)],
        -normal(9),
    )


INTEGERS = [
    math.gcd,
    math.lcm,
    math.comb,
    lambda a, b: math.perm(a % 15, b),
    lambda a, b: (math.isqrt(a), math.factorial(b % 20)),
    lambda a, b: (a.bit_length(), b.bit_count(), round(a, -1)),
    lambda a, b: pow(a, b, 2**61 - 1),
    lambda a, b: pow(3, b, a),
]


@pytest.mark.parametrize("f", INTEGERS)
def test_functions_of_integers(f):
    for a, b in ((12, 18), (65, 25), (0, 0), (-35, 4), (25, -3), (3037000499**2 - 1, 1)):
        agrees(lambda a, b: f(a, b), a, b, compiler=interpreted)


FLOATS = [
    lambda a, b: (round(a, 2), round(b, 1), round(a, 0), math.remainder(a, b)),
    lambda a, b: (*math.modf(a), *math.frexp(b), math.ldexp(a, 1020), math.nextafter(a, b)),
    lambda a, b: (math.fsum([a, 1e100, b, -1e100, 1e-30]), math.isclose(a, b), a.is_integer()),
]


@pytest.mark.parametrize("f", FLOATS)
@pytest.mark.parametrize(
    ("a", "b"), [(2.675, 0.25), (0.125, 0.35), (-7.5, 3.0), (1e300, 0.1), (math.inf, 2.0)]
)
def test_functions_of_floats_are_exact(f, a, b):
    try:
        want = f(a, b)
    except (ValueError, OverflowError):
        return agrees(f, a, b, compiler=interpreted)
    assert repr(interpreted(f)(a, b)) == repr(want)


MESSAGES = [
    lambda x: f"{x[0]:.2f} in {x.shape} {{}} {'text'!r}",
    lambda x: "%d of %5.1f%% %s" % (len(x), x[0], x.shape),  # noqa: UP031
    lambda x: "{} {value:>8.3e} ".format(len(x), value=x[1]) + str(len(x)),  # noqa: UP032
]


@pytest.mark.parametrize("message", MESSAGES)
def test_messages(message):
    def f(x):
        assert x[0] > 99, message(x)

    x = normal(9)
    with pytest.raises(AssertionError) as caught:
        interpreted(f)(x)
    assert str(caught.value) == interpreted(message)(x) == message(x)


def catches(x):
    try:
        return x[99]
    except IndexError:
        return 0.0


def yields(x):
    yield x


def raises_on_overflow(x):
    with np.errstate(over="raise"):
        return x * 2


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (catches, "`try` statement"),
        (lambda x: sum(yields(x)), "generator"),
        (raises_on_overflow, "`with` statement"),
        (lambda x: np.array2string(x), "`numpy.array2string` is not supported"),
        (lambda x: np.base_repr(x), "`numpy.base_repr` is not supported"),
        (lambda x: np.cumsun(x), "no attribute `cumsun`.*nearest supported name is `cumsum`"),
        (lambda x: x.cumsun(), "nearest supported name is `cumsum`"),
        (lambda x: np.add(x, x, subok=False), "keyword `subok`"),
    ],
)
def test_refusals_name_the_cause_and_the_line(f, words):
    with pytest.raises(vt.CompileError, match=f"(?s){words}") as caught:
        interpreted(f)(normal(9))
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("choice", [0, 1, 2])
def test_a_number_and_an_array_of_its_type_stay_apart(choice):
    """A Python float is weak and a vector has one axis, and `True == 1`."""

    def f(x, choice):
        value = None
        if choice[0] == 1:
            value = 2.5
        elif choice[0] == 2:
            value = x * 2
        return x if value is None else x + value

    agrees(f, normal(9), np.array([choice]), compiler=interpreted)


def test_a_format_cannot_read_an_attribute_unseen():
    class Settings:
        k = 2

    bound, plain = "{0.k}".format, "{0:.1f} of {1}".format
    for f in (lambda x: "{0.k}".format(Settings), lambda x: bound(Settings)):  # noqa: UP030, UP032
        with pytest.raises(vt.CompileError, match=r"field `0\.k`"):
            interpreted(f)(1.0)
    assert interpreted(lambda x: plain(x, 3))(1.0) == "1.0 of 3"


def test_what_was_added_to_an_enumeration_is_read_on_every_call():
    class Gas(enum.Enum):
        AIR = 1.4

        def __init__(self, ratio):
            self.density = 1.2

        @property
        def weight(self):
            return self.value * gravity

    def f(x):
        return x * Gas.AIR.density + Gas.AIR.weight + len(Gas.AIR.name)

    compiled = vt.jit(f)
    for density, gravity in [(1.2, 9.8), (0.5, 9.8), (0.5, 1.6)]:
        Gas.AIR.density = density
        assert compiled(2.0) == pytest.approx(f(2.0))
