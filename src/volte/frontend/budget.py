"""The limits that turn a compile which would take hours, or all memory, into a refusal.

They count, and never look at the clock, so a program compiles on every machine or on none.
"""

from __future__ import annotations

from volte.errors import CompileError
from volte.ir.values import now

DEEPEST_CALL = 120
MOST_COPIES = 65_536
MOST_ITEMS = 65_536
MOST_VALUES = 2_000_000
"""Variables of the IR and of Python made for one compile, by all of its transforms and attempts."""


def require_shallow_calls(depth: int) -> None:
    if depth > DEEPEST_CALL:
        raise CompileError(f"calls are nested more than {DEEPEST_CALL} deep", "use a loop")


def require_few_copies(count: int) -> None:
    if count > MOST_COPIES:
        raise CompileError(
            f"these loops would be written out {count:,} times, and the limit is {MOST_COPIES:,}",
            "loop over an array, or over items that all have one type",
        )


def require_few_items(count: int) -> None:
    if count > MOST_ITEMS:
        raise CompileError(
            f"this sequence would have {count:,} separate items, and the limit is {MOST_ITEMS:,}",
            "use an array",
        )


def require_little_work(start: int) -> None:
    """`start` is when the evaluation began."""
    if now() - start > MOST_VALUES:
        raise CompileError(
            f"with its calls, loops and derivatives written out, this program has more than {MOST_VALUES:,} values",
            "mark large helpers with `vt.noinline`, loop over arrays, or compile the parts separately",
        )
