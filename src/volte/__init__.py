"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""

from volte.api.compiled import jit
from volte.errors import CompileError

__all__ = ["CompileError", "jit"]
