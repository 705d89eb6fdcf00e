"""Elementwise functions, sampled functions and polynomials, compared with NumPy."""

import itertools

import numpy as np
import pytest
from library_cases import COMPILER, check, check_raises, table
from numpy.polynomial import chebyshev, legendre, polynomial
from support import agrees

UFUNCS = sorted(
    {value for value in vars(np).values() if isinstance(value, np.ufunc) and value.signature is None}
    - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
EXACT = (np.nextafter, np.spacing, np.frexp, np.modf, np.fmod, np.sign, np.heaviside)


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        form = np.finfo(dtype)
        sizes = [
            0,
            form.smallest_subnormal,
            form.tiny,
            0.3,
            1,
            np.nextafter(dtype(8), dtype(0)),
            form.max,
            np.inf,
        ]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    form = np.iinfo(dtype)
    return np.array([value for value in (form.min, -6, -1, 0, 1, 4, form.max) if value >= form.min], dtype)


def operands(ufunc, dtype):
    return np.array(list(itertools.product(edges(dtype), repeat=ufunc.nin))).T.copy()


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_numeric_ufunc(ufunc):
    takes_floats = "d" * ufunc.nin in (signature.partition("->")[0] for signature in ufunc.types)
    values = np.array([0.5, -2.5, 1.25]) if takes_floats else np.array([5, -12, 2])

    def f(x, y):
        inputs = (x, y)[: ufunc.nin]
        result = ufunc(*inputs)
        if ufunc.nout == 1:
            return result, ufunc(*inputs, out=np.zeros_like(result), where=x > 0)
        return result

    agrees(f, values, np.abs(values[::-1]), compiler=COMPILER)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ufunc", EXACT, ids=lambda ufunc: ufunc.__name__)
def test_float_edges_bit_for_bit(ufunc, dtype):
    values = operands(ufunc, dtype)
    with np.errstate(all="ignore"):
        want = np.array(ufunc(*values))
    got = np.array(COMPILER(lambda *parts: ufunc(*parts))(*values))
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_rounds_once(dtype):
    exponents = np.array([-(2**40), -2097, -1075, -1074, -1030, -149, -1, 0, 127, 1024, 2097, 2**40])
    with np.errstate(all="ignore"):
        want = np.ldexp(edges(dtype)[:, None], exponents)
    got = COMPILER(lambda x, e: np.ldexp(x[:, None], e))(edges(dtype), exponents)
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
@pytest.mark.parametrize(
    "ufunc", [np.gcd, np.lcm, np.fmod, np.divmod, np.bitwise_count, np.sign], ids=lambda ufunc: ufunc.__name__
)
def test_integer_edges(ufunc, dtype):
    agrees(lambda *parts: ufunc(*parts), *operands(ufunc, dtype), compiler=COMPILER)


@table(
    lambda odd: (
        np.isposinf(odd),
        np.isneginf(odd),
        np.fix(odd),
        np.logaddexp2(odd, odd[:, None]),
        np.fmax(odd, 1),
    ),
    lambda v, k, single: (
        np.sinc(v / 100),
        np.sinc(k),
        np.sinc(single),
        np.i0(v * 30),
        np.i0(single),
        np.i0(0),
    ),
    lambda v, w, k: (
        np.divmod(v, 0.5, out=(v, w)),
        np.modf(k),
        np.frexp(k[0]),
        np.fmod(k, 2, out=k, where=k > 1),
    ),
    lambda a, pixels: (
        np.clip(a, 0, 1),
        a.clip(max=a[0]),
        np.clip(pixels, -5, 300),
        np.clip(a, min=0),
        np.clip(2, 0, 1),
    ),
    lambda a, k, z: (
        np.round(a, 2),
        (a * 100).round(-1),
        np.round(k * 17, -1),
        np.round(k),
        np.round(z, 1),
        np.round(2.5),
    ),
    lambda odd, k: (
        np.nan_to_num(odd),
        np.nan_to_num(odd * (1 + 0j), nan=1, posinf=2),
        np.nan_to_num(k),
        np.nan_to_num(odd, False),
    ),
    lambda odd, k: (
        np.isclose(odd, odd[:, None]),
        np.isclose(odd, odd, equal_nan=True),
        np.isclose(k, 3, atol=1),
        np.isclose(1, 1.0),
    ),
    lambda v, w, z: (np.allclose(v, v + 1e-9), np.allclose(v, w), np.allclose(z, z), np.isclose(v, w, 2.0)),
    lambda v, a, odd: (
        np.array_equal(v, v),
        np.array_equal(v, a),
        np.array_equal(v, odd),
        np.array_equal(odd, odd, True),
    ),
    lambda mask, pixels: (
        np.packbits(mask),
        np.packbits(mask, 1, bitorder="little"),
        np.unpackbits(pixels),
        np.unpackbits(pixels, count=-3, bitorder="little"),
    ),
)
def test_elementwise(case):
    check(case)


@table(
    lambda a, flags, v: (
        np.diff(a),
        np.diff(a, 2, 0),
        np.diff(flags),
        np.diff(v, prepend=0, append=[1, 2]),
        np.diff(v, 0),
    ),
    lambda a, k: (np.ediff1d(a), np.ediff1d(k, 9, [1, 2]), np.diff(k[:1], 2)),
    lambda a, k, single: (
        np.gradient(a),
        np.gradient(k, 2),
        np.gradient(single, 0.1, axis=1),
        np.gradient(a, 1, 2, edge_order=2),
    ),
    lambda v, rising, z: (
        np.gradient(v, rising),
        np.gradient(v, rising, edge_order=2),
        np.gradient(z),
        np.gradient(v[:2]),
    ),
    lambda a, v, rising: (
        np.trapezoid(v),
        np.trapezoid(v, rising),
        np.trapezoid(a, rising[:5], axis=0),
        np.trapezoid(a, a),
        np.trapezoid(a, dx=2),
    ),
    lambda a, k: (np.unwrap(a * 4), np.unwrap(a * 4, 4, 0), np.unwrap(k, period=4)),
    lambda a, v, rising, x: (
        np.interp(a * 2, rising, v),
        np.interp(rising, rising, v, -1, 9),
        np.interp(x, [0, 1], [2, 4]),
    ),
    lambda odd, v, rising: (
        np.interp(odd, rising, v, right=5),
        np.interp(odd, [0], [1]),
        np.interp(np.arange(14) / 2, np.arange(8), odd),
    ),
    lambda a, z, rising: (
        np.interp(a[0] * 5, rising[1:], z),
        np.interp(a[0] * 9, rising, rising**2, period=4),
    ),
    lambda v, even: [
        (np.convolve(v, even[:4], mode), np.convolve(even, v, mode)) for mode in ("full", "same", "valid")
    ],
    lambda v, z: [
        (np.correlate(v, z, mode), np.correlate(z, v, mode), np.correlate(v[:3], v, mode))
        for mode in ("full", "same", "valid")
    ],
    lambda k, odd, flags: (
        np.convolve(k, [1, 2, 1]),
        np.convolve(k, odd[2:4]),
        np.convolve(flags, flags),
        np.convolve(k, 2),
    ),
    lambda n: (
        np.hanning(2 * n),
        np.hamming(n),
        np.blackman(7)[1:-1],
        np.bartlett(n),
        np.kaiser(5, n),
        np.hanning(1),
        np.hamming(0),
    ),
)
def test_sampled_functions(case):
    check(case)


@table(
    lambda v, a, k, x, z: (
        np.polyval(v, a),
        np.polyval(k, 2),
        np.polyval([1, 2.5], x),
        np.polyval(k, z),
        np.polyval(v[:0], x),
    ),
    lambda single: (
        np.polyval([1.0, 2.0], single),
        np.polyval(single[0], single),
        polynomial.polyval(0.5, single[0]),
    ),
    lambda v, w, x: (
        polynomial.polyval(w, v),
        chebyshev.chebval(w, v),
        legendre.legval(w, v),
        legendre.legval(x, [2]),
    ),
    lambda v, k: (np.polyder(v), np.polyder(k, 2), np.polyint(k), np.polyint(v, 2, [1, 2])),
    lambda v, k: (np.polyadd(v, k[:3]), np.polysub(k[:3], v), np.polymul(k[1:], v)),
    lambda v, k, n: (np.vander(v, n), np.vander(k, increasing=True), np.vander(v, 0)),
    lambda n: (legendre.leggauss(n), chebyshev.chebgauss(4)),
    lambda k, v: np.poly1d(k[1:])(v),
)
def test_polynomials(case):
    check(case)


@table(
    lambda v: np.diff(v, -1),
    lambda point: np.diff(point),
    lambda v: np.gradient(v[:1]),
    lambda v: np.gradient(v, v[1:]),
    lambda v: np.interp(v, v, v[1:]),
    lambda v, nothing: np.interp(v, nothing, nothing),
    lambda v, nothing: np.convolve(v, nothing),
    lambda v, a: np.convolve(v, a),
    lambda v: np.convolve(v, v, "middle"),
    lambda v: np.gcd(v, v),
    lambda k: np.unpackbits(k),
)
def test_errors(case):
    check_raises(case)
