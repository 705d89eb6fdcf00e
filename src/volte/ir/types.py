"""The types of IR values, and helpers for operands of any kind."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.ir.index import Index
from volte.ir.values import INT64, SIZE_RANGE, Constant, Scalar, Var

Shape = tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class ArrayType:
    """A dense array in C order, of rank 0 or more. It is a value: nothing else can see or change it."""

    element: Scalar
    shape: Shape


@dataclass(frozen=True, slots=True)
class StackType:
    """A growable stack. Each stack value is used at most once on any path."""

    item: Scalar | StackType | None
    """None for arrays, whose type each `Pop` states."""


@dataclass(frozen=True, slots=True)
class TapeType(StackType):
    """A stack of items of any types, each of which its `Pop` states. So a tape can hold tapes like itself."""


@dataclass(frozen=True, slots=True)
class TokenType(StackType):
    """What orders effects. It holds nothing, but like a stack it is never copied or used twice."""


TAPE, TOKEN = TapeType(None), TokenType(None)


@dataclass(frozen=True, slots=True)
class RecordType:
    """A node of an argument or result tree. It exists only at a function's boundary."""

    fields: int


Type = Scalar | ArrayType | StackType | RecordType

Operand = Var | Constant | Index
"""An int64 operand is always an `Index`, even when it is only a variable or a constant."""

Carries = Sequence[Operand]


def use(var: Var) -> Operand:
    """The operand that stands for a variable."""
    return Index.of(var) if var.type is INT64 else var


def constant(value: Any, type: Scalar) -> Operand:
    """A constant of this type, converted as `astype` would."""
    if type is INT64 and isinstance(value, int):
        return Index(int(value))
    with np.errstate(all="ignore"):
        converted = np.asarray(value).astype(type.dtype).item()
    return Index(converted) if type is INT64 else Constant(converted, type)


def value_of(operand: Operand) -> Any:
    """The Python number that a constant operand holds, else None."""
    return None if isinstance(operand, Var) else operand.value


def as_index(operand: Operand) -> Index:
    assert isinstance(operand, Index), f"{operand} is no int64"
    return operand


def as_indices(operands: Iterable[Operand]) -> Shape:
    return tuple(map(as_index, operands))


def as_var(operand: Operand) -> Var:
    assert isinstance(operand, Var), f"{operand} is no variable"
    return operand


def variable_of(operand: Operand) -> Var | None:
    """The variable that an operand is, if it is nothing more. The inverse of `use`."""
    var = operand.atom if isinstance(operand, Index) else operand
    return var if isinstance(var, Var) else None


def element_of(operand: Operand) -> Scalar:
    """The type of a scalar, or of an array's elements."""
    type = operand.type
    if isinstance(type, ArrayType):
        return type.element
    assert isinstance(type, Scalar), f"{operand} is neither a scalar nor an array"
    return type


def shape_of(operand: Operand) -> Shape:
    return operand.type.shape if isinstance(operand.type, ArrayType) else ()


def is_array(operand: Operand) -> bool:
    return isinstance(operand.type, ArrayType)


def counter() -> Var:
    """A new variable for a size, or for the index of a loop."""
    return Var(INT64, SIZE_RANGE)


def fresh(type: Type, open_axes: Collection[int] = ()) -> Var:
    """A new variable. Its sizes along `open_axes` are new variables too, which it brings into scope."""
    if not open_axes:
        return Var(type)
    assert isinstance(type, ArrayType)
    sizes = {axis: counter() for axis in sorted(open_axes)}
    shape = tuple(Index.of(sizes.get(axis, size)) for axis, size in enumerate(type.shape))
    var = Var(ArrayType(type.element, shape))
    var.sizes = tuple(sizes.values())
    return var


def open_axes(var: Var) -> tuple[int, ...]:
    if not var.sizes:
        return ()
    return tuple(axis for axis, size in enumerate(shape_of(var)) if size.atom in var.sizes)


def variables_of(operands: Iterable[Operand]) -> frozenset[Var]:
    return frozenset().union(*(operand.variables for operand in operands))
