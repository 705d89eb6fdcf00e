"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

import importlib
from typing import TYPE_CHECKING, Any

from volte.api.compiled import jit
from volte.errors import CompileError, NoSolution
from volte.markers import noinline, prange
from volte.runtime import set_threads

if TYPE_CHECKING:
    from volte.api.custom_derivatives import custom_jvp, custom_vjp
    from volte.api.derivatives import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp
    from volte.api.explanation import explain
    from volte.api.export import export
    from volte.api.gradient_checks import check_grads
    from volte.api.inspection import lower, profile, stats
    from volte.api.inverses import custom_inverse, inverse, reorient
    from volte.api.parallel import reduce, scan, scatter, vmap
    from volte.api.slopes import Monotonicity, monotonicity, slope_bounds
    from volte.library.shifts import shift_right_logical

__all__ = [
    "CompileError",
    "Monotonicity",
    "NoSolution",
    "check_grads",
    "custom_inverse",
    "custom_jvp",
    "custom_vjp",
    "explain",
    "export",
    "grad",
    "hessian",
    "inverse",
    "jacobian",
    "jit",
    "jvp",
    "lower",
    "monotonicity",
    "noinline",
    "prange",
    "profile",
    "reduce",
    "reorient",
    "scan",
    "scatter",
    "set_threads",
    "shift_right_logical",
    "slope_bounds",
    "stats",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

# These modules bring parts of the compiler with them, so each is imported when one of its names is first used.
_NAMES_BY_MODULE = {
    "volte.api.custom_derivatives": ("custom_jvp", "custom_vjp"),
    "volte.api.derivatives": ("grad", "hessian", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp"),
    "volte.api.gradient_checks": ("check_grads",),
    "volte.api.explanation": ("explain",),
    "volte.api.export": ("export",),
    "volte.api.inspection": ("lower", "profile", "stats"),
    "volte.api.inverses": ("custom_inverse", "inverse", "reorient"),
    "volte.library.shifts": ("shift_right_logical",),
    "volte.api.parallel": ("reduce", "scan", "scatter", "vmap"),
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
