"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

from volte.api.compiled import jit
from volte.api.derivatives import grad, value_and_grad
from volte.errors import CompileError

__all__ = ["CompileError", "grad", "jit", "value_and_grad"]
