"""Slopes of index expressions."""

import random

import numpy as np
import pytest
from random_indices import Space

from volte.analysis.index_slopes import index_slope
from volte.ir.facts import Facts
from volte.ir.index import Index, maximum, minimum
from volte.ir.types import counter


def test_footprint_ends():
    size, row = counter(), counter()
    n, i, facts = Index.of(size), Index.of(row), Facts()
    facts.assume_below(row, n)
    expected = [
        (minimum(maximum(i - 1, 0), n - 1), (0, 1)),
        ((i + 3) // 2, (0, 1)),
        (2 * i + n, (2, 2)),
        (n - 1 - i, (-1, -1)),
        (n // 2, (0, 0)),
        (i % 4, (-3, 1)),
        (i - i // 2, (0, 1)),
        (minimum(i, n), (1, 1)),
        ((3 * i + 1) // 2, (1, 2)),
        (i // n, (0, 1)),
        (i * n, (1, 2**53)),
    ]
    for index, slope in expected:
        assert index_slope(index, row, facts) == slope, index
    assert index_slope(i * i, row, facts)[0] == 0


@pytest.mark.parametrize("seed", range(4))
def test_every_step_is_within_the_bounds(seed):
    rng = random.Random(seed)
    for _ in range(400):
        space, facts = Space(rng), Facts()
        known, values = space.expression(1)
        facts.assume_nonnegative(known)
        axis = rng.randrange(3)
        shape = [var.interval[1] - var.interval[0] + 1 for var in space.variables]
        holds = np.moveaxis((values >= 0).reshape(shape), axis, 0)
        index, values = space.expression(rng.randint(1, 4))
        steps = np.diff(np.moveaxis(values.reshape(shape), axis, 0), axis=0)[holds[1:] & holds[:-1]]
        low, high = index_slope(index, space.variables[axis], facts)
        assert all(low <= step <= high for step in set(steps.tolist())), (index, known)
