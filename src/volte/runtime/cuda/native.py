"""The services of `codegen/cuda/services.py`, in the dialect of `volte.runtime.dialect`.

All work goes to the legacy default stream, in order. So a block may return to the pool while kernels that use it
are still queued: whatever takes it next is queued behind them. The caller holds the device's lock.
"""

from __future__ import annotations

from volte.codegen.cuda.services import CHECK_FAILED, FAILURE, SETTINGS, SITE, STATUS, STATUS_WORDS, VALUES
from volte.codegen.kernel import FAILED, MOST_REPORTED_VALUES
from volte.runtime.dialect import (
    NULL,
    WORD,
    CInt,
    External,
    Record,
    Words,
    inline,
    leading_zeros,
    stack_bytes,
)
from volte.runtime.native.context import Call, Context
from volte.runtime.native.libc import free

DRIVER_VERSION = 12000
"""The signatures below are those of this version. The driver gives each function as it was then."""
cuMemAlloc = External("cuMemAlloc", CInt)
cuMemFree = External("cuMemFree", CInt)
cuMemcpyHtoD = External("cuMemcpyHtoD", CInt)
cuMemcpyDtoH = External("cuMemcpyDtoH", CInt)
cuMemcpyDtoDAsync = External("cuMemcpyDtoDAsync", CInt)
cuMemsetD8Async = External("cuMemsetD8Async", CInt)
cuLaunchKernel = External("cuLaunchKernel", CInt)
cuStreamSynchronize = External("cuStreamSynchronize", CInt)

calloc = External("calloc", int)
volte_fail = External("volte_fail", int)
volte_poll = External("volte_poll", CInt)

STREAM = 1
"""`CU_STREAM_LEGACY`, which DLPack and the CUDA array interface also call 1."""
OUT_OF_MEMORY = 2
"""`CUDA_ERROR_OUT_OF_MEMORY`."""
OUT_OF_SCRATCH = -1

SMALLEST_BLOCK = 256
LARGEST_BLOCK = 1 << 47
SIZE_CLASSES = 8 * 48
BUCKETS = 256
LAUNCHES_BETWEEN_WAITS = 4096
"""A loop on the host may end only by a check on the device."""


class DeviceBlock(Record):
    """On the host, since the block's own memory is out of reach."""

    next: DeviceBlock
    start: int
    size_class: int
    requested: int


class DevicePool(Record):
    cached_bytes: int
    free_lists: Words = inline(SIZE_CLASSES * WORD)


class DeviceCall(Call):
    settings: Words = inline(SETTINGS * WORD)
    pool: DevicePool
    entries: Words
    uploads: Words
    """Target, source and bytes of each argument that is still on the host, until the guards have passed."""
    upload_count: int
    is_started: int
    may_have_failed: int
    launches: int
    error: int
    """The driver's, or `OUT_OF_SCRATCH`."""
    wanted_bytes: int
    owned: Words = inline(BUCKETS * WORD)
    """The call's blocks, hashed by address."""


def call_of(context: Context) -> DeviceCall:
    return DeviceCall(context.call.address)


def checked(call: DeviceCall, error: int) -> int:
    if not error:
        return 0
    call.error = error
    return FAILED


# Memory


def device_class_of(size: int) -> int:
    """Eight classes to each doubling, so that at most an eighth of scarce memory is padding."""
    last = max(size - 1, 0) // SMALLEST_BLOCK
    shift = max(60 - leading_zeros(last), 0)
    return 8 * shift + (last >> shift)


def device_capacity_of(size_class: int) -> int:
    shift = max((size_class >> 3) - 1, 0)
    return (size_class - 8 * shift + 1) * SMALLEST_BLOCK << shift


def bucket_of(start: int) -> int:
    return (start * 0x1E3779B97F4A7C15 >> 48) & (BUCKETS - 1)


def volte_device_trim(pool: DevicePool, most: int) -> int:
    """Gives cached blocks back to the driver, largest first, until no more than so many bytes are left."""
    if pool.cached_bytes <= most:
        return 0
    error = cuStreamSynchronize(STREAM)
    size_class = SIZE_CLASSES - 1
    while pool.cached_bytes > most and not error:
        block = DeviceBlock(pool.free_lists[size_class])
        if block:
            pool.free_lists[size_class] = block.next.address
            pool.cached_bytes -= device_capacity_of(size_class)
            error = cuMemFree(block.start)
            free(block)
        else:
            size_class -= 1
    return error


def new_device_block(call: DeviceCall, size_class: int) -> DeviceBlock:
    start = Words(stack_bytes(WORD))
    error = cuMemAlloc(start, device_capacity_of(size_class))
    if error == OUT_OF_MEMORY and not volte_device_trim(call.pool, 0):
        error = cuMemAlloc(start, device_capacity_of(size_class))
    if checked(call, error):
        return DeviceBlock(NULL)
    block = DeviceBlock(calloc(1, DeviceBlock.BYTES))
    if not block:
        cuMemFree(start[0])
        call.error = OUT_OF_MEMORY
        return block
    block.start = start[0]
    block.size_class = size_class
    return block


