"""A derivative at one point, set apart from the primal work so that it can be applied any number of times.

    %y = exp %x                         once:        %y = exp %x
    %dy = scale %dx, %y                 residuals:   %y
                                        the map:     %dx -> scale %dx, %y

A stack is used up by its reader, so whatever fills one stays in the map. So does all that follows from
that: values from two runs of a sum may differ in their last bits, and must not be compared.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from volte.autodiff.activity import active_variables
from volte.autodiff.replay import Rerun
from volte.ir.builder import Builder
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, StackType, fresh, shape_of, use
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code


@dataclass(frozen=True, eq=False)
class LinearMap:
    region: Region
    """From the seeds to their images."""
    captured: tuple[Var, ...]
    """The region's free variables, for which each application gives the residuals."""

    @staticmethod
    def of(region: Region) -> LinearMap:
        region = remove_dead_code(region)
        return LinearMap(region, tuple(sorted(region.free, key=lambda var: var.order)))

    def apply(
        self, builder: Builder, residuals: Sequence[Operand], seeds: Sequence[Operand]
    ) -> tuple[Operand, ...]:
        return self.run(Rerun(builder), residuals, seeds)

    def run(
        self, rerun: Rerun, residuals: Sequence[Operand], seeds: Sequence[Operand]
    ) -> tuple[Operand, ...]:
        rerun.bound.update(zip(self.captured, residuals, strict=True))
        # In another function, a size and the array that has it arrive as unrelated arguments.
        for var, residual in zip(self.captured, residuals, strict=True):
            for size, actual in zip(shape_of(var), shape_of(residual), strict=True):
                if isinstance(size.atom, Var):
                    rerun.bound[size.atom] = actual
        return rerun.inline(self.region, seeds)


def unshared(ops: Iterable[Op], seeds: Iterable[Var] = ()) -> tuple[Op, ...]:
    """The ops that each application must run for itself."""
    own, found = set(seeds), []
    for op in ops:
        if not own.isdisjoint(op.uses) or any(isinstance(var.type, StackType) for var in op.results):
            found.append(_without_primals(op, own))
            own.update(part for var in found[-1].results for part in (var, *var.sizes))
    return tuple(found)


def _without_primals(op: Op, own: set[Var]) -> Op:
    """A loop or a branch that carries tangents computes primal values too. Others can have those of the first run."""
    has_stacks = any(isinstance(var.type, StackType) for var in (*op.results, *op.uses))
    if not op.regions or has_stacks or any(var.sizes for var in op.results):
        return op
    moving = active_variables(Region((), (op,), ()), op.uses & own, op.results)
    primals = [var for var in op.results if var not in moving]
    if not own.isdisjoint(remove_dead_code(Region((), (op,), tuple(map(use, primals)))).free):
        return op
    return op.replace(results=[var if var in moving else fresh(var.type) for var in op.results])


def split(
    builder: Builder, joint: Region, count: int
) -> tuple[tuple[Operand, ...], LinearMap, list[Operand]]:
    """Emit a region from seeds to `count` values and then their tangents. Gives the values, map and residuals."""
    once = Rewriter(builder)
    values = once.inline(joint, [builder.zeros_like(seed) for seed in joint.parameters])[:count]
    ops = unshared(joint.ops, joint.parameters)
    linear = LinearMap.of(Region(joint.parameters, ops, joint.results[count:]))
    return values, linear, [once.operand(use(var)) for var in linear.captured]
