"""`grad` and `value_and_grad`, as users call them."""

import collections
import dataclasses
import functools
import pickle

import numpy as np
import pytest
from derivative_checks import Forward, difference
from support import assert_same, interpreted, normal
from workloads import WORKLOADS, garch

import volte as vt


@pytest.fixture(params=[interpreted])
def run(request):
    return request.param


def weighted(x, y, power=2, *, shift=0.0):
    return np.sum(x**power * y) + shift


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float
    name: str = "layer"

    def response(self, x):
        return np.sum(self.weights * x) + self.bias


Pair = collections.namedtuple("Pair", "first second")


def test_value_and_gradient(run):
    x, y = normal(6), normal(5, 6)
    assert_same(run(vt.value_and_grad(weighted))(x, y), (weighted(x, y), 2 * x * y.sum(axis=0)))


def test_argnums(run):
    x, y = normal(6), np.arange(6.0)
    assert_same(run(vt.grad(weighted, 1))(x, y), x * x)
    assert_same(run(vt.grad(weighted, -1))(x, y), x * x)
    assert_same(run(vt.grad(weighted, (1, 0)))(x, y), (x * x, 2 * x * y))
    assert isinstance(run(vt.grad(weighted, (0,)))(x, y), tuple)


def test_keywords_and_defaults(run):
    x, y = normal(6), np.arange(6.0)
    assert_same(run(vt.grad(weighted))(x, y, power=3, shift=1.0), 3 * x * x * y)
    assert_same(run(vt.grad(weighted, (0, 1)))(y=y, x=x), (2 * x * y, x * x))


def test_has_aux(run):
    def f(x):
        return np.sum(x * x), {"sines": np.sin(x), "count": len(x), "label": "done"}

    x = normal(6)
    gradient, aux = run(vt.grad(f, has_aux=True))(x)
    assert_same((gradient, aux), (2 * x, f(x)[1]))
    assert aux["label"] == "done"
    assert_same(run(vt.value_and_grad(f, has_aux=True))(x), (f(x), 2 * x))


def test_a_gradient_has_its_arguments_tree(run):
    def f(model, x):
        return model["layer"].response(x) * model["pair"].first + model["list"][0][1]

    x = normal(5)
    model = {"layer": Layer(np.ones(5), 2.0), "pair": Pair(3.0, normal(2, 3)), "list": [normal(6), None]}
    got = run(vt.grad(f))(model, x)
    want = {
        "layer": Layer(3 * x, 3.0),
        "pair": Pair(x.sum() + 2, np.zeros((2, 3))),
        "list": [np.eye(6)[1], None],
    }
    assert_same(got, want)
    assert (got["layer"].name, type(got["pair"]), got["list"][1]) == ("layer", Pair, None)


@pytest.mark.parametrize("x", [0.5, np.float32(0.5), np.array(0.5), np.array(0.5, np.float32)])
def test_a_gradient_has_its_arguments_type(run, x):
    gradient = run(vt.grad(lambda x, y: np.sum(x * x * y)))(x, np.ones(5))
    assert (type(gradient), np.result_type(gradient), gradient) == (type(x), np.result_type(x), 5)


def test_a_result_may_be_an_array_of_rank_zero(run):
    assert run(vt.grad(lambda x: np.asarray(x * x)))(3.0) == 6


def test_other_kinds_of_function(run):
    x = normal(5)
    assert_same(run(vt.grad(np.sin))(0.5), np.cos(0.5))
    assert_same(run(vt.grad(np.sum))(x), np.ones(5))
    assert_same(run(vt.grad(Layer(x, 1.0).response))(np.ones(5)), x)
    assert_same(run(vt.grad(functools.partial(weighted, y=2.0)))(x), 4 * x)
    assert_same(run(vt.jit(vt.grad(vt.jit(weighted))))(x, 2.0), 4 * x)
    assert_same(run(pickle.loads(pickle.dumps(vt.grad(weighted, 1))))(x, x), x * x)


def test_arguments_are_left_as_they_were(run):
    def f(x, work):
        x *= x
        work[:] = 3 * x
        return np.sum(work)

    x, work = normal(6), np.zeros(6)
    assert_same(run(vt.grad(f))(x, work), 6 * normal(6))
    assert_same((x, work), (normal(6), np.zeros(6)))


def test_the_same_array_in_two_places_has_two_partial_derivatives(run):
    x = normal(6)
    assert_same(run(vt.grad(weighted, (0, 1)))(x, x), (2 * x * x, x * x))
    assert_same(run(lambda x: vt.grad(lambda y: np.sum(x * y))(x))(x), x)


def test_inside_compiled_code(run):
    def descend(x, target, steps):
        def loss(y, scale=0.5):
            y -= target
            return scale * np.sum(y * y)

        slope, total = vt.value_and_grad(loss, argnums=(0,)), 0.0
        for _ in range(steps):
            value, (gradient,) = slope(x)
            x -= 0.5 * gradient
            total += value
        return total

    x, target = normal(6), np.arange(6.0)
    start = 0.5 * np.sum((x - target) ** 2)
    assert_same(run(vt.grad(descend))(x, target, 3), (x - target) * (1 + 1 / 4 + 1 / 16))
    assert_same(run(descend)(x, target, 3), start * (1 + 1 / 4 + 1 / 16))
    assert_same(x, target + (normal(6) - target) / 8)


