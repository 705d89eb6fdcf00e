"""Judges the derivatives of random programs: one mode against the other, and both against CPython's differences.

The seed also chooses the inner mode of the second derivative, whether loops are checkpointed, and `exact`.
"""

import copy
import functools
import traceback
import warnings

import numpy as np
import random_nests
import random_programs
from support import interpreted

import volte as vt
from volte import autodiff
from volte.api.compiled import Compiled
from volte.frontend.staging import flatten, stage
from volte.ir.types import fresh
from volte.optimise.derivative_hints import simplify_for_running

AGREES, KINKED, UNDEFINED, REFUSED = "agrees", "modes agree, at a kink", "not finite", "refused"
FINE = (AGREES, KINKED, UNDEFINED, REFUSED)


class Probe(Compiled):
    """Called with `(point, n, u, v)`. Gives `J u` and `J'`, and with `order=2` the same of a first derivative.

    That is `J v` or the gradient, and so both give `v' H u`. The program is staged once for all of them.
    """

    def __init__(self, function, order, inner_is_forward, settings):
        super().__init__(function)
        self.order, self.inner_is_forward, self.settings = order, inner_is_forward, settings

    def _evaluate(self, context, arguments, keywords):
        builder, (point, n, *directions) = context.builder, arguments
        primals, tree = flatten(context, point)
        u, v = (flatten(context, direction)[0] for direction in directions)

        def run(leaves):
            *arrays, x = tree.rebuild(iter(leaves))
            return context.call(self._function, *arrays, n, x)

        context.stagings += self.order - 1
        region, _ = stage(context, primals, run)
        context.stagings -= self.order - 1
        one = (builder.apply("exp", builder.zeros_like(region.results[0])),)

        def forward(region, at, direction):
            results, tangents = autodiff.jvp(builder, region, at, direction, None, self.settings)
            return [found or builder.zeros_like(x) for found, x in zip(tangents, results)]

        def reverse(region, at, weights):
            adjoints = autodiff.vjp(builder, region, at, None, self.settings)[1](weights)
            return [found or builder.zeros_like(x) for found, x in zip(adjoints, at)]

        found = [forward(region, primals, u), reverse(region, primals, one)]
        if self.order == 2:
            with builder.inside(builder.scope()) as scope:
                at = [scope.parameter(fresh(x.type)) for x in primals]
                first = scope.close(
                    forward(region, at, v) if self.inner_is_forward else reverse(region, at, one)
                )
            found += [
                forward(first, primals, u),
                reverse(first, primals, one if self.inner_is_forward else v),
            ]
        number = flatten(context, (0.0,))[1]
        return tuple((tree if len(leaves) > 1 else number).rebuild(iter(leaves)) for leaves in found)


def _dot(first, second):
    return sum(map(np.vdot, first, second))


def _is_close(got, want, tolerance, scale):
    return abs(got - want) <= tolerance * (abs(want) + scale)


def _differences(value, step):
    """Estimates of `J u` and of `v' H u`, each from one side, from the other, and from both."""
    slopes = [(value(step * side, 0) - value(0, 0)) / (step * side) for side in (1, -1)]
    wide = 100 * step
    curvatures = [
        (value(s * wide, t * wide) - value(s * wide, 0) - value(0, t * wide) + value(0, 0))
        / (s * t * wide**2)
        for s in (1, -1)
        for t in (1, -1)
    ]
    return slopes, curvatures


def judge(seed, natively=False, order=2, statements=6, nests=False):
    """One of `FINE`, or else what went wrong; and the program."""
    program = (
        random_nests.generate(seed, statements) if nests else random_programs.generate(seed, True, statements)
    )
    *arrays, n, x = program.arguments()
    point, random = (*map(np.ascontiguousarray, arrays), x), np.random.default_rng(seed)
    u, v = (tuple(random.normal(size=np.shape(leaf) or None) for leaf in point) for _ in range(2))
    is_forward = seed % 2 == 0
    checkpoints = seed % 3 == 0
    settings = autodiff.Settings(seed % 5 == 0, 0, lambda size, limit: not checkpoints)
    probe = Probe(program.function, order, is_forward, settings)
    try:
        run = probe if natively else interpreted(probe, (simplify_for_running,))
        (slope,), gradient, *second = run(copy.deepcopy(point), n, u, v)
    except vt.CompileError:
        return REFUSED, program
    except Exception:
        return traceback.format_exc(), program
    pairs = [(slope, _dot(gradient, u))]
    if second:
        pairs.append((second[0][0] if is_forward else _dot(second[0], v), _dot(second[1], u)))

    @functools.cache
    def value(s, t):
        *moved, x = (leaf + s * a + t * b for leaf, a, b in zip(point, u, v))
        with warnings.catch_warnings(action="ignore"):
            return float(program.function(*moved, n, float(x)))

    return _verdict(pairs, value), program


def _verdict(pairs, value):
    fine, coarse = _differences(value, 1e-6), _differences(value, 3e-6)
    if not np.isfinite([value(0, 0), *fine[0], *fine[1]]).all():
        return UNDEFINED
    scale, verdict = max(abs(value(0, 0)), 1), AGREES
    for order, ((forward, reverse), sides, others) in enumerate(zip(pairs, fine, coarse), 1):
        if not _is_close(forward, reverse, 1e-8, scale):
            return f"at order {order}, forward mode gives {forward} and reverse mode {reverse}"
        want, tolerance = np.mean(sides), (1e-6, 1e-4)[order - 1]
        if not _is_close(forward, want, tolerance, scale):
            # Differences deserve trust only where they agree among themselves.
            is_smooth = _is_close(np.mean(others), want, tolerance, scale)
            if is_smooth and np.ptp(sides) < abs(forward - want):
                return f"at order {order}, the derivative is {forward} and differences give {want}"
            verdict = KINKED
    return verdict
