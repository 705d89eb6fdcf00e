"""What the caller of a derivative may choose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.types import Operand, constant
from volte.ir.values import FLOAT64


def _unknown(size: Index | None, limit: int) -> bool | None:
    return None


@dataclass(frozen=True, slots=True)
class Settings:
    exact: bool = True
    """Whether sums must keep their order, and products their rounding."""
    memory: int | None = None
    """How many bytes the tape of one loop may take. None leaves it to the compiler."""
    fits: Callable[[Index | None, int], bool | None] = _unknown
    """Whether a size is within a limit. Code may rely on True. None, as either, means that nobody knows."""


PLAIN = Settings(fits=lambda size, limit: True)
"""For callers that have no preferences: nothing is regrouped, and nothing is checkpointed."""


def as_float(builder: Builder, size: Index) -> Operand:
    """A product of sizes may not fit in an integer."""
    total = constant(size.constant, FLOAT64)
    for monomial, coefficient in size.terms:
        term = constant(float(coefficient), FLOAT64)
        for atom in monomial:
            term = builder.apply("multiply", term, builder.cast(Index.of(atom), FLOAT64))
        total = builder.apply("add", total, term)
    return total
