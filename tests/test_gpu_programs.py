"""Whole programs on the GPU: their values, gradients and inverses, and how seldom the host waits."""

import doctest
from pathlib import Path

import numpy as np
import programs
import pytest
from fuzzing import FINE, judge
from gpu_support import agrees, gpu, on_gpu, simulated_only  # noqa: F401
from support import assert_same, normal
from workloads import WORKLOADS

import volte as vt


@pytest.mark.parametrize(
    "name", ["wave", "lennard_jones", "mixture", "deposit", "network", "corner_energy", "garch"]
)
def test_a_workload_and_its_gradient(name):
    f, make = WORKLOADS[name]
    value, gradient = vt.value_and_grad(on_gpu(f))(*make(False))
    assert_same(value, f(*make(False)))
    assert_same(gradient, vt.grad(f)(*make(False)))


@pytest.mark.parametrize("name", ["projection_flow", "k_means", "radix2_fft", "page_rank", "edit_distance"])
@pytest.mark.sampled(one_in=2)
def test_a_program(name):
    f, make = (programs.ARRAY_STYLE | programs.LOOP_STYLE)[name]
    agrees(f, *make(False))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program(seed):
    verdict, program = judge(seed, natively=True, device="cuda")
    assert verdict in FINE, program.source


@simulated_only
@pytest.mark.parametrize(("transform", "launches_a_step"), [(on_gpu, 2), (lambda f: on_gpu(vt.grad(f)), 6)])
def test_a_time_loop_never_waits(gpu, transform, launches_a_step):
    wave, make = WORKLOADS["wave"]
    function, (speed, source, observed), counts = transform(wave), make(False), []
    for steps in (12, 6, 12):
        gpu.counts.clear()
        function(speed, source[:steps], observed[:steps])
        counts.append(gpu.counts.copy())
    assert counts[2]["cuLaunchKernel"] - counts[1]["cuLaunchKernel"] <= 6 * launches_a_step
    for name in ("cuMemcpyDtoH", "cuMemcpyHtoD", "cuStreamSynchronize"):
        assert counts[2][name] == counts[1][name] <= 3
    assert counts[2]["cuMemAlloc"] == 0


@simulated_only
def test_a_loop_waits_once_for_its_condition(gpu):
    def shrink(x):
        rounds, scale = 0, 1.0
        while np.sum(x * x) > 1e-3:
            scale = 0.5 * scale + 0.1 * x.max() / (1 + np.abs(x).max())
            x, rounds = x * scale, rounds + 1
        return rounds

    rounds = on_gpu(shrink)(normal(100))
    assert rounds == shrink(normal(100)) and rounds <= gpu.counts["cuMemcpyDtoH"] <= rounds + 2


def test_an_elementwise_inverse():
    def squash(x):
        return np.tanh(0.5 * x) * 3 + 1

    x = normal(500)
    for undo in (vt.inverse(on_gpu(squash)), on_gpu(vt.inverse(squash))):
        assert vt.lower(undo, squash(x)).ptx
        assert_same(undo(squash(x)), x)
    with pytest.raises(vt.NoSolution):
        undo(np.full(500, 9.0))
    assert_same(vt.inverse(on_gpu(lambda x: x**3 + x))(x**3 + x), x)


@simulated_only
def test_every_transform_stays_on_the_device(gpu):
    def plain(x):
        return np.sin(x) * x.sum()

    x = normal(20)
    for use in (
        lambda f: vt.jvp(f, (x,), (x,)),
        lambda f: vt.jacobian(f)(x),
        lambda f: vt.vmap(f)(normal(6, 20)),
    ):
        gpu.counts.clear()
        assert_same(use(on_gpu(plain)), use(plain))
        assert gpu.counts["cuLaunchKernel"]
    _, pull = vt.vjp(on_gpu(plain), x)
    gpu.counts.clear()
    assert_same(pull(x), vt.vjp(plain, x)[1](x))
    assert gpu.counts["cuLaunchKernel"]


def test_the_manuals_example():
    page = Path(__file__).parents[1] / "docs" / "gpu.md"
    outcome = doctest.testfile(str(page), module_relative=False)
    assert outcome.attempted and not outcome.failed


def test_helpers_and_tables():
    @vt.noinline
    def shifted(a, k):
        a[k] += 1
        return a * np.array([3.0, 1, 4, 1, 5, 9, 2])[np.arange(len(a)) % 7]

    agrees(lambda a, k: shifted(shifted(a, k), k + 1), normal(50), 3)


def test_views_and_overlapping_arguments():
    def blend(a, b, z):
        a += b[::-1]
        return a[::2], z.imag, z * 2j

    function = on_gpu(blend)
    mine, theirs, z = normal(60), normal(60), normal(9) + 1j
    got, want = (f(x[:40:2], x[10:30], z) for f, x in ((function, mine), (blend, theirs)))
    assert_same((got, mine), (want, theirs))
    assert np.shares_memory(got[0], mine)
