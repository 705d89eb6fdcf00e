"""Each kind of kernel, at the sizes where its code changes course. The simulated GPU is full at 1024 threads."""

import re
import shutil

import numpy as np
import pytest
from gpu_support import agrees, assemble, gpu, on_gpu, simulated_only, widest  # noqa: F401
from support import assert_same, normal

import volte as vt
from volte.codegen import maths

RNG = np.random.default_rng(0)


def each_agrees(f, *calls, **options):
    """One compiled function serves all the calls."""
    function = on_gpu(f, **options)
    for arguments in calls:
        mine, theirs = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments] for _ in range(2))
        assert_same((function(*mine), mine), (f(*theirs), theirs))


def test_maps_of_every_size():
    each_agrees(lambda x: 2 * x + 1, *((normal(n),) for n in (5, 255, 257, 2047, 2048, 5121, 140_001, 0)))


def test_points_of_several_axes():
    shapes = ((5, 6, 7), (9, 17, 31), (5, 64, 33), (700, 5, 5))
    each_agrees(lambda a: a[1:, :-1, ::2] - a.T[::2, 1:, 1:].T, *((normal(*shape),) for shape in shapes))


@simulated_only
def test_points_beyond_32_bits_are_numbered_alike(monkeypatch):
    monkeypatch.setattr("volte.codegen.cuda.points.SMALL", 64)
    each_agrees(lambda a: a.T + 1, (normal(5, 7),), (normal(75, 71),))


def test_reductions_of_every_type():
    def totals(x, k):
        small = k.astype(np.int8)
        return (
            x.sum(),
            x.min(),
            np.argmax(x),
            small.max(),
            (k > 98).any(),
            np.bitwise_xor.reduce(k),
            np.sign(x).prod(),
        )

    each_agrees(totals, *((normal(n).astype("f4"), RNG.integers(100, size=n)) for n in (5, 300, 20_001)))


@simulated_only
def test_a_reduction_is_one_launch_and_repeats_its_bits(gpu):
    total, x = on_gpu(lambda x: np.sqrt(np.sum(x * x))), normal(30_000)
    assert len({total(x) for _ in range(4)}) == 1
    assert gpu.counts["cuLaunchKernel"] == 4 and widest(gpu) > 1000


def test_more_totals_than_shared_memory_takes_at_once(monkeypatch):
    monkeypatch.setattr("volte.codegen.cuda.together.LONGEST_ROW", 2)
    agrees(lambda x: (x.sum(), x.max(), (x * x).sum(), x.min(), np.abs(x).sum()), normal(3000))


def test_nans_and_signed_zeros_pass_through_reductions():
    x = normal(3000)
    x[1234] = np.nan
    agrees(lambda x: (x.max(), x.min(), np.argmin(x), np.nanmax(x)), x)


def test_a_reduction_for_each_row_or_column():
    shapes = ((300, 5), (40, 70), (5, 5000), (3000, 6), (33, 1025))
    each_agrees(lambda a: (a.sum(axis=1), a.max(axis=0)), *((normal(*shape),) for shape in shapes))


@simulated_only
def test_a_few_long_reductions_fill_the_device(gpu):
    agrees(lambda a: a.sum(axis=1), normal(5, 9000))
    assert widest(gpu) > 512


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda a, b: a @ b, [((70, 33), (33, 65)), ((5, 40), (40, 6)), ((30, 5), (5, 130))]),
        (lambda a, b: a.transpose(0, 2, 1) @ b, [((5, 19, 30), (5, 19, 31))]),
        (lambda a, b: np.abs(a[:, None] - b).min(axis=2), [((66, 18), (31, 18))]),
    ],
)
def test_contractions(gpu, f, shapes):
    each_agrees(f, *((normal(*left), normal(*right)) for left, right in shapes))
    assert gpu is None or gpu.launched[0][3] > 16_000


@simulated_only
def test_a_deep_product_is_cut_into_parts(gpu, monkeypatch):
    from volte.runtime.cuda import driver

    monkeypatch.setattr(driver.device(None), "resident_threads", 1 << 16)
    agrees(lambda a, b: a.T @ b, normal(400, 30), normal(400, 20))
    assert [blocks for _, blocks, _, shared in gpu.launched if shared > 16_000] == [3]


