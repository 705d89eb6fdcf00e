"""Lets Ctrl-C stop a long loop, at no cost to its iterations.

A loop runs in strips. After each it adds what it did to a count in its thread's context, and calls
`volte_poll` if that has grown large. So a long loop polls between its strips, and short inner loops add up.

    while counter < stop:                   while True:
        ...                                     first = counter
                                                while counter < min(stop, first + strip): ...
                                                work += (counter - first + 1) * weight
                                                if work > WORK_PER_POLL: poll()
                                                if counter >= stop: break
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from volte.analysis.cost import USUAL_COUNT, own_cost
from volte.codegen.kernel import WORK_SLOT
from volte.codegen.text import CONTEXT, Code, Value, Variable, literal, word
from volte.ir import nodes

WORK_PER_POLL = 1 << 19
"""In additions: 30 microseconds at best, and 20 milliseconds if nearly every other op misses the cache."""
INNERMOST_STRIP = 32 * USUAL_COUNT
"""An innermost loop is often short, so it does not count its last strip: the loop around it guesses that."""


def spend(code: Code, work: Value) -> None:
    if not code.module.polls:
        return
    place, tag = code.offset(CONTEXT, "i64", word(WORK_SLOT)), code.module.alias_tag("work")
    total = code.binary("add", code.assign("i64", 1, f"load i64, {place}{tag}"), work)
    code.line(f"store {total}, {place}{tag}")
    with code.when(code.binary("icmp ugt", total, WORK_PER_POLL), rarely=True):
        code.pass_on_failure(code.call("volte_poll", literal(0, "i32"), CONTEXT))


def weight(region: nodes.Region) -> int:
    """The work of running a region once, without that of the loops which count their own."""
    total = 1
    for op in region.ops:
        if isinstance(op, nodes.Loop):
            each = weight(op.body)
            uncounted = each * USUAL_COUNT if _is_innermost(op) else 1
            total += each * max(op.count.interval[1], 0) if _is_short(op, each) else uncounted
        else:
            total += own_cost(op) + max(map(weight, op.regions), default=0)
    return total


def _is_short(op: nodes.Loop, each: int) -> bool:
    return op.count.interval[1] * each <= WORK_PER_POLL


def _is_innermost(op: nodes.Loop) -> bool:
    """Of the loops that count their work."""
    return all(
        _is_short(inner, weight(inner.body)) for inner in op.body.walk() if isinstance(inner, nodes.Loop)
    )


@contextmanager
def counting(
    code: Code, op: nodes.Loop, counter: Variable, stop: Value, step: int = 1
) -> Iterator[tuple[Value, str]]:
    """As `Code.counting`, for the iterations of this loop."""
    each = weight(op.body)
    if _is_short(op, each) or not code.module.polls:
        with code.counting(counter, stop, step) as both:
            yield both
        return
    is_innermost = _is_innermost(op)
    strip = max(min(WORK_PER_POLL // each, INNERMOST_STRIP if is_innermost else WORK_PER_POLL), 1)
    with code.forever() as after:
        first = counter.get()
        limit = code.intrinsic("smin", stop, code.binary("add nsw", first, strip * step))
        with code.counting(counter, limit, step) as (index, after_strip):
            yield index, after if is_innermost else after_strip
        reached = counter.get()
        if is_innermost:
            code.leave_unless(code.binary("icmp slt", reached, stop), after)
            spend(code, word(strip * each))
            return
        done = code.binary("lshr", code.binary("sub", reached, first), step.bit_length() - 1)
        spend(code, code.binary("mul", code.binary("add", done, 1), each))
        # A strip that ended before its limit was left early, and so was the loop.
        is_whole = code.binary("icmp sge", reached, limit)
        code.leave_unless(code.binary("and", is_whole, code.binary("icmp slt", reached, stop)), after)
