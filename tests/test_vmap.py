"""`vmap`: its meaning against a plain loop, the forms that it takes, and what it refuses."""

import copy
import dataclasses
import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from derivative_checks import check_derivatives, check_second_derivatives
from interpreting import Interpreted
from support import assert_same, interpreted, leaves, normal, traced

import volte as vt
from volte.ir import nodes
from volte.ir.types import shape_of

WEIGHTS, SQUARE = normal(8, 7), normal(7, 7) / 3


def looped(f, *args):
    """The leaves of what a plain loop over axis 0 gives."""
    results = [leaves(f(*(copy.copy(arg[i]) for arg in args))) for i in range(len(args[0]))]
    return [np.stack(column) for column in zip(*results)]


def kinds(f, *args):
    return [type(op) for op in traced(f, *args).body.ops if op.regions]


def collatz(n):
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


def prefix_in_place(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def recurrent(x):
    state, total = np.zeros(len(x)), 0.0
    for t in range(len(x) - 4):
        state = np.tanh(SQUARE @ state + x) if t % 2 else SQUARE @ (state + x)
        total += state[t]
    return state, total


def partly_shared(x):
    state, scale = x, np.ones(len(x))
    for _ in range(len(x) // 3):
        state, scale = SQUARE @ (state * scale), scale * 2
    return state + scale


def edited(x):
    y = np.zeros(len(x) + 1)
    y[0] = x[2]
    y[1:] += x * x
    x[::2] = y[:-1:2]
    return y, x


def halved(x):
    while np.abs(x).max() > 0.2:
        x = x / 2
    return x


def window(x):
    start = np.argmax(x[:4])
    return x[start : start + 2]


def rotated(x):
    return np.array([x[1] - x[2], 1.0, math.cos(x[0])]) * x[3]


def tally(x):
    counts = np.zeros(3)
    np.add.at(counts, (x > 0) + (x > 1) * 1, x)
    return counts


OF_ROWS = {
    "product": lambda x: WEIGHTS @ x,
    "layers": lambda x: np.tanh(WEIGHTS @ x) @ (2 * WEIGHTS),
    "softmax": softmax,
    "outer": lambda x: np.outer(x, x).sum(axis=0) * np.outer(x, x).max(),
    "in place": prefix_in_place,
    "recurrent": recurrent,
    "partly shared": partly_shared,
    "edited": edited,
    "while": halved,
    "branch": lambda x: x * 2 if x[0] > 0 else -x[::-1],
    "window": window,
    "small": rotated,
    "tally": tally,
    "lookup": lambda x: WEIGHTS[np.argmax(x)] * WEIGHTS[0, 0] + SQUARE @ x,
    "masked": lambda x: x[x > 0].sum() * x,
    "sorted": lambda x: np.sort(x)[:3],
    "constants": lambda x: (1.5, np.arange(3), x[0], np.array(x[1])),
    "complex": lambda x: (np.exp(1j * x), (1j * x).sum()),
    "same": lambda x: x,
    "nested": lambda x: vt.vmap(lambda a: a * x.sum() + x)(x),
    "gradient": vt.grad(lambda x: np.sum(np.sin(prefix_in_place(x)))),
}


@pytest.mark.parametrize("name", OF_ROWS)
def test_agrees_with_a_loop(name):
    f, x = OF_ROWS[name], normal(5, 7)
    want = looped(interpreted(f) if name in ("nested", "gradient") else f, x)
    assert_same(interpreted(vt.vmap(f))(x), want)
    np.testing.assert_array_equal(x, normal(5, 7))


@pytest.mark.parametrize("name", ["layers", "recurrent", "edited", "window", "small", "lookup", "in place"])
def test_agrees_natively(name):
    f, x = OF_ROWS[name], normal(37, 7)
    assert_same(vt.vmap(f)(x), looped(f, x))
    np.testing.assert_array_equal(x, normal(37, 7))


@pytest.mark.parametrize("name", ["product", "in place", "recurrent", "edited", "small", "lookup"])
def test_an_empty_batch_keeps_the_other_axes(name):
    f = OF_ROWS[name]
    assert_same(interpreted(vt.vmap(f))(np.zeros((0, 7))), [y[:0] for y in looped(f, normal(1, 7))])


def test_scalar_code_is_one_map():
    n = np.arange(1, 40)
    assert_same(vt.vmap(collatz)(n), looped(collatz, n))
    assert kinds(vt.vmap(collatz), n) == [nodes.Map]


def test_a_shared_matrix_gives_one_product_and_shared_work_runs_once():
    f = vt.vmap(lambda x, w: np.exp(w) @ x, (0, None))
    maps = [op for op in traced(f, normal(9, 7), WEIGHTS).body.ops if op.regions]
    assert [(len(op.extents), any(inner.regions for inner in op.body.ops)) for op in maps] == [
        (2, False),
        (2, True),
    ]


def test_a_loop_over_products_stays_outside_the_batch():
    (loop,) = (op for op in traced(vt.vmap(recurrent), normal(9, 7)).body.ops if isinstance(op, nodes.Loop))
    assert [len(shape_of(carry)) for carry in loop.carries] in ([2, 1], [1, 2])


def test_other_loops_run_lane_by_lane():
    f = vt.vmap(lambda x, w: halved(x * np.exp(w)), (0, None))
    shared, loop = (op for op in traced(f, normal(9, 7), normal(7)).body.ops if op.regions)
    assert isinstance(shared, nodes.Map) and loop.independent


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    shift: float


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray


def test_axes_follow_trees():
    def f(layer, rest, label, *, scale):
        return {
            "y": layer.weights * rest["pair"].first + layer.shift,
            "z": [rest["pair"].second * scale, label],
        }

    w, a, b, scale = normal(3, 4), normal(3), normal(4, 2), normal(4)
    in_axes = (Layer(-1, None), {"pair": Pair(None, 0), "unused": None}, 0)
    args = Layer(w, 2.0), {"unused": 3, "pair": Pair(a, b)}, "text"
    out_axes = {"z": 0, "y": 1}
    want = {"y": w * a[:, None] + 2, "z": [b * scale[:, None], "text"]}
    for mapped in (vt.vmap(f, in_axes, out_axes), lambda *x, **k: vt.vmap(f, in_axes, out_axes)(*x, **k)):
        got = interpreted(mapped)(*args, scale=scale)
        assert_same(got, want)
        assert got["z"][1] == "text"


def test_nested_axes_and_results_that_are_not_stacked():
    x, y = normal(4, 3), normal(3, 5)
    assert_same(interpreted(vt.vmap(vt.vmap(np.dot, (None, 1)), (0, None), -1))(x, y), (x @ y).T)
    f = vt.vmap(lambda row, w: (row * 2, w.sum()), [0, None], (0, None))
    assert_same(interpreted(f)(x, y), (x * 2, y.sum()))


def test_each_call_has_its_own_copy_of_a_shared_argument():
    def f(x, total, log):
        total += x
        log.append(x[0])
        return total, len(log)

    x, total, log = normal(4, 3), np.ones(3), [1.0]
    assert_same(interpreted(vt.vmap(f, (0, None, None)))(x, total, log), (x + 1, np.full(4, 2)))
    assert (total == 1).all() and log == [1.0]


def test_inside_a_loop_it_sees_the_present_state_and_gives_new_arrays():
    def f(x, mapper):
        for step in range(3):
            y = mapper(lambda row: row)(x)
            y[0] = 0
            x[:] = mapper(lambda row: row * x[0] + step)(x) + y
        return x

    want = f(normal(4, 3), lambda g: lambda x: looped(g, x)[0])
    assert_same(interpreted(f)(normal(4, 3), vt.vmap), want)


@pytest.mark.parametrize("name", ["layers", "softmax", "in place", "recurrent", "edited", "small", "lookup"])
def test_derivatives(name):
    mapped = vt.vmap(OF_ROWS[name])
    f = (lambda x: mapped(x)[0]) if name in ("recurrent", "edited") else mapped
    check_derivatives(Interpreted(f), normal(3, 7))


def test_second_derivatives():
    check_second_derivatives(Interpreted(lambda x: vt.vmap(lambda row: softmax(row) @ x[0])(x)), normal(2, 7))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.exp(x) * 2 + 1,
        lambda x: np.array([x[0] + x[1], 2 * x[1], x[2] - x[0]]),
        prefix_in_place,
    ],
)
def test_inverses(f):
    x = normal(4, 3)
    (y,) = looped(f, x)
    assert_same(interpreted(vt.vmap(vt.inverse(f)))(y), x)
    assert_same(interpreted(vt.inverse(vt.vmap(f)))(y), x)


