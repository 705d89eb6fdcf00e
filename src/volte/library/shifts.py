"""The one integer operation that NumPy has no name for."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements
from volte.library import core
from volte.library.common import elementwise_map


def shift_right_logical(a: Any, n: Any) -> Any:
    """`a >> n`, filling with zeros for signed types too. A Python integer counts as an int64."""
    dtype = _common_type(a, n)
    unsigned = f"u{dtype.itemsize}"
    return (np.asarray(a, dtype).astype(unsigned) >> np.asarray(n, dtype).astype(unsigned)).astype(dtype)


def _common_type(a: Any, n: Any) -> np.dtype[Any]:
    dtype = np.result_type(a, n)
    if dtype.kind not in "iu":
        raise TypeError("shift_right_logical needs integers with a common integer type")
    return dtype


@implements(shift_right_logical)
def _compiled_shift(a: Any, n: Any) -> Any:
    dtype = _common_type(a, n)
    operands = np.asarray(a, dtype), np.asarray(n, dtype)
    return elementwise_map(lambda value, count: core.apply("shift_right_logical", value, count), *operands)
