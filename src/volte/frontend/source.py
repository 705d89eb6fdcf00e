"""Finds the syntax tree of a function, and makes sure that it is the code that Python would run."""

from __future__ import annotations

import ast
import bisect
import dis
import functools
import inspect
import linecache
import types
import warnings
from typing import Any

from volte.errors import CompileError, Location

Definition = ast.FunctionDef | ast.Lambda

_BOOKKEEPING = ("PUSH_NULL", "EXTENDED_ARG", "NOP")
_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}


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
        others = [code] if is_library(file) else _codes(text).get(code.co_name, [])
    except (SyntaxError, ValueError):
        return None
    written = next((other for other in others if _same_code(code, other)), None)
    if written is None or not candidates:
        return None
    if len(candidates) == 1:
        return candidates[0]
    # Several lambdas begin on the line. This is the innermost whose body holds all of its instructions.
    spans = [((a, c), (b, d)) for a, b, c, d in written.co_positions() if a and b and (c or d)]
    if not spans:
        raise CompileError(
            "without column numbers, this lambda cannot be told from the others on its line",
            "give it a line of its own, or run Python without `-X no_debug_ranges`",
            Location(file, code.co_firstlineno, code.co_name),
        )
    return next((node for node in reversed(candidates) if all(_holds(node, *span) for span in spans)), None)


def _holds(node: Any, first: Any, last: Any) -> bool:
    body = node.body
    return bool((body.lineno, body.col_offset) <= first and last <= (body.end_lineno, body.end_col_offset))


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """By name and first line; outer ones come first."""
    found: dict[tuple[str, int], list[Definition]] = {}
    with warnings.catch_warnings(action="ignore"):
        pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    for node, owner in pending:
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append(node)
        if owner:
            _mangle(node, owner)
        inner = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
        pending += [
            (part, inner if isinstance(part, ast.stmt) else owner) for part in ast.iter_child_nodes(node)
        ]
    return found


def _mangle(node: ast.AST, owner: str) -> None:
    """Within `class Model`, Python reads `__scale` as `_Model__scale`."""

    def mangled(name: str) -> str:
        return f"_{owner}{name}" if name.startswith("__") and not name.endswith("__") else name

    if isinstance(node, ast.Global | ast.Nonlocal):
        node.names = list(map(mangled, node.names))
    elif field := _NAME_FIELDS.get(type(node)):
        setattr(node, field, mangled(getattr(node, field)))


@functools.lru_cache(maxsize=64)
def _codes(text: str) -> dict[str, list[types.CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        pending = [compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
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
    # pytest rewrites the assertions in test modules, so those cannot be compared.
    return _meaning(running) == _meaning(written) or _is_rewritten(running)


def _is_rewritten(code: types.CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return "@pytest_ar" in code.co_names or any(map(_is_rewritten, inner))


def _meaning(code: types.CodeType) -> list[object]:
    """The parameters and instructions, without the ways of calling a method: those depend on the code around."""
    instructions = [part for part in dis.get_instructions(code) if part.opname not in _BOOKKEEPING]
    offsets = [instruction.offset for instruction in instructions]

    def argument(instruction: dis.Instruction) -> object:
        if instruction.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, instruction.argval)
        value = (
            code.co_consts[instruction.arg or 0] if instruction.opcode in dis.hasconst else instruction.argval
        )
        return _meaning(value) if isinstance(value, types.CodeType) else repr(value)

    return [
        (inspect.getargs(code), code.co_posonlyargcount, code.co_kwonlyargcount),
        *((part.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(part)) for part in instructions),
    ]
