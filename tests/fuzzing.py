"""Judges compiled random programs against CPython."""

import ast
import copy
import itertools
import traceback
import warnings

import numpy as np
from random_programs import generate
from support import interpreted, leaves

import volte as vt

AGREES, RAISES_ALIKE, REFUSED, ILL_CONDITIONED = "agrees", "raises alike", "refused", "ill-conditioned"
NUMPY_OVERLAPS = "NumPy read what it had overwritten"
FINE = (AGREES, RAISES_ALIKE, REFUSED, ILL_CONDITIONED, NUMPY_OVERLAPS)


def _outcome(function, arguments):
    """The class of the error, or the result and the arguments."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*arguments)
    except (ArithmeticError, LookupError, ValueError, AssertionError) as error:
        if "volte" in traceback.extract_tb(error.__traceback__)[-1].filename and not hasattr(
            error, "__notes__"
        ):
            raise
        return type(error)
    return result, arguments


def _tolerance(program):
    """Single precision anywhere may reach any result."""
    dtypes = [str(np.asarray(argument).dtype) for argument in program.arguments()]
    narrow = ("float32", "complex64", "int16", "int8", "bool")
    return 1e-3 if any(name in text for name in narrow for text in (program.source, *dtypes)) else 1e-8


def _difference(got, want, tolerance):
    if isinstance(got, type) or isinstance(want, type):
        return None if got is want else f"{got!r:.60} instead of {want!r:.60}"
    if isinstance(want[0], tuple) and list(map(type, got[0])) != list(map(type, want[0])):
        return f"types {list(map(type, got[0]))} instead of {list(map(type, want[0]))}"
    mine, theirs = leaves(got), leaves(want)
    if len(mine) != len(theirs):
        return "a list of another length"
    for position, (first, second) in enumerate(zip(mine, theirs)):
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            return f"leaf {position} is {first.dtype}{first.shape} instead of {second.dtype}{second.shape}"
        if first.dtype.kind == "c":
            # Whether a complex product that overflows has an infinite or a NaN part depends on fusing.
            first, second = (np.where(np.isfinite(side), side, np.nan) for side in (first, second))
        is_inexact = first.dtype.kind in "fc"
        if not (
            np.allclose(first, second, tolerance, tolerance, True)
            if is_inexact
            else np.array_equal(first, second)
        ):
            return f"leaf {position} is\n{first}\ninstead of\n{second}"
    arrays = [
        [value for value in (*result, *arguments) if isinstance(value, np.ndarray)]
        for result, arguments in (got, want)
        if isinstance(result, tuple)
    ]
    sharing = [[np.shares_memory(*pair) for pair in itertools.combinations(side, 2)] for side in arrays]
    return "results that share memory differently" if sharing[:1] != sharing[1:] else None


def _is_ill_conditioned(program, want, tolerance):
    """Whether CPython's own answer changes when the floats that it is given move by a few rounding errors."""
    rng = np.random.default_rng(0)
    for _ in range(12):
        arguments = list(program.arguments())
        for argument in arguments[:4]:
            if argument.dtype.kind in "fc":
                argument *= 1 + tolerance * 1e-3 * rng.normal(size=argument.shape)
        arguments[-1] *= 1 + tolerance * 1e-3 * rng.normal()
        if _difference(_outcome(program.function, arguments), want, tolerance):
            return True
    return False


def _with_copies(program):
    """The function, copying what it assigns to a slice. NumPy omits that for vectors whose strides differ."""
    tree, scope = ast.parse(program.source), dict(program.function.__globals__, copied=copy.copy)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            node.value = ast.Call(ast.Name("copied", ast.Load()), [node.value], [])
    exec(compile(ast.fix_missing_locations(tree), "<with copies>", "exec"), scope)
    return scope["program"]


def judge(seed, natively=False, device="cpu", **options):
    """One of `FINE`, or else what went wrong; and the program."""
    program = generate(seed, **options)
    want, tolerance = _outcome(program.function, program.arguments()), _tolerance(program)
    function = vt.jit(program.function, device=device)
    try:
        got = _outcome(function if natively else interpreted(function), program.arguments())
    except vt.CompileError:
        return REFUSED, program
    except Exception:
        return traceback.format_exc(-4), program
    if (difference := _difference(got, want, tolerance)) is None:
        return RAISES_ALIKE if isinstance(want, type) else AGREES, program
    if _difference(got, _outcome(_with_copies(program), program.arguments()), tolerance) is None:
        return NUMPY_OVERLAPS, program
    return ILL_CONDITIONED if _is_ill_conditioned(program, want, tolerance) else difference, program
