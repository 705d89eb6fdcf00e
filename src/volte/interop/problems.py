"""For SciPy's solvers: a function of a tree as a function of one vector, with its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from volte.api.compiled import Compiled
from volte.api.derivatives import grad, hessian, jacobian, jvp, value_and_grad
from volte.api.differentiation.trees import Seeds, as_tuple, flat, has_complex, require_scalar
from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.values import Value
from volte.interop.operations import Adapted, tree_value
from volte.interop.trees import Leaves, Skeleton, join, split

Vector = np.ndarray[Any, Any]


class _Piece(NamedTuple):
    start: int
    stop: int
    shape: tuple[int, ...] | None
    """None for a number."""
    type: type


def _pieces(vector: Any, size: int, pieces: Any) -> Any:
    """Compiled code evaluates this."""
    if vector.shape != (size,):
        raise ValueError(f"expected a vector of {size} parameters, such as `x0`")
    return tuple(
        [
            kind(vector[start]) if shape is None else vector[start:stop].astype(kind).reshape(shape)
            for start, stop, shape, kind in pieces
        ]
    )


def _joined(leaves: Any) -> Any:
    return np.concatenate([np.ravel(np.asarray(leaf, np.float64)) for leaf in leaves])


def _product(gradient: Any, x: Any, p: Any, rest: Any) -> Any:
    return jvp(lambda at: gradient(at, *rest), (x,), (p,))[1]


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
        vector = context.call(np.asarray, given[position], np.float64)
        leaves = context.call(_pieces, vector, self._pieces[-1][1], self._pieces)
        given[position] = tree_value(self._skeleton, iter(leaves))
        state = flat(context, given[position])
        result = super()._evaluate(context, given, keywords)
        if self._kind == "objective":
            require_scalar(result, has_aux=True)
            return context.call(np.float64, result)
        found = flat(context, result)
        if has_complex(found.tree) or not found.leaves:
            raise CompileError(
                "the function must return real numbers", "return real and imaginary parts apart"
            )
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
        self._pieces: list[_Piece] = []
        for path, leaf in leaves.items():
            dtype = np.result_type(leaf)
            if dtype.kind not in "fiu":
                raise TypeError(f"`{path}` has dtype {dtype}, but parameters must be real numbers")
            first = self._pieces[-1].stop if self._pieces else 0
            shape = leaf.shape if isinstance(leaf, np.ndarray) else None
            element = np.float32 if dtype == np.float32 else np.float64
            self._pieces.append(_Piece(first, first + math.prod(shape or ()), shape, element))
        if not leaves:
            raise TypeError(f"`{name}` is a {type(start).__name__}, and holds no numbers or NumPy arrays")
        self.x0: Vector = _joined(leaves.values())
        self.fun: Callable[..., Any] = _OfVector(f, self._skeleton, self._pieces, kind)
        self.jac = grad(self.fun) if kind == "objective" else jacobian(self.fun, int(kind == "ode"))

    def unravel(self, x: Any) -> Any:
        """The tree that a vector stands for. Further axes, such as the times of `solve_ivp`'s `y`, stay last."""
        x = np.asarray(x)
        if x.shape[:1] != self.x0.shape:
            raise ValueError(f"`x` has the shape {x.shape}, but there are {len(self.x0)} parameters")
        leaves = (
            x[start:stop].astype(kind).reshape((shape or ()) + x.shape[1:])[() if shape is None else ...]
            for start, stop, shape, kind in self._pieces
        )
        return join(self._skeleton, leaves)


class Objective(Problem):
    """Also `hess` and `hessp`, and `fun_and_jac` for `jac=True`."""

    def __init__(self, f: Callable[..., Any], x0: Any) -> None:
        super().__init__(f, x0, "x0", "objective")
        self.fun_and_jac = value_and_grad(self.fun)
        self.hess = hessian(self.fun)
        self.hessp: Callable[..., Any] = _HessianProduct(self.jac, ("x", "p"))
