"""What the evaluator holds in place of the program's Python values.

A value that is known while compiling is simply itself: numbers, strings, functions, dtypes, slices, and
tuples (whose items may be any values). The classes here stand for the rest. All that can change lives in
`Cell`s, so that control flow can undo and merge changes without knowing what they mean.

Complex types end in the front end. A complex number is two real operands, and a complex array two real views,
its *parts*. Whatever asks for the one operand of a complex value is refused, so none is ever taken for real.
"""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number as AnyNumber
from typing import Any, NamedTuple

import numpy as np

from volte.errors import CompileError
from volte.ir.index import ONE, ZERO, Index
from volte.ir.types import Operand, Shape, constant, counter, element_of, value_of
from volte.ir.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    INT64_RANGE,
    SIZE_RANGE,
    Scalar,
    Var,
    now,
    scalar_type,
)
from volte.signature import COMPLEX_DTYPES, COMPLEX_NUMBERS, DTYPES

Value = Any

UNBOUND: Any = object()
"""The content of a variable that has not been assigned."""


class ComplexType(Scalar):
    """An element type that the IR never sees."""

    __slots__ = ("part",)

    def __init__(self, part: Scalar) -> None:
        super().__init__(np.result_type(part.dtype, 1j))
        self.part = part


COMPLEX_TYPES = {part: ComplexType(part) for part in (FLOAT32, FLOAT64)}
COMPLEX128 = COMPLEX_TYPES[FLOAT64]

WEAK_TYPES: dict[type, Scalar] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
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


@dataclass(frozen=True, slots=True)
class Complex:
    """A complex number that is known only at run time."""

    real: Operand
    imaginary: Operand
    weak: bool

    @property
    def type(self) -> Scalar:
        return COMPLEX_TYPES[element_of(self.real)]


class Marks(Cell):
    """Holds a set. Where paths meet, it gets the members of all."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(frozenset())


class Window(NamedTuple):
    """A view without its root."""

    shape: Shape
    place: Shape


class Alias(NamedTuple):
    """When the condition holds, a root is this window of an older one, or all of it if there is none."""

    condition: Operand
    window: Window | None


class Memory(Cell):
    """What a program can change in place, and so through another name."""

    __slots__ = ("links", "seal", "sites", "ways")

    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.links: dict[Memory, tuple[Alias, ...] | None] = {}
        """Older ones that may be the same memory: in exactly these ways, or in some unknown way."""
        self.ways: dict[Memory, tuple[Alias, ...]] = {}
        """The known ways, even where there is an unknown one too. Those are enough to make a result a view."""
        self.seal = Marks()
        """Why it must not be changed, if so."""
        self.sites: frozenset[Any] = frozenset()
        """The expressions that may have made it; see `heaps`."""

    def predate(self) -> None:
        """It is the caller's, and was there before any branch or loop, even if it is first read inside one."""
        self.born = self.seal.born = -1


class Root(Memory):
    """The memory of an array. Its content is an IR array, which each write replaces."""

    __slots__ = ("dense", "element", "lag", "leaf", "ordered", "pair", "shape", "writable")

    def __init__(self, content: Var, shape: Shape, ordered: bool = True) -> None:
        super().__init__(content)
        self.element = element_of(content)
        self.shape = shape
        self.ordered = ordered or len(shape) < 2
        """Whether NumPy is sure to hold it in C order too."""
        self.dense = True
        """Whether NumPy is sure to hold it without gaps."""
        self.pair: tuple[Root, Root] | None = None
        """If it holds parts of complex numbers: the roots of the real and of the imaginary ones."""
        self.writable = True
        self.leaf: int | None = None
        """Its number among the function's leaves, if it is the caller's memory."""
        self.lag = Marks()
        """The newer roots whose writes it has yet to take over."""


