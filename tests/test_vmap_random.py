"""Random programs under `vmap`, with random arguments mapped, against a loop over the compiled program."""

import copy

import numpy as np
import pytest
import random_programs
from back_end import through_every_pass
from support import interpreted, leaves

import volte as vt
from volte.parallel import batching

COUNT = 3


def check(seed, compiler=through_every_pass):
    """Whether there was anything to compare."""
    program, rng = (
        random_programs.generate(seed, smooth=seed % 4 < 2, statements=4),
        np.random.default_rng(seed),
    )
    in_axes = tuple(rng.choice([None, 0, -1]) for _ in range(5)) + (0,)
    arguments = [
        x if axis is None else np.stack([np.roll(x, k) if np.ndim(x) else x + k for k in range(COUNT)], axis)
        for x, axis in zip(program.arguments(), in_axes)
    ]
    rows = [
        [copy.copy(x) if axis is None else np.take(x, k, axis) for x, axis in zip(arguments, in_axes)]
        for k in range(COUNT)
    ]
    try:
        want = [
            np.stack(column) for column in zip(*(leaves(interpreted(program.function)(*row)) for row in rows))
        ]
    except vt.CompileError:
        return False
    except (ArithmeticError, LookupError, ValueError, AssertionError):
        want = None
    try:
        got = leaves(compiler(vt.vmap(program.function, in_axes))(*arguments))
    except vt.CompileError:
        return False
    except (ArithmeticError, LookupError, ValueError, AssertionError):
        if want is None:
            return True
        raise
    assert want is not None, program.source
    for mine, theirs in zip(got, want, strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), program.source
        np.testing.assert_allclose(mine, theirs, 1e-3, 1e-3, err_msg=program.source)
    return True


@pytest.mark.parametrize("distributes", [False, True])
def test_random_programs(distributes, monkeypatch):
    monkeypatch.setattr(batching, "_gains_by_distribution", lambda *_: distributes)
    assert sum(map(check, range(6))) >= 4


def check_gradient(seed, compiler=through_every_pass):
    """The gradient of the lanes' sum has each lane's own gradient in its rows, and their sum for a shared argument."""
    program = random_programs.generate(seed, smooth=True, statements=3)
    a, *rest = program.arguments()
    stack, in_axes = np.stack([np.roll(a, k) for k in range(COUNT)]), (0, *[None] * 5)
    try:
        rows, shared = interpreted(vt.vmap(vt.grad(program.function, (0, 1)), in_axes))(stack, *rest)
    except vt.CompileError:
        return False
    mapped = vt.vmap(program.function, in_axes)
    got = compiler(vt.grad(lambda *arguments: mapped(*arguments).sum(), (0, 1)))(stack, *rest)
    for mine, theirs in zip(got, (rows, shared.sum(axis=0))):
        np.testing.assert_allclose(mine, theirs, 1e-7, 1e-7, err_msg=program.source)
    return True


def test_gradients_of_random_programs():
    assert sum(map(check_gradient, range(3))) >= 2
