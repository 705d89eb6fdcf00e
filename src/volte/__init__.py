"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

import importlib
from typing import TYPE_CHECKING, Any

from volte.api.compiled import jit
from volte.errors import CompileError, NoSolution
from volte.runtime import set_threads

if TYPE_CHECKING:
    from volte.api.derivatives import grad, value_and_grad
    from volte.api.inspection import lower, profile, stats
    from volte.api.inverses import inverse

__all__ = [
    "CompileError",
    "Monotonicity",
    "NoSolution",
    "grad",
    "inverse",
    "jit",
    "lower",
    "monotonicity",
    "profile",
    "set_threads",
    "slope_bounds",
    "stats",
    "value_and_grad",
]

# These modules bring parts of the compiler with them, so each is imported when one of its names is first used.
_NAMES_BY_MODULE = {
    "volte.api.derivatives": ("grad", "value_and_grad"),
    "volte.api.inspection": ("lower", "profile", "stats"),
    "volte.api.inverses": ("inverse",),
    "volte.api.slopes": ("Monotonicity", "monotonicity", "slope_bounds"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(module), name))
        raise AttributeError(f"module 'volte' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
