"""Decides which calls of the user's functions are inlined, and which stay calls.

Inlining is the rule, since it lets code fuse. A call stays if it is asked to, if it is recursive and run-time
values decide when that ends, or if copies of a large helper would make up much of the program.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from volte.analysis.accesses import has_loops
from volte.analysis.cost import size
from volte.errors import CompileError, Location
from volte.frontend import forms, merging, subroutines
from volte.frontend.context import Context
from volte.frontend.frames import Closure
from volte.frontend.lists import are_alike
from volte.frontend.sharing import Sharing
from volte.frontend.values import Array, Container, Method, NeedsUnrolling, Shared, Value, is_static
from volte.ir.builder import Scope
from volte.ir.nodes import Region
from volte.ir.values import now

MOST_UNROLLED_CALLS = 32
"""Of one recursion whose end is known when compiling."""
MOST_STRUCTURAL_CALLS = 2048
"""Of one that walks down a tree."""
DEEPEST_UNROLLING = 6
"""Levels under run-time conditions, of a recursion that cannot be a subroutine."""
LEAST_LARGE_OPS = 200
MOST_REPEATED_OPS = 1500
"""In the copies of one large helper, beyond the first."""
LEAST_COPIES = 3


class Restart(Exception):
    """A helper has turned out to be worth a subroutine, so the copies of it that were made should go."""


class OverBudget(Exception):
    """Writing loops out has made too much code."""


class _Bottomless(Exception):
    """Leaves all levels of a recursion at once, where each would try again after a `NeedsUnrolling`."""


@dataclass
class _Given:
    values: tuple[Value, ...]

    @functools.cached_property
    def structure(self) -> int:
        """Only a recursion asks, and then once for each call that it makes."""
        return _structure(self.values, set())


@dataclass
class Program:
    """What all the contexts of one evaluation share."""

    large: dict[Hashable, bool]
    """The helpers that stay calls for their size, and whether each has loops. This outlasts a `Restart`."""
    tables: frozenset[Hashable] = frozenset()
    """The lines whose dicts are hash tables; see `keyed`."""
    wanted_tables: set[Hashable] = field(default_factory=set)
    sharing: Sharing = field(default_factory=Sharing)
    deadline: float = math.inf
    """The time, as `now` counts it, at which the evaluation is given up."""
    makes_strings: bool = True
    """Whether a constant string may become one whose characters are chosen at run time."""
    has_strings: bool = False
    memos: dict[Hashable, Any] = field(default_factory=dict)
    outermost: Any = None
    """The context that is no subroutine's."""
    heaps: dict[Hashable, Any] = field(default_factory=dict)
    pools: dict[Any, Any] = field(default_factory=dict)
    dict_sites: dict[Hashable, Any] = field(default_factory=dict)
    """For each heap of dicts, a line that makes them."""
    variants: subroutines.Variants = field(default_factory=subroutines.Variants)
    specialised: set[Hashable] = field(default_factory=set)
    refused: dict[Hashable, CompileError] = field(default_factory=dict)
    copies: dict[Hashable, dict[Location | None, tuple[Scope | None, list[int]]]] = field(
        default_factory=dict
    )
    """For each line that inlines a large helper: the scope, and the ops in each copy."""
    unrolled: dict[Hashable, int] = field(default_factory=dict)
    start: int = field(default_factory=now)
    """When the first of all the attempts began."""


def call(
    context: Context,
    function: Value,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
    inline: Callable[[], Value],
) -> Value:
    program, identity = context.program, _identity(function)
    given = _Given((*arguments, *keywords.values()))
    if context.entering == identity:
        context.entering = None
    elif program.variants.open_for(identity):
        return call_apart(context, function, arguments, keywords)
    elif _should_stay(context, identity, given):
        try:
            return call_apart(context, function, arguments, keywords, not context.active.get(identity))
        except CompileError as error:
            # What cannot cross a call may still be fine inlined. If not, the error comes up again.
            program.refused[identity] = error
    levels = context.active.setdefault(identity, [])
    if identity in program.refused and len({paths for paths, _ in levels}) > DEEPEST_UNROLLING:
        raise _Bottomless(identity)
    program.unrolled[identity] = program.unrolled[identity] + 1 if levels else 0
    scope, first, start = context.builder.current, len(context.builder.current.ops), now()
    levels.append((len(context.paths), given))
    try:
        result = inline()
    except _Bottomless as failure:
        if len(levels) > 1 or failure.args != (identity,):
            raise
        raise program.refused[identity] from None
    finally:
        levels.pop()
    if now() - start >= LEAST_LARGE_OPS and not levels:
        _note_copy(context, identity, Region((), tuple(scope.ops[first:]), ()))
    return result


