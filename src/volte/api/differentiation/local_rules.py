"""`custom_jvp` and `custom_vjp`, applied by compiled code to a function that may be one of its closures.

The result is a bound method, whose receiver holds the function and a dict with the rules. So the evaluator
sees what they capture, and which rules have been given on which path.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from volte.api.custom_derivatives import custom_jvp
from volte.api.differentiation.rules import Ruled
from volte.errors import CompileError
from volte.frontend import registry
from volte.frontend.context import Context
from volte.frontend.frames import Closure
from volte.frontend.values import Container, Method, Primitive, Value, sequence_items, usable


def define(kind: type, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Method:
    given = context.compute(inspect.signature(kind).bind, *arguments, **keywords).arguments
    positions = sequence_items(given.get("nondiff_argnums", ()))
    if positions is None:
        context.fail(TypeError, "`nondiff_argnums` must be a tuple of integers")
    # Numbers in a tuple would become run-time values on their way into a subroutine.
    fixed = frozenset(context.static(position, "`nondiff_argnums`") for position in positions)
    return Method(_call, (given["f"], kind, fixed, Container(dict, {"rules": ()})))


@Primitive
def _call(context: Context, receiver: Value, /, *arguments: Value, **keywords: Value) -> Value:
    function, kind, fixed, holder = receiver
    is_local = isinstance(function, Closure)
    name = getattr(function.definition, "name", None) if is_local else getattr(function, "__name__", None)
    rules = usable(holder.items["rules"])
    if not isinstance(rules, tuple):
        raise CompileError("this function has a rule on only some paths", "give the rule outside the `if`")
    ruled = Ruled(holder, name or "the function", function, kind is custom_jvp, sorted(fixed), rules)
    return ruled.call(context, arguments, keywords)


def _give(context: Context, target: Value, name: str, rules: tuple[Value, ...]) -> None:
    if not (isinstance(target, Method) and target.function is _call):
        context.fail(AttributeError, f"'method' object has no attribute '{name}'")
    _, kind, _, holder = target.receiver
    if not hasattr(kind, name):
        context.fail(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
    context.replace_contents(holder, {"rules": rules})


@registry.method(Method, "defjvp")
@Primitive
def _defjvp(context: Context, target: Value, rule: Value) -> Value:
    _give(context, target, "defjvp", (rule,))
    return rule


@registry.method(Method, "defvjp")
@Primitive
def _defvjp(context: Context, target: Value, forward: Value, backward: Value) -> None:
    _give(context, target, "defvjp", (forward, backward))
