"""The content of a list or a tuple: a tuple of values, or `Rows` once its length or a position is not known."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from volte.frontend import arrays, control, keyed, merging
from volte.frontend.context import Context
from volte.frontend.forms import form_of, join_all, outside
from volte.frontend.values import (
    Container,
    NeedsUnrolling,
    Rows,
    Shared,
    Value,
    from_parts,
    is_huge,
    is_number,
    is_weak,
    parts_of,
    python_type,
    usable,
)
from volte.ir.index import Index
from volte.ir.values import now
from volte.signature import assemble

Content = Rows | tuple[Value, ...]

MOST_CHOICES = 64
"""Items that a run-time position may choose between by branching."""


def content_of(value: Value) -> Content | None:
    """None for anything but a list or a tuple."""
    if isinstance(value, Container) and value.kind is list:
        content: Content = value.items
        return content
    return value if isinstance(value, tuple) else None


def length(content: Content) -> Index:
    return content.length if isinstance(content, Rows) else Index(len(content))


def are_alike(items: Sequence[Value]) -> bool:
    """Whether they are numbers of one type, or tuples that are alike in each place, or containers of one heap."""
    if all(isinstance(item, Shared) for item in items):
        return len({(item.kind, item.group) for item in items}) == 1
    if (
        not all(is_number(item) or isinstance(item, tuple) for item in items)
        or len(set(map(python_type, items))) != 1
    ):
        return False
    if isinstance(items[0], tuple):
        return len(set(map(len, items))) == 1 and all(map(are_alike, zip(*items, strict=True)))
    return is_number(items[0]) and not any(map(is_huge, items))


def item(context: Context, content: Content, index: Index) -> Value:
    """The index is in bounds."""
    if isinstance(content, Rows):
        return merging.row(context, content, index)
    if (known := context.builder.facts.simplify(index).value) is not None:
        return content[known]
    if are_alike(content):
        return _look_up(context, content, index)
    if context.program.has_strings and all(
        type(each) is str or getattr(each, "kind", None) is keyed.String for each in content
    ):
        return merging.row(context, taking(context, content, content[0]), index)
    if context.may_unroll or len(content) > MOST_CHOICES:
        raise NeedsUnrolling(
            "a position that is computed at run time must choose among items of one type", "use an array"
        )
    return usable(_choose(context, content, index))


def _look_up(context: Context, items: tuple[Value, ...], index: Index) -> Value:
    if isinstance(first := items[0], Shared):
        handle = _look_up(context, tuple(item.handle for item in items), index)
        return Shared(context, first.kind, first.group, handle)
    if isinstance(items[0], tuple):
        columns = (_look_up(context, column, index) for column in zip(*items, strict=True))
        return assemble(type(items[0]), (), *columns)
    variables = (var for item in items for part in parts_of(item) for var in part.variables)
    newest = max((var.order[0] for var in variables), default=0)
    # The array is made outside the loops that do not change the items, or each look-up would make it again.
    later = (path.scope.parent for path in context.paths[1:] if path.start > newest + 1)
    with context.builder.inside(next(later, None) or context.builder.current):
        parts = arrays.as_array(context, items).parts
    return from_parts(
        [context.builder.read(part.root.content, (index,)) for part in parts], is_weak(items[0])
    )


def _choose(context: Context, items: tuple[Value, ...], index: Index) -> Value:
    half = len(items) // 2
    if not half:
        return items[0]
    return control.branch(
        context,
        context.builder.apply("less", index, Index(half)),
        lambda: _choose(context, items[:half], index),
        lambda: _choose(context, items[half:], index - half),
    )


def taking(context: Context, content: Content, value: Value) -> Rows:
    """The content as rows whose form the value has too."""
    forms = [outside(content.form, now())] if isinstance(content, Rows) else list(map(form_of, content))
    return merging.as_rows(context, content, usable(join_all([*forms, form_of(value)], context)))


def appended(context: Context, content: Content, value: Value) -> Content:
    if isinstance(content, tuple):
        return (*content, value)
    rows = merging.with_row(context, taking(context, content, value), content.length, value, has_room=False)
    return dataclasses.replace(rows, length=content.length + 1)


def replaced(context: Context, content: Content, index: Index, value: Value) -> Content:
    """The index is in bounds."""
    known = context.builder.facts.simplify(index).value
    if isinstance(content, tuple) and known is not None:
        return (*content[:known], value, *content[known + 1 :])
    if isinstance(content, tuple) and context.may_unroll and not are_alike([*content, value]):
        raise NeedsUnrolling("the items of this list would take one type", "use an array")
    return merging.with_row(context, taking(context, content, value), index, value, has_room=True)


def shortened(content: Content) -> Content:
    """Without the last item, which exists."""
    return (
        content[:-1]
        if isinstance(content, tuple)
        else dataclasses.replace(content, length=content.length - 1)
    )
