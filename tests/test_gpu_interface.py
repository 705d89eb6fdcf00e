"""What surrounds a call on the GPU: errors, other libraries' arrays, inspection, the cache, threads and forks."""

import ctypes
import gc
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_support import gpu, on_gpu, simulated_only  # noqa: F401
from support import assert_same, normal
from test_runtime_support import run_script

import volte as vt
from volte.runtime.cuda import dlpack, driver

START = "from gpu_support import *\nimport numpy as np\ngpu = None if ON_HARDWARE else simulated_driver()\n"


def double(x):
    return 2 * x


class Interfaced:
    """Another library's array, whose values arrive by a copy that is still queued on a stream of its own."""

    def __init__(self, values, ordinal=0, read_only=False):
        self.values, self.ordinal, self.read_only = values, ordinal, read_only
        with driver.device(ordinal).entered():
            self.address, staging = (int(driver.call("cuMemAlloc", values.nbytes)) for _ in range(2))
            driver.call("cuMemcpyHtoD", staging, values.ctypes.data, values.nbytes)
            driver.call("cuCtxSynchronize")
            self.stream = int(driver.call("cuStreamCreate", 1))
            driver.call("cuMemcpyDtoDAsync", self.address, staging, values.nbytes, self.stream)

    def view(self, pick):
        part = pick(self.values)
        interface = self.__cuda_array_interface__ | {"shape": part.shape, "strides": part.strides}
        interface["data"] = (self.address + part.ctypes.data - self.values.ctypes.data, False)
        return types.SimpleNamespace(__cuda_array_interface__=interface)

    @property
    def __cuda_array_interface__(self):
        shape, typestr, data = self.values.shape, self.values.dtype.str, (self.address, self.read_only)
        return {"version": 3, "shape": shape, "typestr": typestr, "data": data, "stream": self.stream}

    def download(self):
        values = np.empty_like(self.values)
        with driver.device(self.ordinal).entered():
            driver.call("cuMemcpyDtoH", values.ctypes.data, self.address, values.nbytes)
        return values


class Packed(Interfaced):
    """One that speaks the first DLPack, which had no versions."""

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, stream=None):
        assert stream == 1
        with driver.device(self.ordinal).entered():
            driver.call("cuStreamSynchronize", self.stream)
        capsule = self.values.__dlpack__()
        opener = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        record = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(record).value = self.address
        (ctypes.c_int32 * 2).from_address(record + 8)[:] = self.__dlpack_device__()
        return capsule


@pytest.mark.parametrize("kind", [Interfaced, Packed])
def test_device_arrays_pass_without_a_copy(gpu, kind):
    def advance(state, rate):
        state["x"] += rate
        return state["x"], {"twice": 2 * state["x"]}, state["x"].sum()

    x = kind(normal(30, 20))
    before = gpu and gpu.counts["bytes in"]
    same, new, total = on_gpu(advance)({"x": x}, 0.5)
    assert gpu is None or (gpu.counts["bytes in"], gpu.counts["bytes out"]) == (before, 8)
    assert same is x and isinstance(total, np.float64)
    want = normal(30, 20) + 0.5
    assert_same((x.download(), np.asarray(new["twice"]), total), (want, 2 * want, want.sum()))
    assert_same(np.asarray(on_gpu(double)(new["twice"])), 4 * want)


def test_views_of_device_arrays():
    def blend(a, b, weights):
        a += weights * b
        return a[::-2], [float(value) for value in a if value > 0]

    x, want, weights = Interfaced(normal(60)), normal(60), normal(20)
    picks = (lambda x: x[:40:2], lambda x: x[29:9:-1])
    view, listed = on_gpu(blend)(*map(x.view, picks), weights)
    assert_same((np.asarray(view), listed), blend(*(pick(want) for pick in picks), weights))
    assert_same(x.download(), want)
    assert view.__cuda_array_interface__["data"][0] == x.address + 38 * 8


def test_overlap_is_seen_between_device_arrays_of_very_different_sizes():
    def shift(head, whole):
        head += whole[1:10]

    x, want = Interfaced(normal(100_000)), normal(100_000)
    on_gpu(shift)(x.view(lambda x: x[:9]), x)
    shift(want[:9], want)
    assert_same(x.download(), want)


def test_a_read_only_device_array_is_not_written():
    def clear(x):
        x[:] = 0

    with pytest.raises(ValueError, match="read-only"):
        on_gpu(clear)(Interfaced(normal(9), read_only=True))


