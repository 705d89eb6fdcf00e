"""Carries the domains of the unknowns forwards, through elements, views and affine steps.

    %x in [-5, 0];  %u = multiply %x, -2.0            %u in [0, 10]

They steer the defaults of slots and bound searches, so they may be too wide but never too narrow. The solution
itself is tested against its domain.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from volte.inversion.state import variable
from volte.inversion.terms import Term, comparison
from volte.inversion.totality import is_condition
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Region
from volte.ir.types import Operand, element_of, value_of
from volte.ir.values import INT64, Var

Domain = tuple[Operand, Operand]

AFFINE = frozenset(("add", "subtract", "negative", "multiply", "fma", "divide"))


def narrow(
    builder: Builder,
    region: Region,
    known: frozenset[Var],
    found: dict[Var, Domain],
    resolve: Callable[[Operand], Operand] = lambda operand: operand,
) -> None:
    """The condition of an arm bounds a parameter that it compares with a known value."""
    for check in filter(is_condition, region.ops):
        sides = (comparison(check.operands[0]) or ())[:2]
        for side, (operand, other) in enumerate(zip(sides, reversed(sides), strict=True)):
            var = variable(operand)
            if var is not None and var in region.parameters and var not in known and other.variables <= known:
                edge = Term(builder, resolve(other))
                ends = (-math.inf, math.inf) if edge.type.is_float else edge.type.range
                low, high = (
                    (Term(builder, end) for end in found[var]) if var in found else map(edge.like, ends)
                )
                low, high = (low.apply("maximum", edge), high) if side else (low, high.apply("minimum", edge))
                found[var] = low.operand, high.operand


def spread(
    builder: Builder,
    region: Region,
    known: frozenset[Var],
    found: dict[Var, Domain],
    resolve: Callable[[Operand], Operand] = lambda operand: operand,
) -> None:
    """Add to the domains that were found. Their limits are computed where the builder stands."""

    def visit(inner: Region) -> None:
        for op in inner.ops:
            for part in op.regions:
                visit(part)
            if isinstance(op, nodes.Read | nodes.Map):
                sources = op.body.results if isinstance(op, nodes.Map) else (op.array,)
                for result, source in zip(op.results, map(variable, sources), strict=True):
                    if source in found:
                        found[result] = found[source]
            elif isinstance(op, nodes.Apply) and op.name in AFFINE:
                step(op)

    def step(op: nodes.Apply) -> None:
        moving = [k for k, operand in enumerate(op.operands) if not operand.variables <= known]
        if len(moving) != 1 or (op.name, *moving) == ("divide", 1):
            return
        (k,) = moving
        if (source := variable(op.operands[k])) in found:
            others = [resolve(operand) for j, operand in enumerate(op.operands) if j != k]
            cases = [(*others[:k], end, *others[k:]) for end in found[source]]
            if not any(_may_wrap(op, operands) for operands in cases):
                ends = [builder.apply(op.name, *operands) for operands in cases]
                found[op.result] = builder.apply("minimum", *ends), builder.apply("maximum", *ends)

    if found:
        visit(region)


def _may_wrap(op: nodes.Apply, operands: Sequence[Operand]) -> bool:
    type, values = element_of(op.result), list(map(value_of, operands))
    if type.is_float:
        return False
    if None in values:
        # A shift by an int64 that is not yet known is taken to be moderate.
        return type is not INT64 or op.name == "multiply" or any(abs(v or 0) > 2**53 for v in values)
    exact = getattr(operator, op.name[:3])(*values)
    return not type.range[0] <= exact <= type.range[1]
