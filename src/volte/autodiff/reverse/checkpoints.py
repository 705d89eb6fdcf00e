"""Loops whose tapes would be too large: they save their state now and then, and run a second time.

    loop %c < segments                          loop %c, counting down
      save the carries                            load the carries
      loop %i < length: one step                  loop %i < length: one step, with a tape
                                                  loop %i, counting down: its transpose

For n steps with a state of s bytes and a tape of b bytes each, that takes about 2 sqrt(n s b) bytes. Where n
is not known beforehand, or the state changes size, each segment takes its length from the state at its start.
They grow longer as they go, which takes 1.4 times as much.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from volte.analysis.cost import USUAL_COUNT, cost
from volte.analysis.dependence import defined_within
from volte.autodiff.replay import can_rerun
from volte.autodiff.reverse.sweep import Sweep
from volte.autodiff.reverse.tapes import is_counted
from volte.autodiff.settings import as_float
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ONE, ZERO, Index, maximum, minimum, product
from volte.ir.nodes import FOREVER, SEQUENTIAL, Op, Region
from volte.ir.types import (
    Operand,
    StackType,
    as_index,
    constant,
    counter,
    element_of,
    fresh,
    open_axes,
    shape_of,
    use,
)
from volte.ir.values import BOOL, FLOAT64, INT64, SIZE_RANGE, TRUE, Var
from volte.optimise.dead_code import remove_dead_code

LARGEST_TAPE = 1 << 30
LARGEST_LIGHT_TAPE = 32 << 20
"""For steps so light that running them again in cache takes less time than a tape in main memory."""
LIGHT_WORK = 12
"""In additions for each byte of tape."""


def bytes_of(sweep: Sweep, values: Iterable[Var]) -> Index:
    total = ZERO
    for var in values:
        if isinstance(var.type, StackType):
            total += sweep.stack_bytes.get(var, ZERO)
        else:
            total += product(shape_of(var)) * element_of(var).dtype.itemsize
    return total


def bytes_per_step(sweep: Sweep, loop: nodes.Loop, forward: Region, values: Iterable[Var]) -> Index:
    """An estimate, in variables from outside the loop."""
    total = bytes_of(sweep, values)
    halfway = loop.count // 2 if is_counted(loop) else Index(USUAL_COUNT)
    unknown = dict.fromkeys(total.variables & defined_within(forward), Index(USUAL_COUNT))
    for carry, initial in zip(loop.carries, loop.initial, strict=True):
        for size, axis in zip(carry.sizes, open_axes(carry), strict=True):
            unknown[size] = maximum(shape_of(initial)[axis], USUAL_COUNT)
    return total.substitute(unknown | {loop.index: halfway})


def needs_checkpoints(sweep: Sweep, loop: nodes.Loop, each: Index) -> bool:
    if each == 0 or any(isinstance(carry.type, StackType) for carry in loop.carries) or not can_rerun(loop):
        return False
    limit = sweep.settings.memory
    if limit is None:
        usual = each.evaluate(dict.fromkeys(each.variables, USUAL_COUNT))
        is_light = each.value is None and not _grows(loop) and cost(loop.body) <= LIGHT_WORK * usual
        limit = LARGEST_LIGHT_TAPE if is_light else LARGEST_TAPE
    fits = sweep.settings.fits(maximum(loop.count, 0) * each if is_counted(loop) else None, limit)
    if fits is not None:
        return not fits
    # Nobody knows how long it runs. A few scalars a step take a long time to fill a machine.
    saves_arrays = each.value is None
    if sweep.settings.memory is None:
        return saves_arrays and not sweep.is_in_loop and not _grows(loop)
    return not sweep.is_in_loop or (saves_arrays and not is_counted(loop))


def _grows(loop: nodes.Loop) -> bool:
    """If what grows is a list of the states, checkpoints gain nothing. So they are not taken on a guess."""
    return any(carry.sizes for carry in loop.carries)


def state_of(loop: nodes.Loop, forward: Region, saved: Sequence[Var]) -> Sequence[Var]:
    """The carries from which the saved values follow. A checkpoint is rid of the others, such as an output."""
    values = [use(var) for var in saved]
    holders, results = ([fresh(var.type) for var in group] for group in (saved, (*loop.carries, *saved)))
    body = Region((*loop.body.parameters, *holders), forward.ops, (TRUE, *loop.following, *values))
    probe = loop.replace((*loop.operands, *values), results, (body,), schedule=SEQUENTIAL)
    (pruned,) = remove_dead_code(Region((), (probe,), tuple(map(use, results[len(loop.carries) :])))).ops
    return [carry for carry in loop.carries if carry in pruned.regions[0].parameters]


@dataclass(frozen=True, slots=True)
class Segments:
    prologue: Sequence[Op]
    outer: nodes.Loop
    """It has the results of the whole loop."""
    again: nodes.Loop
    """One segment for the second run, in the outer loop's variables."""
    first: Index
    """The whole loop's index at the start of a segment."""
    saved: Sequence[Var]


