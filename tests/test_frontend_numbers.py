"""Every operator and conversion, on every mix of Python numbers, NumPy scalars and arrays, at their edges."""

import math
import operator
import random
import warnings

import numpy as np
import pytest
from support import assert_same, interpreted

PYTHON = [
    True,
    False,
    0,
    2,
    -1,
    -7,
    300,
    2**53 + 1,
    -(2**63),
    0.0,
    -0.0,
    0.5,
    -2.5,
    1e300,
    math.inf,
    math.nan,
    2j,
]
SCALARS = [
    np.True_,
    np.int8(-128),
    np.uint8(200),
    np.int32(-3),
    np.int64(2**62),
    np.uint64(2**63 + 5),
    np.uint32(0),
]
SCALARS += [np.float32(-1.5), np.float64(0), np.float64(2), np.complex64(1 - 2j)]
VALUES = [
    *PYTHON,
    *SCALARS,
    *(np.array([value, value.dtype.type(1)]) for value in SCALARS),
    np.array(3, np.int16),
    np.array([2.5]),
]
NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt ge eq iadd ifloordiv ipow"


def store(value, array):
    array = np.zeros(2, np.asarray(array).dtype)
    array[0] = value
    return array


FUNCTIONS = {
    **{name: getattr(operator, name) for name in NAMES.split()},
    "store": store,
    "divmod": divmod,
    **{f.__name__: lambda a, b, f=f: f(a) for f in (abs, int, float, bool, complex, round, operator.neg)},
    **{f.__name__: lambda a, b, f=f: f(a) for f in (operator.invert, math.floor, math.sqrt, operator.index)},
}


def outcome(run, *arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return run(*(value.copy() if isinstance(value, np.ndarray) else value for value in arguments))
    except (ArithmeticError, TypeError, ValueError) as error:
        return next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)


def expected(name, first, second):
    """What Python gives, or the documented difference from it; or None if the case is left open."""
    are_integers = isinstance(first, int) and isinstance(second, int)
    if are_integers and name in ("pow", "ipow", "lshift") and second > 300 and first not in (0, 1, -1):
        return OverflowError
    if are_integers and name == "lshift" and second > 300:
        return None
    want = outcome(FUNCTIONS[name], first, second)
    if any(
        type(part) is int and not -(2**63) <= part < 2**63
        for part in (want if type(want) is tuple else [want])
    ):
        return OverflowError
    is_real = not (np.iscomplexobj(first) or np.iscomplexobj(second))
    if type(want) is complex and is_real and name.endswith("pow"):
        return ValueError
    return want


def check(name, first, second):
    function, want = FUNCTIONS[name], expected(name, first, second)
    if want is None:
        return
    got = outcome(interpreted(lambda a, b: function(a, b)), first, second)
    assert type(got) is type(want)
    if isinstance(want, type):
        assert got is want
    else:
        assert_same(got, want)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_sample_of_pairs(name):
    rng = random.Random(name)
    for _ in range(25):
        check(name, rng.choice(VALUES), rng.choice(VALUES))
