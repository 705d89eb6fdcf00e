"""Calls of C functions: those of `ctypes` with declared types, and those that the library makes.

A C function keeps its prototype, and the call is adapted to it. It may write any array that it is pointed to.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.errors import CompileError, Failure
from volte.frontend import arrays, numbers, operators
from volte.frontend.context import Context
from volte.frontend.values import Array, Root, Value, is_number, number, python_type, sequence_items, type_of
from volte.ir import nodes
from volte.ir.index import ZERO, ravel
from volte.ir.types import Operand, constant, use
from volte.ir.values import BOOL, FLOAT64, UINT64, Scalar, Var, scalar_type
from volte.signature import Source

FUNCTION: type = ctypes._CFuncPtr  # type: ignore[attr-defined]
_NUMBER_CODES = "?bBhHiIlLqQfd"
_NEEDS_THE_INTERPRETER = 4 | 8 | 16
"""The flags of `PyDLL`, `use_errno` and `use_last_error`."""


@dataclass(frozen=True, slots=True)
class Pointer:
    """`array.ctypes`, or what `data_as` makes of that."""

    array: Array
    kind: type = ctypes.c_void_p


def emit(
    context: Context,
    function: Any,
    arguments: Sequence[Operand | Array],
    returns: Scalar | None = None,
    *,
    kind: type[nodes.Foreign] = nodes.Foreign,
    failure: Failure | None = None,
    keepsake: int = 0,
) -> Operand | None:
    """An array stands for the address of its first element. It must be contiguous."""
    if context.outside_parallel is not None:
        raise CompileError(
            "this prints, draws random numbers or calls C in a function that runs for all elements at once",
            "use a `for` loop",
        )
    given = [value for value in arguments if isinstance(value, Array)]
    written = list(dict.fromkeys(array.root for array in given if array.writable and array.root.writable))
    roots: list[Root] = list(dict.fromkeys((*written, *(array.root for array in given))))
    contents = list(map(context.contents, roots))
    pointers = [roots.index(value.root) if isinstance(value, Array) else None for value in arguments]
    values = [_first_element(value) if isinstance(value, Array) else value for value in arguments]
    results = [Var(content.type) for content in contents[: len(written)]] + (
        [Var(returns)] if returns else []
    )
    context.builder.emit(kind(function, pointers, (*contents, *values), results, failure, keepsake))
    for root, result in zip(written, results, strict=False):
        context.replace_contents(root, result)
    return use(results[-1]) if returns else None


def _first_element(array: Array) -> Operand:
    return ravel(array.parts[0].at([ZERO] * len(array.shape)), array.root.shape)


def call(context: Context, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    name = f"`{function.__name__}`" if hasattr(function, "__name__") else "this C function"
    declared, result, check = (
        context.capture(Source(function, part)) for part in ("argtypes", "restype", "errcheck")
    )
    kinds = sequence_items(declared) or ()
    if check is not None or keywords or function._flags_ & _NEEDS_THE_INTERPRETER:
        raise CompileError(
            f"{name} needs the interpreter, for `errcheck`, `errno`, keywords or the Python API",
            "load it with a plain `ctypes.CDLL`, and pass its arguments by position",
        )
    if len(arguments) > len(kinds):
        raise CompileError(f"the types of the arguments of {name} are not declared", "set its `argtypes`")
    if len(arguments) < len(kinds):
        context.fail(
            TypeError, f"this function takes at least {len(kinds)} arguments ({len(arguments)} given)"
        )
    returns = _number_type(result)
    if returns is None and result is not None:
        raise CompileError(
            f"{name} must return a number or nothing", "set its `restype` to a number type or None"
        )
    converted = [_argument(context, kind, value) for kind, value in zip(kinds, arguments, strict=True)]
    returned = emit(context, function, converted, returns)
    return returned and context.call({"b": bool, "f": float}.get(returned.type.kind, int), number(returned))  # type: ignore[union-attr]


def _number_type(kind: Any) -> Scalar | None:
    is_plain = isinstance(kind, type) and kind.__base__ is ctypes._SimpleCData
    return scalar_type(np.dtype(kind._type_)) if is_plain and kind._type_ in _NUMBER_CODES else None


def _argument(context: Context, kind: Any, value: Value) -> Operand | Array:
    if (type := _number_type(kind)) is not None and is_number(value):
        if type is BOOL:
            return operators.truth(context, value)
        given = type_of(value)
        if given.kind == "c" or (type.is_integer and (given.is_float or python_type(value) is np.bool)):
            context.fail(ctypes.ArgumentError, f"a {python_type(value).__name__} is no {kind.__name__}")
        if isinstance(value, int) and type.is_integer:
            return constant(np.uint64(value % 2**64), type)
        return context.builder.cast(
            numbers.convert(context, value, FLOAT64 if type.is_float else given), type
        )
    is_pointer = kind in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(kind, ctypes._Pointer)
    if is_pointer and value is None:
        return constant(0, UINT64)
    if kind is ctypes.c_void_p and python_type(value) is int:
        return _argument(context, ctypes.c_uint64, value)
    if kind is ctypes.c_char_p and isinstance(value, bytes):
        return arrays.wrap(context.builder.table(np.frombuffer(value + b"\0", np.uint8)))
    if isinstance(value, Pointer) and is_pointer:
        if kind not in (value.kind, ctypes.c_void_p):
            context.fail(ctypes.ArgumentError, f"expected {kind.__name__} instead of {value.kind.__name__}")
        return _in_one_piece(value.array)
    if isinstance(value, Array) and hasattr(kind, "_dtype_"):
        _check_as_ndpointer(context, kind, value)
        return _in_one_piece(value)
    raise CompileError(
        f"compiled code cannot pass a {python_type(value).__name__} to C as a {kind.__name__}",
        "pass numbers, bytes, `array.ctypes`, `array.ctypes.data_as(...)`, or arrays for `np.ctypeslib.ndpointer`",
    )


def _check_as_ndpointer(context: Context, kind: Any, array: Array) -> None:
    """NumPy judges an array of the same kind. Only the sizes are left to run time."""
    example = np.empty(kind._shape_ or (2,) * len(array.shape), array.element.dtype)
    example.flags.writeable = bool(array.writable and array.root.writable)
    try:
        kind.from_param(example)
    except TypeError as error:
        context.fail(ctypes.ArgumentError, str(error))
    if example.ndim != len(array.shape):
        context.fail(ctypes.ArgumentError, f"array must have shape {kind._shape_}")
    for size, wanted in zip(array.shape, kind._shape_ or (), strict=False):
        arrays.check_equal(
            context, size, ZERO + wanted, "an axis has length {}, not {}", ctypes.ArgumentError
        )


def _in_one_piece(array: Array) -> Array:
    if not arrays.is_contiguous(array) or array.imaginary not in (None, array.root):
        raise CompileError(
            "C would get the address of an array that may not be contiguous in C order, or is a complex temporary",
            "pass a `.copy()`, and assign it back if C writes it",
        )
    return array
