"""Where the value of a slot comes from: its default, the caller, chance, or a search.

    Chooser     the principal preimage
    Given       the parameters that `params` recorded
    Random      a hash of a seed, the slot and the position, so that maps stay parallel
    Tape        the next digit of a tape; a search reruns the inverse with one tape after another

The last two number a discrete slot's options, from its default outwards.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from volte.inversion.slots import Kind, Slot
from volte.inversion.terms import Term, clamp
from volte.inversion.verdict import Searching, Verdict
from volte.ir.index import Index
from volte.ir.types import Operand, Shape, as_index, is_array, shape_of
from volte.ir.values import BOOL, FLOAT64, INT64, UINT64

Generator = Callable[[Term], Term]
Limits = tuple[Term, Term]

COUNTLESS = 2**62
"""The number of options of an integer that nothing bounds."""
NEARBY = 9
"""How many of those a random choice is among."""


@dataclass(frozen=True, slots=True)
class Choice:
    """What one read of a slot may give."""

    kind: Kind
    default: Term
    generate: Generator = lambda x: x
    """From the unknown to the value that gives it."""
    dormant: bool = False
    live: Term | None = None
    """Whether the value makes a difference this time."""
    count: Term | None = None
    """For an integer: the options are among this many around the default."""
    mask: Term | None = None
    """For a mask, the bits that are read."""
    span: Limits | None = None
    """For a float, where it lies."""
    domain: Limits | None = None
    """Of the unknown."""


class Chooser:
    has_preferences = False
    """Whether a choice between branches is asked for, rather than left to whichever fits best."""

    def read(self, slot: Slot, choice: Choice, position: Shape, verdict: Verdict) -> Term:
        return choice.default


@dataclass(frozen=True)
class Given(Chooser):
    parameters: Mapping[Slot, Operand]
    has_preferences = True

    def read(self, slot: Slot, choice: Choice, position: Shape, verdict: Verdict) -> Term:
        value, builder = self.parameters[slot], verdict.builder
        return Term(builder, builder.read(value, position) if is_array(value) else value)


class Picker(Chooser):
    has_preferences = True

    def pick(self, slot: Slot, count: Term, position: Shape, verdict: Verdict) -> Term:
        """An int64 below `count`, or 0."""
        raise NotImplementedError

    def _real(self, slot: Slot, choice: Choice, live: Term, position: Shape, verdict: Verdict) -> Term:
        raise NotImplementedError

    def read(self, slot: Slot, choice: Choice, position: Shape, verdict: Verdict) -> Term:
        default = choice.default
        live = default.like(True, BOOL) if choice.live is None else choice.live
        if default.type.is_float:
            return live.select(self._real(slot, choice, live, position, verdict), default)
        count, option = _options(choice)
        return live.select(option(self.pick(slot, live.select(count, 1), position, verdict)), default)


@dataclass(frozen=True)
class Random(Picker):
    seed: Operand
    boldness: Operand
    """From 1 down to 0, at which every slot has its default."""
    numbers: Mapping[Slot, int]

    def _uniform(self, slot: Slot, position: Shape, verdict: Verdict, draw: int) -> Term:
        state = Term(verdict.builder, self.seed).cast(UINT64)
        for part in (Index(4 * self.numbers[slot] + draw), *position):
            state = (state + Term(state.builder, part).cast(UINT64) + 1) * 0x9E3779B97F4A7C15
            state = (state ^ state.apply("right_shift", 32)) * 0xD6E8FEB86659FD93
            state = (state ^ state.apply("right_shift", 32)) * 0xD6E8FEB86659FD93
        return (state.apply("right_shift", 12).cast(FLOAT64) + 0.5) * 2.0**-52

    def pick(self, slot: Slot, count: Term, position: Shape, verdict: Verdict) -> Term:
        count = count.equals(COUNTLESS).select(count.like(NEARBY), count)
        digit = (self._uniform(slot, position, verdict, 0) * count.cast(FLOAT64)).cast(INT64)
        dares = self._uniform(slot, position, verdict, 1) < Term(count.builder, self.boldness)
        return dares.select(digit.apply("minimum", count - 1).apply("maximum", 0), 0)

    def _real(self, slot: Slot, choice: Choice, live: Term, position: Shape, verdict: Verdict) -> Term:
        default, share = choice.default, self._uniform(slot, position, verdict, 0)
        deviation = ((share / (share.like(1) - share)).apply("log") * 0.6).cast(default.type)
        value = default + (abs(deviation) if choice.kind is Kind.GAP else deviation)
        span = choice.span or (choice.domain if choice.kind in (Kind.VALUE, Kind.SEED) else None)
        if span:
            low, high = span
            even = low + (high - low) * share.cast(default.type)
            value = (abs(high - low) < math.inf).select(even, clamp(value, low, high))
        return default + (value - default) * Term(default.builder, self.boldness).cast(default.type)


@dataclass(frozen=True)
class Tape(Picker):
    digits: Operand
    """An array, which is taken to go on with zeros. It is never empty."""

    def pick(self, slot: Slot, count: Term, position: Shape, verdict: Verdict) -> Term:
        assert isinstance(verdict, Searching)
        builder = verdict.builder
        cursor, pivot, endless = (Term(builder, value) for value in verdict.extra)
        last = Term(builder, shape_of(self.digits)[0] - 1)
        place = cursor.apply("maximum", 0).apply("minimum", last)
        digit = Term(builder, builder.read(self.digits, (as_index(place.operand),)))
        digit = ((cursor <= last) & (digit >= 0) & (digit < count)).select(digit, 0)
        pivot = (Term(builder, verdict.ok) & (digit + 1 < count)).select(cursor, pivot)
        verdict.extra = (cursor + (count > 1).cast(INT64)).operand, pivot.operand, endless.operand
        return digit

    def _real(self, slot: Slot, choice: Choice, live: Term, position: Shape, verdict: Verdict) -> Term:
        cursor, pivot, endless = verdict.extra
        verdict.extra = cursor, pivot, (live | Term(live.builder, endless)).operand
        return choice.default


def _options(choice: Choice) -> tuple[Term, Generator]:
    """How many values a discrete slot has, and which one a number below that stands for."""
    default, type = choice.default, choice.default.type
    if type is BOOL:
        return default.like(2, INT64), lambda digit: default ^ digit.differs(0)
    if (mask := choice.mask) is not None:
        bits = [(mask.apply("shift_right_logical", k) & 1).cast(INT64) for k in range(type.bits)]
        total = functools.reduce(Term.__add__, bits).apply("minimum", 62)
        return total.like(1).apply("left_shift", total), lambda digit: _deposited(digit, bits).cast(type)
    if choice.kind is Kind.STEPS:
        return default.like(COUNTLESS), lambda digit: digit
    count = default.like(min(2**type.bits, COUNTLESS), INT64) if choice.count is None else choice.count

    def around(digit: Term) -> Term:
        return default + (digit & 1).equals(0).select(-(digit // 2), digit // 2 + 1).cast(type)

    if choice.domain is None:
        return count, around
    low, high = choice.domain
    if choice.kind is Kind.INTEGER:
        ends = choice.generate(low), choice.generate(high)
        low, high = ends[0].apply("minimum", ends[1]), ends[0].apply("maximum", ends[1])
    size = high.cast(FLOAT64) - low.cast(FLOAT64) + 1
    bounded = (size <= count.cast(FLOAT64)) & (size < 2.0**52)
    for end in choice.domain if choice.domain[0].type.is_float else ():
        bounded = bounded & (abs(end) < 2.0**52)

    def option(digit: Term) -> Term:
        value = low + digit.cast(low.type)
        return bounded.select(value if choice.kind is Kind.INTEGER else choice.generate(value), around(digit))

    return bounded.select((high.cast(INT64) - low.cast(INT64)) + 1, count), option


def _deposited(digit: Term, bits: list[Term]) -> Term:
    """The low bits of the digit, spread over the positions at which `bits` has a 1."""
    value = digit.like(0)
    for position, bit in enumerate(bits):
        value = value | (digit & bit).apply("left_shift", position)
        digit = digit.apply("shift_right_logical", bit)
    return value
