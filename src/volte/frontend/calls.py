"""Calls. A function's body is evaluated in its caller's place, unless `outlining` keeps the call."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volte import faults
from volte.errors import CompileError
from volte.frontend import (
    budget,
    control,
    expressions,
    foreign,
    matching,
    operators,
    outlining,
    registry,
    source,
    statements,
    ufuncs,
    unions,
)
from volte.frontend.context import Context
from volte.frontend.frames import Closure, Frame
from volte.frontend.names import names_of
from volte.frontend.values import (
    UNBOUND,
    Container,
    Either,
    MaybeUnbound,
    Method,
    Primitive,
    Value,
    is_constant,
    python_type,
)
from volte.signature import Source

WRITE_IT_OUT = (
    "call it outside the compiled function and pass the result in, or write it out in Python and NumPy"
)


def call(context: Context, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    if context.unites and (result := _call_with_options(context, function, arguments, keywords)):
        return result[0]
    if isinstance(function, Primitive):
        return function.function(context, *arguments, **keywords)
    if isinstance(function, Closure):
        return _run(context, function.definition, function.frame.function, function, arguments, keywords)
    if isinstance(function, Method):
        return call(context, function.function, function.receiver, *arguments, **keywords)
    if isinstance(function, types.MethodType):
        if (path := registry.method_path(function)) is not None:
            if path not in registry.BY_NAME:
                raise CompileError(f"`{path}` is not supported", WRITE_IT_OUT)
            return call(context, registry.BY_NAME[path][1], *arguments, **keywords)
        receiver = context.capture(Source(function, "__self__"))
        return call(context, function.__func__, receiver, *arguments, **keywords)
    if hasattr(type(function), "_evaluate"):
        transformed = function._evaluate(context, arguments, keywords)
        budget.require_little_work(context.program.start)
        return transformed
    if isinstance(function, foreign.FUNCTION):
        return foreign.call(context, function, arguments, keywords)
    if isinstance(function, functools.partial):
        inner, bound, named = (
            context.capture(Source(function, name)) for name in ("func", "args", "keywords")
        )
        return call(context, inner, *bound, *arguments, **{**named.items, **keywords})
    if (function_of_kind := registry.METHODS.get((type(function), "__call__"))) is not None:
        return call(context, function_of_kind, function, *arguments, **keywords)
    if method := operators.special_method(context, function, "__call__"):
        return call(context, method, *arguments, **keywords)
    if not callable(function):
        context.fail(TypeError, f"'{python_type(function).__name__}' object is not callable")
    return _call_known(context, function, arguments, keywords)


def _call_with_options(
    context: Context, function: Value, arguments: Sequence[Value], keywords: dict[str, Value]
) -> tuple[Value] | None:
    """The result, if the call is made once for each option of an `Either`. The user's functions take one as it is."""
    takes_it = isinstance(function, Closure | Method) or (
        isinstance(function, types.FunctionType) and not _is_foreign(function)
    )
    values = [function] if takes_it else [function, *arguments, *keywords.values()]
    found = next((value for value in values if isinstance(value, Either)), None)
    if found is None:
        return None

    def call_with(option: Value) -> Value:
        callee, *given = (option if value is found else value for value in (function, *arguments))
        return call(
            context,
            callee,
            *given,
            **{name: option if value is found else value for name, value in keywords.items()},
        )

    return (unions.each(context, found, call_with),)


