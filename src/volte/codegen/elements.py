"""Reads and writes of elements: one scalar, a dense vector, a strided one, or a gather or scatter."""

from __future__ import annotations

from collections.abc import Iterable

from volte.codegen import operations
from volte.codegen.emitter import Emitter
from volte.codegen.single_lanes import single_lanes
from volte.codegen.text import Value, literal, sequence, stored_name, word
from volte.ir import nodes
from volte.ir.index import ONE, Index
from volte.ir.types import element_of, shape_of
from volte.ir.values import BOOL
from volte.lowering.schedule import WIDEST_SHUFFLED_STRIDE

CACHE_LINE = 64


def emit_read(emitter: Emitter, op: nodes.Read) -> None:
    code = emitter.code
    value = _Access(emitter, op).load()
    value = code.binary("icmp ne", value, 0) if op.result.type is BOOL else value
    emitter.values[op.result] = code.splat(value, emitter.width_of(op.result))


def emit_update(emitter: Emitter, op: nodes.Update) -> None:
    value = emitter.operand(op.value)
    _Access(emitter, op).store(emitter.code.convert("zext", value, "i8") if op.value.type is BOOL else value)
    emitter.values[op.result] = emitter.values[op.array]


def emit_accumulate(emitter: Emitter, op: nodes.Accumulate) -> None:
    """Lanes may meet at one element, unless their stride says that they cannot."""
    code, access, type = emitter.code, _Access(emitter, op), element_of(op.array)
    value, mask, count = (
        code.splat(emitter.operand(op.value), emitter.lanes.count),
        emitter.lanes.mask,
        emitter.lanes.count,
    )
    emitter.values[op.result] = emitter.values[op.array]

    def combined(old: Value, new: Value) -> Value:
        return operations.apply(
            code, op.operator, type, old, code.convert("zext", new, "i8") if type is BOOL else new
        )

    stride = emitter.stride(access.address) if count > 1 else ONE
    if stride is not None and stride.value:
        access.store(combined(access.load(), value))
        return
    if mask is not None:
        value = code.select(mask, value, operations.identity(op.operator, type))
    if stride == 0:
        access.store(combined(access.load(), operations.fold(code, op.operator, type, value, 1)))
        return
    for lane, pointer in enumerate(access.places()):
        access.store_at(pointer, combined(access.load_at(pointer), code.lane(value, word(lane))))


