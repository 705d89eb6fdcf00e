"""Updates that may collide are atomic. If their array is small, each block first gathers its own in shared memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from volte.codegen import operations
from volte.codegen.cuda import together
from volte.codegen.cuda.threads import stepping
from volte.codegen.cuda.together import register
from volte.codegen.text import Code, Value, stored_name, word
from volte.ir.values import BOOL, Scalar
from volte.lowering.cuda.nodes import BLOCK


@dataclasses.dataclass(frozen=True, slots=True)
class Collisions:
    """An array that threads accumulate into, perhaps through a copy for each block."""

    code: Code
    operator: str
    type: Scalar
    whole: Value
    private: Value
    is_private: Value
    length: Value

    @contextmanager
    def _each_private_element(self) -> Iterator[tuple[Value, Value, Value]]:
        """Gives its position, its place, and the value that it starts with."""
        code, idle = self.code, operations.identity(self.operator, self.type)
        with (
            code.when(self.is_private),
            stepping(code, register(code, "tid"), self.length, word(BLOCK)) as position,
        ):
            idle = code.convert("zext", idle, "i8") if self.type is BOOL else idle
            yield position, code.offset(self.private, idle.element, position), idle

    def open(self) -> None:
        with self._each_private_element() as (_, place, idle):
            self.code.line(f"store {idle}, {place}")

    def _into(self, array: Value, position: Value, value: Value) -> None:
        """With its address space named, LLVM cannot merge the two kinds of update into a slower one for both."""
        place = self.code.offset(array, stored_name(self.type), position)
        place = self.code.convert(
            "addrspacecast", place, f"ptr addrspace({3 if array is self.private else 1})"
        )
        together.accumulate(self.code, self.operator, self.type, place, value)

    def accumulate(self, position: Value, value: Value) -> None:
        for privately in self.code.either(self.is_private):
            self._into(self.private if privately else self.whole, position, value)

    def close(self) -> None:
        code = self.code
        with self._each_private_element() as (position, place, idle):
            value = code.load(idle.element, place)
            with code.when(
                code.binary(
                    "icmp ne", *(code.convert("bitcast", v, f"i{self.type.bits}") for v in (value, idle))
                )
            ):
                self._into(self.whole, position, value)
