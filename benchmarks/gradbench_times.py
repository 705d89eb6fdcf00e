"""Times GradBench's derivatives at full size, against recorded times of the best other AD tool.

    python benchmarks/gradbench_times.py [NAME...]

The other tools are not run. Their times are from two Zen 5 cores, and are rescaled by two problems that JAX
runs here. That makes these ratios rougher than those of `run.py`. `tests/test_gradbench.py` checks the results.
"""

import os
import statistics
import sys

import gradbench
import gradbench_problems as problems
import numpy as np
from timing import Runner, best_seconds

RNG = np.random.default_rng(0)


def gmm(d, k=25, n=1000):
    sizes = {"alpha": k, "q": (k, d), "l": (k, d * (d - 1) // 2), "x": (n, d)}
    return {"mu": RNG.random((k, d)), "m": 0, "gamma": 1} | {
        name: RNG.normal(size=s) for name, s in sizes.items()
    }


def bundle():
    camera = [-0.76, -1.11, -0.85, 34.56, 39.68, 53.88, 419.19, 5.86, -8.52, 0.088, 0.0027]
    return {
        "n": 49,
        "m": 7776,
        "p": 31843,
        "cam": camera,
        "x": [7.2, 0.001, 3.0],
        "w": 0.42,
        "feat": [271.8, 834.2],
    }


def hand(points=192, vertices=10_000, bones=22):
    weights = np.zeros((vertices, bones))
    np.put_along_axis(weights, RNG.integers(bones, size=(vertices, 4)), 0.25, axis=1)
    model = {
        "parents": [-1] + [0 if bone % 4 == 1 else bone - 1 for bone in range(1, bones)],
        "base_relatives": np.eye(4) + RNG.normal(size=(bones, 4, 4)) / 5,
        "inverse_base_absolutes": np.eye(4) + RNG.normal(size=(bones, 4, 4)) / 5,
        "base_positions": np.c_[RNG.normal(size=(vertices, 3)), np.ones(vertices)],
        "weights": weights,
        "triangles": RNG.integers(544, size=(1084, 3)),
        "is_mirrored": False,
    }
    data = {
        "correspondences": RNG.integers(1084, size=points),
        "points": RNG.normal(size=(points, 3)),
        "model": model,
    }
    return {"theta": RNG.normal(size=26), "us": RNG.random((points, 2)), "data": data}


def lstm(layers=4, length=4096, width=14):
    return {
        "main_params": RNG.random((2 * layers, 4 * width)),
        "extra_params": RNG.random((3, width)),
        "state": RNG.random((2 * layers, width)),
        "sequence": RNG.integers(2, size=(length, width)),
    }


def clusters():
    points = RNG.random((10_000, 16))
    return {"points": points, "centroids": points[-1000:]}


ORDERS = ("ff", "fr", "rf", "rr")
# The module, its functions (of which the fastest counts), the input, and the best other tool's milliseconds.
CASES = {
    "gmm10": ("gmm", ["jacobian"], lambda: gmm(10), 1.9),
    "gmm64": ("gmm", ["jacobian"], lambda: gmm(64), 28),
    "ba": ("ba", ["jacobian"], bundle, 6.8),
    "ht": ("ht", ["jacobian"], hand, 62),
    "lstm": ("lstm", ["jacobian"], lstm, 26),
    "kmeans": ("kmeans", ["dir"], clusters, 115),
    "det": ("det", ["gradient"], lambda: {"A": RNG.random(100), "ell": 10}, 1314),
    "ode": ("ode", ["gradient"], lambda: {"x": RNG.random(10_000), "s": 100}, 7.5),
    "llsq": ("llsq", ["gradient"], lambda: {"x": RNG.random(128), "n": 16392}, 2.5),
    "lse": ("lse", ["gradient"], lambda: {"x": RNG.random(640_000)}, 1.7),
    "particle": ("particle", ORDERS, lambda: {"w": 0}, 0.71),
    "saddle": ("saddle", ORDERS, lambda: {"start": [1, 1]}, 1.6),
}


def slowness():
    """JAX's times here, over its recorded ones."""
    import jax
    from parties.rebinding import rebound

    jax.config.update("jax_enable_x64", True)
    given = clusters()
    runs = [
        (jax.grad(rebound(problems.log_sum_exp, np=jax.numpy)), (RNG.random(640_000),), 1.7),
        (problems.kmeans, (given["centroids"], given["points"]), 8.2),
    ]
    ratios = []
    for function, arguments, recorded in runs:
        compiled = jax.jit(function)
        runner = Runner(lambda *parts: compiled(*parts).block_until_ready(), jax.device_put(arguments))
        ratios.append(1e3 * best_seconds(runner) / recorded)
    return statistics.geometric_mean(ratios)


def main(names):
    os.environ.setdefault("VOLTE_CACHE", "off")
    if unknown := set(names) - set(CASES):
        sys.exit(f"no problem is named {', '.join(unknown)}; choose from {', '.join(CASES)}")
    scale, ratios = slowness(), []
    print(f"JAX takes {scale:.2f} times its recorded time here.\n{'':10}{'Volte':>10}{'best other':>12}")
    for name in names or CASES:
        module, functions, make, recorded = CASES[name]
        tasks, given = [gradbench.MODULES[module][function] for function in functions], make()
        mine = 1e3 * min(best_seconds(Runner(task.function, task.arguments(given))) for task in tasks)
        ratios.append(scale * recorded / mine)
        print(f"{name:10}{mine:10.2f}{scale * recorded:12.2f}{ratios[-1]:8.2f}x", flush=True)
    print(f"{'geometric mean':32}{statistics.geometric_mean(ratios):8.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
