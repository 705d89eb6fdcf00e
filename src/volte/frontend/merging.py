"""Where paths meet: one value for a cell that has different values on each.

A *form* says what the values have in common. Whatever they do not share is extracted from each path as a
list of operands, passed through the branch or around the loop, and rebuilt into a value.

    0.0 and a float32       a number; the operand is the number, as float32
    a[1] and a[:, 2]        a view of a's root; the operands are the offsets, steps and length that differ
    a and b                 a new root; the operands are its contents, and whether it is `a` and whether `b`
    a[1] and 2 * b          a new root with a copy; writing it or `a` makes the other unusable

The conditions of the third case keep aliasing exact: a write to either root also goes to the other when the
condition holds. Usually nothing reads the other again, and all of that is dead code.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.frontend import arrays, numbers
from volte.frontend.context import Context
from volte.frontend.values import (
    AXES,
    UNBOUND,
    Array,
    Container,
    MaybeUnbound,
    Poison,
    Root,
    Value,
    from_parts,
    identity,
    is_huge,
    is_number,
    is_static,
    is_weak,
    part_types,
    parts_of,
    python_type,
    supported_type,
    type_of,
)
from volte.ir.index import ZERO, Index
from volte.ir.types import ArrayType, Operand, as_index, as_var, fresh, shape_of
from volte.ir.values import BOOL, FALSE, INT64, TRUE, Scalar, Var
from volte.signature import Fixed, assemble, entries


@dataclass(frozen=True)
class NumberForm:
    type: Scalar
    weak: bool
    parts: tuple[Operand, ...] | None
    """In this and the other forms, None marks what differs."""


@dataclass(frozen=True)
class ArrayForm:
    element: Scalar
    shape: tuple[Index | None, ...]
    root: Root | None
    imaginary: Root | None
    steps: tuple[Index | None, ...]
    """With a root: for each of its axes, the offset and then the step for each axis of the view."""
    whole: bool
    ordered: bool
    dense: bool
    writable: bool | None


@dataclass(frozen=True)
class TreeForm:
    kind: type
    keys: tuple[Any, ...]
    children: tuple[Form, ...]


@dataclass(frozen=True)
class ContainerForm:
    kind: type
    same: Container | None
    content: Form
    older: frozenset[Container]
    """Those that others may still hold. If one of them is merged, neither it nor the result may change."""


@dataclass(frozen=True)
class PartialForm:
    """Unbound on some paths, or on all if there is no form."""

    form: Form | None


Form = Fixed | NumberForm | ArrayForm | TreeForm | ContainerForm | PartialForm | Poison

Link = tuple[int, Root | int]
"""A new root, by its position among those of one merge, and an older root or an earlier position."""

SHARED = "it is one of several, depending on the path taken, and others may still refer to it"


def form_of(value: Value, start: int) -> Form:
    """`start` is when the paths parted. What was made since cannot be referred to afterwards."""

    def older(operand: Any) -> Any:
        return operand if all(var.order[0] < start for var in operand.variables) else None

    if isinstance(value, Poison):
        return value
    if value is UNBOUND or isinstance(value, MaybeUnbound):
        return PartialForm(None if value is UNBOUND else form_of(value.value, start))
    if is_number(value) and not is_huge(value):
        parts = parts_of(value)
        return NumberForm(type_of(value), is_weak(value), parts if all(map(older, parts)) else None)
    if isinstance(value, Array):
        steps = _steps(value) if value.root.born < start else None
        root, shape = None if steps is None else value.root, tuple(map(older, value.shape))
        return ArrayForm(
            value.element,
            shape,
            root,
            root and value.imaginary,
            tuple(map(older, steps or ())),
            value.whole and value.imaginary is not value.root,
            arrays.is_ordered(value),
            arrays.is_contiguous(value),
            value.writable,
        )
    if isinstance(value, Container):
        same = value if value.born < start else None
        return ContainerForm(
            value.kind, same, form_of(value.content, start), frozenset([same] if same else ())
        )
    if isinstance(value, tuple | dict) and (found := entries(value)):
        return _tree(type(value), found[0], [form_of(child, start) for child in found[1]])
    if is_static(value) or getattr(value, "born", start) < start:
        return Fixed(value)
    return Poison(
        f"this {python_type(value).__name__} was made in a branch or a loop, and cannot leave it",
        "make it outside",
    )


def _steps(array: Array) -> list[Index] | None:
    axes = AXES[: len(array.shape)]
    steps = []
    for index, offset in zip(array.place, array.at([ZERO] * len(axes)), strict=True):
        slopes = [index.slope(axis) for axis in axes]
        if any(slope is None or not slope.variables.isdisjoint(axes) for slope in slopes):
            return None
        steps += [offset, *filter(None, slopes)]
    return steps


def _tree(kind: type, keys: tuple[Any, ...], children: Sequence[Form]) -> Form:
    return next(
        (child for child in children if isinstance(child, Poison)), TreeForm(kind, keys, tuple(children))
    )


def _common(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def join(first: Form, second: Form, context: Context) -> Form:
    if first == second:
        return first
    match first, second:
        case (Poison() as poison, _) | (_, Poison() as poison):
            return poison
        case (PartialForm(), _) | (_, PartialForm()):
            known = [
                form
                for side in (first, second)
                if (form := side.form if isinstance(side, PartialForm) else side)
            ]
            form = join(known[0], known[-1], context) if len(known) > 1 else _allocatable(known[0], context)
            return form if isinstance(form, Poison) else PartialForm(form)
        case NumberForm(), NumberForm():
            samples = [
                side.type.dtype.type(0).item() if side.weak else side.type.dtype for side in (first, second)
            ]
            return NumberForm(supported_type(np.result_type(*samples)), first.weak and second.weak, None)
        case ArrayForm(), ArrayForm() if (first.element, len(first.shape)) == (
            second.element,
            len(second.shape),
        ):
            facts = context.builder.facts
            shape = [
                a if a and b and facts.equal(a, b) else None
                for a, b in zip(first.shape, second.shape, strict=True)
            ]
            root = first.root if (first.root, first.imaginary) == (second.root, second.imaginary) else None
            steps = _common(first.steps, second.steps) if root else ()
            writable = first.writable if first.writable == second.writable else None
            whole, ordered = first.whole and second.whole, first.ordered and second.ordered
            imaginary, dense = root and first.imaginary, first.dense and second.dense
            return ArrayForm(
                first.element, tuple(shape), root, imaginary, steps, whole, ordered, dense, writable
            )
        case TreeForm(), TreeForm() if (first.kind, first.keys) == (second.kind, second.keys):
            children = zip(first.children, second.children, strict=True)
            return _tree(first.kind, first.keys, [join(a, b, context) for a, b in children])
        case ContainerForm(), ContainerForm() if first.kind is second.kind:
            if first.same is not None and first.same is second.same:
                return first
            content = join(first.content, second.content, context)
            return (
                content
                if isinstance(content, Poison)
                else ContainerForm(first.kind, None, content, first.older | second.older)
            )
    line = f" at line {context.builder.location.line}" if context.builder.location else ""
    return Poison(
        f"this value is {_description(first)} on one path{line} and {_description(second)} on another",
        "give it one kind of value on all paths; for results that pile up in a loop, fill an array",
    )


def _allocatable(form: Form, context: Context) -> Form:
    """A path that has no array passes an empty one, so sizes are kept only if they make sense there too."""
    if isinstance(form, ArrayForm):
        shape = tuple(
            size if size and context.builder.facts.nonnegative(size) else None for size in form.shape
        )
        return dataclasses.replace(form, shape=shape)
    if isinstance(form, TreeForm):
        return dataclasses.replace(
            form, children=tuple(_allocatable(child, context) for child in form.children)
        )
    if isinstance(form, ContainerForm):
        return dataclasses.replace(form, content=_allocatable(form.content, context))
    return form


def _description(form: Form) -> str:
    match form:
        case NumberForm():
            return "a number"
        case ArrayForm():
            return f"a {len(form.shape)}-dimensional array of {form.element.dtype}"
        case TreeForm():
            return f"a collection of {len(form.keys)}"
        case ContainerForm():
            return f"a {form.kind.__name__}"
    return repr(getattr(form, "value", form))[:40]


class Extraction:
    """The operands that one path passes on. It is filled in on that path."""

    def __init__(self, context: Context, start: int) -> None:
        self._context = context
        self._start = start
        self.operands: list[Operand] = []
        self._sources: list[tuple[dict[Root, Operand | None], Root | None, bool, int]] = []

    def add(self, form: Form | None, value: Value) -> None:
        context, absent = self._context, value is UNBOUND
        match form:
            case PartialForm(form=inner) if inner:
                self.operands.append(
                    value.bound if isinstance(value, MaybeUnbound) else FALSE if absent else TRUE
                )
                self.add(inner, value.value if isinstance(value, MaybeUnbound) else value)
            case NumberForm(parts=None):
                self.operands += parts_of(numbers.promote(context, 0 if absent else value, form.type))
            case ArrayForm(root=None):
                for position, type in enumerate(part_types(form.element)):
                    self._add_root(form, type, None if absent else value.parts[position], position)
            case ArrayForm():
                wanted = form.shape + form.steps
                actual = [ZERO] * len(wanted) if absent else [*value.shape, *(_steps(value) or ())]
                self.operands += [
                    index for index, common in zip(actual, wanted, strict=True) if common is None
                ]
            case TreeForm():
                children = (
                    [UNBOUND] * len(form.keys) if absent else value.values() if form.kind is dict else value
                )
                for child_form, child in zip(form.children, children, strict=True):
                    self.add(child_form, child)
            case ContainerForm(same=None):
                self.add(form.content, value if absent else value.content)

    def _add_root(self, form: ArrayForm, type: Scalar, array: Array | None, part: int) -> None:
        context = self._context
        if array is None:
            self.operands.append(context.builder.empty(type, [size or ZERO for size in form.shape]))
            self._sources.append(({}, None, form.whole, part))
        else:
            self.operands.append(arrays.materialise(context, array))
            self._sources.append(
                (context.aliases(array.root) | {array.root: TRUE}, array.root, form.whole, part)
            )

    def links(self) -> dict[Link, Operand | None]:
        """When each new root is the same memory as another, on this path."""
        links: dict[Link, Operand | None] = {}
        for position, (aliases, _, whole, part) in enumerate(self._sources):
            for root, condition in aliases.items():
                if root.born < self._start:
                    links[position, root] = condition if whole else None
            for earlier, (_, source, also_whole, _) in enumerate(self._sources[: position - part]):
                if source in aliases:
                    links[position, earlier] = aliases[source] if whole and also_whole else None
        return links

    def add_links(self, exact: dict[Link, bool]) -> None:
        own = self.links()
        self.operands += [own.get(link) or FALSE for link, is_exact in exact.items() if is_exact]


def join_links(known: dict[Link, bool], *sides: Extraction) -> dict[Link, bool]:
    """All the links that any side has, and whether each is exact on all."""
    links = dict(known)
    for side in sides:
        for link, condition in side.links().items():
            links[link] = links.get(link, True) and condition is not None
    return links


def parameters(form: Form | None) -> Iterator[Var]:
    """New variables for the operands of a form."""
    match form:
        case PartialForm(form=inner) if inner:
            yield Var(BOOL)
            yield from parameters(inner)
        case NumberForm(parts=None):
            yield from map(Var, part_types(form.type))
        case ArrayForm(root=None):
            for part in part_types(form.element):
                type = ArrayType(part, tuple(size or ZERO for size in form.shape))
                yield fresh(type, [axis for axis, size in enumerate(form.shape) if size is None])
        case ArrayForm():
            yield from (Var(INT64) for common in form.shape + form.steps if common is None)
        case TreeForm():
            for child in form.children:
                yield from parameters(child)
        case ContainerForm(same=None):
            yield from parameters(form.content)


def rebuild(
    context: Context, forms: Sequence[Form], links: dict[Link, bool], operands: Iterator[Operand]
) -> list[Value]:
    """The merged values. This takes from `operands` what an `Extraction` put in."""
    roots: list[Root] = []
    values = [_rebuild(context, form, operands, roots) for form in forms]
    for (position, other), exact in links.items():
        context.link(
            roots[position],
            roots[other] if isinstance(other, int) else other,
            next(operands) if exact else None,
        )
    return values


def _rebuild(context: Context, form: Form, operands: Iterator[Operand], roots: list[Root]) -> Value:
    match form:
        case PartialForm(form=inner):
            return (
                MaybeUnbound(next(operands), _rebuild(context, inner, operands, roots)) if inner else UNBOUND
            )
        case NumberForm():
            return from_parts(form.parts or [next(operands) for _ in part_types(form.type)], form.weak)
        case ArrayForm(root=None):
            contents = [as_var(next(operands)) for _ in part_types(form.element)]
            shape = tuple(
                common or size for common, size in zip(form.shape, shape_of(contents[0]), strict=True)
            )
            made = [Root(content, shape, form.ordered) for content in contents]
            for new in made:
                new.dense = form.dense
            roots += made
            return dataclasses.replace(Array.of(*made), writable=form.writable)
        case ArrayForm(root=Root() as root):
            return _view(context, form, root, operands)
        case TreeForm():
            return assemble(
                form.kind, form.keys, *(_rebuild(context, child, operands, roots) for child in form.children)
            )
        case ContainerForm():
            if form.same is not None:
                return form.same
            container = Container(form.kind, _rebuild(context, form.content, operands, roots))
            for shared in (*form.older, container) if form.older else ():
                shared.frozen = shared.frozen or SHARED
            return container
        case Fixed():
            return form.value
    return form


def _view(context: Context, form: ArrayForm, root: Root, operands: Iterator[Operand]) -> Array:
    shape, steps = (
        [common or as_index(next(operands)) for common in part] for part in (form.shape, form.steps)
    )
    for size, common in zip(shape, form.shape, strict=True):
        if common is None:
            context.builder.facts.assume_nonnegative(size)
    axes = (Index(1), *identity(len(shape)))
    rows = (steps[row : row + len(axes)] for row in range(0, len(steps), len(axes)))
    place = tuple(sum((step * axis for step, axis in zip(row, axes, strict=True)), ZERO) for row in rows)
    return Array(root, tuple(shape), place, form.writable, form.imaginary)
