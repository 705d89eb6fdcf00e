"""The transpose of a loop: a loop that counts down, and a tape that the forward loop fills.

    loop %i < %n carrying %y, %tape             loop %j < %n carrying %dy, %da
      %tape[%i] = %y                              %y = read %tape[%n - 1 - %j]
      yield (multiply %y, %a), %tape              yield (scale %dy, %a), (add %da, (scale %dy, %y))

The backward loop carries the adjoints of the carries, and those of the variables that the body takes from
outside. Each saved value has a tape of its own: a dense array for a scalar if the number of iterations is
known beforehand, else a stack. The tapes of an inner loop are values that the outer loop saves in turn.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.autodiff.replay import Replay
from volte.autodiff.reverse.saving import plan_saving
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import FOREVER, SEQUENTIAL, Op, Region
from volte.ir.types import ArrayType, Operand, StackType, counter, fresh, is_array, open_axes, use
from volte.ir.values import TRUE, Scalar, Var
from volte.optimise.dead_code import remove_dead_code


def transpose(sweep: Sweep, loop: nodes.Loop) -> Sequence[Op]:
    moving = [k for k, carry in enumerate(loop.carries) if carry in sweep.active]
    outside = sweep.active_among(loop.body.free)
    initial = sweep.adjoints.take_all([*(loop.results[k] for k in moving), *outside])

    forward, backward = _transpose_body(sweep, loop, moving, outside)
    plan = plan_saving(forward, backward.free, sweep.overwritten)
    recording, trips, tapes = _record(loop, forward, plan.saved)

    builder, replay = sweep.builder, Replay(sweep.builder)
    with builder.inside(builder.scope((trips,))) as scope:
        replay.bound[loop.index] = index = trips - 1 - scope.indices[0]
        carries = [
            scope.parameter(fresh(value.type, open_axes(model)))
            for value, model in zip(initial, backward.parameters, strict=True)
        ]
        stacks = {var: scope.parameter(fresh(tape.type)) for var, tape in tapes.items() if not is_array(tape)}

        def load(var: Var) -> Operand:
            if var not in stacks:
                return builder.read(tapes[var], (index,))
            stacks[var], item = builder.pop(stacks[var], replay.type(var.type))
            return item

        plan.restore(replay, load)
        body = scope.close((TRUE, *replay.inline(backward, carries), *stacks.values()))
    finals = builder.emit_loop(trips, [*initial, *(tapes[var] for var in stacks)], body)

    # The buffers that were lent to the loop come back first, so that they stay the ones that are added to.
    for var, final in zip(outside, finals[len(moving) :], strict=False):
        sweep.adjoints.add(var, final)
    for k, final in zip(moving, finals, strict=False):
        sweep.adjoints.add(loop.initial[k], final)
    return recording


def _transpose_body(
    sweep: Sweep, loop: nodes.Loop, moving: Sequence[int], outside: Sequence[Var]
) -> tuple[Region, Region]:
    """One iteration forwards, and backwards from adjoints to adjoints in terms of the forward variables."""
    builder, inner = sweep.builder, sweep.inner()
    carries = [loop.carries[k] for k in moving]
    with builder.inside(builder.scope()) as scope:
        scope.facts.assume_below(loop.index, loop.count)
        seeds = [scope.parameter(fresh(var.type, open_axes(var))) for var in carries]
        for var in outside:
            inner.adjoints.add(var, scope.parameter(fresh(var.type)))
        for k, seed in zip(moving, seeds, strict=True):
            inner.adjoints.add(loop.following[k], seed)
        ops = inner.run(loop.body.ops)
        backward = scope.close(inner.adjoints.take_all([*carries, *outside]))
    return Region(loop.carries, ops, loop.body.results), remove_dead_code(backward)


def _record(
    loop: nodes.Loop, forward: Region, saved: Sequence[Var]
) -> tuple[Sequence[Op], Index, dict[Var, Var]]:
    """The ops that run the loop and fill its tapes, how many iterations it took, and the full tapes."""
    before, after = Builder(), Builder()
    before.location = after.location = loop.location
    counted = not loop.exits_early and loop.count != FOREVER
    index = Index.of(loop.index)
    initial: list[Operand] = []
    carries: list[Var] = []
    following: list[Operand] = []
    for var in saved:
        if counted and isinstance(var.type, Scalar):
            initial.append(before.empty(var.type, (maximum(loop.count, 0),)))
            carries.append(fresh(initial[-1].type))
            following.append(after.update(carries[-1], (index,), use(var)))
        else:
            initial.append(before.new_stack(_stack_of(var)))
            carries.append(fresh(initial[-1].type))
            following.append(after.push(carries[-1], use(var)))
    results = [fresh(carry.type) for carry in carries]
    tapes = dict(zip(saved, results, strict=True))
    trips = loop.count
    if not counted:
        initial.append(ZERO)
        carries.append(counter())
        following.append(index + 1)
        results.append(counter())
        trips = Index.of(results[-1])

    body = Region(
        (*loop.body.parameters, *carries), (*forward.ops, *after.current.ops), (*forward.results, *following)
    )
    recording = loop.replace(
        (*loop.operands, *initial), (*loop.results, *results), (body,), schedule=SEQUENTIAL
    )
    return (*before.current.ops, recording), trips, tapes


def _stack_of(var: Var) -> StackType:
    assert isinstance(var.type, Scalar | StackType | ArrayType)
    return StackType(None if isinstance(var.type, ArrayType) else var.type)
