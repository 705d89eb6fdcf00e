"""What the threads of a kernel do together. All of a block must reach each barrier, and all of a warp each exchange."""

from __future__ import annotations

from collections.abc import Sequence

from volte.codegen import operations
from volte.codegen.text import Code, Value, Variable, element_name, literal, word
from volte.ir.values import FLOAT32, Scalar
from volte.lowering.cuda.nodes import BLOCK, WARP

Kinds = Sequence[tuple[str, Scalar]]
"""The operator and the type of each of some totals."""

LONGEST_ROW = 32
"""So many totals pass through shared memory at a time."""

_SCOPE = 'syncscope("device")'
_NATIVE = {"add": "add", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_SAFE_FROM_FLUSHING = 2.0**-100
"""An atomic float32 sum flushes subnormals. Beside a term this large they vanish anyway, and none can result."""


def register(code: Code, name: str) -> Value:
    """`tid` is the thread within its block, `ctaid` the block, and `nctaid` the number of blocks."""
    symbol = code.declare(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32", ())
    return code.convert("zext", code.call(symbol, literal(0, "i32")), "i64")


def barrier(code: Code) -> None:
    """Not the aligned kind, which is undefined unless the threads of each warp arrive at once."""
    code.call(code.declare("llvm.nvvm.barrier.cta.sync.all", "void", ("i32",)), None, literal(0, "i32"))


def fence(code: Code) -> None:
    code.line(f"fence {_SCOPE} acq_rel")


def shared_memory(code: Code, size: int | None) -> Value:
    """So many new bytes, or those that the launch asks for."""
    symbol = "shared_by_launch" if size is None else f"shared_{len(code.module.globals)}"
    storage = (
        "external addrspace(3) global [0 x i8]"
        if size is None
        else f"internal addrspace(3) global [{size} x i8] undef"
    )
    code.module.globals[symbol] = f"@{symbol} = {storage}, align 16"
    return code.assign("ptr", 1, f"addrspacecast ptr addrspace(3) @{symbol} to ptr")


def _bits(element: str) -> int:
    return {"float": 32, "double": 64}.get(element) or int(element[1:])


def _exchanged(code: Code, value: Value, distance: Value) -> Value:
    """The value of the thread whose number differs from this one's in the bit `distance`."""
    bits = _bits(value.element)
    symbol = code.declare("llvm.nvvm.shfl.sync.bfly.i32", "i32", ("i32",) * 4)
    whole, halves = code.convert("bitcast", value, f"i{bits}"), []
    wide = code.convert("zext", whole, "i64") if bits < 64 else whole
    for shift in range(0, bits, 32):
        half = code.convert("trunc", code.binary("lshr", wide, shift), "i32")
        mine = (literal(-1, "i32"), half, code.convert("trunc", distance, "i32"), literal(WARP - 1, "i32"))
        halves.append(code.binary("shl", code.convert("zext", code.call(symbol, half, *mine), "i64"), shift))
    wide = halves[0] if bits <= 32 else code.binary("or", *halves)
    return code.convert(
        "bitcast", code.convert("trunc", wide, f"i{bits}") if bits < 64 else wide, value.element
    )


def combined(code: Code, kinds: Kinds, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    return [operations.apply(code, *kind, *pair) for kind, *pair in zip(kinds, first, second, strict=True)]


class Totals:
    """Running totals, which start at their operators' identities."""

    def __init__(self, code: Code, kinds: Kinds) -> None:
        self._code, self._kinds = code, kinds
        self._variables = [Variable(code, operations.identity(*kind)) for kind in kinds]

    def get(self) -> list[Value]:
        return [variable.get() for variable in self._variables]

    def set(self, values: Sequence[Value]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.set(value)

    def add(self, values: Sequence[Value]) -> None:
        self.set(combined(self._code, self._kinds, self.get(), values))

    def store(self, row: Value) -> None:
        for k, value in enumerate(self.get()):
            self._code.line(f"store volatile {value}, {self._code.offset(row, 'i64', word(k))}")

    def add_stored(self, rows: Value, number: Value) -> None:
        """Add a row that another thread has stored."""
        code, row = self._code, self.row(rows, number)
        self.add(
            [
                code.assign(element, 1, f"load volatile {element}, {code.offset(row, 'i64', word(k))}")
                for k, element in enumerate(element_name(type) for _, type in self._kinds)
            ]
        )

    def row(self, rows: Value, number: Value) -> Value:
        return self._code.offset(rows, f"[{len(self._kinds)} x i64]", number)

    def join_in_teams(self, width: Value) -> None:
        """Each thread gets the totals of its run of so many neighbours."""
        code = self._code
        distance = Variable(code, code.binary("lshr", width, 1))
        with code.forever() as after:
            code.leave_unless(code.binary("icmp ne", distance.get(), 0), after)
            self.add([_exchanged(code, value, distance.get()) for value in self.get()])
            distance.set(code.binary("lshr", distance.get(), 1))

    def join_in_block(self, rows: Value) -> None:
        """The first thread gets the totals of its block. `rows` is shared memory, with a row for each warp."""
        code, thread = self._code, register(self._code, "tid")
        if len(self._kinds) > LONGEST_ROW:
            for start in range(0, len(self._kinds), LONGEST_ROW):
                some = Totals(code, self._kinds[start : start + LONGEST_ROW])
                some._variables = self._variables[start : start + LONGEST_ROW]
                some.join_in_block(rows)
                barrier(code)
            return
        self.join_in_teams(word(WARP))
        with code.when(code.binary("icmp eq", code.binary("and", thread, WARP - 1), 0)):
            self.store(self.row(rows, code.binary("udiv", thread, WARP)))
        barrier(code)
        with (
            code.when(code.binary("icmp eq", thread, 0)),
            code.counting(Variable(code, word(1)), word(BLOCK // WARP)) as (warp, _),
        ):
            self.add_stored(rows, warp)


def count_up(code: Code, counter: Value) -> Value:
    """Atomically. Gives the new count."""
    return code.binary("add", code.assign("i64", 1, f"atomicrmw add {counter}, i64 1 {_SCOPE} monotonic"), 1)


def accumulate(code: Code, operator: str, type: Scalar, place: Value, value: Value) -> None:
    """Combine an element with a value as it is stored, atomically."""
    sign = "" if type.kind == "i" else "u"
    opcodes = (
        {"add": "fadd"} if type.is_float else {**_NATIVE, "minimum": f"{sign}min", "maximum": f"{sign}max"}
    )
    is_native = literal(operator in opcodes and type.bits >= 32, "i1")
    if type is FLOAT32 and operator == "add":
        is_native = code.binary("fcmp uge", code.intrinsic("fabs", value), _SAFE_FROM_FLUSHING)
    for natively in code.either(is_native):
        if not natively:
            _swap_until_done(code, operator, type, place, value)
        elif operator in opcodes:
            code.like(value, f"atomicrmw {opcodes[operator]} {place}, {value} {_SCOPE} monotonic")


def _swap_until_done(code: Code, operator: str, type: Scalar, place: Value, value: Value) -> None:
    integer = f"i{type.bits}"
    seen = Variable(code, code.assign(integer, 1, f"load volatile {integer}, {place}"))
    with code.forever() as after:
        old = seen.get()
        new = operations.apply(code, operator, type, code.convert("bitcast", old, value.element), value)
        new = code.convert("bitcast", new, integer)
        code.leave_unless(code.binary("icmp ne", new, old), after)
        pair = code.assign(
            f"{{{integer}, i1}}", 1, f"cmpxchg {place}, {old}, {new} {_SCOPE} monotonic monotonic"
        )
        seen.set(code.like(old, f"extractvalue {pair}, 0"))
        code.leave_unless(code.binary("icmp ne", seen.get(), old), after)
