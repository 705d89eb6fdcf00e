"""Reductions, statistics, sorting and counting, compared with NumPy."""

import numpy as np
import pytest
from library_cases import COMPILER, check, check_raises, check_refused, table
from support import agrees, normal

import volte as vt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

METHODS = (
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *(
        "closest_observation",
        "interpolated_inverted_cdf",
        "hazen",
        "weibull",
        "median_unbiased",
        "normal_unbiased",
    ),
)


def sorted_in_place(a):
    a.sort(axis=0)
    a[0].partition(0)
    a[0].sort()


def added_at(ufunc, target, *operands):
    ufunc.at(target, *operands)


@table(
    lambda cube: (
        cube.sum(),
        cube.sum((2, 0), keepdims=True),
        cube.prod(1),
        cube.max((0, 1)),
        cube.min(-1),
        cube.sum(()),
    ),
    lambda small, pixels, flags: (
        small.sum(),
        pixels.sum(),
        pixels.sum(dtype=np.uint8),
        flags.sum(),
        small.prod(),
    ),
    lambda a, mask: (
        a.sum(1, where=mask, initial=2),
        a.max(0, where=mask, initial=-1),
        a.prod(where=mask[0]),
    ),
    lambda a, even: (a.sum(0, out=even), np.ptp(a, 1), np.count_nonzero(a > 0, 0), np.count_nonzero(a)),
    lambda odd, mask: (
        odd.max(),
        odd.min(),
        odd.any(),
        odd.all(),
        mask.all(0),
        mask.any(where=~mask),
        mask.max(),
    ),
    lambda no_rows, point: (
        no_rows.sum(0),
        no_rows.max(1),
        no_rows.all(),
        no_rows.max(initial=1),
        point.sum(0),
        point.max(),
    ),
    lambda zz: (
        zz.sum(0),
        zz.prod(),
        zz.mean(1),
        zz.var(),
        zz.std(0),
        zz.cumsum(1),
        zz.max(),
        zz.argmin(1),
        zz.any(),
    ),
    lambda a, ties, odd: (
        a.argmax(),
        a.argmin(0),
        a.argmax(1, keepdims=True),
        a.argmin(keepdims=True),
        ties.argmax(),
        odd.argmin(),
    ),
    lambda flags, pixels, point: (flags.argmax(), flags.argmin(), pixels.argmin(), point.argmax()),
    lambda cube, small: (
        cube.cumsum(),
        cube.cumsum(1),
        cube.cumprod(-1),
        small.cumsum(),
        small.cumsum(dtype=np.int8),
    ),
    lambda no_rows, point, v, w: (
        no_rows.cumsum(0),
        no_rows.T.cumsum(1),
        point.cumsum(),
        np.cumsum(v, out=w),
    ),
    lambda a, v: (np.cumulative_sum(v, include_initial=True), np.cumulative_prod(a, axis=0)),
)
def test_reductions(case):
    check(case)


@table(
    lambda a, table: (
        np.add.reduce(a),
        np.maximum.reduce(a, None),
        np.bitwise_xor.reduce(table, 1),
        np.logical_xor.reduce(table),
    ),
    lambda a, table: (
        np.subtract.reduce(a, 1),
        np.hypot.reduce(a, None),
        np.gcd.reduce(table * 6),
        np.divide.reduce(table + 1),
    ),
    lambda a, mask, gaps: (
        np.logaddexp.reduce(a, where=mask),
        np.fmax.reduce(gaps, 1),
        np.subtract.reduce(a, initial=1),
    ),
    lambda a: (np.maximum.reduce([a, -a, a * 2]), np.logical_and.reduce([a > 0, a < 1])),
    lambda a, flags, k: (
        np.maximum.accumulate(a, 1),
        np.subtract.accumulate(a),
        np.logical_or.accumulate(flags),
        np.bitwise_xor.accumulate(k),
    ),
    lambda a, k: (np.add.outer(a[0], k), np.subtract.outer(k, a), np.greater.outer(k, 2)),
    lambda v, a, k: (
        np.add.reduceat(v, k),
        np.maximum.reduceat(a, [0, 2], 1),
        np.subtract.reduceat(v, [1, 4]),
        np.add.reduceat(v, []),
    ),
    lambda v, w, k: (
        added_at(np.add, v, k, w),
        added_at(np.maximum, w, k, 0.5),
        added_at(np.subtract, k, [0, 0], 1),
    ),
    lambda a, k: (added_at(np.add, a, (k, k), 1), added_at(np.multiply, a, k, a[0].copy())),
    lambda single, k, v: added_at(np.add, single[0], k, v),
    lambda small, pixels, k: (
        added_at(np.add, small, k, k * 50),
        added_at(np.add, pixels, k, 1),
        added_at(np.add, k, [1, 1], 0.75),
    ),
    lambda v, a, k, z: (
        added_at(np.negative, v, k),
        added_at(np.divide, a, k, 2),
        added_at(np.add, z, k, 1j),
        added_at(np.multiply, z, k, 2j),
    ),
)
def test_ufunc_methods(case):
    check(case)


