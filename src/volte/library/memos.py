"""`functools.cache` and its kin. A memo lasts for one call of the compiled function, and forgets nothing."""

from __future__ import annotations

import functools
from typing import Any

from volte.frontend import keyed
from volte.frontend.context import Context
from volte.frontend.heaps import lasting
from volte.frontend.registry import implements, method
from volte.frontend.values import Container, Value
from volte.library.core import primitive
from volte.signature import Source


def _remembered(memo: Any, function: Any, arguments: Any, keywords: Any) -> Any:
    key = (*arguments, *keywords.items())
    if key not in memo:
        memo[key] = function(*arguments, **keywords)
    return memo[key]


@implements(functools.cache)
def cache(user_function: Any, /) -> Any:
    memo = keyed.Table()
    return lambda *arguments, **keywords: _remembered(memo, user_function, arguments, keywords)


@implements(functools.lru_cache)
def lru_cache(maxsize: Any = 128) -> Any:
    return cache(maxsize) if callable(maxsize) else cache


implements(functools.wraps)(lambda wrapped: lambda wrapper: wrapper)


@method(type(functools.cache(int)), "__call__")
@primitive
def _call_cached(context: Context, cached: Any, /, *arguments: Value, **keywords: Value) -> Value:
    """One that was decorated outside. Only a recursion needs the memo; elsewhere the call is simply made."""
    function = context.capture(Source(cached, "__wrapped__"))
    identity = id(function)
    if not (context.active.get(identity) or context.program.variants.open_for(identity)):
        return context.call(function, *arguments, **keywords)
    memo = lasting(context, cached, lambda outermost: outermost.call(keyed.Table))
    return context.call(_remembered, memo, function, arguments, Container(dict, keywords))
