"""A quick run of the derivatives of random programs. `tools/fuzz_derivatives.py` makes long ones."""

import pytest
from derivative_fuzzing import AGREES, FINE, judge


@pytest.mark.parametrize("nests", [False, True])
@pytest.mark.parametrize(
    ("first", "count", "natively", "order"), [(0, 8, False, 2), (8, 12, False, 1), (24, 2, True, 1)]
)
@pytest.mark.sampled(one_in=2)
def test_modes_agree_with_each_other_and_with_differences(first, count, natively, order, nests):
    verdicts = []
    for seed in range(first, first + count):
        verdict, program = judge(seed, natively, order, statements=3, nests=nests)
        assert verdict in FINE, f"seed {seed}: {verdict}\n{program.source}"
        verdicts.append(verdict)
    assert verdicts.count(AGREES) >= 0.75 * count
