"""A compiled function as C calls it: its structs, and the variants behind them.

Python compiles another variant when a call breaks a guard; a C program cannot. So an interface holds two: the
one that Python would compile for the example, which is the fastest, and the most general one behind it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from volte import pipeline
from volte.api.compiled import Compiled, compiling
from volte.api.flattened import Flattened, leaf_recipes
from volte.errors import CompileError
from volte.frontend.context import MOST_EAGER_VARIANTS, MOST_GUARDED_VARIANTS
from volte.frontend.trace import Traced
from volte.runtime import binding
from volte.runtime.overlap import BoundLeaf
from volte.runtime.processor import Processor
from volte.signature import (
    ArrayLeaf,
    Node,
    Pattern,
    assemble,
    describe,
    entries,
    leaves,
)
from volte.standalone.adapter import captured_words
from volte.standalone.conditions import conditions
from volte.standalone.interface import (
    Interface,
    Member,
    Struct,
    Variant,
    fixed_values,
    member,
    places,
    struct,
)


class _Draft(NamedTuple):
    traced: Traced
    arguments: Struct
    result: Member
    captures: list[BoundLeaf]
    conditions: list[str]


def c_interface(function: Compiled, examples: tuple[Any, ...], name: str, processor: Processor) -> Interface:
    if function._device != "cpu":
        raise CompileError(
            f"`{function._name}` is compiled for a GPU, but a C interface can be made only for a CPU",
            'use the function with device="cpu" here',
        )
    labels = [label for _, label, _ in function._described(examples)]
    arguments = tuple(
        _dense(describe(value, label, {}), value) for value, label in zip(examples, labels, strict=True)
    )
    drafts = [first := _draft(function, arguments, labels, 0)]
    for earlier in (MOST_GUARDED_VARIANTS, MOST_EAGER_VARIANTS) if first.conditions else ():
        try:
            general = _draft(function, arguments, labels, earlier)
        except CompileError:
            continue
        if (general.arguments, general.result) == (first.arguments, first.result):
            drafts += [general] if general.conditions != first.conditions else []
            break
    layout = first.traced.layout
    return Interface(
        name,
        first.arguments,
        frozenset().union(*(draft.traced.layout.written for draft in drafts)),
        first.result,
        [pair for both in zip(layout.arguments, labels, strict=True) for pair in fixed_values(*both)],
        [_variant(draft, processor) for draft in drafts],
    )


def _dense(pattern: Pattern, value: Any) -> Any:
    """The example, with arrays such as C passes."""
    if isinstance(pattern, ArrayLeaf):
        return np.require(value, pattern.dtype, ["C", "A", "W"])
    if not any(isinstance(leaf, ArrayLeaf) for leaf, _ in leaves(pattern, value)):
        return value
    assert isinstance(pattern, Node)
    _, children = entries(value) or ((), ())
    return assemble(pattern.type, pattern.keys, *map(_dense, pattern.children, children))


def _draft(function: Compiled, examples: tuple[Any, ...], labels: Sequence[str], earlier: int) -> _Draft:
    flattened = Flattened(function)
    traced = flattened._trace(examples, {}, earlier)
    arguments = struct("", zip(labels, traced.layout.arguments, strict=True))
    slots: list[str | int] = []
    for place in places(arguments):
        slots += [place.path, *(f"{place.path}.shape[{axis}]" for axis in range(place.rank))]
        slots += place.leaf.part_axes if isinstance(place.leaf, ArrayLeaf) else ()
    bound = binding.match_call(traced.layout, examples)
    if bound is None:
        raise RuntimeError("something that the function reads changed while it was being exported")
    captures = bound[len(list(places(arguments))) :]
    for capture in captures:
        if capture.is_written:
            raise CompileError(
                f"the function writes to `{capture.path}`, which an export holds as a constant",
                "pass it as an argument",
            )
        slots += captured_words(capture)[0]
    return _Draft(traced, arguments, member(flattened.result), captures, conditions(traced.function, slots))


def _variant(draft: _Draft, processor: Processor) -> Variant:
    layout = draft.traced.layout
    with compiling():
        kernel = pipeline.compile_kernel(draft.traced.function, processor.target, draft.traced.exact)
    return Variant(kernel, draft.captures, layout.outputs, leaf_recipes(layout.result), draft.conditions)
