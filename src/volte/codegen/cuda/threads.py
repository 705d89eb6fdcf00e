"""The code of one GPU thread. It is the CPU's scalar code, with its own versions of the runtime's services.

A thread cannot return when a check fails, since its neighbours may wait for it. It records the failure, and skips
to the end of the `attempt` that it is in.

Threads allocate from a scratch area that lasts for one launch. Each keeps lists of what it has released, by
powers of two, so only its first iteration contends for the area's counter.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from volte.codegen import memory
from volte.codegen.cuda import services
from volte.codegen.emitter import Emitter, Unit
from volte.codegen.kernel import FailureSite, Target
from volte.codegen.text import CONTEXT, Code, Module, Value, Variable, word
from volte.ir.index import Index
from volte.ir.values import Var

MOST_PARAMETERS = 480
"""Of 8 bytes at most, within the 4 KiB that every driver takes. Any others are passed in device memory."""
OVERFLOW = Value("ptr", 1, "%overflow")

# A context holds the status, the scratch area, its size, and the lists. A block has a header of two words: the
# logarithm of its size, and the next in its list. The area's first word counts the bytes that have been taken.
_CONTEXT_WORDS = 3 + 64
_SERVICES = f"""
define internal i1 @volte_claim_failure(ptr %status, i64 %kind) alwaysinline nounwind {{
  %outcome = cmpxchg ptr %status, i64 0, i64 %kind syncscope("device") monotonic monotonic
  %is_first = extractvalue {{i64, i1}} %outcome, 1
  ret i1 %is_first
}}

define internal void @volte_fail(ptr %context, i64 %site, ptr %values, i64 %count) alwaysinline nounwind {{
  %status = load ptr, ptr %context
  %is_first = call i1 @volte_claim_failure(ptr %status, i64 {services.CHECK_FAILED})
  br i1 %is_first, label %record, label %done
record:
  %site.place = getelementptr i64, ptr %status, i64 {services.SITE}
  store i64 %site, ptr %site.place
  %values.place = getelementptr i64, ptr %status, i64 {services.VALUES}
  %bytes = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr align 8 %values.place, ptr align 8 %values, i64 %bytes, i1 false)
  br label %done
done:
  ret void
}}

define internal ptr @volte_allocate(ptr %context, i64 %size) noinline nounwind {{
entry:
  %room.place = getelementptr i64, ptr %context, i64 2
  %room = load i64, ptr %room.place
  %is_possible = icmp ult i64 %size, %room
  br i1 %is_possible, label %classify, label %fail
classify:
  %last = add i64 %size, 15
  %padded = or i64 %last, 31
  %zeros = call i64 @llvm.ctlz.i64(i64 %padded, i1 true)
  %class = sub i64 64, %zeros
  %lists = getelementptr i64, ptr %context, i64 3
  %list = getelementptr i64, ptr %lists, i64 %class
  %spare = load ptr, ptr %list
  %has_spare = icmp ne ptr %spare, null
  br i1 %has_spare, label %reuse, label %take
reuse:
  %link = getelementptr i64, ptr %spare, i64 -1
  %next = load ptr, ptr %link
  store ptr %next, ptr %list
  ret ptr %spare
take:
  %area.place = getelementptr i64, ptr %context, i64 1
  %area = load ptr, ptr %area.place
  %bytes = shl i64 1, %class
  %taken = atomicrmw add ptr %area, i64 %bytes syncscope("device") monotonic
  %start = add i64 %taken, 16
  %end = add i64 %start, %bytes
  %fits = icmp ule i64 %end, %room
  br i1 %fits, label %give, label %fail
give:
  %header = getelementptr i8, ptr %area, i64 %start
  store i64 %class, ptr %header
  %data = getelementptr i64, ptr %header, i64 2
  ret ptr %data
fail:
  %status = load ptr, ptr %context
  %is_first = call i1 @volte_claim_failure(ptr %status, i64 {services.OUT_OF_SCRATCH})
  ret ptr null
}}

define internal void @volte_release(ptr %context, ptr %data) noinline nounwind {{
  %is_null = icmp eq ptr %data, null
  br i1 %is_null, label %done, label %keep
keep:
  %header = getelementptr i64, ptr %data, i64 -2
  %class = load i64, ptr %header
  %lists = getelementptr i64, ptr %context, i64 3
  %list = getelementptr i64, ptr %lists, i64 %class
  %next = load ptr, ptr %list
  %link = getelementptr i64, ptr %data, i64 -1
  store ptr %next, ptr %link
  store ptr %data, ptr %list
  br label %done
done:
  ret void
}}

