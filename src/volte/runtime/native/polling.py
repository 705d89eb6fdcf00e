"""Lets Ctrl-C stop a long call. Generated code polls after every fraction of a millisecond of work.

No signal handler of our own is involved. Now and then the calling thread takes the GIL back and lets Python
run whatever handlers are due, so a short call pays nothing, and `signal.signal` means what it always does.
Other threads learn of an interruption as they learn of any failure in their call.
"""

from __future__ import annotations

import time

from volte.codegen.kernel import FAILED
from volte.runtime.dialect import NULL, Record, atomic_exchange, atomic_load, call_generated, stack_bytes
from volte.runtime.native.context import INTERRUPTED, Context
from volte.runtime.native.libc import clock_gettime

MONOTONIC_CLOCK = time.CLOCK_MONOTONIC
NANOSECONDS_BETWEEN_HANDLERS = 40_000_000
"""Taking the GIL from a busy Python thread takes 5 ms."""


class Time(Record):
    seconds: int
    nanoseconds: int


def volte_poll(context: Context) -> int:
    call = context.call
    context.work = 0
    if atomic_load(call.failure):
        return FAILED
    if context != call.context or not call.run_handlers or now() < call.handlers_due:
        return 0
    # The first poll only starts the clock.
    if call.handlers_due and call_generated(call.run_handlers, call, NULL, NULL):
        atomic_exchange(call.failure, INTERRUPTED)
        return FAILED
    call.handlers_due = now() + NANOSECONDS_BETWEEN_HANDLERS
    return 0


def now() -> int:
    reading = Time(stack_bytes(Time.BYTES))
    clock_gettime(MONOTONIC_CLOCK, reading)
    return reading.seconds * 1_000_000_000 + reading.nanoseconds