class Pool(Root):
    """The memory of all arrays of one type that live in a heap. Its content grows, and no view is all of it."""

    __slots__ = ()

    def __init__(self, content: Var) -> None:
        super().__init__(content, (Index(SIZE_RANGE[1]),))
        self.predate()
        self.lag.born = -1


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """An ndarray: a view of a root."""

    root: Root
    shape: Shape
    place: Shape
    """Where in the root the element at `AXES` lies."""
    writable: bool | None = True
    """None if that differs between paths. A writable view never shows one element twice."""
    imaginary: Root | None = None
    """For a complex array, the root that has the imaginary parts at the same place. If that is `root` itself,
    as for the caller's arrays, its last axis tells the parts apart, and `place` leaves that axis out."""

    @staticmethod
    def of(root: Root, imaginary: Root | None = None) -> Array:
        shape = root.shape[:-1] if imaginary is root else root.shape
        if imaginary is not None:
            root.pair = imaginary.pair = (root, imaginary)
        return Array(root, shape, identity(len(shape)), True, imaginary)

    @property
    def element(self) -> Scalar:
        return self.root.element if self.imaginary is None else COMPLEX_TYPES[self.root.element]

    @property
    def parts(self) -> tuple[Array, ...]:
        """The real arrays that it consists of."""
        if self.imaginary is None:
            return (self,)
        last = ((ZERO,), (ONE,)) if self.imaginary is self.root else ((), ())
        return tuple(
            Array(root, self.shape, self.place + index, self.writable)
            for root, index in zip((self.root, self.imaginary), last, strict=True)
        )

    @property
    def extents(self) -> Shape:
        """The sizes of the axes that `place` indexes."""
        return self.root.shape[: len(self.place)]

    @property
    def whole(self) -> bool:
        return self.shape == self.extents and self.place == identity(len(self.shape))

    def at(self, indices: Sequence[Index]) -> Shape:
        values = dict(zip(AXES, indices, strict=False))
        return tuple(index.substitute(values) for index in self.place)

    def view(self, shape: Sequence[Index], indices: Sequence[Index]) -> Array:
        """`indices` say, in terms of the new `AXES`, which of this array's elements is meant."""
        return Array(self.root, tuple(shape), self.at(indices), self.writable, self.imaginary)


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """The content of a list whose items are kept in IR arrays, so that its length may be computed at run time."""

    length: Index
    form: Any
    """What the items have in common."""
    stores: tuple[Var, ...]


class Container(Memory):
    """A list (whose content is a tuple or `Rows`), a dict, or an object (whose content is a dict of attributes)."""

    __slots__ = ("kind", "site")

    def __init__(self, kind: type, content: Any) -> None:
        super().__init__(content)
        self.kind = kind
        self.site: Any = None
        """For a dict, the line of the user's that made it."""

    @property
    def items(self) -> Any:
        return usable(self.content)

    @property
    def lookup(self) -> Any:
        """The items of a dict, for a use that cannot tell their order."""
        return self.items


HEAP = object()
"""The `site` of the containers that a heap consists of."""


class Shared(Container):
    """A container in a heap, which the handle finds there. Several of these may stand for the same one."""

    __slots__ = ("context", "group", "handle")

    def __init__(self, context: Any, kind: type, group: Any, handle: Value) -> None:
        self.context, self.kind, self.group, self.handle = context, kind, group, handle
        self.born, self.seal, self.sites = -1, Marks(), frozenset([group])
        self.links, self.ways = {}, {}
        self.site = context.program.dict_sites.get(group)

    @property
    def content(self) -> Any:
        return self.context.program.heaps[self.group].load(self)

    @content.setter
    def content(self, content: Any) -> None:
        self.context.program.heaps[self.group].save(self, content)


class CallersDict(Container):
    """One that notes whether the code may depend on the order of its keys."""

    __slots__ = ("_entries", "shows_order")

    def __init__(self, kind: type, content: Any) -> None:
        super().__init__(kind, content)
        self.shows_order = False

    @property
    def content(self) -> Any:
        self.shows_order = True
        return self._entries

    @content.setter
    def content(self, entries: Any) -> None:
        self._entries = entries

    @property
    def lookup(self) -> Any:
        return usable(self._entries)


@dataclass(frozen=True, slots=True)
class Range:
    start: Value
    stop: Value
    step: Value
    is_parallel: bool = False
    """Whether it is a `prange`."""


@dataclass(frozen=True, slots=True)
class Method:
    function: Value
    receiver: Value


@dataclass(frozen=True, slots=True)
class Text:
    """A string with run-time numbers in it."""

    template: str
    numbers: tuple[Value, ...]
    """Or arrays and trees, which only `print` and the caller can make text of."""


@dataclass(frozen=True, slots=True)
class MaybeUnbound:
    """The content of a variable that only some paths have assigned."""

    bound: Operand
    value: Value


@dataclass(frozen=True, slots=True, eq=False)
class Either:
    """One of several values that have no form in common: the one whose flag holds."""

    flags: tuple[Operand, ...]
    options: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Super:
    """`super()`, in a method of this class."""

    kind: type
    receiver: Value


@dataclass(frozen=True, slots=True)
class Poison:
    """The content of a cell that cannot be represented. It is an error only if it is used."""

    cause: str
    remedy: str


class Stale(Poison):
    """The content of memory that may or may not have been written through another name."""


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


def from_parts(parts: Sequence[Operand], weak: bool = False) -> Value:
    """The real or complex number with these operands."""
    if len(parts) == 1:
        return number(parts[0], weak)
    value = Complex(parts[0], parts[1], weak)
    known = [value_of(part) for part in parts]
    return value if None in known else python_type(value)(complex(*known))


def parts_of(value: Value) -> tuple[Operand, ...]:
    """The operands of a number, which must not be huge. An operand stands for itself."""
    if isinstance(value, Complex):
        return value.real, value.imaginary
    if type(value) in COMPLEX_NUMBERS:
        return tuple(constant(part, part_type(type_of(value))) for part in (value.real, value.imag))
    return (value,) if isinstance(value, Operand) else (operand_of(value),)


