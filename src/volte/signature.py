"""The layout record: how Python values cross into and out of a compiled function.

A *pattern* describes a tree of Python values as far as compiled code depends on it. Its array and
number leaves, in depth-first order, become run-time parameters; everything else is fixed.

    {"a": (x, 2.0), "mode": "wrap"}
    Node(dict, ("a", "mode"), (Node(tuple, (0, 1), (ArrayLeaf(f8, 1), NumberLeaf(float))), Fixed("wrap")))

The kernel takes its parameters in a block of 8-byte slots, each value at the start of its slot:

    number          its value, in the leaf's dtype (a bool is one byte)
    dense array     pointer, one size per axis
    strided array   pointer to the lowest element of its span, the span's length, the offset of
                    element zero, one size per axis, one stride per axis (all counted in elements)

Kernels know no complex type. A complex number is a node with two leaves, and a complex array (or its span) is
a real one with a last axis of 2, whose size takes a slot like any other.

Outputs come back in a second block: numbers and new dense arrays, laid out in the same way.
"""

from __future__ import annotations

import ctypes
import dataclasses
import operator
import types
from array import ArrayType
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.errors import CompileError

PYTHON_NUMBERS: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in (bool, int, float)}
DTYPES = frozenset(
    np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)
COMPLEX_DTYPES = frozenset(np.dtype(code) for code in ("c8", "c16"))
COMPLEX_NUMBERS = (complex, np.complex64, np.complex128)
PARTS = ("real", "imag")
DEEPEST_TREE = 64
LONGEST_SEQUENCE = 4096
GENERATOR_ADDRESS = "bit_generator.ctypes.bit_generator.value"
"""The one leaf of a NumPy `Generator`, so that a new one is not a new compile."""


@dataclass(frozen=True, slots=True)
class NumberLeaf:
    type: type
    """`bool`, `int`, `float` or a NumPy scalar type."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.type)


@dataclass(frozen=True, slots=True)
class ArrayLeaf:
    dtype: np.dtype[Any]
    rank: int
    writable: bool = True
    unit_strides: tuple[bool, ...] | None = None
    """None for a dense (C-contiguous) array. For a strided one, which axes step by exactly one element."""
    group: int | None = None
    """Strided leaves with the same group overlap in memory, and are all passed the same span."""

    @property
    def part_axes(self) -> tuple[int, ...]:
        """The sizes of the axes that the kernel sees beyond the array's own."""
        return (2,) if self.dtype.kind == "c" else ()


