"""Trees as lists of leaves, since that is all that other libraries pass.

{"a": (x, 2.0), "mode": "wrap"}          leaves x and 2.0, in the skeleton {"a": (_, _), "mode": "wrap"}
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.signature import (
    COMPLEX_NUMBERS,
    DEEPEST_TREE,
    PYTHON_NUMBERS,
    Fixed,
    Node,
    assemble,
    child_path,
    entries,
    is_generator,
    refuse_foreign_array,
)

Skeleton = Any
"""A `Node` of skeletons, a `Fixed` value, or None in place of a leaf. It can be hashed."""
Leaves = dict[str, Any]
"""By how the user would spell each, in order."""


def is_plain(value: Any) -> bool:
    return type(value) in (*PYTHON_NUMBERS, complex) or isinstance(value, np.ndarray | np.number | np.bool_)


def split(
    value: Any, path: str, found: Leaves, is_leaf: Callable[[Any], bool] = is_plain, depth: int = 0
) -> Skeleton:
    """Adds the leaves to `found`."""
    if is_leaf(value):
        while path in found:
            path += "'"
        found[path] = value
        return None
    if is_generator(type(value)):
        raise TypeError(
            f"`{path}` is a random generator, but the call may be repeated: draw first, and pass that in"
        )
    if type(value) in COMPLEX_NUMBERS or (inner := entries(value)) is None:
        refuse_foreign_array(value, path)
        return Fixed(value)
    if depth > DEEPEST_TREE:
        raise CompileError(f"`{path[:40]}...` contains itself, or is nested more than {DEEPEST_TREE} deep")
    children = (
        split(child, child_path(path, type(value), key), found, is_leaf, depth + 1)
        for key, child in zip(*inner, strict=True)
    )
    return Node(type(value), inner[0], tuple(children))


def join(skeleton: Skeleton, leaves: Iterator[Any], build: Callable[..., Any] = assemble) -> Any:
    """Any pattern will do for a skeleton."""
    if isinstance(skeleton, Fixed):
        return skeleton.value
    if isinstance(skeleton, Node):
        return build(
            skeleton.type, skeleton.keys, *(join(child, leaves, build) for child in skeleton.children)
        )
    return next(leaves)


def leaves_of(tree: Any) -> tuple[Skeleton, list[Any]]:
    found: Leaves = {}
    return split(tree, "result", found), list(found.values())
