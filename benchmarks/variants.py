"""Volte against itself: what spelling, checks, the slope analysis, threads and program length cost or buy.

python benchmarks/variants.py [spelling] [checks] [analysis] [threads] [length] [memory] [scaling]
"""

import argparse
import contextlib
import os
import runpy
import statistics
import tempfile
from unittest import mock

import numpy as np
import parties
import programs
import workloads
from checking import check
from suites import Case
from timing import Runner, timed_call

import volte as vt
from volte import pipeline
from volte.lowering.loops import Lowering
from volte.optimise.simplify import rebuild

ROUNDS = 15
PROGRAMS = workloads.WORKLOADS | workloads.IMAGES | programs.ARRAY_STYLE | programs.LOOP_STYLE


def ratio(name, first, second):
    """Prints and gives the time of the first runner over that of the second. They take turns, to share any noise."""
    check((first.result, first.arguments_after), (second.result, second.arguments_after), name)
    times = [[min(runner.call() for _ in range(3)) for runner in (first, second)] for _ in range(ROUNDS)]
    slow, fast = map(min, zip(*times))
    print(f"{name:<26}{1e3 * slow:9.3f} ms{1e3 * fast:9.3f} ms{slow / fast:8.2f}x", flush=True)
    return slow / fast


def summarise(ratios):
    print(f"{'geometric mean':<50}{statistics.geometric_mean(ratios):8.2f}x")