def test_colliding_updates_of_every_width(gpu):
    def deposit(places, x, size):
        sums, least, counts = np.zeros(size, "f4"), np.ones(size), np.zeros(size, "u1")
        np.add.at(sums, places, x.astype("f4"))
        np.minimum.at(least, places, x)
        np.add.at(counts, places, 3)
        return (
            sums,
            least,
            counts,
            vt.scatter(np.zeros(size, bool), places, x > 2, np.bitwise_or),
            np.bincount(places),
        )

    each_agrees(deposit, *((RNG.integers(size, size=3000), normal(3000), size) for size in (7, 9000)))
    assert gpu is None or {threads for _, _, threads, _ in gpu.launched} == {256}


@simulated_only
def test_only_small_arrays_are_privatised(gpu):
    count = on_gpu(lambda places, counts: np.add.at(counts, places, 1.0))
    for size in (50, 50_000):
        count(RNG.integers(size, size=2000), np.zeros(size))
    assert [shared for *_, shared in gpu.launched] == [400, 0]


def test_atomic_sums_keep_subnormals():
    def deposit(places, x):
        sums = np.zeros(5000, np.float32)
        np.add.at(sums, places, x)
        return sums

    arguments = np.arange(600) % 7, np.full(600, 1e-44, np.float32)
    np.testing.assert_array_equal(on_gpu(deposit)(*arguments), deposit(*arguments))


def test_the_last_write_wins(gpu):
    def assign(a, places, x):
        a[places] = x

    agrees(assign, normal(50), RNG.integers(-50, 40, size=2000), normal(2000))
    assert widest(gpu) > 1


def test_counting_in_a_plain_loop(gpu):
    def histogram(x, counts):
        for value in x:
            counts[int(abs(value) * 3)] += 1

    agrees(histogram, normal(2000), np.zeros(20, np.int64))
    assert widest(gpu) > 1


def positives(x):
    kept, count = np.zeros(len(x)), 0
    for value in x:
        if value > 0:
            kept[count] = value
            count += 1
    return kept, count


@pytest.mark.parametrize("f", [np.cumsum, lambda x: (x[x > 0], np.maximum.accumulate(x)), positives])
def test_running_totals_are_scans(gpu, f):
    each_agrees(f, *((normal(n),) for n in (5, 257, 17_000)))
    assert widest(gpu) > 2000


