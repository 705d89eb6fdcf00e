"""Splits a recurrence from the parallel work around it.

    for t:                                  for each block of steps:
      v = a + b * v + exp(x[t])               e[:] = exp(x[block])               in vectors
      total += log(v)                         for t: v = a + b * v + e[t]; kept[t] = v
                                              total += sum(log(kept))            in vectors

The *core* is what the recurrence's carries need of themselves. Costly work that it only consumes moves before
it, and costly work that only consumes it moves after it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from volte.analysis.accesses import accesses, has_loops
from volte.analysis.cost import cost
from volte.analysis.dependence import defined_within, dependents
from volte.analysis.independence import carry_independence
from volte.ir import nodes
from volte.ir.index import Index, ceiling, minimum
from volte.ir.nodes import IN_ORDER, Op, Region, Schedule
from volte.ir.types import Carries, Operand, element_of, is_array, use, variables_of
from volte.ir.values import BOOL, FALSE, Scalar, Var
from volte.lowering.independent import judge
from volte.optimise.reshaping import OutermostReshaper

BLOCK_STEPS = 128
WORTH_MOVING = 20
"""The cost of an elementary function, or of a few divisions."""
WORTH_KEEPING = 6
MOST_KEPT = 6


class _Parts:
    """The ops of a loop's body, by where they will run."""

    def __init__(self, loop: nodes.Loop, serial: Sequence[int]) -> None:
        self.ops = loop.body.ops
        self.carries = {loop.carries[k] for k in serial}
        reached = dependents(loop.body, self.carries)
        tied = {op for op in self.ops if not reached.isdisjoint(op.uses)}
        arrays = self._versions()
        touching = [op for op in tied if not op.uses.isdisjoint(arrays)]
        wanted = variables_of(loop.following[k] for k in serial).union(*(op.results for op in touching))
        self.needed = self.slice(wanted)
        """All that the recurrence needs: its core, and what comes before."""
        self.core = [op for op in self.needed if op in tied]
        self.is_closed = all(op.uses.isdisjoint(set(loop.carries) - self.carries) for op in self.needed)

        inputs = frozenset().union(*(op.uses for op in self.core))
        early = (var for op in self.needed if op not in tied for var in op.results if var in inputs)
        self.before = [var for var in early if cost(Region((), self.slice({var}), ())) >= WORTH_KEEPING]
        others = variables_of(value for k, value in enumerate(loop.following) if k not in serial)
        checked = frozenset().union(*(op.uses for op in self.ops if op.can_fail))
        made = self.carries.union(*(op.results for op in self.core))
        rest = self.slice(others | checked, known=made | set(self.before))
        self.after = tuple(op for op in self.ops if op in rest or op.can_fail)
        used = others.union(*(op.uses for op in self.after))
        self.kept = sorted(used & made, key=lambda var: var.order)

    def _versions(self) -> set[Var]:
        found = {carry for carry in self.carries if is_array(carry)}
        for op in self.ops:
            if not (found.isdisjoint(op.uses) or (isinstance(op, nodes.Update) and op.array not in found)):
                found.update(filter(is_array, op.results))
        return found

    def slice(self, wanted: Collection[Var], known: Collection[Var] = ()) -> tuple[Op, ...]:
        """The ops that compute these variables from the known ones."""
        pending, found = set(wanted), []
        for op in reversed(self.ops):
            if any(var in pending and var not in known for var in op.results):
                found.append(op)
                pending |= op.uses
        return tuple(reversed(found))


