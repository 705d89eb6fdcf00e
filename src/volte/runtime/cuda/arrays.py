"""Arrays that are already on a GPU, which pass in and out without a copy.

Within a call, each has a *stand-in*: a NumPy array of the same type, shape and strides over read-only zeros.
Stand-ins overlap as their originals do. So matching, compiling and building views of results are all just as for
host arrays, and whatever looks into one by accident, as a debugger does, comes to no harm.
"""

from __future__ import annotations

import functools
import math
import mmap
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from volte.errors import CompileError
from volte.runtime.cuda import dlpack, driver
from volte.runtime.cuda.native import STREAM
from volte.signature import DEEPEST_TREE, assemble, entries, needs_copy

Array = np.ndarray[Any, Any]

_ALIGNMENT = 256
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib")


class _Zeros:
    """Address space, which takes no memory."""

    def __init__(self, bits: int) -> None:
        self._mapping = mmap.mmap(-1, 1 << bits, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.address = np.frombuffer(self._mapping, np.uint8).ctypes.data


_zeros = functools.cache(_Zeros)


@dataclass(eq=False)
class Memory:
    """The base of a stand-in."""

    address: int
    """Of the first element, on the device."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None
    ordinal: int | None
    """None until the driver has been asked."""
    owner: object
    """What keeps the memory alive."""
    is_read_only: bool = False
    stream: int | None = None
    """One on which work on it may still be queued."""
    original: Any = None
    shift: int = 0
    """From addresses in the stand-in to those on the device."""

    def __post_init__(self) -> None:
        self.low, self.high = self.address, self.address + math.prod(self.shape) * self.dtype.itemsize
        if self.strides is not None and self.high > self.low:
            self.high = self.address + self.dtype.itemsize
            for stride, size in zip(self.strides, self.shape, strict=True):
                self.low += min(stride, 0) * (size - 1)
                self.high += max(stride, 0) * (size - 1)

    def stand_in(self, zeros: _Zeros | None = None, offset: int = 0) -> Array:
        """Its lowest element lies so far into the zeros."""
        self._zeros = zeros or _zeros((self.high - self.low).bit_length())
        self.shift = self.low - self._zeros.address - offset
        return np.asarray(self)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = (self.address - self.shift, self.is_read_only)
        return {
            "version": 3,
            "data": data,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": self.strides,
        }


def memory_of(value: object) -> Memory | None:
    """If the value is a stand-in, or a view of one."""
    base: Any = value if isinstance(value, np.ndarray) else None
    while base is not None and not isinstance(base, Memory):
        base = getattr(base, "base", None)
    return base


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _describe(value: Any) -> Memory | None:
    """DLPack comes first, since there the producer orders its work before ours without making the host wait."""
    if isinstance(value, np.ndarray | float | int | type):
        return None
    if hasattr(type(value), "__dlpack_device__"):
        return (
            _from_dlpack(value)
            if value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
            else None
        )
    name = "__cuda_array_interface__"
    if not hasattr(type(value), name) and name not in getattr(value, "__dict__", ()):
        return None
    interface = getattr(value, name)
    if interface.get("mask") is not None:
        raise CompileError(
            "an argument is a masked array on the GPU", "pass its values and its mask separately"
        )
    (address, is_read_only), strides = interface["data"], interface.get("strides")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = None if strides is None else tuple(strides)
    return Memory(
        address or 0, shape, dtype, strides, None, value, is_read_only, interface.get("stream"), value
    )


def _from_dlpack(value: Any) -> Memory:
    try:
        capsule = value.__dlpack__(stream=STREAM, max_version=dlpack.VERSION)
    except TypeError:
        capsule = value.__dlpack__(stream=STREAM)
    tensor, is_read_only = dlpack.contents(capsule)
    if (dtype := tensor.dtype) is None:
        raise CompileError(
            f"an argument on the GPU has dtype {getattr(value, 'dtype', '?')}, which cannot be compiled",
            "convert it to bool, an integer type, or a float or complex type of single or double precision",
        )
    shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
    strides = (
        tuple(tensor.strides[axis] * dtype.itemsize for axis in range(tensor.rank))
        if tensor.strides
        else None
    )
    # Managed memory has no device of its own in DLPack.
    ordinal = tensor.device_id if tensor.device_type == dlpack.CUDA else None
    is_read_only |= _library(value) in _IMMUTABLE_LIBRARIES
    return Memory(
        tensor.data + tensor.byte_offset, shape, dtype, strides, ordinal, capsule, is_read_only, None, value
    )


def _mapped(change: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """The tree itself, if no leaf changes."""
    found = entries(tree) if depth <= DEEPEST_TREE else None
    if found is None:
        return change(tree)
    children = [_mapped(change, child, depth + 1) for child in found[1]]
    is_same = all(new is old for new, old in zip(children, found[1], strict=True))
    return tree if is_same else assemble(type(tree), found[0], *children)


def with_stand_ins(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    memories: dict[int, Memory] = {}

    def survey(value: Any) -> Any:
        if id(value) not in memories and (memory := _describe(value)) is not None:
            memories[id(value)] = memory
        return value

    _mapped(survey, arguments)
    if not memories:
        return arguments
    offsets, end, shift = {}, -1, 0
    for key, memory in sorted(memories.items(), key=lambda item: item[1].low):
        # A gap closes, but for what keeps alignment and tells neighbours apart.
        shift += max(memory.low - end - 1, 0) // _ALIGNMENT * _ALIGNMENT
        offsets[key], end = memory.low - shift, max(end, memory.high)
    zeros = _zeros((end - shift).bit_length())
    stand_ins = {key: memories[key].stand_in(zeros, offset) for key, offset in offsets.items()}
    if any(map(needs_copy, stand_ins.values())):
        raise CompileError("an argument on the GPU is misaligned or byte-swapped", "pass a copy of it")
    changed: tuple[Any, ...] = _mapped(lambda value: stand_ins.get(id(value), value), arguments)
    return changed


def without_stand_ins(result: Any, given: list[Array], ordinal: int) -> Any:
    """Arguments come back as themselves, and other arrays as the kind of the first one, where that can hold them."""
    originals = {id(array): memory.original for array in given if (memory := memory_of(array))}
    model = next(iter(originals.values()))

    def convert(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or (memory_of(value) is None and value.size):
            return value
        if id(value) not in originals:
            view = (
                value
                if memory_of(value)
                else Memory(0, value.shape, value.dtype, None, ordinal, None).stand_in()
            )
            originals[id(value)] = _like(model, DeviceArray(view, ordinal), view)
        return originals[id(value)]

    return _mapped(convert, result)


def _like(model: Any, array: DeviceArray, view: Array) -> Any:
    is_plain = view.flags.c_contiguous or (
        _library(model) not in _IMMUTABLE_LIBRARIES and min(view.strides) > 0
    )
    if not is_plain or not view.flags.writeable:
        return array
    has_namespace = hasattr(model, "__array_namespace__")
    namespace: Any = model.__array_namespace__() if has_namespace else sys.modules.get(_library(model))
    if not hasattr(namespace, "from_dlpack"):
        return array
    converted = namespace.from_dlpack(array)
    # Unless it is told otherwise, JAX narrows 64-bit types.
    return converted if converted.dtype.itemsize == view.itemsize else array


class DeviceArray:
    """A result on the GPU. It does no arithmetic: pass it to compiled code, to `from_dlpack` or to `np.asarray`.

    Its elements are complete, since a call waits for its own work, so no stream has to wait for it.
    """

    def __init__(self, view: Array, ordinal: int) -> None:
        memory = memory_of(view)
        assert memory is not None
        self._view, self._ordinal, self._shift = view, ordinal, memory.shift
        self._address = view.ctypes.data + memory.shift if view.size else 0
        self.shape, self.dtype = view.shape, view.dtype

    def __repr__(self) -> str:
        return f"<array of {self.dtype} with shape {self.shape} on GPU {self._ordinal}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its values."""
        return np.asarray, (np.asarray(self),)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self._address, not self._view.flags.writeable)
        shared = {key: self._view.__array_interface__[key] for key in ("shape", "typestr", "strides")}
        return {"version": 3, "data": data, "stream": None, **shared}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is only lent where it is; `np.asarray` copies it to the host")
        # NumPy's capsule keeps the stand-in alive, and lets go of it safely from any thread.
        capsule = self._view.__dlpack__(max_version=max_version) if max_version else self._view.__dlpack__()
        tensor, _ = dlpack.contents(capsule)
        tensor.data, tensor.byte_offset = self._address, 0
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU can only be copied to the host")
        view, (low, high) = self._view, byte_bounds(self._view)
        if not view.size:
            return np.empty(self.shape, dtype or self.dtype)
        span = np.empty(high - low, np.uint8)
        with driver.device(self._ordinal).entered():
            driver.call("cuMemcpyDtoH", span.ctypes.data, low + self._shift, high - low)
        return np.asarray(
            np.ndarray(self.shape, self.dtype, span, view.ctypes.data - low, view.strides), dtype
        )
