"""Turns a Python function of `Real` values into an LLVM function, and provides its control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.codegen.maths.values import Format, Integer, Mask, Real

PURE = "nounwind willreturn memory(none)"


class Builder:
    """The instructions of one function so far, and the globals that they refer to."""

    def __init__(self, lanes: int, fused: bool) -> None:
        self.lanes = lanes
        self.fused = fused
        self.globals: dict[str, str] = {}
        self.lines: list[str] = []
        self.count = 0
        self.start_block("entry")

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def start_block(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def statement(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def emit(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.statement(f"{name} = {instruction}")
        return name

    def vector(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def splat(self, element: str, literal: str) -> str:
        return literal if self.lanes == 1 else f"splat ({element} {literal})"

    def suffix(self, form: Format) -> str:
        return f"f{form.bits}" if self.lanes == 1 else f"v{self.lanes}f{form.bits}"

    def symbol(self, name: str, form: Format) -> str:
        return f"volte_{name}_{self.suffix(form)}{'' if self.fused else '_unfused'}"


def define_function(builder: Builder, body: Callable[..., Real], form: Format, attributes: str) -> str:
    """Fills a fresh builder with `body`, adds the function to its globals, and returns the symbol."""
    operands = [Real(builder, form, f"%x{index}") for index in range(body.__code__.co_argcount)]
    result = body(*operands)
    return _finish(builder, body.__name__, [operand.typed for operand in operands], result, attributes)


def _finish(builder: Builder, name: str, parameters: Sequence[str], result: Real, attributes: str) -> str:
    symbol = builder.symbol(name.lstrip("_"), result.format)
    builder.statement(f"ret {result.typed}")
    header = f"define internal {result.type} @{symbol}({', '.join(parameters)}) {PURE} {attributes}"
    builder.globals[symbol] = "\n".join([f"{header.rstrip()} {{", *builder.lines, "}\n"])
    return symbol


def replace_rare(rare: Mask, usual: Real, helper: Callable[..., Real], *operands: Real) -> Real:
    """`helper(*operands)` in the lanes where `rare` holds, and `usual` in the others.

    The helper becomes a cold scalar function, shared by all widths and called for those lanes only.
    """
    builder, form = usual.builder, usual.format
    scalar = Builder(1, builder.fused)
    symbol = define_function(scalar, helper, form, "cold noinline")
    builder.globals |= scalar.globals
    arguments = [operand.typed for operand in operands]
    any_lane = rare.name
    if builder.lanes > 1:
        symbol = _define_lane_loop(builder, helper.__name__, symbol, form, len(operands))
        lane_bits = f"i{builder.lanes} " + builder.emit(f"bitcast {rare.typed} to i{builder.lanes}")
        any_lane = builder.emit(f"icmp ne {lane_bits}, 0")
        arguments = [lane_bits, usual.typed, *arguments]
    before, slow, after = builder.block, builder.fresh("rare"), builder.fresh("join")
    builder.statement(f"br i1 {any_lane}, label %{slow}, label %{after}")
    builder.start_block(slow)
    replaced = builder.emit(f"call {usual.type} @{symbol}({', '.join(arguments)})")
    builder.statement(f"br label %{after}")
    builder.start_block(after)
    return usual.result(f"phi {usual.type} [{usual.name}, %{before}], [{replaced}, %{slow}]")


def _define_lane_loop(caller: Builder, name: str, scalar: str, form: Format, arity: int) -> str:
    """A function of (lane bits, usual values, operands) that calls `scalar` on the marked lanes."""
    builder = Builder(caller.lanes, caller.fused)
    vector, marks, element = builder.vector(form.element), f"i{builder.lanes}", form.element
    operands = range(arity)
    builder.lines += [
        "  br label %test",
        "test:",
        f"  %lane = phi {marks} [0, %entry], [%following, %advance]",
        f"  %before = phi {vector} [%usual, %entry], [%after, %advance]",
        f"  %shifted = lshr {marks} %marks, %lane",
        f"  %marked = trunc {marks} %shifted to i1",
        "  br i1 %marked, label %replace, label %advance",
        "replace:",
        *(f"  %a{index} = extractelement {vector} %x{index}, {marks} %lane" for index in operands),
        f"  %value = call {element} @{scalar}({', '.join(f'{element} %a{index}' for index in operands)})",
        f"  %replaced = insertelement {vector} %before, {element} %value, {marks} %lane",
        "  br label %advance",
        "advance:",
        f"  %after = phi {vector} [%before, %test], [%replaced, %replace]",
        f"  %following = add {marks} %lane, 1",
        f"  %done = icmp eq {marks} %following, {builder.lanes}",
        "  br i1 %done, label %exit, label %test",
        "exit:",
    ]
    parameters = [f"{marks} %marks", f"{vector} %usual", *(f"{vector} %x{index}" for index in operands)]
    # `optsize` keeps LLVM from unrolling the loop.
    symbol = _finish(builder, name, parameters, Real(builder, form, "%after"), "cold noinline optsize")
    caller.globals |= builder.globals
    return symbol


def repeat(
    state: Sequence[Integer], step: Callable[..., tuple[Sequence[Integer], Mask]]
) -> Sequence[Integer]:
    """A scalar do-while loop: `step(*state)` returns the next state, and whether to go round again."""
    builder = state[0].builder
    before, head, after = builder.block, builder.fresh("loop"), builder.fresh("exit")
    builder.statement(f"br label %{head}")
    builder.start_block(head)
    position = len(builder.lines)
    current = [Integer(builder, value.width, builder.fresh("%v")) for value in state]
    following, again = step(*current)
    builder.lines[position:position] = [
        f"  {now.name} = phi {now.type} [{first.name}, %{before}], [{then.name}, %{builder.block}]"
        for now, first, then in zip(current, state, following, strict=True)
    ]
    builder.statement(f"br i1 {again.name}, label %{head}, label %{after}")
    builder.start_block(after)
    return following


def look_up(symbol: str, words: Sequence[int], index: Integer) -> Integer:
    """`words[index]` from a constant table of 64-bit words, for a scalar index that is in range."""
    builder = index.builder
    entries = ", ".join(f"i64 u0x{word:016X}" for word in words)
    builder.globals[symbol] = f"@{symbol} = internal unnamed_addr constant [{len(words)} x i64] [{entries}]\n"
    address = builder.emit(f"getelementptr i64, ptr @{symbol}, {index.typed}")
    return Integer(builder, 64, builder.emit(f"load i64, ptr {address}"))
