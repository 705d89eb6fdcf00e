"""Programs that people invert by hand, each with what its inverse must be like."""

import itertools
import math

import numpy as np
import pytest
from inverse_checks import close, differentiates, fails, interpreted, laws, native, plan_of
from support import normal

import volte as vt


@pytest.mark.parametrize(
    ("f", "x", "free"),
    [
        (lambda x, y, z: x * y + z, (2.0, 3.0, 4.0), 2),
        (lambda x, y: x * y, (2.0, 3.0), 1),
        (lambda x, y: x * y + x, (2.0, 3.0), 1),
    ],
)
def test_arithmetic_has_free_parameters(f, x, free):
    g, rng = vt.inverse(f, argnums=tuple(range(len(x))), like=x, check=False), np.random.default_rng(0)
    assert plan_of(g, 7.0).count("is chosen") == free
    params = {key: rng.normal() for key in interpreted(g.params)(*x)}
    close(f(*interpreted(g)(7.0, params=params)), 7.0)


def test_fan_out_has_closed_forms():
    double, turned = (
        laws(lambda x: x + x, 3.0, slots=0),
        laws(lambda p: (p[0] + p[1], p[0] - p[1]), (3.0, 2.0), slots=0),
    )
    close((interpreted(double.logdet)(6.0), interpreted(turned.logdet)((5.0, 1.0))), (-math.log(2),) * 2)
    laws(lambda p: np.log(p / (1 - p)), 0.3, slots=0)
    close(interpreted(laws(lambda x: x**3, 1.5, slots=0))(-8.0), -2.0)
    fails(vt.inverse(np.sqrt), -2.0)
    fails(vt.inverse(lambda x: (x, x + 1), like=0.0), (1.0, 10.0))


def real_nvp(x, first, second, order):
    half = len(x) // 2
    for layer in range(len(first)):
        out = second[layer] @ np.tanh(first[layer] @ x[:half])
        x = np.concatenate([x[:half], x[half:] * np.exp(np.tanh(out[:half])) + out[half:]])[order]
    return x


def test_real_nvp():
    x, known = normal(6), (normal(8, 5, 3) / 2, normal(8, 6, 5) / 2, np.array([4, 5, 0, 3, 1, 2]))
    g = laws(real_nvp, x, *known, slots=0, tolerance=1e-10)
    differentiates(real_nvp, x, *known)
    y, direction = real_nvp(x, *known), normal(8, 5, 3)[::-1]

    def score(first):
        return np.sum(g(y, first, *known[1:]) ** 2) + g.logdet(y, first, *known[1:])

    ahead, behind = (interpreted(score)(known[0] + step * direction) for step in (1e-6, -1e-6))
    close(np.sum(interpreted(vt.grad(score))(known[0]) * direction), (ahead - behind) / 2e-6, 1e-6)


def spline(x, context, weights):
    """A monotone rational-quadratic map of the unit interval, in three bins."""
    raw = np.exp(weights * math.cos(3 * context))
    xs, ys = np.cumsum(raw[0]) / raw[0].sum(), np.cumsum(raw[1]) / raw[1].sum()
    if x < xs[0]:
        left, right, low, high, before, after = 0.0, xs[0], 0.0, ys[0], 1.0, raw[2, 0]
    elif x < xs[1]:
        left, right, low, high, before, after = xs[0], xs[1], ys[0], ys[1], raw[2, 0], raw[2, 1]
    else:
        left, right, low, high, before, after = xs[1], 1.0, ys[1], 1.0, raw[2, 1], raw[2, 2]
    slope, t = (high - low) / (right - left), (x - left) / (right - left)
    bend = t * (1 - t)
    return low + (high - low) * (slope * t * t + before * bend) / (
        slope + (before + after - 2 * slope) * bend
    )


def autoregressive(x, weights):
    y = np.empty_like(x)
    for i in range(len(x)):
        y[i] = spline(x[i], x[:i].sum(), weights)
    return y


def test_autoregressive_splines():
    weights, x = normal(3, 3) / 2, np.array([0.1, 0.8, 0.5, 0.3, 0.95, 0.6, 0.4, 0.02, 0.7])
    assert "quadratic" in plan_of(laws(autoregressive, x, weights, domain=(0, 1)), x, weights)
    differentiates(autoregressive, x, weights, domain=(0, 1))
    centres = (np.arange(100) + 0.5) / 100
    grid = np.array(list(itertools.product(centres, centres)))
    logdets = vt.vmap(vt.inverse(autoregressive, domain=(0, 1)).logdet, in_axes=(0, None))(grid, weights)
    close(np.exp(logdets).mean(), 1.0, 2e-3)