def in_segments(sweep: Sweep, loop: nodes.Loop, each: Index, state: Collection[Var]) -> Segments:
    builder, number = Builder(), counter()
    builder.location = loop.location
    count, turn = maximum(loop.count, 0), Index.of(number)
    carries = [fresh(carry.type, open_axes(carry)) for carry in loop.carries]
    held = bytes_of(sweep, (new for old, new in zip(loop.carries, carries, strict=True) if old in state))
    ratio = builder.apply("divide", as_float(builder, held), as_float(builder, maximum(each, 1)))
    if is_counted(loop) and not _grows(loop):
        length = _steps(
            builder, builder.apply("sqrt", builder.apply("multiply", as_float(builder, count), ratio))
        )
        first, prologue = turn * length, builder.current.ops
        inner = _segment(loop, first, minimum(length, count - first), carries)
        body = Region((number, *carries), (inner,), (TRUE, *map(use, inner.results)))
        segments = (count + length - 1) // length
        outer = loop.replace((segments, *loop.initial), None, (body,), schedule=SEQUENTIAL)
        steps, counters = inner.count, []
    else:
        done = counter()
        length = _steps(builder, builder.apply("multiply", as_float(builder, turn + 1), ratio))
        first, prologue = Index.of(done), []
        inner = _watched(_segment(loop, first, minimum(length, count - first), carries))
        *following, going, taken = inner.results
        steps, counters, last = Index.of(taken), [done, taken], Builder()
        proceed = last.all([going, last.apply("less", first + length, count)])
        body = Region(
            (number, *carries, done),
            (*builder.current.ops, inner, *last.current.ops),
            (proceed, *map(use, following), first + steps),
        )
        operands, results = (FOREVER, *loop.initial, ZERO), (*loop.results, counter())
        outer = loop.replace(operands, results, (body,), schedule=SEQUENTIAL)
    again = _segment(loop, first, steps, carries)
    again = again.replace(regions=[Region(again.body.parameters, again.body.ops, (TRUE, *loop.following))])
    saved = [part for var in (*carries, *counters) for part in (*var.sizes, var)]
    return Segments(prologue, outer, again, first, saved)


def _steps(builder: Builder, estimate: Operand) -> Index:
    bounded = builder.apply("smaller", constant(float(SIZE_RANGE[1]) ** 0.5, FLOAT64), estimate)
    return maximum(as_index(builder.cast(bounded, INT64)), ONE)


def _segment(loop: nodes.Loop, first: Index, count: Index, carries: Sequence[Var]) -> nodes.Loop:
    """It keeps the variables of the body, of which the backward code speaks."""
    index = counter()
    shifted = nodes.Apply("add", (first, Index.of(index)), loop.index)
    body = Region((index, *loop.carries), (shifted, *loop.body.ops), loop.body.results)
    results = [fresh(carry.type, open_axes(carry)) for carry in carries]
    return loop.replace((count, *map(use, carries)), results, (body,))


def _watched(loop: nodes.Loop) -> nodes.Loop:
    """With two more results: whether it would have gone on, and how many steps it took."""
    body = Region(
        (*loop.body.parameters, Var(BOOL), counter()),
        loop.body.ops,
        (*loop.body.results, loop.proceed, Index.of(loop.index) + 1),
    )
    results = (*loop.results, Var(BOOL), counter())
    return loop.replace((*loop.operands, TRUE, ZERO), results, (body,), schedule=SEQUENTIAL)