def _identity(function: Value) -> Hashable:
    if isinstance(function, Method | types.MethodType):
        return _identity(function.function if isinstance(function, Method) else function.__func__)
    return function.definition if isinstance(function, Closure) else id(function)


def _should_stay(context: Context, identity: Hashable, given: _Given) -> bool:
    program: Program = context.program
    if identity in program.refused:
        return False
    if levels := context.active.get(identity):
        paths, outer = levels[-1]
        if given.structure < outer.structure:
            return program.unrolled[identity] >= MOST_STRUCTURAL_CALLS
        return len(context.paths) > paths or program.unrolled[identity] >= MOST_UNROLLED_CALLS
    return identity in program.large and _costs_little(context, program.large[identity])


def _structure(value: Value, seen: set[Container]) -> int:
    """How many nodes and axes there are in it. A recursion in which that falls ends while compiling."""
    if isinstance(value, Container) and not isinstance(value, Shared) and value not in seen:
        seen.add(value)
        value = value.content
    if isinstance(value, tuple | dict):
        return 1 + sum(
            _structure(child, seen) for child in (value.values() if isinstance(value, dict) else value)
        )
    return 1 + len(value.shape) if isinstance(value, Array) else 1


def _costs_little(context: Context, callee_has_loops: bool) -> bool:
    """Scalar code in a loop must be inlined to run in vectors."""
    return context.outside_parallel is None and (
        callee_has_loops or not any(path.repeats for path in context.paths)
    )


def _note_copy(context: Context, identity: Hashable, copy: Region) -> None:
    program, ops, loops = context.program, size(copy), has_loops(copy)
    if ops < LEAST_LARGE_OPS or identity in program.large or not _costs_little(context, loops):
        return
    copies = program.copies.setdefault(identity, {})
    # A line that comes up again in another scope is most often in a loop whose first attempt was thrown away.
    scope, sizes = copies.get(context.builder.location, (None, []))
    copies[context.builder.location] = (
        context.builder.current,
        [*sizes, ops] if scope is context.builder.current else [ops],
    )
    every = [each for _, sizes in copies.values() for each in sizes]
    if len(every) >= LEAST_COPIES and sum(every) - ops >= MOST_REPEATED_OPS:
        program.large[identity] = loops
        raise Restart


def call_apart(
    context: Context,
    function: Value,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
    is_optional: bool = False,
) -> Value:
    program, identity = context.program, _identity(function)
    levels = len(program.variants.open_for(identity))
    if levels > 1:
        _loosen_lists(context, function, (*arguments, *keywords.values()))
    request = (function, tuple(arguments), keywords)
    is_recursive = bool(levels or context.active.get(identity))
    callee = subroutines.Callee(
        identity, _name(function), is_recursive, is_optional, identity in program.specialised
    )
    try:
        return subroutines.call(context, program.variants, callee, request)
    except NeedsUnrolling:
        if levels or callee.specialises:
            raise
    # Perhaps a flag or an axis decides a type.
    program.specialised.add(identity)
    return subroutines.call(context, program.variants, callee._replace(specialises=True), request)


def _loosen_lists(context: Context, function: Value, arguments: Sequence[Value]) -> None:
    """A list that grows with each level of a recursion must get a run-time length."""
    cells = function.frame.cells.values() if isinstance(function, Closure) else ()
    for value in (*arguments, *(cell.content for cell in cells)):
        if isinstance(value, Container) and isinstance(items := value.content, tuple) and are_alike(items):
            form = forms.join_all(list(map(forms.form_of, items)), context)
            if not value.seal.content and not subroutines.is_as_given(context, value):
                context.set(value, merging.as_rows(context, items, form))


def _name(function: Value) -> str:
    if isinstance(function, Closure):
        return getattr(function.definition, "name", "<lambda>")
    if isinstance(function, Method):
        return _name(function.function)
    return getattr(function, "__name__", type(function).__name__) if is_static(function) else "function"
