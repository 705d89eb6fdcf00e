"""`grad` and `value_and_grad`.

    grad(f, argnums=1)(a, b)        stage `f` with the leaves of `b` as parameters and all else as constants,
                                    emit that region and its transpose, and give the adjoints `b`'s tree

The function gets its own copy of each argument that is differentiated, since that must be able to vary
while the others stay fixed. Whatever it writes is undone afterwards.
"""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.api.compiled import Compiled
from volte.autodiff import vjp
from volte.errors import CompileError, Location
from volte.frontend.context import Context
from volte.frontend.frames import Closure
from volte.frontend.registry import implements
from volte.frontend.staging import Static, Tree, flatten, stage
from volte.frontend.values import (
    Array,
    Method,
    Primitive,
    Value,
    is_number,
    python_type,
    sequence_items,
    type_of,
)
from volte.ir.types import Operand, constant, element_of
from volte.signature import COMPLEX_NUMBERS, child_path

_LABELS = (types.NoneType, str, types.FunctionType, np.ufunc, np.dtype, type, Compiled)
"""What may stand beside the numbers in a differentiated tree. It has no numbers of its own to overlook."""


@dataclass(frozen=True, slots=True)
class _Request:
    argnums: tuple[int, ...]
    gives_tuple: bool
    has_aux: bool
    gives_value: bool

    @staticmethod
    def of(argnums: Any, has_aux: bool, gives_value: bool) -> _Request:
        several = isinstance(argnums, tuple | list)
        try:
            positions = tuple(map(operator.index, argnums if several else (argnums,)))
        except TypeError:
            raise TypeError(f"`argnums` must be an integer or a tuple of integers, not {argnums!r}") from None
        return _Request(positions, several, bool(has_aux), gives_value)


class _Gradient(Compiled):
    def __init__(self, function: Callable[..., Any], request: _Request) -> None:
        super().__init__(function)
        self._request = request

    def __repr__(self) -> str:
        return f"<compiled gradient of {self._name}>"

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        return _differentiate(context, self._function, self._request, arguments, keywords)


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The compiled gradient of `f`, which must return one float.

    A gradient has its argument's tree, shapes and dtypes, and is with respect to the values at entry.
    The caller's arrays stay as they were, even if `f` writes to them.

    Args:
        argnums: the position of the argument to differentiate by. A tuple gives a tuple of gradients.
        has_aux: `f` returns a pair `(value, aux)`, and the result is `(gradient, aux)`.
    """
    return _Gradient(f, _Request.of(argnums, has_aux, gives_value=False))


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`. `f` runs once."""
    return _Gradient(f, _Request.of(argnums, has_aux, gives_value=True))


# The same two, where compiled code calls them.


@implements(grad)
@Primitive
def _compiled_grad(context: Context, f: Value, argnums: Value = 0, has_aux: Value = False) -> Value:
    return _deferred(context, f, argnums, has_aux, gives_value=False)


@implements(value_and_grad)
@Primitive
def _compiled_value_and_grad(context: Context, f: Value, argnums: Value = 0, has_aux: Value = False) -> Value:
    return _deferred(context, f, argnums, has_aux, gives_value=True)


def _deferred(context: Context, function: Value, argnums: Value, has_aux: Value, gives_value: bool) -> Method:
    argnums = context.static(sequence_items(argnums) or argnums, "`argnums`")
    request = context.compute(_Request.of, argnums, context.static(has_aux, "`has_aux`"), gives_value)
    return Method(_call_deferred, (function, request))


@Primitive
def _call_deferred(context: Context, gradient: Value, /, *arguments: Value, **keywords: Value) -> Value:
    function, request = gradient
    return _differentiate(context, function, request, arguments, keywords)


