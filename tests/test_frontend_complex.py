"""Complex numbers and arrays, against NumPy and Python."""

import cmath
import itertools
import math

import numpy as np
import pytest
from support import agrees, assert_same, interpreted, normal, traced

import volte as vt


def same(f, *args):
    agrees(f, *args, compiler=interpreted)


def waves(*shape, dtype=np.complex128):
    return (normal(*shape) + 1j * normal(*shape)[::-1]).astype(dtype)


EDGES = [-np.inf, -3.5, -1.0, -0.3, -0.0, 0.0, 1e-20, 1.0, 30.0, 1e30, np.inf, np.nan]
GRID = np.array([complex(x, y) for x, y in itertools.product(EDGES, EDGES)])
UNARY = """negative positive conjugate square reciprocal absolute sign rint isnan isinf isfinite logical_not sqrt
    exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"""
BINARY = """add subtract multiply divide power equal not_equal less less_equal greater greater_equal maximum
    minimum fmax fmin logical_and logical_or logical_xor"""


def assert_close(got, want):
    """By parts, each at the scale of the whole number. The signs of infinities beside a NaN are not specified."""
    assert got.dtype == want.dtype
    if want.dtype.kind == "b":
        return np.testing.assert_array_equal(got, want)
    size = np.nan_to_num(np.abs(want), posinf=0)
    for mine, theirs in ((got.real, want.real), (got.imag, want.imag)):
        mine, theirs = (np.where(np.isnan(want), abs(part), part) for part in (mine, theirs))
        tolerance = 16 * np.finfo(want.dtype).eps
        close = np.isclose(
            mine, theirs, tolerance, tolerance * size + np.finfo(want.dtype).tiny, equal_nan=True
        )
        assert close.all(), (np.flatnonzero(~close), got[~close], want[~close])
    return None


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", UNARY.split())
def test_unary_ufuncs_on_edges(name, dtype):
    ufunc, z = getattr(np, name), GRID.astype(dtype)
    z = z[~np.isclose(np.abs(z.real), 1e30)] if name == "square" else z  # NumPy may fuse its products
    with np.errstate(all="ignore"):
        assert_close(interpreted(lambda z: ufunc(z))(z), ufunc(z))


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_ufuncs(name):
    ufunc = getattr(np, name)
    values = [0, 2, -3, 1j, 0.5 - 2j, 2 + 1j, -1.5 + 0.25j] + [complex(np.nan, 1), np.inf] * (name != "power")
    z, w = np.array(list(itertools.product(values, values))).T.copy()
    with np.errstate(all="ignore"):
        assert_close(interpreted(lambda z, w: ufunc(z, w))(z, w), ufunc(z, w))


@pytest.mark.parametrize("name", "sqrt exp log log10 sin tan cosh asin acosh atan atanh phase polar".split())
def test_cmath_raises_as_python_does(name):
    function = getattr(cmath, name)
    for z in (0.5 - 2j, 0j, 1j, 1.0, -2, 800 + 1j, complex(0, math.inf)):
        same(lambda z: function(z), z)


SCALARS = [
    lambda z, w: z / w,
    lambda z, w: z**w,
    lambda z, w: (z**3, z**-2, z**0.5, abs(z), -z, z.conjugate(), z.real, w.imag),
    lambda z, w: (z == w, z != 2, bool(w), complex(z, w), complex(z.real, 2)),
    lambda z, w: z * np.float32(2) + w,
    lambda z, w: float(z + 1j) if type(z) is complex else 0.0,
    lambda z, w: z < w,
    lambda z, w: z if z.real > 0 else 0.0 * z,
]


@pytest.mark.parametrize("f", SCALARS)
def test_scalars_keep_their_rules_and_types(f):
    for z, w in ((1 - 2j, 0.5 + 1j), (2j, 0), (np.complex64(1 + 2j), 3.0), (-1 + 1j, np.float64(2))):
        same(f, z, w)


def test_a_python_complex_takes_a_float64_for_a_float():
    assert type(interpreted(lambda x: 1j * x)(np.float64(2))) is type(1j * np.float64(2))


ARRAYS = [
    lambda z: (z * z.conj() + 1 / z - z**2).sum(axis=0),
    lambda z: (z.prod(), z.max(), z.min(axis=1), z.any(), np.angle(z), np.iscomplexobj(z)),
    lambda z: z @ z.T,
    lambda z: np.where(z.real > 0, z, 0),
    lambda z: np.concatenate([z, z.imag])[::-2, [0, 2]],
    lambda z: np.array([z[0, 0], 1, 2j]) + np.array([1j, 2, 3]),
    lambda z: z.T.reshape(-1)[z.T.ravel().imag > 0],
    lambda z: z.astype(np.complex64) * 2j + np.zeros(z.shape, complex),
    lambda z: z // 2,
]


@pytest.mark.parametrize("f", ARRAYS)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arrays(f, dtype):
    same(f, waves(5, 6, dtype=dtype))


def write_through(z):
    z.real[0] = 1
    z.imag *= 2
    z[1:] = z[:-1]
    z[2, 1] += 1j
    z[z.real < 0] = 3
    z[:, 0].real = z[:, 1].imag
    np.add.at(z, ([0, 0], [1, 1]), 1j)
    return z.imag


@pytest.mark.parametrize("view", [lambda z: z, lambda z: z.T, lambda z: z[::-1, 1::2]])
def test_parts_write_through(view):
    mine, theirs = waves(6, 7), waves(6, 7)
    got = interpreted(write_through)(view(mine))
    assert_same((got, mine), (write_through(view(theirs)), theirs))
    assert np.shares_memory(got, mine)
    same(lambda z: write_through(z * 2), view(mine))


def test_results_share_memory_as_in_numpy():
    def f(x):
        z = x * 1j
        return z, z.imag, z[1:]

    z, imaginary, tail = interpreted(f)(normal(5))
    imaginary[2] = 7
    assert z[2].imag == tail[1].imag == 7


def test_a_part_that_a_loop_chooses_is_a_view():
    def f(z, w):
        chosen = z.imag[:, 0]
        for k in range(len(w)):
            chosen = w.real[:, k]
        return chosen

    z, w = waves(6, 6), waves(6, 6)
    interpreted(f)(z, w)[:] = 7
    assert (w.real[:, 5] == 7).all()


def test_a_flattened_part_is_a_copy():
    def f(x):
        z = x * (1 + 1j)
        z.real.ravel()[0] = 5
        return z

    with pytest.raises(vt.CompileError, match="share memory"):
        interpreted(f)(normal(5))


def test_loops_carry_complex_values():
    def f(c, n):
        z, total = np.zeros_like(c), 0.0
        for _ in range(n):
            z = z * z + c
            z, c = z[abs(z) < 2], c[abs(z) < 2]
            total += z.sum()
        return z, total

    same(f, waves(9) / 2, 4)


def test_the_ir_sees_only_reals():
    body = traced(lambda z: np.exp(z).sum(), waves(5)).body
    assert [len(parameter.type.shape) for parameter in body.parameters] == [2]
    assert [result.type.dtype for result in body.results] == [np.float64] * 2


def test_complex_values_differentiate_as_pairs():
    def f(x):
        z = np.exp(1j * x) * (x + 2j)
        return (abs(z / (1 + z)) ** 2).sum() + np.sqrt(z).imag.sum()

    x, step = normal(5), 1e-6
    want = [(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(5)]
    np.testing.assert_allclose(interpreted(vt.grad(f))(x), want, rtol=1e-6)
