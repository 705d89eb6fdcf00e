"""Forward mode through a call: a call of the subroutine that carries tangents beside its values.

    %y = call f %x, %n                  %y, %dy = call f' %x, %n, %dx

There is one for each choice of active parameters and results. It is declared before its body is made, so the
derivative of a recursive subroutine calls itself.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from volte.autodiff.settings import Settings
from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.nodes import Subroutine
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, fresh, open_axes
from volte.ir.values import Var

Positions = tuple[int, ...]
Jvp = Callable[..., tuple[Sequence[Operand], Sequence[Operand | None]]]


def active_leaves(call: nodes.Call, active: frozenset[Var]) -> tuple[Positions, Positions]:
    """The positions of the active parameters and results. An array written in place is active before if after."""
    inputs = {k for k, operand in enumerate(call.operands) if operand in active}
    outputs = {k for k, result in enumerate(call.results) if result in active}
    inputs.update(parameter for result, parameter in call.callee.in_place.items() if result in outputs)
    return tuple(sorted(inputs)), tuple(sorted(outputs))


def like(var: Var) -> Var:
    return fresh(var.type, open_axes(var))


def for_callee(settings: Settings) -> Settings:
    """A subroutine serves calls of all sizes, so it cannot rely on what one of them is known to fit."""
    return dataclasses.replace(settings, fits=Settings().fits)


def with_tangents(
    callee: Subroutine, inputs: Positions, outputs: Positions, settings: Settings, jvp: Jvp
) -> Subroutine:
    key = ("tangents", inputs, outputs, settings := for_callee(settings))
    if key in callee.derived:
        found: Subroutine = callee.derived[key]
        return found
    paired = {
        len(callee.results) + outputs.index(result): len(callee.parameters) + inputs.index(parameter)
        for result, parameter in callee.in_place.items()
        if result in outputs
    }
    derived = callee.derived[key] = callee.but(
        name=f"{callee.name}_tangent",
        parameters=(*callee.parameters, *(like(callee.parameters[k]) for k in inputs)),
        results=(*callee.results, *(like(callee.results[k]) for k in outputs)),
        in_place={**callee.in_place, **paired},
    )
    builder, namer, count = Builder(), Rewriter(), len(callee.parameters)
    given = [builder.current.parameter(namer.renew(var)) for var in derived.parameters]
    seeds = dict(zip(inputs, given[count:], strict=True))
    results, tangents = jvp(
        builder, callee.body, given[:count], list(map(seeds.get, range(count))), outputs, settings
    )
    derived.body = builder.current.close(
        (*results, *(tangents[k] or builder.zeros_like(results[k]) for k in outputs))
    )
    return derived


def refusal(op: nodes.Foreign) -> CompileError:
    return CompileError(
        "this C function or random draw has no derivative, but gets a value that is being differentiated",
        "pass that value through `stop_gradient`, or give the function that calls it a `custom_jvp`",
        op.location,
    )
