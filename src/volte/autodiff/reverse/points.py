"""The backward code at one point of a nest: what that point contributes to the variables outside.

    %u = read %a[%i + 1]
    %v = multiply %u, %s                to %a[%i + 1]:  scale %seed, %s
    yield %v                            to %s:          scale %seed, %u

Nothing is saved; the point's forward code is replayed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from volte.autodiff.partials import PARTIALS, times_partial
from volte.autodiff.replay import Replay
from volte.ir import nodes
from volte.ir.index import ZERO
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, Shape, as_indices, as_var, constant, element_of
from volte.ir.values import FALSE, TRUE, Var


@dataclass(frozen=True, slots=True)
class Contribution:
    target: Var
    value: Operand
    """Zero where it is not enabled."""
    indices: Shape = ()
    """In bounds where it is enabled."""
    enabled: Operand = TRUE


class Point:
    def __init__(self, replay: Replay, active: frozenset[Var]) -> None:
        """`replay` has bound the forward variables."""
        self._replay = replay
        self._builder = replay.builder
        self._active = active
        self._scalars: dict[Operand, Operand] = {}
        self._reads: list[Contribution] = []

    def add(self, primal: Operand, adjoint: Operand) -> None:
        if primal in self._active:
            earlier = self._scalars.get(primal)
            self._scalars[primal] = self._builder.apply("add", earlier, adjoint) if earlier else adjoint

    def transpose(self, ops: Sequence[Op]) -> list[Contribution]:
        for op in reversed(ops):
            if self._scalars.keys().isdisjoint(op.results):
                continue
            if isinstance(op, nodes.Branch):
                self._branch(op)
            elif isinstance(op, nodes.Read):
                indices = self._replay.indices(op.indices)
                self._reads.append(Contribution(op.array, self._scalars.pop(op.result), indices))
            else:
                assert isinstance(op, nodes.Apply)
                self._apply(op, self._scalars.pop(op.result))
        return self._reads + [Contribution(as_var(var), value) for var, value in self._scalars.items()]

    def _apply(self, op: nodes.Apply, seed: Operand) -> None:
        result, *operands = self._replay.operands((op.result, *op.operands))
        for k, operand in enumerate(op.operands):
            if operand in self._active and PARTIALS[op.name][k]:
                term = times_partial(self._builder, op.name, k, seed, result, operands)
                self.add(operand, self._builder.cast(term, element_of(operand)))

    def _branch(self, op: nodes.Branch) -> None:
        seeds = {k: self._scalars.pop(var) for k, var in enumerate(op.results) if var in self._scalars}
        condition = self._replay.operand(op.condition)
        for truth, arm in zip((True, False), op.regions, strict=True):
            if self._builder.facts.truth(condition) in (None, truth):
                self._arm(condition, truth, arm, seeds)

    def _arm(self, condition: Operand, truth: bool, arm: Region, seeds: dict[int, Operand]) -> None:
        builder = self._builder
        with builder.inside(builder.arm(condition, truth)) as scope:
            self._replay.run(arm.ops)
            inner = Point(self._replay, self._active)
            for k, seed in seeds.items():
                inner.add(arm.results[k], seed)
            found = inner.transpose(arm.ops)
        taken = Region(
            (), tuple(scope.ops), tuple(x for c in found for x in (c.value, c.enabled, *c.indices))
        )
        skipped: list[Operand] = []
        for contribution in found:
            skipped += [constant(0, element_of(contribution.value)), FALSE]
            # An index that needs nothing from the arm stays an expression, which later passes can reason about.
            skipped += [ZERO if index.variables & taken.defined else index for index in contribution.indices]
        arms = taken, Region((), (), tuple(skipped))
        merged = iter(builder.emit_branch(condition, *(arms if truth else arms[::-1])))
        for contribution in found:
            value, enabled = next(merged), next(merged)
            indices = as_indices([next(merged) for _ in contribution.indices])
            if contribution.target.type is value.type:
                self.add(contribution.target, value)
            else:
                self._reads.append(Contribution(contribution.target, value, indices, enabled))
