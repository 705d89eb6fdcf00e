"""The index algebra against brute force."""

import random

import numpy as np
import pytest
from random_indices import Space

from volte.ir.index import ZERO, Index, maximum, minimum, product, ravel, unravel
from volte.ir.types import counter
from volte.ir.values import INT64, INT64_RANGE, Var

seeds = pytest.mark.parametrize("seed", range(3))


def samples(seed, count=200, depth=3):
    rng = random.Random(seed)
    for _ in range(count):
        space = Space(rng)
        yield space, *space.expression(rng.randint(1, depth))


@seeds
def test_operations_keep_their_values(seed):
    for space, index, values in samples(seed, depth=4):
        assert (space.values(index) == values).all(), index
        assert (space.values(3 - -index * 2 + 1) == 4 + 2 * values).all(), index
        point = space.rng.randrange(space.size)
        assert index.evaluate(space.point(point)) == values[point]


@seeds
def test_intervals_hold_every_value(seed):
    for _, index, values in samples(seed, depth=4):
        assert index.interval[0] <= values.min() and values.max() <= index.interval[1], index
        assert not index.within((values.min() + 1, values.max()))


@seeds
def test_equal_polynomials_are_equal(seed):
    for space, a, _ in samples(seed, depth=2):
        (b, _), (c, _) = space.expression(2), space.expression(1)
        assert len({a * (b + c), c * a + b * a}) == 1
        assert (a + b) - a == b and a - a == 0
        assert minimum(a, b) == minimum(b, a) or (space.values(a) == space.values(b)).all()


@seeds
def test_slope_is_the_step(seed):
    for space, index, values in samples(seed):
        for var in space.variables:
            if (slope := index.slope(var)) is not None:
                rest = index - slope * Index.of(var)
                assert var not in slope.variables | rest.variables


@seeds
def test_split_and_multiples_add_up(seed):
    for space, index, _ in samples(seed):
        for atom in index.atoms():
            coefficient, rest = index.split(atom)
            assert coefficient * Index.of(atom) + rest == index and atom not in rest.atoms()
        divisor, _ = space.expression(1)
        for dividend in (index, index * divisor + 1):
            quotient, rest = dividend.multiples_of(divisor)
            assert quotient * divisor + rest == dividend


@seeds
def test_substitution_is_composition(seed):
    for space, index, _ in samples(seed):
        var = space.rng.choice(space.variables)
        new, values = space.expression(1)
        # A variable's interval is a promise about whatever takes its place.
        new, values = minimum(maximum(new, var.interval[0]), var.interval[1]), np.clip(values, *var.interval)
        substituted = space.values(index.substitute({var: new}))
        space.columns[var] = values
        assert (substituted == space.values(index)).all(), index


@pytest.mark.parametrize("rank", range(4))
def test_ravel_and_unravel_follow_numpy(rank):
    rng = random.Random(rank)
    position, sizes = counter(), [counter() for _ in range(rank)]
    for _ in range(20):
        shape = [rng.randint(1, 4) for _ in sizes]
        symbolic = [Index.of(rng.choice(pair)) for pair in zip(sizes, shape)]
        indices = unravel(Index.of(position), symbolic)
        assert ravel(indices, symbolic) == (Index.of(position) if rank else ZERO)
        values = dict(zip(sizes, shape))
        for at in range(product(symbolic).evaluate(values)):
            found = tuple(index.evaluate(values | {position: at}) for index in indices)
            assert found == np.unravel_index(at, shape)


def test_operands_of_a_quotient_stay_within_64_bits():
    x = Index.of(Var(INT64))
    for quotient in ((x - 1) // 4, (x + 5) // 4):
        (atom,) = quotient.atoms()
        assert quotient == Index.of(atom) and atom.left in (x - 1, x + 5)
        assert quotient.within(INT64_RANGE)


def test_text():
    i, n = Index.of(counter()), Index.of(counter())
    names = {i.atom: "i", n.atom: "n"}
    assert (2 * n * i - i // 2 - 3).text(names.get) == "2*n*i - div(i, 2) - 3"


@pytest.mark.parametrize("bound", [2**63, 3 * 2**63 + 5])
def test_a_bound_beyond_int64_is_never_an_operand(bound):
    loose = 4 * (Index.of(Var(INT64)) % 7)
    assert minimum(loose, bound) == minimum(bound, loose) == loose
    assert maximum(loose, -bound - 1) == maximum(-bound - 1, loose) == loose
