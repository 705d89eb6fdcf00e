"""Carries the domains of the unknowns forwards, through elements, views and affine steps.

    %x in [-5, 0];  %u = multiply %x, -2.0            %u in [0, 10]

They only steer the defaults of slots towards a preimage that is allowed, so they need not be exact: the solution
itself is tested against its domain.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.inversion.state import variable
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Region
from volte.ir.types import Operand
from volte.ir.values import Var

Domain = tuple[Operand, Operand]

AFFINE = frozenset(("add", "subtract", "negative", "multiply", "fma", "divide"))


def spread(builder: Builder, region: Region, domains: Sequence[Domain | None]) -> dict[Var, Domain]:
    """`domains` are those of the region's parameters. The limits are computed where the builder stands."""
    found = {var: domain for var, domain in zip(region.parameters, domains, strict=True) if domain}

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
        moving = [k for k, operand in enumerate(op.operands) if not operand.variables <= region.free]
        if len(moving) == 1 and (op.name, *moving) != ("divide", 1):
            (k,) = moving
            if (source := variable(op.operands[k])) in found:
                ends = [
                    builder.apply(op.name, *op.operands[:k], end, *op.operands[k + 1 :])
                    for end in found[source]
                ]
                found[op.result] = builder.apply("minimum", *ends), builder.apply("maximum", *ends)

    if found:
        visit(region)
    return found
