"""Refuses a derivative in which a write would not reach all the names of one array.

    grad(f)(x, x)        where f writes its first argument and then reads its second

An argument that is differentiated is a copy, since it must vary while all else stays fixed. That changes the value
only if the function writes that memory and uses it under another name too. Whether two views of one array meet is
found when the derivative is called, unless the indices show it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.values import Array, Container, Root, Value
from volte.ir.builder import Builder
from volte.ir.types import Operand
from volte.ir.values import FALSE, TRUE, now

CAUSE = (
    "an argument that is differentiated shares memory with another array that the function uses, "
    "and the function writes to one of them"
)
REMEDY = "pass a `.copy()` of that argument"


@dataclass(frozen=True, slots=True)
class _Name:
    view: Array
    """A real one, of the memory outside."""
    is_written: bool


class Sharing:
    """Watches the memory of one call, from before the function is staged."""

    def __init__(self, context: Context, varied: Value, others: Value) -> None:
        self._context, self._varied, self._others = context, varied, others
        self._start, self._captured = now(), len(context.callers_arrays)
        self._copies: list[tuple[Array, Root, Operand]] = []
        self._pairs: list[tuple[Array, Array]] = []

    def copied(self, copies: Value) -> None:
        """The function will get these in place of the varied arguments."""
        self._copies = [(view, copy.root, copy.root.content) for view, copy in _paired(self._varied, copies)]

    def returned(self, result: Value) -> None:
        """To be called while the function's writes still stand."""
        context, names = self._context, []
        for view, _ in _paired(result, result):
            context.stored(view.root)  # To return an array is to use it.
        for view, root, initial in self._copies:
            is_written = root.content is not initial or bool(root.lag.content)
            if is_written:
                context.undone.add(view.root)  # So a caller's arrays that overlap will arrive as one root.
            if is_written or self._is_used(root):
                names.append(_Name(view, is_written))
        outside = (self._others, tuple(context.callers_arrays[self._captured :]))
        views = [view for view, _ in _paired(outside, outside)]
        by_root: dict[Root, list[_Name]] = {}
        for name in names:
            by_root.setdefault(name.view.root, []).append(name)
        for root, own in by_root.items():
            self._pairs += (
                (first.view, second.view)
                for first, second in itertools.combinations(own, 2)
                if first.is_written or second.is_written
            )
            for name in own:
                self._against_the_rest(name, [view for view in views if view.root is root], by_root)

    def _is_used(self, root: Root) -> bool:
        return self._context.last_used.get(root, self._start) > self._start

    def _against_the_rest(
        self, name: _Name, views: Sequence[Array], by_root: dict[Root, list[_Name]]
    ) -> None:
        context, own = self._context, name.view.root
        for root in (own, *context.aliases(own)):
            assert isinstance(root, Root)
            is_written = not context.paths[-1].before.keys().isdisjoint((root, root.lag))
            clashes = is_written or (name.is_written and self._is_used(root))
            if root is own and clashes and views:
                self._pairs += ((name.view, view) for view in views)
            elif clashes or (root is not own and name.is_written and root in by_root):
                raise CompileError(CAUSE, REMEDY)

    def check(self) -> None:
        """Emit, where the derivative will stand, the tests that the views are apart."""
        builder = self._context.builder
        for first, second in self._pairs:
            if first.whole or second.whole or first.place == second.place:
                raise CompileError(CAUSE, REMEDY)
            if not _are_apart(builder, first, second):
                is_apart = builder.apply("invert", _meet(builder, first, second))
                self._context.check(is_apart, CompileError, f"{CAUSE}\nRemedy: {REMEDY}")


def _paired(value: Value, twin: Value) -> Iterator[tuple[Array, Array]]:
    """The real arrays at the same places of two trees. A list that is kept in rows shares no memory."""
    if isinstance(value, Array):
        yield from zip(value.parts, twin.parts, strict=True)
        return
    contents = [tree.content if isinstance(tree, Container) else tree for tree in (value, twin)]
    if isinstance(contents[0], tuple | dict):
        children = (content.values() if isinstance(content, dict) else content for content in contents)
        for pair in zip(*children, strict=True):
            yield from _paired(*pair)


def _are_apart(builder: Builder, first: Array, second: Array) -> bool:
    scope = builder.scope(first.shape + second.shape)
    rank = len(first.shape)
    return any(map(scope.facts.differ, first.at(scope.indices[:rank]), second.at(scope.indices[rank:])))


def _meet(builder: Builder, first: Array, second: Array) -> Operand:
    marks = builder.scatter(
        builder.full(first.root.shape, FALSE), first.shape, lambda *at: (first.at(at), TRUE)
    )
    return builder.reduce("bitwise_or", second.shape, lambda *at: builder.read(marks, second.at(at)))
