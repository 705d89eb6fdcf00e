"""Takes the function's result out: the kernel's outputs, and a recipe for the Python value."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.parameters import Parameters
from volte.frontend.values import (
    AXES,
    Array,
    Container,
    Number,
    Root,
    Value,
    integers,
    is_static,
    number,
    python_type,
    usable,
)
from volte.ir.index import ZERO, ravel
from volte.ir.types import Operand
from volte.signature import (
    ArrayLeaf,
    Call,
    Fixed,
    Input,
    Leaf,
    NumberLeaf,
    Output,
    Recipe,
    assemble,
    needs_copy,
)


class Results:
    def __init__(self, context: Context, parameters: Parameters, result: Value) -> None:
        self._context = context
        self._parameters = parameters
        self.operands: list[Operand] = []
        self.leaves: list[Leaf] = []
        self._recipes: dict[Array | Root, Recipe] = {}
        found = dict.fromkeys(_arrays(result))
        self._views = {array.root: [other for other in found if other.root is array.root] for array in found}
        self.recipe = self._recipe(result)

    def _output(self, operand: Operand, leaf: Leaf) -> Output:
        self.operands.append(operand)
        self.leaves.append(leaf)
        return Output(len(self.leaves) - 1)

    def _recipe(self, value: Value) -> Recipe:
        if isinstance(value, Number):
            return self._output(value.operand, NumberLeaf(python_type(value)))
        if isinstance(value, Array):
            if value not in self._recipes:
                self._recipes[value] = self._array(value)
            return self._recipes[value]
        if is_static(value):
            return Fixed(value)
        if isinstance(value, tuple | Container):
            keys, children = _entries(value)
            kind = python_type(value)
            return Call(
                None if kind is tuple else functools.partial(assemble, kind, keys),
                tuple(map(self._recipe, children)),
            )
        raise CompileError(
            f"a compiled function cannot return a {python_type(value).__name__}",
            "return numbers and arrays, or tuples, lists, dicts and dataclasses of them",
        )

    def _array(self, array: Array) -> Recipe:
        context, root, leaves = self._context, array.root, self._parameters.leaves
        for leaf, value in enumerate(leaves):
            if value is array:
                return Input(leaf)
        shares = root.leaf is not None or len(self._views[root]) > 1
        if shares and not array.whole and (view := self._view(array, self._whole(root))) is not None:
            return view
        if shares and array.whole:
            return self._whole(root)
        recipe: Recipe = self._output(
            arrays.materialise(context, array), ArrayLeaf(array.element.dtype, len(array.shape))
        )
        for other, same in root.links.items():
            if other.leaf is not None and same is not None and array.whole:
                recipe = Call(_either, (self._recipe(number(same, weak=True)), Input(other.leaf), recipe))
        return recipe

    def _whole(self, root: Root) -> Recipe:
        if root.leaf is not None:
            return Input(root.leaf)
        if root not in self._recipes:
            self._recipes[root] = self._output(
                self._context.contents(root), ArrayLeaf(root.element.dtype, len(root.shape))
            )
        return self._recipes[root]

    def _view(self, array: Array, base: Recipe) -> Recipe | None:
        """The array as a NumPy view of its root, or of the caller's array that the root was made for."""
        root, axes = array.root, AXES[: len(array.shape)]
        address = ravel(array.place, root.shape)
        strides = [address.slope(axis) for axis in axes]
        if any(stride is None or not stride.variables.isdisjoint(axes) for stride in strides):
            return None
        offset = address.substitute(dict.fromkeys(axes, ZERO))
        if root.leaf is not None:
            given = self._parameters.leaves[root.leaf]
            offset -= ravel(given.at([ZERO] * len(given.shape)), root.shape)
        layout = (number(offset, weak=True), integers(array.shape), integers(list(filter(None, strides))))
        return Call(
            _strided_view, (base, *map(self._recipe, layout), Fixed(bool(array.writable and root.writable)))
        )


def _entries(value: Value) -> tuple[tuple[Any, ...], Sequence[Value]]:
    content = value.items if isinstance(value, Container) else value
    return (tuple(content), list(content.values())) if isinstance(content, dict) else ((), content)


def _arrays(value: Value) -> list[Array]:
    if isinstance(usable(value), tuple | Container):
        return [array for child in _entries(value)[1] for array in _arrays(child)]
    return [value] if isinstance(value, Array) else []


def _either(condition: bool, first: Any, second: Any) -> Any:
    return first if condition else second


def _strided_view(
    base: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], writable: bool
) -> Any:
    """Offset and strides are in elements, counted from the first of `base`."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    if needs_copy(base):
        # The kernel saw a dense copy, so the layout means nothing in the original.
        base = np.ascontiguousarray(base)
    as_strided = np.lib.stride_tricks.as_strided
    start = as_strided(base, (2,), (offset * base.itemsize,))[1:]
    return as_strided(start, shape, [stride * base.itemsize for stride in strides], writeable=writable)
