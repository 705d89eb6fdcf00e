"""Rewrites `match` statements as `if`, so that nothing else has to know them.

    match point:                    subject = point
        case (0, y) if y > 1:       if is_sequence(subject) and len(subject) == 2 and subject[0] == 0
            ...                             and ((y := subject[1]), True)[1] and y > 1: ...

A statement with a pattern that has no such form stays, and is refused when it is reached.
"""

from __future__ import annotations

import ast
import collections
import copy
import functools
from typing import Any

from volte.frontend.source import Definition

_SUBJECT = "\N{MICRO SIGN}subject"
_MATCHING_THEMSELVES = ("bool", "float", "int", "list", "str", "tuple", "dict")


class _Unsupported(Exception):
    pass


@functools.lru_cache(maxsize=4096)
def without_matches(definition: Definition) -> Definition:
    if not any(isinstance(node, ast.Match) for node in ast.walk(definition)):
        return definition
    rewritten: Definition = _Rewriter().visit(copy.deepcopy(definition))
    return ast.fix_missing_locations(rewritten)


class _Rewriter(ast.NodeTransformer):
    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            bindings: list[ast.expr] = []
            try:
                tests = _tests(case.pattern, ast.Name(_SUBJECT, ast.Load()), bindings)
            except _Unsupported:
                return node
            tests += [ast.Tuple(bindings, ast.Load())] if bindings else []
            test = _all([*tests, *filter(None, [case.guard])])
            chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
        return [ast.copy_location(ast.Assign([ast.Name(_SUBJECT, ast.Store())], node.subject), node), *chain]


def _all(tests: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), [ast.Constant(True), *tests])


def _known(value: Any) -> ast.expr:
    return ast.Constant(value)


def _call(function: Any, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_known(function), list(arguments), [])


def _tests(pattern: ast.pattern, subject: ast.expr, bindings: list[ast.expr]) -> list[ast.expr]:
    """What must hold. Names are bound only once all of it does, so those expressions are added to `bindings`."""
    match pattern:
        case ast.MatchValue():
            return [ast.Compare(subject, [ast.Eq()], [pattern.value])]
        case ast.MatchSingleton():
            return [ast.Compare(subject, [ast.Is()], [_known(pattern.value)])]
        case ast.MatchAs() | ast.MatchStar():
            bindings += [ast.NamedExpr(ast.Name(pattern.name, ast.Store()), subject)] if pattern.name else []
            inner = getattr(pattern, "pattern", None)
            return _tests(inner, subject, bindings) if inner else []
        case ast.MatchOr():
            bound: list[ast.expr] = []
            options = [_all(_tests(option, subject, bound)) for option in pattern.patterns]
            if not bound:
                return [ast.BoolOp(ast.Or(), options)]
        case ast.MatchSequence():
            return _sequence_tests(pattern.patterns, subject, bindings)
        case ast.MatchClass():
            tests = [_call(isinstance, subject, pattern.cls)]
            names = ast.Attribute(pattern.cls, "__match_args__", ast.Load())
            for position, inner in enumerate(pattern.patterns):
                field = _call(getattr, subject, ast.Subscript(names, _known(position), ast.Load()))
                is_itself = getattr(pattern.cls, "id", "") in _MATCHING_THEMSELVES
                tests += _tests(inner, subject if is_itself else field, bindings)
            for name, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
                tests += _tests(inner, ast.Attribute(subject, name, ast.Load()), bindings)
            return tests
    raise _Unsupported


def _sequence_tests(
    patterns: list[ast.pattern], subject: ast.expr, bindings: list[ast.expr]
) -> list[ast.expr]:
    count = len(patterns)
    star = next((k for k, inner in enumerate(patterns) if isinstance(inner, ast.MatchStar)), count)
    comparison, least = (ast.Eq(), count) if star == count else (ast.GtE(), count - 1)
    tests = [
        _call(isinstance, subject, _known((tuple, list, range, collections.deque))),
        ast.Compare(_call(len, subject), [comparison], [_known(least)]),
    ]
    for k, inner in enumerate(patterns):
        key = slice(k, k + 1 - count or None) if k == star else k if k < star else k - count
        part = ast.Subscript(_call(list, subject) if k == star else subject, _known(key), ast.Load())
        tests += _tests(inner, part, bindings)
    return tests
