"""Large modules are compiled in parts, on several threads."""

import threading

import numpy as np
import pytest
from llvmlite.binding import ffi

import volte as vt
from volte.runtime import partition as partitioning
from volte.runtime import toolchain
from volte.runtime.partition import partition
from volte.runtime.side_by_side import LONG_CALLS, side_by_side


@vt.noinline
def halvings(n):
    return 0 if n < 2 else 1 + halvings(n // 2)


def stages(x):
    y = np.exp(x - x.max())
    return np.cumsum(y / y.sum())[halvings(len(x))], np.tanh(y).sum()


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(partitioning, "FEWEST_LINES", 1)


def module_text():
    return vt.jit(stages)._program((np.ones(9),), {}).kernel.llvm


def test_each_function_is_defined_in_one_part(small_parts):
    text = module_text()
    parts = partition(text, 3)
    names = [line.split("@")[1].split("(")[0] for line in text.splitlines() if line.startswith("define")]
    apart = [name for name in names if name.startswith(("kernel.", "call."))]
    assert len(parts) == 3 < len(apart)
    for name in apart:
        headings = [
            line.split()[0]
            for part in parts
            for line in part.splitlines()
            if line.startswith(("define", "declare")) and f"@{name}(" in line
        ]
        assert sorted(headings) == ["declare", "declare", "define"]


def test_one_thread_and_modules_with_variables_are_not_split(small_parts):
    text = module_text()
    assert partition(text, 1) == [text]
    text += "\n@count = internal global i64 0\n"
    assert partition(text, 4) == [text]


def test_the_parts_give_the_same_bits_as_the_whole(small_parts, monkeypatch):
    monkeypatch.setenv("VOLTE_CACHE", "off")
    x, results = np.linspace(0, 3, 1001), []
    for threads in (1, 8):
        monkeypatch.setattr(toolchain, "partition", lambda text, _: partition(text, threads))
        results.append(vt.jit(stages)(x))
    assert results[0] == results[1] == pytest.approx(stages(x))


def test_jobs_skip_the_lock_and_others_keep_it():
    toolchain.quick_object("")
    meeting = threading.Barrier(2, timeout=60)

    def job():
        with getattr(ffi.lib, LONG_CALLS[0])._lock:
            return meeting.wait()

    assert sorted(side_by_side([job, job])) == [0, 1]
    taken = []
    other = threading.Thread(target=lambda: taken.append(ffi.lib._lock._lock.acquire(blocking=False)))
    with getattr(ffi.lib, LONG_CALLS[0])._lock:
        other.start()
        other.join()
    assert taken == [False]


def test_a_failing_job_is_raised_once_the_others_are_done():
    done = []
    with pytest.raises(ZeroDivisionError):
        side_by_side([lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)])
    assert sorted(done) == [1, 2]


def test_jobs_are_done_where_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert side_by_side([lambda: 1, lambda: 2, lambda: 3]) == [1, 2, 3]
