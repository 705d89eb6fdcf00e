"""`volte.dask` on a cluster of processes, and what it refuses."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import volte as vt
from volte.runtime import thread_count
from volte.runtime.threads import usable_processors

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from volte.dask import stencil, sum_value_and_grad  # noqa: E402

SCALE = 1.0
UNEVEN = ((17, 2, 30, 11), (5, 31, 14))
ON_LOOPBACK = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, **ON_LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def diffuse(heat, conductivity, steps):
    for _ in range(steps):
        around = heat[2:, 1:-1] + heat[:-2, 1:-1] + heat[1:-1, 2:] + heat[1:-1, :-2]
        heat[1:-1, 1:-1] += 0.1 * conductivity[1:-1, 1:-1] * (around - 4 * heat[1:-1, 1:-1])
        heat[0], heat[:, -1] = heat[1], 1.0
    return heat


def fields():
    return np.random.default_rng(0).uniform(size=(2, 60, 50))


def test_uneven_chunks_give_the_single_process_result(client):
    heat, conductivity = fields()
    found = stencil(diffuse)(da.from_array(heat, UNEVEN), da.from_array(conductivity, (30, 50)), steps=3)
    assert min(found.numblocks) > 1
    np.testing.assert_array_equal(found.compute(), vt.jit(diffuse)(heat.copy(), conductivity, 3))


def test_workers_share_the_cores(client):
    stencil(lambda x: x + 1)(da.zeros(80, chunks=10)).compute()
    assert min(client.run(thread_count).values()) == max(1, usable_processors() // 2)


def misfit(model, x, y):
    return np.sum((np.tanh(x @ model["weights"]) + model["bias"] - y) ** 2)


def test_values_and_gradients_are_summed_over_chunks(client):
    rng = np.random.default_rng(0)
    model, x, y = (
        {"weights": rng.normal(size=6), "bias": 0.5},
        rng.normal(size=(100, 6)),
        rng.normal(size=100),
    )
    total = sum_value_and_grad(misfit)(model, da.from_array(x, (9, 4)), da.from_array(y, ((50, 0, 50),)))
    expected, slopes = vt.value_and_grad(misfit)(model, x, y)
    model["weights"][:] = 0
    value, gradient = total.compute()
    np.testing.assert_allclose([value, gradient["bias"]], [expected, slopes["bias"]])
    np.testing.assert_allclose(gradient["weights"], slopes["weights"])


def positive(x):
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError("negative")
    return x


def test_an_error_reaches_the_caller(client):
    with pytest.raises(ValueError, match="negative"):
        stencil(positive)(da.from_array(20.0 - np.arange(22), 7)).compute()


def scaled(x):
    return SCALE * x


def test_a_worker_with_other_globals_says_so(client, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(RuntimeError, match="`SCALE`"):
        stencil(scaled)(da.ones(20, chunks=10)).compute()


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def test_peak_memory_stays_flat_when_the_array_grows_tenfold(client):
    smooth, peaks = stencil(lambda x: x[2:] + x[:-2]), []
    for chunks in (16, 160):
        x = da.random.default_rng(0).random((512 * chunks, 1024), chunks=(512, 1024))
        assert smooth(x).mean().compute() == pytest.approx(1, abs=0.01)
        peaks.append(max(client.run(peak_bytes).values()))
    assert peaks[1] - peaks[0] < x.nbytes / 10


def fatal_once(block, marker, block_id=None):
    if block_id == (2, 1) and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block


def test_the_result_survives_a_killed_worker(client, tmp_path):
    heat, conductivity = fields()
    doomed = da.from_array(heat, UNEVEN).map_blocks(fatal_once, tmp_path / "killed", meta=heat[:0])
    found = stencil(diffuse)(doomed, da.from_array(conductivity, UNEVEN), 3).compute()
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(found, vt.jit(diffuse)(heat.copy(), conductivity, 3))


CELL = """
GAIN = 3.0

@vt.custom_jvp
def amplified(x):
    return GAIN * x

@vt.jit
def helper(x):
    return amplified(x[1:])

@stencil
@vt.jit
def difference(x):
    return helper(x) - x[:-1]
"""

NOTEBOOK = f"""
import linecache
import dask.array as da, distributed, numpy as np, volte as vt
from volte.dask import stencil

if __name__ == "__main__":
    linecache.cache["<cell>"] = (0, None, {CELL!r}.splitlines(True), "<cell>")
    exec(compile({CELL!r}, "<cell>", "exec"))
    with distributed.LocalCluster(n_workers=1, **{ON_LOOPBACK}) as cluster, distributed.Client(cluster):
        print(difference(da.arange(12.0, chunks=6)).sum().compute())
"""


def test_functions_decorated_in_a_notebook_reach_the_workers(tmp_path):
    (script := tmp_path / "notebook.py").write_text(NOTEBOOK)
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert finished.stdout.strip() == "143.0", finished.stderr


def several(image, weights):
    rows = np.cumsum(image, axis=1)
    return {"turned": (rows[1:] - rows[:-1]).T, "signs": (image[:, :, None] * weights > 0, image * 1j)}


def test_trees_of_results_and_whole_axes():
    image, weights = fields()[0] - 0.5, np.array([1.0, -1.0])
    found = stencil(several)(da.from_array(image, (UNEVEN[0], -1)), weights)
    turned, signs, imaginary = da.compute(found["turned"], *found["signs"], scheduler="threads")
    expected = several(image, weights)
    np.testing.assert_allclose(turned, expected["turned"])
    np.testing.assert_array_equal(signs, expected["signs"][0])
    np.testing.assert_array_equal(imaginary, expected["signs"][1])
    with pytest.raises(vt.CompileError, match=r"(?s)axis 1.*cumsum"):
        stencil(several)(da.from_array(image, UNEVEN), weights)


def test_an_array_far_larger_than_memory_is_only_planned():
    huge = da.ones((2**20, 2**20), chunks=(2**16, 2**20))
    assert stencil(diffuse)(huge, huge, 100).shape == huge.shape


def test_bad_arguments_are_refused_by_name():
    x = da.ones((20, 20), chunks=10)
    with pytest.raises(TypeError, match="no argument is a Dask array"):
        stencil(diffuse)(*fields(), 1)
    with pytest.raises(ValueError, match="`conductivity` has the shape"):
        stencil(diffuse)(x, x[1:], 1)
    with pytest.raises(ValueError, match="`x` has chunks of unknown size"):
        stencil(scaled)(x[0][x[0] > 0])
    with pytest.raises(vt.CompileError, match="as a Dask array"):
        stencil(diffuse)(x, np.ones((20, 20)), 1)
    with pytest.raises(vt.CompileError, match="must return an array"):
        stencil(lambda x: None)(x)
    with pytest.raises(TypeError, match="`x` is a Dask array"):
        sum_value_and_grad(misfit, 1)({}, x, x)
