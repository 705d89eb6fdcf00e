"""The distributions of `scipy.stats` and the filter of `scipy.signal`, against SciPy."""

import numpy as np
import pytest
from derivative_checks import check_derivatives
from numerical import complex_normal, matches
from scipy import signal, stats
from support import agrees, interpreted, normal

import volte as vt

PLACES = np.array([-1.5, 0, 0.3, 1, 2, 7, np.nan])[:, None]
SHAPES = np.array([-1, 0, 0.4, 1, 3, 1e4, np.nan])
CONTINUOUS = {"norm": (), "expon": (), "uniform": (), "lognorm": (SHAPES,), "gamma": (SHAPES,)}
CONTINUOUS |= {"beta": (SHAPES, 2.5), "t": (np.append(SHAPES[1:], np.inf),)}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_densities(name):
    distribution = getattr(stats, name)

    def f(x, scale, *shapes):
        return distribution.logpdf(x, *shapes), distribution.pdf(x, *shapes, loc=0.1, scale=scale)

    agrees(f, PLACES, SHAPES[::-1], *CONTINUOUS[name], compiler=interpreted)


def test_masses():
    def f(k, rate):
        binomial = stats.binom.logpmf(k, 7, rate), stats.binom.pmf(k, n=rate, p=0.3, loc=1)
        return stats.poisson.logpmf(k, rate), stats.poisson.pmf(2, mu=3), *binomial

    agrees(f, PLACES, SHAPES[[0, 1, 2, 3, 4, 6]], compiler=interpreted)


def test_the_tails_of_the_normal_distribution():
    def f(x, scale):
        tails = stats.norm.cdf, stats.norm.sf, stats.norm.logcdf, stats.norm.logsf, stats.norm.ppf
        return [tail(x, 0.5, scale) for tail in tails], stats.norm.cdf(np.float32(1))

    agrees(f, PLACES, SHAPES, compiler=interpreted)


def likelihood(p):
    data = np.array([0.5, 1.0, 3.0])
    return np.sum(stats.t.logpdf(data, p[0], p[1], p[2]) + stats.gamma.logpdf(data, p[0], scale=p[2]))


def test_a_likelihood_has_derivatives_and_compiles():
    check_derivatives(likelihood, np.array([3.0, 0.2, 1.5]))
    agrees(likelihood, np.array([3.0, 0.2, 1.5]))


def test_another_distribution_is_refused_by_its_own_name():
    with pytest.raises(vt.CompileError, match=r"`scipy\.stats\.genextreme\.logpdf` is not"):
        interpreted(lambda x: stats.genextreme.logpdf(x, 0.1))(1.0)
    frozen = stats.norm(1, 2)
    with pytest.raises(vt.CompileError):
        interpreted(lambda x: frozen.logpdf(x))(1.0)


@pytest.mark.parametrize(
    "arguments",
    [
        ([1, 0.5], [2, -0.4, 0.1], normal(9)),
        (normal(6), 2.0, np.arange(9)),
        ([1, 2], [1, 1], np.arange(9)),
        (np.float32([1, 2]), np.float32([3, 1]), normal(9, 2).astype(np.float32), 0),
        (1.0, [1, -0.5], complex_normal(2, 9), -1, normal(2, 1)),
        ([1.0], [1, -0.5], normal(9), -1, normal(2)),
        ([1.0], [0, 1], normal(9)),
    ],
)
def test_a_recursive_filter(arguments):
    matches(lambda *given: signal.lfilter(*given), *arguments)
