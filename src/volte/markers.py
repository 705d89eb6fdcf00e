"""What users write to direct the compiler. In plain Python none of it changes anything."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, SupportsIndex, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def noinline(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Keep calls of `f` native calls, so that it is compiled once for each kind of arguments.

    Recursive functions, and large ones that are called from many places, are such calls without asking.
    """
    if not callable(f):
        raise TypeError(f"expected a function, but got {type(f).__name__}")
    return functools.wraps(f, updated=())(kept_apart(f))


def kept_apart(f: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return call_apart(f, *arguments, **keywords)

    return call


def call_apart(f: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return f(*arguments, **keywords)


def prange(*bounds: SupportsIndex) -> range:
    """`range`, with the promise that the iterations of the loop over it may run in any order, or all at once.

    No iteration may touch an element that another one writes. A number may pass between iterations only as
    a sum, a product, a minimum, a maximum or a bitwise total.
    """
    return range(*bounds)
