"""Between floats and integers.

AVX2 converts 64-bit integers only one at a time. Its vectors are converted by adding a large power of two
instead, which leaves the integer in the low bits of the float.
"""

from __future__ import annotations

from volte.codegen.text import Code, Value, Variable, literal

_SHIFTER = 1.5 * 2**52
_SHIFTER_BITS = 0x4338 << 48
SMALL = 2**51
"""The shifter's exponent stays as it is when a number of less than this size is added."""


def _needs_shifter(code: Code, value: Value, element: str) -> bool:
    return (
        code.module.target.vector_bytes == 32
        and value.lanes > 1
        and {value.element, element} == {"i64", "double"}
    )


def small_to_float(code: Code, value: Value, is_signed: bool) -> Value:
    """As float64, which is exact. No lane may be as large as `SMALL`."""
    if not _needs_shifter(code, value, "double"):
        return code.convert("sitofp" if is_signed else "uitofp", value, "double")
    return code.binary(
        "fsub", code.convert("bitcast", code.binary("add", value, _SHIFTER_BITS), "double"), _SHIFTER
    )


def small_to_integer(code: Code, value: Value, element: str, is_signed: bool) -> Value:
    """Towards zero. Every lane must fit the integer, and be smaller than `SMALL`."""
    if not _needs_shifter(code, value, element):
        return code.convert("fptosi" if is_signed else "fptoui", value, element)
    shifted = code.binary("fadd", code.intrinsic("trunc", value), _SHIFTER)
    return code.binary("sub", code.convert("bitcast", shifted, "i64"), _SHIFTER_BITS)


def signed_to_float(code: Code, value: Value, element: str) -> Value:
    if not _needs_shifter(code, value, element):
        return code.convert("sitofp", value, element)
    # These are 2**52 + low and 2**84 + 2**63 + 2**32 * high. Only the last addition rounds.
    low = code.binary("or", code.binary("and", value, 2**32 - 1), 0x433 << 52)
    high = code.binary("xor", code.binary("lshr", value, 32), 0x453 << 52 | 1 << 31)
    low, high = (code.convert("bitcast", half, "double") for half in (low, high))
    return code.binary("fadd", code.binary("fsub", high, 2.0**84 + 2.0**63 + 2.0**52), low)


def float_to_signed(code: Code, value: Value, element: str) -> Value:
    """What does not fit gives the processor's own garbage."""

    def by_processor() -> Value:
        converted = code.convert("fptosi", value, element)
        return code.like(converted, f"freeze {converted}")

    if not _needs_shifter(code, value, element):
        return by_processor()
    result = Variable(code, small_to_integer(code, value, element, is_signed=True))
    is_large = code.binary("fcmp uge", code.intrinsic("fabs", value), literal(float(SMALL), "double"))
    with code.when(code.any(is_large), rarely=True):
        result.set(by_processor())
    return result.get()
