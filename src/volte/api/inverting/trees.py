"""Matches the user's trees of values with the leaves of regions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays, numbers
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree, flatten
from volte.frontend.values import Container, Number, Value, sequence_items
from volte.inversion.domains import Domain
from volte.inversion.transform import Inversion
from volte.ir.index import Index
from volte.ir.types import Operand, constant, element_of, is_array, shape_of
from volte.ir.values import Scalar, scalar_type
from volte.signature import (
    COMPLEX_NUMBERS,
    PARTS,
    PYTHON_NUMBERS,
    Fixed,
    Node,
    NumberLeaf,
    Pattern,
    describe,
    leaves,
)

Limits = tuple[Value, Value]

GIVE_LIKE = (
    "pass what the function returns; if the unknowns are not of the same type, give an example as `like=`"
)


@dataclass(frozen=True)
class Example:
    """The type of one unknown argument."""

    tree: Tree | Static
    leaves: tuple[tuple[np.dtype[Any], tuple[Index | int, ...] | None], ...]
    """The shape is None for a number."""

    @staticmethod
    def of_value(context: Context, value: Value) -> Example:
        operands, tree = flatten(context, value)
        return Example(
            tree, tuple((element_of(v).dtype, shape_of(v) if is_array(v) else None) for v in operands)
        )

    @staticmethod
    def of_object(value: Any) -> Example:
        def tree(pattern: Pattern) -> Tree | Static:
            if isinstance(pattern, Node):
                return Tree(pattern.type, pattern.keys, tuple(map(tree, pattern.children)))
            if isinstance(pattern, Fixed):
                return Static(pattern.value)
            if pattern.dtype.kind == "c":
                kind = pattern.type if isinstance(pattern, NumberLeaf) else pattern.dtype.type
                return Tree(kind, PARTS, (Tree(None, weak=kind is complex),) * 2)
            return Tree(None, weak=isinstance(pattern, NumberLeaf) and pattern.type in PYTHON_NUMBERS)

        pattern = describe(value, "like", {})
        found = (
            (np.zeros((), leaf.dtype).real.dtype, None if isinstance(leaf, NumberLeaf) else v.shape)
            for leaf, v in leaves(pattern, value)
            for _ in range(1 + (leaf.dtype.kind == "c"))
        )
        return Example(tree(pattern), tuple(found))

    def zeros(self, context: Context) -> list[Operand]:
        values = []
        for dtype, shape in self.leaves:
            zero = constant(0, scalar_type(dtype))
            values.append(zero if shape is None else context.builder.full(tuple(map(Index.of, shape)), zero))
        return values

    def conformed(self, context: Context, value: Value, name: str) -> list[Operand]:
        """The leaves of a value that stands for this unknown."""
        values, found = [], match(context, self.tree, value, name)
        for path, leaf, (dtype, shape) in zip(self.tree.paths(name), found, self.leaves, strict=True):
            require_rank(path, leaf, len(shape or ()), "pass a value like the one given as `like=`")
            for size, expected in zip(shape_of(leaf), shape or (), strict=True):
                arrays.check_equal(
                    context, size, Index.of(expected), f"`{path}` has another shape than `like`"
                )
            values.append(converted(context, as_kind(context, leaf, shape is not None), scalar_type(dtype)))
        return values

    def domains(self, context: Context, limits: Limits | None) -> list[Domain | None]:
        return [limits and domain_of(context, limits, scalar_type(dtype)) for dtype, _ in self.leaves]


def match(context: Context, tree: Tree | Static, value: Value, path: str) -> list[Operand]:
    """A value's leaves, in the order of a tree. Lists stand for tuples and arrays, and dicts have any order."""
    items = sequence_items(value)
    if isinstance(tree, Static):
        if flatten(context, value)[1] == tree:
            return []
    elif tree.kind in COMPLEX_NUMBERS:
        operands = flatten(context, value if items is None else arrays.as_array(context, value))[0]
        if len(operands) in (1, 2):
            return [*operands, context.builder.zeros_like(operands[0])][:2]
    elif tree.kind is None:
        operands, found = flatten(context, value if items is None else arrays.as_array(context, value))
        if found == tree:
            return operands
    else:
        entries = value.items if isinstance(value, Container) and items is None else None
        if items is not None and len(items) == len(tree.keys) and issubclass(tree.kind, tuple | list):
            entries = dict(zip(tree.keys, items, strict=True))
        if entries is not None and set(entries) == set(tree.keys):
            parts = zip(tree.keys, tree.children, strict=True)
            return [
                leaf
                for key, child in parts
                for leaf in match(context, child, entries[key], f"{path}[{key!r}]")
            ]
    raise CompileError(f"`{path}` does not have the structure that the function needs there", GIVE_LIKE)


def require_rank(path: str, value: Operand, rank: int, remedy: str) -> None:
    if len(shape_of(value)) != rank:
        raise CompileError(f"`{path}` has {len(shape_of(value))} axes where {rank} are needed", remedy)


def as_kind(context: Context, value: Operand, array: bool) -> Operand:
    """A number stands for an array without axes, and the other way round."""
    if is_array(value) == array:
        return value
    return context.builder.full((), value) if array else context.builder.read(value, ())


def converted(context: Context, value: Operand, type: Scalar) -> Operand:
    builder = context.builder
    if element_of(value) is type:
        return value
    if not np.can_cast(element_of(value).dtype, type.dtype, "same_kind") and not type.is_integer:
        raise CompileError(f"{element_of(value).dtype} is given where {type.dtype} is needed", "convert it")
    if not is_array(value):
        return builder.cast(value, type)
    return builder.map(shape_of(value), lambda *at: builder.cast(builder.read(value, at), type))


def parameters_of(context: Context, inversion: Inversion, given: Value) -> dict[str, Operand]:
    remedy = "take `params` from `.params()` of the same inverse, called with arguments of the same types"
    if not (isinstance(given, Container) and given.kind is dict and set(given.items) == set(inversion.slots)):
        raise CompileError(f"`params` must be a dict with the keys {list(inversion.slots)}", remedy)
    found = {}
    for address, slot in inversion.slots.items():
        path = f"params[{address!r}]"
        (value,) = match(context, Tree(None), given.items[address], path)
        require_rank(path, value, inversion.ranks[address], remedy)
        found[address] = converted(context, value, slot.element)
    return found


def domain_of(context: Context, limits: tuple[Value, Value], type: Scalar) -> Domain:
    if type.is_float:
        return numbers.convert(context, limits[0], type), numbers.convert(context, limits[1], type)
    low, high = context.static(limits, "the domain of an integer")
    low, high = max(low, type.range[0]), min(high, type.range[1])
    if low > high or math.ceil(low) > math.floor(high):
        context.fail(ValueError, f"`domain` holds no value of type {type.dtype}")
    return constant(math.ceil(low), type), constant(math.floor(high), type)


def limits_of(pair: Value) -> tuple[Value, Value] | None:
    if pair is None:
        return None
    items = pair if isinstance(pair, list) else sequence_items(pair) or ()
    if len(items) != 2 or not all(
        isinstance(v, int | float | np.integer | np.floating | Number) for v in items
    ):
        raise ValueError(
            "a domain must be a pair of numbers, `(lo, hi)`: unknowns with different limits go in separate arguments"
        )
    low, high = items
    if not (isinstance(low, Number) or isinstance(high, Number) or low <= high):
        raise ValueError(f"the domain ({low}, {high}) is empty")
    return low, high
