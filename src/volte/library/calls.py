"""`noinline` and `prange` as compiled code sees them, and the ways to point C at an array."""

from __future__ import annotations

import ctypes
import dataclasses
from typing import Any

import numpy as np

from volte import markers
from volte.errors import CompileError
from volte.frontend import outlining, registry
from volte.frontend.context import Context
from volte.frontend.foreign import Pointer
from volte.frontend.registry import attribute, implements, method
from volte.frontend.values import Array, Range, Value
from volte.library.core import primitive
from volte.library.python import range_

registry.FUNCTIONS[markers.noinline] = markers.kept_apart
registry.PURE.add(ctypes.POINTER)


@implements(markers.call_apart)
@primitive
def call_apart(context: Context, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return outlining.call_apart(context, function, arguments, keywords)


@implements(markers.prange)
@primitive
def prange(context: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Range:
    plain: Range = context.call(range_, first, stop, step)
    return dataclasses.replace(plain, is_parallel=True)


@attribute(np.ndarray, "ctypes")
@primitive
def pointer(context: Context, array: Value) -> Pointer:
    if not isinstance(array, Array):
        context.fail(AttributeError, "a NumPy scalar has no attribute 'ctypes'")
    return Pointer(array)


@attribute(Pointer, "data")
def data(pointer: Any) -> Any:
    return pointer


@method(Pointer, "data_as")
@primitive
def data_as(context: Context, pointer: Pointer, obj: Value) -> Pointer:
    if not (isinstance(obj, type) and issubclass(obj, ctypes._Pointer | ctypes.c_void_p)):
        raise CompileError(
            "`data_as` needs a pointer type", "pass `ctypes.POINTER(...)` or `ctypes.c_void_p`"
        )
    return Pointer(pointer.array, obj)
