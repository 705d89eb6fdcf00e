"""What the library has taught the front end: implementations of NumPy's and Python's functions."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import Any, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
ELEMENTWISE: dict[Any, Callable[..., Any]] = {}
"""For ufuncs that are no scalar op of the IR: what to do with one set of elements, already converted."""
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
PROPERTIES: dict[tuple[type, str], Callable[..., Any]] = {}
PURE: set[Any] = set()
"""Functions that are simply called when all their arguments are known."""


def _entering(table: dict[Any, Any], keys: tuple[Any, ...]) -> Callable[[Implementation], Implementation]:
    def enter(implementation: Implementation) -> Implementation:
        table.update(dict.fromkeys(keys, implementation))
        return implementation

    return enter


def implements(*functions: Any) -> Callable[[Implementation], Implementation]:
    return _entering(FUNCTIONS, functions)


def elementwise(*ufuncs: Any) -> Callable[[Implementation], Implementation]:
    return _entering(ELEMENTWISE, ufuncs)


def method(kind: type, *names: str) -> Callable[[Implementation], Implementation]:
    """NumPy's scalars get the methods and properties of `np.ndarray` too."""
    return _entering(METHODS, tuple((kind, name) for name in names))


def attribute(kind: type, *names: str) -> Callable[[Implementation], Implementation]:
    return _entering(PROPERTIES, tuple((kind, name) for name in names))


def nearest(name: str) -> str | None:
    """The supported function whose name is most like this one."""
    names = [getattr(function, "__name__", "") for function in (*FUNCTIONS, *ELEMENTWISE)]
    return next(iter(difflib.get_close_matches(name, names, n=1, cutoff=0.7)), None)
