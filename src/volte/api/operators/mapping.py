"""`vmap`, while compiling: stages the function with the index as its one parameter, and batches that region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from volte.api.operators.bodies import raise_again, stage_apart
from volte.api.operators.trees import Node, entries_of, escaped, in_order
from volte.api.parallel import Axes, axes_of
from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree
from volte.frontend.values import (
    Array,
    Container,
    Method,
    Primitive,
    Rows,
    Value,
    identity,
    is_number,
    python_type,
)
from volte.ir.index import ZERO, Index
from volte.ir.types import Operand, as_index, shape_of
from volte.parallel.batching import batch
from volte.parallel.lanes import read_row, repeated
from volte.parallel.variance import Variance, establishes_facts
from volte.signature import COMPLEX_NUMBERS, child_path

Slicer = Callable[[Index], Value]
"""Gives what one lane gets of an argument."""


def deferred(context: Context, function: Value, in_axes: Value, out_axes: Value) -> Method:
    """A mapped function that compiled code makes, and will call later."""

    def known(value: Value, name: str) -> Any:
        if (node := Node.of(context, value)) is None:
            return context.static(value, f"`{name}`")
        children = [known(child, name) for child in node.children]
        return entries_of(Node(node.kind, node.keys, children))

    given = {"in_axes": in_axes, "out_axes": out_axes}
    axes = [context.compute(axes_of, known(value, name), name) for name, value in given.items()]
    return Method(Primitive(evaluate), (function, *axes))


def evaluate(
    context: Context, mapped: tuple[Value, Axes, Axes], /, *arguments: Value, **keywords: Value
) -> Value:
    (function, in_axes, out_axes), builder = mapped, context.builder
    inputs = _Inputs(context)
    positional = inputs.slicer(arguments, in_axes, "args")
    named = {name: inputs.slicer(value, 0, name) for name, value in keywords.items()}
    if inputs.count is None:
        context.fail(ValueError, "`vmap` needs at least one array to map over, but `in_axes` selects none")

    def run(parameters: Sequence[Operand]) -> Value:
        index = as_index(parameters[0])
        return context.call(function, *positional(index), **{name: row(index) for name, row in named.items()})

    region, tree, failure = stage_apart(context, (ZERO,), run, "a function under `vmap`")
    if any(map(establishes_facts, region.ops)):
        # Work that the lanes share can then follow their checks.
        context.require(inputs.count - 1, optional=True)
    results = batch(builder, inputs.count, region, is_transformed=context.stagings > 0)
    raise_again(context, failure)
    variance, leaves = Variance(region, has_lanes=True), []
    for staged, result, (axis, path) in zip(
        region.results, results, _result_axes(context, tree, out_axes, "result"), strict=True
    ):
        if axis is None and variance.varies(staged):
            context.fail(ValueError, f"`out_axes` has None for `{path}`, but that depends on the mapped axis")
        leaves.append(_placed(context, inputs.count, *result, axis, path))
    return tree.rebuild(iter(leaves))


class _Inputs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.count: Index | None = None

    def slicer(self, value: Value, axes: Axes, path: str) -> Slicer:
        context = self._context
        if axes is None:
            return lambda _: _own_copy(context, value)
        if (node := Node.of(context, value)) is not None:
            each = _for_children(context, node.kind, node.keys, axes, f"`in_axes` does not fit `{path}`")
            slicers = list(map(self.slicer, node.children, each, node.paths(path)))
            return lambda index: node.but(slicer(index) for slicer in slicers)
        if not isinstance(axes, int):
            _mismatch(context, f"`in_axes` does not fit `{path}`", axes, "is no tuple, list or dict")
        if isinstance(value, Array) or is_number(value):
            return self._rows(value, axes, path)
        if isinstance(value, str | type(None)) or callable(value):
            return lambda _: value
        raise CompileError(
            f"cannot map over `{path}`, which is a {python_type(value).__name__}",
            "pass an array, or give it None in `in_axes`",
        )

    def _rows(self, value: Value, axis: int, path: str) -> Slicer:
        context, shape = self._context, value.shape if isinstance(value, Array) else ()
        if not -len(shape) <= axis < len(shape):
            context.fail(
                ValueError,
                f"cannot map `{path}` along axis {axis}, because it has {len(shape)} axes; "
                "None in `in_axes` passes an argument whole",
            )
        axis %= len(shape)
        self.count = self.count or shape[axis]
        message = (
            f"the mapped axes differ in length: the first has {{}}, and that of `{escaped(path)}` has {{}}"
        )
        arrays.check_equal(context, self.count, shape[axis], message)
        whole, at = _own_copy(context, value), identity(len(shape) - 1)

        def row(index: Index) -> Value:
            view = whole.view(shape[:axis] + shape[axis + 1 :], (*at[:axis], index, *at[axis:]))
            return _own_copy(context, view) if view.shape else arrays.item(context, view, ())

        return row


def _own_copy(context: Context, value: Value) -> Value:
    """Values are immutable in the IR, so this costs nothing unless the copy is written."""
    if isinstance(value, Array):
        contents = [arrays.materialise(context, part) for part in value.parts]
        return arrays.wrap_parts(contents, arrays.is_ordered(value))
    if isinstance(value, Container) and isinstance(value.items, Rows):
        return Container(value.kind, value.items)
    node = Node.of(context, value)
    return value if node is None else node.but(_own_copy(context, child) for child in node.children)


def _mismatch(context: Context, complaint: str, axes: Axes, reason: str) -> NoReturn:
    context.fail(ValueError, f"{complaint}: it has {axes!r}, but that {reason}")


def _for_children(
    context: Context, kind: type, keys: Sequence[Any], axes: Axes, complaint: str
) -> list[Axes]:
    found = [axes] * len(keys) if axes is None or isinstance(axes, int) else in_order(kind, keys, axes)
    if found is None:
        reason = f"has length {len(keys)}" if issubclass(kind, tuple | list) else f"has the keys {list(keys)}"
        _mismatch(context, complaint, axes, reason)
    return found


def _result_axes(
    context: Context, tree: Tree | Static, axes: Axes, path: str
) -> Iterator[tuple[int | None, str]]:
    complaint = f"`out_axes` does not fit `{path}`"
    if isinstance(tree, Static):
        return
    if tree.kind is None or tree.kind in COMPLEX_NUMBERS:
        if not (axes is None or isinstance(axes, int)):
            _mismatch(context, complaint, axes, "is no tuple, list or dict")
        yield from ((axes, path) for _ in tree.paths(path))
        return
    each = _for_children(context, tree.kind, tree.keys, axes, complaint)
    for key, child, inner in zip(tree.keys, tree.children, each, strict=True):
        yield from _result_axes(context, child, inner, child_path(path, tree.kind, key))


def _placed(
    context: Context, count: Index, value: Operand, is_batch: bool, axis: int | None, path: str
) -> Operand:
    builder = context.builder
    if axis is None and is_batch:
        message = f"`{escaped(path)}` is not stacked, but there is no call to take it from"
        context.check(builder.apply("less", ZERO, count), ValueError, message)
        return read_row(builder, value, ZERO)
    if axis is None:
        return value
    stack = value if is_batch else repeated(builder, count, value)
    _, *rest = shape = shape_of(stack)
    if not -len(shape) <= axis < len(shape):
        context.fail(
            ValueError, f"`out_axes` has {axis} for `{path}`, which has {len(shape)} axes when stacked"
        )
    if (position := axis % len(shape)) == 0:
        return stack
    return builder.map(
        (*rest[:position], count, *rest[position:]),
        lambda *at: builder.read(stack, (at[position], *at[:position], *at[position + 1 :])),
    )
