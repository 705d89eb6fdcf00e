"""The allocator that kernels call. The call owns every block, so an error needs no unwinding.

A released block usually stays in its call's list, as a spare of the thread that released it: a
temporary in a hot loop then costs no lock, and comes back warm in that thread's cache. Spares are
bounded, so that memory cannot pile up when one thread allocates what another releases.
"""

from __future__ import annotations

from volte.runtime.dialect import NULL, atomic_add, atomic_max
from volte.runtime.native.context import SPARE_CLASSES, Call, Context, fail_to_allocate
from volte.runtime.native.heap import Block, block_of, class_of, give_block, take_block
from volte.runtime.native.libc import acquire, memcpy, unlock

MOST_SPARE_BYTES = 4 << 20


def volte_allocate(context: Context, size: int) -> int:
    call = context.call
    size_class = class_of(size)
    if size_class < SPARE_CLASSES and context.spares[size_class]:
        block = Block(context.spares[size_class])
        context.spares[size_class] = block.next_free.address
        context.spare_bytes -= block.capacity
    else:
        block = adopt_block(call, size_class)
        if not block:
            fail_to_allocate(call, size)
            return 0
    block.requested = size
    if call.measuring:
        atomic_add(call.allocations, 1)
        count_held(call, size)
    return block.data.address


def volte_release(context: Context, data: int) -> None:
    if not data:
        return
    call = context.call
    block = block_of(data)
    if call.measuring:
        count_held(call, -block.requested)
    if block.size_class < SPARE_CLASSES and context.spare_bytes < MOST_SPARE_BYTES:
        block.next_free = Block(context.spares[block.size_class])
        context.spares[block.size_class] = block.address
        context.spare_bytes += block.capacity
    else:
        disown_block(call, block)
        give_block(block)


def volte_resize(context: Context, data: int, size: int) -> int:
    if not data:
        return volte_allocate(context, size)
    block = block_of(data)
    if class_of(size) == block.size_class:
        if context.call.measuring:
            count_held(context.call, size - block.requested)
        block.requested = size
        return data
    moved = volte_allocate(context, size)
    if moved:
        memcpy(moved, data, min(size, block.requested))
        volte_release(context, data)
    return moved


def count_held(call: Call, change: int) -> None:
    atomic_max(call.peak_bytes, atomic_add(call.held_bytes, change) + change)


def adopt_block(call: Call, size_class: int) -> Block:
    """A block from the heap that now belongs to the call, or null."""
    block = take_block(size_class)
    if block:
        acquire(call.lock)
        block.previous = NULL
        block.next = call.blocks
        if block.next:
            block.next.previous = block
        call.blocks = block
        unlock(call.lock)
    return block


def disown_block(call: Call, block: Block) -> None:
    acquire(call.lock)
    if block.previous:
        block.previous.next = block.next
    else:
        call.blocks = block.next
    if block.next:
        block.next.previous = block.previous
    unlock(call.lock)


def volte_end_call(call: Call) -> None:
    """Frees whatever the call still owns."""
    while call.blocks:
        block = call.blocks
        call.blocks = block.next
        give_block(block)
