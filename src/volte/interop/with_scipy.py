"""`volte.scipy`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from scipy import LowLevelCallable

from volte.interop.callbacks import callback
from volte.interop.problems import Objective, Problem


def objective(f: Callable[..., Any], x0: Any) -> Objective:
    """For `minimize`: `f(tree, *args)` gives a number, and `x0` is the tree to start from.

    The result has `fun`, `jac`, `fun_and_jac`, `hess` and `hessp`, which take a vector; `x0` as a vector; and
    `unravel`, which makes a tree of one.
    """
    return Objective(f, x0)


def residuals(f: Callable[..., Any], x0: Any) -> Problem:
    """For `least_squares` and `root`: `f(tree, *args)` gives a tree. The result has `fun`, `jac`, `x0`, `unravel`."""
    return Problem(f, x0, "x0", "residuals")


def ode(f: Callable[..., Any], y0: Any) -> Problem:
    """For `solve_ivp`: `f(t, tree, *args)` gives a tree of rates. The result has `fun`, `jac`, `x0`, `unravel`."""
    return Problem(f, y0, "y0", "ode")


def integrand(f: Callable[..., Any], *args: Any, variables: int = 1) -> LowLevelCallable:
    """For `quad`, `dblquad` and `nquad`: `f` takes so many `variables`, and then `args`.

    `args`, globals and closure variables keep their present values.
    """
    return LowLevelCallable(callback(f, args, _count("variables", variables), "integrand"))


def window_filter(f: Callable[..., Any], *args: Any, cells: int) -> LowLevelCallable:
    """For `ndimage.generic_filter`: `f` takes the values of a window of so many `cells`, and then `args`.

    `args`, globals and closure variables keep their present values.
    """
    pointer = callback(f, args, _count("cells", cells), "window")
    return LowLevelCallable(pointer, signature="int (double *, intptr_t, double *, void *)")


def _count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer, not {value!r}")
    return int(value)