def test_results_come_as_the_first_arguments_kind(monkeypatch):
    def from_dlpack(array):
        capsule = array.__dlpack__(stream=7, max_version=(1, 1))
        tensor, _ = dlpack.contents(capsule)
        assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__() == (2, 0)
        assert tensor.data == array.__cuda_array_interface__["data"][0]
        return types.SimpleNamespace(dtype=tensor.dtype, shape=tensor.shape[: tensor.rank])

    monkeypatch.setattr(sys.modules[__name__], "from_dlpack", from_dlpack, raising=False)
    result = on_gpu(lambda x: x.T * 1j)(Packed(normal(5, 6)))
    assert (result.dtype, result.shape) == (np.complex128, [6, 5])


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_capsules_are_read_as_their_makers_mean_them(library):
    array = pytest.importorskip(library).asarray(np.arange(12, dtype="i2").reshape(3, 4))
    for capsule in (array.__dlpack__(), array.__dlpack__(max_version=dlpack.VERSION)):
        tensor, _ = dlpack.contents(capsule)
        assert (tensor.dtype, tensor.shape[: tensor.rank], tensor.device_type) == (np.int16, [3, 4], 1)
        assert ctypes.c_int16.from_address(tensor.data + tensor.byte_offset + 10).value == 5


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
def test_real_libraries(gpu, library):
    if gpu is not None:
        pytest.skip("it needs a real GPU")
    module, x = pytest.importorskip(library), normal(1000, 1000).astype("f4")
    try:
        if library == "torch":
            array = module.asarray(x, device="cuda")
        else:
            array = (
                module.asarray(x) if library == "cupy" else module.device_put(x, module.devices("cuda")[0])
            )
    except (AssertionError, RuntimeError):
        pytest.skip(f"this {library} has no CUDA")
    result = on_gpu(double)(array @ array.T * 0 + array)
    assert type(result) is type(array) and bool((result == 2 * array).all())


@simulated_only
def test_a_result_is_not_reused_while_another_stream_reads_it(gpu):
    twice, x, reader = on_gpu(double), Interfaced(normal(50)), Interfaced(np.zeros(50))
    result = twice(x)
    address = result.__cuda_array_interface__["data"][0]
    with driver.device(0).entered():
        driver.call("cuMemcpyDtoDAsync", reader.address, address, 400, reader.stream)
    del result
    kept = [twice(twice(x)) for _ in range(3)]
    with driver.device(0).entered():
        driver.call("cuStreamSynchronize", reader.stream)
    assert_same((reader.download(), np.asarray(kept[0])), (2 * normal(50), 4 * normal(50)))


@simulated_only
def test_a_call_runs_where_its_arguments_are():
    add = on_gpu(np.add)
    assert add(Packed(normal(9), ordinal=1), normal(9)).__dlpack_device__() == (2, 1)
    with pytest.raises(ValueError, match="different GPUs: 0, 1"):
        add(Interfaced(normal(9), ordinal=1), Packed(normal(9)))


def test_checks_raise_what_numpy_raises_and_guard_later_kernels():
    def gather(x, places):
        return vt.grad(lambda x: x[places].sum())(x)

    function, places = on_gpu(gather), np.arange(3000) % 50
    places[1777] = 10**12
    with pytest.raises(
        IndexError, match="index 1000000000000 is out of bounds for axis 0 with size 50"
    ) as caught:
        function(normal(50), places)
    assert "x[places].sum()" in caught.value.__notes__[0]
    assert_same(function(normal(50), places % 50), gather(normal(50), places % 50))


def test_a_loop_that_only_a_check_ends():
    def run_away(x, places):
        while True:
            x[places] += 1
            places += 1

    with pytest.raises(IndexError):
        on_gpu(run_away)(normal(40), np.arange(9))


def test_prints_come_in_order_and_not_after_a_failure(capsys):
    def report(x, places):
        for k in range(3):
            print(k, x[:2], x[places + k].sum())

    with pytest.raises(IndexError):
        on_gpu(report)(np.arange(11.0), np.arange(10))
    assert capsys.readouterr().out == "0 [0. 1.] 45.0\n1 [0. 1.] 55.0\n"


@simulated_only
def test_running_out_of_memory_leaves_the_device_usable(gpu):
    def spread(x, n):
        return np.cumsum(np.ones(n) * x[0])[-1] + x

    function = on_gpu(spread)
    for n in (10**9, 2**52):
        with pytest.raises(MemoryError, match=r"Unable to allocate [\d,]+ bytes on GPU 0"):
            function(normal(9), n)
    assert_same(function(normal(9), 50), spread(normal(9), 50))


@simulated_only
def test_the_pool_gives_way_and_nothing_leaks(gpu, monkeypatch):
    function = on_gpu(lambda n: np.ones(n))
    gc.collect()
    function(9)
    held = (
        sum(size for size, device in gpu.allocations.values() if device == 0)
        - driver.device(0).pool.cached_bytes
    )
    monkeypatch.setattr(gpu, "total_bytes", held + 100_000)
    assert [function(n).sum() for n in (8000, 9000, 10_000, 11_000)] == [8000, 9000, 10_000, 11_000]