def part_type(type: Scalar) -> Scalar:
    return type.part if isinstance(type, ComplexType) else type


def part_types(type: Scalar) -> tuple[Scalar, ...]:
    return (type.part, type.part) if isinstance(type, ComplexType) else (type,)


def require_real(type: Scalar) -> None:
    if type.kind == "c":
        raise CompileError("complex numbers are not supported here", "work on `.real` and `.imag`")


def integers(indices: Sequence[Index]) -> tuple[Value, ...]:
    return tuple(number(index, weak=True) for index in indices)


def is_number(value: Value) -> bool:
    return (
        isinstance(value, Number | Complex)
        or type(value) in WEAK_TYPES
        or (isinstance(value, np.generic) and (value.dtype in DTYPES or value.dtype in COMPLEX_DTYPES))
    )


def is_weak(value: Value) -> bool:
    return value.weak if isinstance(value, Number | Complex) else type(value) in WEAK_TYPES


def is_huge(value: Value) -> bool:
    return type(value) is int and not INT64_RANGE[0] <= value <= INT64_RANGE[1]


def type_of(value: Value) -> Scalar:
    """The element type of a number or an array."""
    if isinstance(value, Number | Complex):
        return value.type
    if isinstance(value, Array):
        return value.element
    return WEAK_TYPES.get(type(value)) or supported_type(value.dtype)


def operand_of(value: Value) -> Operand:
    """A number in its own type. It must not be huge."""
    if isinstance(value, Number):
        return value.operand
    require_real(type_of(value))
    return constant(value, type_of(value))


def promotion_key(value: Value) -> Any:
    """What NumPy's promotion needs to know: a dtype, or `int` or `float` for a Python number."""
    type = type_of(value)
    return _PYTHON_TYPES[type] if is_weak(value) and type is not BOOL else type.dtype


_ORDINARY = frozenset((int, bool, float, str, tuple, types.NoneType, types.ModuleType))
_STAND_INS: dict[type, type] = {Array: np.ndarray, Range: range, Text: str}


def python_type(value: Value) -> type:
    """What `type(value)` would be."""
    kind: type = type(value)
    if kind in _ORDINARY:
        return kind
    if isinstance(value, Either):
        kinds = " or ".join(
            f"a {len(x.shape)}-D array of {x.element.dtype}"
            if isinstance(x, Array)
            else python_type(x).__name__
            for x in value.options
        )
        raise CompileError(
            f"this value is {kinds}, depending on the path taken", "give it the same type on every path"
        )
    if isinstance(value, Number | Complex):
        kind = _PYTHON_TYPES[value.type] if value.weak else value.type.dtype.type
    elif isinstance(value, Container):
        kind = value.kind
    else:
        kind = _STAND_INS.get(type(value), type(value))
    return kind


def is_static(value: Value) -> bool:
    """Whether the value is an ordinary Python object, all the way down."""
    if isinstance(value, tuple):
        return all(map(is_static, value))
    if isinstance(value, slice):
        return is_static((value.start, value.stop, value.step))
    return isinstance(value, type) or not type(value).__module__.startswith("volte.frontend")


_IMMUTABLE = (
    *(
        types.NoneType,
        types.EllipsisType,
        str,
        bytes,
        AnyNumber,
        range,
        frozenset,
        type,
        enum.Enum,
        types.UnionType,
    ),
    *(np.bool, np.dtype, np.finfo, np.iinfo, np.ufunc, types.FunctionType, types.BuiltinFunctionType),
)


def is_constant(value: Value) -> bool:
    """Whether it is static and cannot change between calls, so that what is computed from it may be kept."""
    if type(value) in (Number, Array):
        return False
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, _IMMUTABLE)


def plain(value: Value) -> Value:
    """The number that a member of an `IntEnum` or the like stands for. Anything else stays as it is."""
    if not isinstance(value, int | float) or is_number(value):
        return value
    return int(value) if isinstance(value, int) else float(value)


def sequence_items(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple, or of a list that does not keep them in rows."""
    items = value.items if isinstance(value, Container) and value.kind is list else value
    return items if isinstance(items, tuple) else None


def is_sequence(value: Value) -> bool:
    return isinstance(value, tuple) or (isinstance(value, Container) and value.kind is list)


def supported_type(dtype: np.dtype[Any]) -> Scalar:
    if dtype in COMPLEX_DTYPES:
        return COMPLEX_TYPES[FLOAT32 if dtype.itemsize == 8 else FLOAT64]
    if dtype not in DTYPES:
        raise CompileError(
            f"NumPy would compute this in {dtype}, which cannot be compiled",
            "convert the operands to bool, an integer type, float32 or float64 first",
        )
    return scalar_type(dtype)
