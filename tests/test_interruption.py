"""Ctrl-C stops compiled code that would otherwise run for years, and the next call works."""

import signal

import numpy as np
import pytest

import volte as vt
from volte.runtime import thread_count
from volte.runtime.core import core


def spinning(n):
    x = 0.5
    while n > 1:
        x = 3.9 * x * (1 - x)
    return x


def counted(n):
    x = 0.5
    for _ in range(n):
        x = 3.9 * x * (1 - x)
    return x


def nested(n):
    x = 0.5
    for i in range(n):
        for _ in range(i % 5):
            x = 3.9 * x * (1 - x)
    return x


def summed(n):
    total = 0.0
    for i in range(n):
        total += np.sin(i * 0.1)
    return total


def lanes_that_part(n):
    out = np.zeros(64)
    for i in range(64):
        x = i / 64
        while n > 1 and x < 2:
            x = 3.9 * x * (1 - x)
        out[i] = x
    return out


def stepping(n):
    u = np.arange(200_000.0)
    for _ in range(n):
        u = u[::-1] * 0.5 + 1
    return u


@pytest.fixture(params=[1, 2])
def threads(request):
    before = thread_count()
    vt.set_threads(request.param)
    yield
    vt.set_threads(before)


@pytest.mark.parametrize("f", [spinning, counted, nested, summed, lanes_that_part, stepping])
def test_an_endless_call_is_stopped(f, threads):
    function = vt.jit(f)
    expected = function(1)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(2):
            created = core().heap.created
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                function(2**50)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert core().heap.created == created
    assert np.array_equal(function(1), expected)


def test_strips_do_not_change_results():
    def first_above(x, limit):
        for i in range(len(x)):
            if x[i] > limit:
                return i
        return -1

    x, search, total = np.arange(3_000_001), vt.jit(first_above), vt.jit(np.sum)
    for limit in (*range(0, len(x), 1 << 14), *range(-2, 2), len(x)):
        assert search(x, limit) == (max(limit + 1, 0) if limit + 1 < len(x) else -1)
        assert total(x[: max(limit, 0)]) == x[: max(limit, 0)].sum()
