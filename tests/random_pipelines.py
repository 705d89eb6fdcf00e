"""Random stencil pipelines in 1 to 4 dimensions: shifts, resampling, clamped borders, diamonds and any ending."""

import random

import numpy as np


def along(axis, part):
    return (slice(None),) * axis + (part,)


def shifted(axis, near, far):
    def stage(a):
        n = a.shape[axis]
        return (
            0.5 * a[along(axis, slice(near, n - far + near))]
            + a[along(axis, slice(far, n))]
            - a[along(axis, slice(0, n - far))]
        )

    return stage


def clamped(axis, reach):
    def stage(a):
        at = np.arange(a.shape[axis])
        below, above = np.maximum(at - reach, 0), np.minimum(at + 1, a.shape[axis] - 1)
        return (a[along(axis, below)] + a + a[along(axis, above)]) / 3

    return stage


def padded(axis, mode):
    def stage(a):
        wide = np.pad(a, [(1, 1) if k == axis else (0, 0) for k in range(a.ndim)], mode=mode)
        return wide[along(axis, slice(None, -2))] - wide[along(axis, slice(2, None))] / 3

    return stage


def halved(axis):
    def stage(a):
        n = a.shape[axis] // 2 * 2
        return np.sin(a[along(axis, slice(0, n, 2))]) + a[along(axis, slice(1, n, 2))]

    return stage


def doubled(axis):
    return lambda a: np.cos(a)[along(axis, np.arange(2 * a.shape[axis]) // 2)]


def rolled(axis, by):
    return lambda a: np.roll(a, by, axis) + 0.5 * a


def centred(a):
    return a - a.sum(axis=-1, keepdims=True) / 7


def diamond(first, second):
    def stage(a):
        common = np.tanh(a)
        left, right = first(common), second(common)
        corner = tuple(slice(0, min(m, n)) for m, n in zip(left.shape, right.shape))
        return left[corner] * right[corner]

    return stage


def into_window(a):
    out = np.ones(tuple(size + 20 for size in a.shape), a.dtype)
    out[(slice(9, -11),) * a.ndim] += a
    return out


def random_stage(rng, rank, simple=False):
    axis = rng.choice([0, *range(rank)])
    far = rng.randint(1, 3)
    choices = [shifted(axis, rng.randint(0, far), far)] * 4 + [clamped(axis, rng.randint(1, 3))] * 2
    choices += [padded(axis, rng.choice(["edge", "constant"])), rolled(axis, rng.choice([-1, 1, 2]))]
    if not simple:
        choices += [halved(axis), doubled(axis), centred]
        choices += [diamond(random_stage(rng, rank, True), random_stage(rng, rank, True))] * 2
    return rng.choice(choices)


def random_pipeline(seed):
    """A function, and arguments of several sizes for it."""
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 2, 3, 4])
    stages = tuple(random_stage(rng, rank) for _ in range(rng.randint(2, 5)))
    ending = rng.choice([np.positive, np.positive, np.sum, into_window])

    def pipeline(a):
        for stage in stages:
            a = stage(a)
        return ending(a)

    longest = {1: 30_000, 2: 500, 3: 70, 4: 30}[rank]
    shapes = [
        [rng.randint(most // 2, most) for _ in range(rank)]
        for most in (longest, 26, rng.choice([12, longest]))
    ]
    return pipeline, [np.random.default_rng(seed).normal(size=shape) for shape in shapes]
