"""The table of partial derivatives: complete, right at first and second order, and right at singular points."""

import itertools
import math

import numpy as np
import pytest

from volte.autodiff import jvp, vjp
from volte.autodiff.partials import PARTIALS
from volte.ir.builder import Builder
from volte.ir.interpreter import interpret
from volte.ir.nodes import Function
from volte.ir.table import OPERATIONS
from volte.ir.types import constant
from volte.ir.values import FLOAT32, FLOAT64, Var
from volte.ir.verifier import verify

ONE, ZERO = constant(1, FLOAT64), constant(0, FLOAT64)
INF, NAN = math.inf, math.nan


def region_of(arity, body):
    builder = Builder()
    scope = builder.current
    return scope.close((body(builder, *(scope.parameter(Var(FLOAT64)) for _ in range(arity))),))


def operation(name):
    return region_of(OPERATIONS[name].arity, lambda builder, *operands: builder.apply(name, *operands))


def forward(region, position):
    def body(builder, *primals):
        tangents = [ONE if k == position else None for k in range(len(primals))]
        return jvp(builder, region, primals, tangents)[1][0] or ZERO

    return region_of(len(region.parameters), body)


def reverse(region, position):
    def body(builder, *primals):
        return vjp(builder, region, primals)[1]((ONE,))[position] or ZERO

    return region_of(len(region.parameters), body)


def run(region, *point):
    function = Function("f", region)
    verify(function, "a derivative")
    return float(interpret(function, list(map(np.float64, point)))[0])


def difference(region, position, point, step=1e-6):
    shift = step * np.eye(len(point))[position]
    return (run(region, *(point + shift)) - run(region, *(point - shift))) / (2 * step)


def test_the_table_has_a_rule_for_every_operand_of_every_float_operation():
    arities = {name: op.arity for name, op in OPERATIONS.items() if "f" in op.kinds and not op.is_predicate}
    assert {name: len(rules) for name, rules in PARTIALS.items()} == arities


@pytest.mark.parametrize("name", sorted(PARTIALS.keys() - {"select", "cast", "reinterpret", "with_slope_of"}))
def test_first_and_second_derivatives_match_finite_differences(name):
    region, arity = operation(name), OPERATIONS[name].arity
    points = [np.array(p[:arity]) for p in ((0.7, 0.3, 2), (-0.4, 1.3, 1), (1.9, -0.8, 3), (-2.3, -0.6, 1))]
    points = [point for point in points if math.isfinite(run(region, *point))]
    assert points
    for mode, k in itertools.product((forward, reverse), range(arity)):
        slope = mode(region, k)
        for point in points:
            assert run(slope, *point) == pytest.approx(difference(region, k, point), rel=1e-6, abs=1e-8)
        for outer, j in itertools.product((forward, reverse), range(arity)):
            curvature = outer(slope, j)
            for point in points:
                assert run(curvature, *point) == pytest.approx(
                    difference(slope, j, point), rel=1e-6, abs=1e-8
                )


@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize(
    ("name", "point", "slopes"),
    [
        *((name, (2, 2), (0.5, 0.5)) for name in ("minimum", "maximum", "smaller", "larger")),
        ("maximum", (1, NAN), (0, 1)),
        ("minimum", (NAN, 1), (1, 0)),
        ("larger", (1, NAN), (1, 0)),
        ("smaller", (1, INF), (1, 0)),
        ("absolute", (0,), (0,)),
        ("hypot", (0, 0), (0, 0)),
        ("power", (0, 2), (0, 0)),
        ("power", (0, 1), (1, 0)),
        ("divide", (1, INF), (0, 0)),
        ("expm1", (-50,), (math.exp(-50),)),
        ("arcsinh", (1e200,), (1e-200,)),
        ("arctan2", (1e200, 1e200), (5e-201, -5e-201)),
    ],
)
def test_singular_points(mode, name, point, slopes):
    got = [run(mode(operation(name), k), *point) for k in range(len(point))]
    assert got == pytest.approx(slopes, rel=1e-12, abs=0)


@pytest.mark.parametrize("modes", list(itertools.product((forward, reverse), repeat=3)))
@pytest.mark.parametrize(("exponent", "expected"), [(0, [0, 0, 0]), (1, [1, 0, 0]), (2, [0, 2, 0])])
def test_whole_powers_at_zero_to_third_order(modes, exponent, expected):
    region, got = operation("power"), []
    for mode in modes:
        region = mode(region, 0)
        got.append(run(region, 0, exponent))
    assert got == expected


@pytest.mark.parametrize("modes", list(itertools.product((forward, reverse), repeat=2)))
def test_what_is_not_selected_contributes_nothing_at_any_order(modes):
    def body(builder, x):
        risky = builder.apply("sin", builder.apply("log", builder.apply("sqrt", x)))
        return builder.select(builder.apply("less", ZERO, x), risky, builder.apply("multiply", x, x))

    slope = modes[0](region_of(1, body), 0)
    for x in (-3.0, 0.0):
        assert (run(slope, x), run(modes[1](slope, 0), x)) == (2 * x, 2)


@pytest.mark.parametrize("mode", [forward, reverse])
def test_the_loser_of_a_maximum_is_spared_an_infinite_slope(mode):
    clipped_root = region_of(1, lambda builder, x: builder.apply("sqrt", builder.apply("maximum", x, ZERO)))
    assert run(mode(clipped_root, 0), -1) == 0


@pytest.mark.parametrize("mode", [forward, reverse])
def test_casts_between_floats(mode):
    def body(builder, x):
        return builder.cast(builder.apply("sin", builder.cast(x, FLOAT32)), FLOAT64)

    assert run(mode(region_of(1, body), 0), 0.5) == pytest.approx(math.cos(0.5), rel=1e-6)


def test_entropy_has_a_finite_gradient_at_a_subnormal():
    entropy = region_of(1, lambda builder, p: builder.apply("multiply", p, builder.apply("log", p)))
    assert run(reverse(entropy, 0), 1e-320) == pytest.approx(math.log(1e-320) + 1)
