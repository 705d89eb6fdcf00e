"""What the evaluator holds in place of the program's Python values.

A value that is known while compiling is simply itself: numbers, strings, functions, dtypes, slices, and
tuples (whose items may be any values). The classes here stand for the rest. All that can change lives in
`Cell`s, so that control flow can undo and merge changes without knowing what they mean.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.ir.index import Index
from volte.ir.types import Operand, Shape, constant, counter, element_of, value_of
from volte.ir.values import BOOL, FLOAT64, INT64, INT64_RANGE, Scalar, Var, now, scalar_type
from volte.signature import DTYPES

Value = Any

UNBOUND: Any = object()
"""The content of a variable that has not been assigned."""

WEAK_TYPES: dict[type, Scalar] = {bool: BOOL, int: INT64, float: FLOAT64}
_PYTHON_TYPES = {scalar: kind for kind, scalar in WEAK_TYPES.items()}

AXES = tuple(counter() for _ in range(64))
"""The indices of a view, in its `place`."""


class Cell:
    __slots__ = ("born", "content")

    def __init__(self, content: Any = UNBOUND) -> None:
        self.content = content
        self.born = now()


@dataclass(frozen=True, slots=True)
class Number:
    """A number that is known only at run time."""

    operand: Operand
    weak: bool
    """Whether it is a Python number rather than a NumPy scalar."""

    @property
    def type(self) -> Scalar:
        return element_of(self.operand)


class Root(Cell):
    """The memory of an array. Its content is an IR array, which each write replaces."""

    __slots__ = ("element", "leaf", "links", "ordered", "shape", "writable")

    def __init__(self, content: Var, shape: Shape, ordered: bool = True) -> None:
        super().__init__(content)
        self.element = element_of(content)
        self.shape = shape
        self.ordered = ordered or len(shape) < 2
        """Whether NumPy is sure to hold it in C order too."""
        self.writable = True
        self.leaf: int | None = None
        """Its number among the function's leaves, if it is the caller's memory."""
        self.links: dict[Root, Operand | None] = {}
        """Older roots that may be the same memory: exactly when the condition holds, or in some unknown way."""


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """An ndarray: a view of a root."""

    root: Root
    shape: Shape
    place: Shape
    """Where in the root the element at `AXES` lies."""
    writable: bool | None = True
    """None if that differs between paths. A writable view never shows one element twice."""

    @staticmethod
    def of(root: Root) -> Array:
        return Array(root, root.shape, identity(len(root.shape)))

    @property
    def element(self) -> Scalar:
        return self.root.element

    @property
    def whole(self) -> bool:
        return self.shape == self.root.shape and self.place == identity(len(self.shape))

    def at(self, indices: Sequence[Index]) -> Shape:
        values = dict(zip(AXES, indices, strict=False))
        return tuple(index.substitute(values) for index in self.place)

    def view(self, shape: Sequence[Index], indices: Sequence[Index]) -> Array:
        """`indices` say, in terms of the new `AXES`, which of this array's elements is meant."""
        return Array(self.root, tuple(shape), self.at(indices), self.writable)


class Container(Cell):
    """A list (whose content is a tuple), a dict, or an object (whose content is a dict of attributes)."""

    __slots__ = ("frozen", "kind")

    def __init__(self, kind: type, content: Any) -> None:
        super().__init__(content)
        self.kind = kind
        self.frozen = ""
        """Why it must not be changed, if so."""

    @property
    def items(self) -> Any:
        return usable(self.content)


@dataclass(frozen=True, slots=True)
class Range:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, slots=True)
class Method:
    function: Value
    receiver: Value


@dataclass(frozen=True, slots=True)
class Text:
    """A string with run-time numbers in it."""

    template: str
    numbers: tuple[Number, ...]


@dataclass(frozen=True, slots=True)
class MaybeUnbound:
    """The content of a variable that only some paths have assigned."""

    bound: Operand
    value: Value


@dataclass(frozen=True, slots=True)
class Poison:
    """The content of a cell that cannot be represented. It is an error only if it is used."""

    cause: str
    remedy: str


class NeedsUnrolling(CompileError):
    """A refusal that would not arise if the enclosing loops were written out."""

    __module__ = "volte"


class Primitive:
    """A function of the compiler that compiled code calls. It takes the context and then the values."""

    def __init__(self, function: Callable[..., Value]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.function.__name__} exists only in compiled code")


@functools.cache
def identity(rank: int) -> Shape:
    return tuple(map(Index.of, AXES[:rank]))


def usable(value: Value) -> Value:
    if isinstance(value, Poison):
        raise NeedsUnrolling(value.cause, value.remedy)
    return value


def number(operand: Operand, weak: bool = False) -> Value:
    """The value for a scalar operand: the number itself, if it is a constant."""
    known = value_of(operand)
    if known is None:
        return Number(operand, weak)
    return known if weak else element_of(operand).dtype.type(known)


def integers(indices: Sequence[Index]) -> tuple[Value, ...]:
    return tuple(number(index, weak=True) for index in indices)


def is_number(value: Value) -> bool:
    return (
        isinstance(value, Number)
        or type(value) in WEAK_TYPES
        or (isinstance(value, np.generic) and value.dtype in DTYPES)
    )


def is_weak(value: Value) -> bool:
    return value.weak if isinstance(value, Number) else type(value) in WEAK_TYPES


def is_huge(value: Value) -> bool:
    return type(value) is int and not INT64_RANGE[0] <= value <= INT64_RANGE[1]


def type_of(value: Value) -> Scalar:
    """The element type of a number or an array."""
    if isinstance(value, Number):
        return value.type
    if isinstance(value, Array):
        return value.element
    return WEAK_TYPES.get(type(value)) or scalar_type(value.dtype)


def operand_of(value: Value) -> Operand:
    """A number in its own type. It must not be huge."""
    return value.operand if isinstance(value, Number) else constant(value, type_of(value))


def promotion_key(value: Value) -> Any:
    """What NumPy's promotion needs to know: a dtype, or `int` or `float` for a Python number."""
    type = type_of(value)
    return _PYTHON_TYPES[type] if is_weak(value) and type is not BOOL else type.dtype


def python_type(value: Value) -> type:
    """What `type(value)` would be."""
    kind: type
    if isinstance(value, Number):
        kind = _PYTHON_TYPES[value.type] if value.weak else value.type.dtype.type
    elif isinstance(value, Container):
        kind = value.kind
    else:
        kind = {Array: np.ndarray, Range: range, Text: str}.get(type(value), type(value))
    return kind


def is_static(value: Value) -> bool:
    """Whether the value is an ordinary Python object, all the way down."""
    if isinstance(value, tuple):
        return all(map(is_static, value))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    return isinstance(value, type) or not type(value).__module__.startswith("volte.frontend")


def sequence_items(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple or a list."""
    if isinstance(value, Container) and value.kind is list:
        items: tuple[Value, ...] = value.items
        return items
    return value if isinstance(value, tuple) else None


def supported_type(dtype: np.dtype[Any]) -> Scalar:
    if dtype not in DTYPES:
        raise CompileError(
            f"NumPy would compute this in {dtype}, which cannot be compiled",
            "convert the operands to bool, an integer type, float32 or float64 first",
        )
    return scalar_type(dtype)
