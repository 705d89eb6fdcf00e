"""The records inside a DLPack capsule, as `dlpack.h` lays them out."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

CUDA, CUDA_MANAGED = 2, 13
"""Device types."""
VERSION = (1, 0)
_READ_ONLY = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_open = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None if NumPy has no such type."""
        is_known = self.type_code in _KINDS and self.lanes == 1 and self.bits in (8, 16, 32, 64, 128)
        name = f"{_KINDS[self.type_code]}{self.bits // 8}" if is_known else None
        return None if name in (None, "c4") else np.dtype(name)


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def contents(capsule: object) -> tuple[Tensor, bool]:
    """The tensor, in the capsule's own memory, and whether it is read-only.

    The capsule is not consumed, so it still frees the tensor when it goes.
    """
    name = _name_of(capsule)
    if name == b"dltensor":
        return Tensor.from_address(_open(capsule, name)), False
    record = _Versioned.from_address(_open(capsule, b"dltensor_versioned"))
    if record.major != VERSION[0]:
        raise BufferError(f"this array speaks DLPack {record.major}, and Volte knows only {VERSION[0]}")
    return record.tensor, bool(record.flags & _READ_ONLY)
