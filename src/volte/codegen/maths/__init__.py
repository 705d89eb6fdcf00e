"""Elementary functions as LLVM text, for any vector width.

`define("exp", 64, 4, target)` gives an internal function from `<4 x double>` to `<4 x double>`, with
everything that it refers to. Every function:

- is within 4 ulp over its whole domain, and treats NaN, infinities and signed zeros as C99 does;
- gives the same bits for every lane count, NaN payloads aside, so that a value may be recomputed in a loop
  that is vectorised differently (bits do depend on whether the target fuses multiply-adds);
- is pure and total, so inactive lanes may hold anything;
- needs no library and no instruction of a particular processor.

Each is written once, as a Python function of `Real` values, in the module of its family.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import MappingProxyType

from volte.codegen.kernel import Target

__all__ = ["NAMES", "Definition", "define"]

_FAMILIES = {
    "exponential": ("exp", "exp2", "expm1"),
    "logarithm": ("log", "log2", "log10", "log1p"),
    "trigonometric": ("sin", "cos", "tan"),
    "angles": ("arcsin", "arccos", "arctan", "arctan2"),
    "hyperbolic": ("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    "powers": ("power", "cbrt", "hypot"),
    "remainder": ("fmod",),
    "error_function": ("erf", "erfc"),
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names}

# The others are long or less often hot, so LLVM weighs their size against the number of calls.
_ALWAYS_INLINED = frozenset({"exp", "exp2", "log", "sin", "cos", "tanh", "fmod", "hypot"})

NAMES: frozenset[str] = frozenset(_FAMILY_OF)
"""`power`, `fmod`, `arctan2` and `hypot` take two operands, and the others one."""


@dataclass(frozen=True, slots=True)
class Definition:
    symbol: str
    """Without the `@`."""
    globals: Mapping[str, str]
    """The text that defines or declares each symbol needed. Equal keys have equal text, so they merge."""


@cache
def define(name: str, bits: int, lanes: int, target: Target) -> Definition:
    """The function `name` on `lanes` floats of `bits` bits each. One lane is a plain scalar."""
    # Imported on demand, so that a process which compiles nothing pays nothing.
    from volte.codegen.maths.builder import Builder, define_function
    from volte.codegen.maths.values import FORMATS

    body = getattr(import_module(f"{__name__}.{_FAMILY_OF[name]}"), name)
    builder = Builder(lanes, target.fused_multiply_add)
    symbol = define_function(builder, body, FORMATS[bits], "alwaysinline" if name in _ALWAYS_INLINED else "")
    return Definition(symbol, MappingProxyType(builder.globals))