def test_an_attempted_inverse_gives_a_flag_for_each_row():
    attempt = vt.inverse(lambda x, scale: np.exp(x) * scale).attempt
    x, ok, _ = interpreted(vt.vmap(attempt, (0, None)))(np.array([2.0, -1.0]), 2.0)
    assert x[0] == 0 and list(ok) == [True, False]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_calls_that_stay_calls():
    assert_same(vt.vmap(fibonacci)(np.arange(9)), looped(fibonacci, np.arange(9)))
    check_derivatives(Interpreted(vt.vmap(vt.noinline(prefix_in_place))), normal(3, 7))


def test_effects_happen_in_order(capsys):
    def f(x, rng):
        def noisy(k, row):
            print(k)
            return row + rng.normal()

        return vt.vmap(noisy)(np.arange(len(x)), x)

    x = normal(3, 2)
    assert_same(vt.jit(f)(x, np.random.default_rng(0)), x + np.random.default_rng(0).normal(size=(3, 1)))
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


def test_a_mapped_pullback_gives_the_jacobian():
    def jacobian(x):
        return vt.vmap(vt.vjp(halved, x)[1])(np.eye(len(x)))[0]

    x = normal(7)
    assert_same(interpreted(jacobian)(x), np.diag(halved(x) / x))


def test_a_custom_derivative_holds_inside_and_outside():
    rounded = vt.custom_jvp(lambda x: np.round(x))
    rounded.defjvp(lambda primals, tangents: (np.round(primals[0]), 3 * tangents[0]))
    for gradient in (
        vt.grad(lambda x: vt.vmap(rounded)(x).sum()),
        vt.vmap(vt.grad(lambda x: rounded(x).sum())),
    ):
        assert_same(interpreted(gradient)(normal(2, 7)), np.full((2, 7), 3.0))


