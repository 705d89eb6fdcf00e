"""Blocks of memory, and the process-wide cache that lets a repeated call run without page faults.

Sizes are rounded up to classes, four to each doubling. A block's header lies just before its data,
which is aligned to 64 bytes. At any time a block belongs to one of: a call (see `allocator`), a NumPy
array (see `results`), or the cache, which never holds more than `MOST_CACHED_BYTES`.
"""

from __future__ import annotations

from volte.runtime.dialect import (
    NULL,
    WORD,
    Record,
    Words,
    atomic_add,
    inline,
    leading_zeros,
    stack_bytes,
    static,
)
from volte.runtime.native.libc import MADV_HUGEPAGE, Lock, acquire, free, madvise, posix_memalign, unlock

LINE = 64
PAGE = 4096
HUGE_PAGE = 2 << 20
LARGEST_BLOCK = 1 << 47
SIZE_CLASSES = 160
"""Enough for `LARGEST_BLOCK`."""
MOST_CACHED_BYTES = 512 << 20

# Arrays that start at equal offsets in their pages compete for the same cache sets. Successive blocks
# therefore start this much further on, which is near the golden section of both periods: a page for
# the first-level cache, and a way of the second-level cache inside a huge page.
STAGGER_STEP = 615 * LINE
HUGE_STAGGER_PERIOD = 64 << 10
SMALLEST_STAGGERED = 32 << 10


class Block(Record):
    next_free: Block
    """In the cache, or among a thread's spares."""
    next: Block
    previous: Block
    """These two link all the blocks of a call."""
    size_class: int
    capacity: int
    requested: int
    origin: int
    """What the C library returned."""
    padding: int
    data: Words = inline(0)


class Heap(Record):
    lock: Lock = inline(Lock.BYTES)
    cached_bytes: int
    created: int
    eviction_class: int
    free_lists: Words = inline(SIZE_CLASSES * WORD)


HEAP = static("volte_heap", Heap)


def block_of(data: int) -> Block:
    return Block(data - Block.BYTES)


def class_of(size: int) -> int:
    """The class of a size, read as unsigned; `SIZE_CLASSES` if no machine has so much."""
    if size < 0 or size > LARGEST_BLOCK:
        return SIZE_CLASSES
    last_line = max(size - 1, 0) >> 6
    shift = max(61 - leading_zeros(last_line), 0)
    return 4 * shift + (last_line >> shift)


def capacity_of(size_class: int) -> int:
    shift = max((size_class >> 2) - 1, 0)
    return (size_class - 4 * shift + 1) * LINE << shift


def take_block(size_class: int) -> Block:
    """A block that the caller now owns, or null."""
    if size_class == SIZE_CLASSES:
        return Block(NULL)
    block = take_cached(size_class)
    if not block:
        block = create_block(size_class)
    if not block:
        shrink_cache(0)
        block = create_block(size_class)
    return block


def give_block(block: Block) -> None:
    footprint = block.capacity + Block.BYTES
    if footprint > MOST_CACHED_BYTES:
        free(block.origin)
        return
    acquire(HEAP.lock)
    while HEAP.cached_bytes + footprint > MOST_CACHED_BYTES:
        unlock(HEAP.lock)
        shrink_cache(MOST_CACHED_BYTES - footprint)
        acquire(HEAP.lock)
    block.next_free = Block(HEAP.free_lists[block.size_class])
    HEAP.free_lists[block.size_class] = block.address
    HEAP.cached_bytes += footprint
    unlock(HEAP.lock)


def take_cached(size_class: int) -> Block:
    acquire(HEAP.lock)
    block = Block(HEAP.free_lists[size_class])
    if block:
        HEAP.free_lists[size_class] = block.next_free.address
        HEAP.cached_bytes -= block.capacity + Block.BYTES
    unlock(HEAP.lock)
    return block


def shrink_cache(limit: int) -> None:
    """Empties the classes in turn, so that sizes which are no longer used cannot stay for ever."""
    while HEAP.cached_bytes > limit:
        size_class = HEAP.eviction_class
        block = take_cached(size_class)
        if block:
            free(block.origin)
        else:
            HEAP.eviction_class = (size_class + 1) % SIZE_CLASSES


def create_block(size_class: int) -> Block:
    capacity = capacity_of(size_class)
    alignment = LINE
    period = LINE
    if capacity >= HUGE_PAGE:
        alignment = HUGE_PAGE
        period = HUGE_STAGGER_PERIOD
    elif capacity >= SMALLEST_STAGGERED:
        alignment = PAGE
        period = PAGE
    stagger = (atomic_add(HEAP.created, 1) * STAGGER_STEP) & (period - 1)
    size = stagger + Block.BYTES + capacity
    origin = Words(stack_bytes(WORD))
    if posix_memalign(origin, alignment, size):
        return Block(NULL)
    if MADV_HUGEPAGE and alignment == HUGE_PAGE:
        madvise(origin[0], size & -HUGE_PAGE, MADV_HUGEPAGE)
    block = Block(origin[0] + stagger)
    block.origin = origin[0]
    block.size_class = size_class
    block.capacity = capacity
    return block


def recover_heap_after_fork() -> None:
    """A thread that did not survive may have been halfway through a change: then abandon the cache."""
    if HEAP.lock.held:
        for size_class in range(SIZE_CLASSES):
            HEAP.free_lists[size_class] = NULL
        HEAP.cached_bytes = 0
        unlock(HEAP.lock)
