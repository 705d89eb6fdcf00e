"""Element types, SSA variables and constants."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from volte.signature import DTYPES

if TYPE_CHECKING:
    from volte.ir.nodes import Op
    from volte.ir.types import Type

Interval = tuple[int, int]
INT64_RANGE: Interval = (-(2**63), 2**63 - 1)
SIZE_RANGE: Interval = (0, 2**53)
"""No axis is longer, and no loop gets further, on any machine."""


class Scalar:
    """An element type. There is one instance per dtype, so compare with `is`."""

    __slots__ = ("bits", "dtype", "is_float", "is_integer", "kind", "name", "range")

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.kind: str = dtype.kind
        self.bits = 8 * dtype.itemsize
        self.name = "bool" if self.kind == "b" else f"{self.kind}{self.bits}"
        self.is_float = self.kind == "f"
        self.is_integer = self.kind in "iu"
        limits = np.iinfo(dtype) if self.is_integer else None
        self.range: Interval = (int(limits.min), int(limits.max)) if limits else (0, 1)

    def __repr__(self) -> str:
        return self.name


_SCALARS = {dtype: Scalar(dtype) for dtype in DTYPES}


def scalar_type(dtype: Any) -> Scalar:
    return _SCALARS[np.dtype(dtype)]


BOOL, INT8, INT32, INT64, UINT64, FLOAT32, FLOAT64 = map(
    scalar_type, ("?", "i1", "i4", "i8", "u8", "f4", "f8")
)

_numbers = itertools.count()


def now() -> int:
    """A time that is later than every variable made so far, and earlier than every other."""
    return next(_numbers)


class Var:
    """An SSA value: a result of an op, or a parameter of a region."""

    __slots__ = ("definition", "interval", "order", "sizes", "type", "variables")

    def __init__(self, type: Type, interval: Interval = INT64_RANGE) -> None:
        self.type = type
        self.interval = interval
        """For an int64, what it lies in wherever it is defined."""
        self.order = (now(), 0)
        """Later variables sort later, and facts about a variable mention only earlier ones."""
        self.definition: Op | None = None
        self.sizes: tuple[Var, ...] = ()
        """The variables that an array of open shape brings into scope with itself."""
        self.variables = frozenset((self,))

    def __repr__(self) -> str:
        return f"%{self.order[0]}"


class Constant:
    """A scalar of any type but int64, whose constants are `Index` expressions."""

    __slots__ = ("_key", "type", "value")
    variables: frozenset[Var] = frozenset()

    def __init__(self, value: Any, type: Scalar) -> None:
        self.value = value
        self.type = type
        # The text tells the two zeros apart and makes NaN equal to itself.
        self._key = (repr(value), type.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.value) if self.type in (BOOL, FLOAT64) else f"{self.value!r}:{self.type}"


TRUE, FALSE = Constant(True, BOOL), Constant(False, BOOL)
