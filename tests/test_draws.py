"""Drawing from NumPy's `Generator`."""

import numpy as np
import pytest
from support import leaves

import volte as vt

WEIGHTS = np.arange(1.0, 8.0) / 28


def shuffled(rng, items, **options):
    rng.shuffle(items, **options)
    return items


def filled(rng, n):
    out = np.empty((n, 2))
    rng.random(out=out[1:])
    return out[1:]


DRAWS = {
    "random": lambda rng, n: (rng.random(), rng.random(n), rng.random((2, n), np.float32), filled(rng, n)),
    "standard": lambda rng, n: (
        rng.standard_normal(),
        rng.standard_normal(dtype=np.float32),
        rng.standard_normal(n),
        rng.standard_exponential((n, 2)),
    ),
    "normal": lambda rng, n: (
        rng.normal(),
        rng.normal(1.5, 0.3, n),
        rng.normal(WEIGHTS, [[1], [2]]),
        rng.normal(size=()),
    ),
    "uniform": lambda rng, n: (rng.uniform(-1, n), rng.uniform(size=n), rng.uniform(0, WEIGHTS, (n, 7))),
    "exponential": lambda rng, n: (rng.exponential(2.0), rng.exponential(WEIGHTS)),
    "others": lambda rng, n: (
        rng.gamma(WEIGHTS, 2),
        rng.beta(1, n),
        rng.chisquare(3, n),
        rng.standard_t(4),
        rng.laplace(),
    ),
    "counts": lambda rng, n: (
        rng.poisson(n),
        rng.poisson(WEIGHTS * 99),
        rng.binomial(n, 0.3),
        rng.binomial(500, WEIGHTS),
    ),
    "integers": lambda rng, n: (
        rng.integers(n),
        rng.integers(-5, n, size=(n, 2)),
        rng.integers(2**40, size=3, endpoint=True),
        rng.integers(0, 2**64, n, np.uint64),
        rng.integers(3, dtype=int),
        rng.integers(5, 5, 0),
    ),
    "narrow integers": lambda rng, n: (
        rng.integers(0, 256, n, np.uint8),
        rng.integers(-n, n, n, np.int16),
        rng.integers(-n, n, dtype=np.int32),
        rng.integers(2, size=n, dtype=bool),
    ),
    "arrays of bounds": lambda rng, n: (rng.integers(np.arange(1, n)), rng.integers([0, 5], 2**35, (n, 2))),
    "shuffle": lambda rng, n: (
        shuffled(rng, np.arange(n)),
        shuffled(rng, np.arange(3 * n).reshape(3, n), axis=1),
        shuffled(rng, [1.0, 2.0, 3.0, 4.0]),
    ),
    "permutation": lambda rng, n: (rng.permutation(n), rng.permutation(WEIGHTS), rng.permutation(np.eye(n))),
    "choice": lambda rng, n: (
        rng.choice(n),
        rng.choice(WEIGHTS),
        rng.choice([1, 5], (n, 2)),
        rng.choice(np.eye(n), 2),
    ),
    "weighted choice": lambda rng, n: (
        rng.choice(7, p=WEIGHTS),
        rng.choice(7, n, p=WEIGHTS),
        rng.choice(7, 6, False, WEIGHTS),
    ),
    "distinct choice": lambda rng, n: (rng.choice(n, n - 1, False), rng.choice(2000 * n, 500, replace=False)),
}


def draws_alike(f, *args, make=np.random.default_rng):
    mine, theirs = make(5), make(5)
    got, want = vt.jit(f)(mine, *args), f(theirs, *args)
    assert list(map(type, got)) == list(map(type, want))
    for first, second in zip(leaves(got), leaves(want), strict=True):
        np.testing.assert_array_equal(first, second, strict=True)
    np.testing.assert_equal(mine.bit_generator.state, theirs.bit_generator.state)


@pytest.mark.parametrize("name", DRAWS)
def test_the_stream_is_numpys(name):
    draws_alike(DRAWS[name], 11)


def test_other_bit_generators():
    for kind in (np.random.MT19937, np.random.Philox):
        draws_alike(DRAWS["random"], 5, make=lambda seed: np.random.Generator(kind(seed)))


def test_draws_in_loops_branches_and_recursion_keep_their_order():
    def branching(rng, depth):
        return (
            1 if depth == 0 or rng.random() < 0.2 else branching(rng, depth - 1) + branching(rng, depth - 1)
        )

    def run(rng, n):
        steps = np.empty(n)
        rng.random()
        for i in range(n):
            steps[i] = rng.normal() if rng.random() < 0.5 else rng.integers(3)
        return steps, branching(rng, 8)

    draws_alike(run, 100_000)


def test_a_new_generator_is_no_new_compile():
    held = np.random.default_rng(1)
    compiled = vt.jit(lambda rng: (rng.random(), held.random()))
    compiled(np.random.default_rng(0))
    before, held = vt.stats().compiles, np.random.default_rng(7)
    assert compiled(np.random.default_rng(2)) == (
        np.random.default_rng(2).random(),
        np.random.default_rng(7).random(),
    )
    assert vt.stats().compiles == before


def test_generators_made_in_compiled_code():
    def run(_, seed):
        total, first = 0.0, np.random.default_rng(seed)
        for k in range(seed):
            total += np.random.default_rng([k, 1]).normal() + first.integers(9, dtype=np.int32)
        return total, first.random(3)

    draws_alike(run, 12)
    fresh = vt.jit(lambda: np.random.default_rng().random())
    assert fresh() != fresh()


@pytest.mark.parametrize(
    "f",
    [
        lambda rng, k: rng.normal(0, k),
        lambda rng, k: rng.uniform(0, k, 3),
        lambda rng, k: rng.integers(k),
        lambda rng, k: rng.integers(k, 5, dtype=np.uint8),
        lambda rng, k: rng.random(k),
        lambda rng, k: rng.choice(3, -4 * k, replace=False),
        lambda rng, k: rng.choice(7, p=WEIGHTS * -2 * k),
        lambda rng, k: np.random.default_rng(k).random(),
    ],
)
def test_bad_parameters_raise_as_in_numpy(f):
    for function in (f, vt.jit(f)):
        with pytest.raises(ValueError):
            function(np.random.default_rng(0), -1)


def test_refusals():
    with pytest.raises(vt.CompileError, match="default_rng"):
        vt.jit(lambda: np.random.rand(3))()
    with pytest.raises(vt.CompileError, match="Generator"):
        vt.jit(lambda: np.random.default_rng(0))()
    with pytest.raises(vt.CompileError, match="spawn"):
        vt.jit(lambda rng: rng.spawn(2))(np.random.default_rng(0))
