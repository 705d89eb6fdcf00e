"""The thread pool, and the choice of how many threads it has."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_runtime_support import Compiled, kernel, loop, run_script

from volte.codegen.kernel import FailureSite
from volte.errors import Failure
from volte.runtime import set_threads, thread_count
from volte.runtime.core import core
from volte.runtime.threads import usable_processors
from volte.signature import NumberLeaf


def task(name, body):
    return f"define internal i32 @{name}(ptr %context, ptr %shared, i64 %chunk) {{\n{body}\n}}\n"


COUNT_TASK = task(
    "count",
    """
    %counts = load ptr, ptr %shared
    %place = getelementptr i64, ptr %counts, i64 %chunk
    atomicrmw add ptr %place, i64 1 monotonic
    ret i32 0
    """,
)
# (counts, steps) -> threads: at each step, every chunk adds one to its count
COUNT = kernel(
    loop("step", "%p2", "call i32 @volte_parallel(ptr %context, ptr @count, ptr %parameters, i64 %p1)")
    + "%threads = call i64 @volte_threads(ptr %context)\nstore i64 %threads, ptr %o0\nret i32 0",
    COUNT_TASK,
)
# (arrivals): no chunk ends until all have started, so each needs a thread of its own
MEET = kernel(
    """
    %threads = call i64 @volte_threads(ptr %context)
    %status = call i32 @volte_parallel(ptr %context, ptr @meet, ptr %parameters, i64 %threads)
    ret i32 %status
    """,
    "declare i32 @sched_yield()\n"
    + task(
        "meet",
        """
        %arrivals = load ptr, ptr %shared
        %threads = call i64 @volte_threads(ptr %context)
        %block = call ptr @volte_allocate(ptr %context, i64 1000)
        atomicrmw add ptr %arrivals, i64 1 seq_cst
        br label %wait
        wait:
        call i32 @sched_yield()
        %arrived = load atomic i64, ptr %arrivals seq_cst, align 8
        %all = icmp eq i64 %arrived, %threads
        br i1 %all, label %done, label %wait
        done:
        call void @volte_release(ptr %context, ptr %block)
        ret i32 0
        """,
    ),
)


def meet():
    return Compiled(MEET, written=[0])._measure((np.zeros(1, np.int64),), {})


@pytest.fixture(autouse=True)
def restore_threads():
    before = thread_count()
    yield
    set_threads(before)


@pytest.fixture(scope="module")
def count():
    return Compiled(COUNT, [NumberLeaf(int)], written=[0])


@pytest.mark.parametrize("threads", [5, 1, 2, 3])
def test_every_chunk_runs_once(count, threads):
    set_threads(threads)
    for chunks in (0, 1, 2, 3, 7, 16, 1000):
        counts = np.zeros(chunks, np.int64)
        assert count(counts, 300) == threads
        assert (counts == 300).all()


@pytest.mark.parametrize("threads", [4, 2, 1])
def test_all_threads_take_part_and_are_counted(threads):
    set_threads(threads)
    run = meet()
    assert (run.threads, run.allocations, run.peak_bytes) == (threads, threads, 1000 * threads)


def test_concurrent_callers_while_the_number_of_threads_changes(count):
    def caller(seed):
        counts = np.zeros(3 + seed, np.int64)
        for repeat in range(100):
            set_threads(2 + (seed + repeat) % 4)
            count(counts, 20)
        return (counts == 2000).all()

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(caller, range(4)))


def test_nested_loops():
    call = "%status = call i32 @volte_parallel(ptr %context, ptr @{}, ptr %{}, i64 8)\nret i32 %status"
    nested = kernel(
        call.format("outer", "parameters"), COUNT_TASK + task("outer", call.format("count", "shared"))
    )
    set_threads(3)
    counts = np.zeros(8, np.int64)
    Compiled(nested, written=[0])(counts)
    assert (counts == 8).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failure_skips_the_remaining_chunks(threads):
    fail = """
        call i32 @count(ptr %context, ptr %shared, i64 %chunk)
        %values = alloca i64
        store i64 %chunk, ptr %values
        call void @volte_fail(ptr %context, i64 0, ptr %values, i64 1)
        ret i32 1
    """
    failing = kernel(
        "%status = call i32 @volte_parallel(ptr %context, ptr @fail, ptr %parameters, i64 %p1)\nret i32 %status",
        COUNT_TASK + task("fail", fail),
        (FailureSite(Failure(ValueError, "{}"), (np.dtype("i8"),), None),),
    )
    set_threads(threads)
    counts = np.zeros(1000, np.int64)
    with pytest.raises(ValueError) as caught:
        Compiled(failing, written=[0])(counts)
    assert counts[int(str(caught.value))] == 1 and counts.sum() <= threads
    assert meet().threads == threads


def test_memory_does_not_pile_up_when_the_caller_releases_what_workers_allocate():
    produce = """
        %block = call ptr @volte_allocate(ptr %context, i64 500000)
        %place = getelementptr ptr, ptr %shared, i64 %chunk
        store ptr %block, ptr %place
        ret i32 0
    """
    consume = """
        %place = getelementptr ptr, ptr %blocks, i64 %i
        %block = load ptr, ptr %place
        call void @volte_release(ptr %context, ptr %block)
    """
    step = "call i32 @volte_parallel(ptr %context, ptr @produce, ptr %blocks, i64 8)" + loop("i", 8, consume)
    code = kernel(
        "%blocks = alloca [8 x ptr]" + loop("step", 5000, step) + "ret i32 0", task("produce", produce)
    )
    set_threads(2)
    created = core().heap.created
    Compiled(code)()
    assert core().heap.created - created < 30


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads thread states from /proc")
def test_workers_sleep_wake_and_start_again_after_a_fork():
    script = """
import os, time, test_runtime_pool as tests
from pathlib import Path
before = set(os.listdir("/proc/self/task"))
assert tests.meet().threads == 3
workers = set(os.listdir("/proc/self/task")) - before
assert len(workers) == 2
while any("S (sleeping)" not in Path(f"/proc/self/task/{w}/status").read_text() for w in workers):
    time.sleep(0.001)
assert tests.meet().threads == 3
if not os.fork():
    os._exit(tests.meet().threads)
print(os.waitstatus_to_exitcode(os.wait()[1]), tests.meet().threads)
"""
    assert run_script(script, VOLTE_THREADS="3") == "3 3"


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-1, ValueError), (10**9, ValueError), (2.0, TypeError), (True, TypeError)],
)
def test_a_bad_number_of_threads_is_refused(n, error):
    with pytest.raises(error, match="number of threads"):
        set_threads(n)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ({"cpu/c/cpu.cfs_quota_us": "50000", "cpu/c/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_control_group_limits_are_respected(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": "2:memory:/m\n1:cpu,cpuacct:/c\n0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_processors(tmp_path) == expected
