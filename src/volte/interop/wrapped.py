"""What `volte.torch.wrap` and `volte.jax.wrap` return."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from volte.interop.operations import Operations
from volte.runtime.cache.identity import find


class Wrapped:
    """Like a function, it can be a method and it pickles, as a model that holds it must."""

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        self._operations = Operations(f, self._is_foreign)
        functools.update_wrapper(self, f, updated=())

    @staticmethod
    def _is_foreign(value: Any) -> bool:
        """Whether it is one of the other library's arrays."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By reference if it has taken its function's name."""
        name = vars(self).get("__qualname__", "")
        return str(name) if find(self.__module__, name) is self else (type(self), (self.__wrapped__,))

    def __deepcopy__(self, memo: dict[int, Any]) -> Wrapped:
        return self