class Recurrences(OutermostReshaper):
    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        return _is_candidate(loop)

    def is_independent(self, loop: nodes.Loop) -> bool:
        """A gradient's loop around a tape often accumulates, and so is not marked yet."""
        has_tape = any(isinstance(op, nodes.Empty) for op in loop.body.walk())
        return loop.independent or (
            has_tape and not isinstance(judge(loop, self.builder.facts, self.exact)[1], str)
        )

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        if self.depth or not isinstance(judge(loop, self.builder.facts, self.exact)[1], str):
            return None
        verdicts = [
            carry_independence(loop, k, self.builder.facts, self.exact) for k in range(len(loop.carries))
        ]
        serial = [k for k, verdict in enumerate(verdicts) if verdict.obstacle]
        parts = _Parts(loop, serial) if serial else None
        if parts is None or not parts.is_closed or any(op.can_fail for op in parts.needed):
            return None
        kept = [*parts.before, *parts.kept]
        if len(kept) > MOST_KEPT or not all(isinstance(var.type, Scalar) for var in kept):
            return None
        moved = (*parts.slice(parts.before), *parts.after)
        if cost(Region((), moved, ())) < WORTH_MOVING + 2 * len(kept):
            return None
        self.builder.note(loop.location, "the recurrence is split from the work around it")
        parallel = {k: verdict.operator for k, verdict in enumerate(verdicts) if not verdict.obstacle}
        return self._emit(loop, parts, serial, parallel)

    def _emit(
        self, loop: nodes.Loop, parts: _Parts, serial: Sequence[int], parallel: dict[int, str | None]
    ) -> Carries:
        builder, steps = self.builder, self.iterations(loop)

        def block(number: Index, *carries: Operand) -> Carries:
            first = number * BLOCK_STEPS
            count, current, tiles = (
                builder.name(minimum(steps - first, BLOCK_STEPS)),
                list(carries),
                dict[Var, Operand](),
            )

            def sweep(
                ops: Sequence[Op], positions: Sequence[int], stored: Sequence[Var], schedule: Schedule
            ) -> None:
                def step(offset: Index, *values: Operand) -> Carries:
                    copier = self.copier()
                    copier.bind(
                        [loop.index, *tiles],
                        [first + offset, *(builder.read(tile, (offset,)) for tile in tiles.values())],
                    )
                    copier.bind([loop.carries[k] for k in positions], values[: len(positions)])
                    copier.run(ops)
                    written = zip(values[len(positions) :], copier.operands(map(use, stored)), strict=True)
                    following = copier.operands(loop.following[k] for k in positions)
                    return (*following, *(builder.update(tile, (offset,), value) for tile, value in written))

                empty = [builder.empty(element_of(var), (Index(BLOCK_STEPS),)) for var in stored]
                finals = builder.loop(count, [*(current[k] for k in positions), *empty], step, schedule)
                for k, final in zip(positions, finals, strict=False):
                    current[k] = final
                tiles.update(zip(stored, finals[len(positions) :], strict=True))

            sweep(parts.slice(parts.before), (), parts.before, Schedule((None,) * len(parts.before)))
            wanted = variables_of(loop.following[k] for k in serial).union(*(op.results for op in parts.core))
            sweep(
                parts.slice(wanted, known=parts.before),
                serial,
                parts.kept,
                Schedule(obstacle="it is a recurrence"),
            )
            sweep(parts.after, list(parallel), (), Schedule(tuple(parallel.values())))
            return current

        return builder.loop(ceiling(steps, BLOCK_STEPS), loop.initial, block, IN_ORDER)


def _is_candidate(loop: nodes.Loop) -> bool:
    if loop.independent or loop.has_effect or has_loops(loop.body) or cost(loop.body) < WORTH_MOVING:
        return False
    if loop.count.interval[1] < BLOCK_STEPS:
        return False
    kinds = nodes.Apply | nodes.Read | nodes.Update | nodes.Branch | nodes.Check
    if not all(isinstance(op, kinds) for op in loop.body.walk()):
        return False
    # Checks will run last. That is safe only for those that no access and no division relies on.
    computed = defined_within(loop.body) - {loop.index}
    is_direct = all(computed.isdisjoint(variables_of(access.indices)) for access in accesses(loop.body.ops))
    return not loop.can_fail or (is_direct and all(map(_is_about_floats, _demands(loop.body))))


def _demands(region: Region, around: Sequence[Operand] = ()) -> Iterator[Operand]:
    """The conditions that decide whether a check fails. Those of a plain `raise` are the branches around it."""
    for op in region.ops:
        if isinstance(op, nodes.Check):
            yield from around if op.condition == FALSE and around else (op.condition,)
        elif isinstance(op, nodes.Branch):
            for arm in op.regions:
                yield from _demands(arm, (*around, op.condition))


def _is_about_floats(condition: Operand) -> bool:
    """What follows a check that always fails is proved from a contradiction, and so relies on it too."""
    pending = [condition]
    while pending:
        value = pending.pop()
        op = value.definition if isinstance(value, Var) else None
        if element_of(value).is_integer:
            return False
        if isinstance(op, nodes.Apply) and value.type is BOOL:
            pending += op.operands
        elif isinstance(op, nodes.Branch) and isinstance(value, Var) and value.type is BOOL:
            pending += (op.condition, *(arm.results[op.results.index(value)] for arm in op.regions))
    return condition != FALSE
