"""`custom_jvp` and `custom_vjp`: functions that bring their own derivative."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from volte.frontend.context import Context
    from volte.frontend.values import Value

Function = Callable[..., Any]


class _Decorator(type):
    @property
    def _evaluate(cls) -> Function:
        """For compiled code that calls the class. Only a property comes before the method of the instances."""
        from volte.api.differentiation.local_rules import define

        return functools.partial(define, cls)


class Custom(metaclass=_Decorator):
    _is_forward: bool

    def __init__(self, f: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(f):
            raise TypeError(f"expected a function, but got {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self._fixed = tuple(sorted(map(operator.index, nondiff_argnums)))
        self._rules: tuple[Function, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Used as a decorator, this has taken the name by which the function would be pickled."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else super().__reduce_ex__(protocol)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        from volte.api.differentiation.rules import call

        return call(context, self, arguments, keywords)


class custom_jvp(Custom):
    """`f`, with a derivative that `defjvp` gives. Reverse mode transposes that.

    Args:
        nondiff_argnums: the positions of arguments that have no derivative. The rule gets those first.
    """

    _is_forward = True

    def defjvp(self, rule: Function) -> Function:
        """`rule(primals, tangents)` returns `(result, tangent)`, and must be linear in the tangents."""
        self._rules = (rule,)
        return rule


class custom_vjp(Custom):
    """`f`, with a derivative that `defvjp` gives. Forward mode transposes that.

    Args:
        nondiff_argnums: the positions of arguments that have no derivative. `backward` gets those first.
    """

    _is_forward = False

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` returns `(result, saved)`; `backward(saved, cotangent)`, a tuple of gradients."""
        self._rules = (forward, backward)