def hand(angles):
    heading = np.cumsum(angles)
    return np.cos(heading).sum(), np.sin(heading).sum()


def test_planar_arm():
    two, rng = vt.inverse(hand, like=np.zeros(2)), np.random.default_rng(0)
    poses = {tuple(np.rint(two.sample((1.0, 1.0), rng=rng) / (np.pi / 2)).astype(int) % 4) for _ in range(30)}
    assert poses == {(0, 1), (1, 3)}
    assert not two.attempt((3.0, 0.0))[1]
    five = laws(hand, normal(5), closed=False)
    close(hand(five.solve((2.0, 3.0))), (2.0, 3.0))


TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)


def to_lab(rgb):
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = linear @ TO_XYZ.T / np.array([0.95047, 1.0, 1.08883])
    f = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29)
    return np.stack([116 * f[:, 1] - 16, 500 * (f[:, 0] - f[:, 1]), 200 * (f[:, 1] - f[:, 2])], axis=1)


def test_every_colour_comes_back_from_lab():
    g, levels = vt.inverse(to_lab, domain=(0, 1)), np.arange(256) / 255
    assert "numerically" not in plan_of(g, to_lab(np.full((9, 3), 0.5)))
    colours, forward = np.zeros((256**2, 3)), vt.jit(to_lab)
    colours[:, 1:] = list(itertools.product(levels, levels))
    for red in levels:
        colours[:, 0] = red
        assert np.abs(g(forward(colours)) - colours).max() < 1e-9
    with pytest.raises(vt.NoSolution, match=r"domain|branch"):
        g(np.tile([50.0, 120.0, -120.0], (9, 1)))


def test_the_srgb_encoder_keeps_a_bit_for_its_overlap():
    def encode(c):
        return np.where(c <= 0.0031308, 12.92 * c, 1.055 * c ** (1 / 2.4) - 0.055)

    laws(encode, 0.0031308 + np.linspace(-4e-9, 4e-9, 9), slots=1, tolerance=1e-15)


def to_ecef(place):
    latitude, longitude, height = place
    radius = 6378137.0 / np.sqrt(1 - 6.69437999014e-3 * np.sin(latitude) ** 2)
    across = (radius + height) * np.cos(latitude)
    return (
        across * np.cos(longitude),
        across * np.sin(longitude),
        (radius * (1 - 6.69437999014e-3) + height) * np.sin(latitude),
    )


def test_geodetic_coordinates():
    domain = ((-np.pi / 2, np.pi / 2), (-np.pi, np.pi), (-1e4, 1e6))
    g = vt.inverse(lambda *place: to_ecef(place), argnums=(0, 1, 2), domain=domain)
    assert "polar" in plan_of(g, to_ecef((0.5, 0.5, 0.0)))
    for place in itertools.product((-1.5, -0.3, 0.0, 0.9, 1.57), (-3.0, 0.0, 2.0), (-1e4, 0.0, 8848.0, 1e6)):
        close(np.subtract(g(to_ecef(place)), place) * (6e6, 6e6, 1), np.zeros(3), 1e-6)
    close(g((0.0, 0.0, 6356752.314245 + 100)), (np.pi / 2, 0.0, 100.0), 1e-6)


def call(sigma, spot=100.0, strike=100.0, rate=0.05):
    d = (math.log(spot / strike) + rate + sigma * sigma / 2) / sigma
    return (spot * math.erfc(-d / 2**0.5) - strike * math.exp(-rate) * math.erfc((sigma - d) / 2**0.5)) / 2


def test_implied_volatility():
    g = laws(call, 0.2, slots=0, closed=False, domain=(1e-4, 5.0), monotone=True)
    close(interpreted(vt.value_and_grad(g))(10.450583572), (0.2, 1 / 37.524), 1e-6)
    fails(g, 4.87, match="monotone")


def leapfrog(state, dt, steps):
    q, p = state[0], state[1]
    for _ in range(steps):
        p = p - 0.5 * dt * np.sin(q)
        q = q + dt * p
        p = p - 0.5 * dt * np.sin(q)
    return np.array([q, p])


def test_pendulum():
    g = laws(leapfrog, np.array([1.0, 0.5]), 0.01, 10_000, slots=0, run=native, tolerance=1e-11)
    assert interpreted(g.logdet)(np.array([1.0, 0.5]), 0.01, 20) == 0
    differentiates(leapfrog, np.array([1.0, 0.5]), 0.1, 20)


def murmur(h):
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return h ^ (h >> 16)


def xtea(block, key):
    (left, right), total = block, np.uint32(0)
    for _ in range(32):
        left += (((right << 4) ^ (right >> 5)) + right) ^ (total + key[total & 3])
        total += np.uint32(0x9E3779B9)
        right += (((left << 4) ^ (left >> 5)) + left) ^ (total + key[(total >> 11) & 3])
    return left, right


