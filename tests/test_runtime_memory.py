"""The allocator, and the arrays that it hands to NumPy."""

import gc
import pickle
import resource

import numpy as np
import pytest
from test_runtime_support import ADD, VECTOR, Compiled, kernel, loop

from volte.runtime.core import core
from volte.runtime.native.heap import MOST_CACHED_BYTES
from volte.signature import ArrayLeaf, NumberLeaf

BYTES = ArrayLeaf(np.dtype("u1"), 1)

# bytes -> an array of so many, never touched
ALLOCATE = kernel("""
    %held = call ptr @volte_allocate(ptr %context, i64 100)
    %block = call ptr @volte_allocate(ptr %context, i64 %p0)
    store ptr %block, ptr %o0
    store i64 %p0, ptr %o1
    %failed = icmp eq ptr %block, null
    %status = zext i1 %failed to i32
    ret i32 %status
""")
# (count, bytes): allocates and releases one temporary again and again
CHURN = kernel(
    loop(
        "i",
        "%p0",
        """
        %block = call ptr @volte_allocate(ptr %context, i64 %p1)
        call void @volte_release(ptr %context, ptr %block)
        """,
    )
    + "call void @volte_release(ptr %context, ptr null)\nret i32 0"
)
# (count, bytes) -> the sum of the numbers below count, each kept in a block of its own on a growing stack
TAPE = kernel(
    "%stack = alloca ptr\nstore ptr null, ptr %stack\nstore i64 0, ptr %o0\n"
    + loop(
        "i",
        "%p0",
        """
        %old = load ptr, ptr %stack
        %size = mul i64 %i.next, 8
        %new = call ptr @volte_resize(ptr %context, ptr %old, i64 %size)
        store ptr %new, ptr %stack
        %block = call ptr @volte_allocate(ptr %context, i64 %p1)
        call void @llvm.memset.p0.i64(ptr %block, i8 255, i64 %p1, i1 false)
        store i64 %i, ptr %block
        %top = getelementptr ptr, ptr %new, i64 %i
        store ptr %block, ptr %top
        """,
    )
    + loop(
        "j",
        "%p0",
        """
        %whole = load ptr, ptr %stack
        %place = getelementptr ptr, ptr %whole, i64 %j
        %saved = load ptr, ptr %place
        %number = load i64, ptr %saved
        call void @volte_release(ptr %context, ptr %saved)
        %before = load i64, ptr %o0
        %after = add i64 %before, %number
        store i64 %after, ptr %o0
        """,
    )
    + "ret i32 0"
)


@pytest.fixture(scope="module")
def allocate():
    return Compiled(ALLOCATE, [BYTES])


@pytest.fixture(scope="module")
def tape():
    return Compiled(TAPE, [NumberLeaf(int)])


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def test_blocks_are_aligned_and_do_not_meet(allocate):
    sizes = [0, 1] + [
        (1 << power) * quarter // 4 + extra
        for power in range(6, 23, 2)
        for quarter in (4, 5, 7)
        for extra in (0, 1)
    ]
    arrays = [allocate(size) for size in sizes]
    for index, array in enumerate(arrays):
        array[:] = index
    assert all(array.ctypes.data % 64 == 0 and (array == index).all() for index, array in enumerate(arrays))


@pytest.mark.parametrize("size", [1 << 16, 1 << 22])
def test_equal_arrays_start_at_different_offsets(allocate, size):
    arrays = [allocate(size + 12345) for _ in range(8)]
    assert len({array.ctypes.data % 4096 for array in arrays}) >= 6


@pytest.mark.parametrize("size", [-1, -(2**63), 2**63 - 1, 2**47, 2**47 + 1])
def test_an_impossible_size_is_a_memory_error(allocate, size):
    with pytest.raises(MemoryError, match=f"{size % 2**64:,} bytes"):
        allocate(size)
    assert allocate(3).shape == (3,)


def test_results_are_ordinary_arrays():
    add = Compiled(ADD, [VECTOR])
    x = np.arange(100.0)
    result, other = add(x, x), add(x, -x)
    del add
    gc.collect()
    assert type(result) is np.ndarray and result.base is None and result.flags.owndata and result.flags.carray
    result.flags.writeable = False
    result.flags.writeable = True
    result.resize(10_000, refcheck=False)
    assert (result[:100] == 2 * x).all() and not result[100:].any() and not other.any()
    assert (pickle.loads(pickle.dumps(result)) == result).all()


def test_a_null_output_is_an_empty_array():
    empty = Compiled(kernel("store ptr null, ptr %o0\nstore i64 0, ptr %o1\nret i32 0"), [VECTOR])
    assert empty().shape == (0,)


def test_peak_and_allocations_are_counted(allocate):
    run = Compiled(CHURN)._measure((1000, 777), {})
    assert (run.peak_bytes, run.allocations, run.threads) == (777, 1000, 1)
    assert allocate._measure((5000,), {}).peak_bytes == 5100


@pytest.mark.parametrize(("count", "size"), [(200, 250_000), (100_000, 8)])
def test_a_repeated_call_takes_no_new_memory(tape, count, size):
    assert tape(count, size) == sum(range(count))
    created, faults = core().heap.created, page_faults()
    assert tape(count, size) == sum(range(count))
    assert core().heap.created == created and page_faults() - faults < 50


def test_dropped_results_and_leftovers_are_reused(allocate):
    allocate(3_000_000)
    created = core().heap.created
    for _ in range(10):
        allocate(3_000_000)
    assert core().heap.created == created


def test_the_cache_is_bounded_and_makes_room_for_new_sizes(allocate):
    arrays = [allocate(50 << 20) for _ in range(12)] + [allocate(MOST_CACHED_BYTES + 1)]
    del arrays
    assert core().heap.cached_bytes <= MOST_CACHED_BYTES
    allocate(200 << 20)
    created = core().heap.created
    allocate(200 << 20)
    assert core().heap.cached_bytes <= MOST_CACHED_BYTES and core().heap.created <= created + 1
