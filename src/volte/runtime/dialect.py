"""The vocabulary of the small systems dialect of Python in which `volte.runtime.native` is written.

The dialect exists so that the allocator, the pool and the entry can be read, linted and type-checked
like the rest of the package, and still need no C compiler.

- Every value is one signed 64-bit word, which wraps. `//` and `%` truncate, and `>>` keeps the sign.
- A record is an address. `Block(address)` is a cast, `block.address` the cast back, and `NULL` is false.
  A variable has the record type of its annotation or of its first assignment.
- Statements are assignment, `if`, `while`, `for` over `range`, `break`, `continue` and `return`.
  The built-ins are `abs`, `min` and `max`. `and` and `or` give 0 or 1.
- A function's name is its address, and a global integer is a constant.
- Functions whose names start with `volte_` are exported.

Records work from ordinary Python too, where every field reads as an integer, so both sides share one
definition of each layout. Machines are taken to be little-endian.
"""

from __future__ import annotations

import ctypes
import inspect
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

WORD = 8
NULL: Any = 0

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Field:
    offset: int
    annotation: str
    inline: bool
    """Whether the field is a stretch of the record itself, and so reads as its address."""

    def __get__(self, record: Record, owner: type) -> int:
        address = record.address + self.offset
        return address if self.inline else ctypes.c_int64.from_address(address).value

    def __set__(self, record: Record, value: int | Record) -> None:
        word = value.address if isinstance(value, Record) else value
        ctypes.c_int64.from_address(record.address + self.offset).value = word


class Record:
    """A C struct with one word for each annotated name."""

    TYPES: ClassVar[dict[str, type[Record]]] = {}
    FIELDS: ClassVar[dict[str, Field]] = {}
    BYTES: ClassVar[int] = 0

    def __init__(self, address: int, storage: object = None) -> None:
        self.address = address
        self._storage = storage

    def __init_subclass__(cls) -> None:
        Record.TYPES[cls.__name__] = cls
        cls.FIELDS = dict(cls.FIELDS)
        for name, annotation in inspect.get_annotations(cls).items():
            inline_bytes = vars(cls).get(name)
            cls.FIELDS[name] = Field(cls.BYTES, annotation, inline_bytes is not None)
            setattr(cls, name, cls.FIELDS[name])
            cls.BYTES += WORD if inline_bytes is None else inline_bytes

    @classmethod
    def new(cls, **fields: int | Record) -> Self:
        """For Python: a record, zero but for `fields`, whose memory lives as long as the returned object."""
        storage = (ctypes.c_int64 * (cls.BYTES // WORD))()
        record = cls(ctypes.addressof(storage), storage)
        for name, value in fields.items():
            cls.FIELDS[name].__set__(record, value)
        return record


class Words(Record):
    """An array of words."""

    def __getitem__(self, index: int) -> int:
        return ctypes.c_int64.from_address(self.address + index * WORD).value

    def __setitem__(self, index: int, value: int) -> None:
        ctypes.c_int64.from_address(self.address + index * WORD).value = value


def inline(size: int) -> Any:
    """Declares a field that takes up this many bytes of its record."""
    return size


@dataclass(frozen=True, slots=True)
class Static:
    symbol: str
    record: type[Record]


def static(symbol: str, record: type[Result]) -> Result:
    """Declares a global record, which starts as zeros."""
    assert issubclass(record, Record)
    declaration: Any = Static(symbol, record)
    return declaration  # type: ignore[no-any-return]


class CInt(int):
    """The result type of a C function that returns a 32-bit `int`."""


@dataclass(frozen=True, slots=True)
class External(Generic[Result]):
    """A C function that is not variadic. Words serve for all its integer and pointer arguments."""

    symbol: str
    returns: type[Result]
    takes_doubles: bool = False
    """Whether the arguments are the bits of doubles."""

    def __call__(self, *arguments: object) -> Result:
        raise NotImplementedError("only native code can call this")


@dataclass(frozen=True, slots=True)
class Primitive:
    """LLVM instructions over the operands `{0}`, `{1}`, ... that leave a word in `{out}`."""

    template: str
    takes_place: bool = False
    """Whether the first operand is a field or an element itself, and not its value."""

    def __call__(self, *operands: object) -> int:
        raise NotImplementedError("only native code can call this")


def _atomic(operation: str) -> Primitive:
    return Primitive(f"{{out}} = atomicrmw {operation} ptr {{0}}, i64 {{1}} seq_cst", takes_place=True)


# Each of these returns what the place held before.
atomic_add = _atomic("add")
atomic_max = _atomic("max")
atomic_exchange = _atomic("xchg")
atomic_load = Primitive("{out} = load atomic i64, ptr {0} seq_cst, align 8", takes_place=True)
store_release = Primitive("store atomic i64 {1}, ptr {0} release, align 8", takes_place=True)
compare_and_swap = Primitive(
    """{out}.pair = cmpxchg ptr {0}, i64 {1}, i64 {2} seq_cst seq_cst
    {out}.swapped = extractvalue {{i64, i1}} {out}.pair, 1
    {out} = zext i1 {out}.swapped to i64""",
    takes_place=True,
)
"""(place, expected, new), and whether the place was changed."""

address_of = Primitive("{out} = add i64 {0}, 0")
"""A function as a word, for the type checker's sake."""

leading_zeros = Primitive("{out} = call i64 @llvm.ctlz.i64(i64 {0}, i1 false)")
stack_bytes = Primitive(
    """{out}.memory = alloca i8, i64 {0}, align 16
    {out} = ptrtoint ptr {out}.memory to i64"""
)
"""The address of memory that lasts until the function returns. Not for use in a loop."""

call_generated = Primitive(
    """{out}.code = inttoptr i64 {0} to ptr
    {out}.status = call i32 {out}.code(i64 {1}, i64 {2}, i64 {3})
    {out} = sext i32 {out}.status to i64"""
)
"""Calls a kernel or a task with its three arguments, and gives its status."""

# AArch64's `yield` takes no time on most cores, so a counted spin would end at once; `isb` does wait.
PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}
pause = Primitive("; pause here")
"""The translator puts the instruction of the target in its place."""
