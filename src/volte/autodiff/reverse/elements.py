"""The transposes of the ops without regions. Each takes constant time, whatever the size of its array.

%v = read %a[%i]                %da[%i] += %dv
%b = update %a[%i] = %v         %dv += %db[%i];  %da = %db with [%i] = 0
%t = push %s, %v                %ds, %dv = pop %dt
%s, %v = pop %t                 %dt = push %ds, %dv

A stack is popped to the bottom or not at all. So one whose adjoint is zero is empty, and so is that adjoint.
"""

from __future__ import annotations

from volte.autodiff.custom import CustomRule
from volte.autodiff.partials import PARTIALS, times_partial
from volte.autodiff.reverse.patches import Box, Patch
from volte.autodiff.reverse.sweep import Sweep
from volte.ir import nodes
from volte.ir.nodes import Op
from volte.ir.types import element_of


def transpose(sweep: Sweep, op: Op) -> None:
    builder, adjoints = sweep.builder, sweep.adjoints
    seeds = [adjoints.take(result) for result in op.results]
    match op:
        case nodes.Apply():
            for k, operand in enumerate(op.operands):
                if operand in sweep.active and PARTIALS[op.name][k]:
                    term = times_partial(builder, op.name, k, seeds[0], op.result, op.operands)
                    adjoints.add(operand, builder.cast(term, element_of(operand)))
        case nodes.Read():
            adjoints.add_patch(op.array, Patch(Box.element(builder.tidy(op.indices)), seeds[0]))
        case nodes.Update():
            adjoints.add(op.value, builder.read(seeds[0], op.indices))
            if op in sweep.first_writes:
                adjoints.add(op.array, seeds[0])
            else:
                adjoints.add_except(op.array, seeds[0], Box.element(builder.tidy(op.indices)))
        case nodes.Push():
            stack, item = op.operands
            rest, last = builder.pop(seeds[0], item.type)
            adjoints.add(stack, rest)
            adjoints.add(item, last)
        case nodes.Pop():
            adjoints.add(op.operands[0], builder.push(*seeds))
        case nodes.NewStack():
            pass
        case CustomRule():
            found = op.adjoints(builder, seeds, sweep.active)
            for operand, adjoint in zip(op.inputs, found, strict=True):
                adjoints.add(operand, adjoint)
        case _:
            raise NotImplementedError(f"{type(op).__name__} has no reverse rule")