def compose(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def test_scan_and_reduce_with_any_operator(gpu):
    def both(a, b):
        return vt.scan(compose, (1.0, 0.0), (a, b)), vt.reduce(compose, (1.0, 0.0), (a, b))

    function = on_gpu(both)
    for n in (5, 33, 257, 17_000):
        a, b = RNG.uniform(0.9, 1.05, n), normal(n)
        want = np.empty((2, n))
        for k in range(n):
            want[:, k] = compose(want[:, k - 1] if k else (1.0, 0.0), (a[k], b[k]))
        assert_same(function(a, b), (tuple(want), tuple(want[:, -1])))
    assert widest(gpu) > 2000


def test_sorting(gpu):
    def order(a):
        return np.sort(a), np.argsort(a, axis=0, kind="stable"), np.median(a[0])

    calls = [(np.round(3 * normal(*shape)),) for shape in ((5, 33), (64, 70), (5, 513))]
    calls[1][0][1:, ::9] = np.nan
    each_agrees(order, *calls)
    assert widest(gpu) > 2000


def test_operators_on_rows_and_their_gradients():
    def loss(matrices, x, places):
        chained = vt.scan(np.matmul, np.eye(2), matrices)
        pooled = vt.scatter(np.zeros(7), places, x, lambda a, b: a + b + a * b, 0.0)
        return np.sum(chained**2) + np.sum(pooled**2) + vt.reduce(np.logaddexp, -np.inf, x)

    arguments = np.eye(2) + 0.1 * normal(70, 2, 2), 0.1 * normal(300), RNG.integers(7, size=300)
    slopes = vt.value_and_grad(loss, argnums=(0, 1))
    assert_same(on_gpu(slopes)(*arguments), slopes(*arguments))


def test_reduce_by_index_with_any_operator(gpu):
    def farthest(a, b):
        return (b[0], b[1]) if abs(b[0]) > abs(a[0]) else (a[0], a[1])

    def pool(places, x, size):
        return vt.scatter(
            (np.zeros(size), np.full(size, -1)), places, (x, np.arange(len(x))), farthest, (0.0, -1)
        )

    each_agrees(pool, *((RNG.integers(size, size=3000), normal(3000), size) for size in (7, 5000)))
    assert widest(gpu) >= 3000


@simulated_only
def test_nested_parallelism_follows_the_sizes(gpu):
    def normalise(a):
        for row in a:
            row -= row.mean()
            row /= np.abs(row).max()

    function, launches = on_gpu(normalise), []
    for a in (normal(500, 6), normal(5, 9000)):
        want = a.copy()
        normalise(want)
        function(a)
        assert_same(a, want)
        launches.append(gpu.counts.pop("cuLaunchKernel"))
    assert launches[0] == 1 and launches[1] >= 10


def halvings(x):
    steps = []
    while x > 1:
        x = x / 2
        steps.append(x)
    return sum(np.array(steps) ** 2)


def test_threads_allocate():
    def settle(x):
        while x > 1:
            x = np.sqrt(x) * 0.9
        return x

    x = RNG.uniform(0, 1e9, 700)
    assert_same(on_gpu(vt.vmap(halvings))(x), np.array([float(halvings(value)) for value in x]))
    assert_same(on_gpu(vt.vmap(vt.grad(settle)))(x), vt.vmap(vt.grad(settle))(x))


def test_a_kernel_with_more_parameters_than_the_driver_takes():
    agrees(
        lambda x, weights: x * weights[0] + sum(w * x for w in weights),
        normal(300),
        tuple(normal(520).tolist()),
    )


def test_exact_keeps_the_order_and_fuses_nothing():
    def polynomial(x, y):
        total = 0.0
        for a, b in zip(x, y):
            total += a * b
        return total, x * y + x

    x, y = normal(500), normal(2, 500)[0]
    for got, want in zip(on_gpu(polynomial, exact=True)(x, y), polynomial(x, y)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_elementary_function_is_the_cpus(dtype):
    names = sorted(maths.NAMES - {"erf", "erfc"}) + ["sqrt", "floor", "ceil", "rint", "trunc", "floor_divide"]
    ufuncs = tuple(getattr(np, name) for name in names)

    def table(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs]

    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 1e30, -1e22, 1.0, -1.0]
    x = np.concatenate([special, normal(60), 50 * normal(30)]).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = table(x, x[::-1].copy())
    for name, got, want in zip(names, on_gpu(table)(x, x[::-1].copy()), wanted):
        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, atol=2e-45, err_msg=name)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integers_on_their_edges(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 63, 64, limits.max - 1, -(limits.min < 0)], dtype)

    def table(a, b):
        return (
            a // b,
            a % b,
            a << b,
            a >> b,
            a * b,
            abs(a),
            a ** (b & 7),
            a.astype("f4"),
            a // 7,
            np.maximum(a, b),
        )

    agrees(table, edges[:, None], edges)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="it needs ptxas")
def test_a_stencil_has_the_code_that_bandwidth_needs():
    ptx = vt.lower(on_gpu(lambda a: a[1:, 1:] - a[:-1, :-1]), normal(9, 11).astype("f4")).ptx
    accesses = re.findall(r"\b(?:ld|st)\.(?!param)[\w.]+", ptx)
    assert set(accesses) == {"ld.global.nc.b32", "st.global.b32"}
    assert "ld" * 8 + "st" * 4 in "".join(access[:2] for access in accesses)
    for report in assemble(ptx, "-v"):
        assert " 0 bytes stack frame" in report and int(re.search(r"Used (\d+) registers", report)[1]) <= 64
