"""Lets a library function say how it is differentiated, and how its loops are compiled.

A function that should not be differentiated through its steps computes its result from `frozen` inputs, and
returns `guided(result, model)`. The model is any expression with the right derivatives at this point. It is
built only under a transform, and its value is never computed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.context import Context
from volte.frontend.statements import MOST_EAGERLY_UNROLLED
from volte.frontend.values import Value
from volte.library import core
from volte.library.core import primitive


@primitive
def order(context: Context) -> int:
    """The highest derivative that may be taken of the code being evaluated."""
    return context.stagings


@primitive
def rolled(context: Context, function: Value, *arguments: Value) -> Value:
    """The call, with loops kept as loops even if they are short. Their bodies are too long to copy."""
    outer, context.unrolled = context.unrolled, max(context.unrolled, MOST_EAGERLY_UNROLLED)
    try:
        return context.call(function, *arguments)
    finally:
        context.unrolled = outer


def guided(value: Any, model: Any) -> Any:
    """An array or a scalar with the derivatives of another, which has its shape or is a number."""
    if core.is_array(value):
        return core.build(value.shape, lambda *at: guided(core.element(value, at), core.element(model, at)))
    if value.dtype.kind == "c":
        return core.make_complex(guided(value.real, model.real), guided(value.imag, model.imag))
    return core.apply("with_slope_of", value, core.cast(model, value.dtype))


def frozen(value: Any) -> Any:
    return guided(value, np.float64(0)) if order() else value
