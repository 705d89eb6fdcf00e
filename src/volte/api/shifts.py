"""The one integer operation that NumPy has no name for."""

from __future__ import annotations

from typing import Any

import numpy as np


def shift_right_logical(a: Any, n: Any) -> Any:
    """`a >> n`, filling with zeros for signed types too. A Python integer counts as an int64."""
    # Plain NumPy, so it compiles as a user's function would.
    dtype = np.result_type(a, n)
    if dtype.kind not in "iu":
        raise TypeError("shift_right_logical needs integers with a common integer type")
    unsigned = _UNSIGNED[dtype.itemsize]
    return (np.asarray(a, dtype).astype(unsigned) >> np.asarray(n, dtype).astype(unsigned)).astype(dtype)


_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