def heat_with_loops(a, b, steps):
    for _ in range(steps):
        for i in range(1, a.shape[0] - 1):
            for j in range(1, a.shape[1] - 1):
                b[i, j] = 0.2 * (a[i, j] + a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
        a, b = b, a


def heat_with_slices(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a, b = b, a


def ring_with_loops(a):
    n, m = a.shape
    out = np.empty_like(a)
    for j in range(m):
        for i in range(n):
            out[i, j] = a[i - 1, j] + a[(i + 1) % n, j] + a[i, j - 1] + a[i, (j + 1) % m] - 4 * a[i, j]
    return out


def ring_with_slices(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def spelling():
    """A stencil written with loops, over the same written with slices"""
    a, b = np.random.default_rng(0).random((2, 700, 900))
    for loops, slices, arguments in (
        (heat_with_loops, heat_with_slices, (a, b, 40)),
        (ring_with_loops, ring_with_slices, (a,)),
    ):
        ratio(loops.__name__, Runner(vt.jit(loops), arguments), Runner(vt.jit(slices), arguments))


def checks():
    """With bounds checks, over `boundscheck=False`"""
    ratios = []
    for name, (f, make) in (workloads.WORKLOADS | workloads.IMAGES | programs.LOOP_STYLE).items():
        arguments = make(True)
        ratios.append(
            ratio(name, Runner(vt.jit(f), arguments), Runner(vt.jit(f, boundscheck=False), arguments))
        )
    summarise(ratios)


@contextlib.contextmanager
def without_slopes():
    """The pipeline without the passes that rest on slopes: no rings, tiles, interiors or independent plain loops."""
    usual = pipeline.passes

    def passes(target, exact):
        dropped = ("parallelise", "wavefronts", "borders", "recurrences", "independence")
        kept = {name: run for name, run in usual(target, exact).items() if name not in dropped}
        return kept | {"loops": lambda function: rebuild(function, Lowering(function, exact))}

    with mock.patch.object(pipeline, "passes", passes):
        yield


def analysis():
    """Without the slope analysis, over with it"""
    a, b = np.random.default_rng(0).random((2, 700, 900))
    cases = [(name, vt.jit, *PROGRAMS[name]) for name in ("harris", "blur_chain", "lu_logdet", "soft_dtw")]
    cases.append(("corner_energy gradient", vt.grad, *PROGRAMS["corner_energy"]))
    cases.append(("heat_with_loops", vt.jit, heat_with_loops, lambda _: (a, b, 40)))
    ratios = []
    for name, transform, f, make in cases:
        with without_slopes():
            plain = Runner(transform(f), make(True))
        ratios.append(ratio(name, plain, Runner(transform(f), make(True))))
    summarise(ratios)


def threads():
    """One thread, over two, on work that is bound by arithmetic"""

    def on(count, f):
        def run(*arguments):
            vt.set_threads(count)
            return f(*arguments)

        return run

    for name in ("great_circle", "mixture", "star_cluster"):
        f, make = PROGRAMS[name]
        ratio(name, *(Runner(on(count, vt.jit(f)), make(True)) for count in (1, 2)))


LONG_PROGRAMS = {
    "scalars": (
        "def f(x):\n total = 0.0\n for v in x:\n{}  total += v\n return total\n",
        "  v = np.sin(v) * {k} + total if v > {k} else v * v - {k}\n",
    ),
    "arrays": ("def f(x):\n{} return x\n", " x[1:] += {k} * x[:-1] / np.sum(x * x)\n"),
}


def length():
    """Compiling a program of 200 statements, over one of 20"""

    def seconds(frame, statement, count):
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            body = "".join(statement.format(k=k / 1000) for k in range(1, count + 1))
            print("import numpy as np\n" + frame.format(body), file=file, flush=True)
            return timed_call(vt.jit(runpy.run_path(file.name)["f"]), (np.ones(9),))[1]

    for name, parts in LONG_PROGRAMS.items():
        short, long = min(seconds(*parts, 20) for _ in range(3)), seconds(*parts, 200)
        print(f"{name:<26}{long:10.2f} s{short:10.2f} s{long / short:8.2f}x", flush=True)


def memory():
    """Peak memory of each gradient, over the temporaries and results that JAX plans for it"""
    for name, (f, make) in workloads.WORKLOADS.items():
        mine = vt.profile(vt.grad(f), *make(True)).peak_bytes
        theirs = parties.load("JAX").planned_bytes(Case(name, "gradient", f, lambda: make(True), ()))
        print(f"{name:<26}{mine / 1e6:9.2f} MB{theirs / 1e6:9.2f} MB{mine / theirs:8.2f}x", flush=True)


def _tenth(array):
    return array[: len(array) // 10]


TENTHS = {
    "wave": lambda speed, source, observed: (speed, _tenth(source), _tenth(observed)),
    "soft_dtw": lambda x, y, gamma: (_tenth(x), y, gamma),
    "lennard_jones": lambda position, neighbours, count, box: (position, neighbours, count // 10, box),
    "garch": lambda p, returns: (p, _tenth(returns)),
    "kalman": lambda noise, readings, *model: (noise, _tenth(readings), *model),
    "mixture": lambda means, points: (means, _tenth(points)),
    "lu_logdet": lambda matrix: (matrix[:95, :95].copy(),),
    "deposit": lambda position, cells: (_tenth(position), cells),
    "network": lambda weights, x, labels: (weights, _tenth(x), _tenth(labels)),
    "corner_energy": lambda image: (_tenth(image),),
}
"""From the arguments of each workload to those with a tenth of the data."""


def scaling():
    """Time and peak memory with ten times the input, over those without"""

    def growth(f, sizes):
        runners = [Runner(f, arguments) for arguments in sizes]
        seconds = [min(runner.call() for _ in range(ROUNDS)) for runner in runners]
        peaks = [vt.profile(f, *arguments).peak_bytes for arguments in sizes]
        return f"{seconds[1] / seconds[0]:11.1f}x{max(peaks[1], 1) / max(peaks[0], 1):11.1f}x"

    print(f"{'':26}{'value: time':>12}{'memory':>12}{'gradient':>12}{'memory':>12}")
    for name, (f, make) in workloads.WORKLOADS.items():
        full = make(True)
        sizes = TENTHS[name](*full), full
        print(f"{name:<26}{growth(vt.jit(f), sizes)}{growth(vt.grad(f), sizes)}", flush=True)


def main():
    comparisons = {f.__name__: f for f in (spelling, checks, analysis, threads, length, memory, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(comparisons))
    names = parser.parse_args().names
    if unknown := set(names) - set(comparisons):
        parser.error(f"no comparison is named {', '.join(unknown)}")
    os.environ["VOLTE_CACHE"] = "off"
    for name in names or comparisons:
        print(f"\n{comparisons[name].__doc__}")
        comparisons[name]()


if __name__ == "__main__":
    main()
