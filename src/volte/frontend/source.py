"""Finds the syntax tree of a function, and makes sure that it is the code that Python would run."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

from volte.errors import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda

_BOOKKEEPING = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


def is_library(file: str) -> bool:
    """Whether the file is Volte's own, whose lines mean nothing to users and whose globals never change."""
    return file.startswith(__file__.rpartition("frontend")[0])


def definition_of(function: types.FunctionType) -> Definition:
    code = function.__code__
    return _definition(
        code, code.co_filename, "".join(linecache.getlines(code.co_filename, function.__globals__))
    )


@functools.lru_cache(maxsize=4096)
def _definition(code: types.CodeType, file: str, text: str) -> Definition:
    location = Location(file, code.co_firstlineno, code.co_name)
    if not text:
        raise CompileError(
            f"the source of `{code.co_name}` is not available",
            "define it in a file or a notebook cell",
            location,
        )
    if (found := _find(code, file, text)) is None:
        # Python may have cached the lines of an earlier import of the same file.
        linecache.checkcache(file)
        found = _find(code, file, "".join(linecache.getlines(file)))
    if found is None:
        raise CompileError(
            f"the source of `{code.co_name}` has changed since it was imported", "import it again", location
        )
    return found


def _find(code: types.CodeType, file: str, text: str) -> Definition | None:
    try:
        candidates = _definitions(text).get((code.co_name, code.co_firstlineno), [])
        if not is_library(file) and not any(
            _same_code(code, other) for other in _codes(text).get(code.co_name, ())
        ):
            return None
    except SyntaxError:
        return None
    if len(candidates) > 1:
        # Several lambdas begin on the line. This is the innermost whose body holds all of its instructions.
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and (c or d)]
        candidates = [node for node in candidates if spans and all(_holds(node, *span) for span in spans)]
    return candidates[-1] if candidates else None


def _holds(node: Any, first: Any, last: Any) -> bool:
    body = node.body
    return bool((body.lineno, body.col_offset) <= first and last <= (body.end_lineno, body.end_col_offset))


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """By name and first line; outer ones come first."""
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            found.setdefault(
                (node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])), []
            ).append(node)
    return found


@functools.lru_cache(maxsize=64)
def _codes(text: str) -> dict[str, list[types.CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        pending = [compile(_parse(text), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    found: dict[str, list[types.CodeType]] = {}
    for code in pending:
        found.setdefault(code.co_name, []).append(code)
        pending += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return found


def _same_code(running: types.CodeType, written: types.CodeType) -> bool:
    if running.co_firstlineno != written.co_firstlineno:
        return False
    if running == written:
        return True
    instructions = list(_instructions(running))
    # pytest rewrites the assertions in test modules, so those cannot be compared.
    return instructions == list(_instructions(written)) or any(
        "@pytest_ar" in text for _, text in instructions
    )


def _instructions(code: types.CodeType) -> Iterator[tuple[str, str]]:
    """Without the ways of calling a method, which depend on what else was compiled with the function."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname not in _BOOKKEEPING:
            argument = "" if instruction.opcode in dis.hasjrel else repr(instruction.argval)
            yield instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument
