"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

from volte.api.compiled import jit
from volte.api.derivatives import grad, value_and_grad
from volte.api.inspection import lower, profile, stats
from volte.api.inverses import inverse
from volte.errors import CompileError, NoSolution
from volte.runtime import set_threads

__all__ = [
    "CompileError",
    "NoSolution",
    "grad",
    "inverse",
    "jit",
    "lower",
    "profile",
    "set_threads",
    "stats",
    "value_and_grad",
]
