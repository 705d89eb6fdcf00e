"""The transpose of a branch: a branch on the same condition, with the transposed arms.

    %y, %saved = branch %c                      %da = branch %c
      %x = read %a[%i]                            yield %da with [%i] += scale %dy, (cos %saved)
      yield (sin %x), %x                        else
    else                                          yield %da
      yield 0.0, 0.0

What an arm saves leaves the forward branch as further results, for which the other arm yields placeholders.
The adjoints of the variables from outside pass through the backward branch, so their buffers stay in place.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from volte.autodiff.replay import Replay
from volte.autodiff.reverse.saving import plan_saving
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, product
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, element_of, fresh, is_array, shape_of, use
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code

LARGEST_PLACEHOLDER = 64
"""In elements. An array that is surely no larger keeps its shape; the placeholder for any other is empty."""


def transpose(sweep: Sweep, branch: nodes.Branch) -> Sequence[Op]:
    builder, adjoints = sweep.builder, sweep.adjoints
    outside = sweep.active_among(branch.uses)
    seeds = {k: adjoints.take(result) for k, result in enumerate(branch.results) if result in adjoints}
    gathered = {var: adjoints.take(var) for var in outside if var in adjoints}

    forward_arms, backward_arms, exports = [], [], []
    for truth, arm in zip((True, False), branch.regions, strict=True):
        inner = sweep.inner()
        with builder.inside(builder.arm(branch.condition, truth)) as scope:
            for var, adjoint in gathered.items():
                inner.adjoints.add(var, adjoint)
            for k, seed in seeds.items():
                inner.adjoints.add(arm.results[k], seed)
            forward = Region((), inner.run(arm.ops), arm.results)
            backward = remove_dead_code(scope.close(inner.adjoints.take_all(outside)))
        plan = plan_saving(inner, forward, backward.free)
        # A borrowed array leaves through the arm too, so that it is copied only when that arm runs.
        exported = {var: fresh(var.type, _open_axes(var)) for var in plan.borrowed + plan.saved}
        with builder.inside(builder.arm(branch.condition, truth)) as scope:
            replay = Replay(builder, sweep.routes.find)
            replay.bound.update((var, exported[var]) for var in plan.borrowed)
            plan.restore(replay, lambda var: use(exported[var]))
            backward_arms.append(scope.close(replay.inline(backward)))
        forward_arms.append(forward)
        exports.append(exported)

    for var, adjoint in zip(outside, builder.emit_branch(branch.condition, *backward_arms), strict=True):
        adjoints.add(var, adjoint)
    arms = [_exporting(arm, own, exports) for arm, own in zip(forward_arms, exports, strict=True)]
    results = (*branch.results, *(result for exported in exports for result in exported.values()))
    return (branch.replace(None, results, arms),)


def _open_axes(var: Var) -> range:
    size = product(shape_of(var)).value
    return range(0 if size is not None and size <= LARGEST_PLACEHOLDER else len(shape_of(var)))


def _exporting(arm: Region, own: Mapping[Var, Var], exports: Sequence[Mapping[Var, Var]]) -> Region:
    builder = Builder()

    def placeholder(var: Var) -> Operand:
        if not is_array(var):
            return builder.zeros_like(use(var))
        return builder.empty(element_of(var), [ZERO for _ in _open_axes(var)] or shape_of(var))

    values = [use(var) if exported is own else placeholder(var) for exported in exports for var in exported]
    return Region((), (*arm.ops, *builder.current.ops), (*arm.results, *values))
