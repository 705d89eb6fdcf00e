"""Stages a function with the unknowns as the parameters of a region, and the known arguments free in it.

g = inverse(f, argnums=1)          g(y, a, c) is the b for which f(a, b, c) == y
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.api.compiled import Compiled
from volte.api.inverting.host import Services
from volte.api.inverting.trees import (
    GIVE_LIKE,
    Example,
    as_kind,
    limits_of,
    match,
    require_rank,
)
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree
from volte.frontend.values import Value, sequence_items
from volte.inversion.transform import Inversion, Options
from volte.ir.nodes import Region
from volte.ir.types import Operand, element_of, is_array, shape_of
from volte.library.inverting import stage_to_invert


@dataclass(frozen=True)
class Posed:
    """One call's equations, planned."""

    inversion: Inversion
    targets: Sequence[Operand]
    answer: Callable[[Sequence[Operand]], Value]
    """From the unknowns to what the call returns."""
    start: Callable[[Value], Sequence[Operand]]
    """The other way, for a guess."""


class Question:
    """What an inverse answers."""

    @property
    def taken(self) -> list[str]:
        """The names of what the inverse takes."""
        raise NotImplementedError

    names: tuple[str, ...]
    """Of the function's positional parameters, as far as they can be told."""

    def pose(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Posed:
        raise NotImplementedError

    def record(
        self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]
    ) -> dict[str, Operand]:
        """The parameters, from all of the function's arguments."""
        raise NotImplementedError


def fitted(
    context: Context, region: Region, paths: Sequence[str], targets: Sequence[Operand]
) -> list[Operand]:
    """The targets with the ranks of the region's results. Sizes that are equal in this call are assumed to be."""
    for path, target, result in zip(paths, targets, region.results, strict=True):
        require_rank(path, target, len(shape_of(result)), GIVE_LIKE)
        for size, expected in zip(shape_of(target), shape_of(result), strict=True):
            context.require_equal(size, expected)
    return [as_kind(context, v, is_array(like)) for v, like in zip(targets, region.results, strict=True)]


@dataclass(frozen=True)
class Problem(Question):
    function: Value
    names: tuple[str, ...]
    argnums: tuple[int, ...]
    several: bool
    """Whether `argnums` was a tuple, so that the unknowns come as one."""
    examples: tuple[Example, ...] | None
    domains: tuple[tuple[Value, Value] | None, ...]
    options: Options

    @property
    def taken(self) -> list[str]:
        return ["y", *(name for k, name in enumerate(self.names) if k not in self.argnums)]

    def pose(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Posed:
        if not arguments:
            context.fail(TypeError, "an inverse takes the output to invert as its first argument")
        y, *known = arguments
        examples = self.examples or self._examples_from(context, y)
        region, result = self._stage(context, examples, known, keywords)
        targets = fitted(context, region, list(result.paths("y")), match(context, result, y, "y"))

        def answer(operands: Sequence[Operand]) -> Value:
            values = iter(operands)
            unknowns = tuple(example.tree.rebuild(values) for example in examples)
            return unknowns if self.several else unknowns[0]

        def start(guess: Value) -> Sequence[Operand]:
            items = (sequence_items(guess) or ()) if self.several else (guess,)
            if len(items) != len(examples):
                context.fail(ValueError, "`guess` must be a tuple with one entry for each of `argnums`")
            return [
                v
                for e, item in zip(examples, items, strict=True)
                for v in e.conformed(context, item, "guess")
            ]

        return Posed(self._planned(context, region, examples), targets, answer, start)

    def _planned(self, context: Context, region: Region, examples: Sequence[Example]) -> Inversion:
        domains = [
            d for e, limits in zip(examples, self.domains, strict=True) for d in e.domains(context, limits)
        ]
        return Inversion(context.builder, region, domains, self.options, Services(context))

    def record(
        self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]
    ) -> dict[str, Operand]:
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
            values += example.conformed(context, unknown, self._name(k) or "x")
        return self._planned(context, self._stage(context, examples, known, keywords)[0], examples).record(
            values
        )

    def _name(self, position: int) -> str:
        return self.names[position] if position in range(len(self.names)) else ""

    def _examples_from(self, context: Context, y: Value) -> tuple[Example, ...]:
        entries = (
            y
            if self.several and isinstance(y, tuple) and len(y) == len(self.argnums)
            else (y,) * len(self.argnums)
        )
        return tuple(Example.of_value(context, entry) for entry in entries)

    def _as_returned(
        self, context: Context, unknowns: Sequence[Value], known: Sequence[Value], keywords: dict[str, Value]
    ) -> tuple[Example, ...]:
        """The unknowns' own types, but as floats where the inverse will take them to be floats from `y`."""
        examples = tuple(Example.of_value(context, unknown) for unknown in unknowns)
        if all(dtype.kind == "f" for example in examples for dtype, _ in example.leaves):
            return examples
        dtypes = {
            element_of(value).dtype for value in self._stage(context, examples, known, keywords)[0].results
        }
        if len(dtypes) != 1:
            return examples
        (dtype,) = dtypes
        return tuple(Example(e.tree, tuple((dtype, shape) for _, shape in e.leaves)) for e in examples)

    def _stage(
        self,
        context: Context,
        examples: Sequence[Example],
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

        return stage_to_invert(
            context, [zero for example in examples for zero in example.zeros(context)], run
        )


def problem_of(
    function: Value,
    argnums: Any,
    like: Value,
    domain: Value,
    options: Options,
    example: Callable[[Value], Example],
) -> Problem:
    several = sequence_items(argnums) is not None or isinstance(argnums, list)
    positions = tuple(sequence_items(argnums) or argnums) if several else (argnums,)
    if not positions or not all(isinstance(k, int | np.integer) for k in positions):
        raise TypeError(f"`argnums` must be an integer or a tuple of integers, not {argnums!r}")
    if len(set(positions)) < len(positions):
        raise ValueError(f"`argnums` names an argument twice: {argnums!r}")

    def each(value: Value, name: str) -> Sequence[Value]:
        items = (value if isinstance(value, list) else sequence_items(value)) if several else (value,)
        if items is None or len(items) != len(positions):
            raise ValueError(f"`{name}` must be a tuple with one entry for each of `argnums`")
        return items

    examples = None if like is None else tuple(map(example, each(like, "like")))
    domains = (None,) * len(positions) if domain is None else tuple(map(limits_of, each(domain, "domain")))
    return Problem(
        function, positional_names(function), tuple(map(int, positions)), several, examples, domains, options
    )


def positional_names(function: Value) -> tuple[str, ...]:
    if isinstance(function, Compiled):
        return tuple(function._parameter_names())
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(
        parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    )
