"""Fourier transforms against NumPy and SciPy, for every kind of length."""

import numpy as np
import scipy.fft
from derivative_checks import check_derivatives
from numerical import cases, complex_normal, matches
from numpy import fft
from support import normal, traced

import volte as vt
from volte.ir import nodes
from volte.ir.programs import subroutines

X, Z, CUBE = normal(6), complex_normal(5, 6), normal(2, 5, 3)


def test_every_kind_of_length_from_one_compile():
    """Powers of two, small and large primes and mixtures, with one lane and with many."""
    transform = vt.jit(lambda z: fft.fft(z))
    for shape in [*((5, n) for n in (*range(5, 70), 360, 1009, 3599, 4096)), (40, 48), (40, 67)]:
        matches(lambda z: fft.fft(z), complex_normal(*shape), compiler=lambda _: transform)


@cases(
    (lambda z: fft.fft(z), complex_normal(1)),
    (lambda z: fft.fft(z), complex_normal(0)),
    (lambda z: fft.fft(z), complex_normal(0, 5)),
    (lambda z: fft.ifft(z, axis=0), Z),
    (lambda x, n: fft.fft(x, n, norm="ortho"), X.astype(np.float32), 9),
    (lambda x: fft.ifft(x, 4, norm="forward"), np.arange(6)),
    (lambda x: fft.fft(x, norm="other"), X),
    (lambda x: fft.fft(x, axis=1), X),
    (lambda x: fft.rfft(x), CUBE),
    (lambda z: fft.rfft(z), Z),
    (lambda z: fft.irfft(z, 5), Z[0].astype(np.complex64)),
    (lambda z: fft.irfft(z, 15), Z[0]),
    (lambda x: fft.ifftn(x, (4, -1), (2, 0)), CUBE),
    (lambda x: fft.rfftn(x), CUBE),
    (lambda z: fft.irfft2(z), Z),
    (lambda z: scipy.fft.ifft(x=z, norm="ortho", workers=-1), Z),
    (lambda n: (fft.fftfreq(n, 0.1), fft.fftfreq(n + 1), scipy.fft.rfftfreq(n, d=2)), 7),
    (lambda n: fft.fftfreq(n), 0),
    (lambda z: (fft.fftshift(z), fft.ifftshift(z, 0), scipy.fft.fftshift(z, axes=(-1,))), Z),
    (lambda x: np.angle(fft.rfft(x)), np.array([-3.0, -1, -2, 0])),
)
def test_forms(case):
    matches(*case)


def test_derivatives():
    check_derivatives(lambda x: np.abs(fft.rfft(x)), normal(12))


def test_all_axes_and_directions_share_one_copy_of_the_passes():
    code = traced(lambda z: fft.ifft2(fft.fft(z) ** 2), Z)
    assert len(subroutines(code.body)) == 1
    assert not any(isinstance(op, nodes.Apply) and op.name == "sin" for op in code.body.walk())
