"""`explain`, `lower`, `profile` and `stats`."""

import numpy as np
from support import normal
from workloads import harris

import volte as vt


def mixed(x, at):
    for i in range(1, len(x)):
        x[i] += x[i - 1] if x[i] < 1 else 0
    return np.sum(np.exp(x[at]) * 2)


def test_explain_speaks_of_each_line():
    text = str(vt.explain(mixed, normal(9), np.arange(9)))
    loop, _, total = text.partition("return np.sum")
    assert "for i in range(1, len(x)):" in loop
    assert "runs in order, because an iteration may touch" in loop
    assert "vectorised" not in loop
    assert all(word in total for word in ("fused", "vectorised", "threaded", "IndexError"))


def test_explain_shows_ring_buffers():
    assert "ring buffer of 3 rows" in str(vt.explain(harris, normal(9, 9)))


def test_source_never_becomes_markup():
    page = vt.explain(lambda x: np.sum(x < len("<script>")), normal(9))._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_lower_shows_every_stage_and_runs_nothing():
    x, before = normal(9), vt.stats().compiles
    lowered = vt.lower(mixed, x, np.arange(9))
    assert "reduce add" in lowered.ir["fuse"]
    assert "-lane" in lowered.ir["schedule"]
    assert "mixed" in lowered.llvm and "mixed" in lowered.asm
    assert (x == normal(9)).all() and vt.stats().compiles == before


def test_profile_counts_the_result():
    run = vt.profile(np.sin, normal(1000))
    assert (run.peak_bytes, run.allocations, run.threads) == (8000, 1, 1)
    np.testing.assert_allclose(run.result, np.sin(normal(1000)))
