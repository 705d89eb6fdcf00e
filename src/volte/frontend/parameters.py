"""Brings the caller's values in: arguments, and whatever is read from globals, cells and attributes."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Mapping
from typing import Any

from volte.frontend.context import Context
from volte.frontend.heaps import Heap, Memo
from volte.frontend.values import (
    AXES,
    Array,
    CallersDict,
    Container,
    Number,
    Root,
    Value,
    from_parts,
    part_type,
    parts_of,
    supported_type,
)
from volte.ir import nodes
from volte.ir.index import ZERO, Index
from volte.ir.types import ArrayType, RecordType, Shape, counter, fresh, shape_of, use
from volte.ir.values import INT64, SIZE_RANGE, Var, scalar_type
from volte.signature import (
    COMPLEX_NUMBERS,
    PYTHON_NUMBERS,
    ArrayLeaf,
    Capture,
    Fixed,
    Node,
    NumberLeaf,
    Pattern,
    Source,
    assemble,
    describe,
    entries,
)

SHORT_AXIS = 4


class Parameters:
    def __init__(self, context: Context, groups: Mapping[int, int]) -> None:
        self._context = context
        self._groups = groups
        self.captures: list[Capture] = []
        self.leaves: list[Value] = []
        """What each leaf has become, by its number."""
        self.roots: dict[Root, Var] = {}
        """The caller's memory, and its contents on entry."""
        self._captured: dict[tuple[int, str], Value] = {}
        self._dicts: dict[int, CallersDict] = {}
        self._shared: dict[int, Root] = {}

    def add(self, value: Any, path: str, static: bool = False) -> tuple[Pattern, Value]:
        pattern = describe(value, path, self._groups)
        pattern = _specialised(pattern, value) if static else pattern
        var = self._variable(pattern)
        if var is not None:
            self._context.entry.parameter(var)
        return pattern, self._value(pattern, value, var)

    def capture(self, source: Source) -> Value:
        if isinstance(source.holder, Heap | Memo):
            return source.read()
        key = (id(source.holder), source.name)
        if key not in self._captured:
            is_attribute = type(source.holder) not in (dict, types.CellType)
            path = f"{type(source.holder).__name__}.{source.name}" if is_attribute else source.name
            pattern, self._captured[key] = self.add(source.read(), path)
            self.captures.append(Capture(source, pattern))
        return self._captured[key]

    def loosened(self, pattern: Pattern) -> Pattern:
        """Once all is evaluated: the pattern without the order of the dicts in which keys were only looked up."""
        if not isinstance(pattern, Node) or not self._dicts:
            return pattern
        is_ordered = id(pattern) not in self._dicts or self._dicts[id(pattern)].shows_order
        return dataclasses.replace(
            pattern, children=tuple(map(self.loosened, pattern.children)), is_ordered=is_ordered
        )

    def _variable(self, pattern: Pattern) -> Var | None:
        match pattern:
            case NumberLeaf():
                return Var(scalar_type(pattern.dtype))
            case ArrayLeaf(unit_strides=None):
                return _memory(pattern, pattern.rank)
            case ArrayLeaf():
                return Var(RecordType(2 + 2 * pattern.rank))
            case Node():
                return Var(RecordType(sum(not isinstance(child, Fixed) for child in pattern.children)))
        return None

    def _value(self, pattern: Pattern, example: Any, var: Var | None) -> Value:
        if isinstance(pattern, Fixed) or var is None:
            return example
        if isinstance(pattern, Node):
            return self._tree(pattern, example, var)
        if isinstance(pattern, NumberLeaf):
            self._context.declare(var, None if pattern.dtype.kind == "f" else int(example))
            value: Value = Number(use(var), pattern.type in PYTHON_NUMBERS)
        elif pattern.unit_strides is None:
            root = self._root(pattern, var, self._sizes(var.sizes[: pattern.rank], example.shape))
            value = Array.of(root, root if pattern.part_axes else None)
        else:
            value = self._strided(pattern, pattern.unit_strides, example, var)
        self.leaves.append(value)
        self._context.callers_arrays += [value] * isinstance(value, Array)
        return value

    def _tree(self, pattern: Node, example: Any, record: Var) -> Value:
        variables = list(map(self._variable, pattern.children))
        self._context.entry.ops.append(nodes.Unpack((record,), list(filter(None, variables))))
        _, examples = entries(example) or ((), ())
        children = list(map(self._value, pattern.children, examples, variables))
        if pattern.type in COMPLEX_NUMBERS:
            return from_parts([parts_of(child)[0] for child in children], pattern.type is complex)
        if issubclass(pattern.type, tuple):
            return assemble(pattern.type, pattern.keys, *children)
        container = (CallersDict if pattern.type is dict else Container)(
            pattern.type,
            tuple(children) if pattern.type is list else dict(zip(pattern.keys, children, strict=True)),
        )
        if isinstance(container, CallersDict):
            self._dicts[id(pattern)] = container
        container.predate()
        container.seal.content = frozenset(["it belongs to the caller"])
        return container

    def _sizes(self, variables: tuple[Var, ...], examples: tuple[int, ...]) -> Shape:
        context, shape = self._context, []
        for var, example in zip(variables, examples, strict=True):
            context.declare(var, example, is_size=True)
            is_short = example <= SHORT_AXIS and context.eager
            if is_short:
                context.guard("equal", Index.of(var), Index(example))
            shape.append(Index(example) if is_short else Index.of(var))
        return tuple(shape)

    def _root(self, pattern: ArrayLeaf, content: Var, shape: Shape) -> Root:
        self._context.declare(content)
        for size in pattern.part_axes:
            self._context.declare(content.sizes[-1], size, is_size=True)
            self._context.guard("equal", Index.of(content.sizes[-1]), Index(size))
        root = Root(content, shape + tuple(map(Index, pattern.part_axes)))
        root.predate()
        root.lag.born, root.writable, root.leaf = -1, pattern.writable, len(self.leaves)
        self.roots[root] = content
        return root

    def _strided(
        self, pattern: ArrayLeaf, unit_strides: tuple[bool, ...], example: Any, record: Var
    ) -> Array:
        """A view of the flat span that holds it. Arrays that overlap are views of the same one."""
        context = self._context
        span = _memory(pattern, 1)
        offset, sizes = counter(), tuple(counter() for _ in unit_strides)
        strides = [Var(INT64, (-SIZE_RANGE[1], SIZE_RANGE[1])) for _ in unit_strides]
        context.entry.ops.append(nodes.Unpack((record,), (span, offset, *sizes, *strides)))
        for var in (*span.sizes, offset, *strides):
            context.declare(var)
        root = self._shared.get(pattern.group) if pattern.group is not None else None
        if root is None:
            root = self._root(pattern, span, shape_of(span)[:1])
            root.ordered, root.writable = False, True
            if pattern.group is not None:
                self._shared[pattern.group] = root
        steps = [
            Index(1) if unit else Index.of(stride) for unit, stride in zip(unit_strides, strides, strict=True)
        ]
        place = sum(
            (step * Index.of(axis) for step, axis in zip(steps, AXES, strict=False)), Index.of(offset)
        )
        root.pair = (root, root) if pattern.part_axes else None
        shape = self._sizes(sizes, example.shape)
        return Array(root, shape, (place,), pattern.writable, root if root.pair else None)


def _memory(pattern: ArrayLeaf, rank: int) -> Var:
    rank += len(pattern.part_axes)
    return fresh(ArrayType(part_type(supported_type(pattern.dtype)), (ZERO,) * rank), range(rank))


def _specialised(pattern: Pattern, value: Any) -> Pattern:
    if isinstance(pattern, Node) and (found := entries(value)):
        return Node(pattern.type, pattern.keys, tuple(map(_specialised, pattern.children, found[1])))
    return Fixed(value) if isinstance(pattern, NumberLeaf) else pattern
