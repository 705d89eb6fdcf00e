"""Whole compiled functions under hard use: errors, threads, other processes and very many calls."""

import concurrent.futures
import inspect
import sys

import numpy as np
import pytest
from test_runtime_support import run_script

import volte as vt
from volte.runtime.core import core


def smooth(x, n):
    total = np.cumsum(x)
    return np.sum(np.sin(total)) + np.cumsum(np.ones(n))[len(x) - 1]


@pytest.mark.parametrize(
    ("n", "error"), [(2**45, MemoryError), (2**62, (MemoryError, ValueError)), (5, IndexError)]
)
def test_an_error_leaks_nothing_and_the_next_call_works(n, error):
    function, x, created = vt.jit(smooth), np.ones(100_000), []
    for _ in range(4):
        with pytest.raises(error):
            function(x, n)
        created.append(core().heap.created)
    # A failed attempt to make a block is counted too.
    assert created[-1] - created[-2] <= (2 if n == 2**45 else 0)
    assert function(x, len(x)) == pytest.approx(smooth(x, len(x)))


def test_many_threads_compile_load_and_call_at_once():
    def work(number):
        x = np.full(50_000 + number, 0.5, "df"[number % 2])
        return vt.jit(lambda x: np.sum(x * 2))(x), vt.grad(lambda x: np.sum(x * x))(x).sum()

    limit, before = sys.getrecursionlimit(), vt.stats()
    with concurrent.futures.ThreadPoolExecutor(6) as executor:
        assert list(executor.map(work, range(12))) == [(50_000 + number,) * 2 for number in range(12)]
    assert vt.stats().compiles - before.compiles == 4 and sys.getrecursionlimit() == limit


def test_forked_and_spawned_workers_run_after_the_parent_used_the_pool():
    script = """
import multiprocessing, numpy as np, volte as vt
function, x = vt.jit(np.sum), np.ones(1_000_000)
function(x)
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        print(*pool.map(function, [x, x.astype(int)]))
"""
    assert run_script(script, VOLTE_THREADS="2").split() == ["1000000.0", "1000000"] * 2


def scaled(x, scale):
    return x * scale, x.sum()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_calls_do_not_grow_the_process():
    script = """
import numpy as np, volte as vt
def pages(function, x, calls):
    for _ in range(calls):
        function(x, 2.0)
    return int(open("/proc/self/statm").read().split()[1])
from test_survival import scaled
function, x = vt.jit(scaled), np.ones(8)
before = pages(function, x, 1000)
print(pages(function, x, 1_000_000) - before)
"""
    assert int(run_script(script).strip()) < 100


def churn(x, steps):
    for step in range(steps):
        x[step % len(x)] += 1.0


def test_python_runs_in_other_threads_during_a_long_call():
    function, x, steps = vt.jit(churn), np.zeros(8), 2**22
    function(x, 0)
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        # Only a call that has let go of the GIL can be seen halfway. A busy machine may need a longer one.
        while True:
            x[:], steps = 0, 2 * steps
            future = executor.submit(function, x, steps)
            while not future.done():
                if 0 < x[0] < steps // len(x):
                    return
            assert steps < 2**31


@pytest.mark.parametrize(
    "decorate", [vt.jit, vt.jit(exact=True), vt.noinline, vt.grad, vt.vmap, vt.custom_jvp]
)
def test_a_decorated_function_keeps_its_signature_and_docstring(decorate):
    def energy(x: float, /, mass=2.0, *, steps: int = 1) -> float:
        """In joules."""

    decorated = decorate(energy)
    assert inspect.signature(decorated) == inspect.signature(energy)
    assert (decorated.__name__, inspect.getdoc(decorated), decorated.__module__) == (
        "energy",
        "In joules.",
        __name__,
    )
