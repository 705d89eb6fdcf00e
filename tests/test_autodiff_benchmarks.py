"""Every benchmark program with a real input and output has a right gradient, in native code."""

import copy

import numpy as np
import pytest
from programs import ARRAY_STYLE, LOOP_STYLE
from support import leaves
from workloads import IMAGES, WORKLOADS

import volte as vt
from volte.signature import assemble, entries

PROGRAMS = WORKLOADS | IMAGES | ARRAY_STYLE | LOOP_STYLE
WITHOUT_REALS = {
    *("shortest_paths", "newton_fractal", "radix2_fft", "video_to_rgb", "life"),
    *("edit_distance", "checksums", "ising", "percolation"),
}


def mapped(change, tree):
    if (found := entries(tree)) is None:
        return change(tree)
    return assemble(type(tree), found[0], *(mapped(change, child) for child in found[1]))


def is_real(leaf):
    return np.asarray(leaf).dtype.kind == "f"


def score(value):
    """One number that depends on every float, each in its own way."""
    if isinstance(value, dict):
        return score(list(value.values()))
    total = 0.0
    if isinstance(value, (tuple, list)):
        for item in value:
            total += score(item)
    elif value is not None and np.asarray(value).dtype.kind in "fc":
        flat = np.ravel(value)
        total += np.sum((flat.real + 0.7 * flat.imag) * np.cos(np.arange(len(flat))))
    return total


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in WITHOUT_REALS])
@pytest.mark.sampled(one_in=5)
def test_gradient_in_every_real_argument(name):
    f, make = PROGRAMS[name]
    args = mapped(lambda x: x.astype(float) if isinstance(x, np.ndarray) and is_real(x) else x, make(False))
    argnums = tuple(k for k, argument in enumerate(args) if all(map(is_real, leaves(argument))))

    def objective(*args):
        # What a program leaves in its arguments is a result too.
        return score(f(*args)) + score(args)

    given = copy.deepcopy(args)
    value, gradients = vt.value_and_grad(objective, argnums)(*given)
    np.testing.assert_equal(given, args)
    np.testing.assert_allclose(value, objective(*given), rtol=1e-6)

    random = np.random.default_rng(1)
    for k, gradient in zip(argnums, gradients):
        # In proportion, so that zeros stay zeros and small parameters stay small.
        direction = mapped(lambda x: x * random.normal(size=np.shape(x) or None), args[k])

        def moved(step):
            parts, point = iter(leaves(direction)), list(copy.deepcopy(args))
            point[k] = mapped(lambda x: x + step * next(parts), point[k])
            return objective(*point)

        slope = sum(np.vdot(*pair) for pair in zip(leaves(gradient), leaves(direction), strict=True))
        want = (moved(1e-6) - moved(-1e-6)) / 2e-6
        np.testing.assert_allclose(
            slope, want, rtol=1e-5, atol=1e-8 * max(abs(value), 1), err_msg=f"argument {k}"
        )
