"""Parallel ops in forms that only other passes produce: guarded reads, masks, and work within the body."""

import numpy as np
import pytest
from derivative_checks import assert_close, direction_like

from volte.autodiff import jvp, vjp
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.interpreter import interpret
from volte.ir.nodes import Function
from volte.ir.types import ArrayType, constant, fresh, shape_of
from volte.ir.values import FLOAT64
from volte.ir.verifier import verify

ZERO = constant(0, FLOAT64)
POINT = np.array([0.6, -0.9, 0.35, 1.1, -0.45, -0.2, 0.8])


def product(b, x, i, j):
    return b.apply("multiply", b.apply("sin", b.read(x, (i,))), b.read(x, (j,)))


def guarded_reads(b, x, n):
    def element(i):
        first = b.read(x, (i,))

        def inner():
            positive = b.apply("less", ZERO, first)
            return b.branch(positive, lambda: (product(b, x, i - 2, i),), lambda: (b.apply("exp", first),))

        return b.branch(b.apply("less", Index(1), i), inner, lambda: (product(b, x, i, n - 1),))[0]

    return b.map((n,), element)


def several_results(b, x, n):
    first, second = b.emit_map(
        (n,), b.parallel_body((n,), lambda i: (product(b, x, i, i), b.read(x, (i // 2,))))
    )
    body = b.parallel_body((n,), lambda i: (b.read(first, (i,)), b.read(second, (i,))))
    total, least = b.emit_reduce(("add", "minimum"), (n,), body)
    return b.full((n,), b.apply("multiply", total, least))


def read_before_an_inner_reduction(b, x, n):
    def element(i):
        weight = b.apply("cos", b.read(x, (i,)))
        return b.reduce("maximum", (n,), lambda j: b.apply("multiply", weight, product(b, x, j, i)))

    return b.map((n,), element)


def masked(operator, place):
    def program(b, x, n):
        def write(i):
            return b.apply("less", ZERO, b.read(x, (i,))), product(b, x, i, n - 1 - i), place(i, n)

        return b.emit_scatter(x, (n,), b.parallel_body((n,), write), operator)

    return program


def empty_inner_sum(b, x, n):
    """The place of the read is out of bounds, but it never happens."""
    return b.map((n,), lambda i: b.reduce("add", (n // 100,), lambda j: product(b, x, i + 50, n + 3)))


def ragged_reduction(b, x, n):
    return b.map((n,), lambda i: b.reduce("add", (i,), lambda j: product(b, x, i, j)))


def work_after_an_inner_reduction(b, x, n):
    return b.map((n,), lambda i: b.apply("sin", b.reduce("add", (n,), lambda j: product(b, x, i, j))))


def maximum_of_sums(b, x, n):
    sums = lambda i: b.reduce("add", (n,), lambda j: product(b, x, i, j))
    return b.full((n,), b.reduce("maximum", (n,), sums))


def loop_within(b, x, n):
    def element(i):
        return b.loop(i, (b.read(x, (i,)),), lambda j, y: (b.apply("fma", y, y, product(b, x, j, i)),))[0]

    return b.map((n,), element)


PARALLEL = {
    "guarded reads": guarded_reads,
    "several results": several_results,
    "read before an inner reduction": read_before_an_inner_reduction,
    "masked writes": masked(None, lambda i, n: n - 1 - i),
    "masked colliding sums": masked("add", lambda i, n: i // 3),
    "empty inner sum": empty_inner_sum,
    "work after an inner reduction": work_after_an_inner_reduction,
}
SEQUENTIAL = {
    **{f"colliding {name}": masked(name, lambda i, n: i // 4) for name in (None, "multiply", "maximum")},
    "ragged reduction": ragged_reduction,
    "maximum of sums": maximum_of_sums,
    "loop within": loop_within,
}


def region_of(body):
    builder = Builder()
    x = builder.current.parameter(fresh(ArrayType(FLOAT64, (Index(0),)), (0,)))
    builder.facts.assume_nonnegative(shape_of(x)[0] - 1)
    return builder.current.close((body(builder, x, *shape_of(x)),))


def forward(region, direction):
    def body(b, x, n):
        return jvp(b, region, (x,), (b.map((n,), lambda i: b.read(b.table(direction), (i,))),))[1][0]

    return region_of(body)


def reverse(region, direction):
    def body(b, x, n):
        return vjp(b, region, (x,))[1]((b.map((n,), lambda i: b.read(b.table(direction), (i,))),))[0]

    return region_of(body)


def run(region, x):
    function = Function("f", region)
    verify(function, "a derivative")
    return interpret(function, [x])[0]


@pytest.mark.parametrize("name", PARALLEL | SEQUENTIAL)
def test_both_modes_to_second_order(name):
    region = region_of((PARALLEL | SEQUENTIAL)[name])
    v, w = direction_like(POINT, 1), direction_like(POINT, 2)
    for _ in range(2):
        tangent = run(forward(region, v), POINT)
        assert_close(tangent, (run(region, POINT + 1e-6 * v) - run(region, POINT - 1e-6 * v)) / 2e-6, 1e-6)
        region = reverse(region, w)
        assert_close(np.vdot(run(region, POINT), v), np.vdot(tangent, w), 1e-10)


@pytest.mark.parametrize("name", PARALLEL)
def test_the_derivative_of_a_nest_is_parallel(name):
    for mode in (forward, reverse):
        derivative = mode(region_of(PARALLEL[name]), POINT)
        assert not any(isinstance(op, nodes.Loop) for op in derivative.walk())
