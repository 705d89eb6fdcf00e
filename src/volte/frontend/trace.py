"""The front end's entry: a Python function and example arguments in; IR and its layout record out.

The function is evaluated, not run. Whatever is known while compiling is simply computed, and the rest
becomes IR. Mutation ends here: a write makes a new IR value for the array's root.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from volte.errors import CompileError
from volte.frontend import calls, outlining
from volte.frontend.context import Context, Options, Raised
from volte.frontend.parameters import Parameters
from volte.frontend.results import Results
from volte.frontend.values import Array, NeedsUnrolling, Value
from volte.ir import nodes
from volte.ir.nodes import Function, Region
from volte.signature import Layout

Entry = Callable[[Context, Sequence[Value]], Value]


class Argument(NamedTuple):
    value: Any
    name: str
    static: bool


class Traced(NamedTuple):
    function: Function
    layout: Layout
    exact: bool
    """Whether any of the code asks for its sums not to be regrouped."""


def trace(
    name: str,
    entry: Entry,
    arguments: Sequence[Argument],
    options: Options,
    groups: Mapping[int, int],
    earlier_variants: int,
) -> Traced:
    """`entry` evaluates the call."""

    large: dict[Hashable, bool] = {}

    wanted_tables: set[Hashable] = set()

    def attempt(tables: frozenset[Hashable], specialises: bool, unites: bool) -> Traced:
        # What is computed while compiling gives no warnings, as compiled code gives none.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            while True:
                with contextlib.suppress(outlining.Restart):
                    context = Context(options, earlier_variants, specialises, unites)
                    context.program = outlining.Program(large, tables, wanted_tables)
                    return _trace(name, entry, arguments, groups, context)

    while True:
        tables = frozenset(wanted_tables)
        try:
            return _least_general(functools.partial(attempt, tables))
        except CompileError:
            if wanted_tables <= tables | {None}:
                raise


def _least_general(attempt: Callable[..., Traced]) -> Traced:
    with contextlib.suppress(NeedsUnrolling):
        return attempt(specialises=False, unites=False)
    with contextlib.suppress(NeedsUnrolling):
        # Perhaps a flag or a size chooses between values of different types. Then each choice is a variant.
        return attempt(specialises=True, unites=False)
    # The data choose, so the code must. This comes last, since each use of such a value is a branch.
    return attempt(specialises=True, unites=True)


def _trace(
    name: str, entry: Entry, arguments: Sequence[Argument], groups: Mapping[int, int], context: Context
) -> Traced:
    builder, parameters = context.builder, Parameters(context, groups)
    context.call = functools.partial(calls.call, context)
    context.capture = parameters.capture
    given = [parameters.add(*argument) for argument in arguments]
    try:
        result = entry(context, [value for _, value in given])
    except Raised:
        result = None
    try:
        results = Results(context, parameters, result)
        written = {
            root: context.contents(root)
            for root, initial in parameters.roots.items()
            if root.content is not initial or root.lag.content
        }
    except CompileError as error:
        error._locate(context.last_location)
        raise
    for root, content in written.items():
        builder.emit(nodes.Commit((parameters.roots[root], content), ()))
    body = builder.current.close((builder.pack(results.operands),))
    function = Function(
        name, Region(tuple(context.entry.parameters), (*context.entry.ops, *body.ops), body.results)
    )
    leaves = frozenset(
        k
        for k, leaf in enumerate(parameters.leaves)
        if isinstance(leaf, Array)
        and (leaf.root in written or {leaf.root, leaf.root.lag} & context.undone)
        and leaf.writable
    )
    patterns = tuple(parameters.loosened(pattern) for pattern, _ in given)
    layout = Layout(patterns, tuple(parameters.captures), leaves, tuple(results.leaves), results.recipe)
    return Traced(function, layout, context.exact_anywhere)
