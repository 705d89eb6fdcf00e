"""Derives the constants of `volte.codegen.maths` and rewrites its `coefficients.py`.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which comes within a small factor of
the minimax error. Coefficients are rounded one at a time, lowest first, and the rest are fitted again,
so that they make up for the rounding.

Run it with no arguments; it needs mpmath.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.dps = 120

DESTINATION = Path(__file__).parents[1] / "src/volte/codegen/maths/coefficients.py"
NODES = 120
TWO_OVER_PI_BITS = 1216


@dataclass(frozen=True)
class Fit:
    name: str
    formula: str
    interval: tuple[float, float]
    terms: dict[int, int]
    """How many coefficients, by the bits of the float type."""
    function: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]
    """Turns an error of the polynomial into the relative error of the formula."""


def odd_fit(name, title, function, limit, terms) -> Fit:
    """For a function that is odd with slope one at zero."""
    return Fit(
        name,
        f"{title}(x) = x + x^3 P(t), t = x^2",
        (0, limit**2),
        terms,
        lambda t: (function(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t * mp.sqrt(t) / function(mp.sqrt(t)),
    )


def scaled_erfc(u):
    x = 4 * u / (1 - u)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def erfc_fit(bits, largest, terms) -> Fit:
    return Fit(
        f"ERFC_{bits}",
        "erfc(x) = exp(-x^2) (1 + u P(t)) / (1 + 2x), u = x / (x + 4), t = u - 3/8",
        (-0.375, largest / (largest + 4) - 0.375),
        {bits: terms},
        lambda t: (scaled_erfc(t + 0.375) - 1) / (t + 0.375),
        lambda t: (t + 0.375) / scaled_erfc(t + 0.375),
    )


def exp_tail(t):
    return (mp.expm1(t) - t) / t**2


# The intervals are a little wider than in theory, because range reductions round.
FITS = [
    Fit(
        "EXP",
        "exp(t) = 1 + t + t^2 P(t)",
        (-0.3467, 0.3467),
        {32: 5, 64: 10},
        exp_tail,
        lambda t: t**2 / mp.exp(t),
    ),
    Fit(
        "EXPM1",
        "expm1(t) = t + t^2 P(t)",
        (-0.3467, 0.3467),
        {32: 6, 64: 11},
        exp_tail,
        lambda t: t**2 / mp.expm1(t),
    ),
    Fit(
        "LOG",
        "log1p(t) = t + t^2 P(t)",
        (-0.2929, 0.4143),
        {32: 9, 64: 21},
        lambda t: (mp.log1p(t) - t) / t**2,
        lambda t: t**2 / mp.log1p(t),
    ),
    odd_fit("ARCTANH", "arctanh", mp.atanh, 0.1716, {64: 4}),
    Fit(
        "ARCTANH_TAIL",
        "arctanh(x) = x + x^3 / 3 + x^5 P(t), t = x^2",
        (0, 0.1716**2),
        {64: 8},
        lambda t: (mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 1 - t / 3) / t**2,
        lambda t: t**2,
    ),
    odd_fit("SIN", "sin", mp.sin, 0.795, {32: 3, 64: 6}),
    Fit(
        "COS",
        "cos(x) = 1 + t P(t), t = x^2",
        (0, 0.795**2),
        {32: 4, 64: 7},
        lambda t: (mp.cos(mp.sqrt(t)) - 1) / t,
        lambda t: t / mp.cos(mp.sqrt(t)),
    ),
    odd_fit("ARCSIN", "arcsin", mp.asin, 0.5, {32: 5, 64: 12}),
    odd_fit("ARCTAN", "arctan", mp.atan, 0.5, {32: 5, 64: 12}),
    Fit(
        "CBRT",
        "cbrt(1 + t) = P(t)",
        (-0.2929, 0.4143),
        {32: 4, 64: 7},
        lambda t: mp.cbrt(1 + t),
        lambda t: 1 / mp.cbrt(1 + t),
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(t), t = x^2",
        (0, 1),
        {32: 7, 64: 12},
        lambda t: mp.erf(mp.sqrt(t)) / mp.sqrt(t) - 1,
        lambda t: mp.sqrt(t) / mp.erf(mp.sqrt(t)),
    ),
    erfc_fit(32, 10.25, 10),
    erfc_fit(64, 27.5, 23),
]


def fit_coefficients(fit: Fit, bits: int) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the worst relative error in units of 2^-precision."""
    low, high = fit.interval
    precision, terms = {32: 24, 64: 53}[bits], fit.terms[bits]
    nodes = [low + (high - low) * (1 + mp.cos(mp.pi * (i + 0.5) / NODES)) / 2 for i in range(NODES)]
    weights = [fit.weight(t) for t in nodes]
    columns = [[w * t**power for t, w in zip(nodes, weights, strict=True)] for power in range(terms)]
    products = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    residual = [w * fit.function(t) for t, w in zip(nodes, weights, strict=True)]
    coefficients = []
    for power in range(terms):
        projections = [mp.fdot(column, residual) for column in columns[power:]]
        ideal = mp.lu_solve(products[power:, power:], projections)[0]
        with mp.workprec(precision):
            coefficients.append(float(+ideal))
        residual = [r - coefficients[-1] * c for r, c in zip(residual, columns[power], strict=True)]
    return coefficients, float(max(map(abs, residual)) * 2**precision)


def wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent=indent, subsequent_indent=indent)


def polynomial_lines(fit: Fit) -> list[str]:
    low, high = fit.interval
    lines = ["", f"# {fit.formula}, for t in [{low:.4g}, {high:.4g}]"]
    alone = len(fit.terms) == 1
    if not alone:
        lines.append(f"{fit.name}: dict[int, tuple[float, ...]] = {{")
    for bits in fit.terms:
        coefficients, error = fit_coefficients(fit, bits)
        opening, indent, closing = (f"{fit.name} = (", "", ")") if alone else (f"{bits}: (", "    ", "),")
        lines.append(f"{indent}{opening}  # error {error:.2g}")
        lines += wrapped(", ".join(map(repr, coefficients)) + ",", indent + "    ")
        lines.append(indent + closing)
    return lines if alone else lines + ["}"]


def constant_lines() -> list[str]:
    constants = {"PI": mp.pi, "LOG_2": mp.log(2), "LOG_10": mp.log(10)}
    lines = [f'{name} = Fraction("{mp.nstr(value, 64)}")' for name, value in constants.items()]
    digits = f"{int(mp.ldexp(two_over_pi(), TWO_OVER_PI_BITS)):x}"
    words = [f"0x{digits[start : start + 16].upper()}," for start in range(0, len(digits), 16)]
    lines += ["", "# The binary digits of 2 / pi after the point, 64 to a word.", "TWO_OVER_PI = ("]
    return lines + wrapped(" ".join(words), "    ") + [")"]


def two_over_pi() -> mp.mpf:
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        return 2 / mp.pi


HEADER = '''"""Constants and polynomials, written by `tools/fit_polynomials.py`: change that, not this.

Coefficients are listed lowest first, by the bits of the float type where both have their own. An error is
that of the whole formula in exact arithmetic, relative, in units of 2^-24 or 2^-53.
"""

from fractions import Fraction

# fmt: off'''


def main() -> None:
    lines = [HEADER, *constant_lines()]
    for fit in FITS:
        lines += polynomial_lines(fit)
    DESTINATION.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
