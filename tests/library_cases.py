"""Tables of calls that are compared with NumPy.

A case is a function whose parameters are named after the samples below. Cases run on the reference interpreter,
or as native code if `VOLTE_TEST_NATIVE` is set.
"""

import inspect
import os

import numpy as np
import pytest
from support import agrees, interpreted, normal

import volte as vt

COMPILER = vt.jit if os.environ.get("VOLTE_TEST_NATIVE") else interpreted
_integers = np.random.default_rng(1).integers

# Axes longer than four stay run-time sizes.
SAMPLES = {
    "v": normal(7),
    "w": normal(8)[1:],
    "even": normal(6),
    "long": normal(45),
    "a": normal(5, 6),
    "square": normal(5, 5),
    "cube": normal(2, 3, 5),
    "single": normal(5, 6).astype(np.float32),
    "z": normal(6) + 1j * normal(7)[1:],
    "zz": normal(3, 5) + 1j * normal(4, 5)[1:],
    "k": np.array([3, 0, 4, 3, 1, 0, 3]),
    "ties": _integers(-4, 5, 45),
    "table": _integers(0, 3, (5, 6)).astype(np.int32),
    "small": np.array([100, -128, 127, 0, -7, 100], np.int8),
    "pixels": np.array([200, 0, 255, 17, 200, 3], np.uint8),
    "mask": normal(5, 6) > 0,
    "flags": normal(7) > 0,
    "rising": np.cumsum(np.abs(normal(7))) - 2,
    "odd": np.array([1.5, np.nan, -np.inf, 0.0, np.inf, -0.0, np.nan, -2.5]),
    "gaps": np.array([[1, np.nan, 3, 0, 2], [np.nan] * 5, [4, 2, 8, 6, 5], [np.nan, 1, 7, np.nan, 2]]),
    "nothing": np.empty(0),
    "no_rows": np.empty((0, 5)),
    "point": np.array(2.5),
    "n": 3,
    "x": 0.4,
}


def arguments(case):
    return [SAMPLES[name] for name in inspect.signature(case).parameters]


def table(*cases):
    return pytest.mark.parametrize(
        "case", cases, ids=[f"line{case.__code__.co_firstlineno}" for case in cases]
    )


def check(case):
    """The case gives NumPy's result. One that NumPy rejects belongs with `check_raises`."""
    plain = [np.copy(value) if isinstance(value, np.ndarray) else value for value in arguments(case)]
    with np.errstate(all="ignore"):
        case(*plain)
    agrees(case, *arguments(case), compiler=COMPILER)


def check_raises(case):
    with pytest.raises(Exception) as expected:
        case(*map(np.copy, arguments(case)))
    with pytest.raises(Exception) as caught:
        COMPILER(case)(*map(np.copy, arguments(case)))
    public = next(kind for kind in expected.type.__mro__ if "._" not in kind.__module__)
    assert issubclass(caught.type, public) and not issubclass(caught.type, vt.CompileError), caught.value


def check_refused(case):
    with pytest.raises(vt.CompileError):
        COMPILER(case)(*arguments(case))
