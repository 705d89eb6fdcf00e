"""Decides which values of a loop body or a branch arm are saved for its backward code, and which recomputed.

    loop carrying %a                            needed: %u, %v
      %x = read %a[%i]                          saved: %x, one scalar
      %u = exp %x;  %v = sin %x                 recomputed: %u, %v

Some values cannot be had again: carries, and the results of reductions, inner loops and pops. The saved
values are a minimum cut, in bytes, between those and the needed ones. Variables from outside cost nothing,
except arrays that are overwritten later: to depend on one of those would force a copy of all of it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from volte.autodiff.replay import Replay, is_repeatable
from volte.autodiff.reverse.min_cut import min_cut
from volte.autodiff.reverse.sizes import guess
from volte.autodiff.reverse.sweep import Sweep
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, StackType, element_of, is_array, shape_of, variables_of
from volte.ir.values import Var

LEAST_BYTES = 4
"""Per scalar, or a float would give way to any number of flags up to eight."""


@dataclass(frozen=True, slots=True)
class Plan:
    saved: tuple[Var, ...]
    steps: tuple[Var | Op, ...]
    """The saved values and the ops to replay, in the order of the forward code."""
    borrowed: tuple[Var, ...]
    """The overwritten arrays from outside that are needed whole after all."""

    def summary(self) -> str:
        """For `explain`."""
        kinds = Counter(
            "inner tape" if isinstance(var.type, StackType) else "array" if is_array(var) else "number"
            for var in self.saved
        )
        listed = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in sorted(kinds.items()))
        return f"saved {listed} per iteration" if listed else "nothing saved per iteration"

    def restore(self, replay: Replay, load: Callable[[Var], Operand]) -> None:
        """Bind every needed variable. The sizes of a saved array are bound before it is loaded."""
        for step in self.steps:
            if isinstance(step, Var):
                replay.bound[step] = load(step)
            else:
                replay.run((step,))


NOTHING = Plan((), (), ())


def plan_saving(sweep: Sweep, forward: Region, needed: Iterable[Var]) -> Plan:
    """The forward region's parameters must be its carries only; a loop's index counts as coming from outside."""
    makers = {result: op for op in forward.ops if is_repeatable(op) for result in op.results}

    def costly(variables: Iterable[Var]) -> list[Var]:
        chosen = (var for var in variables if var in forward.defined or sweep.is_overwritten(var))
        return sorted(chosen, key=lambda var: var.order)

    starts = costly(needed)
    sources: dict[Var, list[Var] | None] = {}
    pending = list(starts)
    while pending:
        if (var := pending.pop()) not in sources:
            sources[var] = costly(sweep.routes.uses(makers[var])) if var in makers else None
            sizes = costly(variables_of(shape_of(var)))
            starts += sizes
            pending += (sources[var] or []) + sizes

    long = variables_of(size for var in sources if sweep.is_overwritten(var) for size in shape_of(var))
    cut, recomputed = min_cut(starts, sources, {var: _bytes(var, long) for var in sources})
    return _in_order(forward, cut, recomputed)


def _in_order(forward: Region, cut: set[Var], recomputed: set[Var]) -> Plan:
    def saved(variables: Iterable[Var]) -> list[Var]:
        return [part for var in variables for part in (*var.sizes, var) if part in cut]

    steps: list[Var | Op] = [*saved(forward.parameters)]
    for op in forward.ops:
        steps += saved(op.results) if recomputed.isdisjoint(op.results) else (op,)
    borrowed = sorted(cut - forward.defined, key=lambda var: var.order)
    return Plan(tuple(step for step in steps if isinstance(step, Var)), tuple(steps), tuple(borrowed))


def _bytes(var: Var, long: frozenset[Var]) -> int:
    if isinstance(var.type, StackType):
        return LEAST_BYTES
    lengths = (guess(size, long) for size in shape_of(var))
    return max(element_of(var).dtype.itemsize, LEAST_BYTES) * math.prod(lengths)