def test_errors_of_one_call_are_raised():
    lookup = vt.vmap(lambda k, table: table[k] * table[0], (0, None))
    with pytest.raises(IndexError):
        lookup(np.array([0, 10**12, 1]), SQUARE)
    with pytest.raises(IndexError):
        interpreted(lookup)(np.array([0]), np.zeros((0, 7)))
    with pytest.raises(ValueError, match="cannot be stacked"):
        interpreted(vt.vmap(lambda x: x[x > 0]))(np.array([[1.0, 1], [1, -1]]))
    with pytest.raises(ZeroDivisionError):
        interpreted(vt.vmap(lambda x: 1 // 0))(normal(2))


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "args", "message"),
    [
        (0, 0, (normal(3), normal(4)), "first has 3, and that of `args.1.` has 4"),
        (0, 0, (normal(3), 1.0), "has 0 axes"),
        ((0, 1), 0, (normal(3), normal(3)), "along axis 1"),
        (None, 0, (normal(3), normal(3)), "at least one array"),
        ((0,), 0, (normal(3), normal(3)), "has length 2"),
        ((0, (0, 0)), 0, (normal(3), normal(3)), "no tuple"),
        (0, None, (normal(3), normal(3)), "depends on the mapped axis"),
        (0, 1, (normal(3), normal(3)), "has 1 axes"),
        (0, (0, 0), (normal(3), normal(3)), "`out_axes` does not fit"),
    ],
)
def test_axes_that_do_not_fit(in_axes, out_axes, args, message):
    with pytest.raises(ValueError, match=message):
        interpreted(vt.vmap(np.add, in_axes, out_axes))(*args)


def test_axes_must_be_integers():
    with pytest.raises(TypeError, match="`in_axes`"):
        vt.vmap(np.sin, "rows")


def test_writes_that_the_calls_would_share_are_refused():
    def into_array(x):
        out = np.zeros(len(x))

        def body(k):
            out[k] = x[k]

        vt.vmap(body)(np.arange(len(x)))
        return out

    def into_variable(x):
        total = 0.0

        def body(value):
            nonlocal total
            total += value

        vt.vmap(body)(x)
        return total

    for f in (into_array, into_variable):
        with pytest.raises(vt.CompileError, match="all its calls share"):
            interpreted(f)(normal(3))


def test_it_pickles():
    mapped = pickle.loads(pickle.dumps(vt.vmap(softmax, 1, 1)))
    assert_same(interpreted(mapped)(normal(3, 2)), looped(softmax, normal(3, 2).T)[0].T)


def test_the_disk_cache_tells_axes_apart():
    x = {"a": normal(7, 7)}
    first = lambda tree: tree["a"][0]
    for _ in range(2):
        before = vt.stats().compiles
        for axis in (0, 1):
            assert_same(vt.vmap(first, ({"a": axis},))(x), np.take(x["a"], 0, 1 - axis))
    assert vt.stats().compiles == before
