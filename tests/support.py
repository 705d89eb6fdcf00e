"""Ways to run a function through the compiler, and to compare it with plain Python."""

import copy
import ctypes
import dataclasses

import numpy as np
import pytest

import volte as vt
from volte.api.compiled import compiled
from volte.ir.interpreter import interpret
from volte.ir.verifier import verify
from volte.lowering.signatures import flatten_signature
from volte.optimise.simplify import simplify
from volte.runtime import binding, overlap


def traced(f, *args, **kwargs):
    """The simplified IR of a plain or compiled function."""
    function = compiled(f)
    return simplify(flatten_signature(function._trace(function._bind(args, kwargs), {}, 0).function))


def interpreted(f, passes=(simplify,)):
    """A plain or compiled function, run on the reference interpreter."""

    def run(*args, **kwargs):
        function = compiled(f)
        arguments, groups = function._bind(args, kwargs), {}
        while True:
            code, layout, _ = function._trace(arguments, groups, 0)
            bound = binding.match_call(layout, arguments)
            overlap.refuse_self_overlap(bound)
            if overlap.grouping_suits(bound):
                break
            groups = overlap.regroup(bound)
        verify(code, "the front end")
        for step in (flatten_signature, *passes):
            code = step(code)
            verify(code, getattr(step, "__name__", repr(step)))
        copies = binding.dense_copies(bound)
        results = interpret(code, list(_kernel_inputs(bound, copies)))
        for number, dense in copies.items():
            if bound[number].is_written:
                bound[number].value[...] = dense
        outputs = [_boxed(leaf, value) for leaf, value in zip(layout.outputs, results, strict=True)]
        return binding.build_result(layout.result, outputs, bound)

    return run


def _kernel_inputs(bound, copies):
    """What the parameter block would hold, with arrays in place of pointers."""
    spans = overlap.group_spans(bound)
    for number, (leaf, value, _, _) in enumerate(bound):
        if not isinstance(value, np.ndarray):
            yield np.asarray(value)[()]
            continue
        memory, view = copies.get(number, value), ()
        if leaf.unit_strides is not None:
            low, high = spans.get(leaf.group) or np.lib.array_utils.byte_bounds(value)
            memory = np.frombuffer((ctypes.c_char * (high - low)).from_address(low), leaf.dtype)
            strides = (stride // value.itemsize for stride in value.strides)
            view = ((value.ctypes.data - low) // value.itemsize, *value.shape, *strides)
        yield memory[..., None].view(memory.real.dtype) if leaf.part_axes else memory
        yield from map(np.int64, view)


def _boxed(leaf, value):
    if hasattr(leaf, "type"):
        return leaf.type(value)
    return np.array(value).view(leaf.dtype)[..., 0] if leaf.part_axes else np.array(value)


def leaves(tree):
    if dataclasses.is_dataclass(tree):
        tree = vars(tree)
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [np.asarray(tree)] if isinstance(tree, np.ndarray | np.generic | int | float | complex) else []


def assert_same(got, want):
    """Equal shapes and dtypes, and values within rounding."""
    for mine, theirs in zip(leaves(got), leaves(want), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            tolerance = 1e-10 if theirs.real.dtype == np.float64 else 2e-4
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
