"""Ring buffers and tiles."""

import os

import numpy as np
import pytest
from back_end import agrees_both_ways
from random_pipelines import random_pipeline
from support import agrees, normal
from workloads import IMAGES, box3, corner_energy

import volte as vt

SEEDS = range(*map(int, os.environ.get("VOLTE_PIPELINE_SEEDS", "0:12").split(":")))

pytestmark = pytest.mark.usefixtures("several_threads")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(one_in=3)
def test_a_random_pipeline_agrees_with_numpy(seed):
    pipeline, arguments = random_pipeline(seed)
    compiled = vt.jit(pipeline)
    for a in arguments:
        agrees(pipeline, a, compiler=lambda _: compiled)


def resampled(a):
    b = np.sin(a[:-2] + a[2:])
    up = np.cos(b[np.arange(2 * len(b)) // 2])
    return up[:-3:2] + 2 * up[3::2]


def planes(a):
    rough = np.sin(a[2:] + a[:-2] + a[1:-1])
    return rough[1:] * rough[:-1]


def each_image(a):
    rough = np.sin(a[:, 2:] + a[:, :-2])
    return rough[:, 1:] * rough[:, :-1]


def line(a):
    rough = np.exp(a[1:] - a[:-1])
    return rough[1:] - rough[:-1]


def softmax(a):
    odds = np.exp(a - a.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


CASES = [
    (IMAGES["harris"][0], (900, 700)),
    (IMAGES["blur_chain"][0], (1500, 500)),
    (resampled, (900, 700)),
    (planes, (200, 60, 50)),
    (each_image, (3, 400, 500)),
    (line, (600_000,)),
    (softmax, (3000, 200)),
]


@pytest.mark.parametrize(("f", "shape"), CASES)
def test_only_the_result_is_stored_whole(f, shape):
    a = normal(*shape)
    compiled = vt.jit(f)
    assert vt.profile(compiled, a).peak_bytes < 1.15 * a.nbytes
    agrees(f, a, compiler=lambda _: compiled)


@pytest.mark.parametrize(("f", "shape"), CASES[2:])
def test_strips_stay_in_bounds(f, shape):
    agrees_both_ways(f, normal(*(17 if size > 3 else size for size in shape[:-1]), 6))


def test_the_stages_of_a_gradient_slide_too():
    image = normal(900, 700)
    assert vt.profile(vt.grad(corner_energy), image).peak_bytes < 1.3 * image.nbytes


def test_a_stage_does_not_wait_past_a_write_to_what_it_reads():
    def f(a):
        rough = np.sin(box3(a))
        a[1:-1] = 0
        a[2:-2, 2:-2] += box3(rough)

    agrees(f, normal(80, 90))


def test_stages_written_as_loops_slide_too():
    def f(a):
        n, m = a.shape
        across, out = np.zeros((n, m)), np.zeros((n, m))
        for i in range(n):
            for j in range(1, m - 1):
                across[i, j] = np.sin(a[i, j - 1] + a[i, j] + a[i, j + 1])
        for i in range(1, n - 1):
            for j in range(m):
                out[i, j] = across[i - 1, j] + across[i, j] + across[i + 1, j]
        return out

    a = normal(300, 400)
    assert vt.profile(f, a).peak_bytes < 1.2 * a.nbytes
    for shape in [(300, 400), (1, 7), (7, 1), (5, 5)]:
        agrees(f, normal(*shape))


def test_a_wide_sink_gets_enough_tiles_for_threads_to_share():
    def f(x, y):
        return np.exp(x)[:, None] * y

    # Each tile of the exponentials is one allocation.
    assert vt.profile(f, normal(2000), normal(400)).allocations > 20
    agrees(f, normal(200), normal(400))