@simulated_only
def test_a_call_is_repeated_until_its_threads_have_room(gpu, monkeypatch):
    def count_halvings(x, calls):
        calls += 1
        for i in range(len(x)):
            steps = [x[i]]
            while steps[-1] > 1:
                steps.append(steps[-1] / 2)
            x[i] = len(steps)

    monkeypatch.setattr("volte.runtime.cuda.execution.FIRST_SCRATCH_BYTES", 4096)
    x, calls = Interfaced(2.0 ** np.arange(300)), np.zeros(5)
    on_gpu(count_halvings)(x, calls)
    assert_same((x.download(), calls), (np.arange(300) + 1.0, np.ones(5)))
    assert gpu.counts["cuMemGetInfo"] > 1


def test_what_has_no_gpu_form_is_refused_at_its_line():
    def noisy(x, rng):
        return x + rng.normal()

    def depth(n):
        return 0 if n < 1 else 1 + depth(n // 2)

    with pytest.raises(vt.CompileError, match=r"(?s)no GPU form.*x \+ rng.normal\(\)"):
        on_gpu(noisy)(normal(9), np.random.default_rng(0))
    with pytest.raises(vt.CompileError, match=r"(?s)recursion has no GPU form.*depth\(n // 2\)"):
        on_gpu(depth)(9)


def test_nothing_falls_back_to_the_cpu(tmp_path):
    twice = on_gpu(double)
    with pytest.raises(vt.CompileError, match="outermost `jit`"):
        vt.grad(lambda x: twice(x).sum())(normal(9))
    with pytest.raises(vt.CompileError, match="only for a CPU"):
        vt.export(twice, normal(9), path=tmp_path, name="twice")
    with pytest.raises(ValueError, match='"cpu" or "cuda"'):
        vt.jit(double, device="gpu")
    assert vt.lower(vt.jit(device="cuda")(lambda x: vt.jit(double)(twice(x))), normal(9)).ptx


@simulated_only
def test_a_machine_that_lacks_something_says_what():
    script = """
import sys, numpy as np, volte as vt
from unittest import mock
running = vt.jit(np.cumsum, device="cuda")
def attempt():
    try:
        print(running(np.ones(5)).sum())
    except Exception as error:
        print(type(error).__name__, error)
sys.modules["cuda.bindings"] = None
assert ".entry" in vt.lower(running, np.ones(5)).ptx
attempt()
del sys.modules["cuda.bindings"]
with mock.patch("cuda.bindings.driver.cuInit", side_effect=RuntimeError("no libcuda")):
    attempt()
from gpu_support import simulated_driver
for setting in ({"devices": 0}, {"version": 11080}, {"version": 12000}):
    with mock.patch.multiple(simulated_driver(), **setting):
        attempt()
"""
    extra, no_driver, no_gpu, old, result = run_script(script).splitlines()
    assert extra.startswith("ImportError") and 'pip install ".[cuda]"' in extra
    assert "needs an NVIDIA driver" in no_driver and "finds none" in no_gpu and "CUDA 12 or later" in old
    assert result == "15.0"


def test_the_cache_pickles_and_forks(tmp_path):
    (tmp_path / "twice.pickle").write_bytes(pickle.dumps(on_gpu(np.cumsum)))
    script = f"""{START}
import os, pathlib, pickle
running = pickle.loads(pathlib.Path(r"{tmp_path}/twice.pickle").read_bytes())
print(running(np.ones(9))[-1], vt.stats().compiles, vt.jit(np.cumsum)(np.ones(9))[-1], vt.stats().compiles, flush=True)
if not os.fork():
    try:
        running(np.ones(9))
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert_same(on_gpu(np.cumsum)(np.ones(9)), np.arange(1.0, 10))
    assert run_script(script).split() == ["9.0", "0", "9.0", "1", "True"]


def test_threads_share_a_function_and_keep_their_contexts():
    function = on_gpu(lambda x, k: np.sum(x * k))

    def call(k):
        return function(np.ones(500), k), int(driver.call("cuCtxGetCurrent"))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(12))) == [(500.0 * k, 0) for k in range(12)]


@simulated_only
def test_arguments_are_copied_once_whichever_variant_takes_them(gpu):
    function = on_gpu(lambda x, y: x * y.sum())
    for n in (1, 2, 3):
        function(normal(1000), normal(n))
    gpu.counts.clear()
    function(normal(1000), normal(3))
    assert gpu.counts["bytes in"] == 8 * 1003


def test_explain_lower_and_profile():
    def relax(u, steps):
        for _ in range(steps):
            u = u - u.mean()
        for i in range(1, len(u)):
            u[i] = np.sin(u[i - 1])
        return u

    function = on_gpu(relax)
    text = str(vt.explain(function, normal(1000), 3))
    for remark in (
        "a loop on the host, which launches",
        "a kernel, spread over",
        "one thread of the GPU, because",
    ):
        assert remark in text
    code = vt.lower(function, normal(1000), 3)
    assert (
        ".entry volte_relax_0_line_" in code.ptx
        and "volte_device_launch" in code.llvm
        and "grid" in code.ir["grids"]
    )
    measured = vt.profile(function, normal(1000), 3)
    assert_same(measured.result, relax(normal(1000), 3))
    assert 8000 <= measured.peak_bytes < 25_000 and measured.allocations > 0
