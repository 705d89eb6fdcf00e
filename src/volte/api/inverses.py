"""`inverse`: compiled functions that solve `f(...) == y` for some of f's arguments.

    g = inverse(f, argnums=1)          g(y, a, c) is the b for which f(a, b, c) == y

This module only matches trees and arguments. It stages f with the unknowns as the parameters of a region and
the known arguments free in it, and leaves the rest to `volte.inversion`.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.api.compiled import Compiled
from volte.errors import CompileError
from volte.frontend import arrays, numbers, registry
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree, flatten, stage
from volte.frontend.values import Container, Number, Primitive, Value, number, sequence_items
from volte.inversion.domains import Domain
from volte.inversion.transform import Inversion, Options, Solution
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.types import Operand, constant, element_of, is_array, shape_of
from volte.ir.values import Scalar, scalar_type
from volte.signature import PYTHON_NUMBERS, Fixed, Node, NumberLeaf, Pattern, describe, leaves

GIVE_LIKE = (
    "pass what the function returns; if the unknowns are not of the same type, give an example as `like=`"
)


@dataclass(frozen=True)
class _Example:
    """The type of one unknown argument."""

    tree: Tree | Static
    leaves: tuple[tuple[np.dtype[Any], tuple[Index | int, ...] | None], ...]
    """The shape is None for a number."""

    @staticmethod
    def of_value(context: Context, value: Value) -> _Example:
        operands, tree = flatten(context, value)
        return _Example(
            tree, tuple((element_of(v).dtype, shape_of(v) if is_array(v) else None) for v in operands)
        )

    @staticmethod
    def of_object(value: Any) -> _Example:
        def tree(pattern: Pattern) -> Tree | Static:
            if isinstance(pattern, Node):
                return Tree(pattern.type, pattern.keys, tuple(map(tree, pattern.children)))
            if isinstance(pattern, Fixed):
                return Static(pattern.value)
            return Tree(None, weak=isinstance(pattern, NumberLeaf) and pattern.type in PYTHON_NUMBERS)

        pattern = describe(value, "like", {})
        found = (
            (leaf.dtype, None if isinstance(leaf, NumberLeaf) else v.shape)
            for leaf, v in leaves(pattern, value)
        )
        return _Example(tree(pattern), tuple(found))

    def zeros(self, context: Context) -> list[Operand]:
        values = []
        for dtype, shape in self.leaves:
            zero = constant(0, scalar_type(dtype))
            values.append(zero if shape is None else context.builder.full(tuple(map(Index.of, shape)), zero))
        return values


@dataclass(frozen=True)
class _Problem:
    function: Value
    names: tuple[str, ...]
    """Of the function's positional parameters, as far as they can be told."""
    argnums: tuple[int, ...]
    several: bool
    """Whether `argnums` was a tuple, so that the unknowns come as one."""
    examples: tuple[_Example, ...] | None
    domains: tuple[tuple[Value, Value] | None, ...]
    options: Options

    def solve(
        self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]
    ) -> tuple[Value, Solution]:
        keywords = dict(keywords)
        given = keywords.pop("params", None)
        if not arguments:
            context.fail(TypeError, "an inverse takes the output to invert as its first argument")
        y, *known = arguments
        examples = self.examples or self._examples_from(context, y)
        region, result = self._stage(context, examples, known, keywords)
        inversion = Inversion(context.builder, region)
        targets = _match(context, result, y, "y")
        for path, target, shape in zip(result.paths("y"), targets, inversion.shapes, strict=True):
            _require_rank(path, target, len(shape), GIVE_LIKE)
            for size, expected in zip(shape_of(target), shape, strict=True):
                context.require_equal(size, expected)
        domains = [
            limits and _domain(context, limits, scalar_type(dtype))
            for example, limits in zip(examples, self.domains, strict=True)
            for dtype, _ in example.leaves
        ]
        targets = [
            _as_kind(context, v, is_array(like)) for v, like in zip(targets, region.results, strict=True)
        ]
        parameters = None if given is None else _parameters(context, inversion, given)
        solution = inversion.solve(targets, parameters, domains, self.options)
        values = iter(solution.values)
        unknowns = tuple(example.tree.rebuild(values) for example in examples)
        return unknowns if self.several else unknowns[0], solution

    def record(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        keywords = dict(keywords)
        positions = [k if k >= 0 else k + len(arguments) for k in self.argnums]
        known = [value for k, value in enumerate(arguments) if k not in positions]
        unknowns = []
        for k in positions:
            if k not in range(len(arguments)) and self._name(k) not in keywords:
                context.fail(
                    TypeError, f"`params` takes all of the function's arguments, but number {k} is missing"
                )
            unknowns.append(arguments[k] if k < len(arguments) else keywords.pop(self._name(k)))
        examples = self.examples or self._as_returned(context, unknowns, known, keywords)
        values = []
        for k, example, unknown in zip(positions, examples, unknowns, strict=True):
            name = self._name(k) or "x"
            found = _match(context, example.tree, unknown, name)
            for path, value, (dtype, shape) in zip(
                example.tree.paths(name), found, example.leaves, strict=True
            ):
                _require_rank(path, value, len(shape or ()), "pass a value like the one given as `like=`")
                for size, expected in zip(shape_of(value), shape or (), strict=True):
                    arrays.check_equal(
                        context, size, Index.of(expected), f"`{path}` has another shape than `like`"
                    )
                values.append(
                    _converted(context, _as_kind(context, value, shape is not None), scalar_type(dtype))
                )
        recorded = Inversion(context.builder, self._stage(context, examples, known, keywords)[0]).record(
            values
        )
        return Container(
            dict, {address: Tree(None).rebuild(iter([value])) for address, value in recorded.items()}
        )

    def _name(self, position: int) -> str:
        return self.names[position] if position in range(len(self.names)) else ""

    def _examples_from(self, context: Context, y: Value) -> tuple[_Example, ...]:
        entries = y if isinstance(y, tuple) and len(y) == len(self.argnums) else (y,) * len(self.argnums)
        return tuple(_Example.of_value(context, entry) for entry in entries)

    def _as_returned(
        self, context: Context, unknowns: Sequence[Value], known: Sequence[Value], keywords: dict[str, Value]
    ) -> tuple[_Example, ...]:
        """The unknowns' own types, but as floats where the inverse will take them to be floats from `y`."""
        examples = tuple(_Example.of_value(context, unknown) for unknown in unknowns)
        if all(dtype.kind == "f" for example in examples for dtype, _ in example.leaves):
            return examples
        dtypes = {
            element_of(value).dtype for value in self._stage(context, examples, known, keywords)[0].results
        }
        if len(dtypes) != 1:
            return examples
        (dtype,) = dtypes
        return tuple(_Example(e.tree, tuple((dtype, shape) for _, shape in e.leaves)) for e in examples)

    def _stage(
        self,
        context: Context,
        examples: Sequence[_Example],
        known: Sequence[Value],
        keywords: dict[str, Value],
    ) -> tuple[Region, Tree | Static]:
        count = len(known) + len(examples)

        def run(parameters: Sequence[Operand]) -> Value:
            operands = iter(parameters)
            unknowns = {
                k if k >= 0 else k + count: e.tree.rebuild(operands)
                for k, e in zip(self.argnums, examples, strict=True)
            }
            if len(unknowns) < len(examples) or min(unknowns) < 0:
                context.fail(TypeError, f"`argnums` does not fit a call with {count} arguments")
            arguments: list[Value] = []
            rest, named = list(known), dict(keywords)
            while len(arguments) in unknowns or rest:
                arguments.append(unknowns.pop(len(arguments)) if len(arguments) in unknowns else rest.pop(0))
            for k, unknown in unknowns.items():
                # An earlier argument is left to its default or given by name.
                if not self._name(k) or self._name(k) in named:
                    context.fail(TypeError, f"the known arguments before the unknown number {k} are missing")
                named[self._name(k)] = unknown
            return context.call(self.function, *arguments, **named)

        return stage(context, [zero for example in examples for zero in example.zeros(context)], run)


def _match(context: Context, tree: Tree | Static, value: Value, path: str) -> list[Operand]:
    """A value's leaves, in the order of a tree. Lists stand for tuples and arrays, and dicts have any order."""
    items = sequence_items(value)
    if isinstance(tree, Static):
        if flatten(context, value)[1] == tree:
            return []
    elif tree.kind is None:
        operands, found = flatten(context, value if items is None else arrays.as_array(context, value))
        if found == tree:
            return operands
    else:
        entries = value.items if isinstance(value, Container) and items is None else None
        if items is not None and len(items) == len(tree.keys) and issubclass(tree.kind, tuple | list):
            entries = dict(zip(tree.keys, items, strict=True))
        if entries is not None and set(entries) == set(tree.keys):
            parts = zip(tree.keys, tree.children, strict=True)
            return [
                leaf
                for key, child in parts
                for leaf in _match(context, child, entries[key], f"{path}[{key!r}]")
            ]
    raise CompileError(f"`{path}` does not have the structure that the function needs there", GIVE_LIKE)


def _require_rank(path: str, value: Operand, rank: int, remedy: str) -> None:
    if len(shape_of(value)) != rank:
        raise CompileError(f"`{path}` has {len(shape_of(value))} axes where {rank} are needed", remedy)


def _as_kind(context: Context, value: Operand, array: bool) -> Operand:
    """A number stands for an array without axes, and the other way round."""
    if is_array(value) == array:
        return value
    return context.builder.full((), value) if array else context.builder.read(value, ())


def _converted(context: Context, value: Operand, type: Scalar) -> Operand:
    builder = context.builder
    if element_of(value) is type:
        return value
    if not np.can_cast(element_of(value).dtype, type.dtype, "same_kind") and not type.is_integer:
        raise CompileError(f"{element_of(value).dtype} is given where {type.dtype} is needed", "convert it")
    if not is_array(value):
        return builder.cast(value, type)
    return builder.map(shape_of(value), lambda *at: builder.cast(builder.read(value, at), type))


def _parameters(context: Context, inversion: Inversion, given: Value) -> dict[str, Operand]:
    remedy = "take `params` from `.params()` of the same inverse, called with arguments of the same types"
    if not (isinstance(given, Container) and given.kind is dict and set(given.items) == set(inversion.slots)):
        raise CompileError(f"`params` must be a dict with the keys {list(inversion.slots)}", remedy)
    found = {}
    for address, slot in inversion.slots.items():
        path = f"params[{address!r}]"
        (value,) = _match(context, Tree(None), given.items[address], path)
        _require_rank(path, value, inversion.ranks[address], remedy)
        found[address] = _converted(context, value, slot.element)
    return found


def _domain(context: Context, limits: tuple[Value, Value], type: Scalar) -> Domain:
    if type.is_float:
        return numbers.convert(context, limits[0], type), numbers.convert(context, limits[1], type)
    low, high = context.static(limits, "the domain of an integer")
    low, high = max(low, type.range[0]), min(high, type.range[1])
    if low > high or math.ceil(low) > math.floor(high):
        context.fail(ValueError, f"`domain` holds no value of type {type.dtype}")
    return constant(math.ceil(low), type), constant(math.floor(high), type)


class _Solver(Compiled):
    def __init__(self, function: Callable[..., Any], problem: _Problem) -> None:
        super().__init__(function)
        self._problem = problem
        # Positions have moved, so the function's static arguments go by name.
        names = (problem._name(item) if isinstance(item, int) else item for item in self._static)
        self._static = frozenset(names).difference(map(problem._name, problem.argnums))
        vars(self).pop("__wrapped__", None)

    def _parameter_names(self) -> list[str]:
        return ["y", *(name for k, name in enumerate(self._problem.names) if k not in self._problem.argnums)]


class _Attempt(_Solver):
    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        unknowns, solution = self._problem.solve(context, arguments, keywords)
        return unknowns, number(solution.verdict.ok), number(solution.verdict.loss)


class _Parameters(_Solver):
    def _parameter_names(self) -> list[str]:
        return list(self._problem.names)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        return self._problem.record(context, arguments, keywords)


class Inverse(_Solver):
    """What `inverse` returns."""

    def __init__(self, function: Callable[..., Any], problem: _Problem) -> None:
        super().__init__(function, problem)
        self.attempt: Callable[..., Any] = _Attempt(function, problem)
        self.params: Callable[..., Any] = _Parameters(function, problem)

    def __repr__(self) -> str:
        return f"<compiled inverse of {self._name}>"

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        unknowns, solution = self._problem.solve(context, arguments, keywords)
        solution.insist()
        return unknowns


def inverse(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    like: Any = None,
    domain: Any = None,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
) -> Inverse:
    """A compiled function `g` that solves `f(...) == y` for the arguments in `argnums`.

    `g(y, *known, params=None)` gives the unknowns or raises `NoSolution`; the known arguments follow `y` in
    their order. Where several inputs give `y`, `params` picks one, and None picks the principal one.
    `g.params(*args)` gives, for all of f's arguments, the parameters with which `g` returns exactly those.
    `g.attempt(y, *known, params=None)` gives `(x, ok, loss)` instead of raising; `loss` is 0 exactly when ok.
    What cannot be inverted raises `CompileError` at its line.

    Args:
        like: an example of the unknowns, which fixes their types and shapes; a tuple if `argnums` is one.
            Without it, each has the type of `y`, or of its entry if `y` is a tuple with one per unknown.
        domain: `(lo, hi)`, inclusive, for every element of an unknown; a tuple of pairs if `argnums` is one.
        check: run `f` on the solution, and compare with `y`. Without that, the solution is right in real
            arithmetic. `f` still runs if it has more equations than unknowns, or may raise on them.
        rtol: with `atol`, a float result may differ from `y` by `atol + rtol * abs(y)`.
        atol: like `rtol`, 1e-9 by default for float64 and 1e-4 for float32.
    """
    return Inverse(f, _pose(f, argnums, like, domain, Options(check, rtol, atol), _Example.of_object))


def _pose(
    function: Value,
    argnums: Any,
    like: Value,
    domain: Value,
    options: Options,
    example: Callable[[Value], _Example],
) -> _Problem:
    several = sequence_items(argnums) is not None or isinstance(argnums, list)
    positions = tuple(sequence_items(argnums) or argnums) if several else (argnums,)
    if not positions or not all(isinstance(k, int | np.integer) for k in positions):
        raise TypeError(f"`argnums` must be an integer or a tuple of integers, not {argnums!r}")
    if len(set(positions)) < len(positions):
        raise ValueError(f"`argnums` names an argument twice: {argnums!r}")
    if not all(limit is None or limit >= 0 for limit in (options.rtol, options.atol)):
        raise ValueError("`rtol` and `atol` must not be negative")

    def each(value: Value, name: str) -> Sequence[Value]:
        items = (value if isinstance(value, list) else sequence_items(value)) if several else (value,)
        if items is None or len(items) != len(positions):
            raise ValueError(f"`{name}` must be a tuple with one entry for each of `argnums`")
        return items

    examples = None if like is None else tuple(map(example, each(like, "like")))
    domains = (None,) * len(positions) if domain is None else tuple(map(_limits, each(domain, "domain")))
    return _Problem(
        function, _names(function), tuple(map(int, positions)), several, examples, domains, options
    )


def _limits(pair: Value) -> tuple[Value, Value] | None:
    if pair is None:
        return None
    items = pair if isinstance(pair, list) else sequence_items(pair) or ()
    if len(items) != 2 or not all(
        isinstance(v, int | float | np.integer | np.floating | Number) for v in items
    ):
        raise ValueError("a domain must be a pair of numbers, `(lo, hi)`")
    low, high = items
    if not (isinstance(low, Number) or isinstance(high, Number) or low <= high):
        raise ValueError(f"the domain ({low}, {high}) is empty")
    return low, high


def _names(function: Value) -> tuple[str, ...]:
    if isinstance(function, Compiled):
        return tuple(function._parameter_names())
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(
        parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    )


@registry.implements(inverse)
@Primitive
def _inverse_in_compiled_code(
    context: Context,
    f: Value,
    argnums: Value = 0,
    *,
    like: Value = None,
    domain: Value = None,
    check: Value = True,
    rtol: Value = None,
    atol: Value = None,
) -> Value:
    argnums, *settings = context.static((argnums, check, rtol, atol), "an option of `inverse`")
    try:
        problem = _pose(f, argnums, like, domain, Options(*settings), lambda v: _Example.of_value(context, v))
    except (TypeError, ValueError) as error:
        context.fail(type(error), str(error))
    # `f` may be a value of the evaluator, which Python cannot call. This object lives only while compiling.
    return Inverse(inverse, problem)
