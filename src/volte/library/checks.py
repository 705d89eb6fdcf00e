"""The assertions of `np.testing`."""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend.registry import implements


def _require_alike(actual: Any, desired: Any, are_close: Any, message: Any) -> None:
    if np.ndim(actual) and np.ndim(desired) and np.shape(actual) != np.shape(desired):
        raise AssertionError("the shapes do not match")
    if not np.all(are_close(actual, desired)):
        raise AssertionError(message)


@implements("numpy.testing.assert_allclose")
def assert_allclose(actual: Any, desired: Any, rtol: Any = 1e-7, atol: Any = 0, err_msg: Any = "") -> None:
    def are_close(x: Any, y: Any) -> Any:
        return np.isclose(x, y, rtol, atol, equal_nan=True)

    _require_alike(
        actual, desired, are_close, f"Not equal to tolerance rtol={rtol:g}, atol={atol:g}\n{err_msg}"
    )


@implements("numpy.testing.assert_array_equal")
def assert_array_equal(actual: Any, desired: Any, err_msg: Any = "") -> None:
    def are_equal(x: Any, y: Any) -> Any:
        return np.equal(x, y) | (np.isnan(x) & np.isnan(y))

    _require_alike(actual, desired, are_equal, f"Arrays are not equal\n{err_msg}")