@table(
    lambda a, single, table: (
        a.mean(0),
        single.mean(),
        table.mean(1),
        a.mean(dtype=np.float32),
        table.var(),
        single.std(1),
    ),
    lambda a, mask: (
        a.var(0, ddof=1, keepdims=True),
        a.mean(0, where=mask),
        a.std(where=mask),
        np.var(a, correction=1),
    ),
    lambda a, nothing: (
        np.std(a, 1, mean=a.mean(1, keepdims=True)),
        nothing.mean(),
        nothing.var(),
        a[:1].var(0, ddof=1),
    ),
    lambda a, table, even: (
        np.average(a),
        np.average(a, 1, even**2, True),
        np.average(table, weights=table),
        np.average(a, 0, returned=True),
    ),
    lambda cube: np.average(cube, (2, 0), cube[:, 0].T ** 2, keepdims=True),
    lambda a, v, w: (np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(v), np.cov(v, w, ddof=2)),
    lambda v, w, k, zz: (
        np.cov(v, w, fweights=k),
        np.cov(v, w, fweights=k, aweights=v * v),
        np.cov(zz),
        np.corrcoef(zz),
    ),
    lambda a, v, w, single: (
        np.corrcoef(a.T),
        np.corrcoef(v, w),
        np.corrcoef(v),
        np.cov(single, dtype=np.float32),
    ),
    lambda gaps: (
        np.nansum(gaps, 1),
        np.nanprod(gaps),
        np.nanmax(gaps, 1),
        np.nanmin(gaps, 0),
        np.nanmax(gaps, 1, initial=3),
    ),
    lambda gaps: (
        np.nanmean(gaps, 1),
        np.nanvar(gaps, 1, ddof=3),
        np.nanstd(gaps),
        np.nancumsum(gaps),
        np.nancumprod(gaps, 0),
    ),
    lambda gaps, table, single: (
        np.nanargmax(gaps, 0),
        np.nanargmin(gaps),
        np.nanmax(table),
        np.nanmean(table),
        np.nanstd(single, 0),
    ),
)
def test_statistics(case):
    check(case)


@table(
    lambda v, even, ties, long: (np.median(v), np.median(even), np.median(ties), np.median(long[1:])),
    lambda cube, single: (np.median(cube, 1), np.median(cube, (0, 2), keepdims=True), np.median(single, 0)),
    lambda gaps, odd, nothing, pixels: (
        np.median(gaps, 1),
        np.nanmedian(gaps, 1),
        np.nanmedian(odd),
        np.median(nothing),
        np.median(pixels),
    ),
    lambda a, x: (
        np.quantile(a, x),
        np.percentile(a, [0, 25, 100], 1),
        np.quantile(a, [x], 0, keepdims=True),
    ),
    lambda single, k: (
        np.percentile(single[0], 30),
        np.percentile(single[0], [30]),
        np.percentile(k, 50),
        np.quantile(k, 1),
    ),
    lambda long, gaps: (
        np.quantile(long, np.linspace(0, 1, 11)),
        np.nanpercentile(gaps, 40, 1),
        np.quantile(gaps, 0.4, 1),
    ),
    lambda gaps: np.nanquantile(gaps, np.linspace(0, 1, 9), 1),
)
def test_quantiles(case):
    check(case)


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods(method):
    fractions = np.array([0, 0.1, 0.25, 0.3, 5 / 12, 0.5, 0.75, 1])
    agrees(lambda v, q: np.quantile(v, q, method=method), normal(6), fractions, compiler=COMPILER)


