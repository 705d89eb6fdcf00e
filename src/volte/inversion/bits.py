"""Blocks of integers that are linear over single bits, with exclusive or as the sum.

    z = x ^ (x >> 12)               x = z ^ (z >> 12) ^ (z >> 24)

Each bit of each value is traced as a set of bits of the unknowns. That gives a constant matrix, which is inverted
while compiling and applied by its diagonals. Bits that no equation fixes are a mask slot, unless the domain
says that they are zero. A product of unknown bits does no harm where a mask drops it, as in a Morton code.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from volte.inversion.blocks import Block
from volte.inversion.formulas import Formula, Site
from volte.inversion.setting import Setting
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import Index
from volte.ir.nodes import Op
from volte.ir.types import Operand, element_of, is_array, use, value_of
from volte.ir.values import BOOL, Scalar, scalar_type


class Bit(NamedTuple):
    unknowns: int
    """The set of the unknowns' bits that enter it, or -1 if it is not linear in them."""
    rest: int | None
    """What else enters it, or None if that is known only at run time."""

    def __xor__(self, other: Bit) -> Bit:
        if TANGLED in (self, other):
            return TANGLED
        rest = None if self.rest is None or other.rest is None else self.rest ^ other.rest
        return Bit(self.unknowns ^ other.unknowns, rest)


Word = list[Bit]
"""From the lowest bit upwards."""
OFF, ON, TANGLED = Bit(0, 0), Bit(0, 1), Bit(-1, None)


class _NotLinear(Exception):
    pass


def _width(type: Scalar) -> int:
    return 1 if type is BOOL else type.bits


def _both(a: Bit, b: Bit) -> Bit:
    if OFF in (a, b) or ON in (a, b):
        return OFF if OFF in (a, b) else a if b == ON else b
    if a.unknowns == b.unknowns and None not in (a.rest, b.rest):
        return a if a == b else OFF
    return TANGLED if a.unknowns or b.unknowns else Bit(0, None)


def _any(word: Word) -> Bit:
    return functools.reduce(lambda a, b: _both(a ^ ON, b ^ ON) ^ ON, word)


class _Tracer:
    def __init__(self, block: Block, setting: Setting) -> None:
        self._host = setting.host
        self.words: dict[Operand, Word] = {}
        self.count = 0
        for var in block.sources:
            width = _width(element_of(var))
            low, high = map(value_of, setting.domains[var]) if var in setting.domains else (None, None)
            used = width if low is None or high is None or low < 0 else int(high).bit_length()
            self.words[use(var)] = [Bit(1 << self.count + k, 0) if k < used else OFF for k in range(width)]
            self.count += width
        self._unknown = block.region.defined
        self._run(block.region.ops)

    def word(self, operand: Operand) -> Word:
        if operand in self.words:
            return self.words[operand]
        if (
            not self._unknown.isdisjoint(operand.variables)
            or is_array(operand)
            or element_of(operand).is_float
        ):
            raise _NotLinear
        value = value_of(operand)
        return [Bit(0, None if value is None else value >> k & 1) for k in range(_width(element_of(operand)))]

    def _run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if isinstance(op, nodes.Branch):
                for arm in op.regions:
                    self._unknown |= arm.defined
                    self._run(arm.ops)
                for var, *sides in zip(op.results, *(arm.results for arm in op.regions), strict=True):
                    self.words[use(var)] = self._applied("select", (op.condition, *sides), element_of(var))
            elif isinstance(op, nodes.Apply) and not element_of(op.result).is_float:
                self.words[use(op.result)] = self._applied(op.name, op.operands, element_of(op.result))
            else:
                raise _NotLinear

    def _applied(self, name: str, operands: Sequence[Operand], type: Scalar) -> Word:
        if name == "multiply" and value_of(operands[0]) is not None:
            operands = operands[::-1]
        a, b = self.word(operands[0]), self.word(operands[-1])
        width, fill = _width(type), a[-1] if element_of(operands[0]).kind == "i" else OFF
        amount = value_of(operands[-1])
        if amount is None and "shift" in name and self._host:
            # An amount that the caller passes is worth a variant of its own.
            (given,) = applied(operands[-1], "cast") or operands[-1:]
            amount = self._host.fixed(given) if isinstance(given, Index) else None
        if name in ("multiply", "floor_divide", "remainder"):
            amount = amount.bit_length() - 1 if amount and amount > 0 and not amount & (amount - 1) else None
        shifts = amount is not None and 0 <= amount <= width
        match name:
            case "bitwise_xor":
                return list(map(operator.xor, a, b))
            case "invert":
                return [bit ^ ON for bit in a]
            case "bitwise_and":
                return list(map(_both, a, b))
            case "bitwise_or":
                return [_any(list(bits)) for bits in zip(a, b, strict=True)]
            case "add" if all(OFF in bits for bits in zip(a[:-1], b, strict=False)):
                return list(map(operator.xor, a, b))
            case "negative" if all(bit == OFF for bit in a[1:]):
                return [a[0]] * width
            case "equal" | "not_equal":
                return [_any(list(map(operator.xor, a, b))) ^ (ON if name == "equal" else OFF)]
            case "select":
                return [no ^ _both(a[0], yes ^ no) for yes, no in zip(self.word(operands[1]), b, strict=True)]
            case "cast":
                return [_any(a)] if type is BOOL else (a + [fill] * width)[:width]
            case "left_shift" | "multiply" if shifts:
                return ([OFF] * amount + a)[:width]
            case "right_shift" | "floor_divide" | "shift_right_logical" if shifts:
                return a[amount:] + [OFF if name == "shift_right_logical" else fill] * amount
            case "remainder" if shifts:
                return a[:amount] + [OFF] * (width - amount)
        raise _NotLinear


