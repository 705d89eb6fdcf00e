"""Inputs and comparisons for the tests of linear algebra, transforms and special functions."""

import inspect

import numpy as np
import pytest
from support import interpreted, normal


def complex_normal(*shape):
    first, second = normal(2, *shape)
    return first + 1j * second


def adjoint(a):
    return np.conjugate(np.swapaxes(a, -1, -2))


def definite(a):
    return a @ adjoint(a) + np.eye(a.shape[-1], dtype=a.dtype)


def cases(*rows):
    """Rows of a function and its arguments, each named by the function's line and the arguments' shapes."""

    def name(f, *arguments):
        text = inspect.getsource(f).partition(":")[2].split() if f.__name__ == "<lambda>" else [f.__name__]
        return "-".join(
            ["".join(text)[:32], *("x".join(map(str, getattr(a, "shape", ()))) for a in arguments)]
        )

    return pytest.mark.parametrize("case", rows, ids=[name(*row) for row in rows])


def matches(f, *arguments, compiler=interpreted):
    """Like `agrees`, for results whose error is relative to their largest entry."""
    try:
        with np.errstate(all="ignore"):
            want = f(*arguments)
    except Exception as error:
        with pytest.raises(next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)):
            compiler(f)(*arguments)
        return
    got = compiler(f)(*arguments)
    assert type(got) is type(want)
    for mine, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 1e-5 if theirs.dtype in (np.float32, np.complex64) else 1e-11
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)
