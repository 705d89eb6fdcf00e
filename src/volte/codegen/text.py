"""LLVM text under construction: values, the body of one function, and the module around it."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from volte.codegen.kernel import RUNTIME_DECLARATIONS, FailureSite, Target
from volte.ir.values import BOOL, Scalar

_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


LONGEST_RUN_OF_STORES = 128
"""LLVM compares each store with a thousand neighbours, unless a fence parts them. This one is no instruction."""


@dataclass(frozen=True, slots=True)
class Value:
    element: str
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell the type."""
        return f"v{self.lanes}" * (self.lanes > 1) + _SUFFIXES.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


CONTEXT = Value("ptr", 1, "%context")


def element_name(type: Scalar) -> str:
    if type.is_float:
        return "float" if type.bits == 32 else "double"
    return "i1" if type is BOOL else f"i{type.bits}"


def stored_name(type: Scalar) -> str:
    return "i8" if type is BOOL else element_name(type)


def literal(number: Any, element: str, lanes: int = 1) -> Value:
    if element in ("float", "double"):
        text = "0x" + struct.pack(">d", number).hex()
    else:
        bits = int(element[1:])
        text = (
            str(bool(number)).lower()
            if bits == 1
            else str((int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
        )
    return Value(element, lanes, text if lanes == 1 else f"splat ({element} {text})")


def word(number: int) -> Value:
    return literal(number, "i64")


def sequence(numbers: Iterable[Any], element: str) -> Value:
    items = [str(literal(number, element)) for number in numbers]
    return Value(element, len(items), f"<{', '.join(items)}>")


class Module:
    services = RUNTIME_DECLARATIONS
    """The text of what its functions may call."""
    polls = True
    """Whether its loops can be interrupted."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.sites: list[FailureSite] = []
        self.globals: dict[str, str] = {}
        """The text that defines or declares each symbol."""
        self._tags: dict[Hashable, int] = {}

    def alias_tag(self, pool: Hashable) -> str:
        """Metadata which tells LLVM that accesses to different pools never meet."""
        return f", !tbaa !{2 * self._tags.setdefault(pool, len(self._tags) + 1) + 1}"

    def text(self) -> str:
        metadata = ['!0 = !{!"memory"}', '!1 = !{!"branch_weights", i32 1, i32 2000}']
        for number in self._tags.values():
            metadata.append(f'!{2 * number} = !{{!"pool {number}", !0, i64 0}}')
            metadata.append(f"!{2 * number + 1} = !{{!{2 * number}, !{2 * number}, i64 0}}")
        return "\n".join((self.services, *self.globals.values(), *metadata))


class Variable:
    """A mutable local. LLVM turns these into phi nodes."""

    def __init__(self, code: Code, initial: Value) -> None:
        self._code = code
        self._like = initial
        self._place = code.reserve(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._code.like(self._like, f"load {self._like.type}, {self._place}")

    def set(self, value: Value) -> None:
        self._code.line(f"store {self._code.splat(value, self._like.lanes)}, {self._place}")


class Code:
    """The body of one function, which returns a status."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._reserved: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._stores = 0
        """Since the latest label."""
        self.maths_calls = 0
        """Since the start of the latest loop."""
        self._shared: list[dict[Hashable, Value]] = [{}]

    def finish(self, heading: str, ending: str = "ret i32 0") -> str:
        return "\n".join((f"define {heading} nounwind {{", *self._reserved, *self._lines, ending, "}"))

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def line(self, text: str) -> None:
        self._lines.append(text)
        if text.endswith(":"):
            self._stores = 0

    def assign(self, element: str, lanes: int, instruction: str) -> Value:
        name = self._name("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(element, lanes, name)

    def like(self, model: Value, instruction: str) -> Value:
        return self.assign(model.element, model.lanes, instruction)

    def reserve(self, type: str, alignment: int | None = None) -> Value:
        """Memory in the function's frame."""
        name = self._name("%v")
        self._reserved.append(f"{name} = alloca {type}" + (f", align {alignment}" if alignment else ""))
        return Value("ptr", 1, name)

    def recall(self, key: Hashable) -> Value | None:
        """What was remembered in a block that dominates this one."""
        return next((shared[key] for shared in reversed(self._shared) if key in shared), None)

    def remember(self, key: Hashable, value: Value) -> Value:
        self._shared[-1][key] = value
        return value

    # Instructions

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes >= lanes:
            return value
        if not value.text.startswith("%"):
            return Value(value.element, lanes, f"splat ({value})")
        one = self.assign(
            value.element, lanes, f"insertelement <{lanes} x {value.element}> poison, {value}, i32 0"
        )
        return self.like(one, f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer")

    def alike(self, *values: Value) -> list[Value]:
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, opcode: str, left: Value, right: Value | float) -> Value:
        left, right = self.alike(left, right if isinstance(right, Value) else literal(right, left.element))
        element = "i1" if "cmp " in opcode else left.element
        return self.assign(element, left.lanes, f"{opcode} {left}, {right.text}")

    def select(self, condition: Value, first: Value, second: Value) -> Value:
        _, first, second = self.alike(condition, first, second)
        return self.like(first, f"select {condition}, {first}, {second}")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        return self.assign(
            element, value.lanes, f"{opcode} {value} to {Value(element, value.lanes, '').type}"
        )

    def shuffle(self, value: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.lane(value, word(picks[0]))
        order = sequence(picks, "i32")
        return self.assign(value.element, len(picks), f"shufflevector {value}, {value.type} poison, {order}")

    def lane(self, value: Value, number: Value) -> Value:
        return (
            value if value.lanes == 1 else self.assign(value.element, 1, f"extractelement {value}, {number}")
        )

    def bits(self, mask: Value) -> Value:
        """An integer with one bit for each lane."""
        return (
            mask if mask.lanes == 1 else self.assign(f"i{mask.lanes}", 1, f"bitcast {mask} to i{mask.lanes}")
        )

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.binary("icmp ne", self.bits(mask), 0)

    def offset(self, pointer: Value, element: str, steps: Value) -> Value:
        return self.assign("ptr", steps.lanes, f"getelementptr {element}, {pointer}, {steps}")

    def load(self, element: str, pointer: Value) -> Value:
        return self.assign(element, 1, f"load {element}, {pointer}")

    def store(self, value: Value, pointer: Value, attributes: str) -> None:
        self.line(f"store {value}, {pointer}, {attributes}")
        self._stores += 1
        if self._stores % LONGEST_RUN_OF_STORES == 0 and self.module.target.device == "cpu":
            self.line('fence syncscope("singlethread") seq_cst')

    def call(self, symbol: str, result: Value | None, *arguments: Value | str, attribute: str = "") -> Value:
        """`result` is any value of the type that the function returns."""
        text = f"call {result.type if result else 'void'} @{symbol}({', '.join(map(str, arguments))}) {attribute}"
        if result is not None:
            return self.like(result, text)
        self.line(text)
        return word(0)

    def declare(self, symbol: str, result: str, parameters: Iterable[str]) -> str:
        self.module.globals.setdefault(symbol, f"declare {result} @{symbol}({', '.join(parameters)})")
        return symbol

    def intrinsic(self, name: str, *operands: Value, flags: Sequence[Value] = ()) -> Value:
        """One whose operands and result are all of one type."""
        given = [*self.alike(*operands), *flags]
        symbol = self.declare(
            f"llvm.{name}.{given[0].suffix}", given[0].type, (value.type for value in given)
        )
        return self.call(symbol, given[0], *given)

    # Control flow

    @contextmanager
    def _block(self, label: str, following: str) -> Iterator[None]:
        self.line(f"{label}:")
        self._shared.append({})
        yield
        self._shared.pop()
        self.line(f"br label %{following}")

    def _fork(self, condition: Value, then: str, otherwise: str, rarely: bool = False) -> None:
        self.line(f"br {condition}, label %{then}, label %{otherwise}" + ", !prof !1" * rarely)

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        then, after = self._name("then"), self._name("after")
        self._fork(condition, then, after, rarely)
        with self._block(then, after):
            yield
        self.line(f"{after}:")

    def either(self, condition: Value) -> Iterator[bool]:
        """For a `for` statement, whose body emits first the true side and then the false one."""
        then, otherwise, after = self._name("then"), self._name("else"), self._name("after")
        self._fork(condition, then, otherwise)
        for side, label in ((True, then), (False, otherwise)):
            with self._block(label, after):
                yield side
        self.line(f"{after}:")

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop. Gives the label to pass to `leave_unless`."""
        top, after = self._name("loop"), self._name("done")
        self.maths_calls = 0
        self.line(f"br label %{top}")
        with self._block(top, top):
            yield after
        self.line(f"{after}:")

    def leave_unless(self, condition: Value, label: str) -> None:
        onward = self._name("stay")
        self._fork(condition, onward, label)
        self.line(f"{onward}:")

    @contextmanager
    def counting(self, counter: Variable, stop: Value, step: int = 1) -> Iterator[tuple[Value, str]]:
        """A loop that runs while the counter is below `stop`. Gives its value, and the label after the loop."""
        with self.forever() as after:
            index = counter.get()
            self.leave_unless(self.binary("icmp slt", index, stop), after)
            yield index, after
            counter.set(self.binary("add nsw", index, step))

    def give_up(self, status: Value) -> None:
        self.line(f"ret {status}")
        self.line(f"{self._name('unreached')}:")

    def pass_on_failure(self, status: Value) -> None:
        with self.when(self.binary("icmp ne", status, 0), rarely=True):
            self.give_up(status)
