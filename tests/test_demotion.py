"""Floor division, remainder, powers and shifts agree with NumPy on every edge, in vectors and as scalars."""

import itertools
import re

import numpy as np
import pytest
from back_end import after, count
from support import normal

import volte as vt
from volte.ir.table import OPERATIONS
from volte.lowering.demote import FLOAT_RULES, INTEGER_RULES


def integer_operations(a, b):
    return a // b, a % b, a << b, a >> b, a ** (b & 63)


def one_by_one(f):
    """The loop may stop early, which keeps it out of vectors."""

    def run(a, b):
        results = [np.zeros_like(a) for _ in f(a[:1], b[:1])]
        for i in range(len(a) + 1):
            if i == len(a):
                break
            for result, value in zip(results, f(a[i], b[i])):
                result[i] = value
        return results

    return run


def integer_edges(dtype):
    limits = np.iinfo(dtype)
    if limits.bits == 8:
        return np.arange(256).astype(dtype)
    near = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1, limits.max - 1, limits.max]
    return np.array([*near, *((-x for x in near) if limits.min else ()), limits.min], dtype)


def float_edges(dtype):
    limits = np.finfo(dtype)
    values = [
        0.0,
        0.1,
        0.3,
        1.0,
        2.0,
        3.0,
        6.0,
        1e17,
        limits.tiny,
        limits.smallest_subnormal,
        limits.max,
        np.inf,
        np.nan,
    ]
    return np.array([*values, *(-value for value in values), *normal(9)], dtype)


def assert_identical(got, want):
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)
        assert (np.signbit(mine) == np.signbit(theirs))[theirs == theirs].all()


def check_on_all_pairs(f, edges):
    a, b = (np.array(side, edges.dtype) for side in zip(*itertools.product(edges, repeat=2)))
    with np.errstate(all="ignore"):
        want = f(a, b)
    assert_identical(vt.jit(f)(a, b), want)
    assert_identical(vt.jit(one_by_one(f))(a, b), want)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers(dtype):
    check_on_all_pairs(integer_operations, integer_edges(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats(dtype):
    check_on_all_pairs(lambda a, b: (a // b, a % b), float_edges(dtype))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_logical_shifts(dtype):
    a, b = (side.ravel() for side in np.meshgrid(*[integer_edges(dtype)] * 2))
    unsigned = dtype.replace("i", "u")
    want = (a.view(unsigned) >> b.view(unsigned)).view(dtype)
    assert_identical([vt.jit(vt.shift_right_logical)(a, b), vt.shift_right_logical(a, b)], [want, want])


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_constant_divisors_cost_no_divide_instruction(dtype):
    def f(a):
        return a // 7, a % 7, a // -3, a % -3, a // 8, a % 8, a // -1, a // 1

    with np.errstate(all="ignore"):
        assert_identical(vt.jit(f)(integer_edges(dtype)), f(integer_edges(dtype)))
    assert not re.search(r"^\s+[isu]?div[bwlq]?\s", vt.lower(f, np.zeros(4, dtype)).asm, re.MULTILINE)


def test_small_constant_powers_are_expanded_without_losing_range():
    def f(x):
        return [x**exponent for exponent in (3, 4, -1, -2, -3, -4, 1.5, 2.5, -0.5, -1.5)]

    x = np.concatenate([float_edges("f8"), 10.0 ** np.arange(-320, 308, 3)])
    assert count("power", after("demote", f, x)) == 0
    with np.errstate(all="ignore"):
        for mine, theirs in zip(vt.jit(f)(x), f(x)):
            np.testing.assert_allclose(mine, theirs, rtol=9e-16, atol=2e-323)


def test_known_signs_need_no_corrections():
    def f(x):
        return sum((x[i] & 1023) // (i + 1) + x[i] % 8 for i in range(len(x)))

    assert count("select", after("demote", f, np.arange(9))) == 0
    assert count("select", after("demote", lambda x: x // 7, np.zeros(9, np.uint32))) == 0


def test_every_rich_operation_has_a_rule():
    rich = {name for name, operation in OPERATIONS.items() if operation.is_rich}
    assert rich - {"with_slope_of"} <= INTEGER_RULES.keys() | FLOAT_RULES.keys()


def test_a_square_in_a_derivative_is_not_tested_for_zero():
    slope = vt.grad(lambda x: 1 / x)
    assert count("select", after("demote", slope, np.float64(2))) == 0
    assert [slope(np.float64(x)) for x in (2, 0, np.inf)] == [-0.25, -np.inf, 0]
