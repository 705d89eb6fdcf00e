"""The state of code generation within one function: what each variable is, and which lanes are running.

Inside a vector loop a value is *uniform* (one scalar for all lanes) or *varying* (a vector). The loop's own
index is held as the scalar of lane 0, so that an address with an even stride needs no vector at all.

Invariant: under a mask, what can fault runs only if at least one lane is on. So a uniform access is always in bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from volte.analysis.buffers import Buffers
from volte.analysis.lanes import lane_stride
from volte.codegen import operations
from volte.codegen.text import Code, Module, Value, element_name, literal, sequence, word
from volte.ir.facts import Facts
from volte.ir.index import Atom, Compound, Index
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.types import Operand, open_axes, shape_of
from volte.ir.values import Constant, Var

if TYPE_CHECKING:
    from volte.codegen.memory import Heap

Rule = Callable[["Emitter", Any], None]


@dataclass(frozen=True, slots=True)
class Unit:
    """What all the native functions that are made from one IR function share."""

    module: Module
    symbol: str
    rules: Mapping[type[Op], Rule]
    facts: Facts
    buffers: Buffers
    callees: Mapping[Subroutine, str]
    """The symbol of each subroutine of the program."""
    heap: Heap


@dataclass(frozen=True, slots=True)
class Lanes:
    count: int = 1
    index: Var | None = None
    varying: frozenset[Var] = frozenset()
    mask: Value | None = None
    """None while all are on."""
    prefetch: int = 0
    loaded: frozenset[Var] = frozenset()
    """The integers that `single_lanes` can give."""


class Emitter:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.code = Code(unit.module)
        self.values: dict[Var, Value] = {}
        self.lanes = Lanes()

    def run(self, region: Region) -> None:
        for op in region.ops:
            self.unit.rules[type(op)](self, op)

    @contextmanager
    def running(self, lanes: Lanes) -> Iterator[None]:
        outer, self.lanes = self.lanes, lanes
        yield
        self.lanes = outer

    def masked(self, mask: Value) -> Lanes:
        return replace(self.lanes, mask=mask)

    def within_mask(self, condition: Value) -> Value:
        """The lanes that are on, and for which the condition holds."""
        if self.lanes.mask is None:
            return self.code.splat(condition, self.lanes.count)
        return self.code.binary("and", self.lanes.mask, condition)

    def alias_tag(self, array: Var) -> str:
        return self.unit.module.alias_tag(self.unit.buffers.pool(array))

    def varies(self, operand: Operand) -> bool:
        return not self.lanes.varying.isdisjoint(operand.variables)

    def width_of(self, var: Var) -> int:
        return self.lanes.count if var in self.lanes.varying else 1

    def operand(self, operand: Operand) -> Value:
        if isinstance(operand, Constant):
            return literal(operand.value, element_name(operand.type))
        return self.index(operand) if isinstance(operand, Index) else self.values[operand]

    def parts(self, variables: Sequence[Var], operands: Sequence[Operand]) -> list[Value]:
        """The values that the variables, and then the sizes that they bring, get from these operands."""
        sizes = [
            shape_of(operand)[axis]
            for var, operand in zip(variables, operands, strict=True)
            for axis in open_axes(var)
        ]
        widths = [*map(self.width_of, variables), *(1 for _ in sizes)]
        return list(map(self.code.splat, map(self.operand, (*operands, *sizes)), widths))

    def bind(self, variables: Sequence[Var], parts: Sequence[Value]) -> None:
        sizes = [size for var in variables for size in var.sizes]
        self.values.update(zip((*variables, *sizes), parts, strict=True))

    # Indices

    def stride(self, index: Index) -> Index | None:
        assert self.lanes.index is not None
        return lane_stride(index, self.lanes.index, self.lanes.varying)

    def index(self, index: Index) -> Value:
        if not self.varies(index):
            return self.first_lane(index)
        code = self.code
        if (known := code.recall((index, self.lanes.count))) is not None:
            return known
        if (stride := self.stride(index)) is None:
            value = self.polynomial(index, self.index)
        else:
            steps = code.binary("mul", sequence(range(self.lanes.count), "i64"), self.first_lane(stride))
            value = code.binary("add", self.first_lane(index), steps)
        return code.remember((index, self.lanes.count), value)

    def first_lane(self, index: Index) -> Value:
        """Of an index that is uniform or has an even stride."""
        if not index.terms:
            return word(index.constant)
        return self.code.recall(index) or self.code.remember(index, self.polynomial(index, self.first_lane))

    def polynomial(self, index: Index, evaluate: Callable[[Index], Value]) -> Value:
        """Newest atom outermost, so that all that an inner loop does not change is one shared value."""
        code = self.code
        if index.constant:
            return code.binary("add", evaluate(index - index.constant), index.constant)
        if (atom := index.atom) is not None:
            return self._atom(atom, evaluate)
        coefficient, rest = index.split(index.newest)
        newest = index.newest
        if isinstance(newest, Compound) and (modulus := newest.right.value) and newest.kind == "floor_divide":
            # A multiple of a remainder by a power of two is spelled out in the algebra, but is only a mask.
            times, left_over = divmod(-(coefficient.value or 1), modulus)
            others = index - (newest.left % modulus) * times
            if modulus.bit_count() == 1 and not left_over and len(others.terms) < len(rest.terms):
                masked = code.binary("and", evaluate(newest.left), modulus - 1)
                return code.binary("add", code.binary("mul", masked, times), evaluate(others))
        term = evaluate(Index.of(newest))
        term = term if coefficient == 1 else code.binary("mul", term, evaluate(coefficient))
        return term if rest == 0 else code.binary("add", evaluate(rest), term)

    def _atom(self, atom: Atom, evaluate: Callable[[Index], Value]) -> Value:
        if isinstance(atom, Var):
            return self.values[atom]
        code, left, right = self.code, evaluate(atom.left), evaluate(atom.right)
        if atom.kind != "floor_divide":
            return code.intrinsic("smin" if atom.kind == "minimum" else "smax", left, right)
        divisor = atom.right.value
        if divisor is not None and divisor.bit_count() == 1:
            return code.binary("ashr", left, divisor.bit_length() - 1)
        safe = right if divisor else code.intrinsic("smax", right, word(1))
        if divisor and divisor < 2**32 and atom.left.within((0, 2**32 - 1)):
            narrow = code.binary("udiv", code.convert("trunc", left, "i32"), divisor)
            return code.convert("zext", narrow, "i64")
        if atom.left.interval[0] >= 0:
            quotient = operations.quotient(code, "udiv", left, safe)
        else:
            # For a negative dividend, the floor is the complement of the complement's quotient.
            sign = code.binary("ashr", left, 63)
            quotient = code.binary(
                "xor", operations.quotient(code, "udiv", code.binary("xor", left, sign), safe), sign
            )
        return quotient if divisor else code.select(code.binary("icmp eq", right, 0), word(0), quotient)