class _Access:
    def __init__(self, emitter: Emitter, op: nodes.Read | nodes.Update) -> None:
        self._emitter = emitter
        self._code = emitter.code
        self._count, self._mask = emitter.lanes.count, emitter.lanes.mask
        type = element_of(op.array)
        self._element, self._alignment = stored_name(type), type.bits // 8
        self._has_avx512 = emitter.unit.module.target.has_avx512
        self._base = emitter.values[op.array]
        self.address = emitter.unit.facts.address(op.indices, shape_of(op.array))
        self._tag = emitter.alias_tag(op.array)

    def _place(self, address: Index) -> Value:
        code = self._code
        pointer = code.offset(self._base, self._element, self._emitter.first_lane(address - address.constant))
        return code.offset(pointer, self._element, word(address.constant)) if address.constant else pointer

    def _load(self, address: Index, lanes: int = 1, mask: Value | None = None) -> Value:
        like, pointer = Value(self._element, lanes, "zeroinitializer"), self._place(address)
        if mask is None:
            return self._code.like(like, f"load {like.type}, {pointer}, align {self._alignment}{self._tag}")
        return self._masked("load", like, like, pointer, mask)

    def _store(self, address: Index, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self._code.store(value, self._place(address), f"align {self._alignment}{self._tag}")
        else:
            self._masked("store", None, value, self._place(address), mask)

    def _masked(self, name: str, result: Value | None, value: Value, place: Value, mask: Value) -> Value:
        operands = (place, mask, value) if result else (value, place, mask)
        symbol = f"llvm.masked.{name}.{value.suffix}.{place.suffix}"
        self._code.declare(symbol, result.type if result else "void", (operand.type for operand in operands))
        aligned = f"{place.type} align {self._alignment} {place.text}"
        return self._code.call(
            symbol, result, *(aligned if operand is place else operand for operand in operands)
        )

    def places(self) -> list[Value]:
        """The element of each lane. A lane that is off has that of the first which is on."""
        code, steps = self._code, self._steps()
        if self._mask is not None:
            first = code.intrinsic("cttz", code.bits(self._mask), flags=[literal(True, "i1")])
            return self._places(code.select(self._mask, steps, code.lane(steps, first)))
        return self._places()

    def _steps(self) -> Value:
        """The address less its constant, which is added last so that neighbouring accesses share their lanes."""
        return self._emitter.index(self.address - self.address.constant)

    def _places(self, steps: Value | None = None) -> list[Value]:
        code, constant = self._code, self.address.constant
        lanes = None if steps else single_lanes(self._emitter, self.address - constant)
        lanes = lanes or [code.lane(steps or self._steps(), word(lane)) for lane in range(self._count)]
        return [
            code.offset(code.offset(self._base, self._element, lane), self._element, word(constant))
            for lane in lanes
        ]

    def _joined(self, scalars: Iterable[Value]) -> Value:
        result = Value(self._element, self._count, "poison")
        for lane, scalar in enumerate(scalars):
            result = self._code.like(result, f"insertelement {result}, {scalar}, i32 {lane}")
        return result

    def load_at(self, pointer: Value) -> Value:
        return self._code.assign(self._element, 1, f"load {self._element}, {pointer}{self._tag}")

    def store_at(self, pointer: Value, value: Value) -> None:
        self._code.line(f"store {value}, {pointer}{self._tag}")

    def _prefetch(self) -> None:
        ahead, code = self._emitter.lanes.prefetch, self._code
        for lane in range(0, self._count if ahead else 0, CACHE_LINE // self._alignment):
            symbol = code.declare("llvm.prefetch.p0", "void", ("ptr", "i32", "i32", "i32"))
            code.call(symbol, None, self._place(self.address + ahead + lane), "i32 0", "i32 3", "i32 1")

    def _reversed(self, value: Value) -> Value:
        return self._code.shuffle(value, range(self._count - 1, -1, -1))

    def load(self) -> Value:
        code, address, count, mask = self._code, self.address, self._count, self._mask
        if not self._emitter.varies(address):
            return self._load(address)
        stride = self._emitter.stride(address)
        if stride == 1:
            return self._load(address, count, mask)
        if stride == -1:
            return self._reversed(self._load(address - (count - 1), count, mask and self._reversed(mask)))
        if stride is not None and mask is None:
            return self._strided(stride)
        # Lanes that are off read element 0, which exists since some lane is on. A masked gather would branch.
        if not self._has_avx512:
            steps = mask and code.select(mask, self._steps(), word(-address.constant))
            return self._joined(map(self.load_at, self._places(steps)))
        steps = self._emitter.index(address)
        steps = steps if mask is None else code.select(mask, steps, word(0))
        like = Value(self._element, count, "poison")
        return self._masked(
            "gather", like, like, code.offset(self._base, self._element, steps), literal(1, "i1", count)
        )

    def _strided(self, stride: Index) -> Value:
        code, address, count, step = self._code, self.address, self._count, stride.value
        if step is not None and 0 < step <= WIDEST_SHUFFLED_STRIDE:
            # The last load is moved back, so that it ends at the last element wanted.
            span = step * (count - 1) + 1
            starts = [min(piece * count, span - count) for piece in range(step)]
            result = Value(self._element, count, "poison")
            for start in starts:
                piece = self._load(address + start, count)
                picks = [
                    count + lane * step - start if 0 <= lane * step - start < count else lane
                    for lane in range(count)
                ]
                order = ", ".join(f"i32 {pick}" for pick in picks)
                result = code.like(result, f"shufflevector {result}, {piece}, <{count} x i32> <{order}>")
            return result
        return self._joined(self._load(address + stride * lane) for lane in range(count))

    def _spread(self, value: Value, step: int) -> None:
        """A strided store as dense ones, masked so that they leave the elements in between alone."""
        code, count = self._code, self._count
        for start in range(0, step * count, count):
            picks = [position // step for position in range(start, start + count)]
            wanted = sequence((position % step == 0 for position in range(start, start + count)), "i1")
            mask = code.binary("and", wanted, code.shuffle(self._mask, picks)) if self._mask else wanted
            self._store(self.address + start, code.shuffle(value, picks), mask)

    def _store_lanes(self, value: Value) -> None:
        """Lanes that are off write to a spare place, where LLVM would give each an unpredictable jump."""
        code, mask = self._code, self._mask
        places = self._places()
        if mask is not None:
            spare = code.reserve(self._element)
            places = [code.select(code.lane(mask, word(k)), place, spare) for k, place in enumerate(places)]
        for lane, place in enumerate(places):
            self.store_at(place, code.lane(value, word(lane)))

    def store(self, value: Value) -> None:
        code, address, count, mask = self._code, self.address, self._count, self._mask
        if value.lanes == 1 and not self._emitter.varies(address):
            self._store(address, value)
            return
        value, stride = code.splat(value, count), self._emitter.stride(address)
        if stride == 1:
            self._store(address, value, mask)
            self._prefetch()
        elif stride == -1:
            self._store(address - (count - 1), self._reversed(value), mask and self._reversed(mask))
        elif stride is not None and stride.value in range(2, WIDEST_SHUFFLED_STRIDE + 1) and self._has_avx512:
            self._spread(value, stride.constant)
        elif stride is not None and mask is None:
            for lane in range(count):
                self._store(address + stride * lane, code.lane(value, word(lane)))
        elif not self._has_avx512:
            self._store_lanes(value)
        else:
            places = code.offset(self._base, self._element, code.splat(self._emitter.index(address), count))
            self._masked("scatter", None, value, places, mask or literal(1, "i1", count))
