"""The trees of an exported function's arguments and result, as C sees them.

    f(body: Body(position: f64[:], name: "moon"), dt: float)

    Struct(body: Struct(position: f64[:]), dt: float)           leaves: body.position, dt

Whatever holds no number or array has no member. The leaves keep the order of the kernel's parameters.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from volte.codegen.kernel import Kernel
from volte.runtime.overlap import BoundLeaf
from volte.signature import ArrayLeaf, Fixed, Leaf, Node, NumberLeaf, Output, Pattern, child_path
from volte.standalone.names import Scope

OK, BAD_ARGUMENT, OUT_OF_MEMORY, NO_SOLUTION, EXCEPTION = range(5)

# A `volte_context` is the number of threads, some words kept for later versions, and the message.
RESERVED_WORDS = 7
MESSAGE_BYTES = 960


@dataclass(frozen=True)
class Struct:
    kind: str
    """The name of the Python type."""
    members: dict[str, Struct | Leaf]


Member = Struct | Leaf


@dataclass(frozen=True)
class Place:
    """Where a leaf lies in the nested structs."""

    leaf: Leaf
    names: tuple[str, ...]
    positions: tuple[int, ...]

    @property
    def path(self) -> str:
        return ".".join(self.names)

    @property
    def rank(self) -> int:
        return self.leaf.rank if isinstance(self.leaf, ArrayLeaf) else 0


@dataclass(frozen=True)
class Variant:
    kernel: Kernel
    captures: Sequence[BoundLeaf]
    """Their present values become constants."""
    outputs: Sequence[Leaf]
    results: Sequence[Output | Fixed]
    """One for each leaf of the result."""
    conditions: Sequence[str]


@dataclass(frozen=True)
class Interface:
    name: str
    arguments: Struct
    written: frozenset[int]
    """By number, the leaves of the arguments that the function changes."""
    result: Member
    fixed: Sequence[tuple[str, object]]
    """The arguments that are not passed, with their values."""
    variants: Sequence[Variant]
    """Each is tried in turn, and the last asks the least of the arguments."""


def member(pattern: Pattern) -> Member:
    if isinstance(pattern, NumberLeaf):
        return NumberLeaf(pattern.dtype.type)
    if isinstance(pattern, ArrayLeaf):
        return ArrayLeaf(pattern.dtype, pattern.rank)
    if isinstance(pattern, Fixed):
        return Struct(type(pattern.value).__name__, {})
    return struct(pattern.type.__name__, zip(pattern.keys, pattern.children, strict=True))


def struct(kind: str, children: Iterable[tuple[object, Pattern]]) -> Struct:
    scope, members = Scope(), {}
    for key, pattern in children:
        child = member(pattern)
        if not isinstance(child, Struct) or child.members:
            members[scope.claim(str(key) if isinstance(key, str | int) else "")] = child
    return Struct(kind, members)


def places(tree: Member, names: tuple[str, ...] = (), positions: tuple[int, ...] = ()) -> Iterator[Place]:
    if isinstance(tree, Struct):
        for position, (name, child) in enumerate(tree.members.items()):
            yield from places(child, (*names, name), (*positions, position))
    else:
        yield Place(tree, names, positions)


def fixed_values(pattern: Pattern, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(pattern, Fixed):
        yield path, pattern.value
    elif isinstance(pattern, Node):
        for key, child in zip(pattern.keys, pattern.children, strict=True):
            yield from fixed_values(child, child_path(path, pattern.type, key))