@table(
    lambda a, odd: (np.sort(a), np.sort(a, 0), np.sort(a, None), np.sort(odd), np.argsort(odd, stable=True)),
    lambda ties, long: (np.argsort(ties, kind="stable"), np.sort(long), np.sort(ties > 0)),
    lambda long, odd: np.argsort(np.append(odd, long), stable=True),
    lambda long: np.sort(np.stack([long, -long], 1), 0),
    lambda nothing, pixels, z: (np.sort(nothing), pixels.argsort(stable=True), np.sort(z.round())),
    lambda a: sorted_in_place(a),
    lambda table, k, v: (np.lexsort((v, k)), np.lexsort(table)),
    lambda long, odd: (
        np.partition(long, 9)[9],
        np.sort(np.argpartition(long, -3)[-3:]),
        np.partition(odd, 6)[6:],
    ),
    lambda a, ties: (
        np.partition(a, 2, 0)[2],
        np.sort(np.partition(ties, 20)[:20]),
        np.partition(a, [1, 3])[:, 3],
    ),
    lambda rising, a, x: (
        np.searchsorted(rising, a),
        rising.searchsorted(x),
        np.searchsorted(rising, rising, "right"),
    ),
    lambda odd, nothing, k: (
        np.searchsorted(np.sort(odd), odd),
        np.searchsorted(nothing, odd),
        np.searchsorted(k, 2.5, sorter=np.argsort(k)),
    ),
    lambda rising, a: (
        np.digitize(a, rising),
        np.digitize(rising, rising[::-1], right=True),
        np.digitize(0.5, rising[::-1]),
    ),
    lambda table, odd, nothing: (
        np.unique(table),
        np.unique(odd),
        np.unique(odd, equal_nan=False),
        np.unique(nothing, return_counts=True),
    ),
    lambda ties, table: (np.unique(ties, True, True, True), np.unique(table, return_inverse=True)),
    lambda table: (np.unique(table[:, :2], True, True, True, 0), np.unique(table[:1], axis=1)),
    lambda table, k, ties, odd: (
        np.isin(table, [0, 2]),
        np.isin(k * 2, ties, invert=True),
        np.isin(odd, odd),
        np.isin(3, k),
    ),
    lambda table, k: (np.union1d(k, table), np.intersect1d(k, table), np.setdiff1d(k, table)),
    lambda table, k: (np.setxor1d(k, table), np.intersect1d(k, table, return_indices=True)),
    lambda k: (np.unique_counts(k).counts, np.unique_all(k), np.unique_inverse(k), np.unique_values(k).sum()),
)
@pytest.mark.sampled(one_in=3)
def test_sorting(case):
    check(case)


@pytest.fixture(scope="module")
def native_sorts():
    return vt.jit(lambda x: (np.sort(x), np.argsort(x), np.nanmedian(x)))


def awkward_keys(length):
    random = np.random.default_rng(length)
    extremes = np.array([-(2**63), 2**63 - 1])
    yield random.normal(size=length)
    yield np.exp(30 * random.normal(size=length))
    yield np.append(random.normal(size=length), [np.nan, 1e300, np.nan])
    yield random.choice([1.7e308, -1.7e308, 1.0, 2.0, 0.0, -0.0, np.inf, -np.inf, np.nan], length)
    yield random.choice([0, 5e-324, 1e-323], length)
    yield np.full(length, np.nan)
    yield random.integers(*extremes, length)
    yield np.append(extremes, random.integers(0, 99, length))
    yield np.full(length, 7)


