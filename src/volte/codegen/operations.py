"""The plain operations of `ir/table.py` in LLVM, for scalars and vectors alike.

No result is ever poison, whatever the operands, because lanes that are switched off hold anything.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from volte.codegen import conversions, maths
from volte.codegen.text import Code, Value, Variable, element_name, literal
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.index import Index
from volte.ir.table import exact_identity
from volte.ir.types import value_of
from volte.ir.values import BOOL, INT64_RANGE, Scalar

# For floats, signed integers, and unsigned ones or bools.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
}
MOST_INLINED_CALLS = 12
"""Per loop body. LLVM's time grows faster than the body does, and in a long one a call hardly shows."""
_INTRINSICS = {"rint": "roundeven", **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}}


def apply(code: Code, name: str, type: Scalar, *operands: Value) -> Value:
    """`type` is that of the operands. Casts are `cast`."""
    if name == "quotient":
        return quotient(code, "sdiv" if type.kind == "i" else "udiv", *operands)
    if name in _OPCODES:
        return code.binary(_OPCODES[name][0 if type.is_float else 1 if type.kind == "i" else 2], *operands)
    if name in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[name], *operands)
    if name in maths.NAMES:
        given = code.alike(*operands)
        definition = maths.define(name, type.bits, given[0].lanes, code.module.target)
        code.module.globals.update(definition.globals)
        code.maths_calls += 1
        attribute = "noinline" if code.maths_calls > MOST_INLINED_CALLS else ""
        return code.call(definition.symbol, given[0], *given, attribute=attribute)
    return _RULES[name](code, type, operands)


def quotient(code: Code, opcode: str, left: Value, right: Value) -> Value:
    """No processor divides vectors of integers. For small ones, a truncated float64 quotient is exact."""
    is_narrow = left.element != "i64"
    if max(left.lanes, right.lanes) == 1 or (is_narrow and not right.text.startswith("%")):
        return code.binary(opcode, left, right)
    left, right = code.alike(left, right)
    is_signed = opcode == "sdiv"

    def through_floats() -> Value:
        floats = (conversions.small_to_float(code, value, is_signed) for value in (left, right))
        return conversions.small_to_integer(code, code.binary("fdiv", *floats), left.element, is_signed)

    if is_narrow:
        return through_floats()
    bias = conversions.SMALL // 2 if is_signed else 0
    both = code.binary("or", code.binary("add", left, bias), code.binary("add", right, bias))
    result = Variable(code, left)
    for is_large in code.either(code.any(code.binary("icmp uge", both, conversions.SMALL))):
        result.set(code.binary(opcode, left, right) if is_large else through_floats())
    return result.get()


def range_test(op: nodes.Apply) -> tuple[Index, Index] | None:
    """The index and the size, if this is `0 <= index < size`, which one unsigned comparison decides."""
    sides = [applied(operand, "less_equal") for operand in op.operands] if op.name == "bitwise_and" else []
    match sides:
        case [(Index() as low, Index() as index), (Index() as same, Index() as last)]:
            if low == 0 and index == same and (last + 1).within((0, INT64_RANGE[1])):
                return index, last + 1
    return None


def identity(operator: str, type: Scalar, lanes: int = 1) -> Value:
    return literal(value_of(exact_identity(operator, type)), element_name(type), lanes)


