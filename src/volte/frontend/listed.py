"""Gives the caller a list of run-time length: the kernel returns its stores, and Python makes the items from them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from volte import recipes
from volte.errors import CompileError
from volte.frontend import merging, records, stores
from volte.frontend.context import Context
from volte.frontend.forms import (
    BEFORE_EVERYTHING,
    ArrayForm,
    ContainerForm,
    Form,
    NumberForm,
    RowsForm,
    TreeForm,
    UnionForm,
    outside,
)
from volte.frontend.values import Rows, is_static, usable
from volte.signature import Fixed


def for_the_caller(context: Context, rows: Rows) -> tuple[Rows, Callable[..., list[Any]]]:
    """The rows with all of each item in their stores, and what makes a list from their length and stores."""
    form = _stored_whole(usable(outside(rows.form, BEFORE_EVERYTHING)))
    return merging.as_rows(context, rows, form), functools.partial(recipes.as_list, _column(form))


def _stored_whole(form: Form) -> Form:
    match form:
        case NumberForm():
            return dataclasses.replace(form, parts=None)
        case TreeForm():
            return dataclasses.replace(form, children=tuple(map(_stored_whole, form.children)))
        case UnionForm():
            return UnionForm(tuple(map(_stored_whole, form.options)))
        case RowsForm():
            return RowsForm(None, _stored_whole(form.item))
        case ContainerForm():
            return dataclasses.replace(form, content=_stored_whole(form.content))
    return form


def _column(form: Form, kind: type | None = None) -> recipes.Column:
    match form:
        case NumberForm():
            return functools.partial(recipes.column_of_numbers, form.type.dtype, form.weak)
        case ArrayForm():
            is_open = tuple(size is None for size in form.shape)
            return functools.partial(recipes.column_of_arrays, form.element.dtype, is_open)
        case TreeForm():
            make = records.maker(kind or form.kind, form.keys)
            return functools.partial(recipes.column_of_trees, make, tuple(map(_column, form.children)))
        case RowsForm():
            nested = stores.variables(list(merging.parameters(form.item)))
            return functools.partial(
                recipes.column_of_lists, _column(form.item), tuple(len(var.sizes) for var in nested)
            )
        case UnionForm():
            return functools.partial(recipes.column_of_choices, tuple(map(_column, form.options)))
        case ContainerForm():
            return _column(form.content, form.kind)
        case Fixed(value) if is_static(value):
            return functools.partial(recipes.constant_column, value)
    raise CompileError(
        "a compiled function cannot return the items of this list", "fill it with numbers or arrays"
    )
