"""How values cross into and out of a subroutine: as a *form*, which is known, and leaves, which are operands.

    (x[1:], 2.5, "wrap")        form    (a view of root 0 at offset #2 with length #3, float #4, "wrap")
                                leaves  #0 = len(x), #1 = the contents of x, #2 = 1, #3 = len(x) - 1, #4 = 2.5

An array crosses as its whole root and the numbers that make the view, so nothing is copied. A closure crosses as
the variables that it uses. Roots, containers and variables are *cells*, numbered as they are met, so that what
was shared on one side is shared on the other. Calls with equal forms can use one subroutine.

The numbering of leaves and cells goes on from the arguments into the results, which can so refer to them.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from volte.errors import CompileError
from volte.frontend import forms, merging
from volte.frontend.context import Context
from volte.frontend.frames import Closure, Frame
from volte.frontend.names import names_of
from volte.frontend.source import Definition
from volte.frontend.values import (
    AXES,
    Alias,
    Array,
    Cell,
    Container,
    Memory,
    Pool,
    Primitive,
    Root,
    Rows,
    Shared,
    Value,
    Window,
    from_parts,
    identity,
    is_huge,
    is_number,
    is_static,
    is_weak,
    parts_of,
)
from volte.ir.index import ONE, ZERO, Index
from volte.ir.types import ArrayType, Operand, as_var, element_of, shape_of, use
from volte.ir.values import INT64, INT64_RANGE, SIZE_RANGE, Interval, Scalar, Var
from volte.signature import Fixed, assemble

SHORT_AXIS = 4
STEP_RANGE = (-SIZE_RANGE[1], SIZE_RANGE[1])

Form = tuple[Any, ...]
"""A method of `Unpacker`, and what it takes."""
Nest = int | tuple["Nest", ...]
"""The numbers of leaves, nested as the values are."""


class Leaf(NamedTuple):
    element: Scalar
    interval: Interval = INT64_RANGE
    shape: tuple[Index, ...] | None = None
    """Of an array. Here and in forms, an index speaks of earlier leaves through `_placeholder`."""


class Packed(NamedTuple):
    form: Form
    leaves: tuple[Leaf, ...]
    nest: tuple[Nest, ...]
    links: tuple[tuple[int, int, Any], ...]
    """The pairs of cells that may be the same memory, and in which ways."""


@functools.cache
def _placeholder(number: int) -> Var:
    return Var(INT64)


class _Side:
    """What has crossed so far, as one of the two functions sees it."""

    def __init__(self, context: Context, earlier: _Side | None = None) -> None:
        self.context = context
        self.operands: list[Operand] = [*earlier.operands] if earlier else []
        self.cells: list[Cell] = [*earlier.cells] if earlier else []


class Packer(_Side):
    def __init__(
        self,
        context: Context,
        earlier: _Side | None = None,
        keeps: Callable[[Value], bool] = lambda _: False,
        guards: bool = False,
    ) -> None:
        """`keeps` says which constant numbers stay in the form, and `guards` whether the callee may guard on sizes."""
        super().__init__(context, earlier)
        self._keeps = keeps
        self._numbers = {cell: number for number, cell in enumerate(self.cells)}
        self._given = {
            var: Index.of(_placeholder(number))
            for number, operand in enumerate(self.operands)
            if operand.type is INT64
            for var in operand.variables
        }
        self._is_result = earlier is not None
        self._guards = guards
        self._root: Root | None = None
        self._sizes: dict[tuple[Index, Root | None], Index] = {}
        self._leaves: list[Leaf] = []
        self._nest: list[Nest] = []

    def pack(self, value: Value) -> Packed:
        first, self._leaves, self._nest = len(self.cells), [], []
        form = self._form(value)
        pairs = {
            (max(number, self._numbers[other]), min(number, self._numbers[other]))
            for number, cell in enumerate(self.cells[first:], first)
            if isinstance(cell, Memory)
            for other in self.context.aliases(cell)
            if other in self._numbers
        }
        links = tuple((*pair, self._aliases(*pair)) for pair in sorted(pairs))
        return Packed(form, tuple(self._leaves), tuple(self._nest), links)

    def _aliases(self, *pair: int) -> tuple[tuple[int, Window | None], ...] | None:
        """In which ways a new result is another root, or None if that is not to be followed exactly."""
        newer, older = (self.cells[number] for number in pair)
        if not (self._is_result and isinstance(newer, Root) and isinstance(older, Root)):
            return None
        aliases = self.context.aliases(newer)[older]
        # In a recursion, windows of windows would never settle.
        takes_windows = self._guards and older in newer.links
        if aliases is None or (not takes_windows and any(alias.window for alias in aliases)):
            return None
        return tuple(
            (self._operand(condition), window and Window(*(tuple(map(self._any, part)) for part in window)))
            for condition, window in aliases
        )

    def _any(self, index: Index) -> Index:
        variables = sorted(index.variables.difference(AXES), key=lambda var: var.order)
        return index.substitute({var: self._index(Index.of(var), var.interval) for var in variables})

    def _form(self, value: Value) -> Form:
        if is_number(value) and not is_huge(value) and not (is_static(value) and self._keeps(value)):
            return Unpacker.number, is_weak(value), *map(self._operand, parts_of(value))
        if isinstance(value, Operand):
            return Unpacker.operand, self._operand(value)
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Shared):
            return Unpacker.shared, value.kind, value.group, self._form(value.handle)
        if isinstance(value, Cell):
            return self._cell(value)
        if isinstance(value, Rows):
            return self._rows(value)
        if isinstance(value, Closure):
            outer, variables = value.frame, _variables(value)
            parts = self._form(variables), self._form(value.defaults)
            return Unpacker.closure, value.definition, outer.function, outer.name, outer.names, *parts
        if type(value) is dict:
            return Unpacker.tree, dict, Fixed(tuple(value)), *self._forms(value.values())
        if isinstance(value, tuple):
            return Unpacker.tree, type(value), Fixed(()), *self._forms(value)
        if isinstance(value, slice):
            return Unpacker.made, slice, *self._forms((value.start, value.stop, value.step))
        if is_static(value) or isinstance(value, Primitive):
            return Unpacker.fixed, Fixed(value)
        if dataclasses.is_dataclass(value) and not hasattr(value, "born"):
            fields = (getattr(value, field.name) for field in dataclasses.fields(value))
            return Unpacker.made, type(value), *self._forms(fields)
        raise CompileError(
            "an iterator cannot enter or leave a call that is not inlined",
            "make a list or an array of it",
        )

    def _forms(self, values: Any) -> list[Form]:
        outer, self._nest = self._nest, []
        found = list(map(self._form, values))
        self._nest = [*outer, tuple(self._nest)] if self._nest else outer
        return found

    def _leaf(self, operand: Operand, leaf: Leaf) -> int:
        self._nest.append(len(self.operands))
        self._leaves.append(leaf)
        self.operands.append(operand)
        return len(self.operands) - 1

    def _operand(self, operand: Operand) -> int:
        if not isinstance(operand.type, ArrayType):
            return self._leaf(operand, Leaf(element_of(operand)))
        return self._contents(operand, shape_of(operand))

    def _contents(self, array: Operand, shape: Sequence[Index]) -> int:
        return self._leaf(array, Leaf(element_of(array), shape=tuple(map(self._size, shape))))

    def _index(self, index: Index, interval: Interval) -> Index:
        if self._is_result and index.variables <= self._given.keys():
            return index.substitute(self._given)
        return Index.of(_placeholder(self._leaf(index, Leaf(INT64, interval))))

    def _size(self, size: Index) -> Index:
        size = self.context.builder.facts.simplify(size)
        if size.value is not None and size.value <= SHORT_AXIS:
            return size
        # Where a guard can say that two arrays have one size, the form need not, and so serves more calls.
        is_guarded = self._guards and not self._is_result and self.context.example(size) is not None
        key = (size, self._root if is_guarded else None)
        if key not in self._sizes:
            self._sizes[key] = self._index(size, SIZE_RANGE)
        return self._sizes[key]

    def _array(self, array: Array) -> Form:
        self._root = array.root
        roots = [self._form(root) for root in (array.root, array.imaginary)]
        shape, axes = tuple(map(self._size, array.shape)), identity(len(array.shape))
        steps, place = forms.steps_of(array), []
        for axis, index in enumerate(array.place):
            if steps is None:
                place.append(self._any(index))
            elif index in axes and array.shape[axes.index(index)] == array.extents[axis]:
                place.append(index)
            else:
                offset, *slopes = steps[axis * (len(axes) + 1) :][: len(axes) + 1]
                slopes = [
                    slope if slope in (ZERO, ONE) else self._index(slope, STEP_RANGE) for slope in slopes
                ]
                place.append(sum(map(Index.__mul__, slopes, axes), self._index(offset, STEP_RANGE)))
        return Unpacker.array, *roots, shape, tuple(place), array.writable

    def _cell(self, cell: Cell) -> Form:
        if cell in self._numbers:
            return Unpacker.known, self._numbers[cell]
        for new in (cell, cell.seal) if isinstance(cell, Memory) else (cell,):
            self._numbers[new] = len(self.cells)
            self.cells.append(new)
        if isinstance(cell, Root):
            content = self.context.contents(cell)
            flags = cell.ordered, cell.dense, cell.writable, content in self.context.untyped
            return (
                Unpacker.root,
                self._contents(content, shape_of(content) if isinstance(cell, Pool) else cell.shape),
                self._seal(cell),
                self._form(cell.pair),
                *flags,
            )
        if isinstance(cell, Container):
            return Unpacker.container, cell.kind, cell.site, self._seal(cell), self._form(cell.content)
        return Unpacker.variable, self._form(cell.content)

    def _seal(self, memory: Memory) -> frozenset[Any]:
        """A callee need not know what may not be changed, since the caller looks when it takes the changes over."""
        return memory.seal.content if self._is_result else frozenset()

    def _rows(self, rows: Rows) -> Form:
        general = merging.as_rows(self.context, rows, forms.outside(rows.form, -(2**62)))
        length = self._index(general.length, SIZE_RANGE)
        return Unpacker.rows, length, general.form, *map(self._operand, general.stores)


class Unpacker(_Side):
    def __init__(self, context: Context, earlier: _Side | None = None) -> None:
        super().__init__(context, earlier)
        self.arrays: list[Array] = []
        self._values = {_placeholder(number): operand for number, operand in enumerate(self.operands)}

    def declare(self, leaves: Sequence[Leaf]) -> Iterator[Var]:
        """New variables for the next leaves."""
        for element, interval, shape in leaves:
            var = Var(element, interval) if shape is None else Var(ArrayType(element, self._indices(shape)))
            yield var
            self.receive([use(var)])

    def receive(self, operands: Sequence[Operand]) -> None:
        for operand in operands:
            self._values[_placeholder(len(self.operands))] = operand
            self.operands.append(operand)

    def unpack(self, packed: Packed) -> Value:
        """Its leaves must have been declared or received."""
        return self._value(packed.form)

    def link(self, packed: Packed) -> None:
        """After `unpack`, and after the writes that the new cells already show."""
        context = self.context
        known = {
            cell: context.aliases(cell) for cell in self.cells if isinstance(cell, Memory) and packed.links
        }
        for first, second, ways in packed.links:
            newer, older = self.cells[first], self.cells[second]
            assert isinstance(newer, Memory) and isinstance(older, Memory)
            for alias in [None] if ways is None else itertools.starmap(self._alias, ways):
                context.link(newer, older, alias)
                for other, further in known[older].items():
                    for onward in further or [None]:
                        context.link(newer, other, self._both(alias, onward))

    def _alias(self, condition: int, window: Window | None) -> Alias:
        return Alias(self.operands[condition], window and Window(*map(self._indices, window)))

    def _both(self, first: Alias | None, second: Alias | None) -> Alias | None:
        if first is None or second is None or first.window or second.window:
            return None
        return Alias(self.context.builder.all((first.condition, second.condition)), None)

    def _value(self, form: Form) -> Value:
        return form[0](self, *form[1:])

    def _indices(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(index.substitute(self._values) for index in indices)

    def fixed(self, fixed: Fixed) -> Value:
        return fixed.value

    def operand(self, leaf: int) -> Operand:
        return self.operands[leaf]

    def number(self, weak: bool, *leaves: int) -> Value:
        return from_parts(list(map(self.operand, leaves)), weak)

    def tree(self, kind: type, keys: Fixed, *children: Form) -> Value:
        return assemble(kind, keys.value, *map(self._value, children))

    def made(self, kind: type, *parts: Form) -> Value:
        return kind(*map(self._value, parts))

    def array(self, root: Form, imaginary: Form, shape: Form, place: Form, writable: bool | None) -> Array:
        real = self._value(root)
        self.arrays.append(
            Array(real, self._indices(shape), self._indices(place), writable, self._value(imaginary))
        )
        return self.arrays[-1]

    def rows(self, length: Index, item: forms.Form, *stores: int) -> Rows:
        return Rows(self._indices([length])[0], item, tuple(as_var(self.operands[leaf]) for leaf in stores))

    def closure(self, definition: Definition, function: Any, name: str, names: Any, *parts: Form) -> Closure:
        outer = Frame(self.context, function, name, names, (), None)
        outer.cells, defaults = map(self._value, parts)
        return Closure(definition, outer, defaults)

    def shared(self, kind: type, group: Any, handle: Form) -> Shared:
        return Shared(self.context, kind, group, self._value(handle))

    def known(self, number: int) -> Cell:
        return self.cells[number]

    def variable(self, content: Form) -> Cell:
        self.cells.append(cell := Cell())
        cell.content = self._value(content)
        return cell

    def container(self, kind: type, site: Any, seal: frozenset[Any], content: Form) -> Container:
        container = Container(kind, ())
        self.cells += container, container.seal
        container.site = site
        container.content, container.seal.content = self._value(content), seal
        return container

    def root(self, leaf: int, seal: frozenset[Any], pair: Form, *flags: bool) -> Root:
        root = Root(as_var(self.operands[leaf]), shape_of(self.operands[leaf]))
        root.ordered, root.dense, root.writable, is_untyped = flags
        root.seal.content = seal
        self.context.untyped.update([root.content] * is_untyped)
        self.cells += root, root.seal
        root.pair = self._value(pair)
        return root


def _variables(closure: Closure) -> dict[str, Cell]:
    """Those of the enclosing functions that it may use."""
    return {name: cell for name in _outer_names(closure.definition) if (cell := closure.frame._cell(name))}


@functools.lru_cache(maxsize=4096)
def _outer_names(definition: Definition) -> list[str]:
    mentioned = dict.fromkeys(node.id for node in ast.walk(definition) if isinstance(node, ast.Name))
    return [name for name in mentioned if name not in names_of(definition).locals]
