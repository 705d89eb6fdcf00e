"""Splits a module's text into modules that can be compiled side by side, and linked together.

LLVM takes most of a first call, and works on one function at a time. The bodies of threaded loops and
of native calls are never inlined, so nothing is lost by compiling them apart:

    define internal i32 @task(...) noinline {...}      1: define protected i32 @task(...) noinline {...}
    define i32 @kernel(...) {...}                      2: declare i32 @task(...) noinline
                                                          define i32 @kernel(...) {...}

Everything else is repeated in each part, where LLVM drops what is not used.
"""

from __future__ import annotations

import re

FEWEST_LINES = 250
"""Each part costs about as much as compiling fifty lines."""

_DEFINITION = re.compile(r"^define (internal )?(.*) \{\n(?:[^}].*\n)*\}", re.MULTILINE)
_VARIABLE = re.compile(r"^@\S+ = (?!appending )(?:\w+ )*global ", re.MULTILINE)


def partition(text: str, most: int) -> list[str]:
    """At most `most` parts of about equal size."""
    functions = [found for found in _DEFINITION.finditer(text) if _stands_alone(found)]
    lines = {found: found[0].count("\n") for found in functions}
    spare = sum(lines.values()) - max(lines.values(), default=0)
    count = min(most, len(functions), 1 + spare // FEWEST_LINES)
    # A variable that was repeated would be several variables.
    if count < 2 or _VARIABLE.search(text):
        return [text]
    parts: list[list[re.Match[str]]] = [[] for _ in range(count)]
    for found in sorted(functions, key=lines.__getitem__, reverse=True):
        min(parts, key=lambda part: sum(lines[member] for member in part)).append(found)
    return [_part(text, functions, part) for part in parts]


def _stands_alone(found: re.Match[str]) -> bool:
    """Helpers without side effects stay with their callers, which gain from knowing their bodies."""
    is_internal, heading = found.groups()
    return not is_internal or (heading.startswith("i32 ") and " noinline" in heading)


def _part(text: str, functions: list[re.Match[str]], own: list[re.Match[str]]) -> str:
    pieces, position = [], 0
    for found in functions:
        # A declaration has no visibility, since the parts may be loaded far apart.
        replaced = (
            found[0].replace("define internal ", "define protected ", 1)
            if found in own
            else f"declare {found[2]}"
        )
        pieces += [text[position : found.start()], replaced]
        position = found.end()
    return "".join([*pieces, text[position:]])
