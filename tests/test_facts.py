"""Facts against brute force: whatever is proved holds at every point where the assumptions do."""

import itertools
import random

import numpy as np
import pytest
from random_indices import Space

from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index, maximum, minimum
from volte.ir.types import counter

seeds = pytest.mark.parametrize("seed", range(4))


def condition(builder, space, depth):
    rng = space.rng
    if depth and rng.random() < 0.4:
        first, a = condition(builder, space, depth - 1)
        second, b = condition(builder, space, depth - 1)
        name = rng.choice(["bitwise_and", "bitwise_or", "invert"])
        if name == "invert":
            return builder.apply(name, first), ~a
        return builder.apply(name, first, second), getattr(np, name)(a, b)
    (left, a), (right, b) = space.expression(rng.randint(0, 2)), space.expression(rng.randint(0, 1))
    name = rng.choice(["less", "less_equal", "equal", "not_equal"])
    return builder.apply(name, left, right), getattr(np, name)(a, b)


def learn(facts, space, witness):
    """Assume something that is true at one point, and give all the points where it is."""
    kind = space.rng.randrange(4)
    index, values = space.expression(space.rng.randint(1, 2))
    if kind == 0:
        operand, truths = condition(Builder(), space, 2)
        facts.assume(operand, bool(truths[witness]))
        return truths == truths[witness]
    if kind == 1:
        facts.assume_equal(index, Index(int(values[witness])))
        return values == values[witness]
    floor = int(values[witness]) - space.rng.randint(0, 2)
    facts.assume_nonnegative(index - floor)
    return values >= floor


def situations(seed, count=120):
    rng = random.Random(seed)
    for _ in range(count):
        space, facts = Space(rng), Facts()
        witness, possible = rng.randrange(space.size), np.ones(space.size, bool)
        for _ in range(rng.randint(1, 4)):
            # Nothing that a region learns may leak out of it.
            learn(facts.child(), space, rng.randrange(space.size))
            facts = facts.child() if rng.random() < 0.5 else facts
            possible &= learn(facts, space, witness)
        yield space, facts, possible


@seeds
def test_no_false_proofs(seed):
    proved = 0
    for space, facts, possible in situations(seed):
        for _ in range(6):
            goal, values = space.expression(space.rng.randint(1, 3))
            low, high = int(values[possible].min()), int(values[possible].max())
            assert not facts.nonnegative(goal - low - 1), goal
            assert not facts.within(goal, (low, high - 1)), goal
            assert not facts.differ(goal, Index(low)), goal
            assert low == high or not facts.equal(goal, Index(low)), goal
            proved += facts.nonnegative(goal - low)
    assert proved > 300


@seeds
def test_simplifying_keeps_values(seed):
    for space, facts, possible in situations(seed):
        for _ in range(6):
            index, values = space.expression(space.rng.randint(1, 3))
            for rewritten in (facts.simplify(index), facts.resolve(index)):
                assert (space.values(rewritten) == values)[possible].all(), index


@seeds
def test_sufficient_conditions_suffice(seed):
    found = 0
    for space, facts, possible in situations(seed):
        goal, values = space.expression(2)
        over, granted = frozenset(space.variables[: space.rng.randint(1, 2)]), []

        def accept(candidate):
            assert candidate.variables <= over
            holds = space.values(candidate) >= 0
            if taken := bool((holds & possible).any()):
                granted.append(holds)
            return taken

        if facts.sufficient(goal, over, accept):
            found += 1
            assert (values[np.all([possible, *granted], axis=0)] >= 0).all(), goal
    assert found > 30


@seeds
def test_injective_writes_never_collide(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(200):
        space = Space(rng, [(0, 4), (0, 4), (0, 3), (0, 3)])
        n, m, i, j = map(Index.of, space.variables)
        extents = [rng.choice([n, m, Index(rng.randint(1, 4))]) for _ in range(2)]
        strides = [Index(0), Index(0), Index(1), Index(1), Index(-1), Index(2), Index(4), n, m, n + 1, -m]
        indices = [
            rng.choice(strides) * i + rng.choice(strides) * j + rng.choice([0, 0, 0, 1, n, i // 2, j * i])
            for _ in range(rng.randint(1, 2))
        ]
        shape = [rng.choice([n, m, n * m, Index(3)]) for _ in indices]
        if Facts().injective(indices, shape, list(zip(space.variables[2:], extents))):
            proved += 1
            inside = (space.values(i) < space.values(extents[0])) & (
                space.values(j) < space.values(extents[1])
            )
            places = np.array([space.values(index) for index in (n, m, *indices)]).T[inside]
            assert len(np.unique(places, axis=0)) == len(places), (indices, extents)
    assert proved > 30


def test_proofs_that_passes_rely_on():
    variables = [counter() for _ in range(4)]
    n, m, i, j = map(Index.of, variables)
    facts = Facts()
    facts.assume_below(variables[2], n)
    facts.assume_below(variables[3], m)
    assert facts.inside(i * m + j, n * m)
    assert facts.inside(minimum(maximum(i - 1, 0), n - 1), n)
    assert facts.inside(i // 2, (n + 1) // 2)
    assert facts.simplify((i * m + j) // m) == i and facts.simplify((i * m + j) % m) == j
    assert not any(
        facts.inside(index + step, n) for index, step in itertools.product((i, n - 1 - i), (-1, 1))
    )
