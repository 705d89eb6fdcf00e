"""Dot, matrix and outer products."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements, method
from volte.library import core


def _sum_of_products(length: Any, dtype: Any, left: Any, right: Any) -> Any:
    return core.fold("add", (length,), lambda k: core.cast(left(k), dtype) * core.cast(right(k), dtype))


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    a, b = np.asarray(x1), np.asarray(x2)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul: an input operand does not have enough dimensions")
    length, dtype = a.shape[-1], np.result_type(a, b)
    core.same_size(
        length,
        b.shape[-min(b.ndim, 2)],
        "matmul: mismatch in the core dimension (size {} is different from {})",
    )
    batch = core.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()

    def entry(*at: Any) -> Any:
        stacked, row, column = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        return _sum_of_products(
            length,
            dtype,
            lambda k: core.stretched_element(a, (*batch, *rows, length), (*stacked, *row, k)),
            lambda k: core.stretched_element(b, (*batch, length, *columns), (*stacked, k, *column)),
        )

    shape = batch + rows + columns
    product = core.build(shape, entry) if shape else entry()
    if len(batch) == 0 and len(shape) == 2:
        core.ordered_like(product)
    return product if out is None else np.positive(product, out=out)


@implements(np.dot)
@method(np.ndarray, "dot")
def dot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    return matmul(a[(..., *(None,) * (b.ndim - 1), slice(None))], b)[..., 0, :]


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(np.ravel(a), np.ravel(b))


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@implements(np.linalg.norm)
def norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x, None if core.dtype_of(x).kind == "f" else float)
    return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
