"""Where paths meet: one value for a cell that has different values on each.

What the values' common form leaves open is extracted from each path as a list of operands, passed through the
branch or around the loop, and rebuilt into a value. The items of a list of run-time length are extracted and rebuilt
in the same way, into its stores and out of them.

An array that is `a` on one path and `b[0]` on the other gets a new root, with *links* to both: one more operand for
each says whether it is that one. The links keep aliasing exact, as `Context.replace_contents` describes. Where no
such condition can be given, and for containers, the link is inexact, and a write to either makes the other unusable.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from volte.frontend import arrays, numbers, records, stores
from volte.frontend.context import Context, Path
from volte.frontend.forms import (
    ArrayForm,
    ContainerForm,
    Form,
    NumberForm,
    PartialForm,
    RowsForm,
    TreeForm,
    UnionForm,
    ViewForm,
    children_of,
    form_of,
    is_older,
    outside,
    sort_of,
    steps_of,
)
from volte.frontend.values import (
    AXES,
    UNBOUND,
    Alias,
    Array,
    Container,
    Either,
    MaybeUnbound,
    Memory,
    Poison,
    Pool,
    Range,
    Root,
    Rows,
    Shared,
    Text,
    Value,
    Window,
    from_parts,
    identity,
    is_number,
    part_types,
    parts_of,
    usable,
)
from volte.ir.index import ZERO, Index
from volte.ir.types import (
    ArrayType,
    Operand,
    Shape,
    as_index,
    as_var,
    constant,
    counter,
    element_of,
    fresh,
    is_array,
    shape_of,
)
from volte.ir.values import BOOL, FALSE, INT64, TRUE, Var, now
from volte.signature import Fixed, assemble

IN_A_LIST = "it is an item of a list of run-time length, which holds a copy of it"


class Link(NamedTuple):
    position: int
    """Of a new root or container, among those of one merge."""
    other: Memory | int
    """An older one, or an earlier position."""
    window: Window | int | None = None
    """A number stands for a window whose offsets and steps, that many, are operands too."""
    is_exact: bool = True
    """Otherwise it stands for the ways that no condition describes, and has no operands."""

    def parameters(self) -> list[Var]:
        steps = self.window if isinstance(self.window, int) else 0
        return [Var(BOOL), *(Var(INT64) for _ in range(steps))] if self.is_exact else []


_Links = dict[Link, list[list[Operand]]]
"""For each link, its operands for each way in which it may hold."""


class Extraction:
    """The operands that one path passes on. It is filled in on that path."""

    def __init__(self, context: Context, start: int) -> None:
        self._context = context
        self.start = start
        """When the paths parted."""
        self.operands: list[Operand] = []
        self.sources: list[Array | Container | None] = []
        """What each new root or container is on this path."""
        self.beside_pools: list[ArrayForm] = []
        """The forms under which an array in a heap meets others."""
        self._aliases: list[dict[Memory, tuple[Alias, ...] | None]] = []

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
            case ArrayForm(view=None):
                if not absent and isinstance(value.root, Pool):
                    self.beside_pools.append(form)
                for position, type in enumerate(part_types(form.element)):
                    part = None if absent else value.parts[position]
                    self._add_source(part)
                    self.operands.append(
                        arrays.materialise(context, part)
                        if part
                        else context.builder.empty(type, [size or ZERO for size in form.shape])
                    )
            case ArrayForm(view=ViewForm(steps=steps)):
                wanted = form.shape + steps
                actual = [ZERO] * len(wanted) if absent else [*value.shape, *(steps_of(value) or ())]
                self.operands += [
                    index for index, common in zip(actual, wanted, strict=True) if common is None
                ]
            case TreeForm():
                children = [UNBOUND] * len(form.children) if absent else children_of(value)
                for child_form, child in zip(form.children, children, strict=True):
                    self.add(child_form, child)
            case UnionForm():
                choice = value if isinstance(value, Either) else Either((TRUE,), (value,))
                for wanted_form in form.options:
                    flag, option = _option(choice, wanted_form, form)
                    self.operands.append(flag)
                    self.add(wanted_form, option)
            case RowsForm():
                rows = as_rows(context, () if absent else value, form.item)
                self.operands += [*([] if form.length else [rows.length]), *rows.stores]
            case ContainerForm(same=None):
                value = records.as_string(context, value) if isinstance(value, str) else value
                self._add_source(None if absent else value)
                self.add(form.content, value if absent else value.content)

    def _add_source(self, source: Array | Container | None) -> None:
        self.sources.append(source)
        self._aliases.append(self._context.aliases(_memory(source)) if source else {})

    def links(self) -> _Links:
        links: _Links = {}
        for position, source in enumerate(self.sources):
            if source is None:
                continue
            related = (_memory(source), *self._aliases[position])
            others: list[tuple[Memory | int, Array | Container]] = [
                (memory, Array.of(memory) if isinstance(memory, Root) else memory)  # type: ignore[misc]
                for memory in related
                if memory.born < self.start
            ]
            others += [
                (k, other)
                for k, other in enumerate(self.sources[:position])
                if other and _memory(other) in related
            ]
            for key, other in others:
                for overlap in _overlaps(source, other, self._aliases[position]):
                    self._add_link(links, Link(position, key), overlap)
        return links

    def hidden_bases(self) -> list[Array]:
        """The arrays of this path that two of its sources are views of, where neither is a view of the other.

        Merged as well, they let results that overlap be views of one array.
        """
        bases: dict[Root, None] = {}
        for link in self.links():
            if not link.is_exact and isinstance(link.other, int):
                first, second = (self._exactly_within(position) for position in (link.position, link.other))
                common = min(first & second, key=lambda root: root.born, default=None)
                if common and common.born >= self.start and not isinstance(common.content, Poison):
                    bases[common.pair[0] if common.pair else common] = None
        return [Array.of(*(root.pair or (root,))) for root in bases]

    def _exactly_within(self, position: int) -> set[Root]:
        source = self.sources[position]
        if not isinstance(source, Array) or isinstance(source.root, Pool):
            return set()
        exact = (older for older, aliases in source.root.links.items() if aliases)
        return {source.root, *(older for older in exact if isinstance(older, Root))}

    def _add_link(self, links: _Links, link: Link, overlap: _Overlap | None) -> None:
        if overlap is None:
            links[link._replace(is_exact=False)] = []
            return
        condition, view, is_composed = overlap
        operands = [condition]
        # Windows of windows would be new in each attempt at a loop, so their steps always travel.
        if view and not is_composed and all(is_older(index, self.start) for index in view.shape + view.place):
            link = link._replace(window=Window(view.shape, view.place))
        elif view and (steps := steps_of(view)) is not None:
            link, operands = link._replace(window=len(steps)), [condition, *steps]
        elif view:
            links[link._replace(is_exact=False)] = []
            return
        links.setdefault(link, []).append(operands)

    def add_links(self, links: Sequence[Link]) -> None:
        builder, own = self._context.builder, self.links()
        for link in (link for link in links if link.is_exact):
            operands, *others = own.get(link) or [[constant(0, element_of(var)) for var in link.parameters()]]
            for condition, *steps in others:
                operands = [
                    builder.select(condition, *pair) for pair in zip([TRUE, *steps], operands, strict=True)
                ]
            self.operands += operands

    def hand_over(self, root: Root, links: Sequence[Link]) -> tuple[frozenset[Root], bool]:
        """For an older root that lags: whom it will lag behind beyond this path, and whether behind the new roots.

        It catches up with those that end here.
        """
        ahead, own = root.lag.content, [link for link in links if link.other is root]
        sources = [self.sources[link.position] for link in own] if all(link.is_exact for link in own) else []
        carried = {source.root for source in sources if isinstance(source, Array) and source.whole} & ahead
        self._context.catch_up(root, frozenset(new for new in ahead - carried if new.born >= self.start))
        return root.lag.content - carried, bool(carried)


def _option(choice: Either, wanted: Form, union: UnionForm) -> tuple[Operand, Value]:
    """The flag and the value that a choice has for one option of a union."""
    sorts = list(map(sort_of, union.options))
    for flag, value in zip(choice.flags, choice.options, strict=True):
        sort = sort_of(form_of(value))
        if sort not in sorts and is_number(value):
            # It was promoted before its paths met those of the other options.
            numbers = (option for option in union.options if isinstance(option, NumberForm))
            sort = sort_of(
                max(numbers, key=lambda option: ("buifc".index(option.type.kind), option.type.bits))
            )
        if value is not UNBOUND and sort == sort_of(wanted):
            return flag, value
    return FALSE, UNBOUND


def _memory(source: Array | Container) -> Memory:
    return source.root if isinstance(source, Array) else source


class _Overlap(NamedTuple):
    condition: Operand
    view: Array | None
    """Which window of the other array the source is then, unless it is all of it."""
    is_composed: bool = False


def _overlaps(
    source: Array | Container, other: Array | Container, aliases: dict[Memory, tuple[Alias, ...] | None]
) -> Iterator[_Overlap | None]:
    """Each way in which the two may share memory. None is one that cannot be described."""
    if not (isinstance(source, Array) and isinstance(other, Array)):
        yield None
        return
    older, newer = sorted((source.root, other.root), key=lambda root: root.born)
    known = (Alias(TRUE, None),) if older is newer else aliases[other.root]
    if known is None:
        yield None
    for condition, window in known or newer.ways.get(older, ()):
        mine, theirs = (
            _through(array, Array(older, *window) if window else Array.of(older))
            if array.root is not older
            else array
            for array in (source, other)
        )
        if arrays.is_same_view(mine, theirs):
            yield _Overlap(condition, None)
        elif theirs.whole:
            yield _Overlap(
                condition, mine, source.root is not older and window is not None and not source.whole
            )
        elif not any(map(_are_apart, mine.place, theirs.place)):
            yield None


def _through(array: Array, base: Array) -> Array:
    """The array, given that its root is this view of another."""
    return base if array.whole else base.view(array.shape, array.place)


def _are_apart(first: Index, second: Index) -> bool:
    return first.variables.isdisjoint(AXES) and (first - second).value not in (0, None)


def join_links(known: Sequence[Link], *sides: Extraction) -> list[Link]:
    """Those that are known, and then the others that any side has."""
    return list(dict.fromkeys((*known, *(link for side in sides for link in side.links()))))


def parameters(form: Form | None) -> Iterator[Var]:
    """New variables for the operands of a form."""
    match form:
        case PartialForm(form=inner) if inner:
            yield Var(BOOL)
            yield from parameters(inner)
        case NumberForm(parts=None):
            yield from map(Var, part_types(form.type))
        case ArrayForm(view=None):
            for part in part_types(form.element):
                type = ArrayType(part, tuple(size or ZERO for size in form.shape))
                yield fresh(type, [axis for axis, size in enumerate(form.shape) if size is None])
        case ArrayForm(view=ViewForm(steps=steps)):
            yield from (Var(INT64) for common in form.shape + steps if common is None)
        case TreeForm():
            for child in form.children:
                yield from parameters(child)
        case UnionForm():
            for option in form.options:
                yield from (Var(BOOL), *parameters(option))
        case RowsForm():
            yield from [] if form.length else [counter()]
            yield from stores.variables(list(parameters(form.item)))
        case ContainerForm(same=None):
            yield from parameters(form.content)


def rebuild(
    context: Context, forms: Sequence[Form], links: Sequence[Link], operands: Iterator[Operand]
) -> tuple[list[Value], list[Memory]]:
    """The merged values, and their new roots and containers. This takes from `operands` what an `Extraction` put in."""
    made: list[Memory] = []
    values = [_rebuild(context, form, operands, made) for form in forms]
    for position, other, window, is_exact in links:
        older = made[other] if isinstance(other, int) else other
        condition, new = next(operands) if is_exact else None, made[position]
        if isinstance(window, int) and isinstance(new, Root):
            window = Window(
                new.shape, _place([as_index(next(operands)) for _ in range(window)], len(new.shape))
            )
        assert not isinstance(window, int)
        context.link(new, older, Alias(condition, window) if condition else None)
    return values, made


def _rebuild(context: Context, form: Form, operands: Iterator[Operand], made: list[Memory]) -> Value:
    match form:
        case PartialForm(form=inner):
            return (
                MaybeUnbound(next(operands), _rebuild(context, inner, operands, made)) if inner else UNBOUND
            )
        case NumberForm():
            return from_parts(form.parts or [next(operands) for _ in part_types(form.type)], form.weak)
        case ArrayForm(view=None):
            contents = [as_var(next(operands)) for _ in part_types(form.element)]
            shape = tuple(
                common or size for common, size in zip(form.shape, shape_of(contents[0]), strict=True)
            )
            roots = [Root(content, shape, form.ordered) for content in contents]
            for root in roots:
                root.dense, root.seal.content, root.sites = form.dense, form.seal, form.sites
            made += roots
            return dataclasses.replace(Array.of(*roots), writable=form.writable)
        case ArrayForm(view=ViewForm() as view):
            return _view(context, form, view, operands)
        case TreeForm():
            children = tuple(_rebuild(context, child, operands, made) for child in form.children)
            if form.kind is Shared:
                return Shared(context, form.keys[0], form.keys[1], children[0])
            if form.kind is Text:
                return Text(form.keys[0], children)
            if form.kind in (slice, Range):
                return form.kind(*children)
            return assemble(tuple if form.kind is list else form.kind, form.keys, *children)
        case UnionForm():
            pairs = [(next(operands), _rebuild(context, option, operands, made)) for option in form.options]
            return Either(*zip(*pairs, strict=True))
        case RowsForm():
            length = form.length or stores.as_size(as_index(next(operands)))
            variables = stores.variables(list(parameters(form.item)))
            return Rows(length, form.item, tuple(as_var(next(operands)) for _ in variables))
        case ContainerForm(same=None):
            made.append(container := Container(form.kind, ()))
            container.sites = form.sites
            container.content, container.seal.content = (
                _rebuild(context, form.content, operands, made),
                form.seal,
            )
            return container
        case ContainerForm():
            return form.same
        case Fixed():
            return form.value
    return form


def _view(context: Context, form: ArrayForm, view: ViewForm, operands: Iterator[Operand]) -> Array:
    shape = [common or stores.as_size(as_index(next(operands))) for common in form.shape]
    steps = [common or as_index(next(operands)) for common in view.steps]
    return Array(view.root, tuple(shape), _place(steps, len(shape)), form.writable, view.imaginary)


def _place(steps: Sequence[Index], rank: int) -> Shape:
    axes = (Index(1), *identity(rank))
    rows = (steps[row : row + len(axes)] for row in range(0, len(steps), len(axes)))
    return tuple(sum((step * axis for step, axis in zip(row, axes, strict=True)), ZERO) for row in rows)


# The items of lists


def row(context: Context, rows: Rows, index: Index) -> Value:
    """The item at an index that is in bounds."""
    operands = stores.load(context.builder, list(parameters(rows.form)), rows.stores, index)
    (value,), made = rebuild(context, [rows.form], [], iter(operands))
    for memory in made:
        memory.seal.content = frozenset([IN_A_LIST])
    return value


def _stored(context: Context, form: Form, value: Value) -> list[Operand]:
    extraction = Extraction(context, now())
    extraction.add(form, value)
    for memory in map(_memory, filter(None, extraction.sources)):
        # The links of a merged value end with its path, but the list goes on holding what it may have been.
        for held in (memory, *context.aliases(memory)):
            context.set(held.seal, held.seal.content | {IN_A_LIST})
            if isinstance(held, Pool):
                context.want_shared(memory, *extraction.beside_pools)
    return extraction.operands


def with_row(context: Context, rows: Rows, index: Index, value: Value, has_room: bool) -> Rows:
    """The value must have the items' form."""
    prototypes, operands = list(parameters(rows.form)), _stored(context, rows.form, value)
    return dataclasses.replace(
        rows, stores=stores.save(context.builder, prototypes, rows.stores, index, operands, has_room)
    )