def volte_device_allocate(context: Context, size: int) -> int:
    call = call_of(context)
    call.wanted_bytes = size
    if size < 0 or size > LARGEST_BLOCK:
        call.error = OUT_OF_MEMORY
        return 0
    size_class = device_class_of(size)
    block = DeviceBlock(call.pool.free_lists[size_class])
    if block:
        call.pool.free_lists[size_class] = block.next.address
        call.pool.cached_bytes -= device_capacity_of(size_class)
    else:
        block = new_device_block(call, size_class)
        if not block:
            return 0
    block.requested = size
    block.next = DeviceBlock(call.owned[bucket_of(block.start)])
    call.owned[bucket_of(block.start)] = block.address
    call.allocations += 1
    call.held_bytes += size
    call.peak_bytes = max(call.peak_bytes, call.held_bytes)
    return block.start


def volte_device_disown(context: Context, start: int) -> DeviceBlock:
    """The block that starts there, which is now the caller's."""
    call = call_of(context)
    link = Words(call.owned.address + bucket_of(start) * WORD)
    while DeviceBlock(link[0]).start != start:
        link = Words(link[0])
    block = DeviceBlock(link[0])
    link[0] = block.next.address
    call.held_bytes -= block.requested
    return block


def volte_device_give_back(pool: DevicePool, block: DeviceBlock) -> None:
    block.next = DeviceBlock(pool.free_lists[block.size_class])
    pool.free_lists[block.size_class] = block.address
    pool.cached_bytes += device_capacity_of(block.size_class)


def volte_device_release(context: Context, start: int) -> None:
    volte_device_give_back(call_of(context).pool, volte_device_disown(context, start))


def volte_device_end(context: Context) -> None:
    """Releases whatever the call still owns."""
    owned = call_of(context).owned
    for bucket in range(BUCKETS):
        while owned[bucket]:
            volte_device_release(context, DeviceBlock(owned[bucket]).start)


# Work


def volte_device_settings(context: Context) -> Words:
    return call_of(context).settings


def start_work(call: DeviceCall) -> int:
    if call.is_started:
        return 0
    call.is_started = 1
    for number in range(call.upload_count):
        upload = Words(call.uploads.address + number * 3 * WORD)
        if checked(call, cuMemcpyHtoD(upload[0], upload[1], upload[2])):
            return FAILED
    return checked(call, cuMemsetD8Async(call.settings[STATUS], 0, STATUS_WORDS * WORD, STREAM))


def volte_device_copy(context: Context, target: int, source: int, size: int) -> int:
    call = call_of(context)
    return start_work(call) or (size and checked(call, cuMemcpyDtoDAsync(target, source, size, STREAM)))


def volte_device_clear(context: Context, target: int, size: int) -> int:
    call = call_of(context)
    return start_work(call) or (size and checked(call, cuMemsetD8Async(target, 0, size, STREAM)))


def volte_device_upload(context: Context, target: int, source: int, size: int) -> int:
    return checked(call_of(context), cuMemcpyHtoD(target, source, size))


def volte_device_download(context: Context, target: int, source: int, size: int) -> int:
    """Only if the checks before it have passed is the source sure to exist."""
    call = call_of(context)
    if start_work(call) or (call.may_have_failed and volte_device_wait(context)):
        return FAILED
    return size and checked(call, cuMemcpyDtoH(target, source, size))


def volte_device_wait(context: Context) -> int:
    call = call_of(context)
    if not call.may_have_failed:
        return checked(call, cuStreamSynchronize(STREAM))
    call.may_have_failed = 0
    status = Words(stack_bytes(STATUS_WORDS * WORD))
    if checked(call, cuMemcpyDtoH(status, call.settings[STATUS], STATUS_WORDS * WORD)):
        return FAILED
    if status[FAILURE] == CHECK_FAILED:
        volte_fail(context, status[SITE], status.address + VALUES * WORD, MOST_REPORTED_VALUES)
    elif status[FAILURE]:
        call.error = OUT_OF_SCRATCH
    return status[FAILURE] != 0


def volte_device_launch(
    context: Context,
    entry: int,
    blocks: int,
    threads: int,
    shared: int,
    slots: int,
    count: int,
    can_fail: int,
) -> int:
    call = call_of(context)
    if not blocks:
        return 0
    parameters = Words(stack_bytes(count * WORD))
    for number in range(count):
        parameters[number] = slots + number * WORD
    if start_work(call) or volte_poll(context):
        return FAILED
    function = call.entries[entry]
    if checked(call, cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, STREAM, parameters, NULL)):
        return FAILED
    call.may_have_failed |= can_fail
    call.launches += 1
    return call.may_have_failed and not call.launches % LAUNCHES_BETWEEN_WAITS and volte_device_wait(context)


def volte_device_finish(context: Context) -> int:
    """After the host's code. A call that launched nothing may still have to give its arguments back."""
    return start_work(call_of(context)) or volte_device_wait(context)
