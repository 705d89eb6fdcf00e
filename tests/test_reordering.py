"""Reordering passes against CPython, on random nests. `VOLTE_NEST_SEEDS=first:stop` runs others."""

import os
import runpy

import numpy as np
import pytest
from random_dependences import Nests
from support import agrees

import volte as vt

SEEDS = range(*map(int, os.environ.get("VOLTE_NEST_SEEDS", "0:25").split(":")))


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(one_in=3)
def test_a_random_nest_agrees_with_python(seed, tmp_path):
    (tmp_path / "nest.py").write_text(source := Nests(seed).source())
    print(source)
    f = runpy.run_path(str(tmp_path / "nest.py"))["f"]
    compiled, rng = vt.jit(f), np.random.default_rng(seed)
    for n, m in [(7, 9), (37, 21), (150, 231)]:
        agrees(
            f,
            *rng.normal(size=(2, n, m)),
            rng.normal(size=n),
            rng.normal(size=m),
            compiler=lambda _: compiled,
        )
