"""The halo that is inferred gives the whole array's answer, and what is no stencil is refused with its line."""

import math
import os
import runpy

import numpy as np
import pytest

import volte as vt

da = pytest.importorskip("dask.array")
pytest.importorskip("distributed")

from volte.dask import stencil  # noqa: E402
from volte.interop import with_dask  # noqa: E402

RADIUS = 3
WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0, 0.25, 7.0])


def pointwise(x):
    return np.sin(x) + 1


def fixed_borders(x):
    out = x.copy()
    out[1:-1] = x[2:] + x[:-2]
    out[0], out[-1] = 0.0, x[-3]
    return out


def valid(x):
    return x[3:] - 2 * x[1:-2] + x[:-3]


def longer(x):
    return np.convolve(x, WEIGHTS)


def convolved(x):
    return np.convolve(x, WEIGHTS, "same")


def edge(x):
    padded = np.pad(x, 1, mode="edge")
    return padded[2:] + padded[:-2]


def reflected(x):
    padded = np.pad(x, 2, mode="reflect")
    return padded[4:] - 3 * padded[:-4]


def zero_padded(x):
    padded = np.pad(x, (2, 0))
    return padded[2:] + padded[:-2]


def gradient(x):
    return np.gradient(np.gradient(x))


def guarded(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        for step in range(-RADIUS, RADIUS + 1):
            if 0 <= i + step < len(x):
                out[i] += x[i + step] * step
    return out


def clamped(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[max(i - 2, 0)] - x[min(i + 1, len(x) - 1)]
    return out


def shrinking_window(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[max(i - 2, 0) : i + 3].mean()
    return out


def median(x):
    out = x.copy()
    for i in range(2, len(x) - 2):
        out[i] = np.median(x[i - 2 : i + 3])
    return out


def special_ends(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        if i == 0 or i == len(x) - 1:
            out[i] = -x[i]
        else:
            out[i] = x[i - 1] * x[i + 1]
    return out


def upwind(x):
    out = np.zeros_like(x)
    for i in range(1, len(x) - 2):
        if x[i + 2] > 0:
            out[i] = x[i - 1]
    return out


def scattered(x):
    out = np.zeros_like(x)
    for i in range(len(x) - 2):
        out[i + 2] += x[i]
        out[i] -= 2 * x[i]
    return out


def steps(x):
    for _ in range(5):
        x[1:-1] += 0.1 * (x[2:] - 2 * x[1:-1] + x[:-2])
    return x


def two_buffers(x):
    now, before = x.copy(), np.zeros_like(x)
    for _ in range(4):
        before[1:-1] = now[2:] + now[:-2] - before[1:-1]
        now, before = before, now
    return now


def concatenated(x):
    return np.concatenate((x[:1], x[:-1])) + np.concatenate((x[2:], np.zeros(2)))


def checked(x):
    out = np.zeros_like(x)
    for i in range(len(x) - 1):
        out[i] = math.sqrt(x[i + 1] ** 2)
    return out


def through_a_call(x):
    return vt.noinline(valid)(x) * 2


def derivative(x):
    return vt.grad(lambda y: np.sum((y[1:] - y[:-1]) ** 4))(x)


STENCILS = {
    pointwise: (0, 0),
    fixed_borders: (2, 1),
    valid: (0, 3),
    longer: (5, 0),
    convolved: (3, 2),
    edge: (2, 2),
    reflected: (6, 6),
    zero_padded: (2, 0),
    gradient: (2, 2),
    guarded: (3, 3),
    clamped: (2, 1),
    shrinking_window: (2, 2),
    median: (2, 2),
    special_ends: (1, 1),
    upwind: (1, 2),
    scattered: (2, 2),
    steps: (5, 5),
    two_buffers: (4, 4),
    concatenated: (1, 2),
    checked: (0, 1),
    through_a_call: (0, 3),
    derivative: (1, 1),
}


@pytest.fixture
def halos(monkeypatch):
    """Those that are inferred, in order."""
    found, infer = [], with_dask.halo
    monkeypatch.setattr(with_dask, "halo", lambda *question: found.append(infer(*question)) or found[-1])
    return found


@pytest.mark.parametrize("f", STENCILS, ids=lambda f: f.__name__)
def test_chunks_give_the_whole_answer_with_a_narrow_halo(f, halos):
    x = np.random.default_rng(0).normal(size=61)
    result = stencil(f)(da.from_array(x, ((9, 1, 2, 17, 8, 0, 13, 10, 1),)))
    expected = f(x.copy())
    assert result.shape == expected.shape and result.numblocks[0] > 3
    np.testing.assert_allclose(result.compute(scheduler="sync"), expected, rtol=1e-12, atol=1e-13)
    assert halos[0][:2] == STENCILS[f]


def by_position(x):
    return x * np.arange(len(x))  # here


def by_length(x):
    return x / len(x)  # here


def by_parity(x):
    out = x.copy()
    out[::2] = 0  # here
    return out


def centred(x):
    mean = x.mean()  # here
    return x - mean


def total(x):
    return np.sum(x)  # here


def wrapped(x):
    return np.roll(x, 1) - x  # here


def wrapped_by_index(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i - 1]  # here
    return out


def wrapped_by_padding(x):
    return np.pad(x, 1, mode="wrap")[2:]  # here


def other_end(x):
    x[0] = x[-1]  # here
    return x


def first_cell(x):
    return x - x[0]  # here


def reversed_(x):
    return x[::-1] + 1  # here


def running(x):
    return np.cumsum(x)  # here


def sweep(x):
    for i in range(1, len(x)):  # here
        x[i] += 0.5 * x[i - 1]
    return x


def until_settled(x):
    while x[5] > 0.1:  # here
        x[1:] = 0.5 * x[:-1]
    return x


def halves(x):
    out = x.copy()
    for i in range(len(x)):
        if 2 * i < len(x):  # here
            out[i] = 0
    return out


def gathered(x):
    return x[x.astype(np.int64)]  # here


def selected(x):
    return x[x > 0]  # here


def sorted_(x):
    return np.sort(x)  # here


def early_exit(x):
    out = np.zeros_like(x)
    for i in range(len(x)):  # here
        if x[i] > 2:
            break
        out[i] = 1
    return out


def checks_a_total(x):
    if x.sum() > 5:  # here
        raise ValueError("too much")
    return x + 1


def checks_the_length(x):
    return x + np.ones(61)  # here


def prints(x):
    print("step")  # here
    return x


REFUSED = [
    *(by_position, by_length, by_parity, centred, total, wrapped, wrapped_by_index, wrapped_by_padding),
    *(other_end, first_cell, reversed_, running, sweep, until_settled, halves, gathered, selected, sorted_),
    *(early_exit, checks_a_total, checks_the_length, prints),
]


@pytest.mark.parametrize("f", REFUSED, ids=lambda f: f.__name__)
def test_what_is_no_stencil_is_refused_with_its_line(f):
    with pytest.raises(vt.CompileError, match=r"(?s)stencil.*# here"):
        stencil(f)(da.zeros(61, chunks=20))


def random_statement(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def index():
        k = rng.integers(4)
        near = ("i", "i", f"max(i - {k}, 0)", f"min(i + {k}, n - 1)", f"abs(i - {k})")
        return pick(*near, *near, *near, *near, f"{k}", f"n - {k + 1}", "n - 1 - i", f"i - {k}", "i // 2")

    k, m = rng.integers(1, 4, 2)
    a, b = rng.permutation(["x", "y"]) if rng.random() < 0.85 else "xx"
    write = f"{a}[{index()}] {pick('=', '+=')} {b}[{index()}] - 2 * {b}[{index()}]"
    test = pick(
        f"i < {k}", f"i == n - {k}", f"{k} <= i < n - {m}", f"{b}[{index()}] > 0", f"i != {k}", "n > 9"
    )
    loop = f"for i in range({pick(0, k)}, n - {pick(0, m)}):\n        "
    window = f"{b}[max(i - {k}, 0) : i + {m}]"
    return pick(
        f"{a}[{k}:] += {b}[:-{k}]",
        f"{a}[:-{k}] = {b}[{k}:] * {a}[{k}:]",
        f"{a}[{pick(k, -k)}] = {b}[{pick(m, -m)}]",
        f"{a} = np.pad({b}, ({k}, {m}), '{pick('edge', 'reflect', 'constant', 'symmetric')}')[{k + m}:]",
        f"{a} = np.concatenate(({b}[{k}:], {a}[{pick(f'-{k}:', f':{k}')}]))",
        f"{a}, {b} = {b}, {a}",
        f"for _ in range({k}):\n        x[1:] += y[:-1]\n        x, y = y, x",
        loop + write,
        loop + f"if {test}:\n            {write}",
        loop + f"if {test}:\n            {write}\n        else:\n            {a}[i] -= 1",
        loop + f"{a}[i] = {window}.{pick('sum', 'max', 'mean')}()",
        loop + f"for j in range(max(i - {k}, 0), min(i + {m}, n)):\n            {a}[j] += {b}[i]",
        loop + f"for j in range(max(0, {k} - i)):\n            {a}[i] += 1",
        loop + f"s = 0.0\n        for j in range(max(i - {k}, 0), min(i + {m}, n)):\n"
        f"            {a}[j] += s\n            s = {b}[j]",
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("VOLTE_HALO_SEEDS", "2"))))
def test_a_random_program_is_refused_or_gives_the_whole_answer(seed, tmp_path, monkeypatch):
    rng, accepted = np.random.default_rng(seed), 0
    for number in range(25):
        body = "".join(f"    {random_statement(rng)}\n" for _ in range(rng.integers(1, 4)))
        text = f"import numpy as np\ndef f(x, y):\n    n = len(x)\n{body}    return x, y\n"
        (path := tmp_path / f"program{number}.py").write_text(text)
        f, arrays = runpy.run_path(path)["f"], rng.normal(size=(2, 90))
        # Python itself runs the chunks, so that only the halo is on trial.
        monkeypatch.setattr(with_dask.Job, "run", lambda job, *chunks: f(*map(np.copy, chunks)))
        try:
            found = stencil(f)(*(da.from_array(array, 7) for array in arrays))
        except vt.CompileError:
            continue
        accepted += 1
        np.testing.assert_array_equal(da.compute(*found, scheduler="sync"), f(*arrays.copy()), err_msg=text)
    assert accepted >= 5