WORDS = np.random.default_rng(0).integers(2**32, size=12, dtype=np.uint32)


def test_hash_and_cipher():
    text = vt.lower(laws(murmur, WORDS, slots=0), WORDS).ir["simplify"]
    assert str(0xA5CB9243) in text and str(0x7ED1B41D) in text
    laws(xtea, (WORDS[4], WORDS[5]), WORDS[:4], slots=0)


def test_an_unknown_key_spends_the_budget(monkeypatch):
    monkeypatch.setattr("volte.api.inverting.searches.MOST_RUNS", 1000)
    with pytest.raises(vt.NoSolution, match="budget"):
        vt.inverse(xtea, argnums=1, like=WORDS[:4]).solve((WORDS[6], WORDS[7]), (WORDS[4], WORDS[5]))


def lift(x):
    """Along the first axis, in place and interleaved."""
    n = len(x)
    for i in range(1, n, 2):
        x[i] -= (x[i - 1] + x[i + 1 if i + 1 < n else i - 1]) >> 1
    for i in range(0, n, 2):
        x[i] += (x[i - 1 if i else 1] + x[i + 1 if i + 1 < n else i - 1] + 2) >> 2


def lift_by_slices(x):
    even, odd = x[0::2], x[1::2]
    odd -= (even[: len(odd)] + np.concatenate([even[1:], even[-1:]])[: len(odd)]) >> 1
    padded = np.concatenate([odd[:1], odd, odd[-1:]])
    even += (padded[: len(even)] + padded[1 : len(even) + 1] + 2) >> 2


@pytest.mark.parametrize("step", [lift_by_slices, lift])
@pytest.mark.parametrize("shape", [(16, 16), (13, 11)])
@pytest.mark.sampled(one_in=3)
def test_integer_wavelet(shape, step):
    def wavelet(image):
        for stride in (1, 2, 4):
            step(image[::stride, ::stride])
            step(image[::stride, ::stride].T)
        return image

    laws(wavelet, np.random.default_rng(0).integers(256, size=shape, dtype=np.int32), slots=0)


def logistic(x, b, steps):
    for _ in range(steps):
        x = b * x * (1 - x)
    return x


def test_logistic_growth():
    for b, steps, tolerance in ((2.2, 10, 1e-8), (2.2, 20, 1e-2), (3.9, 50, 1e-14)):
        g = laws(logistic, 0.1, b, steps, tolerance=tolerance, principal=False)
        assert [bits.shape for bits in interpreted(g.params)(0.1, b, steps).values()] == [(steps,)]

    def series(b, steps):
        x, values = 0.1, np.empty(steps)
        for i in range(steps):
            x = values[i] = b * x * (1 - x)
        return values

    fails(laws(series, 2.2, 12), np.linspace(0.2, 0.5, 12), 12)


def test_satisfiability():
    def clauses(v):
        return (v[0] or not v[1] or v[2]) and (v[3] or v[4] or not v[5])

    def shared(v):
        return (v[0] | ~v[1] | v[2]) & (~v[0] | v[3] | v[4]) & (v[1] | ~v[3] | ~v[5]) & (~v[2] | ~v[4] | v[5])

    everything = np.array(list(itertools.product([False, True], repeat=6)))
    for formula in (clauses, shared):
        models = vt.inverse(formula, like=everything[0]).all(True)
        assert sorted(map(tuple, models)) == [tuple(v) for v in everything if formula(v)]
    assert vt.inverse(lambda a: a & ~a).all(np.True_) == []


def biquad(x, b, a):
    y, first, second = np.empty_like(x), 0.0, 0.0
    for i in range(len(x)):
        out = b[0] * x[i] + first
        first, second = b[1] * x[i] - a[0] * out + second, b[2] * x[i] - a[1] * out
        y[i] = out
    return y


def test_filters_scans_softmax_and_sort():
    known = np.array([1.0, 0.4, 0.1]), np.array([-0.5, 0.2])
    laws(biquad, normal(12), *known)
    differentiates(biquad, normal(12), *known)
    laws(np.cumsum, normal(30), slots=0)
    fails(laws(lambda x: np.exp(x) / np.exp(x).sum(), normal(7), slots=1), np.full(7, 0.2))
    orders = vt.inverse(np.sort).all(np.arange(4.0))
    assert sorted(map(tuple, orders)) == list(itertools.permutations(range(4)))


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_collatz():
    g = laws(collatz, 27, principal=False, domain=(1, 10**6))
    assert sorted(g.all(5)) == [5, 32]
    assert sorted(g.all(12)) == [n for n in range(1, 5000) if collatz(n) == 12]
