"""What exported functions do in place of the Python entry. `volte.standalone.adapter` makes the calls."""

from __future__ import annotations

from volte.runtime.dialect import NULL, CInt, External, Record, Words, atomic_exchange, static
from volte.runtime.native.allocator import disown_block
from volte.runtime.native.context import Call
from volte.runtime.native.heap import block_of, give_block, shrink_cache
from volte.runtime.native.libc import memset
from volte.runtime.native.pool import MOST_THREADS, volte_begin_call, volte_recover_after_fork

pthread_atfork = External("pthread_atfork", CInt)

LARGEST_ARRAY = 1 << 53
"""In bytes, and in elements along any axes. Kernels take sizes to be no greater."""


class Settings(Record):
    """The start of the header's `volte_context`."""

    threads: int


class Span(Record):
    low: int
    high: int
    name: int


class Once(Record):
    is_done: int


FORK_HANDLER = static("volte_fork_handler", Once)


def volte_standalone_begin(call: Call, settings: Settings) -> int:
    """Gives the context for the kernel."""
    if not FORK_HANDLER.is_done and not atomic_exchange(FORK_HANDLER.is_done, 1):
        pthread_atfork(NULL, NULL, volte_recover_after_fork)
    memset(call, 0, Call.BYTES)
    volte_begin_call(call)
    if settings:
        call.threads = min(max(settings.threads, 1), MOST_THREADS)
    return call.context.address


def volte_standalone_measure(
    span: Span, name: int, slots: Words, rank: int, item_size: int, alignment: int
) -> bool:
    """Fills in the span of the array whose pointer and sizes are in these slots. Whether it can exist."""
    size = item_size
    is_empty = False
    for axis in range(rank):
        extent = slots[1 + axis]
        if extent < 0 or extent > LARGEST_ARRAY // size:
            return False
        is_empty = is_empty or extent == 0
        size *= max(extent, 1)
    span.name = name
    span.low = slots[0]
    span.high = slots[0] if is_empty else slots[0] + size
    return is_empty or (slots[0] != NULL and slots[0] & (alignment - 1) == 0)


def volte_standalone_overlapping(span: Span, spans: int, count: int) -> int:
    """The name of another span that shares a byte with this one, or null."""
    for number in range(count):
        other = Span(spans + number * Span.BYTES)
        if other != span and max(span.low, other.low) < min(span.high, other.high):
            return other.name
    return 0


def volte_standalone_keep(call: Call, data: int) -> None:
    """Lets an output outlive the call."""
    if data:
        disown_block(call, block_of(data))


def volte_standalone_free(data: int) -> None:
    if data:
        give_block(block_of(data))


def volte_standalone_trim() -> None:
    shrink_cache(0)