def fold(code: Code, operator: str, type: Scalar, value: Value, lanes: int) -> Value:
    """Combine the halves of a vector until so many lanes are left."""
    while (half := value.lanes // 2) >= lanes:
        value = apply(
            code, operator, type, *(code.shuffle(value, range(start, start + half)) for start in (0, half))
        )
    return value


def cast(code: Code, value: Value, source: Scalar, target: Scalar) -> Value:
    element = element_name(target)
    if target is BOOL:
        return code.binary("fcmp une" if source.is_float else "icmp ne", value, 0)
    if source.is_float and target.is_float:
        return code.convert("fpext" if target.bits > source.bits else "fptrunc", value, element)
    if target.is_float and source.kind == "i":
        return conversions.signed_to_float(code, value, element)
    if target.is_float:
        return code.convert("uitofp", value, element)
    if source.is_float:
        return _to_integer(code, value, target)
    if source is BOOL or target.bits > source.bits:
        return code.convert("sext" if source.kind == "i" else "zext", value, element)
    return value if target.bits == source.bits else code.convert("trunc", value, element)


def _to_integer(code: Code, value: Value, target: Scalar) -> Value:
    """NumPy leaves what does not fit to the processor. Going through the same widths gives the same garbage."""
    signed = partial(conversions.float_to_signed, code)
    if target.name == "u64":
        high = code.binary("xor", signed(code.binary("fsub", value, 2.0**63), "i64"), 2**63)
        return code.select(code.binary("fcmp oge", value, 2.0**63), high, signed(value, "i64"))
    wide = signed(value, "i64" if target.bits == 64 or target.name == "u32" else "i32")
    return wide if wide.element == element_name(target) else code.convert("trunc", wide, element_name(target))


def _negative(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
    (value,) = operands
    if type.is_float:
        return code.like(value, f"fneg {value}")
    return code.binary("sub", literal(0, value.element), value)


def _absolute(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
    if type.kind == "i":
        return code.intrinsic("abs", *operands, flags=[literal(False, "i1")])
    return code.intrinsic("fabs", *operands) if type.is_float else operands[0]


def _fma(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
    if code.module.target.fused_multiply_add:
        return code.intrinsic("fma", *operands)
    return code.binary("fadd", code.binary("fmul", operands[0], operands[1]), operands[2])


Rule = Callable[[Code, Scalar, Sequence[Value]], Value]


def _unless_beaten(comparison: str) -> Rule:
    """The first operand, unless the second is beyond it. That is one instruction on x86."""

    def rule(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
        first, second = operands
        return code.select(code.binary(f"fcmp {comparison}", second, first), second, first)

    return rule


def _extreme(name: str, comparison: str) -> Rule:
    def rule(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
        if not type.is_float:
            return code.intrinsic(("s" if type.kind == "i" else "u") + name, *operands)
        # As in NumPy, a tie goes to the second operand, and a NaN wins from either side.
        first, second = operands
        chosen = _unless_beaten(comparison)(code, type, (second, first))
        return code.select(code.binary("fcmp uno", first, first), first, chosen)

    return rule


def _overflows(name: str) -> Rule:
    def rule(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
        left, right = code.alike(*operands)
        pair = Value(f"{{{left.type}, {Value('i1', left.lanes, '').type}}}", 1, "")
        symbol = code.declare(f"llvm.{name}.with.overflow.{left.suffix}", pair.type, (left.type, right.type))
        return code.assign("i1", left.lanes, f"extractvalue {code.call(symbol, pair, left, right)}, 1")

    return rule


def _shift(signed: str, unsigned: str) -> Rule:
    def rule(code: Code, type: Scalar, operands: Sequence[Value]) -> Value:
        count = code.binary("and", operands[1], type.bits - 1)
        return code.binary(signed if type.kind == "i" else unsigned, operands[0], count)

    return rule


_RULES: dict[str, Rule] = {
    "negative": _negative,
    "absolute": _absolute,
    "fma": _fma,
    "invert": lambda code, type, operands: code.binary("xor", operands[0], -1),
    "select": lambda code, type, operands: code.select(*operands),
    "smaller": _unless_beaten("olt"),
    "larger": _unless_beaten("ogt"),
    "minimum": _extreme("min", "olt"),
    "maximum": _extreme("max", "ogt"),
    "add_overflows": _overflows("sadd"),
    "subtract_overflows": _overflows("ssub"),
    "multiply_overflows": _overflows("smul"),
    "plain_left_shift": _shift("shl", "shl"),
    "plain_right_shift": _shift("ashr", "lshr"),
}

NAMES = frozenset({"cast", "reinterpret", "quotient", *_OPCODES, *_INTRINSICS, *maths.NAMES, *_RULES})
