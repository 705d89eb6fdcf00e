"""For transforms: a call as an IR region, and trees of values as lists of operands.

A transform is an object with a method `_evaluate(context, arguments, keywords)`, which the evaluator calls in
its place. That stages the function, transforms the region where the builder stands, and rebuilds a value.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from volte.errors import CompileError
from volte.frontend import arrays, heaps, iteration, keyed, numbers, unions
from volte.frontend.context import Context, Path, Raised
from volte.frontend.values import (
    Array,
    Container,
    NeedsUnrolling,
    Rows,
    Value,
    from_parts,
    is_number,
    is_static,
    is_weak,
    number,
    parts_of,
    python_type,
    type_of,
    usable,
)
from volte.ir.grouping import group
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, as_var, fresh, is_array
from volte.optimise.simplify import simplify_region
from volte.signature import COMPLEX_NUMBERS, PARTS, assemble, child_path


@dataclass(frozen=True)
class Tree:
    """A value without its numbers and arrays."""

    kind: type | None
    """None for a leaf. A complex number or array is a node over its two parts."""
    keys: tuple[Any, ...] = ()
    children: tuple[Tree | Static, ...] = ()
    weak: bool = dataclasses.field(default=False, compare=False)

    def paths(self, path: str) -> Iterator[str]:
        """How the user would spell each leaf."""
        if self.kind is None:
            yield path
            return
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.paths(child_path(path, self.kind, key))

    def rebuild(self, operands: Iterator[Operand], weak: bool = True) -> Value:
        """The value with these leaves, as new arrays. Without `weak`, Python's numbers become NumPy's."""
        if self.kind is None:
            operand = next(operands)
            return arrays.wrap(as_var(operand)) if is_array(operand) else number(operand, weak and self.weak)
        if self.kind in COMPLEX_NUMBERS:
            parts = [next(operands), next(operands)]
            if is_array(parts[0]):
                return arrays.wrap_parts(list(map(as_var, parts)))
            return from_parts(parts, weak and self.kind is complex)
        children = [child.rebuild(operands, weak) for child in self.children]
        if issubclass(self.kind, tuple):
            return assemble(self.kind, self.keys, *children)
        return Container(
            self.kind, tuple(children) if self.kind is list else dict(zip(self.keys, children, strict=True))
        )


@dataclass(frozen=True)
class Static:
    """A part of a tree that is no number or array, such as None or a string."""

    value: Any

    def paths(self, path: str) -> Iterator[str]:
        return iter(())

    def rebuild(self, operands: Iterator[Operand], weak: bool = True) -> Value:
        return self.value


def flatten(context: Context, value: Value) -> tuple[list[Operand], Tree | Static]:
    """The present contents of a value's numbers and arrays, in order."""
    value = unions.promoted(context, value)
    if (isinstance(usable(value), Array) or is_number(value)) and type_of(value).kind == "c":
        is_whole = isinstance(value, Array)
        operands = (
            [arrays.materialise(context, part) for part in value.parts] if is_whole else parts_of(value)
        )
        kind = value.element.dtype.type if is_whole else python_type(value)
        return list(operands), Tree(kind, PARTS, (Tree(None, weak=kind is complex),) * 2)
    if isinstance(value, Array):
        return [arrays.materialise(context, value)], Tree(None)
    if is_number(value):
        return [numbers.convert(context, value, type_of(value))], Tree(None, weak=is_weak(value))
    if not isinstance(value, tuple | Container):
        if not is_static(value):
            raise CompileError(
                f"a {python_type(value).__name__} cannot pass through a transform", "use numbers and arrays"
            )
        return [], Static(value)
    keyed.require_plain(python_type(value))
    value = heaps.copied_out(context, value)
    content = value.items if isinstance(value, Container) else value
    if isinstance(content, Rows):
        content = _items(context, value)
    keys = (
        tuple(content)
        if isinstance(content, dict)
        else getattr(content, "_fields", tuple(range(len(content))))
    )
    parts = [
        flatten(context, child) for child in (content.values() if isinstance(content, dict) else content)
    ]
    return [operand for operands, _ in parts for operand in operands], Tree(
        python_type(value), keys, tuple(tree for _, tree in parts)
    )


def _items(context: Context, growing: Container) -> tuple[Value, ...]:
    try:
        return iteration.all_items(context, growing)
    except NeedsUnrolling:
        raise NeedsUnrolling(
            "a list passes through a transform only with a length that is known when compiling, "
            f"and at most {iteration.MOST_UNROLLED}",
            "make an array of it, with `np.array`",
        ) from None


def stage(
    context: Context,
    inputs: Iterable[Operand],
    run: Callable[[Sequence[Operand]], Value],
    exact: bool = False,
) -> tuple[Region, Tree | Static]:
    """A simplified region with a parameter like each input, and the tree of its results.

    `run` gets the parameters, and evaluates whatever is to be staged. All else that it reads is free in
    the region, and all that it writes is as it was afterwards. An array result may have sizes that only the
    region knows. If `run` always raises, so does this, with the check emitted for the given inputs.
    """
    builder, options, inputs = context.builder, context.options, list(inputs)
    context.options = dataclasses.replace(options, exact=exact or options.exact)
    path = Path(builder.scope())
    context.stagings += 1
    parallel, context.outside_parallel = context.outside_parallel, None
    try:
        with context.following(path):
            result = run([path.scope.parameter(fresh(value.type)) for value in inputs])
            operands, tree = _flatten_returned(context, result)
    except Raised:
        Rewriter(builder).inline(path.scope.close(()), inputs)
        raise
    finally:
        context.options = options
        context.stagings -= 1
        context.outside_parallel = parallel
        context.undone.update(path.before)
    return simplify_region(group(path.scope.close(operands)), builder.facts), tree


def _flatten_returned(context: Context, result: Value) -> tuple[list[Operand], Tree | Static]:
    returned_at = context.last_location
    try:
        return flatten(context, result)
    except CompileError as error:
        error._locate(returned_at)
        raise
