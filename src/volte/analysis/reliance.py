"""Finds the ops that may rely on the checks inside an earlier map, which must therefore stay before them.

    %y = map %i < %n: check 0 <= %at[%i] < %m; ...          a gather
    %g = scatter add for %i < %n: ... at %at[%i]            its derivative, which checks nothing again

Facts do not leave the body of a map. So an access that the facts prove to be in bounds relies on no such check,
and any other may.
"""

from __future__ import annotations

from volte.analysis.accesses import facts_within
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.nodes import Op, Region
from volte.ir.types import shape_of


def reliant_ops(body: Region) -> set[Op]:
    """Those, at any depth, that follow a map with results and checks, and make or hold an unproved access."""
    found: set[Op] = set()

    def visit(region: Region, facts: Facts, is_behind: bool) -> None:
        for op in region.ops:
            if isinstance(op, nodes.Check):
                facts.assume(op.condition)
            inner = facts_within(op, facts)
            for part, known in zip(op.regions, inner, strict=True):
                visit(part, known, is_behind)
            parts = (part for inside in op.regions for part in inside.ops)
            if is_behind and not (found.isdisjoint(parts) and _is_proved(op, inner[0] if inner else facts)):
                found.add(op)
            is_behind |= _has_checks_to_move(op)

    if any(map(_has_checks_to_move, body.walk())):
        visit(body, Facts(), is_behind=False)
    return found


def _has_checks_to_move(op: Op) -> bool:
    return isinstance(op, nodes.Map) and op.can_fail and bool(op.results)


def _is_proved(op: Op, facts: Facts) -> bool:
    if isinstance(op, nodes.Read | nodes.Update | nodes.Scatter):
        return all(map(facts.inside, op.indices, shape_of(op.array)))
    # A size that is not negative, or a subroutine's accesses, may rest on a check as well.
    if isinstance(op, nodes.Empty):
        return all(map(facts.nonnegative, shape_of(op.result)))
    return not isinstance(op, nodes.Invocation)