def as_rows(context: Context, content: Rows | tuple[Value, ...], form: Form) -> Rows:
    """A list's content, with items of a form that is at least as general as theirs."""
    if isinstance(content, Rows):
        if content.form == form:
            return content
        converted = tabulate(context, content.length, lambda index: row(context, content, index), form)
        assert converted is not None
        return converted
    length = Index(len(content))
    rows = Rows(length, form, stores.allocate(context.builder, list(parameters(form)), length))
    for index, value in enumerate(content):
        rows = with_row(context, rows, Index(index), value, has_room=True)
    return rows


def tabulate(
    context: Context, count: Index, item: Callable[[Index], Value], form: Form | None = None
) -> Rows | None:
    """The list of `item(index)` for each index, or None if that has effects. The count is not negative."""
    builder, start = context.builder, now()
    with context.following(Path(builder.scope((count,)), start=start)) as path:
        (index,) = path.scope.indices
        value = item(index)
        if form is None and path.before:
            return None
        form = usable(form or outside(form_of(value), start))
        operands, prototypes = _stored(context, form, value), list(parameters(form))
        is_flat = not any(map(is_array, prototypes))
        if not is_flat:
            carries = [as_var(path.scope.parameter(var)) for var in stores.variables(prototypes)]
            operands = [TRUE, *stores.save(builder, prototypes, carries, index, operands, has_room=True)]
    for cell, content in path.after.items():
        if not isinstance(cell, Root) and IN_A_LIST in content:
            context.set(cell, content)
    if is_flat:
        return Rows(count, form, builder.emit_map((count,), path.scope.close(operands)))
    results = builder.emit_loop(
        count, stores.allocate(builder, prototypes, count), path.scope.close(operands)
    )
    return Rows(count, form, tuple(map(as_var, results)))
