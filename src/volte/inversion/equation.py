"""One scalar op seen as an equation `z = op(..., x, ...)`, with the means that a rule has of solving it.

A rule is written once and run in three ways, which differ only in where its slots come from: planning notes
that they exist, the inverse reads them, and the parameter generating function computes them from the true x.

    root = equation.within(z, 0, None)                              # guard and contraction
    negative = equation.slot(Kind.BIT, false, lambda x: x < 0)      # default and generator

Which slots a rule asks for may depend on the forward op, but never on the terms that it is given.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.inversion.choosers import Choice, Generator
from volte.inversion.slots import Kind
from volte.inversion.terms import Term, clamp
from volte.inversion.verdict import Verdict
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.types import Operand, element_of, value_of
from volte.ir.values import BOOL, Scalar, Var

SLACK = {32: 1e-5, 64: 1e-12}
"""By float width: how far rounding in later steps may have pushed a value out of its range."""
TOLERANCE = {32: 1e-4, 64: 1e-9}
"""By float width: how far, both relative and absolute, a solution may miss by default."""
DEEPEST_SIGN_PROOF = 10


@dataclass(slots=True)
class Equation:
    op: nodes.Apply
    positions: tuple[int, ...]
    """Where the unknown stands among the operands."""
    z: Term
    known: Sequence[Term]
    """The other operands, in order."""
    verdict: Verdict
    supplier: Callable[[Choice], Term]
    domain: tuple[Term, Term] | None = None
    """Where the unknown must lie. Defaults prefer a preimage in there."""
    aim: tuple[Term, Term] | None = None
    """Where the unknown of a remainder or a mask is likely to lie."""

    @property
    def type(self) -> Scalar:
        """The unknown's."""
        return element_of(self.op.operands[self.positions[0]])

    @property
    def b(self) -> Term:
        return self.known[0]

    @property
    def forward_b(self) -> Operand:
        """The first known operand as the forward program has it."""
        return next(value for k, value in enumerate(self.op.operands) if k not in self.positions)

    def number(self, value: float, type: Scalar | None = None) -> Term:
        return self.z.like(value, type or self.type)

    def slot(
        self, kind: Kind, default: Term, generate: Generator, dormant: bool = False, **more: Any
    ) -> Term:
        """`more` are further fields of `Choice`."""
        return self.supplier(Choice(kind, default, generate, dormant, domain=self.domain, **more))

    def any_value(self, default: float, live: Term, dormant: bool = False) -> Term:
        """A slot that holds the unknown itself, and is used where `live` holds."""
        return self.slot(Kind.VALUE, self.into_domain(self.number(default)), lambda x: x, dormant, live=live)

    def with_either_sign(self, magnitude: Term, dormant: bool = False, live: Term | None = None) -> Term:
        both = magnitude.differs(0) & self.admits(magnitude) & self.admits(-magnitude)
        both = both if live is None else both & live
        negative = self.slot(Kind.BIT, ~self.admits(magnitude), lambda x: x < 0, dormant, live=both)
        return negative.select(-magnitude, magnitude)

    def admits(self, x: Term) -> Term:
        return self.number(True, BOOL) if self.domain is None else self.is_within(x, *self.domain)

    def into_domain(self, x: Term) -> Term:
        return x if self.domain is None else clamp(x, *self.domain)

    # Guards

    def require(self, holds: Term, reason: str, distance: Term | None = None) -> None:
        self.verdict.require(holds, reason, distance)

    def is_near(self, value: Term, goal: Term) -> Term:
        return is_near(value, goal)

    def is_within(self, z: Term, low: Term, high: Term) -> Term:
        return self.is_near(z, clamp(z, low, high))

    def within(self, z: Term, low: Term | float | None, high: Term | float | None, reason: str) -> Term:
        """`z`, moved into a closed range if it lies outside."""
        inside = z if low is None else (z >= low).select(z, low)
        inside = inside if high is None else (inside <= high).select(inside, high)
        self.require(self.is_near(z, inside), reason, z - inside)
        return inside

    def strictly_within(self, z: Term, low: float, high: float, reason: str) -> Term:
        """`z`, moved just inside an open range if it lies outside. Its ends have no finite preimage."""
        holds = z > low if high == math.inf else (z > low) & (z < high)
        step = float(np.finfo(z.type.dtype).eps)
        inside = holds.select(z, (z >= high).select(z.like(high - step), low + step))
        self.require(holds, reason, z - inside)
        return inside

    def confirmed(self, x: Term, z: Term | None = None) -> Term:
        """`x`, under the guard that the op takes it to `z`."""
        z = self.z if z is None else z
        known = iter(self.known)
        operands = [x if k in self.positions else next(known) for k in range(len(self.op.operands))]
        again = Term(x.builder, x.builder.apply(self.op.name, *(v.operand for v in operands), type=z.type))
        reason = f"`{self.op.name}` does not give the value that is needed here"
        self.require(self.is_near(again, z), reason, again - z if z.type.is_float else None)
        return x


