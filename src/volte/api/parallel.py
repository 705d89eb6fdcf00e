"""The public parallel operators. The work is in `operators/`, which is imported only when something is compiled."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from volte.api.compiled import Compiled
from volte.signature import entries

if TYPE_CHECKING:
    from volte.frontend.context import Context
    from volte.frontend.values import Value

Function = Callable[..., Any]

Axes = int | tuple["Axes", ...] | dict[Any, "Axes"] | None
"""An axis for a whole tree, None for no axis, or one such thing for each child: by position or by key."""


def axes_of(given: Any, name: str) -> Axes:
    if given is None:
        return None
    if isinstance(given, tuple | list):
        return tuple(axes_of(item, name) for item in given)
    if hasattr(given, "__index__") and not isinstance(given, bool):
        return operator.index(given)
    if (found := entries(given)) is None:
        raise TypeError(f"`{name}` must be an integer, None, or a tree of those, but has {given!r}")
    return {key: axes_of(item, name) for key, item in zip(*found, strict=True)}


class _Mapped(Compiled):
    def __init__(self, function: Function, in_axes: Axes, out_axes: Axes) -> None:
        super().__init__(function)
        self._in_axes, self._out_axes = in_axes, out_axes

    def __repr__(self) -> str:
        return f"<compiled vmap of {self._name}>"

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        from volte.api.operators.mapping import evaluate

        return evaluate(context, (self._function, self._in_axes, self._out_axes), *arguments, **keywords)


class _Mapper:
    """Makes a mapped function: a compiled one in plain Python, and one that waits for its call in compiled code."""

    def __call__(self, function: Function, in_axes: Any, out_axes: Any) -> Function:
        return _Mapped(function, axes_of(in_axes, "in_axes"), axes_of(out_axes, "out_axes"))

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        from volte.api.operators.mapping import deferred

        return deferred(context, *arguments)


_map = _Mapper()


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """The compiled function that calls `f` once for each index along an axis, in parallel, and stacks the results.

    Each call gets its own copy of the arguments, so the caller's arrays stay as they were.

    Args:
        in_axes: the axis to map over, or a tuple with one entry for each positional argument. None passes an
            argument whole, and an entry may be a tree like its argument. Keyword arguments are mapped over axis 0.
        out_axes: where the new axis goes in the results, in the same form. None is for one that is not stacked.
    """
    return _map(f, in_axes, out_axes)


class _Operator(Compiled):
    """The function that it wraps lends a name, a signature and a docstring. `operators/` has one of that name."""

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        from volte.api.operators import combining

        given = context.compute(inspect.signature(self._function).bind, *arguments, **keywords)
        given.apply_defaults()
        return getattr(combining, self._name)(context, *given.args)


@_Operator
def reduce(op: Function, neutral: Any, xs: Any) -> Any:
    """`op(...op(op(neutral, xs[0]), xs[1])..., xs[-1])`, regrouped to run in parallel.

    Args:
        op: an associative function of two rows. It need not be commutative.
        neutral: the row that `op` ignores. A number stands for a row, or a tree of rows, that is full of it.
        xs: an array, or a tree of arrays of one length. A row of a tree is the tree of its arrays' rows.
    """


@_Operator
def scan(op: Function, neutral: Any, xs: Any) -> Any:
    """A tree like `xs`, whose row `i` is `reduce(op, neutral, xs[:i + 1])`."""


@_Operator
def scatter(dest: Any, indices: Any, values: Any, op: Function | None = None, neutral: Any = None) -> Any:
    """A copy of `dest`, an array or a tree of arrays, in which row `indices[i]` is `values[i]`. The last write wins.

    Indices are checked, and count from the end if negative. Values are broadcast, and take the dtype of `dest`.

    Args:
        op: an associative and commutative function of two rows. Each value is combined with its row instead.
        neutral: the row that `op` ignores. With it, threads can combine values that go to one row.
    """
