"""Removes what no result, check or effect depends on, down to single carries and results of ops.

    %a, %b = loop carrying %x, %y ... yield %x', %y'         %a = loop carrying %x ... yield %x'
    yield %a                                                 yield %a

Variables keep their identity, so a region may be cleaned while others refer to its free variables.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from volte.ir import nodes
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, shape_of
from volte.ir.values import Var

Item = TypeVar("Item")


def remove_dead_code(region: Region) -> Region:
    return _Liveness(region).sweep(region, region.parameters, region.results)


class _Liveness:
    def __init__(self, region: Region) -> None:
        self._needs: dict[Var | Op, list[Var | Op]] = {}
        pending = _variables(region.results)
        self._survey(region, None, pending)
        self._live: set[Var | Op] = set()
        while pending:
            item = pending.pop()
            if item not in self._live:
                self._live.add(item)
                pending.extend(self._needs.get(item, ()))

    def _survey(self, region: Region, parent: Op | None, roots: list[Var | Op]) -> None:
        for op in region.ops:
            self._needs[op] = _variables(_always_needed(op)) + ([parent] if parent else [])
            if isinstance(op, nodes.Commit) or (op.can_fail and not op.regions):
                roots.append(op)
            for k, result in enumerate(op.results):
                needs: list[Var | Op] = [op]
                if isinstance(op, nodes.Loop):
                    needs.append(op.carries[k])
                    self._define(op.carries[k], [op, *_variables((op.initial[k], op.following[k]))])
                elif isinstance(op, nodes.Map | nodes.Reduce | nodes.Branch):
                    needs += _variables(inner.results[k] for inner in op.regions)
                self._define(result, needs)
            for inner in op.regions:
                self._survey(inner, op, roots)

    def _define(self, var: Var, needs: list[Var | Op]) -> None:
        self._needs[var] = needs + _variables(shape_of(var))
        for size in var.sizes:
            self._needs[size] = [var]

    def sweep(self, region: Region, parameters: Sequence[Var], results: Sequence[Operand]) -> Region:
        ops = tuple(self._sweep_op(op) if op.regions else op for op in region.ops if op in self._live)
        return Region(tuple(parameters), ops, tuple(results))

    def _sweep_op(self, op: Op) -> Op:
        if isinstance(op, nodes.Scatter):
            return op.replace(regions=[self.sweep(op.body, op.body.parameters, op.body.results)])
        alive = [var in self._live for var in (op.carries if isinstance(op, nodes.Loop) else op.results)]

        def keep(items: Sequence[Item]) -> tuple[Item, ...]:
            return tuple(item for item, is_alive in zip(items, alive, strict=True) if is_alive)

        if isinstance(op, nodes.Loop):
            body = self.sweep(op.body, (op.index, *keep(op.carries)), (op.proceed, *keep(op.following)))
            schedule = op.schedule.keeping(keep(range(len(alive))))
            return op.replace((op.count, *keep(op.initial)), keep(op.results), [body], schedule=schedule)
        regions = [self.sweep(region, region.parameters, keep(region.results)) for region in op.regions]
        attributes = {"operators": keep(op.operators)} if isinstance(op, nodes.Reduce) else {}
        return op.replace(None, keep(op.results), regions, **attributes)


def _always_needed(op: Op) -> Sequence[Operand]:
    if isinstance(op, nodes.Loop):
        return op.count, op.proceed
    return op.operands + op.body.results if isinstance(op, nodes.Scatter) else op.operands


def _variables(operands: Iterable[Operand]) -> list[Var | Op]:
    return [var for operand in operands for var in operand.variables]
