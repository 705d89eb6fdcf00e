"""The state of one call of a kernel, and how a failure is recorded in it.

A `Call` is shared by all the threads that work for it. Each of them has a `Context` of its own, which
is what generated code passes around. Only the first failure of a call is kept.
"""

from __future__ import annotations

from volte.codegen.kernel import MOST_REPORTED_VALUES
from volte.runtime.dialect import WORD, Record, Words, compare_and_swap, inline
from volte.runtime.native.heap import Block
from volte.runtime.native.libc import Lock

SPARE_CLASSES = 52
"""A thread keeps released blocks of the classes below this: up to 1 MiB."""

VALUES_BYTES = MOST_REPORTED_VALUES * WORD

NO_FAILURE = 0
CHECK_FAILED = 1
OUT_OF_MEMORY = 2
INTERRUPTED = 3
"""A signal handler has raised, and its exception is the thread's current one."""


class Context(Record):
    call: Call
    stack_floor: int
    """Recursion stops at this address; zero until it is needed. Generated code reads it as `STACK_FLOOR_SLOT`."""
    work: int
    """Done since the last poll. Generated code counts it as `WORK_SLOT`."""
    spare_bytes: int
    spares: Words = inline(SPARE_CLASSES * WORD)
    padding: Words = inline(8 * WORD)
    """Up to whole cache lines, since the contexts of a team lie side by side."""


class Call(Record):
    """Starts as zeros."""

    threads: int
    team: int
    """The address of the workers' contexts, once there has been a parallel loop."""
    helpers: int
    """How many workers have run a chunk."""
    measuring: int
    """Whether to keep the next three counts, which threads would contend for."""
    held_bytes: int
    peak_bytes: int
    allocations: int
    run_handlers: int
    """Null, or a function of the call that runs Python's signal handlers and says whether one raised."""
    handlers_due: int
    """When it should next be called, in nanoseconds."""
    python_thread: int
    lock: Lock = inline(Lock.BYTES)
    blocks: Block
    failure: int
    site: int
    values: Words = inline(VALUES_BYTES)
    """Those of the failed check, or the size that could not be allocated."""
    context: Context = inline(Context.BYTES)
    """That of the calling thread."""


def volte_fail(context: Context, site: int, values: Words, count: int) -> None:
    call = context.call
    if compare_and_swap(call.failure, NO_FAILURE, CHECK_FAILED):
        call.site = site
        for index in range(min(count, MOST_REPORTED_VALUES)):
            call.values[index] = values[index]


def fail_to_allocate(call: Call, size: int) -> None:
    if compare_and_swap(call.failure, NO_FAILURE, OUT_OF_MEMORY):
        call.values[0] = size


def volte_threads(context: Context) -> int:
    return context.call.threads
