"""Programs to invert, each with the inverse that its user would otherwise write or call."""

import math

import numpy as np
import scipy.special
from scipy.optimize.elementwise import find_root

import volte as vt

COUNT = 1_000_000


def random(*shape):
    return np.random.default_rng(sum(shape)).random(shape)


def flow(x, first, second):
    half = x.shape[1] // 2
    for layer in range(len(first)):
        kept = x[:, :half]
        out = np.tanh(kept @ first[layer]) @ second[layer]
        x = np.concatenate([x[:, half:] * np.exp(np.tanh(out[:, :half])) + out[:, half:], kept], axis=1)
    return x


def flow_by_hand(y, first, second):
    half = y.shape[1] // 2
    for layer in range(len(first) - 1, -1, -1):
        kept = y[:, half:]
        out = np.tanh(kept @ first[layer]) @ second[layer]
        y = np.concatenate([kept, (y[:, :half] - out[:, half:]) * np.exp(-np.tanh(out[:, :half]))], axis=1)
    return y


def flow_arguments():
    weights = (random(8, 16, 64) - 0.5) / 2, (random(8, 64, 32) - 0.5) / 4
    return flow(random(4096, 32), *weights), *weights


TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
TO_RGB, WHITE, KNEE = np.linalg.inv(TO_XYZ), np.array([0.95047, 1.0, 1.08883]), 6 / 29


def lab(rgb):
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = linear @ TO_XYZ.T / WHITE
    f = np.where(xyz > KNEE**3, np.cbrt(xyz), xyz / (3 * KNEE**2) + 4 / 29)
    return np.stack([116 * f[:, 1] - 16, 500 * (f[:, 0] - f[:, 1]), 200 * (f[:, 1] - f[:, 2])], axis=1)


def lab_by_hand(colours):
    middle = (colours[:, 0] + 16) / 116
    f = np.stack([middle + colours[:, 1] / 500, middle, middle - colours[:, 2] / 200], axis=1)
    linear = (np.where(f > KNEE, f * f * f, 3 * KNEE**2 * (f - 4 / 29)) * WHITE) @ TO_RGB.T
    return np.where(linear <= 0.04045 / 12.92, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def leapfrog(state, dt, steps):
    q, p = state
    for _ in range(steps):
        p = p - 0.5 * dt * np.sin(q)
        q = q + dt * p
        p = p - 0.5 * dt * np.sin(q)
    return q, p


def leapfrog_by_hand(state, dt, steps):
    return leapfrog(state, -dt, steps)


def kepler(anomaly, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly)


def kepler_with_scipy(mean, eccentricity):
    return find_root(lambda x, m, e: kepler(x, e) - m, (mean - 1, mean + 1), args=(mean, eccentricity)).x


def call(sigma, strike, years):
    """The price of an option on a stock at 100, with interest at 5%."""
    spread = sigma * np.sqrt(years)
    d = (np.log(100 / strike) + 0.05 * years) / spread + spread / 2
    return 100 * scipy.special.ndtr(d) - strike * np.exp(-0.05 * years) * scipy.special.ndtr(d - spread)


def volatility_with_scipy(price, strike, years):
    return find_root(lambda s, p, k, t: call(s, k, t) - p, (1e-4, 5.0), args=(price, strike, years)).x


def option_arguments():
    sigma, strike, years = random(3, COUNT) * [[0.5], [40], [2]] + [[0.15], [80], [0.5]]
    return call(sigma, strike, years), strike, years


BY_HAND = {
    "coupling_flow": (vt.inverse(flow, check=False), flow_by_hand, flow_arguments),
    "srgb_to_lab": (vt.inverse(lab, check=False), lab_by_hand, lambda: (lab(random(COUNT, 3)),)),
    "leapfrog": (
        vt.inverse(leapfrog, check=False),
        leapfrog_by_hand,
        lambda: (tuple(random(2, 10_000)), 0.01, 200),
    ),
}
ROOTS = {
    "kepler": (vt.inverse(kepler), kepler_with_scipy, lambda: tuple(random(2, COUNT) * [[math.tau], [0.95]])),
    "implied_volatility": (
        vt.inverse(call, domain=(1e-4, 5.0), monotone=True),
        volatility_with_scipy,
        option_arguments,
    ),
}
