"""What Volte costs apart from computing: a call, the import, and a second process's first result.

    python benchmarks/overheads.py [--repeats N]

Start-up is timed in fresh processes, on a copy of the package with a cache of its own. The copy has
bytecode, as an installed package does, unless `--no-bytecode` is given.
"""

import argparse
import compileall
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

CALLS = 100_000

START_UP = """
import json, sys, time
import numpy as np
start = time.perf_counter()
import volte as vt
imported = time.perf_counter()

def energy(x, stiffness):
    return stiffness * np.sum((x[1:] - x[:-1]) ** 2)

x = np.linspace(0, 1, 100)
result = getattr(vt, sys.argv[1])(energy)(x, 2.0)
done = time.perf_counter()
assert np.allclose(result if sys.argv[1] == "jit" else result @ x / 2, energy(x, 2.0))
print(json.dumps({"import": imported - start, "result": done - imported, "compiles": vt.stats().compiles}))
"""


def add_into(a, b, out):
    for i in range(len(out)):
        out[i] = a[i] + b[i]


def call_seconds(compilers):
    """The least of several series each, taken in turn so that all meet the same conditions."""
    timers = {}
    for name, compiler in compilers.items():
        scope = {"f": compiler(add_into), "a": np.arange(8.0), "b": np.ones(8), "out": np.zeros(8)}
        timers[name] = timeit.Timer("f(a, b, out)", globals=scope)
        timers[name].timeit(1)
        assert np.array_equal(scope["out"], scope["a"] + scope["b"])
    rounds = [{name: timer.timeit(CALLS) / CALLS for name, timer in timers.items()} for _ in range(7)]
    return {name: min(times[name] for times in rounds) for name in timers}


def start_up(folder, transform):
    command = [sys.executable, "-B", str(folder / "start_up.py"), transform]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report_start_up(folder, repeats):
    imports = []
    for transform in ("jit", "grad"):
        shutil.rmtree(os.environ["VOLTE_CACHE_DIR"], ignore_errors=True)
        first, *later = (start_up(folder, transform) for _ in range(1 + repeats))
        assert first["compiles"] and not any(run["compiles"] for run in later)
        imports += [run["import"] for run in later]
        cached = min(run["result"] for run in later)
        print(
            f"first result of {transform:4}        {cached:6.3f} s from the cache, {first['result']:.3f} s without "
            f"({first['result'] / cached:.1f}x)"
        )
    print(f"import volte, after NumPy   {min(imports):6.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="processes for each start-up time")
    parser.add_argument("--no-bytecode", action="store_true", help="import Volte from its source alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(VOLTE_CACHE="on", VOLTE_CACHE_DIR=str(folder / "cache"))
        package = Path(importlib.util.find_spec("volte").origin).parent
        shutil.copytree(package, folder / "volte", ignore=shutil.ignore_patterns("__pycache__"))
        if not options.no_bytecode:
            compileall.compile_dir(folder / "volte", quiet=1)
        (folder / "start_up.py").write_text(START_UP)
        report_start_up(folder, options.repeats)

        import numba

        import volte

        seconds = call_seconds({"Volte": volte.jit, "Numba": numba.njit})
        print(
            f"call with three arrays      {seconds['Volte'] * 1e9:6.0f} ns, Numba {seconds['Numba'] * 1e9:.0f} ns "
            f"({seconds['Volte'] / seconds['Numba']:.2f}x its time)"
        )


if __name__ == "__main__":
    main()