def _solved(rows: Sequence[int], count: int) -> dict[int, int]:
    """For each bit that the rows fix, the set of what sums to it: free bits and, above those, the rows."""
    pivots: dict[int, int] = {}
    for number, row in enumerate(rows):
        row |= 1 << count + number
        for column, other in pivots.items():
            row ^= other if row >> column & 1 else 0
        if (column := (row & -row).bit_length() - 1) < count:
            pivots = {k: other ^ row if other >> column & 1 else other for k, other in pivots.items()}
            pivots[column] = row
    return {column: row ^ 1 << column for column, row in pivots.items()}


def linear_in_bits(block: Block, setting: Setting) -> Formula | None:
    try:
        tracer = _Tracer(block, setting)
        rows = [bit.unknowns for var in block.equations for bit in tracer.word(use(var))]
    except _NotLinear:
        return None
    if TANGLED.unknowns in rows:
        return None
    fixed, variables = _solved(rows, tracer.count), (*block.sources, *block.equations)
    places = [(number, k) for number, var in enumerate(variables) for k in range(_width(element_of(var)))]
    free = [0] * len(block.sources)
    diagonals: list[defaultdict[tuple[int, int], int]] = [defaultdict(int) for _ in block.sources]
    for column, (number, k) in enumerate(places[: tracer.count]):
        if tracer.words[use(variables[number])][k] == OFF:
            continue
        free[number] |= (column not in fixed) << k
        parts = fixed.get(column, 1 << column)
        for position, (other, j) in enumerate(places):
            if parts >> position & 1:
                diagonals[number][other, k - j] |= 1 << k
    wide = scalar_type(f"u{max(element_of(var).bits for var in variables) // 8}")

    def solver(site: Site) -> Sequence[Term]:
        zeros = [site.given[0].like(0, element_of(var)) for var in block.sources]
        words = [
            site.equation(k).slot(Kind.MASK, zero, lambda x: x, mask=zero.like(free[k], wide).cast(zero.type))
            if free[k]
            else zero
            for k, zero in enumerate(zeros)
        ]
        words += map(operator.xor, site.given, site.run(*zeros))
        values = []
        for zero, parts in zip(zeros, diagonals, strict=True):
            value = zero.cast(wide)
            for (other, shift), mask in parts.items():
                value ^= (
                    words[other].cast(wide).apply("left_shift" if shift > 0 else "right_shift", abs(shift))
                    & mask
                )
            values.append(value.cast(zero.type))
        return values if len(fixed) == len(rows) else site.confirmed(*values)

    return Formula.of(block, solver, "solved as linear equations in single bits")
