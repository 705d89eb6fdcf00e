"""What the values that a cell has on different paths have in common: their *form*.

Whatever they do not share is passed through the branch or around the loop as operands; see `merging.py`.

    0.0 and a float32       a number; the operand is the number, as float32
    a[1] and a[:, 2]        a view of a's root; the operands are the offsets, steps and length that differ
    a and 2 * b             a new root; the operand is its contents
    [1] and [1, 2]          a list of run-time length; the operands are that, and arrays that hold the items
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.frontend import arrays, keyed, records
from volte.frontend.context import Context
from volte.frontend.values import (
    AXES,
    UNBOUND,
    Array,
    Cell,
    Container,
    Either,
    MaybeUnbound,
    Poison,
    Range,
    Root,
    Rows,
    Shared,
    Text,
    Value,
    is_huge,
    is_number,
    is_static,
    is_weak,
    parts_of,
    python_type,
    supported_type,
    type_of,
)
from volte.ir.index import ZERO, Index
from volte.ir.types import Operand
from volte.ir.values import Scalar
from volte.signature import Fixed, entries

MOST_OPTIONS = 8
BEFORE_EVERYTHING = -(2**62)


@dataclass(frozen=True)
class NumberForm:
    type: Scalar
    weak: bool
    parts: tuple[Operand, ...] | None
    """In this and the other forms, None marks what differs."""


@dataclass(frozen=True)
class ViewForm:
    root: Root
    imaginary: Root | None
    steps: tuple[Index | None, ...]
    """For each axis of the root, the offset and then the step for each axis of the view."""


@dataclass(frozen=True)
class ArrayForm:
    element: Scalar
    shape: tuple[Index | None, ...]
    view: ViewForm | None
    ordered: bool
    dense: bool
    writable: bool | None
    seal: frozenset[Any]
    sites: frozenset[Any] = dataclasses.field(compare=False)


@dataclass(frozen=True)
class TreeForm:
    """A tuple, the content of a container, or the handle of a `Shared` one."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple[Form, ...]


@dataclass(frozen=True)
class RowsForm:
    length: Index | None
    item: Form


@dataclass(frozen=True)
class ContainerForm:
    kind: type
    same: Container | None
    content: Form
    seal: frozenset[Any]
    sites: frozenset[Any] = dataclasses.field(compare=False)


@dataclass(frozen=True)
class PartialForm:
    """Unbound on some paths, or on all if there is no form."""

    form: Form | None


@dataclass(frozen=True)
class UnionForm:
    """Of an `Either`. No two options are of the same sort."""

    options: tuple[Form, ...]


Form = Fixed | UnionForm | NumberForm | ArrayForm | TreeForm | RowsForm | ContainerForm | PartialForm | Poison


def form_of(value: Value) -> Form:
    """The form that only this value has."""
    if isinstance(value, Poison):
        return value
    if value is UNBOUND or isinstance(value, MaybeUnbound):
        return PartialForm(None if value is UNBOUND else form_of(value.value))
    if is_number(value) and not is_huge(value):
        return NumberForm(type_of(value), is_weak(value), parts_of(value))
    if isinstance(value, Array):
        steps = steps_of(value)
        view = None if steps is None else ViewForm(value.root, value.imaginary, tuple(steps))
        layout = arrays.is_ordered(value), arrays.is_contiguous(value)
        return ArrayForm(
            value.element,
            value.shape,
            view,
            *layout,
            value.writable,
            value.root.seal.content,
            value.root.sites,
        )
    if isinstance(value, Shared):
        return TreeForm(Shared, (value.kind, value.group), (form_of(value.handle),))
    if isinstance(value, Container):
        return ContainerForm(value.kind, value, content_form(value), value.seal.content, value.sites)
    if isinstance(value, Rows):
        return RowsForm(value.length, value.form)
    if isinstance(value, Either):
        return UnionForm(tuple(map(form_of, value.options)))
    if isinstance(value, slice | Range | range):
        return _tree(slice if isinstance(value, slice) else Range, (), list(map(form_of, children_of(value))))
    if isinstance(value, Text):
        return _tree(Text, (value.template,), list(map(form_of, value.numbers)))
    if isinstance(value, tuple | dict) and (found := entries(value)):
        return _tree(type(value), found[0], list(map(form_of, found[1])))
    return Fixed(value)


def children_of(value: Value) -> Sequence[Value]:
    """Of a value that has a `TreeForm`."""
    if isinstance(value, Shared):
        return (value.handle,)
    if isinstance(value, slice | Range | range):
        return value.start, value.stop, value.step
    return (
        value.numbers
        if isinstance(value, Text)
        else list(value.values() if isinstance(value, dict) else value)
    )


def sort_of(form: Form) -> object:
    """Equal for forms that can be one option of a union."""
    match form:
        case NumberForm():
            return NumberForm, form.type, form.weak
        case ArrayForm():
            return ArrayForm, form.element, len(form.shape)
        case TreeForm():
            return form.kind, form.keys
        case ContainerForm(content=TreeForm(keys=keys)) if form.kind is not list:
            return form.kind, keys
        case ContainerForm():
            return form.kind
    return form