def _differentiate(
    context: Context,
    function: Value,
    request: _Request,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> Value:
    builder = context.builder
    given: dict[int | str, Value] = {**dict(enumerate(arguments)), **keywords}  # type: ignore[dict-item]
    primals: list[Operand] = []
    trees: dict[int | str, Tree | Static] = {}
    try:
        for key, name in _chosen(function, request.argnums, len(arguments), keywords):
            leaves, trees[key] = flatten(context, given[key])
            _require_floats(trees[key], iter(leaves), name)
            primals += leaves
    except CompileError as error:
        error._locate(builder.location or _definition(function))
        raise

    def run(parameters: Sequence[Operand]) -> Value:
        leaves = iter(parameters)
        values = given | {key: tree.rebuild(leaves) for key, tree in trees.items()}
        result = context.call(
            function, *(values[k] for k in range(len(arguments))), **{name: values[name] for name in keywords}
        )
        try:
            return _checked_result(result, request.has_aux)
        except CompileError as error:
            error._locate(context.last_location)
            raise

    region, result_tree = stage(context, primals, run)
    results, pullback = vjp(builder, region, primals, outputs=(0,))
    one = constant(1, element_of(results[0]))
    adjoints = pullback((one if results[0].type is one.type else builder.full((), one),))
    found = (adjoint or builder.zeros_like(primal) for adjoint, primal in zip(adjoints, primals, strict=True))
    gradients = tuple(tree.rebuild(found) for tree in trees.values())

    gradient = gradients if request.gives_tuple else gradients[0]
    result = result_tree.rebuild(iter(results))
    if request.gives_value:
        return result, gradient
    return (gradient, result[1]) if request.has_aux else gradient


def _chosen(
    function: Value, argnums: Sequence[int], positional: int, keywords: dict[str, Value]
) -> list[tuple[int | str, str]]:
    """For each argument to differentiate by: its position or its keyword in this call, and its name."""
    names = _positional_names(function)
    chosen: list[tuple[int | str, str]] = []
    for argnum in argnums:
        position = argnum + positional if argnum < 0 else argnum
        name = names[position] if 0 <= position < len(names) else f"args[{argnum}]"
        if not (0 <= position < positional or name in keywords):
            raise CompileError(
                f"`argnums` asks for the derivative by `{name}`, but the call does not pass that argument",
                "pass it, even if it has a default, or change `argnums`",
            )
        key = position if position < positional else name
        if (key, name) in chosen:
            raise CompileError(f"`argnums` names `{name}` twice", "name each argument once")
        chosen.append((key, name))
    return chosen


def _positional_names(function: Value) -> list[str]:
    if isinstance(function, Closure):
        parameters = function.definition.args
        return [node.arg for node in (*parameters.posonlyargs, *parameters.args)]
    if isinstance(function, Method) and function.function is _call_deferred:
        return _positional_names(function.receiver[0])
    return Compiled(function)._parameter_names() if callable(function) else []


def _definition(function: Value) -> Location | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)


def _require_floats(tree: Tree | Static, leaves: Iterator[Operand], path: str) -> None:
    if isinstance(tree, Static):
        if not isinstance(tree.value, _LABELS):
            raise CompileError(
                f"cannot differentiate by `{path}`, which is a {type(tree.value).__name__}",
                "pass floats and float arrays, or tuples, lists, dicts and dataclasses of them",
            )
    elif tree.kind in COMPLEX_NUMBERS:
        raise CompileError(
            f"cannot differentiate by `{path}`, which is a complex value", "pass its real and imaginary parts"
        )
    elif tree.kind is not None:
        for key, child in zip(tree.keys, tree.children, strict=True):
            _require_floats(child, leaves, child_path(path, tree.kind, key))
    elif not (element := element_of(next(leaves))).is_float:
        raise CompileError(
            f"cannot differentiate by `{path}`, which is not a float but {element.dtype}",
            "convert it, as in `float(n)` or `a.astype(float)`, or pass it in an argument that `argnums` leaves out",
        )


def _checked_result(result: Value, has_aux: bool) -> Value:
    items = sequence_items(result)
    if has_aux and (items is None or len(items) != 2):
        raise CompileError(
            f"with `has_aux=True` the function must return a pair, but it returns {_described(result)}",
            "return `(value, aux)`",
        )
    value = items[0] if has_aux and items else result
    if not (is_number(value) or (isinstance(value, Array) and not value.shape)):
        raise CompileError(
            f"a gradient needs one scalar to differentiate, but the function returns {_described(value)}",
            "pass `has_aux=True` to differentiate only the first of a pair"
            if items and not has_aux
            else "reduce it to one number, with `np.sum` for example",
        )
    if not type_of(value).is_float:
        raise CompileError(
            f"a gradient needs a float to differentiate, but the function returns {type_of(value).dtype}",
            "compute the result in floats",
        )
    return items if has_aux else result


def _described(value: Value) -> str:
    if isinstance(value, Array):
        return f"a {len(value.shape)}-dimensional array"
    items = sequence_items(value)
    kind = python_type(value).__name__
    return "None" if value is None else f"a {kind}" if items is None else f"a {kind} of length {len(items)}"
