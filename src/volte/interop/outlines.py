"""What a call would compute, without running it and without its arrays' contents.

JAX needs the shapes of the results, and Dask the halo as well. Both get the function's IR with every number and
size of the call put in as a constant, except those that they leave open.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.api.compiled import Compiled, compiling
from volte.api.flattened import Flattened, leaf_recipes
from volte.interop.readings import Readings
from volte.interop.trees import Skeleton
from volte.ir.grouping import group
from volte.ir.index import Index
from volte.ir.nodes import Function
from volte.ir.rewriter import Rewriter
from volte.ir.types import ArrayType, Operand, as_index, constant, counter, element_of, is_array
from volte.ir.values import Var
from volte.optimise.derivative_hints import simplify_for_running
from volte.optimise.inlining import inline_calls
from volte.runtime import binding
from volte.runtime.overlap import BoundLeaf
from volte.runtime.planning import slot_count
from volte.signature import Fixed, Leaf, Node, NumberLeaf, Output, Pattern


@dataclass(frozen=True)
class Outline:
    function: Function
    """Its first parameters are the open sizes."""
    result: Skeleton
    leaves: Sequence[Leaf]
    """Of the result."""
    outputs: Sequence[int | None]
    """For each of those, which result of the function it is. None for a constant."""
    readings: Readings
    """It holds for as long as these do."""


def stand_in(shape: Sequence[int], dtype: Any) -> np.ndarray[Any, Any]:
    """Zeros that cannot be written, and so take no memory however many they are."""
    size = math.prod(shape)
    memory = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return np.frombuffer(memory, dtype, size).reshape(shape)


def outline(
    operation: Compiled, arguments: Sequence[Any], unknown: Collection[int], open_axes: Sequence[int] = ()
) -> Outline:
    """The arguments at the `unknown` positions are only examples. Those arrays share their `open_axes`."""
    flattened = Flattened(operation)
    traced = flattened._trace(tuple(arguments), {}, 0)
    bound = binding.match_call(traced.layout, tuple(arguments))
    if bound is None:
        raise RuntimeError("something that the function reads changed while it was being compiled")
    with compiling():
        body, rewriter = inline_calls(group(traced.function.body)), Rewriter()
        scope = rewriter.builder.current
        sizes = {axis: as_index(scope.parameter(counter())) for axis in open_axes}
        slots = iter([part for parameter in body.parameters for part in (parameter, *parameter.sizes)])
        values: dict[Var, Operand] = {}
        for leaf in bound:
            variables = [next(slots) for _ in range(slot_count(leaf.leaf))]
            is_unknown = any(leaf.path.partition(".")[0] == f"args[{k}]" for k in unknown)
            values |= _values(leaf, variables, sizes if is_unknown else {}, is_unknown)
        for parameter in body.parameters:
            if is_array(parameter):
                shape = tuple(Index.of(size).substitute(values) for size in parameter.sizes)
                values[parameter] = scope.parameter(Var(ArrayType(element_of(parameter), shape)))
            elif parameter not in values:
                values[parameter] = scope.parameter(Var(parameter.type))
        results = rewriter.inline(body, [values[parameter] for parameter in body.parameters])
        function = simplify_for_running(Function(traced.function.name, scope.close(results)))
    found, parts = _leaves(flattened.result), leaf_recipes(traced.layout.result)
    outputs = [part.number if isinstance(part, Output) else None for part in parts]
    sources = [capture.source for capture in traced.layout.captures]
    return Outline(function, flattened.result, found, outputs, Readings(sources, of_elements=False))


def _values(
    bound: BoundLeaf, variables: Sequence[Var], sizes: Mapping[int, Index], is_unknown: bool
) -> dict[Var, Operand]:
    if isinstance(bound.leaf, NumberLeaf):
        return {} if is_unknown else {variables[0]: constant(bound.value, element_of(variables[0]))}
    words = np.frombuffer(binding.parameter_block([bound], binding.dense_copies([bound])), np.int64).tolist()
    return {var: sizes.get(axis, Index(words[1 + axis])) for axis, var in enumerate(variables[1:])}


def _leaves(pattern: Pattern) -> list[Leaf]:
    if isinstance(pattern, Node):
        return [leaf for child in pattern.children for leaf in _leaves(child)]
    return [] if isinstance(pattern, Fixed) else [pattern]
