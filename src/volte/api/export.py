"""`export`: a compiled function as a C header, an object file and a shared library.

Python compiles another variant when a call breaks a guard; a C program cannot. So an export holds two: the
one that Python would compile for the example, which is the fastest, and the most general one behind it.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volte import pipeline
from volte.api.compiled import Compiled, compiled, compiling
from volte.errors import CompileError
from volte.frontend.context import MOST_EAGER_VARIANTS, MOST_GUARDED_VARIANTS, Context, Raised
from volte.frontend.staging import Static, Tree, flatten
from volte.frontend.trace import Traced
from volte.frontend.values import Array, Value, parts_of, python_type, type_of
from volte.ir.types import Operand
from volte.runtime import binding
from volte.runtime.overlap import BoundLeaf
from volte.runtime.processor import Processor, host_processor, named_processor
from volte.signature import (
    COMPLEX_NUMBERS,
    ArrayLeaf,
    Call,
    Fixed,
    Node,
    NumberLeaf,
    Output,
    Pattern,
    assemble,
    describe,
    entries,
    leaves,
)
from volte.standalone import linking, names
from volte.standalone.adapter import captured_words
from volte.standalone.conditions import conditions
from volte.standalone.header import header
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


def export(
    f: Callable[..., Any], /, *args: Any, path: str | os.PathLike[str], name: str, cpu: str | None = None
) -> tuple[Path, ...]:
    """Write `name.h`, `name.o` and, if there is a linker, `libname.so` in the folder `path`; give their paths.

    They need no Python, only `-lm -lpthread`. The arguments are examples, which give the types. Sizes stay
    run-time values: the header lists any that were fixed, and the function checks them. Globals and closure
    variables keep their present values.

    Args:
        cpu: the processor to compile for, such as "x86-64-v3" or "aarch64". By default it is this machine's,
            and the code may not run on an older one.
    """
    names.check_function_name(name)
    processor = host_processor() if cpu is None else named_processor(cpu)
    function, folder = compiled(f), Path(path).absolute()
    interface = _interface(function, args, name, processor)
    code = linking.object_code(interface, processor)
    folder.mkdir(parents=True, exist_ok=True)
    # The files appear together, so that a failure leaves no new header beside old code.
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=folder) as scratch:
        files = [Path(scratch, file) for file in (f"{name}.h", f"{name}.o", f"lib{name}.so")]
        files[0].write_text(header(interface, repr(function).strip("<>"), processor.description))
        files[1].write_bytes(code)
        if not linking.link_library(files[1], files[2], processor):
            (folder / files.pop().name).unlink(missing_ok=True)
        return tuple(file.replace(folder / file.name) for file in files)


class _Flattened(Compiled):
    """Gives the leaves of a function's result, each in memory of its own: C has no views, and no counts of owners."""

    def __init__(self, function: Compiled) -> None:
        super().__init__(function)
        self._inner = function
        self.result: Pattern = Fixed(None)

    def _parameter_names(self) -> list[str]:
        return self._inner._parameter_names()

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        try:
            operands, tree = flatten(context, self._inner._evaluate(context, arguments, keywords))
        except Raised as raised:
            error, message = raised.failure.error.__name__, raised.failure.message
            raise CompileError(
                f"with arguments like these the function always raises {error}: {message}",
                "give examples that it accepts",
            ) from None
        found: list[Value] = []
        self.result = _pattern(tree, iter(operands), found)
        return tuple(found)


def _pattern(tree: Tree | Static, operands: Iterator[Operand], found: list[Value]) -> Pattern:
    """Adds the values of the leaves to `found`."""
    if isinstance(tree, Static):
        return Fixed(tree.value)
    if tree.kind is not None and tree.kind not in COMPLEX_NUMBERS:
        return Node(tree.kind, tree.keys, tuple(_pattern(child, operands, found) for child in tree.children))
    value = tree.rebuild(operands)
    if isinstance(value, Array):
        found.append(value)
        return ArrayLeaf(value.element.dtype, len(value.shape))
    if tree.kind is None:
        found.append(value)
        return NumberLeaf(type_of(value).dtype.type)
    parts = iter(parts_of(value))
    return Node(python_type(value), tree.keys, tuple(_pattern(part, parts, found) for part in tree.children))


class _Draft(NamedTuple):
    traced: Traced
    arguments: Struct
    result: Member
    captures: list[BoundLeaf]
    conditions: list[str]


def _interface(function: Compiled, examples: tuple[Any, ...], name: str, processor: Processor) -> Interface:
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
    flattened = _Flattened(function)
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
    if isinstance(layout.result, Call):
        results = [part for part in layout.result.parts if isinstance(part, Output | Fixed)]
    else:
        assert isinstance(layout.result, Fixed)
        results = list(map(Fixed, layout.result.value))
    return Variant(kernel, draft.captures, layout.outputs, results, draft.conditions)
