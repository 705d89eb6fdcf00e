"""The iterations of a grid's levels as one range of numbers, and the way from a number back to its indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from volte.analysis.cost import cost, size
from volte.codegen import control
from volte.codegen.cuda.threads import Thread, ThreadCode
from volte.codegen.cuda.together import Totals
from volte.codegen.emitter import Emitter
from volte.codegen.text import Code, Value, Variable, literal, word
from volte.ir import nodes
from volte.ir.nodes import Region
from volte.lowering.cuda.nodes import Grid

MOST_INTERLEAVED_COST = 80
MOST_INTERLEAVED_OPS = 60
SMALL = 2**31
"""Below this many points, they are numbered in 32 bits, and a division is a multiplication."""


class Points:
    """The iterations of a grid's levels, numbered in C order."""

    def __init__(self, host: Emitter, code: ThreadCode, grid: Grid) -> None:
        self._code, self.levels = code, grid.levels
        self.body = self.levels[-1].body
        by_position = control.Totals(code, grid).kinds
        self.totals, self.kinds = list(by_position), list(by_position.values())
        is_plain = all(
            isinstance(op, nodes.Apply | nodes.Read | nodes.Update | nodes.Check | nodes.Branch)
            for op in self.body.walk()
        )
        self.is_light = (
            is_plain and cost(self.body) <= MOST_INTERLEAVED_COST and size(self.body) <= MOST_INTERLEAVED_OPS
        )

        counts = [host.code.intrinsic("smax", host.index(level.count), word(0)) for level in self.levels]
        self.count = functools.reduce(functools.partial(host.code.binary, "mul"), counts)
        """On the host."""
        self._divisors = [
            [word(max(level.count.constant, 1))]
            if level.count.value is not None
            else _with_reciprocal(host.code, count)
            for level, count in zip(self.levels[1:], counts[1:], strict=True)
        ]
        self._is_small = host.code.binary("icmp ult", self.count, SMALL)

    def _indices(self, numbers: Sequence[Value]) -> list[list[Value]]:
        code = self._code
        if not self._divisors:
            return [[number] for number in numbers]
        found = [[Variable(code, word(0)) for _ in self.levels] for _ in numbers]
        for is_small in code.either(code.argument(self._is_small)):
            for number, indices in zip(numbers, found, strict=True):
                rest = code.convert("trunc", number, "i32") if is_small else number
                for index, given in zip(reversed(indices), reversed(self._divisors), strict=False):
                    rest, remainder = _divided(code, rest, *map(code.argument, given))
                    index.set(code.convert("zext", remainder, "i64") if is_small else remainder)
                indices[0].set(code.convert("zext", rest, "i64") if is_small else rest)
        return [[index.get() for index in indices] for indices in found]

    def enter(
        self, outer: Thread, numbers: Sequence[Value], totals: Sequence[Sequence[Value]]
    ) -> list[Thread]:
        """For each of these points, an emitter that stands at the start of the innermost body."""
        threads = [outer.child() for _ in numbers]
        for thread, indices, own in zip(threads, self._indices(numbers), totals, strict=True):
            running = dict(zip(self.totals, own, strict=True))
            carries = [
                running.get(k) or outer.operand(first) for k, first in enumerate(self.levels[0].initial)
            ]
            for level, index in zip(self.levels, indices, strict=True):
                thread.bind(level.body.parameters, [index, *carries])
                thread.run(Region((), level.body.ops[:-1] if level.body is not self.body else (), ()))
        return threads

    def run(self, outer: Thread, numbers: Sequence[Value], totals: Sequence[Totals]) -> None:
        threads = self.enter(outer, numbers, [own.get() for own in totals])
        for op in self.body.ops:
            for thread in threads:
                thread.unit.rules[type(op)](thread, op)
        for thread, own in zip(threads, totals, strict=True):
            own.set([thread.operand(self.levels[-1].following[k]) for k in self.totals])


def _with_reciprocal(host: Code, count: Value) -> list[Value]:
    """The divisor, and the factor and shift with which `_divided` divides a small number by it."""
    divisor = host.intrinsic("umax", count, word(1))
    small = host.intrinsic("umin", divisor, word(SMALL))
    shift = host.binary(
        "sub", word(64), host.intrinsic("ctlz", host.binary("sub", small, 1), flags=[literal(False, "i1")])
    )
    excess = host.binary("sub", host.binary("shl", word(1), shift), small)
    factor = host.binary("add", host.binary("udiv", host.binary("shl", excess, 32), small), 1)
    return [divisor, host.convert("trunc", factor, "i32"), host.convert("trunc", shift, "i32")]


def _divided(code: Code, number: Value, divisor: Value, *reciprocal: Value) -> tuple[Value, Value]:
    """The quotient and the remainder."""
    is_small = number.element == "i32"
    divisor = code.convert("trunc", divisor, "i32") if is_small else divisor
    if is_small and reciprocal:
        wide = code.binary("mul", *(code.convert("zext", value, "i64") for value in (number, reciprocal[0])))
        high = code.convert("trunc", code.binary("lshr", wide, 32), "i32")
        quotient = code.binary("lshr", code.binary("add", high, number), reciprocal[1])
    else:
        quotient = code.binary("udiv", number, divisor)
    return quotient, code.binary("sub", number, code.binary("mul", quotient, divisor))