def content_form(cell: Cell) -> Form:
    form = form_of(cell.content)
    if isinstance(cell, Container) and cell.kind is list and isinstance(form, TreeForm):
        return dataclasses.replace(form, kind=list)
    return form


def steps_of(array: Array) -> list[Index] | None:
    axes = AXES[: len(array.shape)]
    steps = []
    for index, offset in zip(array.place, array.at([ZERO] * len(axes)), strict=True):
        slopes = [index.slope(axis) for axis in axes]
        if any(slope is None or not slope.variables.isdisjoint(axes) for slope in slopes):
            return None
        steps += [offset, *filter(None, slopes)]
    return steps


def is_older(operand: Operand | None, start: int) -> bool:
    return operand is not None and all(var.order[0] < start for var in operand.variables)


def outside(form: Form, start: int) -> Form:
    """The form as it is seen from beyond a path that began at `start`. What was made since is out of reach there."""

    def older(indices: Sequence[Index | None]) -> tuple[Index | None, ...]:
        return tuple(index if is_older(index, start) else None for index in indices)

    match form:
        case PartialForm(form=inner) if inner:
            inner = outside(inner, start)
            return inner if isinstance(inner, Poison) else PartialForm(inner)
        case NumberForm(parts=parts) if parts and not all(is_older(part, start) for part in parts):
            return dataclasses.replace(form, parts=None)
        case ArrayForm(view=view):
            seal = form.seal | view.root.seal.content if view else form.seal
            view = (
                dataclasses.replace(view, steps=older(view.steps))
                if view and view.root.born < start
                else None
            )
            return dataclasses.replace(form, shape=older(form.shape), view=view, seal=seal)
        case TreeForm():
            return _tree(form.kind, form.keys, [outside(child, start) for child in form.children])
        case UnionForm():
            return _union([outside(option, start) for option in form.options])
        case RowsForm():
            return _rows(older([form.length])[0], outside(form.item, start))
        case ContainerForm(same=same):
            # A list may have held on to this form while the container changed.
            content = outside(content_form(same) if same else form.content, start)
            kept = same if same and same.born < start else None
            return _container(form.kind, kept, content, same.seal.content if same else form.seal, form.sites)
        case Fixed(value) if not is_static(value) and getattr(value, "born", start) >= start:
            return Poison(
                f"this {python_type(value).__name__} was made in a branch or a loop, and cannot leave it",
                "make it outside",
            )
    return form


def _tree(kind: type, keys: tuple[Any, ...], children: Sequence[Form]) -> Form:
    return next(
        (child for child in children if isinstance(child, Poison)), TreeForm(kind, keys, tuple(children))
    )


def _union(options: Sequence[Form]) -> Form:
    return next((option for option in options if isinstance(option, Poison)), UnionForm(tuple(options)))


def _rows(length: Index | None, item: Form) -> Form:
    return item if isinstance(item, Poison) else RowsForm(length, item)


def _container(
    kind: type, same: Container | None, content: Form, seal: frozenset[Any], sites: frozenset[Any]
) -> Form:
    return (
        content
        if isinstance(content, Poison) and not same
        else ContainerForm(kind, same, content, seal, sites)
    )


