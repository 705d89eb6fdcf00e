"""Matches any call against a layout, in Python, and lays out its parameters.

These are the rules in full. The native entry applies them to the usual cases, and declines the rest.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from volte.runtime.overlap import BoundLeaf, group_spans
from volte.signature import (
    ArrayLeaf,
    Call,
    Fixed,
    Input,
    Layout,
    Node,
    NumberLeaf,
    Output,
    Pattern,
    Recipe,
    child_path,
    describe,
    entries,
    needs_copy,
)


def match_arguments(layout: Layout, arguments: tuple[Any, ...]) -> list[BoundLeaf] | None:
    found: list[BoundLeaf] = []
    paths = (f"args[{index}]" for index in range(len(arguments)))
    return found if _match_all(layout.arguments, arguments, paths, layout.written, found) else None


def match_call(layout: Layout, arguments: tuple[Any, ...]) -> list[BoundLeaf] | None:
    """The leaves of the arguments and of the captures as they are now. Overlap is not looked at."""
    found = match_arguments(layout, arguments)
    if found is None:
        return None
    for capture in layout.captures:
        if not _match(capture.pattern, capture.source.read(), capture.source.name, layout.written, found):
            return None
    return found


def _match_all(
    patterns: Sequence[Pattern],
    values: Sequence[Any],
    paths: Iterable[str],
    written: frozenset[int],
    found: list[BoundLeaf],
) -> bool:
    return len(patterns) == len(values) and all(
        _match(pattern, value, path, written, found)
        for pattern, value, path in zip(patterns, values, paths, strict=False)
    )


def _match(pattern: Pattern, value: Any, path: str, written: frozenset[int], found: list[BoundLeaf]) -> bool:
    if isinstance(pattern, Fixed):
        return pattern.accepts(value)
    if isinstance(pattern, Node):
        inner = entries(value) if type(value) is pattern.type else None
        if inner and not pattern.is_ordered and value.keys() == set(pattern.keys):
            inner = pattern.keys, [value[key] for key in pattern.keys]
        if inner is None or not Fixed(pattern.keys).accepts(inner[0]):
            return False
        paths = (child_path(path, pattern.type, key) for key in pattern.keys)
        return _match_all(pattern.children, inner[1], paths, written, found)
    is_written = len(found) in written
    found.append(BoundLeaf(pattern, value, path, is_written))
    if isinstance(pattern, NumberLeaf):
        return type(value) is pattern.type and describe(value, path, {}) == pattern
    return type(value) in (np.ndarray, np.memmap) and _match_array(pattern, value, is_written)


def _match_array(leaf: ArrayLeaf, array: np.ndarray[Any, Any], is_written: bool) -> bool:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if array.ndim != leaf.rank or dtype != leaf.dtype:
        return False
    if array.flags.writeable != leaf.writable and (is_written or not leaf.writable):
        return False
    if needs_copy(array) or (array.flags.c_contiguous and leaf.group is None):
        return leaf.unit_strides is None
    return leaf.unit_strides == tuple(stride == array.itemsize for stride in array.strides)


def dense_copies(leaves: Sequence[BoundLeaf]) -> dict[int, np.ndarray[Any, Any]]:
    """By leaf number, stand-ins for the arrays that native code cannot address."""
    return {
        number: np.array(bound.value, bound.leaf.dtype, order="C")
        for number, bound in enumerate(leaves)
        if isinstance(bound.leaf, ArrayLeaf) and needs_copy(bound.value)
    }


def parameter_block(leaves: Sequence[BoundLeaf], copies: dict[int, np.ndarray[Any, Any]]) -> bytes:
    spans = group_spans(leaves)
    parts = []
    for number, (leaf, value, _, _) in enumerate(leaves):
        if isinstance(leaf, NumberLeaf):
            parts.append(leaf.dtype.type(value).tobytes().ljust(8, b"\0"))
            continue
        array = copies.get(number, value)
        start, size = array.ctypes.data, array.itemsize
        if leaf.unit_strides is None:
            words = [start, *array.shape, *leaf.part_axes]
        else:
            low, high = byte_bounds(array) if leaf.group is None else spans[leaf.group]
            strides = (stride // size for stride in array.strides)
            words = [
                low,
                (high - low) // size,
                *leaf.part_axes,
                (start - low) // size,
                *array.shape,
                *strides,
            ]
        parts.append(struct.pack(f"{len(words)}q", *words))
    return b"".join(parts)


def build_result(recipe: Recipe, outputs: tuple[Any, ...], leaves: Sequence[BoundLeaf]) -> Any:
    match recipe:
        case Output(number):
            return outputs[number]
        case Input(number):
            return leaves[number].value
        case Fixed(value):
            return value
        case Call(function, parts):
            values = tuple(build_result(part, outputs, leaves) for part in parts)
            return values if function is None else function(*values)
