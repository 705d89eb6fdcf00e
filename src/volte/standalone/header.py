"""The interface as C text. What all exports share stands under guards, so that their headers can meet."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from volte.signature import ArrayLeaf, Leaf, NumberLeaf
from volte.standalone import interface as abi
from volte.standalone.interface import Interface, Member, Struct, places
from volte.standalone.names import Scope

INDENT = "    "
LONGEST_COMMENT = 200

_SHARED = f"""\
#ifndef VOLTE_CONTEXT_DEFINED
#define VOLTE_CONTEXT_DEFINED
enum {{
    VOLTE_OK = {abi.OK},
    VOLTE_BAD_ARGUMENT = {abi.BAD_ARGUMENT},  /* Nothing has run. */
    VOLTE_OUT_OF_MEMORY = {abi.OUT_OF_MEMORY},
    VOLTE_NO_SOLUTION = {abi.NO_SOLUTION},   /* An inverse found no input. */
    VOLTE_EXCEPTION = {abi.EXCEPTION}      /* Python would raise. The message begins with the class. */
}};

/* Set it to zero before its first use. It serves one call at a time. */
typedef struct volte_context {{
    int64_t threads;      /* The most to use, the caller's included. 0 means 1. */
    int64_t reserved[{abi.RESERVED_WORDS}];
    char message[{abi.MESSAGE_BYTES}];    /* Why the latest call failed, or empty. */
}} volte_context;
#endif
"""


def header(interface: Interface, origin: str, processor: str) -> str:
    name, arguments, result = interface.name, interface.arguments, interface.result
    leaves = [(place.leaf, number not in interface.written) for number, place in enumerate(places(arguments))]
    constness = iter([is_const for _, is_const in leaves])
    leaves += [(place.leaf, False) for place in places(result)]
    arrays = dict.fromkeys(_array_definition(*pair) for pair in leaves if isinstance(pair[0], ArrayLeaf))
    opening = "\n".join(f" * {line}".rstrip() for line in _remarks(interface, origin, processor))
    definitions = "\n".join(arrays)
    flat = f",\n{INDENT}".join(_flat_parameters(interface))
    return f"""\
/*
{opening}
 */
#ifndef VOLTE_EXPORT_{name}_H
#define VOLTE_EXPORT_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_SHARED}
{definitions}
/* The caller owns these arrays. One that is not const is written, and must overlap no other. */
typedef {_type(arguments, constness, "", f"{name}_arguments ")} {name}_arguments;

/* After a call that succeeds, the caller owns these arrays. They share no memory with anything else. */
typedef {_type(result, None, "", f"{name}_result ")} {name}_result;

/* Gives VOLTE_OK, or another status with the result set to zero. The context may be null. */
int {name}(volte_context *context, const {name}_arguments *arguments, {name}_result *result);

/* The same function, with no structs but the context. */
int {name}_flat(
{INDENT}{flat});

/* Frees all the arrays of a result, and sets their pointers to null. */
void {name}_free_result({name}_result *result);

/* Frees the data of one array of a result. Null is allowed. */
void {name}_free(void *data);

/* Freed memory is kept for later calls. This gives it back to the C library. */
void {name}_trim(void);

#ifdef __cplusplus
}}
#endif

#endif
"""


def comment(text: str) -> str:
    """The text, with nothing that could end a comment, begin one, or join its line to the next."""
    safe = re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text[:LONGEST_COMMENT])
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", safe)


def _remarks(interface: Interface, origin: str, processor: str) -> Iterator[str]:
    name = interface.name
    yield f"{name}: {comment(origin)}, exported by Volte for {processor}."
    yield f"Link with {name}.o -lm -lpthread, or with -l{name}."
    yield ""
    yield "Arrays are dense and in C order. Complex elements are pairs: real, imaginary."
    if conditions := interface.variants[-1].conditions:
        yield "These conditions were fixed, and a call that breaks one gives VOLTE_BAD_ARGUMENT:"
        yield from (INDENT + comment(condition) for condition in conditions)
    else:
        yield "No size was fixed."
    if interface.fixed:
        yield "These arguments were fixed, and are not passed:"
    for path, value in interface.fixed:
        is_plain = isinstance(value, str | bytes | int | float | slice | range | np.generic | np.dtype | None)
        shown = repr(value) if is_plain else getattr(value, "__name__", f"a {type(value).__name__}")
        yield INDENT + comment(f"{path} = {shown}")
    if captured := dict.fromkeys(bound.path for variant in interface.variants for bound in variant.captures):
        yield "These were read from outside the arguments, and keep the values that they had at the export:"
        yield from (INDENT + comment(path) for path in captured)


def _element(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "fc":
        return "float" if np.finfo(dtype).bits == 32 else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def _leaf_type(leaf: Leaf, is_const: bool) -> str:
    if isinstance(leaf, NumberLeaf):
        return _element(leaf.dtype)
    return f"volte_{'const_' * is_const}{leaf.dtype.name}_{leaf.rank}d"


def _array_definition(leaf: Leaf, is_const: bool) -> str:
    assert isinstance(leaf, ArrayLeaf)
    name = _leaf_type(leaf, is_const)
    shape = f" int64_t shape[{leaf.rank}];" if leaf.rank else ""
    return (
        f"#ifndef {name.upper()}_DEFINED\n#define {name.upper()}_DEFINED\n"
        f"typedef struct {name} {{ {'const ' * is_const}{_element(leaf.dtype)} *data;{shape} }} {name};\n#endif\n"
    )


def _type(tree: Member, constness: Iterator[bool] | None, indent: str, tag: str = "") -> str:
    if not isinstance(tree, Struct):
        return _leaf_type(tree, constness is not None and next(constness))
    inner = indent + INDENT
    lines = [f"{inner}{_type(child, constness, inner)} {name};" for name, child in tree.members.items()]
    opening = f"struct {tag}{{" + (f" /* {comment(tree.kind)} */" if tree.kind else "")
    return "\n".join([opening, *(lines or [f"{inner}char unused;"]), f"{indent}}}"])


def _flat_parameters(interface: Interface) -> Iterator[str]:
    scope = Scope("context")
    yield "volte_context *context"
    for number, place in enumerate(places(interface.arguments)):
        element, name = _element(place.leaf.dtype), scope.claim(place.path)
        if isinstance(place.leaf, NumberLeaf):
            yield f"{element} {name}"
            continue
        sizes = (f", int64_t {scope.claim(f'{name}_size{axis}')}" for axis in range(place.rank))
        yield f"{'const ' * (number not in interface.written)}{element} *{name}{''.join(sizes)}"
    for place in places(interface.result, ("result",)):
        stars = "*" if isinstance(place.leaf, NumberLeaf) else "**"
        name = scope.claim(place.path)
        shape = f", int64_t {scope.claim(f'{name}_shape')}[{place.rank}]" if place.rank else ""
        yield f"{_element(place.leaf.dtype)} {stars}{name}{shape}"
