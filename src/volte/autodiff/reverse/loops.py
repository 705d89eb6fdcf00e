"""The transpose of a loop: a loop that counts down, with what it needs of each forward iteration.

    loop %i < %n carrying %y                    loop %j < %n carrying %dy, %da
      yield (multiply %y, %a)                     %y = the %y of iteration %n - 1 - %j
                                                  yield (scale %dy, %a), (add %da, (scale %dy, %y))

The backward loop carries the adjoints of the carries, and those of the variables that the body takes from
outside. It gets a forward value in the first of these ways that works:

1. From an array in which it still stands (`routes.py`), or by cheap work from other values (`saving.py`).
2. By running the iteration again, where that needs no earlier one and a tape would hold more than scalars.
3. From a tape (`tapes.py`); or, where that would be too large, from a tape for one segment (`checkpoints.py`).

Independent iterations have a transpose that counts up, and that is independent too but for what it adds to
the adjoints of shared arrays.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.cost import USUAL_COUNT
from volte.analysis.dependence import iterations_are_apart, versions
from volte.analysis.independence import independence
from volte.analysis.reductions import reduction_operator
from volte.autodiff.replay import Replay, Rerun, can_rerun
from volte.autodiff.reverse.checkpoints import bytes_per_step, in_segments, needs_checkpoints, state_of
from volte.autodiff.reverse.saving import NOTHING, plan_saving
from volte.autodiff.reverse.sweep import Sweep
from volte.autodiff.reverse.tapes import Load, Tapes, is_counted
from volte.ir import nodes
from volte.ir.index import Index, maximum
from volte.ir.nodes import Op, Region, Schedule
from volte.ir.types import Operand, fresh, is_array, open_axes
from volte.ir.values import Scalar, Var
from volte.optimise.dead_code import remove_dead_code


def transpose(sweep: Sweep, loop: nodes.Loop) -> Sequence[Op]:
    adjoints = sweep.adjoints
    active = [k for k, carry in enumerate(loop.carries) if carry in sweep.active]
    # The adjoint of a sum is the same in every iteration.
    sums = {k: adjoints.take(loop.results[k]) for k in active if _is_sum(loop, k)}
    moving = [k for k in active if k not in sums]
    outside = sweep.active_among(loop.body.free)
    initial = adjoints.take_all([*(loop.results[k] for k in moving), *outside])

    transposed = _Transposed(sweep, loop, sums, moving, outside)
    sweep.builder.note(loop.location, f"gradient: {transposed.plan.summary()}")
    each = bytes_per_step(sweep, loop, transposed.forward, transposed.plan.saved)
    if needs_checkpoints(sweep, loop, each):
        sweep.builder.note(loop.location, "gradient: checkpointed, so its steps run twice")
        ops, finals = transposed.with_checkpoints(initial, each)
    else:
        ops, finals = transposed.with_tapes(initial, each)

    # The buffers that were lent to the loop come back first, so that they stay the ones that are added to.
    for var, final in zip(outside, finals[len(moving) :], strict=True):
        adjoints.add(var, final)
    for k, final in (*zip(moving, finals, strict=False), *sums.items()):
        adjoints.add(loop.initial[k], final)
    return transposed.routes.around(ops)


def _is_sum(loop: nodes.Loop, position: int) -> bool:
    return isinstance(loop.carries[position].type, Scalar) and reduction_operator(loop, position) == "add"


class _Transposed:
    """One iteration forwards, and backwards from adjoints to adjoints in terms of the forward variables."""

    def __init__(
        self,
        sweep: Sweep,
        loop: nodes.Loop,
        sums: dict[int, Operand],
        moving: Sequence[int],
        outside: Sequence[Var],
    ) -> None:
        self._sweep, self._loop, self._moving = sweep, loop, moving
        builder = self._builder = sweep.builder
        self._in_order = loop.independent or not isinstance(independence(loop, builder.facts, False), str)
        # A product or an extreme is independent only to an optimiser that may regroup it. Its tape is not.
        self._in_order &= all(is_array(loop.carries[k]) for k in moving)
        self.routes = sweep.routes_within(loop)
        inner = self._inner = sweep.inner(self.routes)
        inner.is_in_lanes = self._in_order
        inner.first_writes |= self._first_writes()

        carries = [loop.carries[k] for k in moving]
        with builder.inside(builder.scope()) as scope:
            scope.facts.assume_below(loop.index, loop.count)
            seeds = [scope.parameter(fresh(var.type, open_axes(var))) for var in carries]
            for var in outside:
                inner.adjoints.add(var, scope.parameter(fresh(var.type)))
            for k, seed in (*zip(moving, seeds, strict=True), *sums.items()):
                inner.adjoints.add(loop.following[k], seed)
            self.forward = Region(loop.carries, inner.run(loop.body.ops), loop.body.results)
            self._backward = remove_dead_code(scope.close(inner.adjoints.take_all([*carries, *outside])))
        self._copies: list[Operand] = []
        self.plan = plan_saving(inner, self.forward, self._backward.free)
        if not all(isinstance(var.type, Scalar) for var in self.plan.saved):
            self._try_running_again()

    def _first_writes(self) -> frozenset[Op]:
        """Those that replace an element which has no derivative. An accumulation has its own way to clear nothing."""
        return frozenset(
            write.op
            for k, order in self.routes.orders.items()
            if k in self._moving and self._loop.initial[k] not in self._sweep.active
            for write in order.writes
            if all(read.indices != write.indices for read in order.reads) and order.is_first(write)
        )

    def _try_running_again(self) -> None:
        loop, builder = self._loop, self._builder
        # Independent iterations can work once more on a copy of their arrays, if that copy is made only once.
        may_copy = self._in_order and not self._sweep.is_in_loop
        copied = [
            k for k, carry in enumerate(loop.carries) if may_copy and is_array(carry) and not carry.sizes
        ]
        others = set(loop.carries).difference(loop.carries[k] for k in copied)
        if not others.isdisjoint(self.plan.saved) or not can_rerun(loop):
            return
        with builder.inside(builder.scope()) as scope:
            scope.facts.assume_below(loop.index, loop.count)
            rerun = Rerun(builder, self.routes.find)
            for var in (*self._backward.parameters, *(loop.carries[k] for k in copied)):
                scope.parameter(rerun.renew(var))
            rerun.run(self.forward.ops)
            adjoints = rerun.inline(self._backward, rerun.operands(self._backward.parameters))
            whole = remove_dead_code(
                scope.close((*adjoints, *rerun.operands(loop.following[k] for k in copied)))
            )
        if not any(var in self.forward.defined or self._inner.is_overwritten(var) for var in whole.free):
            self._backward, self.plan = whole, NOTHING
            self._copies = [loop.initial[k] for k in copied]
            builder.note(loop.location, "gradient: each iteration is recomputed, with its inner loops")

    def with_tapes(self, initial: Sequence[Operand], each: Index) -> tuple[Sequence[Op], Sequence[Operand]]:
        loop = self._loop
        sweep, saved = self._sweep, self.plan.saved
        is_brief = sweep.level != 0 or (
            sweep.is_in_loop and all(isinstance(var.type, Scalar) for var in saved)
        )
        tapes = Tapes(
            loop, self.forward.ops, saved, self._in_order, is_in_lanes=sweep.is_in_lanes, is_brief=is_brief
        )
        self._estimate(tapes, (maximum(loop.count, 0) if is_counted(loop) else Index(USUAL_COUNT)) * each)
        finals = self._unwind(tapes, Replay(self._builder, self.routes.find), [*initial, *self._copies])
        if loop.independent and self._in_order and not tapes.stacks:
            self._keep_promise()
        return tapes.recording, finals[: len(initial)]

    def with_checkpoints(
        self, initial: Sequence[Operand], each: Index
    ) -> tuple[Sequence[Op], Sequence[Operand]]:
        builder, loop = self._builder, self._loop
        segments = in_segments(self._sweep, loop, each, state_of(loop, self.forward, self.plan.saved))
        states = Tapes(segments.outer, segments.outer.body.ops, segments.saved, in_order=False, prunable=True)
        self._estimate(states, each * USUAL_COUNT)
        again = segments.again
        tapes = Tapes(again, (again.body.ops[0], *self.forward.ops), self.plan.saved, self._in_order)
        rerun = Rerun(builder, self.routes.find)

        def segment(load: Load, adjoints: Sequence[Operand]) -> Sequence[Operand]:
            rerun.bound.update((var, load(var)) for var in segments.saved)
            rerun.run(tapes.recording)
            replay = Replay(builder, self.routes.find)
            known = (segments.outer.index, *segments.saved, *tapes.recording[-1].results)
            replay.bound.update((var, rerun.bound[var]) for var in known)
            return self._unwind(tapes, replay, adjoints, segments.first + Index.of(again.index))

        finals = states.unwind(rerun, initial, self._backward.parameters, segment)
        return (*segments.prologue, *states.recording), finals

    def _estimate(self, tapes: Tapes, size: Index) -> None:
        """For the loops around this one, which save its stacks without seeing into them."""
        if tapes.stacks:
            self._sweep.stack_bytes[tapes.stacks[0]] = size

    def _unwind(
        self, tapes: Tapes, replay: Replay, initial: Sequence[Operand], index: Index | None = None
    ) -> Sequence[Operand]:
        """`index` is that of the whole loop, if the tapes are for a segment."""

        def step(load: Load, adjoints: Sequence[Operand]) -> Sequence[Operand]:
            if index is not None:
                replay.bound[self._loop.index] = replay.operand(index)
            self.plan.restore(replay, load)
            return replay.inline(self._backward, adjoints)

        return tapes.unwind(replay, initial, self._backward.parameters, step)

    def _keep_promise(self) -> None:
        """Mark the backward loop, since its independence may be no more provable than that of the forward loop.

        What the iterations only read they may share, and so the adjoints of that need a proof.
        """
        ops, facts = self._builder.current.ops, self._builder.facts
        back = ops[-1]
        assert isinstance(back, nodes.Loop)
        for position, carry in enumerate(back.carries[: len(back.carries) - len(self._copies)]):
            order = self.routes.orders.get(self._moving[position]) if position < len(self._moving) else None
            if not is_array(carry):
                if self._sweep.settings.exact or not isinstance(carry.type, Scalar):
                    return
            elif order is None or not order.is_in_place or order.reads:
                family = versions(back.body, carry, back.following[position])
                if family is None or not iterations_are_apart(back, family, facts):
                    return
        operators = tuple(None if is_array(carry) else "add" for carry in back.carries)
        ops[-1] = back.replace(schedule=Schedule(operators))
