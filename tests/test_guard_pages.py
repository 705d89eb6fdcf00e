"""Generated code is right, and stays inside its arrays, at awkward sizes and on lesser processors."""

import platform
import signal

import guard_pages
import numpy as np
import pytest
from support import normal
from test_runtime_support import run_script

import volte as vt
from volte.runtime import host_target

SIZES = (7, 5, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 257)
"""Around the multiples of every vector width. Shorter axes would each be compiled apart."""


def lines(x, order):
    bytes_ = (x * 50).astype(np.int8)
    inside = np.sin(x[2:]) - np.exp(x[:-2])
    x[::2] += 1
    return inside, x[order].sum(), x[::-1].astype(np.float32), bytes_ // 3, np.argmax(x), x[x > 0]


def image(a):
    rows = np.pad(a, 1, mode="edge")
    rows = rows[:, 2:] + rows[:, 1:-1] + rows[:, :-2]
    return (rows[2:] - rows[:-2])[::2, ::2], a.max(axis=0)


def products(a):
    return a.T @ a, a @ a[0]


def escapes(x):
    counts, found = np.zeros(len(x), np.int32), []
    for i in range(len(x)):
        value = abs(x[i])
        while value < 4 and counts[i] < 9:
            value = 1.5 * value + 0.1
            counts[i] += 1
    for count in counts:
        if count > 3:
            found.append(count)
    return counts, len(found), sum(found), np.bincount(counts)


def relaxed(x, steps):
    for _ in range(steps):
        x = x * np.cos(x[::-1])
    return np.sum(x)


def slope_of_relaxed(x, steps):
    if not steps:
        return np.ones_like(x)
    later = slope_of_relaxed(x * np.cos(x[::-1]), steps - 1)
    return later * np.cos(x[::-1]) - (later * x)[::-1] * np.sin(x)


def check_all():
    guard_pages.fence_temporaries()
    cases = [
        (vt.jit(lines), lines, lambda n: (normal(n), np.arange(n) * 3 % n), 70_001),
        (vt.jit(image), image, lambda n: (normal(n + 4, n).astype(np.float32),), 515),
        (vt.jit(products), products, lambda n: (normal(n + 6, n),), 300),
        (vt.jit(escapes), escapes, lambda n: (normal(n),), 10_001),
        (vt.grad(relaxed), slope_of_relaxed, lambda n: (normal(n), 3), 70_001),
    ]
    for function, plain, make, size_for_threads in cases:
        for size in (*SIZES, size_for_threads):
            guard_pages.agrees_between_fences(function, plain, *make(size))
    print(host_target().vector_bytes)


@pytest.mark.parametrize(("processor", "vector_bytes"), [("", None), ("x86-64-v3", 32), ("x86-64", 16)])
def test_awkward_sizes_between_guard_pages(processor, vector_bytes):
    if processor and (platform.machine() != "x86_64" or vector_bytes > host_target().vector_bytes):
        pytest.skip("this machine cannot run that code")
    script = "import test_guard_pages; test_guard_pages.check_all()"
    printed = run_script(script, VOLTE_CPU=processor, VOLTE_THREADS="3", PYTHONFAULTHANDLER="1")
    assert int(printed) == (vector_bytes or host_target().vector_bytes)


def one_too_far(x, extra):
    return np.cumsum(x)[len(x) - 1 + extra]


def test_the_fences_catch_a_stray_read():
    script = """
import os, numpy as np, volte as vt, guard_pages, test_guard_pages as tests
guard_pages.fence_temporaries()
function = vt.jit(tests.one_too_far, boundscheck=False)
print(function(np.ones(7), 0), flush=True)
if not os.fork():
    function(np.ones(7), 1)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_script(script).split() == ["7.0", str(-signal.SIGSEGV)]
