"""Recognises the parallel ops that are one flat iteration space, whose derivatives are parallel ops again.

    map %i < %n
      reduce add for %j < %m                    space: %i < %n, %j < %m
        multiply (read %a[%i, %j]), (read %x[%j])

At each point a nest computes its active scalars by nothing but scalar operations, reads and branches.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from volte.autodiff.replay import is_repeatable
from volte.ir import nodes
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, Shape, variables_of
from volte.ir.values import Scalar, Var

EXTREMES = ("minimum", "maximum")


@dataclass(frozen=True, slots=True)
class Outlet:
    """How the values at the points become one result of the op."""

    result: Var
    value: Operand
    operator: str | None
    """What reduces the values, if anything does."""


@dataclass(frozen=True, slots=True)
class Nest:
    op: nodes.Parallel
    parameters: tuple[Var, ...]
    extents: Shape
    """Those of the op's own axes come first."""
    ops: tuple[Op, ...]
    outlets: tuple[Outlet, ...]
    """For the active results only."""


def needs_order(op: nodes.Parallel, active: frozenset[Var]) -> bool:
    """Whether the derivative can only be had by combining the values one after another.

    That is so for products: dividing the whole by one factor is wrong at zeros and after an underflow.
    The winners of a minimum or a maximum are found by comparison, so their values must repeat exactly.
    """
    if isinstance(op, nodes.Scatter):
        return op.operator not in (None, "add")
    if not isinstance(op, nodes.Reduce):
        return False
    operators = {name for name, result in zip(op.operators, op.results, strict=True) if result in active}
    compares = not operators.isdisjoint(EXTREMES)
    return "multiply" in operators or (compares and not all(map(is_repeatable, op.body.ops)))


def as_nest(op: nodes.Parallel, active: frozenset[Var]) -> Nest | None:
    if needs_order(op, active) or (isinstance(op, nodes.Scatter) and op.operator is None and not op.unique):
        return None
    if _is_scalar_code(op.body.ops, active):
        return Nest(op, op.body.parameters, op.extents, op.body.ops, _outlets(op, active))
    return _with_inner_reduction(op, active) if isinstance(op, nodes.Map) else None


def _outlets(op: nodes.Parallel, active: frozenset[Var]) -> tuple[Outlet, ...]:
    if isinstance(op, nodes.Scatter):
        return (Outlet(op.result, op.value, None),)
    operators = op.operators if isinstance(op, nodes.Reduce) else (None,) * len(op.results)
    outlets = map(Outlet, op.results, op.body.results, operators)
    return tuple(outlet for outlet in outlets if outlet.result in active)


def inner_reduction(op: nodes.Map, active: frozenset[Var]) -> tuple[int, Nest] | None:
    """The position of the first reduction in the body, if a map of nothing more would be a nest; and its own."""
    position = next((k for k, part in enumerate(op.body.ops) if not _is_light(part)), None)
    if position is None or not _is_scalar_code(op.body.ops[:position], active):
        return None
    inner = op.body.ops[position]
    if not isinstance(inner, nodes.Reduce) or not op.body.defined.isdisjoint(variables_of(inner.extents)):
        return None
    within = None if active.isdisjoint(inner.results) else as_nest(inner, active)
    return None if within is None else (position, within)


def _with_inner_reduction(op: nodes.Map, active: frozenset[Var]) -> Nest | None:
    found = inner_reduction(op, active)
    if found is None or found[0] != len(op.body.ops) - 1:
        return None
    before, within = op.body.ops[:-1], found[1]
    reduced: dict[Operand, Outlet] = {outlet.result: outlet for outlet in within.outlets}
    outlets = []
    for outlet in _outlets(op, active):
        if (source := reduced.get(outlet.value)) is None:
            return None
        outlets.append(Outlet(outlet.result, source.value, source.operator))
    parameters = op.body.parameters + within.parameters
    return Nest(op, parameters, op.extents + within.extents, (*before, *within.ops), tuple(outlets))


def matrix_factors(ops: Iterable[Op], term: Operand) -> tuple[Operand, ...] | None:
    """The factors, if the term of a sum is a product of reads. Derivatives multiply plainly, to be such sums too."""
    op = term.definition if isinstance(term, Var) else None
    if not isinstance(op, nodes.Apply) or op.name != "multiply":
        return None
    reads = [part.result for part in ops if isinstance(part, nodes.Read)]
    return op.operands if all(factor in reads for factor in op.operands) else None


def _is_light(op: Op) -> bool:
    """Whether the op may be repeated at every point of an inner space."""
    return not any(isinstance(part, nodes.Parallel | nodes.Loop) for part in Region((), (op,), ()).walk())


def _is_scalar_code(ops: Iterable[Op], active: frozenset[Var]) -> bool:
    def is_scalar(op: Op) -> bool:
        if isinstance(op, nodes.Branch):
            scalars = all(isinstance(result.type, Scalar) for result in op.results)
            return scalars and all(_is_scalar_code(arm.ops, active) for arm in op.regions)
        return isinstance(op, nodes.Apply | nodes.Read)

    return all(is_scalar(op) for op in ops if not active.isdisjoint(op.results))
