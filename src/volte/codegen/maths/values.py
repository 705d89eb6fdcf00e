"""Floats, integers and masks whose operators emit LLVM instructions, one lane or many alike.

    (x * 0.5).sqrt()    %v1 = fmul <4 x double> %x0, splat (double 0x3FE0000000000000)
                        %v2 = call <4 x double> @llvm.sqrt.v4f64(<4 x double> %v1)

Nothing carries a fast-math flag, so LLVM keeps each rounding as written: that is what makes results
independent of the lane count, and what the error-free transformations in `arithmetic` rest on.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from volte.codegen.maths.builder import Builder


@dataclass(frozen=True, slots=True)
class Format:
    """An IEEE binary float type."""

    element: str
    bits: int
    fraction_bits: int
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    def round(self, number: float) -> float:
        return number if self.bits == 64 else float(struct.unpack("f", struct.pack("f", number))[0])

    def encode(self, number: float) -> int:
        return int.from_bytes(struct.pack("<d" if self.bits == 64 else "<f", number), "little")


SINGLE = Format("float", 32, 23, 127)
DOUBLE = Format("double", 64, 52, 1023)
FORMATS = {32: SINGLE, 64: DOUBLE}


class Value:
    def __init__(self, builder: Builder, element: str, name: str) -> None:
        self.builder = builder
        self.name = name
        self.type = builder.vector(element)
        self.typed = f"{self.type} {name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is only known at run time: use `where`")


class Mask(Value):
    def __init__(self, builder: Builder, instruction: str) -> None:
        super().__init__(builder, "i1", builder.emit(instruction))

    def __and__(self, other: Mask) -> Mask:
        return Mask(self.builder, f"and {self.typed}, {other.name}")

    def __or__(self, other: Mask) -> Mask:
        return Mask(self.builder, f"or {self.typed}, {other.name}")

    def __xor__(self, other: Mask) -> Mask:
        return Mask(self.builder, f"xor {self.typed}, {other.name}")

    def __invert__(self) -> Mask:
        return Mask(self.builder, f"xor {self.typed}, {self.builder.splat('i1', 'true')}")


class Real(Value):
    """Comparisons are false where either side is NaN."""

    def __init__(self, builder: Builder, form: Format, name: str) -> None:
        super().__init__(builder, form.element, name)
        self.format = form

    def like(self, value: Real | float) -> Real:
        """`value` with this type, if it is a Python number."""
        if isinstance(value, Real):
            return value
        # LLVM spells constants of both types with the bits of a double.
        literal = f"0x{DOUBLE.encode(self.format.round(value)):016X}"
        return Real(self.builder, self.format, self.builder.splat(self.format.element, literal))

    def result(self, instruction: str) -> Real:
        return Real(self.builder, self.format, self.builder.emit(instruction))

    def intrinsic(self, name: str, *others: Real | float) -> Real:
        symbol = f"llvm.{name}.{self.builder.suffix(self.format)}"
        operands = [self, *map(self.like, others)]
        types = ", ".join(operand.type for operand in operands)
        self.builder.globals[symbol] = f"declare {self.type} @{symbol}({types})\n"
        return self.result(f"call {self.type} @{symbol}({', '.join(operand.typed for operand in operands)})")

    def _binary(self, opcode: str, other: Real | float) -> Real:
        return self.result(f"{opcode} {self.typed}, {self.like(other).name}")

    def _compare(self, predicate: str, other: Real | float) -> Mask:
        return Mask(self.builder, f"fcmp {predicate} {self.typed}, {self.like(other).name}")

    def __add__(self, other: Real | float) -> Real:
        return self._binary("fadd", other)

    def __sub__(self, other: Real | float) -> Real:
        return self._binary("fsub", other)

    def __mul__(self, other: Real | float) -> Real:
        return self._binary("fmul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self._binary("fdiv", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Real:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Real:
        return self.like(other) / self

    def __neg__(self) -> Real:
        return self.result(f"fneg {self.typed}")

    def __abs__(self) -> Real:
        return self.intrinsic("fabs")

    def __lt__(self, other: Real | float) -> Mask:
        return self._compare("olt", other)

    def __le__(self, other: Real | float) -> Mask:
        return self._compare("ole", other)

    def __gt__(self, other: Real | float) -> Mask:
        return self._compare("ogt", other)

    def __ge__(self, other: Real | float) -> Mask:
        return self._compare("oge", other)

    def equals(self, other: Real | float) -> Mask:
        return self._compare("oeq", other)

    def is_nan(self) -> Mask:
        return self._compare("uno", self)

    def sqrt(self) -> Real:
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: Real) -> Real:
        return self.intrinsic("copysign", other)

    def where(self, mask: Mask, other: Real | float) -> Real:
        """This value, replaced by `other` where `mask` holds."""
        return self.result(f"select {mask.typed}, {self.like(other).typed}, {self.typed}")

    def at_most(self, limit: Real | float) -> Real:
        """NaN stays NaN."""
        return self.where(self > limit, limit)

    def at_least(self, limit: Real | float) -> Real:
        """NaN stays NaN."""
        return self.where(self < limit, limit)

    def convert(self, form: Format) -> Real:
        if form == self.format:
            return self
        opcode = "fpext" if form.bits > self.format.bits else "fptrunc"
        name = self.builder.emit(f"{opcode} {self.typed} to {self.builder.vector(form.element)}")
        return Real(self.builder, form, name)

    def encoding(self) -> Integer:
        width = self.format.bits
        name = self.builder.emit(f"bitcast {self.typed} to {self.builder.vector(f'i{width}')}")
        return Integer(self.builder, width, name)


class Integer(Value):
    """Wraps on overflow, and is unsigned unless a method says otherwise."""

    def __init__(self, builder: Builder, width: int, name: str) -> None:
        super().__init__(builder, f"i{width}", name)
        self.width = width

    def like(self, value: Integer | int) -> Integer:
        if isinstance(value, Integer):
            return value
        half = 1 << (self.width - 1)
        literal = str((value + half) % (2 * half) - half)
        return Integer(self.builder, self.width, self.builder.splat(f"i{self.width}", literal))

    def _binary(self, opcode: str, other: Integer | int) -> Integer:
        name = self.builder.emit(f"{opcode} {self.typed}, {self.like(other).name}")
        return Integer(self.builder, self.width, name)

    def __add__(self, other: Integer | int) -> Integer:
        return self._binary("add", other)

    def __sub__(self, other: Integer | int) -> Integer:
        return self._binary("sub", other)

    def __mul__(self, other: Integer | int) -> Integer:
        return self._binary("mul", other)

    def __mod__(self, other: Integer | int) -> Integer:
        return self._binary("urem", other)

    def __and__(self, other: Integer | int) -> Integer:
        return self._binary("and", other)

    def __or__(self, other: Integer | int) -> Integer:
        return self._binary("or", other)

    def __xor__(self, other: Integer | int) -> Integer:
        return self._binary("xor", other)

    def __lshift__(self, other: Integer | int) -> Integer:
        return self._binary("shl", other)

    def __rshift__(self, other: Integer | int) -> Integer:
        return self._binary("lshr", other)

    def signed_shift_right(self, count: int) -> Integer:
        return self._binary("ashr", count)

    def signed_greater(self, other: Integer | int) -> Mask:
        return Mask(self.builder, f"icmp sgt {self.typed}, {self.like(other).name}")

    def is_negative(self) -> Mask:
        return self.like(0).signed_greater(self)

    def where(self, mask: Mask, other: Integer | int) -> Integer:
        """This value, replaced by `other` where `mask` holds."""
        name = self.builder.emit(f"select {mask.typed}, {self.like(other).typed}, {self.typed}")
        return Integer(self.builder, self.width, name)

    def _cast(self, opcode: str, element: str) -> str:
        return self.builder.emit(f"{opcode} {self.typed} to {self.builder.vector(element)}")

    def resize(self, width: int) -> Integer:
        if width == self.width:
            return self
        return Integer(
            self.builder, width, self._cast("zext" if width > self.width else "trunc", f"i{width}")
        )

    def signed_to_real(self) -> Real:
        form = FORMATS[self.width]
        return Real(self.builder, form, self._cast("sitofp", form.element))

    def decode(self) -> Real:
        """The float with these bits."""
        form = FORMATS[self.width]
        return Real(self.builder, form, self._cast("bitcast", form.element))
