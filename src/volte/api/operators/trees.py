"""Walks trees of the evaluator's values, alone or beside a tree that describes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from volte.errors import CompileError
from volte.frontend import iteration, keyed
from volte.frontend.context import Context
from volte.frontend.values import Container, Rows, Value, is_number, python_type, usable
from volte.signature import assemble, child_path


@dataclass(frozen=True, slots=True)
class Node:
    """A tuple, a list, a dict or an object."""

    kind: type
    keys: tuple[Any, ...]
    children: Sequence[Value]

    @staticmethod
    def of(context: Context, value: Value) -> Node | None:
        if not isinstance(usable(value), tuple | Container):
            return None
        keyed.require_plain(python_type(value))
        content = value.items if isinstance(value, Container) else value
        if isinstance(content, dict):
            return Node(python_type(value), tuple(content), tuple(content.values()))
        items = iteration.all_items(context, value) if isinstance(content, Rows) else content
        return Node(python_type(value), getattr(items, "_fields", tuple(range(len(items)))), tuple(items))

    def paths(self, path: str) -> list[str]:
        return [child_path(path, self.kind, key) for key in self.keys]

    def but(self, children: Iterable[Value]) -> Value:
        """A new one with these children."""
        if issubclass(self.kind, tuple):
            return assemble(self.kind, self.keys, *children)
        if self.kind is list:
            return Container(list, tuple(children))
        return Container(self.kind, dict(zip(self.keys, children, strict=True)))


def leaves_of(context: Context, value: Value, path: str) -> list[tuple[Value, str]]:
    """Each with the way that the user would spell it."""
    if (node := Node.of(context, value)) is None:
        return [(value, path)]
    pairs = zip(node.children, node.paths(path), strict=True)
    return [leaf for child, inner in pairs for leaf in leaves_of(context, child, inner)]


def with_leaves(context: Context, model: Value, leaves: Iterator[Value]) -> Value:
    """A new tree like the model."""
    if (node := Node.of(context, model)) is None:
        return next(leaves)
    return node.but([with_leaves(context, child, leaves) for child in node.children])


def aligned(
    context: Context, model: Value, value: Value, names: tuple[str, str], spreads: bool
) -> list[Value]:
    """What the value has at each leaf of the model. If it `spreads`, one number may stand for a whole subtree."""
    if (node := Node.of(context, model)) is None:
        return [value]
    if (other := Node.of(context, value)) is not None:
        children = in_order(node.kind, node.keys, entries_of(other))
    else:
        children = [value] * len(node.keys) if spreads and is_number(value) else None
    if children is None:
        raise CompileError(
            f"{names[1]} is not a tree like {names[0]}, a {node.kind.__name__} with the keys {list(node.keys)}",
            "give both the same tuples, lists, dicts and classes",
        )
    pairs = zip(node.children, children, strict=True)
    return [leaf for pair in pairs for leaf in aligned(context, *pair, names, spreads)]


def escaped(path: str) -> str:
    """For the template of a run-time error."""
    return path.replace("{", "{{").replace("}", "}}")


def in_order(kind: type, keys: Sequence[Any], other: tuple[Any, ...] | dict[Any, Any]) -> list[Any] | None:
    """The entries that go with the children of a node: by position for a sequence, else by key. None on a mismatch."""
    if issubclass(kind, tuple | list):
        return list(other) if isinstance(other, tuple) and len(other) == len(keys) else None
    return [other[key] for key in keys] if isinstance(other, dict) and set(other) == set(keys) else None


def entries_of(node: Node) -> tuple[Value, ...] | dict[Any, Value]:
    if issubclass(node.kind, tuple | list):
        return tuple(node.children)
    return dict(zip(node.keys, node.children, strict=True))
