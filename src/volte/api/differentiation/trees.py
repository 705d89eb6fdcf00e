"""The trees that a derivative takes and gives, and the messages for those that do not suit it."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from volte.api.compiled import Compiled
from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree, flatten
from volte.frontend.values import Array, Container, Value, is_number, python_type, sequence_items, type_of
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.types import Operand, element_of, is_array, shape_of
from volte.signature import COMPLEX_NUMBERS, child_path

_LABELS = (types.NoneType, str, types.FunctionType, np.ufunc, np.dtype, type, Compiled)
"""What may stand beside the numbers in a differentiated tree. It has no numbers of its own to overlook."""


@dataclass(frozen=True, slots=True)
class Flat:
    """A value as its leaves and the tree around them."""

    leaves: Sequence[Operand]
    tree: Tree | Static

    @property
    def positions(self) -> list[int]:
        """Of the leaves that are floats."""
        return [k for k, leaf in enumerate(self.leaves) if element_of(leaf).is_float]

    @property
    def floats(self) -> list[Operand]:
        return [self.leaves[k] for k in self.positions]

    def value(self) -> Value:
        return self.tree.rebuild(iter(self.leaves))

    def with_floats(self, floats: Iterable[Operand]) -> Value:
        new = dict(zip(self.positions, floats, strict=True))
        return self.tree.rebuild(new.get(k, leaf) for k, leaf in enumerate(self.leaves))

    def derivative(self, builder: Builder, floats: Iterable[Operand | None]) -> Value:
        """These in place of the floats. Where there is None, and in place of an integer, there are zeros."""
        new = dict(zip(self.positions, floats, strict=True))
        return self.tree.rebuild(new.get(k) or builder.zeros_like(leaf) for k, leaf in enumerate(self.leaves))

    def child(self, position: int) -> Flat:
        assert isinstance(self.tree, Tree)
        counts = [len(list(child.paths(""))) for child in self.tree.children]
        start = sum(counts[:position])
        return Flat(self.leaves[start : start + counts[position]], self.tree.children[position])

    def only_floats(self) -> Flat:
        """With None in place of every other leaf."""
        stand_ins = (
            Tree(None, weak=False) if element_of(leaf).is_float else Static(None) for leaf in self.leaves
        )
        return Flat(self.floats, grafted(self.tree, stand_ins, keep_leaves=True))


def flat(context: Context, value: Value) -> Flat:
    return Flat(*flatten(context, value))


def as_tuple(operands: Iterable[Operand]) -> tuple[Value, ...]:
    return tuple(Tree(None).rebuild(iter((operand,))) for operand in operands)


def grafted(tree: Tree | Static, shoots: Iterator[Tree | Static], keep_leaves: bool = False) -> Tree | Static:
    """The tree with a shoot in place of each leaf. With `keep_leaves`, a leaf stays where its shoot is one too."""
    if isinstance(tree, Static):
        return tree
    if tree.kind is None:
        shoot = next(shoots)
        return tree if keep_leaves and shoot == tree else shoot
    return dataclasses.replace(tree, children=tuple(grafted(c, shoots, keep_leaves) for c in tree.children))


def has_complex(tree: Tree | Static) -> bool:
    return isinstance(tree, Tree) and (tree.kind in COMPLEX_NUMBERS or any(map(has_complex, tree.children)))


def require_floats(tree: Tree | Static, leaves: Iterator[Operand], path: str) -> None:
    if isinstance(tree, Static):
        if not isinstance(tree.value, _LABELS):
            raise CompileError(
                f"cannot differentiate by `{path}`, which is a {type(tree.value).__name__}",
                "pass floats and float arrays, or tuples, lists, dicts and dataclasses of them",
            )
    elif tree.kind in COMPLEX_NUMBERS:
        raise CompileError(
            f"cannot differentiate by `{path}`, which is a complex value", "pass its real and imaginary parts"
        )
    elif tree.kind is not None:
        for key, child in zip(tree.keys, tree.children, strict=True):
            require_floats(child, leaves, child_path(path, tree.kind, key))
    elif not (element := element_of(next(leaves))).is_float:
        raise CompileError(
            f"cannot differentiate by `{path}`, which is not a float but {element.dtype}",
            "convert it, as in `float(n)` or `a.astype(float)`, or pass it in an argument that `argnums` leaves out",
        )


def pair(value: Value, complaint: str, remedy: str) -> tuple[Value, ...]:
    items = sequence_items(value)
    if items is None or len(items) != 2:
        raise CompileError(f"{complaint} must return a pair, but it returns {described(value)}", remedy)
    return items


def require_scalar(value: Value, has_aux: bool) -> None:
    if not (is_number(value) or (isinstance(value, Array) and not value.shape)):
        raise CompileError(
            f"a gradient needs one scalar to differentiate, but the function returns {described(value)}",
            "pass `has_aux=True` to differentiate only the first of a pair"
            if sequence_items(value) and not has_aux
            else "reduce it to one number, with `np.sum` for example, or use `jacobian`",
        )
    if not type_of(value).is_float:
        raise CompileError(
            f"a gradient needs a float to differentiate, but the function returns {type_of(value).dtype}",
            "compute the result in floats",
        )


def described(value: Value) -> str:
    if isinstance(value, Array):
        return f"a {len(value.shape)}-dimensional array"
    if value is None or is_number(value):
        return "None" if value is None else "a number"
    items, kind = sequence_items(value), python_type(value).__name__
    return f"a {kind}" if items is None else f"a {kind} of length {len(items)}"


class Seeds:
    """Takes a tangent or a cotangent apart, checking it against the value that it belongs to."""

    def __init__(self, context: Context, owner: str, ignores_integers: bool = True) -> None:
        """`owner` names that value in messages."""
        self._context = context
        self._owner = owner
        self._ignores_integers = ignores_integers

    def like(self, model: Flat, seed: Value, path: str) -> list[Operand | None]:
        """One operand for each float of the model, with its type. None means zeros."""
        if isinstance(model.tree, Static):
            return []
        if seed is None:
            return [None] * len(model.floats)
        if model.tree.kind is None or model.tree.kind in COMPLEX_NUMBERS:
            return self._leaf(model, seed, path)
        kind, keys = model.tree.kind, model.tree.keys
        children = self._children(model.tree, seed, path)
        return [
            operand
            for k, (key, child) in enumerate(zip(keys, children, strict=True))
            for operand in self.like(model.child(k), child, child_path(path, kind, key))
        ]

    def spelled_out(self, model: Flat, seed: Value, path: str) -> list[Operand]:
        found = zip(self.like(model, seed, path), model.floats, strict=True)
        return [operand or self._context.builder.zeros_like(leaf) for operand, leaf in found]

    def _mismatch(self, path: str, found: str, wanted: str) -> CompileError:
        return CompileError(
            f"`{path}` is {found}, but {self._owner} has {wanted} there",
            f"give it the tree and the shapes of {self._owner}",
        )

    def _children(self, tree: Tree, seed: Value, path: str) -> Sequence[Value]:
        assert tree.kind is not None
        if issubclass(tree.kind, tuple | list):
            if (items := sequence_items(seed)) is None or len(items) != len(tree.keys):
                raise self._mismatch(
                    path, described(seed), f"a {tree.kind.__name__} of length {len(tree.keys)}"
                )
            return items
        if not isinstance(seed, Container) or seed.kind is not tree.kind:
            raise self._mismatch(path, described(seed), f"a {tree.kind.__name__}")
        if set(seed.items) != set(tree.keys):
            raise self._mismatch(path, f"keyed by {list(seed.items)}", f"the keys {list(tree.keys)}")
        return [seed.items[key] for key in tree.keys]

    def _leaf(self, model: Flat, seed: Value, path: str) -> list[Operand | None]:
        if not model.floats and self._ignores_integers:
            return []
        if not model.floats:
            raise CompileError(
                f"`{path}` belongs to a value that is not a float but {element_of(model.leaves[0]).dtype}",
                "convert that value, as in `float(n)`, or give it None to hold it fixed",
            )
        rank = len(shape_of(model.leaves[0]))
        if not (is_number(seed) or isinstance(seed, Array)) or len(getattr(seed, "shape", ())) != rank:
            raise self._mismatch(path, described(seed), f"a {rank}-dimensional array" if rank else "a number")
        parts = flatten(self._context, seed)[0]
        if len(parts) > len(model.leaves):
            raise self._mismatch(path, "complex", "a real value")
        found = [self._converted(part, leaf, path) for part, leaf in zip(parts, model.leaves, strict=False)]
        return [*found, None][: len(model.leaves)]

    def _converted(self, seed: Operand, leaf: Operand, path: str) -> Operand:
        builder, name = self._context.builder, path.replace("{", "{{").replace("}", "}}")
        for axis, sizes in enumerate(zip(shape_of(seed), shape_of(leaf), strict=True)):
            message = (
                f"`{name}` has length {{}} along axis {axis}, but {self._owner} has {{}}; give it that shape"
            )
            arrays.check_equal(self._context, *sizes, message)

        def element(*at: Index) -> Operand:
            return builder.cast(builder.read(seed, at) if is_array(seed) else seed, element_of(leaf))

        if seed.type == leaf.type:
            return seed
        return builder.map(shape_of(leaf), element) if is_array(leaf) else element()
