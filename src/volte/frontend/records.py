"""Python's types that the library implements as records with methods, and how those reach the caller.

Also strings that are made at run time, from which the front end makes and merges such records itself.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from volte import recipes
from volte.errors import CompileError
from volte.frontend import arrays, keyed
from volte.frontend.context import Context
from volte.frontend.values import Container
from volte.signature import assemble

CODE = np.dtype(np.int32)
"""Of a character."""

_MAKERS: dict[type, Callable[..., Any]] = {
    keyed.Table: recipes.as_dict,
    keyed.DefaultTable: recipes.as_default_dict,
    keyed.Tally: recipes.as_counter,
    keyed.Members: recipes.as_set,
    keyed.Queue: recipes.as_deque,
    keyed.Items: recipes.as_tuple,
    keyed.Bytes: recipes.as_bytes,
    keyed.ByteArray: recipes.as_bytearray,
    keyed.String: recipes.as_string,
}


def maker(kind: type, keys: tuple[Any, ...]) -> Callable[..., Any]:
    """What makes the caller's object from the children of a tuple or a container."""
    if kind in _MAKERS:
        return functools.partial(recipes.from_fields, _MAKERS[kind], keys)
    if kind is types.SimpleNamespace:
        return functools.partial(recipes.as_namespace, keys)
    if kind is keyed.View:
        raise CompileError("a view of a dict cannot leave compiled code", "make a list of it")
    return functools.partial(assemble, kind, keys)


def as_string(context: Context, text: str) -> Container:
    """A constant, as a string whose characters a run-time position can choose."""
    context.program.has_strings = True
    codes = context.builder.table(np.array(list(map(ord, text)), CODE))
    return Container(keyed.String, {"_codes": arrays.wrap(codes)})


def may_make_strings(context: Context) -> bool:
    """The library's own strings stay constants."""
    return context.program.makes_strings and bool(context.frames) and not context.frames[-1].is_library


def as_bytes(context: Context, octets: bytes) -> Container:
    context.program.has_strings = True
    return Container(
        keyed.Bytes, {"_octets": arrays.wrap(context.builder.table(np.frombuffer(octets, np.uint8)))}
    )
