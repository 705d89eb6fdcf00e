"""The library's functions differentiate like any other code, and hand back memory of their own where NumPy does."""

import numpy as np
import pytest
from derivative_checks import Forward, assert_close, check_derivatives, difference, interpreted
from library_cases import COMPILER, arguments, table
from numpy.lib.stride_tricks import sliding_window_view
from support import agrees, normal


@table(
    lambda a: np.sort(a, 0),
    lambda long: np.sort(long),
    lambda long: np.partition(long, 7)[7],
    lambda a: np.median(a, 1),
    lambda long: np.median(long[1:]),
    lambda long: np.percentile(long, [10, 55]),
    lambda long: np.quantile(long, np.linspace(0.1, 0.9, 9)),
    lambda v: np.quantile(v, np.sin(v[0]) ** 2),
    lambda v: np.unique(v),
    lambda a, rising: np.interp(a[0], rising[1:] + 0.01 * a[1], a[2]),
    lambda v, k: np.bincount(k, v * v),
    lambda v, w: np.histogram(w, 3, weights=v**2, density=True)[0],
    lambda a: np.convolve(a[0], a[1, :3], "same") + np.correlate(a[2], a[3], "full")[:6],
    lambda a: np.gradient(a[0], np.cumsum(a[1] ** 2 + 1), edge_order=2) + np.trapezoid(a, a[0]).sum(),
    lambda a: np.pad(a, 2, "reflect") * np.pad(a, 2, "wrap") + np.pad(a, 2, constant_values=a[0, 0]),
    lambda v, k: np.repeat(v, k).sum() * np.repeat(v, 2) * np.tile(v, 2),
    lambda v: np.insert(np.delete(v, 2), 1, v[0] ** 2) @ np.diag(v) @ np.vander(v, 3),
    lambda a: np.corrcoef(a) + np.average(a, 1, a[0] ** 2),
    lambda a: np.nanmax(a, 0) + np.nanstd(a, 0) + np.hypot.reduce(a) + np.maximum.accumulate(a, 1)[0],
    lambda a: (
        np.polyval(a[0], a[1]) + np.add.reduceat(a[2], [0, 2]).prod() + np.linspace(a[3, 0], a[3, 1], 6)
    ),
    lambda v: np.sinc(v) + np.i0(v) + np.frexp(v)[0] + np.modf(v)[0] + np.unwrap(4 * v) + np.fmod(v, 0.3),
    lambda a: sliding_window_view(a, (2, 3)).max((2, 3)),
)
def test_derivatives(case):
    check_derivatives(case, *arguments(case), compiler=COMPILER)


ON_THE_AXES = np.array([0, 0.5, -0.5, 0.5j, -0.5j, 0.5 + 0.5j])
SMOOTH_THERE = {
    "sqrt": lambda z: np.sqrt(z + 1) + np.sqrt(z + 1j),
    "log": lambda z: np.log(z + 1) + np.log(z + 1j),
    "power": lambda z: z ** np.arange(1, 7) + (z + 2) ** (2 * z),
    "inverse sines": lambda z: np.arcsin(z) + 2 * np.arccos(z) + np.arccosh(z + 2),
    "inverse tangents": lambda z: np.arctan(z) + np.arctanh(z),
}


@pytest.mark.parametrize("name", SMOOTH_THERE)
def test_complex_functions_have_no_kinks_on_the_axes(name):
    function = SMOOTH_THERE[name]

    def f(x):
        return (function(ON_THE_AXES + x[0] + 1j * x[1]) * (1 + 2j)).real

    origin, direction = np.zeros(2), np.array([0.6, 0.8])
    assert_close(interpreted(Forward(f))(origin, direction), difference(f, origin, direction), 1e-6)


def test_the_complex_logarithm_curves_on_the_real_axis():
    curvature = Forward(Forward(lambda y: np.log(1 + 1j * y).real))
    assert_close(interpreted(curvature)(np.zeros(1), np.ones(1), np.ones(1)), 1.0, 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.roll(a, 0),
        lambda a: np.pad(a, 0, "mean"),
        lambda a: np.tile(a, 1),
        lambda a: np.resize(a, 4),
        lambda a: np.concatenate(a),
        lambda a: np.stack(a),
        lambda a: np.block([a]),
        lambda a: np.meshgrid(a[0])[0],
        lambda a: np.ix_(a[0])[0],
        lambda a: np.diff(a, 0),
        lambda a: np.polyder(a[0], 0),
        lambda a: np.sum(a, ()),
        lambda a: np.nansum(a, ()),
        lambda a: np.take(a, 0, 0),
        lambda a: np.round(a),
        lambda a: np.nan_to_num(a),
        lambda a: np.nan_to_num(a, copy=False),
        lambda a: np.clip(a, None, None),
        lambda a: np.trim_zeros(a[0]),
        lambda a: np.rot90(a, 0),
        lambda a: np.broadcast_arrays(a, 1)[0],
        lambda a: a.reshape(3, 10, order="F").copy(),
        lambda a: a.T.ravel("F"),
        lambda a: np.asfortranarray(a.T),
        lambda a: a.astype(a.dtype, copy=False),
        lambda a: np.array(a, ndmin=3, copy=None),
    ],
    ids=lambda function: f"line{function.__code__.co_firstlineno}",
)
@pytest.mark.parametrize("dtype", [float, int])
def test_writes_to_a_result_reach_the_argument_as_in_numpy(function, dtype):
    def f(a):
        result = function(a)
        result[...] = 9
        return result.sum()

    agrees(f, (5 * normal(5, 6)).astype(dtype), compiler=COMPILER)
