"""Soundness and completeness on seeded random programs. `tools/fuzz_inverses.py` runs many more."""

import pytest
from inverse_fuzzing import HOLDS, judge


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(one_in=2)
def test_the_laws_hold(seed):
    verdict, program = judge(seed)
    assert verdict == HOLDS, program.source
