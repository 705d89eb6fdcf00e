"""Reverse mode: the program once forwards, then the transpose of each op in the opposite order.

    %y = sin %x                 %y = sin %x
    %z = multiply %y, %y        %z = multiply %y, %y
                                %dy = add (scale %dz, %y), (scale %dz, %y)
                                %dx = scale %dy, (cos %x)

The backward code is built first, and freely mentions the variables of the forward code. At the top level
those are still in scope. For a loop or a branch, `saving.py` then decides which of them to save and which
to compute again, and the rule hands back a forward op that saves them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.autodiff.calls import refusal
from volte.autodiff.nests import as_nest
from volte.autodiff.prepare import prepare
from volte.autodiff.reverse import branches, calls, elements, loops, parallel
from volte.autodiff.reverse.sweep import Sweep
from volte.autodiff.settings import PLAIN, Settings
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, fresh, shape_of
from volte.optimise.dead_code import remove_dead_code

Pullback = Callable[[Sequence[Operand | None]], tuple[Operand | None, ...]]
"""From an adjoint for each output to one for each parameter. It uses up the tape, so call it only once."""


def vjp(
    builder: Builder,
    region: Region,
    primals: Sequence[Operand],
    outputs: Sequence[int] | None = None,
    settings: Settings = PLAIN,
) -> tuple[tuple[Operand, ...], Pullback]:
    """Emit the region so that it can be run backwards. Gives its results, and what emits the way back.

    `outputs` are the positions of the results that will get adjoints; by default, all.
    """
    outputs = range(len(region.results)) if outputs is None else outputs
    region, active = prepare(
        region,
        builder.facts,
        range(len(primals)),
        outputs,
        settings,
        lambda op, active: as_nest(op, active) is None,
    )
    sweep = Sweep(Builder(builder.facts), region, active, settings, _transpose)
    scope = sweep.builder.current
    for k in outputs:
        sweep.adjoints.add(region.results[k], scope.parameter(fresh(region.results[k].type)))
    forward = Region(region.parameters, sweep.run(region.ops), region.results)
    reached = [parameter for parameter in region.parameters if parameter in sweep.adjoints]
    backward = remove_dead_code(scope.close(sweep.adjoints.take_all(reached)))

    rewriter = Rewriter(builder)
    results = rewriter.inline(forward, primals)

    def pullback(adjoints: Sequence[Operand | None]) -> tuple[Operand | None, ...]:
        seeds = [seed or builder.zeros_like(results[k]) for k, seed in zip(outputs, adjoints, strict=True)]
        found = dict(zip(reached, rewriter.inline(backward, seeds), strict=True))
        return tuple(
            _shaped_like(builder, found[parameter], primal) if parameter in found else None
            for parameter, primal in zip(region.parameters, primals, strict=True)
        )

    return results, pullback


def _transpose(sweep: Sweep, op: Op) -> Sequence[Op]:
    match op:
        case nodes.Loop():
            return loops.transpose(sweep, op)
        case nodes.Branch():
            return branches.transpose(sweep, op)
        case nodes.Call():
            return calls.transpose(sweep, op, _transpose)
        case nodes.Foreign():
            raise refusal(op)
        case nodes.Parallel():
            return parallel.transpose(sweep, op)
        case _:
            elements.transpose(sweep, op)
    return (op,)


def _shaped_like(builder: Builder, adjoint: Operand, primal: Operand) -> Operand:
    """An adjoint that went through an open axis has the right sizes, but under other names."""
    if builder.facts.same_shape(shape_of(adjoint), shape_of(primal)):
        return adjoint
    return builder.map(shape_of(primal), lambda *point: builder.read(adjoint, point))
