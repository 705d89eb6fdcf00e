"""What the library has taught the front end: implementations of NumPy's and Python's functions."""

from __future__ import annotations

import difflib
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
ELEMENTWISE: dict[Any, Callable[..., Any]] = {}
"""For ufuncs that are no scalar op of the IR: what to do with one set of elements, already converted."""
COMPLEX: dict[Any, Callable[..., Any]] = {}
"""The same, for any ufunc whose operands are complex."""
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
PROPERTIES: dict[tuple[type, str], Callable[..., Any]] = {}
PURE: set[Any] = set()
"""Functions that are simply called when all their arguments are known."""
BY_NAME: dict[str, tuple[dict[Any, Any], Callable[..., Any]]] = {}
"""What was registered under a dotted name, so that its module need not be imported; and the table it is for."""


class Generator:
    """Stands for `np.random.Generator` in `METHODS`, so that its module need not be imported."""


def _entering(table: dict[Any, Any], keys: tuple[Any, ...]) -> Callable[[Implementation], Implementation]:
    def enter(implementation: Implementation) -> Implementation:
        for key in keys:
            if isinstance(key, str):
                BY_NAME[key] = (table, implementation)
            else:
                table[key] = implementation
        return implementation

    return enter


def recognise(function: Any) -> None:
    """Enter the function in its table, if it is one that was registered by name."""
    is_ours = isinstance(function, types.FunctionType) and str(function.__module__).startswith("volte.")
    if is_ours or function in FUNCTIONS or function in ELEMENTWISE:
        return
    for path, (table, implementation) in BY_NAME.items():
        module, _, name = path.rpartition(".")
        if module in sys.modules and vars(sys.modules[module]).get(name) is function:
            table[function] = implementation


def method_path(method: types.MethodType) -> str | None:
    """The dotted name of a method of one of SciPy's distributions, which are objects that act as modules."""
    name = (
        getattr(method.__self__, "name", None)
        if type(method.__self__).__module__.startswith("scipy.")
        else None
    )
    is_public = (
        isinstance(name, str) and getattr(sys.modules.get("scipy.stats"), name, None) is method.__self__
    )
    return f"scipy.stats.{name}.{method.__name__}" if is_public else None


def implements(*functions: Any) -> Callable[[Implementation], Implementation]:
    return _entering(FUNCTIONS, functions)


def elementwise(*ufuncs: Any) -> Callable[[Implementation], Implementation]:
    return _entering(ELEMENTWISE, ufuncs)


def on_complex(*ufuncs: Any) -> Callable[[Implementation], Implementation]:
    return _entering(COMPLEX, ufuncs)


def method(kind: type, *names: str) -> Callable[[Implementation], Implementation]:
    """NumPy's scalars get the methods and properties of `np.ndarray` too."""
    return _entering(METHODS, tuple((kind, name) for name in names))


def attribute(kind: type, *names: str) -> Callable[[Implementation], Implementation]:
    return _entering(PROPERTIES, tuple((kind, name) for name in names))


def nearest(name: str) -> str | None:
    """The supported function whose name is most like this one."""
    names = [getattr(function, "__name__", "") for function in (*FUNCTIONS, *ELEMENTWISE, *COMPLEX)]
    names += [path.rpartition(".")[2] for path in BY_NAME]
    return next(iter(difflib.get_close_matches(name, names, n=1, cutoff=0.7)), None)
