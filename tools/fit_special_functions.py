"""Derives the polynomials of `volte.library.special` and rewrites its `coefficients.py`.

The method is that of `fit_polynomials.py`. Run it with no arguments; it needs mpmath.
"""

from __future__ import annotations

import functools
from pathlib import Path

import mpmath as mp
from fit_polynomials import Fit, polynomial_lines, scaled_erfc

DESTINATION = Path(__file__).parents[1] / "src/volte/library/special/coefficients.py"
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def relative_fit(name, formula, interval, terms, function) -> Fit:
    """For a polynomial that is a factor of the result."""
    function = functools.cache(function)
    return Fit(name, formula, interval, {64: terms}, function, lambda t: 1 / function(t))


def erfinv_ratio(w):
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + w + mp.log1p(x), mp.sqrt(w)) / x


def stirling_remainder(t):
    x = 1 / mp.sqrt(t)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def bessel_fits(order) -> list[Fit]:
    def far(t):
        x = 8 / (t + 0.5)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    def near(t):
        return mp.besseli(order, mp.sqrt(t)) / mp.sqrt(t) ** order

    return [
        relative_fit(f"I{order}_NEAR", f"i{order}(x) = {'x ' * order}P(t), t = x^2", (0, 64), 15, near),
        relative_fit(
            f"I{order}_FAR", f"i{order}e(x) = P(t) / sqrt(x), t = 8 / x - 1/2", (-0.5, 0.5), 25, far
        ),
    ]


FITS = [
    Fit(
        "ERFCX",
        "erfcx(x) = (1 + u P(t)) / (1 + 2x), u = x / (x + 4), t = u - 1/2",
        (-0.5, 0.5),
        {64: 24},
        lambda t: (scaled_erfc(t + 0.5) - 1) / (t + 0.5),
        lambda t: (t + 0.5) / scaled_erfc(t + 0.5),
    ),
    relative_fit(
        "ERFINV_NEAR",
        "erfinv(x) = x P(t), t = w - 2, w = -log(1 - x^2)",
        (-2, 2),
        21,
        lambda t: erfinv_ratio(t + 2),
    ),
    relative_fit(
        "ERFINV_MIDDLE",
        "erfinv(x) = x P(t), t = sqrt(w) - 3",
        (-1, 1),
        25,
        lambda t: erfinv_ratio((t + 3) ** 2),
    ),
    relative_fit(
        "ERFINV_FAR",
        "erfinv(x) = x sqrt(w) P(t), t = 2 / sqrt(sqrt(w)) - 11/16",
        (-0.305, 0.3125),
        31,
        lambda t: erfinv_ratio((2 / (t + 0.6875)) ** 4) / (2 / (t + 0.6875)) ** 2,
    ),
    relative_fit(
        "LOG_GAMMA", "log(gamma(2 + t)) = t P(t)", (-0.5, 0.5), 19, lambda t: mp.loggamma(2 + t) / t
    ),
    relative_fit(
        "STIRLING",
        "log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(t) / x, t = 1 / x^2",
        (0, 1 / 56),
        7,
        stirling_remainder,
    ),
    relative_fit(
        "DIGAMMA_NEAR",
        "digamma(x) = (x - root) P(t), t = x - 3/2",
        (-0.5, 0.5),
        23,
        lambda t: mp.digamma(t + 1.5) / (t + 1.5 - DIGAMMA_ROOT),
    ),
    relative_fit(
        "DIGAMMA_FAR",
        "digamma(x) = log(x) - 1 / (2x) - t P(t), t = 1 / x^2",
        (0, 1 / 64),
        7,
        lambda t: (-mp.log(t) / 2 - mp.sqrt(t) / 2 - mp.digamma(1 / mp.sqrt(t))) / t,
    ),
    *bessel_fits(0),
    *bessel_fits(1),
]

HEADER = '''"""Constants and polynomials, written by `tools/fit_special_functions.py`: change that, not this.

Coefficients are listed lowest first. An error is relative, in exact arithmetic, in units of 2^-53.
"""

# fmt: off'''


def main() -> None:
    leading = float(DIGAMMA_ROOT - 1)
    lines = [HEADER, "# The positive root of digamma, less 1, as a sum."]
    lines.append(f"DIGAMMA_ROOT = ({leading!r}, {float(DIGAMMA_ROOT - 1 - leading)!r})")
    for fit in FITS:
        lines += polynomial_lines(fit)
    DESTINATION.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