def _call_known(
    context: Context, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]
) -> Value:
    receiver = getattr(function, "__self__", None)
    if isinstance(receiver, str) and function.__name__ in ("format", "format_map"):
        # Their fields can read attributes, which may change even where the arguments are constants.
        unbound = registry.METHODS.get((str, function.__name__), getattr(str, function.__name__))
        return call(context, unbound, receiver, *arguments, **keywords)
    is_pure = function in registry.PURE or isinstance(receiver, str | int | float | np.dtype)
    if is_pure and is_constant((*arguments, *keywords.values())):
        return _adopted(context.compute(function, *arguments, **keywords))
    registry.recognise(function)
    if function in registry.FUNCTIONS:
        implementation = registry.FUNCTIONS[function]
        if isinstance(implementation, Primitive):
            _check_call(implementation, _name(function), arguments, keywords)
        return call(context, implementation, *arguments, **keywords)
    if isinstance(function, np.ufunc) and ufuncs.is_supported(function):
        return ufuncs.call(context, function, arguments, keywords)
    if isinstance(function, types.FunctionType) and not _is_foreign(function):
        if not source.is_library(function.__code__.co_filename):
            context.capture(Source(function, "__code__"))
        return _run(
            context,
            matching.without_matches(source.definition_of(function)),
            function,
            None,
            arguments,
            keywords,
        )
    if isinstance(function, type) and not _is_foreign(function):
        return _construct(context, function, arguments, keywords)
    if _name(function).startswith(("numpy.random.RandomState", "numpy.random.mtrand", "numpy.random.seed")):
        raise CompileError(
            f"`{function.__name__}` belongs to NumPy's legacy generator, which compiled code cannot draw from",
            "make `rng = np.random.default_rng(seed)` and use its methods, such as `rng.random` and `rng.normal`",
        )
    similar = registry.nearest(getattr(function, "__name__", ""))
    raise CompileError(
        f"`{_name(function)}` is not supported",
        WRITE_IT_OUT + (f"; the nearest supported name is `{similar}`" if similar else ""),
    )


def _adopted(value: Any) -> Value:
    return Container(list, tuple(value)) if type(value) is list else value


def _name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module and module not in ("builtins", "io") else name


def _is_foreign(thing: Any) -> bool:
    """Whether it is from a package whose own source is not meant to be compiled."""
    # A wrapper takes the `__module__` of what it wraps, but keeps its own globals.
    module = thing.__module__ if isinstance(thing, type) else thing.__globals__.get("__name__")
    package = str(module).partition(".")[0]
    return (
        package in ("numpy", "scipy")
        or (package in sys.stdlib_module_names and not isinstance(thing, type))
        or package == "builtins"
    )


def _check_call(
    primitive: Primitive, name: str, arguments: Sequence[Value], keywords: dict[str, Value]
) -> None:
    try:
        primitive.signature.bind(None, *arguments, **keywords)
    except TypeError as error:
        raise _unsupported_form(name, error) from None


def _unsupported_form(name: str, error: TypeError) -> CompileError:
    return CompileError(
        f"this form of `{name}` is not supported: {error}", "see the list of what is supported"
    )