def test_nested_derivatives_keep_their_perturbations_apart(run):
    assert run(vt.grad(lambda x: x * vt.grad(lambda y: x + y)(1.0)))(1.0) == 1
    assert run(vt.grad(lambda x: x * vt.grad(lambda y: x * y)(x)))(3.0) == 6


def test_third_derivative_through_a_while_loop(run):
    def cube_root(v):
        y = 1.0 + v
        while abs(y**3 - v) > 1e-13:
            y -= (y**3 - v) / (3 * y * y)
        return y

    assert run(vt.grad(vt.grad(vt.grad(cube_root))))(8.0) == pytest.approx(10 / 27 / 256)


def test_hessian_of_a_recurrence_in_both_nestings(run):
    def row(p, direction, returns):
        return vt.grad(lambda q: np.sum(vt.grad(garch)(q, returns) * direction))(p)

    p, returns = WORKLOADS["garch"][1](False)
    direction = np.array([0.3, -1.0, 0.6])
    want = difference(run(vt.grad(garch)), p, direction, returns)
    np.testing.assert_allclose(run(row)(p, direction, returns), want, rtol=1e-6)
    np.testing.assert_allclose(run(Forward(vt.grad(garch)))(p, direction, returns), want, rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "x", "want"),
    [
        (lambda r: np.where(r > 0, 1.0 / r, 0.0).sum(), [-1, 0, 2], [0, 0, -0.25]),
        (lambda m: np.prod(m, axis=1).sum(), [[5, 0, 3], [0, 7, 0]], [[0, 15, 0], [0, 0, 0]]),
        (np.prod, [1e-200, 1e-200, 1e200], [1, 1, 0]),
        (lambda z: np.maximum(z, 0.0) + np.log1p(np.exp(-np.abs(z))), 0, 0.5),
        (lambda p: np.sqrt(np.sum(p * p)) ** 2, [0, 0, 0], [0, 0, 0]),
        (np.max, [3, 1, 3, 3, 3], [1, 0, 0, 0, 0]),
        (np.max, [3, np.nan, 1], [0, 1, 0]),
        (lambda m: np.sum(m.min(axis=0) * [1, 2]), [[1, 5], [1, 4]], [[0.5, 0], [0.5, 2]]),
        (lambda x: np.sqrt(x).max(), [0, 4], [0, 0.25]),
        (lambda x: np.sqrt(x)[1] + np.sum(np.log(x)[1:]), [0, 4], [0, 0.5]),
        (lambda x: np.sum(x * x), [], []),
    ],
)
def test_singular_points(run, f, x, want):
    assert_same(run(vt.grad(f))(np.array(x, float)), np.array(want, float))


def test_curvature_at_zeros(run):
    slope = vt.grad(lambda x, w: np.sum(w * x ** np.arange(len(w))))
    weights = np.array([4.0, -3, 5])
    assert (run(slope)(0.0, weights), run(vt.grad(slope))(0.0, weights)) == (-3, 10)
    assert run(vt.grad(vt.grad(lambda x: np.sin(x) ** 2)))(0.0) == 2
    assert_same(run(vt.grad(lambda x: vt.grad(np.prod)(x)[0]))(np.array([2.0, 0, 3])), np.array([0.0, 3, 0]))


def test_the_functions_own_errors_are_still_raised(run):
    def unused(x, k):
        x[k]
        return x[0]

    def always(x):
        raise KeyError("no")

    with pytest.raises(IndexError):
        run(vt.grad(unused))(normal(6), 6)
    with pytest.raises(KeyError):
        run(vt.grad(always))(1.0)


class Opaque:
    pass


@pytest.mark.parametrize(
    ("f", "options", "arguments", "message"),
    [
        (lambda x: 2 * x, {}, [np.ones(1)], r"(?s)1-dimensional array.*2 \* x.*np\.sum"),
        (lambda x: (x, x), {}, [1.0], r"(?s)tuple of length 2.*has_aux=True"),
        (lambda x: None, {}, [1.0], "returns None"),
        (lambda x: int(x), {}, [1.0], "returns int64"),
        (lambda x: x, {"has_aux": True}, [1.0], "must return a pair"),
        (weighted, {}, [3, 1.0], r"(?s)`x`, which is not a float but int64.*def weighted.*float\(n\)"),
        (weighted, {}, [{"a": 1.0, "b": [np.ones(2, bool)]}, 1.0], r"`x\['b'\]\[0\]`.*bool"),
        (weighted, {}, [Opaque(), 1.0], "`x`, which is a Opaque"),
        (weighted, {}, [1j, 1.0], "`x`, which is a complex"),
        (weighted, {"argnums": 2}, [1.0, 1.0], "`power`, but the call does not pass"),
        (weighted, {"argnums": -3}, [1.0, 1.0], "does not pass"),
        (weighted, {"argnums": (1, -1)}, [1.0, 1.0], "`y` twice"),
    ],
)
def test_refusals(f, options, arguments, message):
    with pytest.raises(vt.CompileError, match=message):
        vt.grad(f, **options)(*arguments)


def test_bad_options_are_refused_at_once():
    with pytest.raises(TypeError, match="argnums"):
        vt.grad(weighted, "x")
    with pytest.raises(TypeError, match="expected a function"):
        vt.grad(3.0)