def _common(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _is_list(form: Form) -> bool:
    return isinstance(form, RowsForm) or (isinstance(form, TreeForm) and form.kind is list)


def join(first: Form, second: Form, context: Context) -> Form:
    if first == second:
        return first
    match first, second:
        case (Poison() as poison, _) | (_, Poison() as poison):
            return poison
        case (PartialForm(), _) | (_, PartialForm()):
            sides = (side.form if isinstance(side, PartialForm) else side for side in (first, second))
            form = _allocatable(join_all(list(filter(None, sides)), context), context)
            return form if isinstance(form, Poison) else PartialForm(form)
        case (UnionForm(), _) | (_, UnionForm()):
            return _unite(first, second, context)
        case NumberForm(), NumberForm():
            samples = [
                side.type.dtype.type(0).item() if side.weak else side.type.dtype for side in (first, second)
            ]
            return NumberForm(supported_type(np.result_type(*samples)), first.weak and second.weak, None)
        case ArrayForm(), ArrayForm() if first.element is second.element and len(first.shape) == len(
            second.shape
        ):
            return _join_arrays(first, second, context)
        case TreeForm(), TreeForm() if (first.kind, first.keys) == (second.kind, second.keys):
            children = zip(first.children, second.children, strict=True)
            return _tree(first.kind, first.keys, [join(a, b, context) for a, b in children])
        case (RowsForm() | TreeForm(), RowsForm() | TreeForm()) if _is_list(first) and _is_list(second):
            lengths = [
                side.length if isinstance(side, RowsForm) else Index(len(side.keys))
                for side in (first, second)
            ]
            items = [
                item
                for side in (first, second)
                for item in ([side.item] if isinstance(side, RowsForm) else side.children)
            ]
            return _rows(lengths[0] if lengths[0] == lengths[1] else None, join_all(items, context))
        case ContainerForm(), ContainerForm() if first.kind is second.kind:
            if first.same is not None and first.same is second.same:
                return first
            content = join(first.content, second.content, context)
            return _container(first.kind, None, content, first.seal | second.seal, first.sites | second.sites)
    if _are_strings(first, second, context):
        made = (
            form_of(records.as_string(context, side.value)) if isinstance(side, Fixed) else side
            for side in (first, second)
        )
        return join_all([outside(side, BEFORE_EVERYTHING) for side in made], context)
    if (sites := _sites_to_join(first, second)) is not None:
        context.program.sharing.want(sites)
    if context.unites and not any(
        isinstance(side, TreeForm) and side.kind is dict for side in (first, second)
    ):
        return _unite(first, second, context)
    line = f" at line {context.builder.location.line}" if context.builder.location else ""
    return Poison(
        f"this value is {_description(first)} on one path{line} and {_description(second)} on another",
        "give it one kind of value on all paths, and a list of run-time length one kind of item",
    )


def _are_strings(first: Form, second: Form, context: Context) -> bool:
    """Constants join as run-time strings only in programs that have such. Elsewhere they are names of options."""
    return context.program.has_strings and all(
        type(side.value) is str if isinstance(side, Fixed) else getattr(side, "kind", None) is keyed.String
        for side in (first, second)
    )


def _sites_to_join(*forms: Form) -> list[Any] | None:
    """If these are containers of one kind, and one is in a heap: the sites that made them."""
    kinds, sites = set(), []
    for form in forms:
        if isinstance(form, TreeForm) and form.kind is Shared:
            kinds.add(form.keys[0])
            sites.append(form.keys[1])
        elif isinstance(form, ContainerForm):
            kinds.add(form.kind)
            sites += form.sites
        else:
            return None
    return sites if len(kinds) == 1 else None


def join_all(forms: Sequence[Form], context: Context) -> Form:
    return functools.reduce(lambda first, second: join(first, second, context), forms)


def _unite(first: Form, second: Form, context: Context) -> Form:
    sorts: dict[object, list[Form]] = {}
    for pair in itertools.product(*(getattr(side, "options", (side,)) for side in (first, second))):
        if any(isinstance(side, TreeForm) for side in pair):
            context.program.sharing.want(_sites_to_join(*pair) or ())
    for side in (first, second):
        for option in side.options if isinstance(side, UnionForm) else (side,):
            sorts.setdefault(sort_of(option), []).append(option)
    if len(sorts) > MOST_OPTIONS:
        return Poison(
            f"this value may be of more than {MOST_OPTIONS} kinds", "give it one kind of value on all paths"
        )
    options = [join_all(forms, context) for forms in sorts.values()]
    return _union([_allocatable(option, context) for option in options] if len(options) > 1 else options)


def _join_arrays(first: ArrayForm, second: ArrayForm, context: Context) -> ArrayForm:
    view, other = first.view, second.view
    shape = tuple(
        a if a and b and context.require_equal(a, b) else None
        for a, b in zip(first.shape, second.shape, strict=True)
    )
    if view and other and (view.root, view.imaginary) == (other.root, other.imaginary):
        view = dataclasses.replace(view, steps=_common(view.steps, other.steps))
    else:
        view = None
    writable = first.writable if first.writable == second.writable else None
    layout = first.ordered and second.ordered, first.dense and second.dense
    return ArrayForm(
        first.element, shape, view, *layout, writable, first.seal | second.seal, first.sites | second.sites
    )


def _allocatable(form: Form, context: Context) -> Form:
    """A path that has no array passes an empty one, so sizes are kept only if they make sense everywhere."""
    if isinstance(form, ArrayForm):
        # A view of elements that do not exist must be an empty one.
        is_safe = form.view is None or form.shape == form.view.root.shape
        shape = tuple(
            size if is_safe and size and context.entry.facts.nonnegative(size) else None
            for size in form.shape
        )
        return dataclasses.replace(form, shape=shape)
    if isinstance(form, TreeForm):
        return dataclasses.replace(
            form, children=tuple(_allocatable(child, context) for child in form.children)
        )
    if isinstance(form, ContainerForm):
        return dataclasses.replace(form, content=_allocatable(form.content, context))
    return form


def holds(form: Form | None, kind: type) -> bool:
    """Whether it is a form of this kind, or passes one on."""
    match form:
        case PartialForm():
            return holds(form.form, kind)
        case TreeForm():
            return any(holds(child, kind) for child in form.children)
        case ContainerForm(same=None):
            return holds(form.content, kind)
    return isinstance(form, kind)


def _description(form: Form) -> str:
    match form:
        case NumberForm():
            return "a number"
        case ArrayForm():
            return f"a {len(form.shape)}-dimensional array of {form.element.dtype}"
        case TreeForm() if form.kind is Shared:
            return f"a {form.keys[0].__name__}"
        case TreeForm():
            return f"a collection of {len(form.children)}"
        case RowsForm():
            return "a list"
        case ContainerForm():
            return f"a {form.kind.__name__}"
    return repr(getattr(form, "value", form))[:40]
