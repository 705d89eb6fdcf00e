"""The public derivatives.

Compiled code evaluates these very functions, so each is a few plain lines around `_derive`. The work is in
`differentiation/`, which is imported only when something has to be compiled.
"""

from __future__ import annotations

import copy
import functools
import importlib
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from volte.api.compiled import Compiled
from volte.markers import Parameters

if TYPE_CHECKING:
    from volte.frontend.context import Context
    from volte.frontend.values import Value

Function = Callable[..., Any]
MODES = ("auto", "forward", "reverse")


@dataclass(frozen=True, slots=True)
class Request:
    kind: str
    argnums: tuple[int, ...]
    gives_tuple: bool
    has_aux: bool
    mode: str
    memory: int | None
    reversible: bool

    @staticmethod
    def of(
        kind: str,
        argnums: Any = 0,
        has_aux: Any = False,
        mode: Any = "auto",
        memory: Any = None,
        reversible: Any = False,
    ) -> Request:
        several = isinstance(argnums, tuple | list)
        try:
            positions = tuple(map(operator.index, argnums if several else (argnums,)))
        except TypeError:
            raise TypeError(f"`argnums` must be an integer or a tuple of integers, not {argnums!r}") from None
        if mode not in MODES:
            raise ValueError(f'`mode` must be "auto", "forward" or "reverse", not {mode!r}')
        if memory is not None and not (hasattr(memory, "__float__") and memory >= 0):
            raise ValueError(f"`memory` must be a number of bytes, not {memory!r}")
        limit = None if memory is None else int(min(memory, 2**62))
        return Request(kind, positions, several, bool(has_aux), mode, limit, bool(reversible))


class Evaluated:
    """A function that plain Python runs, and for which compiled code has one in `differentiation/`."""

    def __init__(self, plain: Function, module: str, name: str) -> None:
        self._plain = plain
        self._home = module, name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._plain(*arguments, **keywords)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        module, name = self._home
        function = getattr(importlib.import_module(f"volte.api.differentiation.{module}"), name)
        return function(context, *arguments, **keywords)


class _Derivative(Compiled):
    def __init__(self, function: Function, request: Request) -> None:
        super().__init__(function)
        self._request = request

    def __repr__(self) -> str:
        return f"<compiled {self._request.kind} of {self._name}>"

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        from volte.api.differentiation.requests import evaluate

        return evaluate(context, self._function, self._request, arguments, keywords)


_remembered = functools.lru_cache(maxsize=64)(_Derivative)


def _derivative(function: Function, kind: str, **options: Any) -> Function:
    request = Request.of(kind, **options)
    # These two give the caller no compiled function to keep, and yet should not compile on every call.
    is_transient = kind in ("jvp", "vjp") and isinstance(function, Hashable)
    return (_remembered if is_transient else _Derivative)(function, request)


_derive: Callable[..., Function] = Evaluated(_derivative, "requests", "deferred")
_bind = Evaluated(functools.partial, "requests", "bind")
_detach = Evaluated(copy.deepcopy, "rules", "detach")


def grad(
    f: Callable[Parameters, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    memory: int | None = None,
    reversible: bool = False,
) -> Callable[Parameters, Any]:
    """The compiled gradient of `f`, which must return one float.

    A gradient has its argument's tree, shapes and dtypes, and is with respect to the values at entry.
    The caller's arrays stay as they were, even if `f` writes to them.

    Args:
        argnums: the position of the argument to differentiate by. A tuple gives a tuple of gradients.
        has_aux: `f` returns a pair `(value, aux)`, and the result is `(gradient, aux)`.
        memory: a loop that would save more bytes than this keeps checkpoints instead, and runs twice.
        reversible: rebuild the states of loops with their inverses instead of saving them, where that works.
    """
    return _derive(f, "grad", argnums=argnums, has_aux=has_aux, memory=memory, reversible=reversible)


def value_and_grad(
    f: Callable[Parameters, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    memory: int | None = None,
    reversible: bool = False,
) -> Callable[Parameters, Any]:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`. `f` runs once."""
    return _derive(
        f, "value_and_grad", argnums=argnums, has_aux=has_aux, memory=memory, reversible=reversible
    )


def jacobian(
    f: Callable[Parameters, Any],
    argnums: int | Sequence[int] = 0,
    mode: str = "auto",
    has_aux: bool = False,
    *,
    memory: int | None = None,
    reversible: bool = False,
) -> Callable[Parameters, Any]:
    """The compiled Jacobian of `f`: its result's tree, with the argument's tree in place of each leaf.

    Each block has the axes of the result's leaf and then those of the argument's, and the argument's dtype.

    Args:
        mode: "forward" takes one pass for each input, and "reverse" one for each output. "auto" takes the fewer.
    """
    return _derive(
        f, "jacobian", argnums=argnums, has_aux=has_aux, mode=mode, memory=memory, reversible=reversible
    )


def hessian(
    f: Callable[Parameters, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    memory: int | None = None,
    reversible: bool = False,
) -> Callable[Parameters, Any]:
    """The compiled second derivatives of `f`: the forward Jacobian of its reverse Jacobian."""
    return jacobian(
        jacobian(f, argnums, "reverse", has_aux, memory=memory, reversible=reversible),
        argnums,
        "forward",
        has_aux,
    )


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`(f(*primals), tangent)`, where the second is the derivative along `tangents`; and `aux`, if there is one.

    The tangents have the trees and shapes of the primals. None stands for zeros, and is what an integer takes.
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("`jvp` takes tuples with one item for each argument, as in `jvp(f, (x,), (v,))`")
    return _derive(f, "jvp", has_aux=has_aux)(*primals, tangents)


def vjp(
    f: Function, *primals: Any, has_aux: bool = False, memory: int | None = None, reversible: bool = False
) -> Any:
    """`(f(*primals), pullback)`; and `aux`, if there is one.

    `pullback(cotangent)` takes a tree like the result, and gives a tuple with a gradient for each primal.
    It may be called any number of times. Integers get None.
    """
    result, transpose, residuals = _derive(f, "vjp", has_aux=has_aux, memory=memory, reversible=reversible)(
        *primals
    )
    pullback = _bind(transpose, residuals)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def stop_gradient(x: Any) -> Any:
    """A copy of a number, an array or a tree, which every derivative treats as a constant."""
    return _detach(x)
