"""For SciPy's solvers: a function of a tree as a function of one vector, with its derivatives.

The vector is real. A complex leaf, of a tree or of a result, has its real parts there and then its imaginary parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from volte.api.compiled import Compiled
from volte.api.derivatives import grad, hessian, jacobian, jvp, value_and_grad
from volte.api.differentiation.trees import Seeds, as_tuple, described, flat, require_scalar
from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.values import Array, Container, Value, python_type, sequence_items
from volte.interop.operations import Adapted, tree_value
from volte.interop.trees import Leaves, Skeleton, join, split
from volte.signature import Node

Vector = np.ndarray[Any, Any]


class _Piece(NamedTuple):
    start: int
    stop: int
    shape: tuple[int, ...] | None
    """None for a number."""
    type: type


def _leaf(vector: Any, start: int, stop: int, shape: Any, kind: Any) -> Any:
    """Plain and compiled code evaluate this. Further axes of the vector stay last."""
    middle = (start + stop) // 2 if np.dtype(kind).kind == "c" else stop
    leaf = vector[start:middle].astype(kind)
    if middle < stop:
        leaf.imag[...] = vector[middle:stop]
    return leaf[0] if shape is None else leaf.reshape(shape + vector.shape[1:])


def _pieces(vector: Any, size: int, pieces: Any) -> Any:
    """Compiled code evaluates this."""
    vector = np.asarray(vector)
    if vector.dtype.kind == "c":
        raise TypeError("the vector of parameters must be real: use `jac` instead of complex steps")
    if vector.shape != (size,):
        raise ValueError(
            f"expected a vector of {size} parameters, such as `x0`, but got the shape {vector.shape}"
        )
    return tuple([_leaf(vector, *piece) for piece in pieces])


def _joined(leaves: Any) -> Any:
    return np.concatenate([np.ravel(np.asarray(leaf, np.float64)) for leaf in leaves])


def _only_element(array: Any) -> Any:
    """Compiled code evaluates this. As in SciPy, an array of one element will do for a number."""
    if array.size != 1:
        raise ValueError(f"an objective must give one number, not {array.size}; for a fit, use `residuals`")
    return array.ravel()[0]


def _product(gradient: Any, x: Any, p: Any, rest: Any) -> Any:
    return jvp(lambda at: gradient(at, *rest), (x,), (p,))[1]


def _in_form_of(context: Context, state: Skeleton, rate: Value) -> Value:
    """As in SciPy, a list of rates will do for an array, and an array for a list."""
    items = sequence_items(rate)
    if state is None:
        return rate if items is None else context.call(np.asarray, rate)
    if not isinstance(state, Node):
        return rate
    if issubclass(state.type, tuple | list):
        if isinstance(rate, Array):
            items = context.call(_rows, rate, len(state.keys))
        if items is not None and len(items) == len(state.keys):
            return tuple(_in_form_of(context, *pair) for pair in zip(state.children, items, strict=True))
    elif isinstance(rate, Container) and rate.kind is state.type and set(rate.items) == set(state.keys):
        parts = zip(state.keys, state.children, strict=True)
        return Container(rate.kind, {key: _in_form_of(context, part, rate.items[key]) for key, part in parts})
    return rate


def _rows(rate: Any, count: int) -> Any:
    """Compiled code evaluates this."""
    if len(rate) != count:
        raise ValueError(f"there are {len(rate)} rates for a state of {count} items")
    return tuple([rate[k] for k in range(count)])


class _OfVector(Compiled):
    def __init__(
        self, f: Callable[..., Any], skeleton: Skeleton, pieces: Sequence[_Piece], kind: str
    ) -> None:
        super().__init__(f)
        self._skeleton, self._pieces, self._kind = skeleton, tuple(map(tuple, pieces)), kind

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        given, position = list(arguments), int(self._kind == "ode")
        if len(given) <= position:
            context.fail(TypeError, "the vector of parameters is missing")
        if isinstance(vector := given[position], Container) and python_type(vector) is not list:
            context.fail(
                TypeError, f"expected a vector of parameters, such as `x0`, but got {described(vector)}"
            )
        leaves = context.call(_pieces, vector, self._pieces[-1][1], self._pieces)
        given[position] = tree_value(self._skeleton, iter(leaves))
        state = flat(context, given[position])
        result = super()._evaluate(context, given, keywords)
        if self._kind == "objective":
            result = context.call(_only_element, result) if isinstance(result, Array) else result
            require_scalar(result, has_aux=True)
            return context.call(np.float64, result)
        if self._kind == "ode":
            result = _in_form_of(context, self._skeleton, result)
        found = flat(context, result)
        if not found.leaves:
            raise CompileError(f"the function returns {described(result)}", "return numbers or arrays")
        if self._kind == "ode":
            # A rate goes with the state of the same name, in whatever order a dict has them.
            return context.call(
                _joined, as_tuple(Seeds(context, "the state").spelled_out(state, result, "rate"))
            )
        return context.call(_joined, as_tuple(found.leaves))


class _HessianProduct(Adapted):
    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        if len(arguments) < 2 or keywords:
            context.fail(TypeError, "`hessp` takes `x`, `p` and then further arguments, all by position")
        return context.call(_product, self._function, arguments[0], arguments[1], tuple(arguments[2:]))


class Problem:
    """`fun`, `jac` and `x0` are what SciPy takes under those names."""

    def __init__(self, f: Callable[..., Any], start: Any, name: str, kind: str) -> None:
        leaves: Leaves = {}
        self._skeleton = split(start, name, leaves)
        parts: list[Any] = []
        self._pieces: list[_Piece] = []
        for path, leaf in leaves.items():
            dtype = np.result_type(leaf)
            if dtype.kind not in "fiuc":
                raise TypeError(f"`{path}` has dtype {dtype}, but parameters must be numbers")
            first = self._pieces[-1].stop if self._pieces else 0
            shape = leaf.shape if isinstance(leaf, np.ndarray) else None
            own = (np.real(leaf), np.imag(leaf)) if dtype.kind == "c" else (leaf,)
            widest = np.complex128 if dtype.kind == "c" else np.float64
            element = dtype.type if dtype in (np.float32, np.complex64) else widest
            self._pieces.append(_Piece(first, first + len(own) * math.prod(shape or ()), shape, element))
            parts += own
        if not leaves:
            raise TypeError(f"`{name}` is a {type(start).__name__}, and holds no numbers or NumPy arrays")
        self.x0: Vector = _joined(parts)
        self.fun: Callable[..., Any] = _OfVector(f, self._skeleton, self._pieces, kind)
        self.jac = grad(self.fun) if kind == "objective" else jacobian(self.fun, int(kind == "ode"))

    def unravel(self, x: Any) -> Any:
        """The tree that a vector stands for. Further axes, such as the times of `solve_ivp`'s `y`, stay last."""
        x = np.asarray(x)
        if x.shape[:1] != self.x0.shape:
            raise ValueError(f"`x` has the shape {x.shape}, but there are {len(self.x0)} parameters")
        return join(self._skeleton, (_leaf(x, *piece) for piece in self._pieces))


class Objective(Problem):
    """Also `hess` and `hessp`, and `fun_and_jac` for `jac=True`."""

    def __init__(self, f: Callable[..., Any], x0: Any) -> None:
        super().__init__(f, x0, "x0", "objective")
        self.fun_and_jac = value_and_grad(self.fun)
        self.hess = hessian(self.fun)
        self.hessp: Callable[..., Any] = _HessianProduct(self.jac, ("x", "p"))
