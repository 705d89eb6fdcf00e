"""The modified Bessel functions of orders 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library.common import either
from volte.library.special.coefficients import I0_FAR, I0_NEAR, I1_FAR, I1_NEAR
from volte.library.special.evaluation import in_double, polynomial

NEAR = 8


def _evaluated(x: Any, order: Any, scaled: Any) -> Any:
    size = abs(x)  # The scaled functions do have a kink at 0.
    near = x * polynomial(I1_NEAR, x * x) if order else polynomial(I0_NEAR, x * x)
    far = polynomial(I1_FAR if order else I0_FAR, NEAR / size - 0.5) / np.sqrt(size)
    far = np.copysign(far, x) if order else far
    if scaled:
        return either(size < NEAR, near * np.exp(-size), far)
    return either(size < NEAR, near, far * np.exp(size))


@in_double("i0")
def i0(x: Any) -> Any:
    return _evaluated(x, 0, False)


@in_double("i0e")
def i0e(x: Any) -> Any:
    return _evaluated(x, 0, True)


@in_double("i1")
def i1(x: Any) -> Any:
    return _evaluated(x, 1, False)


@in_double("i1e")
def i1e(x: Any) -> Any:
    return _evaluated(x, 1, True)
