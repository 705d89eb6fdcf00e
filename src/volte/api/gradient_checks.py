"""`check_grads`: compares both modes with central differences, along a random direction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from volte.api.derivatives import jvp, vjp
from volte.signature import assemble, entries

Function = Callable[..., Any]
MODES = {"forward": "forward", "fwd": "forward", "reverse": "reverse", "rev": "reverse"}
STEPS = {np.dtype(np.float32): 1e-2, np.dtype(np.float64): 1e-5}
TOLERANCES = {np.dtype(np.float32): 1e-2, np.dtype(np.float64): 1e-5}


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("forward", "reverse"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` agree with finite differences.

    Every float in `args` is varied. The defaults of the tolerances and of the step `eps` suit the dtypes.

    Args:
        order: check every nesting of the `modes` up to this depth.
    """
    if not isinstance(args, tuple | list):
        raise TypeError("`check_grads` takes a tuple with one item for each argument, as in `(x,)`")
    if order < 1 or not modes or not set(modes) <= MODES.keys():
        raise ValueError('`order` must be at least 1, and `modes` must be among "forward" and "reverse"')
    if not (floats := list(_floats(args))):
        raise TypeError("`args` holds no float to differentiate by; write `3.0` for `3`")
    coarsest = min((leaf.real.dtype for leaf in floats), key=lambda dtype: dtype.itemsize)
    tolerance = TOLERANCES[coarsest]
    tolerances = (tolerance if atol is None else atol, tolerance if rtol is None else rtol)
    checker = _Checker(tuple(args), {MODES[mode] for mode in modes}, eps or STEPS[coarsest], *tolerances)
    checker.check(f, order, "")


class _Checker:
    def __init__(self, args: tuple[Any, ...], modes: set[str], step: float, atol: float, rtol: float) -> None:
        self._args, self._modes, self._step, self._atol, self._rtol = args, modes, step, atol, rtol
        self._random = np.random.default_rng(0)

    def check(self, f: Function, order: int, within: str) -> None:
        direction = self._like(self._args)
        # Through `jvp`, since that leaves the arguments alone, and runs what only compiled code can.
        ahead, behind = (
            jvp(f, _moved(self._args, direction, step), direction)[0] for step in (self._step, -self._step)
        )
        slope = (_vector(ahead) - _vector(behind)) / (2 * self._step)
        derivatives = {}
        if "forward" in self._modes:
            self._compare(_vector(jvp(f, self._args, direction)[1]), slope, f"forward{within}")
            derivatives["forward"] = functools.partial(_tangent, f, direction)
        if "reverse" in self._modes:
            weights = self._like(ahead)
            gradients = _gradients(f, weights, *self._args)
            projected = np.vdot(_vector(gradients), _vector(direction)).real
            self._compare(projected, np.vdot(_vector(weights), slope).real, f"reverse{within}")
            derivatives["reverse"] = functools.partial(_gradients, f, weights)
        for mode, derivative in derivatives.items() if order > 1 else ():
            self.check(derivative, order - 1, f" over {mode}{within}")

    def _compare(self, got: Any, want: Any, modes: str) -> None:
        complaint = f"The derivative ({modes}) differs from finite differences."
        np.testing.assert_allclose(got, want, self._rtol, self._atol, equal_nan=False, err_msg=complaint)

    def _like(self, tree: Any) -> Any:
        """Random numbers in place of the floats, and None in place of all else."""
        if _is_float(tree):
            real, imaginary = self._random.normal(size=(2, *np.shape(tree)))
            return _as(tree, real + 1j * imaginary if np.iscomplexobj(tree) else real)
        found = entries(tree)
        return found and assemble(type(tree), found[0], *map(self._like, found[1]))


def _tangent(f: Function, direction: Any, *args: Any) -> Any:
    return jvp(f, args, direction)[1]


def _gradients(f: Function, weights: Any, *args: Any) -> Any:
    return vjp(f, *args)[1](weights)


def _is_float(value: Any) -> bool:
    return (
        isinstance(value, float | complex | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "fc"
    )


def _as(model: Any, value: Any) -> Any:
    return np.asarray(value, model.dtype) if isinstance(model, np.ndarray) else type(model)(value)


def _floats(tree: Any) -> Iterator[np.ndarray[Any, Any]]:
    if _is_float(tree):
        yield np.asarray(tree)
    elif found := entries(tree):
        for child in found[1]:
            yield from _floats(child)


def _vector(tree: Any) -> np.ndarray[Any, Any]:
    return np.concatenate([np.zeros(0), *(leaf.ravel() for leaf in _floats(tree))])


def _moved(tree: Any, direction: Any, step: float) -> Any:
    if direction is None or _is_float(tree):
        return tree if direction is None else _as(tree, tree + step * direction)
    (keys, children), (_, parts) = entries(tree) or ((), ()), entries(direction) or ((), ())
    return assemble(type(tree), keys, *(_moved(*pair, step) for pair in zip(children, parts, strict=True)))