@pytest.mark.parametrize("length", [32, 33, 47, 64, 65, 1000, 40_001])
@pytest.mark.sampled(one_in=2)
def test_sorting_and_selecting_awkward_keys(native_sorts, length):
    for keys in awkward_keys(length):
        ordered, order, median = native_sorts(keys)
        np.testing.assert_array_equal(order, np.argsort(keys, stable=True))
        assert ordered.tobytes() == keys[order].tobytes()
        np.testing.assert_array_equal(median, np.nanmedian(keys))


@table(
    lambda k, v, pixels: (
        np.bincount(k),
        np.bincount(k, v, 9),
        np.bincount(k[:0], minlength=2),
        np.bincount(pixels),
    ),
    lambda a, single, ties: (
        np.histogram(a),
        np.histogram(single, 4),
        np.histogram(ties, 8),
        np.histogram(ties * 0, 3),
    ),
    lambda a, n: (
        np.histogram(a, n, (-1, 1), density=True),
        np.histogram(a, n, weights=a),
        np.histogram_bin_edges(a, n),
    ),
    lambda odd, nothing, ties: (
        np.histogram(odd, 4, (-2.5, 1.5)),
        np.histogram(nothing, 2),
        np.histogram(ties, [-2, 0, 0, 3]),
    ),
    lambda a, rising, table: (np.histogram(a, rising, density=True), np.histogram(a, rising, weights=table)),
    lambda v, w: (np.histogram2d(v, w, 3), np.histogram2d(v, w, (2, 3), [[-1, 1], [-2, 2]], True, v * v)),
    lambda v, w, rising, a: (
        np.histogram2d(v, w, rising),
        np.histogram2d(v, w, [rising, 2]),
        np.histogramdd(a[:, :3], 2),
    ),
)
def test_counting(case):
    check(case)


@table(
    lambda no_rows: no_rows.max(0),
    lambda nothing: nothing.argmin(),
    lambda a: a.sum(2),
    lambda a: a.sum((0, 0)),
    lambda a, mask: a.max(where=mask),
    lambda a, v: a.sum(0, out=v),
    lambda a: np.subtract.reduce(a, None),
    lambda a: np.bitwise_or.reduce(a),
    lambda v: np.add.reduceat(v, [7]),
    lambda v, k: np.add.at(v, k + 3, 1),
    lambda v: np.average(v, weights=v * 0),
    lambda a, even: np.average(a, weights=even),
    lambda gaps: np.nanargmax(gaps, 1),
    lambda v: np.percentile(v, 101),
    lambda v: np.quantile(v, 0.5, method="best"),
    lambda nothing: np.quantile(nothing, 0.5),
    lambda point: np.sort(point),
    lambda v: np.partition(v, 7),
    lambda v: np.digitize(v, v),
    lambda v: np.bincount(v),
    lambda k: np.bincount(k - 1),
    lambda odd: np.histogram(odd),
    lambda v: np.histogram(v, 0),
    lambda v: np.histogram(v, v),
)
def test_errors(case):
    check_raises(case)


@table(
    lambda v: np.quantile(v, 0.5, method="inverted_cdf", weights=v),
    lambda a, single: a.sum(0, out=single[0]),
    lambda z: np.median(z),
)
def test_refusals(case):
    check_refused(case)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((5,), None, np.float64),
        ((43,), None, np.float32),
        ((531,), None, np.float32),
        ((9, 31), None, np.float32),
        ((2, 137), 1, np.float64),
        ((20, 2), 0, np.float32),
        ((20, 1), 0, np.float32),
        ((3, 2, 19), (0, 2), np.float32),
        ((150,), None, np.complex64),
    ],
)
def test_exact_sums_have_numpys_bits(shape, axis, dtype):
    values = (
        normal(*shape) * np.exp(3j * normal(*shape)) if dtype is np.complex64 else normal(*shape)
    ).astype(dtype)
    got = COMPILER(vt.jit(lambda a: (a.sum(axis), a.mean(axis)), exact=True))(values)
    np.testing.assert_array_equal(got, (values.sum(axis), values.mean(axis)))
