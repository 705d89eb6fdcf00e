"""Recursive filters of `scipy.signal`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from volte.frontend.registry import implements


def _padded(coefficients: Any, length: Any, dtype: Any) -> Any:
    whole = np.zeros(length, dtype)
    whole[: len(coefficients)] = coefficients
    return whole


@implements("scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    """The transposed direct form II, whose delays are what `zi` holds."""
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.asarray(x)
    if b.ndim != 1 or a.ndim != 1 or x.ndim == 0 or len(a) == 0 or len(b) == 0:
        raise ValueError("`b` and `a` must be vectors that are not empty, and `x` must have an axis")
    if a[0] == 0:
        raise ValueError("the first coefficient of `a` must not be zero")
    dtype = np.result_type(b, a, x) if zi is None else np.result_type(b, a, x, np.asarray(zi))
    if dtype.kind not in "fc":
        raise NotImplementedError("the coefficients or the signal must be floats")
    order = max(len(a), len(b)) - 1
    forward, back = (
        _padded(b, order + 1, dtype) / dtype.type(a[0]),
        _padded(a, order + 1, dtype) / dtype.type(a[0]),
    )
    moved = np.moveaxis(x, axis, -1)
    batch, count = moved.shape[:-1], math.prod(moved.shape[:-1])
    # One more delay, which stays zero, spares the last a case of its own.
    delays = np.zeros((*batch, order + 1), dtype)
    if zi is not None:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != order:
            raise ValueError("`zi` must have the shape of `x`, with one delay for each order along `axis`")
        delays[..., :order] = np.moveaxis(np.asarray(zi), axis, -1)
    rows, states = moved.reshape(count, moved.shape[-1]), delays.reshape(count, order + 1)
    out = np.empty(rows.shape, dtype)
    for row in range(count):
        for step in range(rows.shape[1]):
            sample = dtype.type(rows[row, step])
            out[row, step] = value = states[row, 0] + forward[0] * sample
            for k in range(order):
                states[row, k] = states[row, k + 1] + forward[k + 1] * sample - back[k + 1] * value
    y = np.moveaxis(out.reshape(moved.shape), -1, axis)
    return y if zi is None else (y, np.moveaxis(delays[..., :order], -1, axis))
