"""`array.shape = ...`, the one way in which a view changes. Every reference to the old view gets the new one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.frames import Closure, Frame
from volte.frontend.values import Array, Cell, Container, Either, MaybeUnbound, Method, Pool, Shared, Value
from volte.signature import assemble

REMEDY = "write `a = a.reshape(...)`"


def set_shape(context: Context, array: Array, shape: Value) -> None:
    new = context.call(np.reshape, array, shape)
    if new.root is not array.root:
        raise CompileError("this array may have to be copied to take this shape", REMEDY)
    related = (array.root, *context.aliases(array.root))
    is_callers = any(other is array for other in context.callers_arrays)
    if (
        isinstance(array.root, Pool)
        or array.root.seal.content
        or (is_callers and (len(context.paths) > 1 or context.stagings))
    ):
        raise CompileError("the shape of an array that others hold cannot be set here", REMEDY)

    def replace(other: Array) -> Array:
        # A merge makes a new `Array` of what may be the same object in Python.
        is_unclear = arrays.is_same_view(array, other) or (other.root in related[1:] and array.whole)
        if other is not array and is_unclear:
            raise CompileError("another name may or may not refer to the array whose shape is set", REMEDY)
        return new if other is array else other

    context.callers_arrays = list(map(replace, context.callers_arrays))
    replacement = _Replacement(context, replace)
    for frame in context.frames:
        replacement.in_frame(frame)


class _Replacement:
    def __init__(self, context: Context, replace: Callable[[Array], Array]) -> None:
        self._context = context
        self._replace = replace
        self._seen: set[Cell] = set()

    def in_frame(self, frame: Frame | None) -> None:
        while frame is not None:
            for cell in frame.cells.values():
                self._in_cell(cell)
            frame = frame.parent

    def _in_cell(self, cell: Cell) -> None:
        if cell not in self._seen:
            self._seen.add(cell)
            if (content := self._in_value(cell.content)) is not cell.content:
                self._context.set(cell, content)

    def _in_value(self, value: Value) -> Value:
        if isinstance(value, Array):
            return self._replace(value)
        if isinstance(value, Shared):
            return value
        if isinstance(value, Container):
            self._in_cell(value)
        elif isinstance(value, Closure):
            self.in_frame(value.frame)
        elif isinstance(value, MaybeUnbound) and (inner := self._in_value(value.value)) is not value.value:
            return MaybeUnbound(value.bound, inner)
        elif isinstance(value, Either) and (inner := self._in_value(value.options)) is not value.options:
            return Either(value.flags, inner)
        elif isinstance(value, Method) and (inner := self._in_value(value.receiver)) is not value.receiver:
            return Method(value.function, inner)
        elif isinstance(value, tuple | dict):
            old = list(value.values() if isinstance(value, dict) else value)
            new = list(map(self._in_value, old))
            if any(first is not second for first, second in zip(old, new, strict=True)):
                return assemble(type(value), tuple(value), *new)
        return value
