"""Compiles the native runtime, once and on first need, and introduces it to Python and NumPy.

Nothing made here is ever freed: workers run its code, and result arrays call it when they die.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from volte.runtime import toolchain
from volte.runtime.cache import folder, versions
from volte.runtime.dialect import Record, Words, inline
from volte.runtime.native import (
    allocator,
    context,
    cpython,
    entry,
    heap,
    libc,
    matching,
    polling,
    pool,
    results,
    stack,
)
from volte.runtime.threads import publish_threads
from volte.signature import MISSING

STANDALONE_MODULES = (libc, heap, context, allocator, polling, pool, stack)
"""All that a kernel needs, and none of it needs Python."""
ENTRY_MODULES = (matching, results, entry)

KERNEL_SERVICES = tuple(
    f"volte_{name}"
    for name in ("allocate", "resize", "release", "fail", "threads", "parallel", "poll", "find_stack_floor")
)
_ARRAY_ALLOCATOR = tuple(f"volte_array_{name}" for name in ("malloc", "calloc", "realloc", "free"))
_ENTRIES = ("volte_call", "volte_try_variants", "volte_run", "volte_recover_after_fork")
_STATICS = ("volte_known", "volte_pool", "volte_heap")

DECLINED = object()
"""The answer of a variant, or of all of them, that does not take a call."""

_METH_FASTCALL = 0x80
_METH_KEYWORDS = 0x2
_HANDLER_CAPSULE_NAME = b"mem_handler"


class MemoryHandler(Record):
    """NumPy's `PyDataMem_Handler`."""

    name_and_version: Words = inline(128)
    state: int
    functions: Words = inline(32)


class MethodDefinition(Record):
    """CPython's `PyMethodDef`."""

    name: int
    function: int
    flags: int
    documentation: int


class Core:
    def __init__(self) -> None:
        _check_object_layouts()
        exports = KERNEL_SERVICES + _ARRAY_ALLOCATOR + _ENTRIES + _STATICS
        self._library = toolchain.link([_object_code()], _numpy_functions(), exports)
        self._kept: list[object] = []
        toolchain.keep_for_ever(self)

        self.services = {symbol: self._library[symbol] for symbol in KERNEL_SERVICES}
        self.heap = heap.Heap(self._library["volte_heap"])
        self.pool = pool.Pool(self._library["volte_pool"])
        run_type = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
        self.run: Callable[[int, Any, int], Any] = run_type(self._library["volte_run"])

        known = cpython.Known(self._library["volte_known"])
        known.ndarray = self._keep(np.ndarray)
        known.attribute_error = self._keep(AttributeError)
        known.missing = self._keep(MISSING)
        known.declined = self._keep(DECLINED)
        known.memory_handler = self._keep(self._memory_handler())
        known.variants_name = self._keep(sys.intern("_variants"))
        known.fallback_name = self._keep(sys.intern("_call_in_python"))
        known.main_thread = threading.main_thread().ident or 0
        os.register_at_fork(after_in_child=lambda: setattr(known, "main_thread", threading.get_ident()))
        publish_threads(self.pool)
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self._library["volte_recover_after_fork"]))

    def install_method(self, owner: type, name: str, symbol: str, *, keywords: bool) -> None:
        """Replaces a method by a native function."""
        text = ctypes.create_string_buffer(name.encode())
        flags = _METH_FASTCALL | (_METH_KEYWORDS if keywords else 0)
        definition = MethodDefinition.new(
            name=ctypes.addressof(text), function=self._library[symbol], flags=flags
        )
        self._kept += [text, definition]
        new_method = _python_function(
            "PyDescr_NewMethod", ctypes.py_object, ctypes.py_object, ctypes.c_void_p
        )
        setattr(owner, name, new_method(owner, definition.address))

    def _keep(self, value: object) -> cpython.Object:
        self._kept.append(value)
        return cpython.Object(id(value))

    def _memory_handler(self) -> object:
        handler = MemoryHandler.new()
        ctypes.memmove(handler.address, b"volte".ljust(127, b"\0") + b"\1", 128)
        functions = Words(handler.address + MemoryHandler.FIELDS["functions"].offset)
        for index, symbol in enumerate(_ARRAY_ALLOCATOR):
            functions[index] = self._library[symbol]
        self._kept += [handler, _HANDLER_CAPSULE_NAME]
        new_capsule = _python_function(
            "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        )
        return new_capsule(handler.address, _HANDLER_CAPSULE_NAME, None)


_the_core = functools.cache(Core)


def core() -> Core:
    with toolchain.COMPILE_LOCK:
        return _the_core()


def _object_code() -> bytes:
    key = None
    with contextlib.suppress(OSError):
        key = versions.key(b"core") if folder.is_on() and versions.is_as_imported() else None
    for name, code in folder.entries(key) if key else ():
        folder.note_use(name)
        return code
    from volte.runtime.translator import translate

    # The first call waits for this compile, and optimising would gain little: the runtime's time goes
    # mostly into the interpreter, cache misses and atomic operations.
    code = toolchain.quick_object(translate(STANDALONE_MODULES + ENTRY_MODULES))
    if key:
        folder.write(key, code)
    return code


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A prototype of our own, since those of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _numpy_functions() -> dict[str, int]:
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    )
    table = Words(open_capsule(capsule, None))
    return {symbol: table[position] for symbol, position in cpython.NUMPY_API_POSITIONS.items()}


def _check_object_layouts() -> None:
    """Native code reads objects directly, so an unknown layout must be refused before it runs."""
    array, pair, number = np.zeros(3), (MISSING, DECLINED), np.int64(12345)
    fields: Any = cpython.Array(id(array))
    is_capsule = _python_function("PyCapsule_IsValid", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
    if not (
        object.__basicsize__ == cpython.Object.BYTES
        and np.ndarray.__basicsize__ >= cpython.Array.BYTES
        and Words(id(pair) + cpython.Tuple.BYTES)[1] == id(DECLINED)
        and cpython.Boxed(id(number)).contents == number
        and (fields.data, fields.dtype) == (array.ctypes.data, id(array.dtype))
        and fields.flags & cpython.LOWER_HALF == array.flags.num
        and is_capsule(fields.memory_handler, _HANDLER_CAPSULE_NAME)
    ):
        raise RuntimeError(
            f"Volte does not know the object layouts of Python {sys.version.split()[0]} with NumPy "
            f"{np.__version__}. It supports CPython 3.11 to 3.13, built with the GIL, and NumPy 2."
        )
