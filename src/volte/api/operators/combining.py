"""`reduce`, `scan` and `scatter`, while compiling: settles dtypes and shapes, and stages the operator as a monoid."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from volte.api.operators.bodies import raise_again, stage_apart
from volte.api.operators.trees import aligned, escaped, leaves_of, with_leaves
from volte.errors import CompileError
from volte.frontend import arrays
from volte.frontend.context import Context
from volte.frontend.staging import flatten
from volte.frontend.values import (
    Array,
    Value,
    from_parts,
    identity,
    is_number,
    is_sequence,
    is_weak,
    part_types,
    python_type,
    supported_type,
    type_of,
)
from volte.ir.types import ArrayType, Operand, Shape, as_var, fresh, is_array
from volte.ir.values import Scalar
from volte.library import core
from volte.library.inverting import is_staged_to_invert
from volte.parallel import blocks, scattering
from volte.parallel.monoids import Mode, Monoid

MOST_PROMOTIONS = 4


def reduce(context: Context, op: Value, neutral: Value, xs: Value) -> Value:
    rows = _Rows(context, xs, "xs")
    monoid, starts = rows.settle(op, neutral)
    return rows.result(blocks.reduce(context.builder, monoid, starts, rows.contents(), _mode(context)))


def scan(context: Context, op: Value, neutral: Value, xs: Value) -> Value:
    rows = _Rows(context, xs, "xs")
    monoid, starts = rows.settle(op, neutral)
    return rows.result(blocks.scan(context.builder, monoid, starts, rows.contents(), _mode(context)))


def scatter(context: Context, dest: Value, indices: Value, values: Value, op: Value, neutral: Value) -> Value:
    builder, rows = context.builder, _Rows(context, dest, "dest")
    places = context.call(_places, rows.arrays[0], indices)
    given = zip(rows.arrays, rows.aligned(values, "`values`"), strict=True)
    written = _operands(context, (context.call(_values, *pair, places, op is not None) for pair in given))
    flat = context.call(np.ravel, places)
    is_sorted = op is not None and _mode(context).is_wide
    order = arrays.materialise(context, context.call(np.argsort, flat)) if is_sorted else None
    writes = scattering.Writes(arrays.materialise(context, flat), written, order)
    if op is None:
        return rows.tree(scattering.overwrite(builder, rows.contents(), writes, _mode(context)))
    monoid, kinds = rows.staged(op)
    for kind, type in zip(kinds, rows.types, strict=True):
        context.call(_require_fit, context.call(core.result_type, kind, type.dtype), type.dtype)
    starts = None if neutral is None else rows.neutral(rows.aligned(neutral, "`neutral`"))
    return rows.tree(scattering.combine(builder, monoid, starts, rows.contents(), writes, _mode(context)))


def _mode(context: Context) -> Mode:
    # Only rows that are combined one after another can be solved one by one.
    return Mode(
        context.options.exact or is_staged_to_invert(context),
        context.stagings > 0,
        context.options.device == "cuda",
    )


class _Rows:
    """A tree of arrays of one length, and the types in which their rows are combined."""

    def __init__(self, context: Context, tree: Value, name: str) -> None:
        self._context, self._tree, self._name = context, tree, name
        self.arrays: list[Array] = []
        for leaf, path in leaves_of(context, tree, name):
            if not isinstance(leaf, Array) or not leaf.shape:
                raise CompileError(
                    f"`{path}` has no rows: it is a {python_type(leaf).__name__} without axes",
                    "pass an array or a tree of arrays; a list counts as a tree, so convert one of numbers",
                )
            self.arrays.append(leaf)
            message = f"the arrays differ in length: the first has {{}} rows, and `{escaped(path)}` has {{}}"
            arrays.check_equal(context, self.arrays[0].shape[0], leaf.shape[0], message)
        if not self.arrays:
            raise CompileError(f"`{name}` holds no array", "pass an array, or a tree of arrays")
        self.types = [array.element for array in self.arrays]
        self._final = self.types
        self._shapes = [context.builder.tidy(array.shape[1:]) for array in self.arrays]

    def aligned(self, value: Value, name: str, spreads: bool = True) -> list[Value]:
        return aligned(self._context, self._tree, value, (f"`{self._name}`", name), spreads)

    def contents(self) -> list[Operand]:
        context, length = self._context, self.arrays[0].shape[0]
        views = (array.view((length, *array.shape[1:]), identity(len(array.shape))) for array in self.arrays)
        return _operands(context, (_cast(context, *pair) for pair in zip(views, self.types, strict=True)))

    def neutral(self, leaves: Sequence[Value]) -> list[Operand]:
        context, message = self._context, "`neutral` has shape {}, which does not fit rows of shape {}"
        found = []
        for leaf, type, shape in zip(leaves, self.types, self._shapes, strict=True):
            array = arrays.as_array(context, leaf, type)
            arrays.check_broadcast(context, array.shape, shape, message)
            found.append(_as_row(context, arrays.broadcast_to(context, array, shape)))
        return _operands(context, found)

    def settle(self, op: Value, neutral: Value) -> tuple[Monoid, list[Operand]]:
        """Promote the types as a loop would, until they hold what the operator makes of them."""
        kinds = starts = self.aligned(neutral, "`neutral`")
        if not all(is_number(start) or isinstance(start, Array) or is_sequence(start) for start in starts):
            raise CompileError(
                "`neutral` must consist of numbers and arrays", "pass the row that `op` ignores"
            )
        self.types = self._promoted(kinds)
        for _ in range(MOST_PROMOTIONS):
            monoid, kinds = self.staged(op)
            if (wider := self._promoted(kinds)) == self.types:
                pairs = zip(kinds, self.types, strict=True)
                self._final = [supported_type(k) if isinstance(k, np.dtype) else type for k, type in pairs]
                return monoid, self.neutral(starts)
            self.types = wider
        raise CompileError("the dtypes that `op` returns do not settle", "return the dtypes that it takes")

    def _promoted(self, others: Sequence[Value]) -> list[Scalar]:
        pairs = zip(others, self.types, strict=True)
        return [supported_type(self._context.call(core.result_type, x, type.dtype)) for x, type in pairs]

    def staged(self, op: Value) -> tuple[Monoid, list[Value]]:
        """The operator, with its results cast to the present types; and for each, its own dtype or Python number."""
        context = self._context
        models = [
            fresh(ArrayType(part, shape) if shape else part)
            for type, shape in zip(self.types, self._shapes, strict=True)
            for part in part_types(type)
        ]
        kinds: list[Value] = []

        def run(parameters: Sequence[Operand]) -> Value:
            left, right = self.tree(parameters[: len(models)]), self.tree(parameters[len(models) :])
            leaves = self.aligned(context.call(op, left, right), "what `op` returns", spreads=False)
            rows = tuple(map(self._conformed, leaves, self.types, self._shapes))
            kinds.extend(
                python_type(leaf)() if is_number(leaf) and is_weak(leaf) else type_of(leaf).dtype
                for leaf in leaves
            )
            return rows

        region, _, failure = stage_apart(context, models * 2, run, "`op`")
        raise_again(context, failure)
        if any(op.has_effect for op in region.ops):
            raise CompileError(
                "`op` prints, draws random numbers or calls C, but its calls are regrouped and have no order",
                "use a `for` loop",
            )
        return Monoid(region), kinds

    def _conformed(self, leaf: Value, type: Scalar, shape: Shape) -> Value:
        context = self._context
        rank = len(leaf.shape) if isinstance(leaf, Array) else 0 if is_number(leaf) else None
        if rank != len(shape):
            found = f"a {python_type(leaf).__name__}" if rank is None else f"{rank} axes"
            raise CompileError(
                f"`op` takes a row with {len(shape)} axes, but returns {found} in its place",
                "return a value like its arguments",
            )
        array = _cast(context, _as_row(context, leaf), type)
        if not shape:
            return array
        for sizes in zip(shape, array.shape, strict=True):
            arrays.check_equal(
                context, *sizes, "`op` takes an axis of length {}, but returns one of length {}"
            )
        return array.view(shape, identity(len(shape)))

    def tree(self, operands: Iterable[Operand]) -> Value:
        return with_leaves(self._context, self._tree, self._leaves(iter(operands)))

    def result(self, operands: Iterable[Operand]) -> Value:
        """In the dtypes that the operator returns, which may be narrower than those that it takes."""
        pairs = zip(self._leaves(iter(operands)), self._final, strict=True)
        return with_leaves(self._context, self._tree, (_cast(self._context, *pair) for pair in pairs))

    def _leaves(self, operands: Iterator[Operand]) -> Iterator[Value]:
        for type in self.types:
            parts = [next(operands) for _ in part_types(type)]
            yield arrays.wrap_parts(list(map(as_var, parts))) if is_array(parts[0]) else from_parts(parts)


def _as_row(context: Context, value: Value) -> Value:
    return arrays.item(context, value, ()) if isinstance(value, Array) and not value.shape else value


def _cast(context: Context, value: Value, type: Scalar) -> Value:
    is_whole = isinstance(value, Array)
    return arrays.as_array(context, value, type) if is_whole else context.call(core.cast, value, type.dtype)


def _operands(context: Context, values: Iterable[Value]) -> list[Operand]:
    return flatten(context, tuple(values))[0]


# The compiler evaluates these as it does the library.


def _places(array: Any, indices: Any) -> Any:
    return np.asarray(np.arange(len(array))[np.asarray(indices)])


def _values(array: Any, values: Any, places: Any, combines: bool) -> Any:
    if combines:
        _require_fit(core.result_type(values, array), array.dtype)
    spread = np.broadcast_to(np.asarray(values, array.dtype), places.shape + array.shape[1:])
    return spread.reshape((places.size, *array.shape[1:]))


def _require_fit(dtype: Any, target: Any) -> None:
    if not np.can_cast(dtype, target, "same_kind"):
        raise TypeError(f"`scatter` cannot combine {dtype} into an array of {target}; convert `dest` first")
