"""What the special functions share. They compute both sides of a common case and select, and so vectorise.

Each side is smooth up to its ends, which makes derivatives right where two meet. That is why there is no `abs` or
`minimum` here: their slopes at a tie belong to neither side.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from volte.frontend.context import Context
from volte.frontend.registry import elementwise
from volte.frontend.values import Value, number, operand_of, type_of
from volte.ir.types import constant
from volte.library.common import either
from volte.library.core import primitive


def in_double(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function of float64 scalars as one of SciPy's ufuncs, for float32 too."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        elementwise(f"scipy.special.{name}")(
            lambda *values: function(*[np.float64(value) for value in values])
        )
        return function

    return register


@primitive
def polynomial(context: Context, coefficients: tuple[float, ...], x: Value) -> Value:
    """Lowest first."""
    *lower, total = (constant(coefficient, type_of(x)) for coefficient in coefficients)
    for coefficient in reversed(lower):
        total = context.builder.apply("fma", total, operand_of(x), coefficient)
    return number(total)


def size_of(x: Any) -> Any:
    return either(x < 0, -x, x)


def at_most(x: Any, limit: Any) -> Any:
    return either(x > limit, limit, x)
