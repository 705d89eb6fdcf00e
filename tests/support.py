"""Ways to run a function through the compiler, and to compare it with plain Python."""

import copy
import dataclasses

import numpy as np
import pytest

import volte as vt
from volte.api.compiled import compiled
from volte.ir.interpreter import interpret
from volte.ir.verifier import verify
from volte.lower.signatures import flatten_signature
from volte.optimise.simplify import simplify
from volte.runtime import binding


def traced(f, *args, **kwargs):
    """The simplified IR of a plain or compiled function."""
    function = compiled(f)
    return simplify(flatten_signature(function._trace(function._bind(args, kwargs), {}, 0).function))


def interpreted(f, passes=(simplify,)):
    """A plain or compiled function, run on the reference interpreter. Arrays must be dense."""

    def run(*args, **kwargs):
        function = compiled(f)
        arguments = function._bind(args, kwargs)
        code, layout, _ = function._trace(arguments, {}, 0)
        verify(code, "the front end")
        for step in (flatten_signature, *passes):
            code = step(code)
            verify(code, getattr(step, "__name__", repr(step)))
        bound = binding.match_call(layout, arguments)
        inputs = [
            leaf.value if isinstance(leaf.value, np.ndarray) else np.asarray(leaf.value)[()] for leaf in bound
        ]
        outputs = [
            leaf.type(value) if hasattr(leaf, "type") else np.array(value)
            for leaf, value in zip(layout.outputs, interpret(code, inputs), strict=True)
        ]
        return binding.build_result(layout.result, outputs, bound)

    return run


def leaves(tree):
    if dataclasses.is_dataclass(tree):
        tree = vars(tree)
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [np.asarray(tree)] if isinstance(tree, np.ndarray | np.generic | int | float) else []


def assert_same(got, want):
    """Equal shapes and dtypes, and values within rounding."""
    for mine, theirs in zip(leaves(got), leaves(want), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            tolerance = 1e-10 if theirs.dtype == np.float64 else 2e-4
            scale = np.median(np.abs(np.append(theirs[np.isfinite(theirs)], 0)))
            np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(mine, theirs)


def agrees(f, *args, compiler=vt.jit):
    """The compiled function returns, writes and raises what the plain one does."""
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            want = f(*theirs)
    except Exception as error:
        public = next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)
        with pytest.raises(public):
            compiler(f)(*mine)
        return
    assert_same(compiler(f)(*mine), want)
    assert_same(mine, theirs)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)
