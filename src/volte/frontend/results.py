"""Takes the function's result out: the kernel's outputs, and a recipe for the Python value."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte import recipes
from volte.errors import CompileError
from volte.frontend import arrays, heaps, listed, records
from volte.frontend.context import Context
from volte.frontend.parameters import Parameters
from volte.frontend.values import (
    AXES,
    Array,
    Complex,
    Container,
    Either,
    Memory,
    Number,
    Range,
    Root,
    Rows,
    Text,
    Value,
    Window,
    integers,
    is_static,
    number,
    parts_of,
    python_type,
    usable,
)
from volte.ir.index import ZERO, Index, ravel
from volte.ir.types import Operand
from volte.signature import (
    PARTS,
    ArrayLeaf,
    Call,
    Fixed,
    Input,
    Leaf,
    NumberLeaf,
    Output,
    Recipe,
    assemble,
    is_generator,
)


class Results:
    def __init__(self, context: Context, parameters: Parameters, result: Value) -> None:
        self._context = context
        self._parameters = parameters
        self.operands: list[Operand] = []
        self.leaves: list[Leaf] = []
        self._recipes: dict[Array | Root, Recipe] = {}
        self._details: dict[Operand, Recipe] = {}
        result = heaps.copied_out(context, result)
        found = dict.fromkeys(_arrays(result))
        self._pairs = {part.root: array for array in found if array.imaginary for part in array.parts}
        """For the roots of complex results, one of those results."""
        self._views = collections.Counter(self._pairs.get(array.root, array).root for array in found)
        merged = [root for root in self._views if root.links]
        for first, second in itertools.permutations(merged, 2):
            # Two merged arrays that overlap in some unknown way may still be known windows of a third.
            if first.links.get(second, ()) is None:
                self._views.update(
                    root for root in first.links if root in second.links and isinstance(root, Root)
                )
        self._views.update([older for older in self._views for root in merged if older in root.ways])
        self.recipe = self._recipe(result)
        given = [(leaf, value) for leaf, value in enumerate(parameters.leaves) if isinstance(value, Array)]
        reshaped = [
            Call(None, (Input(leaf), self._recipe(integers(array.shape))))
            for (leaf, value), array in zip(given, context.callers_arrays, strict=True)
            if array is not value
        ]
        if reshaped:
            self.recipe = Call(recipes.set_shapes, (self.recipe, *reshaped))

    def _output(self, operand: Operand, leaf: Leaf) -> Output:
        self.operands.append(operand)
        self.leaves.append(leaf)
        return Output(len(self.leaves) - 1)

    def _detail(self, operand: Operand) -> Recipe:
        """A flag or an integer that only says how to make a result. Many results may need the same one."""
        if operand not in self._details:
            self._details[operand] = self._recipe(number(operand, weak=True))
        return self._details[operand]

    def _recipe(self, value: Value) -> Recipe:
        if isinstance(value, Number):
            return self._output(value.operand, NumberLeaf(python_type(value)))
        if isinstance(value, Either):
            recipe = self._recipe(value.options[-1])
            for flag, option in zip(value.flags[:-1], value.options, strict=False):
                recipe = Call(
                    recipes.either, (self._recipe(number(flag, weak=True)), self._recipe(option), recipe)
                )
            return recipe
        if isinstance(value, Complex):
            parts = tuple(self._recipe(number(part)) for part in parts_of(value))
            return Call(functools.partial(assemble, python_type(value), PARTS), parts)
        if isinstance(value, Array):
            if value not in self._recipes:
                self._recipes[value] = self._array(value)
            return self._recipes[value]
        if is_static(value):
            return Fixed(value)
        if isinstance(value, Range | slice):
            return Call(python_type(value), tuple(map(self._recipe, (value.start, value.stop, value.step))))
        if isinstance(value, Text):
            return Call(str.format, (Fixed(value.template), *map(self._recipe, value.numbers)))
        if isinstance(value, Container) and isinstance(value.items, Rows):
            rows, decode = listed.for_the_caller(self._context, value.items)
            outputs = (self._new(arrays.wrap(store)) for store in rows.stores)
            return Call(decode, (self._recipe(number(rows.length, weak=True)), *outputs))
        is_opaque = python_type(value) is np.flatiter or is_generator(python_type(value))
        if isinstance(value, tuple | Container) and not is_opaque:
            keys, children = _entries(value)
            kind = python_type(value)
            return Call(
                None if kind is tuple else records.maker(kind, keys),
                tuple(map(self._recipe, children)),
            )
        raise CompileError(
            f"a compiled function cannot return a {python_type(value).__name__}",
            "return numbers and arrays, or tuples, lists, dicts and dataclasses of them",
        )

    def _array(self, array: Array, ruled_out: frozenset[Memory] = frozenset()) -> Recipe:
        """`ruled_out` are older roots that it is known not to be, where this recipe is used."""
        root, leaves = array.root, self._parameters.leaves
        numbers = (leaf for leaf, value in enumerate(leaves) if isinstance(value, Array))
        for leaf, value in zip(numbers, self._context.callers_arrays, strict=True):
            if value is array:
                return Input(leaf)
        owner = self._owner(array)
        is_shared = root.leaf is not None or self._views[owner.root] > 1
        if is_shared and owner.imaginary and not array.imaginary:
            return self._part(array, owner)
        swap = self._context.swaps.get(root)
        recipe: Recipe
        if swap and root in swap.newer and all(older.leaf is not None for older in swap.older):
            # It is sure to be one of the caller's arrays.
            recipe = Fixed(None)
        elif is_shared and array.whole and (root.leaf is None or owner.whole):
            recipe = self._whole(owner)
        else:
            recipe = (self._view(array, owner) if is_shared else None) or self._new(array)
        if root.content in self._context.untyped and array.whole:
            recipe = Call(recipes.untyped_if_empty, (recipe,))
        return self._unless_older(array, recipe, ruled_out)

    def _unless_older(self, array: Array, recipe: Recipe, ruled_out: frozenset[Memory]) -> Recipe:
        """A merged array is a view of the oldest root that it turns out to be, and otherwise its own recipe.

        It has links to the links of its links too. Asking those again would double the work with each merge.
        """
        ways = array.root.ways
        seen = [other for other in ways if other not in ruled_out and self._is_seen(other)]
        # A complex array is found among the older complex ones, by its real part.
        seen = [other for other in seen if not array.imaginary or getattr(other, "pair", None) is not None]
        seen.sort(key=lambda other: other.born)
        while seen:
            other = seen.pop()
            for alias in ways[other]:
                older = self._array(self._older(array, other, alias.window), ruled_out.union(seen))
                recipe = Call(recipes.either, (self._detail(alias.condition), older, recipe))
        return recipe

    def _is_seen(self, memory: Memory) -> bool:
        return isinstance(memory, Root) and (memory.leaf is not None or memory in self._views)

    def _older(self, array: Array, root: Any, window: Window | None) -> Array:
        """What a merged array is, when its root is a window of this older one."""
        view = Array(root, *window) if window else Array.of(root)
        if array.imaginary:
            self._pairs.update(dict.fromkeys(root.pair, Array.of(*root.pair)))
        owner = self._owner(view)
        if array.imaginary and owner.imaginary:
            view = Array(root, view.shape, view.place[: len(owner.place)], True, owner.imaginary)
        if not array.whole:
            view = view.view(array.shape, array.place)
        if arrays.is_same_view(view, owner):
            return owner
        return dataclasses.replace(view, writable=array.writable)

    def _owner(self, array: Array) -> Array:
        """The array that the caller has, or will get, for the memory of this one."""
        if array.root.leaf is not None:
            given: Array = self._parameters.leaves[array.root.leaf]
            return given
        known = self._pairs.get(array.root, array)
        return Array.of(known.root, known.imaginary)

    def _part(self, array: Array, owner: Array) -> Recipe:
        """The real or imaginary part of a view of a complex array."""
        place = array.place[: len(owner.place)]
        (which,) = array.at([ZERO] * len(array.shape))[len(place) :] or (
            Index(int(array.root is not owner.root)),
        )
        whole = self._recipe(Array(owner.root, array.shape, place, array.writable, owner.imaginary))
        real, imaginary = (Call(operator.attrgetter(name), (whole,)) for name in PARTS)
        return Call(recipes.either, (self._recipe(number(which, weak=True)), imaginary, real))

    def _new(self, array: Array) -> Output:
        context, builder = self._context, self._context.builder
        contents = [arrays.materialise(context, part) for part in array.parts]

        def interleaved(*at: Index) -> Operand:
            real, imaginary = (builder.read(content, at[:-1]) for content in contents)
            return builder.select(builder.apply("equal", at[-1], ZERO), real, imaginary)

        content = builder.map((*array.shape, Index(2)), interleaved) if array.imaginary else contents[0]
        return self._output(content, ArrayLeaf(array.element.dtype, len(array.shape)))

    def _whole(self, owner: Array) -> Recipe:
        if owner.root.leaf is not None:
            return Input(owner.root.leaf)
        if owner.root not in self._recipes:
            self._recipes[owner.root] = self._new(owner)
        return self._recipes[owner.root]

    def _view(self, array: Array, owner: Array) -> Recipe | None:
        """The array as a NumPy view of its owner."""
        axes = AXES[: len(array.shape)]
        address = ravel(array.place, array.extents)
        strides = [address.slope(axis) for axis in axes]
        if any(stride is None or not stride.variables.isdisjoint(axes) for stride in strides):
            return None
        offset = address.substitute(dict.fromkeys(axes, ZERO))
        offset -= ravel(owner.at([ZERO] * len(owner.shape)), owner.extents)
        layout = (Call(None, tuple(map(self._detail, filter(None, part)))) for part in (array.shape, strides))
        writable = Fixed(bool(array.writable and array.root.writable))
        return Call(recipes.strided_view, (self._whole(owner), self._detail(offset), *layout, writable))


def _entries(value: Value) -> tuple[tuple[Any, ...], Sequence[Value]]:
    content = value.items if isinstance(value, Container) else value
    return (tuple(content), list(content.values())) if isinstance(content, dict) else ((), content)


def _arrays(value: Value) -> list[Array]:
    if isinstance(value, Either):
        return _arrays(value.options)
    if isinstance(usable(value), tuple) or (
        isinstance(value, Container) and not isinstance(value.items, Rows)
    ):
        return [array for child in _entries(value)[1] for array in _arrays(child)]
    return [value] if isinstance(value, Array) else []
