"""The vectoriser: every kind of access and of control flow, at every length around the vector's."""

import numpy as np
import pytest
from back_end import final_loops
from support import agrees, assert_same, normal

import volte as vt
from volte.codegen import operations
from volte.ir.table import OPERATIONS

LENGTHS = [*range(5, 40), 63, 64, 65, 127, 130, 257]


def backwards(x):
    return x[::-1] * 2


def strided(x):
    return x[:-2:3] + x[2::3], x[::7].copy()


def strided_store(x):
    out = np.zeros(3 * len(x), x.dtype)
    out[1::3] = x
    out[::-1][: len(x)] += x
    return out


def gathered(x):
    return x[(np.arange(len(x)) * 7) % len(x)]


def escape_time(x):
    out = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        z = x[i] * 0.5
        for step in range(20):
            z = z * z + 0.3
            if z > 4:
                break
            out[i] = step
    return out


def branches(x):
    for i in range(len(x)):
        if x[i] > 1:
            x[i] = np.sqrt(x[i])
        elif x[i] < 0:
            x[i] = x[i] * x[i] - np.exp(x[i])


def totals(x):
    total, largest, positive = 0.0, -1.0, 0
    for value in x:
        total += value
        largest = max(largest, value)
        if value > 0:
            positive += 1
    return total, largest, positive


def histogram(x):
    bins = np.zeros(70, x.dtype)
    for value in x:
        if value > -1:
            bins[int(np.exp(np.sin(value)))] += np.cos(value)
    return bins


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("f", [backwards, strided, strided_store, gathered, escape_time, branches, histogram])
def test_every_length(f, dtype):
    compiled = vt.jit(f)
    for n in LENGTHS:
        agrees(f, normal(n).astype(dtype), compiler=lambda _: compiled)


@pytest.mark.parametrize("f", [backwards, escape_time, branches, totals, histogram])
def test_it_runs_in_vectors(f):
    assert any(loop.schedule.lanes > 1 for loop in final_loops(f, normal(99)))


def test_plain_sums_counts_and_maxima_are_reductions():
    compiled = vt.jit(totals)
    for n in LENGTHS:
        assert_same(compiled(normal(n)), totals(normal(n)))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_narrow_and_wide_integers(dtype):
    def f(x):
        return x[1:] ^ x[:-1], x[::2].max(), np.where(x > 0, x, x[::-1]), x.sum(), x.astype(np.float32)

    compiled = vt.jit(f)
    for n in LENGTHS:
        agrees(f, (40 * normal(n)).astype(int).astype(dtype), compiler=lambda _: compiled)


def test_a_lane_that_is_off_neither_fails_nor_traps():
    def f(x, at, by):
        for i in range(len(at)):
            if by[i] != 0:
                at[i] = x[at[i]] // by[i]

    agrees(f, np.arange(50), np.array([3, 10**12, 7] * 9), np.array([2, 0, -1] * 9))


def test_a_failure_reports_the_lane_that_failed():
    at = np.arange(40)
    at[29] = 777
    with pytest.raises(IndexError, match="777"):
        vt.jit(lambda x, at: x[at].sum())(normal(40), at)


def test_extremes_keep_nans():
    compiled = vt.jit(lambda x: (x.max(), x.min()))
    for n in (5, 40, 130):
        for at in (0, n // 2, n - 1):
            x = normal(n)
            x[at] = np.nan
            assert np.isnan(compiled(x)).all()


def test_long_single_precision_sums_stay_accurate():
    x = np.full(20_000_000, 0.1, np.float32)
    assert vt.jit(np.sum)(x) == pytest.approx(x.sum(dtype=float), rel=3e-6)


def test_every_plain_operation_can_be_emitted():
    assert {name for name, operation in OPERATIONS.items() if not operation.is_rich} == operations.NAMES


@pytest.mark.parametrize("dtype", [np.uint8, np.bool_])
@pytest.mark.parametrize("step", [2, 3, 4])
def test_strided_stores_of_bytes_avoid_the_shuffles_that_hang_llvm(dtype, step):
    @vt.jit(static="step")
    def f(out, a, b, step):
        out[::step] = a + b
        return out

    a, b = (np.arange(257) % k for k in (2, 3))
    arguments = np.zeros(257 * step, dtype), a.astype(dtype), b.astype(dtype), step
    assert max(loop.schedule.lanes for loop in final_loops(f, *arguments)) <= 32
    assert_same(f(*arguments)[::step], (a + b).astype(dtype))


@pytest.mark.parametrize("shape", [(500, 2), (70, 3), (70, 70)])
def test_bytes_that_are_strided_in_a_nest(shape):
    def f(c):
        c[:, ::-1] -= c
        return c

    agrees(f, np.arange(np.prod(shape)).astype(np.uint8).reshape(shape))