@dataclass(frozen=True, slots=True, eq=False)
class Fixed:
    """A value that the code is specialised on."""

    value: Any

    def accepts(self, value: Any) -> bool:
        return _same(self.value, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.accepts(other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(frozen=True, slots=True)
class Node:
    """A tuple, list, dict, named tuple, dataclass or complex number. `keys` are positions, keys or attributes."""

    type: type
    keys: tuple[Any, ...]
    children: tuple[Pattern, ...]
    is_ordered: bool = True
    """False for a dict in which the code only looks keys up, so that one with another order will do."""


Leaf = NumberLeaf | ArrayLeaf
Pattern = NumberLeaf | ArrayLeaf | Fixed | Node

MISSING = object()
"""What a source holds while its name is unbound."""


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """A place outside the arguments that the front end read."""

    holder: Any
    """A dict of globals, a closure cell, or any other object, whose attribute is meant."""
    name: str

    def read(self) -> Any:
        if type(self.holder) is dict:
            return self.holder.get(self.name, MISSING)
        if type(self.holder) is types.CellType:
            try:
                return self.holder.cell_contents
            except ValueError:
                return MISSING
        return getattr(self.holder, self.name, MISSING)


@dataclass(frozen=True, slots=True)
class Capture:
    source: Source
    pattern: Pattern


@dataclass(frozen=True, slots=True)
class Output:
    """The kernel's output with this number; the same object wherever a recipe repeats it."""

    number: int


@dataclass(frozen=True, slots=True)
class Input:
    """The caller's own object for the leaf with this number."""

    number: int


@dataclass(frozen=True, slots=True)
class Call:
    """`function(*parts)`, or the tuple of the parts if there is no function."""

    function: Callable[..., Any] | None
    parts: tuple[Recipe, ...]


Recipe = Output | Input | Fixed | Call


@dataclass(frozen=True, slots=True)
class Layout:
    """Everything that a caller must know about one compiled variant.

    Leaves are numbered through the arguments and then through the captures.
    """

    arguments: tuple[Pattern, ...]
    captures: tuple[Capture, ...]
    written: frozenset[int]
    """The array leaves that the kernel writes. They may overlap only leaves of their own group."""
    outputs: tuple[Leaf, ...]
    result: Recipe


def _same(first: Any, second: Any) -> bool:
    """Whether code specialised on one value is right for the other."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, float | complex | np.generic):
        return repr(first) == repr(second)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, slice):
        return _same((first.start, first.stop, first.step), (second.start, second.stop, second.step))
    if isinstance(first, range):
        return repr(first) == repr(second)
    if isinstance(first, types.MethodType):
        return first.__func__ is second.__func__ and first.__self__ is second.__self__
    return isinstance(first, str | bytes | int | np.dtype) and bool(first == second)


def is_generator(kind: type) -> bool:
    return kind.__name__ == "Generator" and kind.__module__.startswith("numpy.random")


def entries(value: Any) -> tuple[tuple[Any, ...], Sequence[Any]] | None:
    """The keys and children of an inner node of a tree, or None for anything else."""
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple(range(len(value))), value
    if kind is dict:
        return tuple(value), list(value.values())
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return kind._fields, value
    if kind in COMPLEX_NUMBERS:
        return PARTS, (value.real, value.imag)
    if is_generator(kind):
        return (GENERATOR_ADDRESS,), (operator.attrgetter(GENERATOR_ADDRESS)(value),)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        names += [name for name in getattr(value, "__dict__", ()) if name not in names]
        return tuple(names), [getattr(value, name) for name in names]
    return None


def assemble(kind: type, keys: tuple[Any, ...], *children: Any) -> Any:
    """The inverse of `entries`. A dataclass's `__init__` is not run: its fields are already final."""
    if kind is dict:
        return dict(zip(keys, children, strict=True))
    if kind is list:
        return list(children)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    if kind in COMPLEX_NUMBERS:
        return kind(complex(*children))
    instance: Any = object.__new__(kind)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def child_path(path: str, kind: type, key: Any) -> str:
    return f"{path}[{key!r}]" if kind in (tuple, list, dict) else f"{path}.{key}"


def describe(value: Any, path: str, groups: Mapping[int, int], depth: int = 0) -> Pattern:
    """The pattern of a value. `groups` holds, by `id`, the arrays that must share a span."""
    kind = type(value)
    if kind in PYTHON_NUMBERS:
        return NumberLeaf(kind) if kind is not int or -(2**63) <= value < 2**63 else Fixed(value)
    if isinstance(value, np.ndarray):
        return _describe_array(value, path, groups.get(id(value)))
    if isinstance(value, np.generic) and value.dtype in DTYPES:
        return NumberLeaf(kind)
    if (found := entries(value)) is None:
        refuse_foreign_array(value, path)
        return Fixed(value)
    if len(found[0]) > LONGEST_SEQUENCE:
        raise CompileError(
            f"`{path}` has {len(found[0])} items, and each would be a parameter of its own",
            f"pass `np.asarray({path})`",
        )
    if depth > DEEPEST_TREE:
        raise CompileError(
            f"`{path[:40]}...` contains itself, or is nested more than {DEEPEST_TREE} deep",
            "pass the arrays and numbers that the function needs",
        )
    keys, children = found
    patterns = (
        describe(child, child_path(path, kind, key), groups, depth + 1)
        for key, child in zip(keys, children, strict=True)
    )
    return Node(kind, keys, tuple(patterns))


def refuse_foreign_array(value: Any, path: str) -> None:
    """Another library's array has its own operators, and its elements could change unseen."""
    kind = type(value)
    if isinstance(value, bytes | np.generic | np.ndarray):
        return
    if isinstance(value, memoryview | bytearray | ArrayType | ctypes.Array) or any(
        hasattr(kind, name) for name in ("__array__", "__array_interface__")
    ):
        conversion = "np.asarray"
    elif hasattr(kind, "__dlpack__"):
        conversion = "np.from_dlpack"
    else:
        return
    package = kind.__module__.partition(".")[0]
    origin = "" if package in ("builtins", "__main__") else f" from {package}"
    raise CompileError(
        f"`{path}` has the type {kind.__name__}{origin}, which does not compute as a plain array does",
        f"pass `{conversion}({path})` if its plain values are what you mean",
    )


def needs_copy(array: np.ndarray[Any, Any]) -> bool:
    """Whether native code cannot address the elements in place. It then gets a dense copy."""
    misplaced = any(stride % array.itemsize for stride in array.strides)
    return misplaced or not array.dtype.isnative or not array.flags.aligned


def _describe_array(array: np.ndarray[Any, Any], path: str, group: int | None) -> ArrayLeaf:
    if type(array) not in (np.ndarray, np.memmap):
        raise CompileError(
            f"`{path}` is a {type(array).__name__}, which does not compute as a plain array does",
            f"pass `np.asarray({path})` if its plain values are what you mean",
        )
    dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "biufc" else array.dtype
    if dtype not in DTYPES | COMPLEX_DTYPES:
        raise CompileError(
            f"`{path}` has dtype {array.dtype}, which cannot be compiled",
            "convert it to bool, an integer type, or a float or complex type of single or double precision",
        )
    if needs_copy(array) or (array.flags.c_contiguous and group is None):
        return ArrayLeaf(dtype, array.ndim, array.flags.writeable)
    unit_strides = tuple(stride == array.itemsize for stride in array.strides)
    return ArrayLeaf(dtype, array.ndim, array.flags.writeable, unit_strides, group)


def leaves(pattern: Pattern, value: Any) -> Iterator[tuple[Leaf, Any]]:
    """The leaves of a value that has this pattern."""
    if isinstance(pattern, Node):
        found = entries(value)
        assert found is not None
        for child_pattern, child in zip(pattern.children, found[1], strict=True):
            yield from leaves(child_pattern, child)
    elif not isinstance(pattern, Fixed):
        yield pattern, value
