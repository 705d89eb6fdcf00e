"""Volte as a tool for GradBench, which sends one JSON object a line and expects one in reply.

    echo '{"id": 0, "kind": "evaluate", "module": "hello", "function": "double", "input": 3}' | python gradbench.py

Inputs are converted, and functions compiled and run once, before the clock starts.
"""

import json
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import gradbench_problems as problems
import numpy as np

import volte as vt


def plain(result):
    return np.asarray(result).tolist()


class Task(NamedTuple):
    function: Callable[..., Any]
    arguments: Callable[[Any], tuple]
    """From the message's input."""
    output: Callable[[Any], Any] = plain
    """From the function's result."""


def fields(*names, **converters):
    """Takes the named entries of an input in order: as arrays of floats, unless a converter is given."""

    def convert(given):
        return tuple(
            converters.get(name, lambda value: np.array(value, float))(given[name]) for name in names
        )

    return convert


def value_and_gradient(function, arguments):
    return {
        "primal": Task(vt.jit(function), arguments),
        "gradient": Task(vt.grad(function), arguments),
    }


def ba_arguments(given):
    n, m, p = given["n"], given["m"], given["p"]
    camera, point, weight, feature = fields("cam", "x", "w", "feat")(given)
    observed = np.stack((np.arange(p) % n, np.arange(p) % m), axis=1)
    return (
        np.tile(camera, (n, 1)),
        np.tile(point, (m, 1)),
        np.full(p, weight),
        np.tile(feature, (p, 1)),
        observed,
    )


def ba_errors(result):
    reprojection, weight = result
    return {
        "reproj_error": {"elements": plain(reprojection[0]), "repeated": len(reprojection)},
        "w_err": {"element": plain(weight[0]), "repeated": len(weight)},
    }


def ba_samples(result):
    return {
        name: plain(array[:30]) + plain(array[-1:]) for name, array in zip(("rows", "cols", "vals"), result)
    }


def ht_arguments(given):
    data, model = given["data"], given["data"]["model"]
    floats = ("base_relatives", "inverse_base_absolutes", "base_positions", "weights")
    converted = {
        **{name: np.array(model[name], float) for name in floats},
        **{name: np.array(model[name], int) for name in ("parents", "triangles")},
        "is_mirrored": bool(model["is_mirrored"]),
    }
    theta, us = fields("theta", "us")(given)
    points = np.array(data["points"], float)
    return theta, us if us.size else None, np.array(data["correspondences"], int), points, converted


def nested(function, arguments):
    """A task for each order of the two modes."""
    modes, compiled = {"f": problems.forward, "r": problems.reverse}, vt.jit(function)
    return {
        first + second: Task(compiled, lambda given, pair=(outer, inner): (*arguments(given), *pair))
        for first, outer in modes.items()
        for second, inner in modes.items()
    }


def hello_arguments(given):
    return (float(given),)


GMM_PARAMETERS = ("alpha", "mu", "q", "l")
gmm_arguments = fields(*GMM_PARAMETERS, "x", "m", "gamma", m=int, gamma=float)
lstm_arguments = fields("main_params", "extra_params", "state", "sequence")
kmeans_arguments = fields("centroids", "points")
ode_arguments = fields("x", "s", s=int)

MODULES = {
    "hello": {
        "square": Task(vt.jit(problems.square), hello_arguments),
        "double": Task(vt.grad(problems.square), hello_arguments),
    },
    "gmm": {
        "objective": Task(vt.jit(problems.gmm), gmm_arguments),
        "jacobian": Task(
            vt.grad(problems.gmm, (0, 1, 2, 3)),
            gmm_arguments,
            lambda result: dict(zip(GMM_PARAMETERS, map(plain, result))),
        ),
    },
    "ba": {
        "objective": Task(vt.jit(problems.ba), ba_arguments, ba_errors),
        "jacobian": Task(vt.jit(problems.ba_jacobian), ba_arguments, ba_samples),
    },
    "ht": {
        "objective": Task(vt.jit(problems.ht), ht_arguments),
        "jacobian": Task(vt.jit(problems.ht_jacobian), ht_arguments),
    },
    "lstm": {
        "objective": Task(vt.jit(problems.lstm), lstm_arguments),
        "jacobian": Task(vt.jit(problems.lstm_jacobian), lstm_arguments),
    },
    "kmeans": {
        "cost": Task(vt.jit(problems.kmeans), kmeans_arguments),
        "dir": Task(vt.jit(problems.kmeans_direction), kmeans_arguments),
    },
    "det": value_and_gradient(problems.det, fields("A", "ell", ell=int)),
    "ode": {
        "primal": Task(vt.jit(problems.ode), ode_arguments),
        "gradient": Task(vt.grad(problems.ode_last), ode_arguments),
    },
    "llsq": value_and_gradient(problems.llsq, fields("x", "n", n=int)),
    "lse": value_and_gradient(problems.log_sum_exp, fields("x")),
    "particle": nested(problems.particle, fields("w", w=float)),
    "saddle": nested(problems.saddle, lambda given: tuple(map(float, given["start"]))),
}


def evaluate(task, given):
    arguments, options = task.arguments(given), given if isinstance(given, dict) else {}
    runs, nanoseconds = max(options.get("min_runs", 1), 1), options.get("min_seconds", 0) * 1e9
    result, timings, total = task.function(*arguments), [], 0
    while len(timings) < runs or total < nanoseconds:
        start = time.perf_counter_ns()
        result = task.function(*arguments)
        elapsed = time.perf_counter_ns() - start
        timings.append({"name": "evaluate", "nanoseconds": elapsed})
        total += elapsed
    return {"success": True, "output": task.output(result), "timings": timings}


def respond(message):
    reply = {"id": message["id"]}
    if message["kind"] == "define":
        reply["success"] = message["module"] in MODULES
    elif message["kind"] == "evaluate":
        try:
            reply |= evaluate(MODULES[message["module"]][message["function"]], message["input"])
        except Exception:  # One failed evaluation must not end the conversation.
            reply |= {"success": False, "error": traceback.format_exc()}
    return reply


def serve(messages, replies):
    for line in filter(str.strip, messages):
        print(json.dumps(respond(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.stdin, sys.stdout)