; Only stacks are resized, and they only grow.
define internal ptr @volte_resize(ptr %context, ptr %old, i64 %size) noinline nounwind {{
  %new = call ptr @volte_allocate(ptr %context, i64 %size)
  %has_new = icmp ne ptr %new, null
  %has_old = icmp ne ptr %old, null
  %has_both = and i1 %has_new, %has_old
  br i1 %has_both, label %move, label %done
move:
  %half = lshr i64 %size, 1
  call void @llvm.memcpy.p0.p0.i64(ptr align 16 %new, ptr align 16 %old, i64 %half, i1 false)
  call void @volte_release(ptr %context, ptr %old)
  br label %done
done:
  ret ptr %new
}}
"""
_ALLOCATES = re.compile(r"@volte_(allocate|resize|release)\b")


class DeviceModule(Module):
    services = _SERVICES
    polls = False

    def __init__(self, sites: list[FailureSite]) -> None:
        super().__init__(Target(vector_bytes=0, fused_multiply_add=True, device="cuda"))
        self.sites = sites
        code = Code(self)
        code.declare("llvm.memcpy.p0.p0.i64", "void", ("ptr", "ptr", "i64", "i1"))
        code.declare("llvm.ctlz.i64", "i64", ("i64", "i1"))


class ThreadHeap(memory.Heap):
    largest_in_frame = 512
    """The driver sets a frame aside for every thread that the device could run."""


class ThreadCode(Code):
    """The body of a kernel."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.arguments: dict[Value, Value] = {}
        """For each value that the host passes, what it is here."""
        self._declared: list[str] = []
        self._escape = ""

    def argument(self, given: Value, is_constant_memory: bool = False) -> Value:
        """A value of the host's. Memory that is known not to change is read through a faster cache."""
        if not given.text.startswith("%"):
            return given
        if given not in self.arguments:
            number, element = len(self.arguments), "i8" if given.element == "i1" else given.element
            passed = Value(element, 1, f"%given{number}")
            if number < MOST_PARAMETERS:
                self._declared.append(f"{element} {'noalias readonly ' * is_constant_memory}{passed.text}")
            else:
                place = f"%given{number}.place"
                self._reserved.append(
                    f"{place} = getelementptr i64, {OVERFLOW}, i64 {number - MOST_PARAMETERS}"
                )
                self._reserved.append(f"{passed.text} = load {element}, ptr {place}")
            if given.element == "i1":
                self._reserved.append(f"{passed.text}.bit = trunc {passed} to i1")
                passed = Value("i1", 1, f"{passed.text}.bit")
            self.arguments[given] = passed
        return self.arguments[given]

    @property
    def allocates(self) -> bool:
        return any(map(_ALLOCATES.search, self._lines))

    @property
    def can_fail(self) -> bool:
        return self.allocates or any("@volte_fail(" in line for line in self._lines)

    @contextmanager
    def attempt(self, condition: Value) -> Iterator[None]:
        """Like `when`. A failure skips the rest."""
        with self.when(condition):
            body, self._escape = self._name("attempt"), self._name("over")
            self.line(f"br label %{body}")
            with self._block(body, self._escape):
                yield
            self.line(f"{self._escape}:")

    def give_up(self, status: Value) -> None:
        self.line(f"br label %{self._escape}")
        self.line(f"{self._name('unreached')}:")

    def define(self, symbol: str, context: list[Value], threads: int) -> str:
        """`context` holds the first words of the thread's context."""
        body, self._lines = self._lines, []
        words = _CONTEXT_WORDS if len(context) > 1 else 1
        self.line(f"{CONTEXT.text} = alloca [{words} x i64]")
        for number, value in enumerate([*context, *[word(0)] * (words - len(context))]):
            self.line(f"store {value}, {self.offset(CONTEXT, 'i64', word(number))}")
        self._lines += body
        declared = self._declared + [str(OVERFLOW)] * (len(self.arguments) > MOST_PARAMETERS)
        heading = f'ptx_kernel void @{symbol}({", ".join(declared)}) convergent "nvvm.maxntid"="{threads}"'
        return self.finish(heading, "ret void")


class _Values(dict[Var, Value]):
    def __init__(self, outer: Callable[[Var], Value]) -> None:
        self._outer = outer

    def __missing__(self, var: Var) -> Value:
        return self._outer(var)


class Thread(Emitter):
    """Emits a part of a kernel. What it has not defined itself comes from `outer`.

    Several may take turns on one body, for iterations that run side by side.
    """

    def __init__(self, unit: Unit, code: ThreadCode, outer: Callable[[Var], Value]) -> None:
        super().__init__(unit)
        self.code = code
        self.values = _Values(outer)

    def child(self) -> Thread:
        assert isinstance(self.code, ThreadCode)
        return Thread(self.unit, self.code, self.values.__getitem__)

    def first_lane(self, index: Index) -> Value:
        if not index.terms:
            return word(index.constant)
        key = (self, index)
        return self.code.recall(key) or self.code.remember(key, self.polynomial(index, self.first_lane))


@contextmanager
def stepping(code: Code, start: Value, stop: Value, step: Value) -> Iterator[Value]:
    """A loop whose step is known only at run time."""
    counter = Variable(code, start)
    with code.forever() as after:
        index = counter.get()
        code.leave_unless(code.binary("icmp slt", index, stop), after)
        yield index
        counter.set(code.binary("add nsw", index, step))
