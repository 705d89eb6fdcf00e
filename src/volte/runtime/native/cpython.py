"""What native code knows of CPython and NumPy: a few object layouts, and functions of their C APIs.

The layouts are those of CPython 3.11 and later with the GIL, and of NumPy 2; `volte.runtime.core`
checks them against live objects. No object's address is built into the code: they are in `KNOWN`.
"""

from __future__ import annotations

from volte.runtime.dialect import CInt, External, Record, Words, inline, static


class Object(Record):
    references: int
    type: int


class Boxed(Object):
    """A float, a NumPy scalar or a closure cell."""

    contents: int


class Tuple(Object):
    length: int
    items: Words = inline(0)


class List(Object):
    length: int
    items: Words


class Array(Object):
    data: int
    rank: int
    """A C `int`, as `flags` is: the upper half of the word is padding."""
    shape: Words
    strides: Words
    base: Object
    dtype: Object
    flags: int
    weak_references: Object
    buffer_information: int
    memory_handler: Object


LOWER_HALF = 0xFFFFFFFF
C_CONTIGUOUS = 0x1
OWNS_DATA = 0x4
ALIGNED = 0x100
WRITABLE = 0x400


class Known(Record):
    """Python objects that live as long as the process."""

    ndarray: Object
    attribute_error: Object
    missing: Object
    declined: Object
    """What the entry answers when no variant takes a call."""
    memory_handler: Object
    variants_name: Object
    fallback_name: Object
    main_thread: int
    """The only one in which Python runs signal handlers."""


KNOWN = static("volte_known", Known)

incref = External("Py_IncRef", int)
decref = External("Py_DecRef", int)
"""Both accept null."""
error_occurred = External("PyErr_Occurred", int)
error_matches = External("PyErr_ExceptionMatches", CInt)
clear_error = External("PyErr_Clear", int)
check_signals = External("PyErr_CheckSignals", CInt)
release_gil = External("PyEval_SaveThread", int)
restore_gil = External("PyEval_RestoreThread", int)
get_attribute = External("PyObject_GetAttr", Object)
call_with_one = External("PyObject_CallOneArg", Object)
call_with_tuple = External("PyObject_CallObject", Object)
call_with_vector = External("PyObject_Vectorcall", Object)
compare = External("PyObject_RichCompareBool", CInt)
is_true = External("PyObject_IsTrue", CInt)
dict_item = External("PyDict_GetItemWithError", Object)
dict_length = External("PyDict_Size", int)
dict_next = External("PyDict_Next", CInt)
new_tuple = External("PyTuple_New", Tuple)
new_bool = External("PyBool_FromLong", Object)
new_int = External("PyLong_FromLongLong", Object)
new_float = External("PyFloat_FromDouble", Object, takes_doubles=True)
int_value = External("PyLong_AsLongLongAndOverflow", int)
int_address = External("PyLong_AsVoidPtr", int)
new_scalar = External("PyArray_Scalar", Object)
new_array = External("PyArray_NewFromDescr", Array)
equivalent_dtypes = External("PyArray_EquivTypes", int)
"""Only the lowest byte of the result is defined."""

PY_EQ = 2
NUMPY_API_POSITIONS = {new_scalar.symbol: 60, new_array.symbol: 94, equivalent_dtypes.symbol: 182}