def _run(
    context: Context,
    definition: source.Definition,
    function: types.FunctionType,
    closure: Closure | None,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> Value:
    if source.is_library(function.__code__.co_filename):
        return _inline(context, definition, function, closure, arguments, keywords)
    inline = functools.partial(_inline, context, definition, function, closure, arguments, keywords)
    return outlining.call(context, closure or function, arguments, keywords, inline)


def _inline(
    context: Context,
    definition: source.Definition,
    function: types.FunctionType,
    closure: Closure | None,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> Value:
    names = names_of(definition)
    frame = Frame(
        context,
        function,
        getattr(definition, "name", "<lambda>"),
        names,
        names.locals,
        closure.frame if closure else None,
    )
    if names.is_generator:
        raise CompileError(
            f"`{frame.name}` is a generator, which cannot be compiled", "fill an array, or return a list"
        )
    budget.require_shallow_calls(context.depth + 1)
    budget.require_little_work(context.program.start)
    for name, value in _bind(frame, definition, closure, arguments, keywords).items():
        frame.cells[name].content = value
    context.depth += 1
    context.frames.append(frame)
    try:
        if isinstance(definition, ast.Lambda):
            frame.locate(definition.body)
            return expressions.evaluate(frame, definition.body)
        statements.run_block(frame, definition.body)
        if frame.skipping.content is True:
            return _result(frame)
        return control.branch(
            context, operators.truth(context, frame.skipping.content), lambda: _result(frame), lambda: None
        )
    except CompileError as error:
        error._locate(context.builder.location)
        raise
    except Exception as error:
        faults.locate(error, context.builder.location)
        raise
    finally:
        context.depth -= 1
        context.frames.pop()
        context.last_location, context.builder.location = context.builder.location, frame.caller


def _result(frame: Frame) -> Value:
    result = frame.result.content
    return result.value if isinstance(result, MaybeUnbound) else None if result is UNBOUND else result


def _bind(
    frame: Frame,
    definition: source.Definition,
    closure: Closure | None,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> dict[str, Value]:
    signature, parameters = _signature(definition), definition.args
    is_plain = len(parameters.args) + len(parameters.posonlyargs) == len(signature.parameters)
    if is_plain and len(arguments) == len(signature.parameters) and not keywords:
        return dict(zip(signature.parameters, arguments, strict=True))
    try:
        given = signature.bind_partial(*arguments, **keywords).arguments
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given[name] = Container(dict, given.get(name, {}))
            elif parameter.kind is parameter.VAR_POSITIONAL:
                given.setdefault(name, ())
            elif name not in given:
                given[name] = _default(closure.defaults if closure else _defaults(frame), name)
    except TypeError as error:
        if frame.is_library:
            raise _unsupported_form(frame.name.rstrip("_"), error) from None
        frame.context.fail(TypeError, f"{frame.name}(): {error}")
    return given


def _default(defaults: Mapping[str, Value], name: str) -> Value:
    if name not in defaults:
        raise TypeError(f"missing a required argument: '{name}'")
    return defaults[name]


def _defaults(frame: Frame) -> Mapping[str, Value]:
    function, code = frame.function, frame.function.__code__
    read = Source.read if frame.is_library else frame.context.capture
    positional, named = (read(Source(function, name)) for name in ("__defaults__", "__kwdefaults__"))
    found = dict(
        zip(reversed(code.co_varnames[: code.co_argcount]), reversed(positional or ()), strict=False)
    )
    return found | (named.items if isinstance(named, Container) else named or {})


@functools.lru_cache(maxsize=4096)
def _signature(definition: source.Definition) -> inspect.Signature:
    arguments, kinds = definition.args, inspect.Parameter
    groups = (
        (arguments.posonlyargs, kinds.POSITIONAL_ONLY),
        (arguments.args, kinds.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg], kinds.VAR_POSITIONAL),
        (arguments.kwonlyargs, kinds.KEYWORD_ONLY),
        ([arguments.kwarg], kinds.VAR_KEYWORD),
    )
    return inspect.Signature(
        [inspect.Parameter(node.arg, kind) for nodes, kind in groups for node in nodes if node]
    )


def _construct(context: Context, kind: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    """An instance of one of the user's classes."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and "_fields" in vars(kind):
        return context.compute(kind, *arguments, **keywords)
    if kind is types.SimpleNamespace and not arguments:
        return Container(kind, keywords)
    if kind.__new__ is not object.__new__:
        raise CompileError(
            f"compiled code cannot make a {kind.__name__}", "use a dataclass, a named tuple or a plain class"
        )
    instance = Container(kind, {})
    initialiser = getattr(kind.__init__, "__code__", None)
    is_generated = dataclasses.is_dataclass(kind) and getattr(initialiser, "co_filename", "") == "<string>"
    if is_generated:
        given = context.compute(inspect.signature(kind).bind, *arguments, **keywords).arguments
        instance.content = {
            field.name: _field(context, field, given)
            for field in dataclasses.fields(kind)
            if field.init or not _has_no_default(field)
        }
    if initialise := operators.special_method(
        context, instance, "__post_init__" if is_generated else "__init__"
    ):
        call(context, initialise, *(() if is_generated else arguments), **({} if is_generated else keywords))
    return instance


def _has_no_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _field(context: Context, field: dataclasses.Field[Any], given: Mapping[str, Value]) -> Value:
    if field.name in given:
        return given[field.name]
    if field.default is dataclasses.MISSING:
        return call(context, field.default_factory)
    return context.capture(Source(field, "default"))
