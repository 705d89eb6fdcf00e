"""Recursive functions, which become calls without being asked."""

import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest
from calls_support import agrees_everywhere, callees
from support import agrees, normal

import volte as vt


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@vt.noinline
def ping(n, x):
    return x if n <= 0 else pong(n - 1, x + 1.0)


@vt.noinline
def pong(n, x):
    return 2 * ping(n - 1, x)


def harmonic(n):
    """The base case has a narrower type than the others."""
    return 0 if n == 0 else 1 / n + harmonic(n - 1)


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, i = a[high], low
    for j in range(low, high):
        if a[j] < pivot:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    quicksort(a, low, i - 1)
    quicksort(a, i + 1, high)


def merge_sort(a):
    if len(a) <= 1:
        return a
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i, j = np.empty(len(a)), 0, 0
    for k in range(len(a)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k], i = left[i], i + 1
        else:
            out[k], j = right[j], j + 1
    return out


def fourier(x):
    n = len(x)
    if n == 1:
        return x + 0j
    even, odd = fourier(x[::2]), fourier(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(n // 2) / n) * odd
    return np.concatenate([even + turned, even - turned])


def determinant(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        total += (-1) ** j * a[0, j] * determinant(np.concatenate([a[1:, :j], a[1:, j + 1 :]], axis=1))
    return total


def v_cycle(u, f):
    u[1:-1] = 0.5 * (u[2:] + u[:-2] + f[1:-1])
    if len(u) > 3:
        coarse = np.zeros(len(u) // 2 + 1)
        v_cycle(coarse, f[::2] * 4)
        u[::2] += coarse


class Extent(NamedTuple):
    low: float
    high: float


def extent(x):
    if len(x) == 1:
        return Extent(x[0], x[0])
    left, right = extent(x[: len(x) // 2]), extent(x[len(x) // 2 :])
    return Extent(min(left.low, right.low), max(left.high, right.high))


def queens(n):
    columns, count = np.zeros(n, np.int64), 0

    def place(row):
        nonlocal count
        if row == n:
            count += 1
            return
        for column in range(n):
            if all(columns[r] != column and abs(columns[r] - column) != row - r for r in range(row)):
                columns[row] = column
                place(row + 1)

    place(0)
    return count


def simpson(f, a, b, tolerance):
    middle = (a + b) / 2
    rough, fine = (f(a) + f(b)) * (b - a) / 2, (f(a) + 4 * f(middle) + f(b)) * (b - a) / 6
    if abs(rough - fine) < tolerance:
        return fine
    return simpson(f, a, middle, tolerance / 2) + simpson(f, middle, b, tolerance / 2)


def hanoi(n):
    moves = []

    def move(k, source, target):
        if k > 0:
            move(k - 1, source, 3 - source - target)
            moves.append((source, target))
            move(k - 1, 3 - source - target, target)

    move(n, 0, 2)
    return moves


def collatz(n, seen):
    seen.append(n)
    if n != 1:
        collatz(3 * n + 1 if n % 2 else n // 2, seen)
    return seen


def digits(n):
    return [n] if n < 10 else digits(n // 10) + [n % 10]


def search(x, low, high, wanted):
    if low >= high:
        return None
    middle = (low + high) // 2
    if x[middle] == wanted:
        return middle
    return search(x, low, middle, wanted) if wanted < x[middle] else search(x, middle + 1, high, wanted)


def summed_along(x, axis, n):
    return x.sum(axis=axis) if n == 0 else 2 * summed_along(x, axis, n - 1)


CASES = {
    "fibonacci": (fibonacci, 10),
    "ackermann": (ackermann, 2, 3),
    "mutual": (is_even, 9),
    "mutual and noinline": (ping, 7, 0.5),
    "widening": (harmonic, 9),
    "in place": (quicksort, normal(20), 0, 19),
    "views in, new arrays out": (merge_sort, normal(13)),
    "strides": (fourier, normal(16)),
    "in a loop": (determinant, normal(5, 5)),
    "ever shorter": (v_cycle, np.zeros(17), normal(17)),
    "records": (extent, normal(11)),
    "nonlocal": (queens, 5),
    "callback": (lambda k: simpson(lambda t: np.sin(k * t), 0.0, 1.0, 1e-2), 3.0),
    "a captured list": (hanoi, 4),
    "a list that grows first": (lambda n: collatz(n, []), 6),
    "a new list": (digits, 90210),
    "None or a number": (search, np.arange(9), 0, 9, 7),
    "a constant axis": (lambda x, n: summed_along(x, 1, n), normal(5, 6), 3),
}


@pytest.mark.parametrize("name", CASES)
def test_recursion(name):
    agrees_everywhere(*CASES[name])


def test_one_symbol_serves_every_level():
    assert callees(fibonacci, 10) == ["fibonacci"]
    assert sorted(callees(ping, 7, 0.5)) == ["ping", "pong"]


def test_sorting_in_place_allocates_nothing():
    assert vt.profile(quicksort, normal(2000), 0, 1999).allocations == 0


def test_recursion_on_constants_unrolls_while_it_is_small():
    assert not callees(lambda: fibonacci(5))
    assert callees(lambda: fibonacci(25)) == ["fibonacci"]
    agrees(lambda: fibonacci(18))


def test_recursion_over_a_tree():
    def total(tree):
        return sum(total(child) for child in tree) if isinstance(tree, tuple) else tree

    agrees(total, tuple((float(k), (k, np.float32(k))) for k in range(20)))


def test_types_that_never_settle_are_refused():
    def nest(n):
        return () if n == 0 else (nest(n - 1),)

    def grow(n, items):
        return len(items) if n == 0 else grow(n - 1, (*items, n))

    for f in (nest, lambda n: grow(n, ())):
        with pytest.raises(vt.CompileError):
            vt.jit(lambda x: f(x[0]))(np.full(9, 3))


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def endless(x):
    x[0] += 1
    endless(x)


@pytest.fixture
def unlimited():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**9)
    yield
    sys.setrecursionlimit(limit)


def test_the_interpreters_limit_holds_and_is_looked_at_on_every_call(request):
    compiled = vt.jit(depth)
    assert compiled(500) == 500
    with pytest.raises(RecursionError):
        compiled(sys.getrecursionlimit() + 5)
    request.getfixturevalue("unlimited")
    assert compiled(20_000) == 20_000


def test_runaway_recursion_stops_before_the_stack_ends(unlimited):
    for f, argument in ((depth, -1), (endless, np.zeros(9))):
        with pytest.raises(RecursionError, match="stack"):
            vt.jit(f)(argument)


def test_runaway_recursion_on_workers(unlimited):
    def run(n):
        out = np.empty(len(n), np.int64)
        for i in range(len(n)):
            out[i] = depth(n[i])
        return out

    n = np.full(100_000, 3)
    assert "threaded" in vt.lower(run, n).ir["schedule"]
    agrees(run, n)
    n[[-1, len(n) // 2 + 1]] = -1
    with pytest.raises(RecursionError):
        vt.jit(run)(n)


def test_runaway_recursion_on_a_thread_with_a_small_stack(unlimited):
    compiled, errors = vt.jit(depth), []
    compiled(3)

    def run():
        try:
            compiled(-1)
        except RecursionError as error:
            errors.append(error)

    usual = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=run)
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert errors


def test_a_list_that_calls_append_to_is_not_copied_by_each():
    moves = vt.profile(hanoi, 12)
    assert moves.result == hanoi(12) and moves.allocations < 100
