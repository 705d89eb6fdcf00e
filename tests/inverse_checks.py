"""The laws of inversion, as checks on one function at one point."""

import copy

import numpy as np
import pytest
import support
from support import leaves

import volte as vt
from volte.ir import notes
from volte.optimise.derivative_hints import simplify_for_running


def dense(tree):
    if type(tree) in (tuple, list):
        return type(tree)(map(dense, tree))
    return tree.copy() if isinstance(tree, np.ndarray) and not tree.flags.c_contiguous else tree


def interpreted(f):
    return lambda *args, **kwargs: support.interpreted(f, (simplify_for_running,))(*dense(args), **kwargs)


def native(f):
    return f


def close(got, want, tolerance=1e-9):
    for mine, theirs in zip(leaves(got), leaves(want), strict=True):
        assert mine.shape == theirs.shape
        if theirs.dtype.kind in "fc" or mine.dtype.kind in "fc":
            np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(mine, theirs)


def fails(g, y, *known, match=None, **keywords):
    with pytest.raises(vt.NoSolution, match=match) as caught:
        interpreted(g)(y, *known, **keywords)
    _, ok, loss = interpreted(g.attempt)(y, *known, **keywords)
    assert not ok and loss > 0
    return str(caught.value)


def plan_of(g, y, *known):
    """What `explain` says of the inversion, as one text."""
    with notes.listening() as found:
        support.traced(g, y, *known)
    return "\n".join(text for _, text in found if "inverted" in text)


def laws(f, x, *known, slots=None, closed=True, principal=True, run=interpreted, tolerance=1e-9, **options):
    """Complete at x, and sound with the principal parameters, both without the replay. Gives the inverse."""
    with np.errstate(all="ignore"):
        y = f(*copy.deepcopy((x, *known)))
    g = vt.inverse(f, like=x, check=False, **options)
    params = run(g.params)(x, *known)
    assert slots is None or len(params) == slots, params
    plan = plan_of(g, y, *known)
    assert closed != ("numerically" in plan or "dense" in plan), plan
    close(run(g)(y, *known, params=params), x, tolerance)
    if params and principal:
        close(f(run(g)(y, *known), *copy.deepcopy(known)), y, tolerance)
    return g


def flat(tree):
    return np.concatenate([leaf.ravel() for leaf in leaves(tree)])


def slopes(f, x, *known, step=1e-6):
    """The Jacobian of a function of one array, by central differences."""
    units = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.array([flat(f(x + unit, *known)) - flat(f(x - unit, *known)) for unit in units]).T / (2 * step)


def differentiates(f, x, *known, run=interpreted, tolerance=1e-6, **options):
    """For a square map of one array: the inverse's Jacobian and `logdet` agree with f's own slopes."""
    g, y, forward = vt.inverse(f, like=x, **options), f(x.copy(), *known), slopes(f, x, *known)
    params = run(g.params)(x, *known)
    close(run(g.logdet)(y, *known, params=params), -np.linalg.slogdet(forward)[1], tolerance)
    backward = run(vt.jacobian(g, mode="reverse"))(y, *known, params=params)
    close(backward.reshape(x.size, x.size) @ forward, np.eye(x.size), tolerance * 10)