Rule = Callable[[Equation], Term]
Rules = dict[tuple[str, tuple[int, ...]], Rule]
"""By the name of the op and the positions of the unknown."""


def is_near(value: Term, goal: Term) -> Term:
    if not value.type.is_float:
        return value.equals(goal)
    return (abs(value - goal) <= slack(goal)) | value.equals(goal)


def slack(value: Term) -> Term:
    bounded = abs(value).apply("minimum", float(np.finfo(value.type.dtype).max))
    return (bounded + 1) * SLACK[value.type.bits]


def is_nonzero(operand: Operand, depth: int = DEEPEST_SIGN_PROOF) -> bool:
    """Whether a float of the forward program is not zero, in real arithmetic."""
    operand = _element(operand)
    if (value := value_of(operand)) is not None:
        return bool(value != 0)
    op = operand.definition if isinstance(operand, Var) else None
    if depth and isinstance(op, nodes.Apply) and op.name in ("negative", "multiply", "divide"):
        return all(is_nonzero(part, depth // len(op.operands)) for part in op.operands)
    return _is_positive(operand, depth, strictly=True)


def cannot_underflow(operand: Operand) -> bool:
    """Whether a float of the forward program is `exp` of something small, as the scale of a coupling often is."""
    power = applied(_element(operand), "exp")
    return power is not None and _bound(power[0], DEEPEST_SIGN_PROOF) < 64


def _bound(operand: Operand, depth: int) -> float:
    """Of the size of a float that is not NaN."""
    operand = _element(operand)
    if (value := value_of(operand)) is not None:
        return float(abs(value))
    op = operand.definition if isinstance(operand, Var) else None
    if not isinstance(op, nodes.Apply) or depth < 1:
        return math.inf
    parts = (_bound(part, depth // 2) for part in op.operands)
    if op.name in ("negative", "add", "subtract"):
        return sum(parts)
    if op.name == "multiply":
        return math.prod(parts)
    return 2 if op.name in ("tanh", "sin", "cos", "arctan") else math.inf


def _is_positive(operand: Operand, depth: int, strictly: bool) -> bool:
    operand = _element(operand)
    if (value := value_of(operand)) is not None:
        return bool(value > 0 if strictly else value >= 0)
    op = operand.definition if isinstance(operand, Var) else None
    if not depth or not isinstance(op, nodes.Apply) or not element_of(op.operands[0]).is_float:
        return False

    def positive(part: Operand, strictly: bool = strictly) -> bool:
        return _is_positive(part, depth - len(op.operands) if depth > 3 else 0, strictly)

    def product() -> bool:
        left, right = op.operands[:2]
        return (left == right and not strictly) or (positive(left) and positive(right))

    match op.name:
        case "exp" | "exp2" | "cosh":
            return True
        case "absolute":
            return not strictly
        case "sqrt" | "log1p" | "cast":
            return element_of(op.result).is_float and positive(op.operands[0])
        case "multiply" | "divide":
            return product()
        case "add":
            return all(positive(part, False) for part in op.operands) and any(map(positive, op.operands))
        case "fma":
            left, right, term = op.operands
            return positive(term) and (left == right or (positive(left, False) and positive(right, False)))
    return False


def _element(operand: Operand) -> Operand:
    """What an element is computed as, if the operand is read from the result of a map."""
    while isinstance(operand, Var) and isinstance(read := operand.definition, nodes.Read):
        source = read.array.definition
        if not isinstance(source, nodes.Map):
            break
        operand = source.body.results[source.results.index(read.array)]
    return operand
