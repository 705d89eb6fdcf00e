"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

from volte.api.compiled import jit
from volte.api.derivatives import grad, value_and_grad
from volte.api.inverses import inverse
from volte.errors import CompileError, NoSolution

__all__ = ["CompileError", "NoSolution", "grad", "inverse", "jit", "value_and_grad"]
