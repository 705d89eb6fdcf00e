"""`reduce`, `scan` and `scatter`: their meaning against plain loops, their derivatives, and their parallel forms."""

import copy
import operator
import pickle

import numpy as np
import pytest
from back_end import final_loops, through_every_pass
from derivative_checks import check_derivatives, check_second_derivatives
from interpreting import Interpreted
from support import assert_same, interpreted, normal, traced

import volte as vt
from volte.ir import interpreter, nodes
from volte.parallel import blocks, monoids, scattering


@pytest.fixture
def small_blocks(monkeypatch):
    """Even a few rows are divided among the interpreter's three threads."""
    monkeypatch.setattr(monoids, "LEAST_SHARED_WORK", 1)
    monkeypatch.setattr(blocks, "LEAST_DIVIDED_WORK", 1)
    monkeypatch.setattr(scattering, "COST_OF_SKIPPING", 0)


def over(f, *trees):
    if isinstance(trees[0], dict):
        return {key: over(f, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(over(f, *children) for children in zip(*trees))
    return f(*trees)


def totals(op, neutral, xs, count):
    """Before each row, and after the last."""
    found = [neutral]
    for i in range(count):
        found.append(op(copy.deepcopy(found[-1]), over(lambda x: x[i], xs)))
    return found


def scattered(dest, indices, values, op=None):
    result = over(np.copy, dest)
    for i, k in enumerate(indices):
        row = over(lambda x: x[i], values)
        row = op(over(lambda x: x[k].copy(), result), row) if op else row
        over(lambda x, new: x.__setitem__(k, new), result, row)
    return result


def compose(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


def either(a, b):
    return a + b + a * b


def best(a, b):
    winner = b if b["value"] > a["value"] else a
    return {"at": winner["at"], "value": winner["value"]}


def several(a, b):
    return a[0] + b[0], np.maximum(a[1], b[1]), either(a[2], b[2])


def in_place(a, b):
    a *= b
    a[0] = abs(a[0])
    return a


def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


def vector(n):
    return normal(n) / 2


MONOIDS = {
    "general": (either, np.float64(0), vector),
    "pairs": (compose, (np.float64(1), np.float64(0)), lambda n: (normal(n), vector(n) + 1)),
    "matrices": (np.matmul, np.eye(2), lambda n: normal(n, 2, 2)),
    "rows": (either, np.zeros(3), lambda n: normal(n, 3) / 2),
    "known": (operator.add, np.float64(0), vector),
    "known on rows": (np.minimum, np.full(3, np.inf), lambda n: normal(n, 3)),
    "several": (
        several,
        (np.float64(0), np.full(2, -np.inf), np.float64(0)),
        lambda n: (normal(n), normal(n, 2), vector(n)),
    ),
    "branch": (
        best,
        {"value": np.float64(-np.inf), "at": np.int64(-1)},
        lambda n: {"value": normal(n), "at": np.arange(n)},
    ),
    "in place": (in_place, np.ones(2), lambda n: normal(n, 2)),
    "loop": (gcd, np.int32(0), lambda n: np.arange(n + 3, 3, -1, dtype=np.int32) * 6),
    "complex": (either, np.complex128(0), lambda n: np.exp(1j * normal(n)) / 3),
}


@pytest.mark.parametrize("name", MONOIDS)
@pytest.mark.parametrize("count", [0, 1, 7, 23])
def test_reduce_and_scan_agree_with_a_loop(name, count, small_blocks):
    op, neutral, make = MONOIDS[name]
    xs = make(count)
    want = totals(op, neutral, xs, count)
    total, scanned = interpreted(lambda: (vt.reduce(op, neutral, xs), vt.scan(op, neutral, xs)))()
    assert_same(total, over(lambda _, last: last, xs, want[-1]))
    assert_same(scanned, over(lambda _, *rows: np.stack(rows)[1:], xs, *want))
    assert_same(xs, make(count))


@pytest.mark.parametrize("name", [name for name in MONOIDS if name not in ("pairs", "matrices")])
@pytest.mark.parametrize("has_neutral", [False, True])
def test_scatter_agrees_with_a_loop(name, has_neutral, small_blocks):
    op, neutral, make = MONOIDS[name]
    dest, indices, values = make(4), np.arange(25) ** 2 % 7 - 2, make(25)
    got = interpreted(vt.scatter)(dest, indices, values, op, neutral if has_neutral else None)
    assert_same(got, scattered(dest, indices, values, op))
    assert_same(dest, make(4))


@pytest.mark.parametrize("name", ["general", "several", "complex"])
def test_the_last_write_wins(name):
    dest, indices, values = MONOIDS[name][2](4), np.array([2, 0, -2, 0, 2]), MONOIDS[name][2](5)
    assert_same(interpreted(vt.scatter)(dest, indices, values), scattered(dest, indices, values))


def test_scatter_broadcasts_its_values_and_takes_indices_of_any_shape():
    run = interpreted(vt.scatter)
    assert_same(
        run(np.zeros(3, np.int32), np.array([[0, 2], [2, 2]], np.uint8), 1, np.add), np.int32([1, 0, 3])
    )
    assert_same(run(np.zeros((3, 2)), [2, 0], [1, 2]), np.array([[1.0, 2], [0, 0], [1, 2]]))
    assert_same(run(np.ones(2), 1, values=5), np.array([1.0, 5]))
    assert_same(run(np.ones(0), np.zeros(0, int), np.ones(0), either, 0.0), np.ones(0))


def test_dtypes_are_those_of_the_loop():
    reduce, scan = interpreted(vt.reduce), interpreted(vt.scan)
    assert_same(reduce(either, 0.0, np.ones(2, np.float32)), np.float32(3))
    assert_same(reduce(np.add, 0, np.ones(3, bool)), np.int64(3))
    assert_same(reduce(np.hypot, 0, np.array([3, 4])), 5.0)
    assert_same(scan(np.logical_and, True, np.array([2, 1, 0, 3])), np.array([True, True, False, False]))
    assert_same(reduce(several, 0, (np.ones(2), np.ones((2, 3)), np.ones(2))), (2.0, np.ones(3), 3.0))


def test_the_first_row_is_used_once_even_if_it_is_not_neutral(small_blocks):
    x = vector(20)
    assert_same(interpreted(vt.reduce)(either, 1.0, x), 2 * np.prod(1 + x) - 1)
    assert_same(interpreted(vt.scan)(np.add, 1.0, x), 1 + np.cumsum(x))


def test_exact_keeps_the_order(small_blocks):
    x = vector(40)
    run = interpreted(vt.jit(lambda x: (vt.reduce(either, 0.0, x), vt.scan(either, 0.0, x)), exact=True))
    want = totals(either, 0.0, x, 40)
    assert run(x)[0] == want[-1] and list(run(x)[1]) == want[1:]


def test_known_operators_become_the_ops_of_the_core():
    def operators(f, *args):
        ops = list(traced(f, *args).body.walk())
        assert not any(isinstance(op, nodes.Loop) for op in ops)
        return {op.operator for op in ops if isinstance(op, nodes.Scatter)}.union(
            *(op.operators for op in ops if isinstance(op, nodes.Reduce))
        )

    both = lambda a, b: (b[0] * a[0], max(a[1], b[1]), a[2] | b[2])
    xs = normal(5, 2), np.arange(5), np.ones(5, bool)
    assert operators(vt.reduce, both, (1, 0, False), xs) == {"multiply", "maximum", "bitwise_or"}
    assert operators(vt.scatter, normal(5, 2), np.arange(5), normal(5, 2), np.minimum) == {"minimum"}


def test_an_operator_that_only_looks_known_keeps_its_checks():
    def checked(a, b):
        assert b >= 0
        return a + b

    with pytest.raises(AssertionError):
        interpreted(vt.reduce)(checked, 0.0, np.array([1.0, -1.0]))


def test_under_vmap_and_with_closures(small_blocks):
    def f(x, weights):
        return vt.vmap(lambda row, w: vt.scan(lambda a, b: a + b + w * a * b, 0.0, row))(x, weights)

    x, weights = normal(3, 8), normal(3)
    assert_same(interpreted(f)(x, weights), (np.cumprod(1 + weights[:, None] * x, 1) - 1) / weights[:, None])


INDICES = np.array([2, 0, 2, 1, 2, 0, 1, 2, 2, 2, 0, 2])
DIFFERENTIATED = {
    "reduce": lambda x: vt.reduce(either, 0.0, x),
    "reduce pairs": lambda x: vt.reduce(compose, (1.0, 0.0), (x, x[::-1]))[1],
    "reduce matrices": lambda x: vt.reduce(np.matmul, np.eye(2), x.reshape(-1, 2, 2)),
    "free variable": lambda x: vt.reduce(lambda a, b: a + b + x[0] * a * b, 0.0, x),
    "scan": lambda x: vt.scan(either, 0.0, x),
    "scan sums": lambda x: vt.scan(np.add, 0.0, x * x),
    "scan products": lambda x: vt.scan(np.multiply, 1.0, x),
    "scan pairs": lambda x: vt.scan(compose, (1.0, 0.0), (x, x[::-1]))[1],
    "scan rows": lambda x: vt.scan(either, 0.0, x.reshape(-1, 2)),
    "overwrite": lambda x: vt.scatter(x[:4] ** 2, np.resize(INDICES, len(x)), x**2),
    "by values": lambda x: vt.scatter(x[:3], np.resize(INDICES, len(x)), x, either, 0.0),
    "rows by values": lambda x: vt.scatter(
        x[:4].reshape(2, 2), np.resize(INDICES, len(x)) % 2, np.outer(x, x[:2]) / 2, either, 0.0
    ),
    "by places": lambda x: vt.scatter(x[:4], np.resize(INDICES, len(x)), x, np.logaddexp),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.sampled(one_in=3)
def test_derivatives_to_second_order_at_zeros(name, small_blocks):
    # The operator `either` has its zero at -1.
    x = vector(12)
    x[[3, 9]], x[[5, 7]] = 0, -1
    f = Interpreted(DIFFERENTIATED[name])
    check_derivatives(f, x)
    check_second_derivatives(f, x)


def gradient_of(name):
    f = DIFFERENTIATED[name]
    return vt.grad(lambda x: np.sum(np.sin(f(x))))


def steps(f, x, monkeypatch, threads):
    """How many ops the scheduled code runs in all, and how many of them outside threaded loops."""
    counts, depth, run = [0, 0], [0], interpreter._Interpreter._run

    def counted(self, op, operands):
        if isinstance(op, nodes.Threads):
            return (np.int64(threads),)
        cost = np.size(operands[0]) if isinstance(op, nodes.Copy) else 1
        counts[0] += cost
        counts[1] += cost * (not depth[0])
        is_threaded = isinstance(op, nodes.Loop) and op.schedule.threaded
        depth[0] += is_threaded
        results = run(self, op, operands)
        depth[0] -= is_threaded
        return results

    with monkeypatch.context() as patch:
        patch.setattr(interpreter._Interpreter, "_run", counted)
        through_every_pass(f)(x)
    return counts


@pytest.mark.parametrize("name", [name for name in DIFFERENTIATED if name not in ("overwrite", "by places")])
@pytest.mark.sampled(one_in=3)
def test_gradients_take_linear_work_and_nearly_all_of_it_is_threaded(name, small_blocks, monkeypatch):
    (short, serial), (long, long_serial) = (
        steps(gradient_of(name), vector(count) / 9, monkeypatch, threads=2) for count in (96, 288)
    )
    assert long < 3.3 * short
    assert long_serial - serial < 0.02 * (long - short)


@pytest.mark.parametrize("name", ["scan", "scan pairs", "by values", "by places"])
def test_a_loop_over_a_few_blocks_is_threaded_and_not_put_in_vectors(name):
    blocked = [
        loop
        for loop in final_loops(DIFFERENTIATED[name], vector(12))
        if any(isinstance(op, nodes.Name) for op in loop.body.ops)
    ]
    assert blocked and all(loop.schedule.threaded and loop.schedule.lanes == 1 for loop in blocked)


@pytest.mark.parametrize("name", ["pairs", "matrices", "several"])
def test_native_threads_agree_with_one_loop(name, several_threads):
    op, neutral, make = MONOIDS[name]
    xs = over(lambda x: np.tanh(x) / 500 + (np.eye(2) if x.ndim == 3 else name == "pairs"), make(100_003))
    run = lambda op, neutral, xs: (vt.reduce(op, neutral, xs), vt.scan(op, neutral, xs))
    assert_same(vt.jit(run)(op, neutral, xs), vt.jit(run, exact=True)(op, neutral, xs))


@pytest.mark.parametrize("neutral", [None, -np.inf])
def test_native_threads_scatter_and_differentiate(neutral, several_threads):
    values, indices = normal(100_003), np.arange(100_003) ** 2 % 11

    def total(values):
        return vt.scatter(np.zeros(11), indices, values, np.logaddexp, neutral).sum()

    sums = 1 + np.bincount(indices, np.exp(values), 11)
    assert_same(vt.value_and_grad(total)(values), (np.log(sums).sum(), np.exp(values) / sums[indices]))


def test_from_plain_python_a_new_closure_is_no_new_compile():
    def total(w):
        return vt.reduce(lambda a, b: a + b + w * a * b, 0.0, np.ones(2))

    assert total(1.0) == 3
    before = vt.stats().compiles
    assert total(2.0) == 4 and vt.stats().compiles == before
    assert pickle.loads(pickle.dumps(vt.scan)) is vt.scan


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (vt.reduce, (np.add, 0, [1, 2]), vt.CompileError, "`xs.0.` has no rows"),
        (vt.reduce, (np.add, 0, ()), vt.CompileError, "no array"),
        (vt.reduce, (np.add, None, normal(2)), vt.CompileError, "`neutral` must"),
        (vt.reduce, (np.add, np.zeros(2), normal(2, 3)), ValueError, "`neutral` has shape"),
        (vt.scan, (compose, (1, 0, 0), (normal(2), normal(2))), vt.CompileError, "`neutral` is not a tree"),
        (vt.scan, (compose, (1, 0), (normal(2), normal(3))), ValueError, "differ in length"),
        (vt.scan, (lambda a, b: a[0], 0, (normal(2), normal(2))), vt.CompileError, "returns is not a tree"),
        (vt.scan, (np.dot, 0, normal(2, 2)), vt.CompileError, "returns 0 axes"),
        (vt.scan, (lambda a, b: a[1:], 0, normal(2, 2)), ValueError, "returns one of length"),
        (vt.scan, (lambda a, b: print(a) or b, 0, normal(2)), vt.CompileError, "prints"),
        (vt.scan, (np.add, 0), TypeError, "xs"),
        (vt.scatter, (normal(2), np.array([2]), 1.0), IndexError, "out of bounds"),
        (vt.scatter, (normal(2), np.array([1.0]), 1.0), IndexError, "integer"),
        (vt.scatter, (normal(2), np.array([1]), normal(2)), ValueError, "broadcast"),
        (vt.scatter, (np.arange(2), np.array([1]), 0.5, np.add), TypeError, "convert `dest`"),
        (vt.scatter, (np.arange(2), np.array([1]), 1, np.hypot), TypeError, "convert `dest`"),
    ],
)
def test_bad_input(f, args, error, message):
    with pytest.raises(error, match=message):
        interpreted(f)(*args)
