"""Carries the domains of the unknowns forwards, through elements, views and affine steps.
An angle has one by nature, and so has an integer that was narrower.

    %x in [-5, 0];  %u = multiply %x, -2.0            %u in [0, 10]

They steer the defaults of slots and bound searches, so they may be too wide but never too narrow. The solution
itself is tested against its domain.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence, Set

from volte.inversion.state import variable
from volte.inversion.terms import Term, comparison
from volte.inversion.totality import is_condition
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Region
from volte.ir.types import Operand, constant, element_of, value_of
from volte.ir.values import BOOL, INT64, Var

Domain = tuple[Operand, Operand]

AFFINE = frozenset(("add", "subtract", "negative", "multiply", "fma", "divide"))
ANGLES = {"arctan2": (-1, 1), "arctan": (-0.5, 0.5), "arcsin": (-0.5, 0.5), "arccos": (0, 1)}
"""In half turns."""
REDUCING = ("remainder", "bitwise_and")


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
            elif isinstance(op, nodes.Apply) and op.name in ANGLES:
                low, high = (constant(end * math.pi, element_of(op.result)) for end in ANGLES[op.name])
                found[op.result] = low, high
            elif isinstance(op, nodes.Apply) and op.name == "cast":
                widen(op.operands[0], op.result)

    def widen(source: Operand, result: Var) -> None:
        old, new = element_of(source), element_of(result)
        if (
            old.is_integer
            and new.is_integer
            and new.range[0] <= old.range[0]
            and old.range[1] <= new.range[1]
        ):
            var = variable(source)
            low, high = (var and found.get(var)) or (constant(end, old) for end in old.range)
            found[result] = builder.cast(low, new), builder.cast(high, new)

    def step(op: nodes.Apply) -> None:
        k = _sole_unknown(op, known)
        if k is None or (op.name, k) == ("divide", 1):
            return
        if (source := variable(op.operands[k])) in found:
            others = [resolve(operand) for j, operand in enumerate(op.operands) if j != k]
            cases = [(*others[:k], end, *others[k:]) for end in found[source]]
            if not any(_may_wrap(op, operands) for operands in cases):
                ends = [builder.apply(op.name, *operands) for operands in cases]
                found[op.result] = builder.apply("minimum", *ends), builder.apply("maximum", *ends)

    visit(region)


def aim(
    op: nodes.Apply,
    unknown: Var,
    known: Set[Var],
    found: Mapping[Var, Domain],
    term: Callable[[Operand], Term],
    is_in_loop: bool,
) -> tuple[Term, Term] | None:
    """For `(a + t) % m` or `(a + t) & mask`: the sums that put `a` in its domain, now that `t` is known.

    An `a` that comes from the round before was most likely reduced in the same way. So this may be too narrow,
    and only steers a default.
    """
    if op.name not in REDUCING or not element_of(unknown).is_integer or op.result.type is BOOL:
        return None

    def limits(var: Var) -> tuple[Term, Term] | None:
        if var in found:
            return Term(modulus.builder, found[var][0]), Term(modulus.builder, found[var][1])
        step = var.definition if isinstance(var.definition, nodes.Apply) else None
        if step and step.name in ("add", "subtract"):
            k = _sole_unknown(step, known)
            if k is None or not (source := variable(step.operands[k])) or not (ends := limits(source)):
                return None
            other = term(step.operands[1 - k])
            low, high = (other.apply(step.name, end) if k else end.apply(step.name, other) for end in ends)
            return low.apply("minimum", high), low.apply("maximum", high)
        if is_in_loop or (step and step.name in REDUCING):
            return modulus.like(0), modulus - int(op.name == "remainder")
        return None

    modulus = term(next(operand for operand in op.operands if variable(operand) is not unknown))
    return limits(unknown)


def _sole_unknown(op: nodes.Apply, known: Set[Var]) -> int | None:
    """The position of the operand that is not known, if there is just one."""
    unknown = [k for k, operand in enumerate(op.operands) if not operand.variables <= known]
    return unknown[0] if len(unknown) == 1 else None


def _may_wrap(op: nodes.Apply, operands: Sequence[Operand]) -> bool:
    type, values = element_of(op.result), list(map(value_of, operands))
    if type.is_float:
        return False
    if None in values:
        # A shift by an int64 that is not yet known is taken to be moderate.
        return type is not INT64 or op.name == "multiply" or any(abs(v or 0) > 2**53 for v in values)
    exact = getattr(operator, op.name[:3])(*values)
    return not type.range[0] <= exact <= type.range[1]
