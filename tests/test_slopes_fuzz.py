"""A seeded share of what `tools/fuzz_slopes.py` checks."""

import pytest
import random_functions
import random_operations
from random_functions import Case, wrong_secant, wrong_step


@pytest.mark.parametrize("start", range(0, 400, 100))
@pytest.mark.parametrize("check", [random_functions.check, random_operations.check], ids=["python", "ir"])
@pytest.mark.sampled(one_in=2)
def test_no_bound_is_unsound(start, check):
    results = [check(seed, bisect=seed % 4 == 0) for seed in range(start, start + 100)]
    assert [report for _, report in results if report] == []
    assert sum(outcome == "decided" for outcome, _ in results) >= 40


def test_brute_force_notices_a_wrong_bound():
    whole = Case("def f(x, y):\n    return x - 2 if x > 2 else x\n", int, None, None)
    real = Case(whole.source, float, None, None)
    assert wrong_step(whole, whole.function(), 0, 1) and not wrong_step(whole, whole.function(), -1, 1)
    assert wrong_secant(real, real.function(), -100, 1)
