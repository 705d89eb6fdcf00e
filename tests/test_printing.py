"""`print` in compiled code."""

import contextlib
import dataclasses
import io
import sys
from typing import NamedTuple

import numpy as np
import pytest
from calls_support import verified
from support import interpreted, normal

import volte as vt


def output(f, *args):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        try:
            f(*(np.copy(value) if isinstance(value, np.ndarray) else value for value in args))
        except (IndexError, ValueError) as error:
            print(type(error))
    return stream.getvalue()


def prints_alike(f, *args):
    verified(f, *args)
    assert output(vt.jit(f), *args) == output(interpreted(f), *args) == output(f, *args) != ""


class Point(NamedTuple):
    x: float
    y: int


@dataclasses.dataclass
class Box:
    corner: Point
    contents: np.ndarray


def test_numbers_of_every_type():
    def run(*values):
        print(*values, 1e22, -0.0, None, "text", 2**70)
        print(values, [values[0]], {"key": values[1]})

    kinds = (np.float32, np.float64, np.int8, np.uint16, np.uint64, np.bool, np.complex64)
    prints_alike(run, 0.1, -7, True, 1 - 2j, float("nan"), np.int8(-3), *(kind(1.1) for kind in kinds))


def test_arrays():
    def run(x, k):
        print(x, x.T[::2], x[k], x > 0, x[x > 0], x[:0], np.asarray(x[0, 0]), sep="\n")
        print(x.astype(np.float32) * 1j, x.shape, x.dtype, np.arange(2000), range(k), end="|")

    prints_alike(run, normal(5, 6), 1)


def test_formats():
    def run(x, n):
        print(f"step {n:04d}: {x[0]:.3e} {x[1]!r} {x[2]:>{12}} {{braces}} {x} {x[:2]!r} {n=}")
        print("%5.2f and %d" % (x[0], n), "{} {other}".format(n, other=x), str(n) + "!", str(x))  # noqa: UP031, UP032
        print("large" if x[0] > 0 else "small", f"{'odd' if x[1] > 0 else 'even'}")

    prints_alike(run, normal(5), 3)


def test_a_string_keeps_the_values_that_it_was_made_from():
    def run(x):
        items = [x[0]]
        before = f"{x} {items}"
        x[:] = 0
        items.append(1)
        print(before, x, items)

    prints_alike(run, normal(5))


def test_objects_and_lists_of_run_time_length():
    def run(x, n):
        print(Box(Point(x[0], n), x), [i * i for i in range(n)], [value for value in x if value > 0])

    prints_alike(run, normal(7), 5)


def test_order_through_loops_branches_and_recursion():
    def walk(n):
        print("in", n)
        if n > 0:
            walk(n - 1)
            walk(n - 2)
        print("out", n)

    def run(x, n):
        for i in range(len(x)):
            x[i] *= 2
            if x[i] > 0:
                print(i)
        walk(n)
        while n:
            n -= 1
            print(n, end=" ")

    prints_alike(run, normal(40), 3)


def test_a_loop_that_prints_runs_in_order():
    def run(x):
        for i in vt.prange(len(x)):
            x[i] = np.exp(x[i])
            if i % 20_000 == 0:
                print(i)

    assert output(vt.jit(run), normal(200_000)) == output(run, normal(200_000))
    assert "independent" not in vt.lower(run, normal(200_000)).ir["schedule"]


def test_errors_come_between_the_same_prints():
    def gathers(x, where):
        print("before")
        picked = x[where] * 2
        print("after")
        return picked.sum()

    def walks(x, n):
        for i in range(n):
            print(i)
            x[i] = 0

    prints_alike(gathers, normal(9), np.arange(5, 12))
    prints_alike(walks, normal(9), 12)


def test_another_file(capsys):
    vt.jit(lambda n: print(n, file=sys.stderr, flush=True))(3)
    assert capsys.readouterr() == ("", "3\n")


def test_an_error_of_the_stream_reaches_the_caller():
    class Broken:
        def write(self, text):
            raise BrokenPipeError("gone")

    def run(x):
        print(x)
        x[0] = 5.0

    x = np.zeros(9)
    with contextlib.redirect_stdout(Broken()), pytest.raises(BrokenPipeError, match="gone"):
        vt.jit(run)(x)
    assert x[0] == 0


def test_a_function_that_numpy_calls_for_each_element():
    def noisy(t):
        print(t)
        return t

    prints_alike(lambda x: np.vectorize(vt.noinline(noisy))(x), normal(9))
