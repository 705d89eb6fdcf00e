"""Lets a library function say how it is inverted, where its own steps would be no guide.

y = linear(transform, undo, x)              an inverse that meets this calls `undo(y)`
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from volte.frontend import numbers
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree, flatten, stage
from volte.frontend.values import Value
from volte.inversion.shortcuts import Linear
from volte.ir.nodes import Region
from volte.ir.types import Operand, use
from volte.ir.values import FLOAT64
from volte.library.core import primitive

_levels: weakref.WeakKeyDictionary[Context, int] = weakref.WeakKeyDictionary()
"""How many transforms enclose the code that is being staged for an inverse."""


def stage_to_invert(
    context: Context, inputs: Sequence[Operand], run: Callable[[Sequence[Operand]], Value]
) -> tuple[Region, Tree | Static]:
    outer, _levels[context] = _levels.get(context, -1), context.stagings + 1
    try:
        return stage(context, inputs, run)
    finally:
        _levels[context] = outer


def is_staged_to_invert(context: Context) -> bool:
    """Whether the nearest transform around this code is an inverse."""
    return _levels.get(context) == context.stagings


is_inverted = primitive(is_staged_to_invert)


@primitive
def linear(
    context: Context, function: Value, rule: Value, x: Value, excess: int, stretch: Value = 0.0
) -> Value:
    """`function(x)`, which is linear and raises for no values. For code that `is_inverted`.

    `rule` is linear too, and gives a preimage wherever there is one. `excess` is positive if some results have none,
    and negative if they have many. Otherwise `stretch` is the logarithm of the size of the determinant.
    """
    inputs, tree = flatten(context, x)
    region, result = stage(context, inputs, lambda own: context.call(function, tree.rebuild(iter(own))))
    undo, _ = stage(context, region.results, lambda own: context.call(rule, result.rebuild(iter(own))))
    op = context.builder.emit(
        Linear(region, undo, inputs, excess, numbers.convert(context, stretch, FLOAT64))
    )
    op.location = op.location or context.last_location
    return result.rebuild(iter(map(use, op.results)))
