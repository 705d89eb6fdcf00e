"""Fourier transforms against NumPy and SciPy, for every kind of length."""

import numpy as np
import pytest
import scipy.fft
from derivative_checks import check_derivatives
from numerical import cases, complex_normal, matches
from numpy import fft
from support import normal, traced

from volte.ir import nodes
from volte.library import stockham

X, Z, CUBE = normal(6), complex_normal(5, 6), normal(2, 5, 3)


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    """Short transforms then take every path."""
    monkeypatch.setattr(stockham, "LARGEST_RADIX", 5)
    monkeypatch.setattr(stockham, "ENOUGH_LANES", 4)
    monkeypatch.setattr(stockham, "SHORTEST_TURNED", 2)


@pytest.mark.parametrize(
    "shape", [(1,), (2,), (16,), (30,), (7,), (2, 12), (2, 7), (5, 8), (0, 5), (0,)], ids=str
)
def test_lengths(shape):
    matches(lambda z: fft.fft(z), complex_normal(*shape))


@cases(
    (lambda z: fft.ifft(z, axis=0), Z),
    (lambda x, n: fft.fft(x, n, norm="ortho"), X.astype(np.float32), 9),
    (lambda x: fft.ifft(x, 4, norm="forward"), np.arange(6)),
    (lambda x: fft.fft(x, norm="other"), X),
    (lambda x: fft.fft(x, axis=1), X),
    (lambda x: fft.rfft(x), CUBE),
    (lambda z: fft.rfft(z), Z),
    (lambda z: fft.irfft(z), Z[0]),
    (lambda z: fft.irfft(z, 5), Z[0].astype(np.complex64)),
    (lambda z: fft.irfft(z, 15), Z[0]),
    (lambda z: fft.fft2(z), Z),
    (lambda x: fft.ifftn(x, (4, -1), (2, 0)), CUBE),
    (lambda x: fft.rfftn(x), CUBE),
    (lambda z: fft.irfft2(z), Z),
    (lambda x: scipy.fft.rfft(x, workers=-1), X),
    (lambda z: scipy.fft.ifft2(x=z, norm="ortho"), Z),
    (lambda n: (fft.fftfreq(n, 0.1), fft.fftfreq(n + 1), scipy.fft.rfftfreq(n, d=2)), 7),
    (lambda n: fft.fftfreq(n), 0),
    (lambda z: (fft.fftshift(z), fft.ifftshift(z, 0), scipy.fft.fftshift(z, axes=(-1,))), Z),
    (lambda x: np.angle(fft.rfft(x)), np.array([-3.0, -1, -2, 0])),
)
def test_forms(case):
    matches(*case)


@pytest.mark.parametrize("length", [7, 12])
def test_derivatives(length):
    check_derivatives(lambda x: np.abs(fft.rfft(x)), normal(length))


def test_several_axes_share_one_copy_of_the_passes():
    def sines(f):
        return sum(isinstance(op, nodes.Apply) and op.name == "sin" for op in traced(f, Z).body.walk())

    assert sines(lambda z: fft.fft2(z)) == sines(lambda z: fft.fft(z))
