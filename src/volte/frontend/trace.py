"""The front end's entry: a Python function and example arguments in; IR and its layout record out.

The function is evaluated, not run. Whatever is known while compiling is simply computed, and the rest
becomes IR. Mutation ends here: a write makes a new IR value for the array's root.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from volte.errors import CompileError
from volte.frontend import attempts, calls, outlining
from volte.frontend.context import Context, Options, Raised
from volte.frontend.parameters import Parameters
from volte.frontend.results import Results
from volte.frontend.values import Array, Value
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

    def evaluate(program: outlining.Program, way: attempts.Way) -> Traced:
        context = Context(options, earlier_variants, *way)
        context.program, program.outermost = program, context
        # What is computed while compiling gives no warnings, as compiled code gives none.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return _trace(name, entry, arguments, groups, context)

    return attempts.Attempts(evaluate).least_general()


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
