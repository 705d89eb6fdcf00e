"""What is timed. A suite is a function that returns tables; to add one, write it and list it in `SUITES`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import programs
import workloads

KINDS = ("value", "gradient")


@dataclass(frozen=True)
class Case:
    """One row: the value of `function`, or its gradient in the first argument.

    Every result must agree with that of the first peer.
    """

    name: str
    kind: str
    function: Callable
    make_arguments: Callable[[], tuple]
    peers: tuple[str, ...]
    alternative: Callable | None = None
    """For the peers that cannot run `function`: another way to the same result."""
    device: str = "cpu"


@dataclass(frozen=True)
class Table:
    title: str
    cases: list[Case]


def full_size(entries, kind, peers_of):
    """Cases from a dict of `name: (function, make)`."""
    return [
        Case(name, kind, function, functools.partial(make, True), peers_of(name))
        for name, (function, make) in entries.items()
    ]


def workload_tables():
    # These loop over single elements or tiny arrays, which takes the interpreter seconds a call.
    too_slow_for_numpy = {"soft_dtw", "lennard_jones", "kalman", "lu_logdet"}
    in_numba = too_slow_for_numpy | {"wave", "garch", "deposit"}

    def value_peers(name):
        takes_part = {
            "NumPy": name not in too_slow_for_numpy,
            "JAX": True,
            "Numba": name in in_numba,
            "Halide": name == "harris",
        }
        return tuple(peer for peer, wanted in takes_part.items() if wanted)

    return [
        Table("Workloads: values", full_size(workloads.WORKLOADS | workloads.IMAGES, "value", value_peers)),
        Table("Workloads: gradients", full_size(workloads.WORKLOADS, "gradient", lambda _: ("JAX",))),
    ]


def program_tables():
    return [
        Table("Programs in array style", full_size(programs.ARRAY_STYLE, "value", lambda _: ("NumPy",))),
        Table(
            "Programs in loop style", full_size(programs.LOOP_STYLE, "value", lambda _: ("NumPy", "Numba"))
        ),
    ]


def product_tables():
    spellings = {"a@b": lambda a, b: a @ b, "a.T@b": lambda a, b: a.T @ b, "a@b.T": lambda a, b: a @ b.T}

    def matrices(size):
        return tuple(np.random.default_rng(0).normal(size=(2, size, size)))

    cases = [
        Case(f"{name}:{size}", "value", function, functools.partial(matrices, size), ("NumPy",))
        for size in (64, 256, 1024, 2048)
        for name, function in spellings.items()
    ]
    return [Table("Matrix products", cases)]


def inverse_tables():
    import inverses  # Only this suite needs SciPy's root finder.

    def cases(entries, peer):
        return [Case(name, "value", g, make, (peer,), other) for name, (g, other, make) in entries.items()]

    return [
        Table("Inverses, unchecked, beside those written by hand", cases(inverses.BY_HAND, "Hand")),
        Table("A million roots", cases(inverses.ROOTS, "SciPy")),
    ]


def gpu_tables():
    names = ("wave", "lennard_jones", "mixture", "deposit", "network", "corner_energy")
    parallel = {name: workloads.WORKLOADS[name] for name in names}
    streams = {
        "scale": (lambda x: 2 * x + 1, 1),
        "axpy": (lambda x, y: 2 * x + y, 2),
        "stencil": (lambda x: x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2], 1),
        "sum": (lambda x: x.sum(), 1),
        "row_sums": (lambda x: x.sum(axis=1), 1),
        "column_sums": (lambda x: x.sum(axis=0), 1),
    }

    def large(count, full):
        side = 16384 if full else 9
        return tuple(np.random.default_rng(0).random((count, side, side), np.float32))

    def table(title, entries, kind, *peers):
        return Table(
            title, [replace(case, device="cuda") for case in full_size(entries, kind, lambda _: peers)]
        )

    bandwidth = {
        name: (function, functools.partial(large, count)) for name, (function, count) in streams.items()
    }
    return [
        table("GPU: shares of a copy's bandwidth", bandwidth, "value", "Copy"),
        table("GPU: values", parallel, "value", "JAX", "Torch"),
        table("GPU: gradients", parallel, "gradient", "JAX", "Torch"),
    ]


SUITES = {
    "workloads": workload_tables,
    "programs": program_tables,
    "products": product_tables,
    "inverses": inverse_tables,
    "gpu": gpu_tables,
}
ONLY_BY_NAME = ("gpu",)
